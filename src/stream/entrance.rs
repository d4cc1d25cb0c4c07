//! Enqueueing.
//!
//! Pointers are looked up while the entrance is held. A free marks its memory dead and then asks
//! every stream for its last operation, so an operation either is refused or is waited for.

use std::sync::Arc;
use std::time::Instant;

use vkferry_abi::VKF_MAX_PENDING;

use super::{Callback, Frontier, Intake, Moment, Point, Stream, forbid_in_callback};
use crate::error::{Result, failure};
use crate::memory::{AddressMap, LookupCache};
use crate::sync::MutexGuard;
use crate::sync::atomic::Ordering::Acquire;
use crate::transfer::route::{BULK, Route};
use crate::transfer::{Order, Spot, Work};

/// A burst is quicker gathered, so only its first few copies go through the mapping.
const MAX_MAPPED_COPIES: u32 = 4;
/// A longer read takes so long that it counts for all of them.
const SHORT_READ: u64 = 512;

/// A stream, locked for enqueueing. Dropping it starts the work.
pub struct Entrance<'a> {
    stream: &'a Arc<Stream>,
    intake: MutexGuard<'a, Intake>,
}

impl Stream {
    /// Waits if the stream is full, and fails if the context is lost.
    #[inline]
    pub fn enter(self: &Arc<Self>) -> Result<Entrance<'_>> {
        self.resources.check()?;
        let entrance = self.lock()?;
        if entrance.pending() < VKF_MAX_PENDING.into() {
            return Ok(entrance);
        }
        drop(entrance);
        self.enter_when_there_is_room()
    }

    /// As `enter`, if that would succeed at once.
    #[inline(always)]
    pub fn try_enter(self: &Arc<Self>) -> Option<Entrance<'_>> {
        let entrance = Entrance {
            stream: self,
            intake: self.intake.lock(),
        };
        let has_room = entrance.pending() < VKF_MAX_PENDING.into();
        (has_room && !entrance.intake.is_closed && !self.resources.health.is_lost())
            .then_some(entrance)
    }

    #[cold]
    fn enter_when_there_is_room(self: &Arc<Self>) -> Result<Entrance<'_>> {
        loop {
            self.poll();
            let entrance = self.lock()?;
            let Some(surplus) = entrance.pending().checked_sub(VKF_MAX_PENDING.into()) else {
                return Ok(entrance);
            };
            let oldest = entrance.last() - entrance.pending() + surplus + 1;
            drop(entrance);
            forbid_in_callback("enqueueing on a stream with VKF_MAX_PENDING operations")?;
            self.wait(oldest)?;
        }
    }

    /// As `enter`, but it never waits, and a loss does not matter.
    #[inline]
    pub fn lock(self: &Arc<Self>) -> Result<Entrance<'_>> {
        let intake = self.intake.lock();
        if intake.is_closed {
            return Err(failure!(
                VKF_ERROR_INVALID_HANDLE,
                "the stream was destroyed during the call"
            ));
        }
        Ok(Entrance {
            stream: self,
            intake,
        })
    }
}

impl Entrance<'_> {
    #[inline]
    pub fn device(&self) -> usize {
        self.stream.device
    }

    #[inline]
    pub fn cache(&mut self) -> &mut LookupCache {
        &mut self.intake.cache
    }

    /// The number of the last operation.
    #[inline]
    pub fn last(&self) -> u64 {
        self.intake.backlog.last
    }

    #[inline]
    pub fn pending(&self) -> u64 {
        self.last() - self.stream.done.load(Acquire)
    }

    pub fn point(&self) -> Point {
        Point::new(self.stream, self.last())
    }

    /// The stream's work so far, which is nothing if it is idle.
    #[inline]
    pub fn frontier(&self) -> Frontier {
        match self.pending() {
            0 => Frontier::default(),
            _ => Frontier::from_iter([self.point()]),
        }
    }

    /// As `point`, and it is reached without any later work.
    pub fn record(&mut self) -> Point {
        self.intake.backlog.cut();
        self.point()
    }

    #[inline]
    pub fn push(&mut self, order: &Order) -> Result<()> {
        self.intake
            .backlog
            .push_order(&self.stream.resources, order)
    }

    /// Adds a copy to the open table, if there is one and the copy is valid and belongs there.
    #[inline(always)]
    pub fn try_gather(&mut self, map: &AddressMap, dst: u64, src: u64, size: u64) -> bool {
        let (device, Intake { backlog, cache, .. }) = (self.stream.device, &mut *self.intake);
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
    pub fn run_or_push(&mut self, order: &Order) -> Result<()> {
        match (self.pending() == 0)
            .then(|| order.immediate_route(&self.stream.resources))
            .flatten()
        {
            Some(Route::Mapped) if self.intake.mapped_copies >= MAX_MAPPED_COPIES => {
                self.push(order)
            }
            Some(route) => {
                self.run_now(order, route);
                Ok(())
            }
            None => self.push(order),
        }
    }

    fn run_now(&mut self, order: &Order, route: Route) {
        let traced = self
            .stream
            .resources
            .trace
            .as_ref()
            .map(|trace| (trace, Instant::now()));
        order.run_now(&self.stream.resources);
        if let Some((trace, start)) = traced {
            trace.span(self.stream.id, start, start.elapsed(), order.span(route));
        }
        if route == Route::Mapped {
            let long_read = order.reads_a_device() && order.volume.width > SHORT_READ;
            self.intake.mapped_copies += if long_read { MAX_MAPPED_COPIES } else { 1 };
        }
        self.intake.backlog.traffic.count(order, route);
    }

    /// Enqueues commands for the stream's device, whose gear is secured.
    pub fn push_work(&mut self, work: Work) {
        self.intake.backlog.push_work(work);
    }

    pub fn push_callback(&mut self, callback: Callback) {
        self.intake.backlog.push_callback(callback);
    }

    pub fn wait_for(&mut self, point: &Point) {
        /// Enough to catch the repeats within one call.
        const RECENT: usize = 8;
        let recent = self.intake.backlog.gates.iter().rev().take(RECENT);
        let is_awaited = recent
            .flat_map(|gate| &gate.awaited)
            .any(|awaited| awaited.covers(point));
        if point.line() != self.stream.id && !point.is_past() && !is_awaited {
            self.intake.backlog.push_wait(point.clone());
        }
    }

    pub fn wait_for_all(&mut self, frontier: &Frontier) {
        frontier.iter().for_each(|point| self.wait_for(point));
    }

    /// Pushes all of the orders that `push` does, or none.
    pub fn all_or_none<T, E>(
        &mut self,
        push: impl FnOnce(&mut Self) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mark = self.intake.backlog.mark();
        push(self).inspect_err(|_| self.intake.backlog.roll_back(mark))
    }

    /// Says that the caller is about to wait, which ends a burst.
    pub fn rest(&mut self) {
        self.intake.mapped_copies = 0;
    }
}

impl Drop for Entrance<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.intake.is_asleep && !self.intake.backlog.is_empty() {
            self.intake.is_asleep = false;
            self.stream.stirred.notify_one();
        }
    }
}
