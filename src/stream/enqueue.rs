//! Enqueueing.
//!
//! Pointers are looked up while the entrance is held. A free marks its memory dead and then asks
//! every stream for its last operation, so an operation either is refused or is waited for.

use std::sync::Arc;
use std::time::Instant;

use vkferry_abi::VKF_MAX_PENDING;

use super::{
    Callback, EnqueueState, Stream, StreamPoint, TimelinePoint, WaitSet, forbid_in_callback,
};
use crate::error::{Result, failure};
use crate::memory::{AddressMap, LookupCache};
use crate::sync::MutexGuard;
use crate::sync::atomic::Ordering::Acquire;
use crate::transfer::route::{BULK, Route};
use crate::transfer::{CopyOp, Spot, Work};

/// A burst is quicker gathered, so only its first few copies go through the mapping.
const MAX_MAPPED_COPIES: u32 = 4;
/// A longer read takes so long that it counts for all of them.
const SHORT_READ: u64 = 512;

/// A stream, locked for enqueueing. Dropping it starts the work.
pub struct EnqueueGuard<'a> {
    stream: &'a Arc<Stream>,
    state: MutexGuard<'a, EnqueueState>,
}

impl Stream {
    /// Waits if the stream is full, and fails if the context is lost.
    #[inline]
    pub fn enter(self: &Arc<Self>) -> Result<EnqueueGuard<'_>> {
        self.resources.check()?;
        let guard = self.lock()?;
        if guard.pending() < VKF_MAX_PENDING.into() {
            return Ok(guard);
        }
        drop(guard);
        self.enter_when_there_is_room()
    }

    /// As `enter`, if that would succeed at once.
    #[inline(always)]
    pub fn try_enter(self: &Arc<Self>) -> Option<EnqueueGuard<'_>> {
        let guard = EnqueueGuard {
            stream: self,
            state: self.state.lock(),
        };
        let has_room = guard.pending() < VKF_MAX_PENDING.into();
        (has_room && !guard.state.is_closed && !self.resources.health.is_lost()).then_some(guard)
    }

    #[cold]
    fn enter_when_there_is_room(self: &Arc<Self>) -> Result<EnqueueGuard<'_>> {
        loop {
            self.poll();
            let guard = self.lock()?;
            let Some(surplus) = guard.pending().checked_sub(VKF_MAX_PENDING.into()) else {
                return Ok(guard);
            };
            let oldest = guard.last() - guard.pending() + surplus + 1;
            drop(guard);
            forbid_in_callback("enqueueing on a stream with VKF_MAX_PENDING operations")?;
            self.wait(oldest)?;
        }
    }

    /// As `enter`, but it never waits, and a loss does not matter.
    #[inline]
    pub fn lock(self: &Arc<Self>) -> Result<EnqueueGuard<'_>> {
        let state = self.state.lock();
        if state.is_closed {
            return Err(failure!(
                VKF_ERROR_INVALID_HANDLE,
                "the stream was destroyed during the call"
            ));
        }
        Ok(EnqueueGuard {
            stream: self,
            state,
        })
    }
}

impl EnqueueGuard<'_> {
    #[inline]
    pub fn device(&self) -> usize {
        self.stream.device
    }

    #[inline]
    pub fn cache(&mut self) -> &mut LookupCache {
        &mut self.state.cache
    }

    /// The number of the last operation.
    #[inline]
    pub fn last(&self) -> u64 {
        self.state.backlog.last
    }

    #[inline]
    pub fn pending(&self) -> u64 {
        self.last() - self.stream.done.load(Acquire)
    }

    pub fn point(&self) -> StreamPoint {
        StreamPoint::new(self.stream, self.last())
    }

    /// The stream's work so far, which is nothing if it is idle.
    #[inline]
    pub fn pending_work(&self) -> WaitSet {
        match self.pending() {
            0 => WaitSet::default(),
            _ => WaitSet::from_iter([self.point()]),
        }
    }

    /// As `point`, and it is reached without any later work.
    pub fn record(&mut self) -> StreamPoint {
        self.state.backlog.end_submission();
        self.point()
    }

    #[inline]
    pub fn push(&mut self, op: &CopyOp) -> Result<()> {
        self.state.backlog.push_op(&self.stream.resources, op)
    }

    /// Adds a copy to the open table, if there is one and the copy is valid and belongs there.
    #[inline(always)]
    pub fn try_gather(&mut self, map: &AddressMap, dst: u64, src: u64, size: u64) -> bool {
        let (device, EnqueueState { backlog, cache, .. }) = (self.stream.device, &mut *self.state);
        let mut spot = |pointer, write| {
            let (place, offset) = cache.locate(map, device, pointer, size, write)?;
            Spot::at(place, offset)
        };
        if !(1..BULK).contains(&size) || dst.abs_diff(src) < size {
            return false;
        }
        let Some(dst) = spot(dst, true) else {
            return false;
        };
        let Some(src) = spot(src, false) else {
            return false;
        };
        (dst.is_on_device || src.is_on_device) && backlog.try_gather(device, dst, src, size)
    }

    /// As `push`, but on an idle stream a small order is done at once. It cannot be rolled back.
    #[inline]
    pub fn run_or_push(&mut self, op: &CopyOp) -> Result<()> {
        match (self.pending() == 0)
            .then(|| op.immediate_route(&self.stream.resources))
            .flatten()
        {
            Some(Route::Mapped) if self.state.mapped_copies >= MAX_MAPPED_COPIES => self.push(op),
            Some(route) => {
                self.run_now(op, route);
                Ok(())
            }
            None => self.push(op),
        }
    }

    fn run_now(&mut self, op: &CopyOp, route: Route) {
        let traced = self
            .stream
            .resources
            .trace
            .as_ref()
            .map(|trace| (trace, Instant::now()));
        op.run_now(&self.stream.resources);
        if let Some((trace, start)) = traced {
            trace.span(self.stream.id, start, start.elapsed(), op.span(route));
        }
        if route == Route::Mapped {
            let long_read = op.reads_a_device() && op.volume.width > SHORT_READ;
            self.state.mapped_copies += if long_read { MAX_MAPPED_COPIES } else { 1 };
        }
        self.state.backlog.traffic.count(op, route);
    }

    /// Enqueues commands for the stream's device, whose gear is secured.
    pub fn push_work(&mut self, work: Work) {
        self.state.backlog.push_work(work);
    }

    pub fn push_callback(&mut self, callback: Callback) {
        self.state.backlog.push_callback(callback);
    }

    pub fn wait_for(&mut self, point: &StreamPoint) {
        /// Enough to catch the repeats within one call.
        const RECENT: usize = 8;
        let recent = self.state.backlog.blockers.iter().rev().take(RECENT);
        let is_awaited = recent
            .flat_map(|blocker| &blocker.awaited)
            .any(|awaited| awaited.covers(point));
        if point.timeline() != self.stream.id && !point.is_past() && !is_awaited {
            self.state.backlog.push_wait(point.clone());
        }
    }

    pub fn wait_for_all(&mut self, pending_work: &WaitSet) {
        pending_work.iter().for_each(|point| self.wait_for(point));
    }

    /// Pushes all of the orders that `push` does, or none.
    pub fn all_or_none<T, E>(
        &mut self,
        push: impl FnOnce(&mut Self) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let checkpoint = self.state.backlog.checkpoint();
        push(self).inspect_err(|_| self.state.backlog.roll_back(checkpoint))
    }

    /// Says that the caller is about to wait, which ends a burst.
    pub fn end_burst(&mut self) {
        self.state.mapped_copies = 0;
    }
}

impl Drop for EnqueueGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.state.is_asleep && !self.state.backlog.is_empty() {
            self.state.is_asleep = false;
            self.stream.wake_thread.notify_one();
        }
    }
}
