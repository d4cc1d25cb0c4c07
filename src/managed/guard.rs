//! The one way for an operation to use managed memory: `begin`, list its uses, `commit`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::access::Access;
use super::check::HostCheck;
use super::location::Location;
use super::placement::{ReplicaNeed, SpanLocations};
use super::spans::{LockedStates, ManagedSpans};
use super::strided::Region;
use crate::error::Result;
use crate::memory::{Place, Segments};
use crate::stream::{CallbackCheck, EnqueueGuard, Stream, WaitSet};
use crate::transfer::route::BULK;

/// One operation's hold on its managed allocations and on its stream, with the uses that it has
/// listed. None of its allocations is freed and none of their replicas evicted while it exists.
/// Dropping it without a commit enqueues nothing.
pub struct ManagedGuard<'a, 's> {
    enqueue: EnqueueGuard<'s>,
    states: LockedStates<'a>,
    spans: &'a ManagedSpans<'a>,
    locations: SpanLocations,
    uses: SmallVec<[RegionUse; 2]>,
    /// Under `VKFERRY_CHECK`, whether no callback comes before the operation.
    is_unheld: bool,
}

/// Some bytes of a span, as an operation uses them.
struct RegionUse {
    /// The index of its allocation.
    allocation: usize,
    location: Location,
    region: Region,
    access: Access,
}

impl ManagedSpans<'_> {
    /// Gives each span its copy, and locks the allocations and the stream. It may wait, for room in
    /// the stream and for evictions, so the caller does not hold the stream's guard, and other
    /// memory that it has looked up may have been freed by the time this returns.
    pub fn begin<'s>(
        &self,
        stream: &'s Arc<Stream>,
        need: ReplicaNeed,
    ) -> Result<ManagedGuard<'_, 's>> {
        // The wait for room in the stream must not happen under an allocation's lock.
        drop(stream.enter()?);
        let mut is_first = true;
        let (states, locations, is_unheld) = loop {
            let unheld = self.memory.is_checked.then(|| self.unheld_work(stream));
            let unheld = unheld.transpose()?.flatten();
            let (states, locations) = self.lock(need)?;
            // This call's evictions, or another thread, may have used the allocations since.
            match unheld.map(|unheld| states.iter().all(|state| unheld.covers(&state.users))) {
                Some(false) if std::mem::take(&mut is_first) => {}
                is_unheld => break (states, locations, is_unheld == Some(true)),
            }
        };
        Ok(ManagedGuard {
            enqueue: stream.lock()?,
            states,
            spans: self,
            locations,
            uses: SmallVec::new(),
            is_unheld,
        })
    }

    /// The work so far of the stream and on the allocations, unless a callback holds up any of it.
    fn unheld_work(&self, stream: &Arc<Stream>) -> Result<Option<WaitSet>> {
        let mut work = stream.lock()?.pending_work();
        self.lock_states()?
            .iter()
            .for_each(|state| work.merge(&state.users));
        let mut check = CallbackCheck::default();
        let is_unheld = work.iter().all(|point| check.is_unheld(point));
        Ok(is_unheld.then_some(work))
    }
}

impl<'s> ManagedGuard<'_, 's> {
    /// The first byte of a span, for the device.
    pub fn place(&self, span: usize) -> Place {
        let ((found, index), location) = (&self.spans.spans[span], self.locations[span]);
        self.states[*index].place(location, &found.pointers, self.spans.device)
    }

    pub(super) fn segments(&self, span: usize) -> Segments {
        let (found, index) = &self.spans.spans[span];
        self.states[*index].segments(self.locations[span], &found.pointers)
    }

    /// Lists some bytes of a span that the operation uses.
    pub fn add_use(&mut self, span: usize, region: Region, access: Access) {
        self.uses.extend((!region.is_empty()).then(|| RegionUse {
            allocation: self.spans.spans[span].1,
            location: self.locations[span],
            region,
            access,
        }));
    }

    /// Enqueues the migrations and waits that the listed uses need, lets `push` enqueue the
    /// operation, and records its uses. `cause` names the migrations in the trace. It unlocks the
    /// allocations, and hands back the stream's guard.
    pub fn commit(
        mut self,
        cause: &'static str,
        push: impl FnOnce(&mut EnqueueGuard) -> Result<()>,
    ) -> Result<EnqueueGuard<'s>> {
        self.take_host_writes()?;
        self.enqueue_prerequisites(cause)?;
        let hidden = checked(self.spans, &self.uses).filter(|(_, used)| used.access.writes());
        self.enqueue.all_or_none(|guard| {
            for (check, used) in hidden {
                // SAFETY: the use is recorded below, and a failure takes this back.
                guard.push_function(unsafe { check.hide(used.region.clone()) });
            }
            push(guard)
        })?;
        Ok(self.record_uses())
    }

    /// As `commit`, when no operation follows the migrations, so that there is no use to record.
    pub(super) fn commit_migrations(mut self, cause: &'static str) -> Result<EnqueueGuard<'s>> {
        self.take_host_writes()?;
        // Another stream is likely to wait for a large prefetch, and not for the next one too.
        if self.enqueue_prerequisites(cause)? >= BULK {
            self.enqueue.end_submission();
        }
        Ok(self.enqueue)
    }

    /// As `commit`, for uses by the host, which are recorded at this point of the stream.
    pub(super) fn commit_for_host(mut self, cause: &'static str) -> Result<EnqueueGuard<'s>> {
        self.verify_host_bytes()?;
        self.enqueue_prerequisites(cause)?;
        for (check, used) in checked(self.spans, &self.uses) {
            // SAFETY: the use is recorded below.
            let show = unsafe { check.show(used.region.clone(), used.access) };
            self.enqueue.push_function(show);
        }
        self.enqueue.end_submission();
        Ok(self.record_uses())
    }

    fn verify_host_bytes(&self) -> Result<()> {
        // SAFETY: the allocation is locked and not freed.
        checked(self.spans, &self.uses)
            .try_for_each(|(check, used)| unsafe { check.verify(&used.region) })
    }

    /// Under `VKFERRY_CHECK`, ends the host's right to write what the operation uses.
    fn take_host_writes(&mut self) -> Result<()> {
        self.verify_host_bytes()?;
        for (check, used) in checked(self.spans, &self.uses) {
            // A callback keeps the right until the stream gets here, and other threads only until now.
            if self.is_unheld {
                // SAFETY: the allocation is locked and not freed.
                unsafe { check.take_writes(used.region.clone())() };
            }
            let (state, mut awaited) = (&mut self.states[used.allocation], WaitSet::default());
            state
                .hazards
                .before_read(&used.region, used.location, &mut awaited);
            self.enqueue.wait_for_all(&awaited);
            // SAFETY: it is recorded as a use straight away.
            self.enqueue
                .push_function(unsafe { check.take_writes(used.region.clone()) });
            let point = self.enqueue.point();
            state.note_user(Location::Host, &point);
            state.hazards.read(&used.region, &point);
        }
        Ok(())
    }

    /// Enqueues the migrations and waits that must come before the operation, and tells how many
    /// bytes move. If the operation is then refused, these have changed no contents.
    fn enqueue_prerequisites(&mut self, cause: &'static str) -> Result<u64> {
        let (mut awaited, mut moved) = (WaitSet::default(), 0);
        for used in self.uses.iter().filter(|used| used.access.reads()) {
            let state = &mut *self.states[used.allocation];
            let ready = |region: &Region, from| state.hazards.arrived(region, from);
            let migrations = state.validity.plan(&used.region, used.location, ready);
            if !migrations.is_empty() {
                let memory = self.spans.memory;
                moved +=
                    memory.migrate(&mut self.enqueue, state, &migrations, used.location, cause)?;
            }
        }
        for used in &self.uses {
            let hazards = &self.states[used.allocation].hazards;
            match used.access.writes() {
                true => hazards.before_write(&used.region, &mut awaited),
                false => hazards.before_read(&used.region, used.location, &mut awaited),
            }
        }
        self.enqueue.wait_for_all(&awaited);
        Ok(moved)
    }

    fn record_uses(mut self) -> EnqueueGuard<'s> {
        let point = self.enqueue.point();
        for used in &self.uses {
            let state = &mut *self.states[used.allocation];
            state.note_user(used.location, &point);
            if used.access.writes() {
                let passed = state.validity.written(&used.region, used.location);
                state.overwritten.extend(passed);
                state.hazards.written(&used.region, &point);
            } else {
                state.hazards.read(&used.region, &point);
            }
        }
        self.enqueue
    }
}

/// The uses of allocations that `VKFERRY_CHECK` watches.
fn checked<'a>(
    spans: &'a ManagedSpans,
    uses: &'a [RegionUse],
) -> impl Iterator<Item = (&'a Arc<HostCheck>, &'a RegionUse)> {
    uses.iter()
        .filter_map(|used| Some((spans.allocations[used.allocation].check.as_ref()?, used)))
}
