//! What this process holds.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// A thread that has been told to end, or even joined, stays listed for a moment.
const SETTLING: Duration = Duration::from_secs(5);

/// Once it has seen large blocks, glibc keeps up to 64 MiB free in each thread's arena, which would
/// look like growth. Any fixed threshold turns that off.
pub fn keep_malloc_from_hoarding() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub threads: usize,
    pub descriptors: usize,
    /// Bytes that malloc has handed out.
    pub heap: usize,
    pub resident: usize,
}

impl Usage {
    pub fn now() -> Result<Self> {
        // SAFETY: these calls take and give only numbers.
        let (malloc, page) = unsafe {
            libc::malloc_trim(0);
            (libc::mallinfo2(), libc::sysconf(libc::_SC_PAGESIZE))
        };
        let statm = fs::read_to_string("/proc/self/statm")?;
        let pages: usize = statm.split(' ').nth(1).context("statm")?.parse()?;
        Ok(Self {
            threads: fs::read_dir("/proc/self/task")?.count(),
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            heap: malloc.uordblks + malloc.hblkhd,
            resident: pages * page as usize,
        })
    }

    /// Waits for the threads and descriptors to come down to these, and gives the last reading.
    pub fn settled(&self) -> Result<Self> {
        let start = Instant::now();
        loop {
            let now = Self::now()?;
            if now.has_no_more_handles_than(self) || start.elapsed() > SETTLING {
                return Ok(now);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            threads: self.threads.max(other.threads),
            descriptors: self.descriptors.max(other.descriptors),
            heap: self.heap.max(other.heap),
            resident: self.resident.max(other.resident),
        }
    }

    pub fn has_no_more_handles_than(&self, other: &Self) -> bool {
        self.threads <= other.threads && self.descriptors <= other.descriptors
    }
}
