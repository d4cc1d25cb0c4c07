//! The threads that spin while they wait. One of them *leads*: it makes the scheduler's passes, and
//! the others only watch their streams. The scheduler's state then stays in one CPU's cache.

use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::transfer::demand::Nanos;

/// A caller that has waited this recently is likely to be enqueueing what it waits for next.
const MAX_PAUSE: Nanos = 10_000;
const IS_LED: Nanos = Nanos::MAX;
/// Among this many callers, the lead changes so often that the poller had better take it.
const MIN_CROWD: usize = 3;

/// Who spins, and whether one of them leads.
pub(super) struct Spinners {
    /// `IS_LED`, or else when the last leader stopped.
    lead: AtomicU64,
    callers: AtomicUsize,
    cpus: usize,
}

impl Spinners {
    pub fn new(cpus: usize) -> Self {
        Self {
            lead: AtomicU64::new(0),
            callers: AtomicUsize::new(0),
            cpus,
        }
    }

    /// Counts a caller for as long as it runs `spin`.
    pub fn count_during(&self, spin: impl FnOnce()) {
        self.callers.fetch_add(1, Relaxed);
        spin();
        self.callers.fetch_sub(1, Relaxed);
    }

    /// After true, the thread must call `end_lead`.
    pub fn try_lead(&self) -> bool {
        self.lead.load(Relaxed) != IS_LED && self.lead.swap(IS_LED, Relaxed) != IS_LED
    }

    pub fn end_lead(&self, now: Nanos) {
        self.lead.store(now, Relaxed);
    }

    /// Whether the poller can leave the passes to a caller for now.
    pub fn is_led(&self, now: Nanos) -> bool {
        now.saturating_sub(self.lead.load(Relaxed)) < MAX_PAUSE
    }

    /// Whether the poller should lead, on a CPU that the callers leave free.
    pub fn is_crowd(&self) -> bool {
        (MIN_CROWD..self.cpus).contains(&self.callers.load(Relaxed))
    }
}
