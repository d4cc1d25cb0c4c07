//! Host memory that the library did not allocate.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::Ptr;
use crate::memory::extent;

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Owns a page-aligned mapping. New memory reads as zero, and is not yet faulted in.
#[derive(Debug)]
pub struct Mapping {
    ptr: Ptr,
    size: usize,
    file: Option<File>,
}

extent!(Mapping);

impl Mapping {
    /// Private anonymous memory.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        Self::map(
            size,
            READ_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            None,
        )
    }

    /// POSIX shared memory. Its name is unlinked at once, so nothing outlives the process.
    pub fn shared(size: usize) -> io::Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let serial = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = CString::new(format!("/vkferry-{}-{serial}", std::process::id()))?;
        let flags = libc::O_CREAT | libc::O_EXCL | libc::O_RDWR;
        // SAFETY: `name` is a C string.
        let fd = unsafe { libc::shm_open(name.as_ptr(), flags, 0o600) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the name and the descriptor are new, and ours alone.
        let file = unsafe {
            libc::shm_unlink(name.as_ptr());
            File::from_raw_fd(fd)
        };
        file.set_len(size as u64)?;
        Self::of_file(file, size, READ_WRITE, libc::MAP_SHARED)
    }

    /// The start of a file, with `mmap`'s protection and flags.
    pub fn of_file(file: File, size: usize, protection: i32, flags: i32) -> io::Result<Self> {
        Self::map(size, protection, flags, Some(file))
    }

    /// The same shared memory at a second address.
    pub fn map_again(&self) -> io::Result<Self> {
        let file = self.file().ok_or(io::ErrorKind::Unsupported)?.try_clone()?;
        Self::of_file(file, self.size, READ_WRITE, libc::MAP_SHARED)
    }

    fn map(size: usize, protection: i32, flags: i32, file: Option<File>) -> io::Result<Self> {
        let fd = file.as_ref().map_or(-1, File::as_raw_fd);
        // SAFETY: without an address, the kernel picks a range that is free.
        let raw = unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, fd, 0) };
        if raw == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            ptr: raw.into(),
            size,
            file,
        })
    }

    /// What is mapped, unless it is anonymous.
    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    /// No enqueued work may be writing the memory.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is live for as long as the borrow.
        unsafe { std::slice::from_raw_parts(self.ptr.raw().cast(), self.size) }
    }

    /// No enqueued work may be using the memory.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is live for as long as the borrow, which is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.ptr.raw().cast(), self.size) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` made, and no borrow of it is left.
        unsafe { libc::munmap(self.ptr.raw(), self.size) };
    }
}
