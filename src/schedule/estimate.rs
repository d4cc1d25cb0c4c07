//! Running estimates of how long a kernel takes. Pure.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::transfer::demand::Nanos;

/// What work of unknown length is taken to need. It is long enough to end a submission.
pub(crate) const UNKNOWN_TIME: Nanos = 5_000_000;
/// Timing a launch keeps others from overlapping it, so launches are timed only this often, and at
/// most one in `SAMPLE_SPACING`.
const SAMPLE_INTERVAL: Nanos = 20_000_000;
const SAMPLE_SPACING: u64 = 16;
/// An estimate rises at once, but a sample lowers it by at most this factor. Taking long work for
/// short does more harm than the reverse.
const MAX_FALL: u64 = 4;
/// A launch far below its estimate has the next one timed too. Shorter ones count as this long
/// there, since the times of tiny kernels scatter.
const MIN_RETIMED: Nanos = 10_000;
const CLASSES: usize = 32;

/// The times of one kernel on one device, by the logarithm of the number of workgroups.
#[derive(Default)]
pub struct KernelTimes {
    /// 0 if there has been no sample.
    times: [AtomicU64; CLASSES],
    /// When the next sample is due.
    due: [AtomicU64; CLASSES],
}

/// The index, in `KernelTimes`, of launches with about this many workgroups.
pub fn size_class(groups: [u32; 3]) -> usize {
    let count: u128 = groups.into_iter().map(u128::from).product();
    (count.max(1).ilog2() as usize).min(CLASSES - 1)
}

impl KernelTimes {
    /// For a class with no sample, it gives the lowest bound that follows from the others.
    pub fn estimate(&self, class: usize) -> Nanos {
        let time_of = |class: usize| Some(self.times[class].load(Relaxed)).filter(|&time| time > 0);
        let bound_from = |other: usize| {
            time_of(other).map(|time| time.saturating_mul(1 << class.saturating_sub(other)))
        };
        time_of(class).unwrap_or_else(|| {
            let bound = (0..CLASSES).filter_map(bound_from).min();
            bound.map_or(UNKNOWN_TIME, |bound| bound.min(MAX_BOUND))
        })
    }

    /// Whether the launch that is being recorded should be timed. It then counts as the sample.
    pub fn claim_sample(&self, class: usize, now: Nanos) -> bool {
        let is_due = now >= self.due[class].load(Relaxed);
        if is_due {
            let interval = SAMPLE_INTERVAL.max(self.times[class].load(Relaxed) * SAMPLE_SPACING);
            self.due[class].store(now + interval, Relaxed);
        }
        is_due
    }

    pub fn add_sample(&self, class: usize, time: Nanos) {
        let floor = self.times[class].load(Relaxed) / MAX_FALL;
        if time.max(MIN_RETIMED) < floor {
            self.due[class].store(0, Relaxed);
        }
        self.times[class].store(time.max(floor).clamp(1, MAX_BOUND), Relaxed);
    }
}

/// Longer times make no difference to a plan, and sums of these cannot overflow.
const MAX_BOUND: Nanos = 10_000_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_rises_at_once_and_falls_by_steps() {
        let times = KernelTimes::default();
        assert_eq!(times.estimate(3), UNKNOWN_TIME);
        let after = |sample| {
            times.add_sample(3, sample);
            times.estimate(3)
        };
        assert_eq!([10, 1600, 10, 10, 50].map(after), [10, 1600, 400, 100, 50]);
    }

    #[test]
    fn other_sizes_are_bounded_by_the_known_ones() {
        let times = KernelTimes::default();
        times.add_sample(size_class([4, 2, 1]), 1000);
        let estimate = |groups| times.estimate(size_class([groups, 1, 1]));
        assert_eq!([1, 15, 64].map(estimate), [1000, 1000, 8000]);
        assert_eq!(times.estimate(size_class([u32::MAX; 3])), MAX_BOUND);
    }

    #[test]
    fn one_launch_in_each_interval_is_timed() {
        let times = KernelTimes::default();
        let claims =
            [0, 1, SAMPLE_INTERVAL - 1, SAMPLE_INTERVAL].map(|now| times.claim_sample(0, now));
        assert_eq!(claims, [true, false, false, true]);
    }

    #[test]
    fn an_estimate_that_is_far_too_long_is_timed_again_at_once() {
        let times = KernelTimes::default();
        times.add_sample(0, 1_000_000_000);
        assert!(times.claim_sample(0, 0) && !times.claim_sample(0, 1));
        times.add_sample(0, 1000);
        assert!(times.claim_sample(0, 2));
    }
}
