//! The mapped route: the CPU reads or writes device memory in place. Its uploads are plain
//! `cpu::run`; its downloads are here.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::copy_op::{CopyOp, CopySource};
use crate::os::bytes::{self, MAX_STREAMED};

/// What one request over the bus brings.
const CACHE_LINE: u64 = 64;
/// About the round trip of a submission, which is the alternative to a read.
const SLOW: Duration = Duration::from_micros(20);
/// A slow read counts as this many fast ones. Some are slow only because the thread was preempted.
const SLOW_WEIGHT: u32 = 4;
/// From this score on, reads longer than a cache line are given up for good.
const MAX_SLOW_SCORE: u32 = 16 * SLOW_WEIGHT;

/// Reads one device's memory with the CPU. How fast that is depends on the CPU, the bus and the
/// driver's mapping, so it times its reads.
#[derive(Default)]
pub struct MappedReader {
    /// Rises with each slow read, and falls with each fast one.
    slow_score: AtomicU32,
}

impl MappedReader {
    /// The most bytes that are quicker read this way than downloaded by the device.
    pub fn max_read(&self) -> u64 {
        if self.slow_score.load(Relaxed) < MAX_SLOW_SCORE {
            MAX_STREAMED
        } else {
            CACHE_LINE
        }
    }

    /// Does a linear download whose immediate route is the mapped one.
    pub fn read(&self, op: &CopyOp) {
        let (CopySource::Memory(src), size) = (op.src(), op.volume().width) else {
            unreachable!("a download reads memory");
        };
        assert!(op.is_mapped() && size <= MAX_STREAMED);
        let start = Instant::now();
        // SAFETY: the op vouches for both sides, and the rest was just asserted.
        unsafe { bytes::copy_from_uncached(op.dst().place.cpu, src.place.cpu, size) };
        let (is_slow, score) = (start.elapsed() > SLOW, self.slow_score.load(Relaxed));
        if score < MAX_SLOW_SCORE {
            let score = match is_slow {
                true => score + SLOW_WEIGHT,
                false => score.saturating_sub(1),
            };
            self.slow_score.store(score, Relaxed);
        }
    }
}
