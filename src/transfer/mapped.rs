//! The mapped route's downloads. Its uploads are plain copies.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::memory::Place;
use crate::os::bytes::{self, MAX_STREAMED};

/// What one request over the bus brings.
const LINE: u64 = 64;
/// About the round trip of a submission.
const SLOW: Duration = Duration::from_micros(20);
/// A slow read counts as this many fast ones. Some are slow only because the thread was preempted.
const SLOW_WEIGHT: u32 = 4;
const MAX_SLOW_SCORE: u32 = 16 * SLOW_WEIGHT;

/// A device's memory as the CPU reads it. How fast that is depends on the CPU, the bus and the
/// driver's mapping, so it is watched.
#[derive(Default)]
pub struct MappedReader {
    /// Rises with reads that were slower than asking the device, and falls with the others.
    slow_score: AtomicU32,
}

impl MappedReader {
    pub fn max_read(&self) -> u64 {
        if self.slow_score.load(Relaxed) < MAX_SLOW_SCORE {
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
        let (is_slow, slow_score) = (start.elapsed() > SLOW, self.slow_score.load(Relaxed));
        if slow_score < MAX_SLOW_SCORE {
            self.slow_score.store(
                if is_slow {
                    slow_score + SLOW_WEIGHT
                } else {
                    slow_score.saturating_sub(1)
                },
                Relaxed,
            );
        }
    }
}
