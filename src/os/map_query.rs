//! `PROCMAP_QUERY`, with which Linux 6.11 and later describe one mapping.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

const PROCMAP_QUERY: u32 = 0xc068_6611;
pub(super) const READABLE: u64 = 1;
pub(super) const WRITABLE: u64 = 2;
pub(super) const SHARED: u64 = 8;

/// `struct procmap_query`.
#[repr(C)]
#[derive(Default)]
pub(super) struct Query {
    size: u64,
    wanted_flags: u64,
    address: u64,
    pub start: u64,
    pub end: u64,
    pub flags: u64,
    page_size: u64,
    pub offset: u64,
    pub inode: u64,
    pub device: [u32; 2],
    /// With its NUL.
    pub name_size: u32,
    build_id_size: u32,
    name: u64,
    build_id: u64,
}

impl Query {
    /// The first System V segment has inode 0.
    pub fn has_file(&self) -> bool {
        self.inode != 0 || self.flags & SHARED != 0
    }
}

/// The mapping at `address`, or `NotFound` unless there is one with all these flags.
pub(super) fn query(
    maps: &File,
    address: u64,
    wanted_flags: u64,
    name: &mut [u8],
) -> io::Result<Query> {
    let mut query = Query {
        size: size_of::<Query>() as u64,
        wanted_flags,
        address,
        name_size: name.len() as u32,
        name: if name.is_empty() {
            0
        } else {
            name.as_mut_ptr() as u64
        },
        ..Query::default()
    };
    // SAFETY: the kernel writes only the struct, and the name within its stated size.
    match unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) } {
        0 => Ok(query),
        _ => Err(io::Error::last_os_error()),
    }
}
