//! The mapped route's downloads. Its uploads are plain copies.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::memory::Place;
use crate::os::bytes::{self, MAX_STREAMED};

/// What one request over the bus brings.
const LINE: u64 = 64;
/// About the round trip of a submission.
const SLOW: Duration = Duration::from_micros(20);
const PATIENCE: u32 = 8;

/// A device's memory as the CPU reads it. How fast that is depends on the CPU, the bus and the
/// driver's mapping, so it is watched.
#[derive(Default)]
pub struct Window {
    /// How many long reads in a row were slower than asking the device.
    slow_reads: AtomicU32,
}

impl Window {
    pub fn max_read(&self) -> u64 {
        if self.slow_reads.load(Relaxed) < PATIENCE {
            MAX_STREAMED
        } else {
            LINE
        }
    }

    /// `size` is at most `max_read`, and the stream is idle.
    pub fn read(&self, dst: Place, src: Place, size: u64) {
        let start = Instant::now();
        // SAFETY: both ranges were checked by the call that is still running.
        unsafe { bytes::copy_from_uncached(dst.cpu, src.cpu, size) };
        if start.elapsed() > SLOW {
            self.slow_reads.fetch_add(1, Relaxed);
        } else if size > MAX_STREAMED / 2 {
            self.slow_reads.store(0, Relaxed);
        }
    }
}
