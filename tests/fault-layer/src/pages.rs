//! Memory that the layer maps itself. It calls `mmap64`, which [`shim`](crate::shim) leaves alone.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};

use crate::addresses::barely_aligned;

pub fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Whether a range of whole pages has no holes.
pub fn is_mapped(pages: Range<u64>) -> bool {
    let size = (pages.end - pages.start) as usize;
    // SAFETY: with this flag, the call only looks for holes.
    unsafe { libc::msync(pages.start as *mut c_void, size, libc::MS_ASYNC) == 0 }
}

/// Whole pages, unmapped on drop.
pub struct Pages {
    pub start: u64,
    size: u64,
}

impl Pages {
    /// Zeroed memory. Only shared pages can have an [`alias`](Self::alias).
    pub fn new(size: u64, alignment: u64, is_shared: bool) -> Option<Self> {
        let (size, alignment) = (
            size.next_multiple_of(page_size()),
            alignment.max(page_size()),
        );
        // SAFETY: the kernel chooses the address.
        let room = unsafe { map(None, size + 2 * alignment, libc::PROT_NONE, MAP_PRIVATE) }?;
        let start = barely_aligned(room.start, alignment);
        let sharing = if is_shared { MAP_SHARED } else { MAP_PRIVATE };
        // SAFETY: the range is within `room`.
        let pages = unsafe {
            map(
                Some(start),
                size,
                libc::PROT_READ | libc::PROT_WRITE,
                sharing,
            )
        }?;
        let room = room.leak();
        for margin in [room.start..start, start + size..room.end] {
            drop(Self {
                start: margin.start,
                size: margin.end - margin.start,
            });
        }
        Some(pages)
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.start < range.end && range.start < self.start + self.size
    }

    /// Maps the same memory again, which needs no file descriptor.
    ///
    /// # Safety
    /// Whatever is at `place` may be replaced.
    pub unsafe fn alias(&self, place: Option<u64>) -> Option<Self> {
        let flags = libc::MREMAP_MAYMOVE | place.map_or(0, |_| libc::MREMAP_FIXED);
        let (old, new) = (self.start as *mut c_void, place.unwrap_or(0) as *mut c_void);
        // SAFETY: the caller's promise. An old size of 0 leaves the old mapping as it is.
        let start = unsafe { libc::mremap(old, 0, self.size as usize, flags, new) };
        (start != MAP_FAILED).then(|| Self {
            start: start as u64,
            size: self.size,
        })
    }

    /// Leaves an inaccessible range in their place, which the application then owns.
    pub fn reserve(self) {
        let Range { start, end } = self.leak();
        // SAFETY: the pages were this value's.
        let reserved = unsafe { map(Some(start), end - start, libc::PROT_NONE, MAP_PRIVATE) };
        reserved.expect("one mapping can replace another").leak();
    }

    fn leak(self) -> Range<u64> {
        let range = self.start..self.start + self.size;
        std::mem::forget(self);
        range
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's. An empty range is refused, which does no harm.
        unsafe { libc::munmap(self.start as *mut c_void, self.size as usize) };
    }
}

/// # Safety
/// Whatever is at `place` may be replaced.
unsafe fn map(place: Option<u64>, size: u64, protection: c_int, sharing: c_int) -> Option<Pages> {
    let flags = sharing | MAP_ANONYMOUS | MAP_NORESERVE | place.map_or(0, |_| libc::MAP_FIXED);
    let at = place.unwrap_or(0) as *mut c_void;
    // SAFETY: the caller's promise.
    let start = unsafe { libc::mmap64(at, size as usize, protection, flags, -1, 0) };
    (start != MAP_FAILED).then(|| Pages {
        start: start as u64,
        size,
    })
}
