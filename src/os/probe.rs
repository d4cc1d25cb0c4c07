//! Asking the kernel to touch the caller's pages, so that a fault is an error and not a signal.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, OnceLock};

use super::{page_size, pages_of};

/// `MADV_POPULATE_*` came with Linux 5.14. A kernel that knows the advice accepts an empty range.
static CAN_POPULATE: LazyLock<bool> =
    // SAFETY: the range is empty.
    LazyLock::new(|| unsafe {
        libc::madvise(std::ptr::null_mut(), 0, libc::MADV_POPULATE_READ) == 0
    });

/// Faults the pages of a range in with one call, as reads or writes would. False if it cannot.
pub fn populate(range: &Range<u64>, write: bool) -> bool {
    let pages = pages_of(range);
    let advice = match write {
        true => libc::MADV_POPULATE_WRITE,
        false => libc::MADV_POPULATE_READ,
    };
    // SAFETY: this advice changes no contents, and the kernel checks the range.
    *CAN_POPULATE
        && unsafe {
            libc::madvise(pages.start as _, (pages.end - pages.start) as usize, advice) == 0
        }
}

/// Faults the pages of a range in, on any kernel and for any kind of mapping. It gives the first
/// address at which a read, or a write, would raise a signal.
pub fn first_fault(range: &Range<u64>, write: bool) -> Option<u64> {
    if populate(range, write) {
        return None;
    }
    let pages = pages_of(range).step_by(page_size() as usize);
    pages
        .map(|page| page.max(range.start))
        .find(|&address| faults(address, write))
}

/// Futex calls are the only ones that touch a word without changing it. These two wake nobody but,
/// at worst, a waiter on that word, and waiters must expect that.
fn faults(address: u64, write: bool) -> bool {
    use libc::{FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_WAKE_OP};
    let (word, own) = (address & !3, 0_u32);
    let own = (&raw const own).addr() as u64;
    let (first, operation, second, argument) = match write {
        true => (
            own,
            FUTEX_WAKE_OP,
            word,
            libc::FUTEX_OP(libc::FUTEX_OP_OR, 0, libc::FUTEX_OP_CMP_EQ, 0x7ff),
        ),
        false => (word, FUTEX_CMP_REQUEUE, own, 0),
    };
    // SAFETY: the kernel checks the address, and an atomic OR with 0 changes nothing.
    let result = unsafe {
        libc::syscall(
            libc::SYS_futex,
            first,
            operation | FUTEX_PRIVATE_FLAG,
            0,
            0_usize,
            second,
            argument,
        )
    };
    result < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
}

/// Whether a range has no hole. It touches no page.
pub fn is_mapped(range: &Range<u64>) -> bool {
    let pages = pages_of(range);
    // SAFETY: since Linux 2.6.19, this only checks the range.
    unsafe {
        libc::msync(
            pages.start as _,
            (pages.end - pages.start) as usize,
            libc::MS_ASYNC,
        ) == 0
    }
}

/// The kernel's word on each page of the process. It is opened when first needed, and kept.
#[derive(Default)]
pub struct PageMap(OnceLock<File>);

impl PageMap {
    /// Whether the pages of a range have been faulted in, and none is a file's or shared. False if
    /// that cannot be told.
    pub fn is_private(&self, range: &Range<u64>) -> bool {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const FILE_OR_SHARED: u64 = 1 << 61;
        let open = || {
            File::open("/proc/thread-self/pagemap")
                .ok()
                .map(|file| self.0.get_or_init(|| file))
        };
        let Some(pagemap) = self.0.get().or_else(open) else {
            return false;
        };
        let (pages, mut buffer) = (pages_of(range), [0; 8192]);
        let (start, end) = (pages.start / page_size() * 8, pages.end / page_size() * 8);
        (start..end).step_by(buffer.len()).all(|offset| {
            let length = buffer.len().min((end - offset) as usize);
            let entries = &mut buffer[..length];
            pagemap.read_exact_at(entries, offset).is_ok()
                && (entries
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(u64::from_ne_bytes))
                .all(|entry| entry & PRESENT_OR_SWAPPED != 0 && entry & FILE_OR_SHARED == 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::mapping::{Contents, Mapping, SharedMemory};

    #[test]
    fn a_probe_tells_what_an_access_would_do_and_changes_nothing() {
        let page = page_size();
        let memory = SharedMemory::new(3 * page).unwrap();
        // The last page lies past the end of the file.
        let mapping = Mapping::anywhere(4 * page, 0, Contents::Shared(&memory)).unwrap();
        let starts = [0, 1, 2, 3].map(|index| mapping.start() + index * page);
        // SAFETY: the pages are this test's.
        unsafe {
            (starts[0] as *mut u32).write(0x1234_5678);
            libc::mprotect(starts[1] as _, page as usize, libc::PROT_READ);
            libc::mprotect(starts[2] as _, page as usize, libc::PROT_NONE);
        }
        assert_eq!(
            starts.map(|at| faults(at + 1, false)),
            [false, false, true, true]
        );
        assert_eq!(
            starts.map(|at| faults(at + 1, true)),
            [false, true, true, true]
        );
        // SAFETY: the page is readable.
        assert_eq!(unsafe { (starts[0] as *const u32).read() }, 0x1234_5678);
        let all = starts[0] + 5..starts[3];
        assert_eq!(
            [false, true].map(|write| first_fault(&all, write)),
            [Some(starts[2]), Some(starts[1])]
        );
    }

    #[test]
    fn only_private_pages_that_are_there_count_as_private() {
        let page = page_size();
        let memory = SharedMemory::new(page).unwrap();
        for (contents, expected) in [
            (Contents::Private, true),
            (Contents::Shared(&memory), false),
        ] {
            let mapping = Mapping::anywhere(page, 0, contents).unwrap();
            let range = mapping.start()..mapping.start() + page;
            assert!(!PageMap::default().is_private(&range));
            assert_eq!(first_fault(&range, true), None);
            assert_eq!(PageMap::default().is_private(&range), expected);
        }
    }
}
