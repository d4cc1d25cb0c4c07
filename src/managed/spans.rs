//! The parts of managed allocations that one operation uses, and the copy that serves each.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::ManagedMemory;
use super::allocation::{AllocationState, ManagedAllocation, freed_during_call};
use super::location::Location;
use super::strided::Region;
use crate::error::Result;
use crate::heap::Fence;
use crate::stream::WaitSet;
use crate::sync::{Mutex, MutexGuard};

/// Some consecutive pointers of one managed allocation, which an operation needs in one piece.
pub struct ManagedSpan {
    /// The allocation's pointer.
    pub base: u64,
    pub pointers: Range<u64>,
    pub target: SpanTarget,
}

/// Which copy of a span an operation works on.
pub enum SpanTarget {
    /// The one of its device.
    Device,
    Host,
    /// Any that holds all of these bytes, or else the one of its device.
    AnyHolder(Region),
    /// One that was chosen earlier, and is kept from being evicted.
    Pinned(Location),
}

/// The spans of one operation on one device, with their allocations.
pub struct ManagedSpans<'a> {
    pub(super) memory: &'a ManagedMemory,
    pub(super) device: usize,
    /// In the order of their pointers, which is the order for locking them.
    pub(super) allocations: SmallVec<[Arc<ManagedAllocation>; 4]>,
    /// Each with the index of its allocation.
    pub(super) spans: SmallVec<[(ManagedSpan, usize); 4]>,
}

/// The states of an operation's allocations, in their order.
pub(super) type LockedStates<'a> = SmallVec<[MutexGuard<'a, AllocationState>; 4]>;

impl ManagedMemory {
    /// Finds the allocations of an operation's spans, which keep their order.
    pub fn find_spans(
        &self,
        device: usize,
        spans: impl IntoIterator<Item = ManagedSpan>,
    ) -> Result<ManagedSpans<'_>> {
        let mut spans: SmallVec<[_; 4]> = spans.into_iter().map(|span| (span, 0)).collect();
        let mut bases: SmallVec<[_; 4]> = spans.iter().map(|(span, _)| span.base).collect();
        bases.sort_unstable();
        bases.dedup();
        let (table, mut allocations) = (
            self.table.read(),
            SmallVec::<[Arc<ManagedAllocation>; 4]>::new(),
        );
        for base in &bases {
            allocations.push(
                table
                    .get(base)
                    .ok_or_else(|| freed_during_call(*base))?
                    .clone(),
            );
        }
        for (span, index) in &mut spans {
            *index = bases.partition_point(|&base| base < span.base);
            // A smaller allocation may have taken the place of the one that was looked up.
            if span.pointers.end > allocations[*index].extent.end {
                return Err(freed_during_call(span.base));
            }
        }
        Ok(ManagedSpans {
            memory: self,
            device,
            allocations,
            spans,
        })
    }
}

impl ManagedSpans<'_> {
    pub(super) fn lock_states(&self) -> Result<LockedStates<'_>> {
        let mut states: LockedStates =
            Mutex::lock_all(self.allocations.iter().map(|allocation| &allocation.state));
        for (state, allocation) in states.iter_mut().zip(&self.allocations) {
            if state.is_freed {
                return Err(freed_during_call(allocation.extent.start));
            }
            if state.users.is_known_done() {
                state.hazards.clear();
            }
            self.free_stale_windows(allocation, state);
        }
        Ok(states)
    }

    /// Every later write over them would otherwise have to pass them. Busy ones stay, since the next
    /// use can have those at once, but not their freed memory.
    fn free_stale_windows(&self, allocation: &ManagedAllocation, state: &mut AllocationState) {
        for location in std::mem::take(&mut state.overwritten) {
            if let Location::Replica(id) = location
                && id.size() < allocation.size()
                && state
                    .replicas
                    .get(id)
                    .is_some_and(|window| window.pins == 0 && window.users.is_known_done())
                && state.validity.is_stale(id)
            {
                let (window, fence) = (state.remove_replica(id), Fence::Work(WaitSet::default()));
                self.memory
                    .free_replica(allocation.extent.start, id, window, fence);
            }
        }
    }

    /// The copy for each span that has one, as `AllocationState::find_replica` chooses. Those
    /// replicas count as used.
    pub(super) fn locate(
        &self,
        states: &mut LockedStates,
        is_exact: bool,
    ) -> SmallVec<[Option<Location>; 4]> {
        let mut now = None;
        let mut locate = |(span, index): &(ManagedSpan, usize)| {
            let (allocation, state) = (&self.allocations[*index], &mut *states[*index]);
            let chosen = match &span.target {
                SpanTarget::Device => None,
                SpanTarget::Host => Some(Location::Host),
                SpanTarget::Pinned(location) => Some(*location),
                SpanTarget::AnyHolder(region) => {
                    let holders = state.validity.holders(region);
                    holders.min_by_key(|&holder| !state.hazards.has_arrived(region, holder))
                }
            };
            let location = match chosen {
                Some(location) => location,
                None if !allocation.needs_replica(self.device) => Location::Host,
                None => {
                    let window = allocation.window_for(&span.pointers);
                    Location::Replica(state.find_replica(self.device, &window, is_exact)?)
                }
            };
            if let Location::Replica(id) = location {
                state.replicas.get_mut(id)?.last_use =
                    *now.get_or_insert_with(|| self.memory.now());
            }
            Some(location)
        };
        self.spans.iter().map(&mut locate).collect()
    }
}

impl Drop for ManagedSpans<'_> {
    fn drop(&mut self) {
        for (span, index) in &self.spans {
            if let SpanTarget::Pinned(Location::Replica(id)) = span.target
                && let Some(replica) = self.allocations[*index].state.lock().replicas.get_mut(id)
            {
                replica.pins -= 1;
            }
        }
    }
}
