//! Linux: the only code that names libc.

pub mod areas;
pub mod bytes;
mod map_query;
pub mod mapping;
pub mod process;

pub fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// The whole pages that hold `range`, which must not end in the last page of the address space.
pub fn pages_of(range: &std::ops::Range<u64>) -> std::ops::Range<u64> {
    let page = page_size();
    range.start / page * page..range.end.next_multiple_of(page)
}
