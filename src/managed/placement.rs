//! Giving a device the replicas that an operation lacks: whole ones where they fit, or else windows.

use std::collections::HashSet;
use std::ops::Range;

use smallvec::SmallVec;

use super::allocation::{CopyMemory, ManagedAllocation, Replica};
use super::location::{Location, ReplicaId};
use super::spans::{LockedStates, ManagedSpans, SpanTarget};
use crate::error::{Error, Result, out_of_memory};
use crate::heap::{AllocationRetry, Fence, Shortage};
use crate::memory::{AllocationRequest, MemoryClass, MemoryKind, Place};
use crate::stream::WaitSet;

/// What an operation does if its device has no room for its replicas.
#[derive(Clone, Copy, PartialEq)]
pub enum ReplicaNeed {
    /// It uses the host's copy, as a copy or set does.
    Optional,
    /// It uses the host's copy if a callback is in the way of making room, and fails otherwise.
    UnlessHeld,
    /// It fails.
    Required,
}

/// How hard an operation tries to fit its spans into a device, in the order of its tries.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Packing {
    /// Any replica that contains a span will do.
    Loose,
    /// Replicas that are larger than their spans may be what is in the way.
    Exact,
    /// So may the slabs in which its own replicas lie, so those can be evicted too.
    Afresh,
}

/// The copy that serves each span of an operation.
pub(super) type SpanLocations = SmallVec<[Location; 4]>;

/// A span that has no replica.
struct MissingReplica<'a> {
    allocation: &'a ManagedAllocation,
    window: Range<u64>,
    has_lacked_room: bool,
    tries_whole: bool,
}

/// What an operation has and lacks of its device.
#[derive(Default)]
struct ReplicaDemand<'a> {
    kept: HashSet<ReplicaId>,
    missing: Vec<MissingReplica<'a>>,
    /// Of the windows that are missing, and of the replicas that are kept and not fixed.
    bytes: u64,
}

impl MissingReplica<'_> {
    fn window_size(&self) -> u64 {
        self.window.end - self.window.start
    }
}

impl ManagedSpans<'_> {
    /// Locks the allocations once every span has its copy, as far as `need` demands.
    pub(super) fn lock(&self, need: ReplicaNeed) -> Result<(LockedStates<'_>, SpanLocations)> {
        let class = MemoryClass::plain(self.device, MemoryKind::Device);
        let mut retry = AllocationRetry::new(&self.memory.heap, class);
        let (mut packing, mut has_added, mut uses_host) = (Packing::Loose, false, false);
        loop {
            let is_exact = packing >= Packing::Exact;
            let mut states = self.lock_states()?;
            let found = self.locate(&mut states, is_exact);
            if uses_host || found.iter().all(Option::is_some) {
                let locations = found
                    .into_iter()
                    .map(|found| found.unwrap_or(Location::Host));
                return Ok((states, locations.collect()));
            }
            let demand = self.demand(&states, &found, packing);
            drop(states);
            if has_added {
                retry.note_setback();
            }
            retry.was_held = false;
            let added = self.add_replicas(demand, is_exact, &mut retry);
            has_added = added.is_ok();
            match (added, need) {
                (Ok(()), _) => {}
                (Err(error), _)
                    if error.is_out_of_memory() && packing < Packing::Afresh && !retry.was_held =>
                {
                    packing = if is_exact {
                        Packing::Afresh
                    } else {
                        Packing::Exact
                    };
                }
                (Err(_), ReplicaNeed::Optional) => (uses_host, packing) = (true, Packing::Loose),
                (Err(error), ReplicaNeed::UnlessHeld)
                    if error.is_out_of_memory() && retry.was_held =>
                {
                    (uses_host, packing) = (true, Packing::Loose);
                }
                (Err(error), _) => return Err(self.refusal(error)),
            }
        }
    }

    /// Chooses each span's copy now, and keeps it from being evicted until this is dropped. It
    /// gives the place of each span.
    pub fn pin(&mut self, need: ReplicaNeed) -> Result<SmallVec<[Place; 4]>> {
        let (mut states, locations) = self.lock(need)?;
        let mut places = SmallVec::new();
        for ((span, index), &location) in self.spans.iter().zip(&locations) {
            if let Location::Replica(id) = location {
                states[*index]
                    .replicas
                    .get_mut(id)
                    .expect("it was just found")
                    .pins += 1;
            }
            places.push(states[*index].place(location, &span.pointers, self.device));
        }
        drop(states);
        for ((span, _), location) in self.spans.iter_mut().zip(locations) {
            span.target = SpanTarget::Pinned(location);
        }
        Ok(places)
    }

    fn demand(
        &self,
        states: &LockedStates,
        found: &[Option<Location>],
        packing: Packing,
    ) -> ReplicaDemand<'_> {
        let mut demand = ReplicaDemand::default();
        for ((span, index), found) in self.spans.iter().zip(found) {
            let (allocation, state) = (&*self.allocations[*index], &states[*index]);
            let is_fixed = |id| {
                state
                    .replicas
                    .get(id)
                    .is_some_and(|replica| replica.is_fixed)
            };
            let may_move = |location: &Location| {
                packing == Packing::Afresh
                    && matches!(span.target, SpanTarget::Device)
                    && matches!(*location, Location::Replica(id) if !is_fixed(id))
            };
            match found.filter(|location| !may_move(location)) {
                Some(Location::Replica(id))
                    if id.device() == self.device && demand.kept.insert(id) =>
                {
                    demand.bytes += if is_fixed(id) { 0 } else { id.size() };
                }
                Some(_) => {}
                None => {
                    let window = allocation.window_for(&span.pointers);
                    demand.bytes += window.end - window.start;
                    demand.missing.push(MissingReplica {
                        allocation,
                        window,
                        has_lacked_room: state.history[self.device].has_lacked_room,
                        tries_whole: false,
                    });
                }
            }
        }
        demand
    }

    fn add_replicas(
        &self,
        mut demand: ReplicaDemand,
        is_exact: bool,
        retry: &mut AllocationRetry,
    ) -> Result<()> {
        let (heap, device) = (&self.memory.heap, self.device);
        let Some(mut surplus) = heap
            .room_beside_allocations(device)
            .checked_sub(demand.bytes)
        else {
            return Err(out_of_memory!("evicting would not make room"));
        };
        let max_contiguous = self.memory.resources.factory.max_contiguous(device);
        demand
            .missing
            .sort_by_key(|missing| missing.allocation.size());
        for missing in demand.missing.iter_mut().filter(|_| !is_exact) {
            let size = missing.allocation.size();
            let extra = size - missing.window_size();
            // Arrays that fit only one at a time would otherwise evict each other for ever.
            missing.tries_whole = (1..=surplus).contains(&extra)
                && size <= max_contiguous
                && (!missing.has_lacked_room || heap.has_unused(device, size));
            surplus -= if missing.tries_whole { extra } else { 0 };
        }
        // The slab for a small replica could take the room that a large one needs.
        demand
            .missing
            .sort_by_key(|missing| match missing.tries_whole {
                true => missing.allocation.size(),
                false => missing.window_size(),
            });
        for MissingReplica {
            allocation,
            window,
            tries_whole,
            ..
        } in demand.missing.into_iter().rev()
        {
            let mut add = |range: &Range<u64>, has_fallback| {
                self.add_replica(allocation, range, is_exact, |request| {
                    let evict = |shortage: &mut Shortage| self.memory.evict(shortage, &demand.kept);
                    let (chunk, block) = retry.take(request, None, has_fallback, &evict)?;
                    Ok(CopyMemory::of_block(&chunk, block))
                })
            };
            let id = match tries_whole.then(|| add(&allocation.extent, true)) {
                Some(Ok(id)) => id,
                whole => {
                    allocation.lock()?.history[device].has_lacked_room |= whole.is_some();
                    add(&window, false)?
                }
            };
            demand.kept.insert(id);
        }
        Ok(())
    }

    /// Makes a replica from the memory that `take` gives, with no lock held meanwhile. If one that
    /// serves is there before or after that, it gives that one.
    fn add_replica(
        &self,
        allocation: &ManagedAllocation,
        range: &Range<u64>,
        is_exact: bool,
        take: impl FnOnce(&AllocationRequest) -> Result<CopyMemory>,
    ) -> Result<ReplicaId> {
        let (managed, device) = (self.memory, self.device);
        if let Some(id) = allocation.lock()?.find_replica(device, range, is_exact) {
            return Ok(id);
        }
        let staging = allocation.reserve_migrations(&managed.resources, device)?;
        let memory = take(&AllocationRequest {
            class: MemoryClass::plain(device, MemoryKind::Device),
            size: range.end - range.start,
            alignment: allocation.alignment,
            is_transient: *range != allocation.extent,
        })?;
        let state = allocation
            .lock()
            .map(|state| (state.find_replica(device, range, is_exact), state));
        match state {
            Ok((None, mut state)) => {
                let (id, now) = (managed.new_replica_id(device, range), managed.now());
                managed.heap.count_replica(device, id.size());
                state.add_replica(id, Replica::new(memory, staging, now));
                managed.devices[device]
                    .order
                    .lock()
                    .list(allocation.extent.start, id, now);
                Ok(id)
            }
            other => {
                managed.free_copy(memory, Fence::Work(WaitSet::default()));
                other.map(|(id, _)| id.expect("the other case is above"))
            }
        }
    }

    fn refusal(&self, mut error: Error) -> Error {
        let sizes = self
            .spans
            .iter()
            .map(|(span, _)| span.pointers.end - span.pointers.start);
        let (bytes, count, device) = (sizes.sum::<u64>(), self.allocations.len(), self.device);
        if error.is_out_of_memory() {
            error = out_of_memory!("{error}: {}", self.memory.heap.report(device, bytes));
        }
        error.about(format_args!(
            "device {device} cannot hold the {bytes} bytes that the call spans in {count} managed allocations"
        ))
    }
}
