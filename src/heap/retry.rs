//! Making room when memory is short: first by waiting for pending frees, then by evicting.

use super::Heap;
use crate::error::{Error, Result, out_of_memory};
use crate::memory::MemoryClass;
use crate::stream::{CallbackCheck, WaitSet, forbid_in_callback, is_in_callback};
use crate::sync::MutexGuard;

/// How often one call waits for frees before it only evicts. Other threads could otherwise keep a
/// hopeless request waiting for ever.
const MAX_FREE_WAITS: u32 = 8;

/// Evicts one replica from a device. Managed memory lies above the heap, so callers pass this in.
pub type Evict<'a> = &'a dyn Fn(usize) -> Result<RetryAdvice>;

/// What one attempt to make room has come to.
#[derive(Clone, Copy, PartialEq)]
pub enum RetryAdvice {
    TryAgain,
    /// Room could be made, but only by waiting for work that a callback holds up.
    HeldByCallback,
    GiveUp,
}

impl RetryAdvice {
    /// Adds to an out-of-memory error what the caller could do about it.
    pub fn explain(self, error: Error) -> Error {
        match self {
            Self::HeldByCallback => out_of_memory!(
                "{error}, and a stream callback holds up the work that would free some"
            ),
            _ => error,
        }
    }
}

/// The state of one call that lacks memory, and alternates between `make_room` and allocating.
pub struct AllocationRetry<'a> {
    heap: &'a Heap,
    /// The device whose memory is short. `None` for the host's, which no eviction frees.
    device: Option<usize>,
    free_waits: u32,
    /// Whether the last step found nothing to do.
    was_stuck: bool,
    making_room: Option<MutexGuard<'a, ()>>,
}

impl<'a> AllocationRetry<'a> {
    pub fn new(heap: &'a Heap, device: Option<usize>) -> Self {
        Self {
            heap,
            device,
            free_waits: 0,
            was_stuck: false,
            making_room: None,
        }
    }

    /// Takes one step, which may wait. The caller holds no lock that ranks after `MakingRoom`.
    pub fn make_room(&mut self, evict: Evict) -> Result<RetryAdvice> {
        self.heap.resources.check()?;
        if self.making_room.is_none() && !is_in_callback() {
            // Calls take turns, since two that evict each other's replicas might never end. The
            // one before may have left room.
            self.making_room = Some(self.heap.making_room.lock());
            return Ok(RetryAdvice::TryAgain);
        }
        let from_frees = self.await_frees()?;
        let advice = match self.device {
            Some(device) if from_frees != RetryAdvice::TryAgain => match evict(device)? {
                RetryAdvice::GiveUp => from_frees,
                advice => advice,
            },
            _ => from_frees,
        };
        // It takes two stuck steps in a row to stop: before the first, another thread may have
        // completed a free that the caller has not seen.
        if !std::mem::replace(&mut self.was_stuck, advice != RetryAdvice::TryAgain) {
            return Ok(RetryAdvice::TryAgain);
        }
        if advice == RetryAdvice::HeldByCallback {
            forbid_in_callback("making room for this memory")?;
        }
        Ok(advice)
    }

    /// Waits for the pending frees that would help, as far as no callback holds them up.
    fn await_frees(&mut self) -> Result<RetryAdvice> {
        if self.free_waits == MAX_FREE_WAITS {
            return Ok(RetryAdvice::GiveUp);
        }
        let (mut check, mut awaited) = (CallbackCheck::default(), WaitSet::default());
        let mut advice = RetryAdvice::GiveUp;
        let helps = |class: MemoryClass| self.device.is_none_or(|device| class.charges(device));
        for fence in self.heap.pending_frees(helps) {
            if check.can_await(&fence) {
                awaited.merge(&fence);
                advice = RetryAdvice::TryAgain;
            } else if advice == RetryAdvice::GiveUp {
                advice = RetryAdvice::HeldByCallback;
            }
        }
        self.free_waits += u32::from(advice == RetryAdvice::TryAgain);
        awaited.wait().map(|()| advice)
    }
}
