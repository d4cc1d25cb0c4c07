//! The one way for an operation to use managed memory: `begin`, list ranges, `commit`.

use std::sync::Arc;

use super::ManagedMemory;
use super::access::Access;
use super::migration::RangeUse;
use super::table::ManagedTable;
use super::validity::Location;
use crate::error::Result;
use crate::heap::{AllocationRetry, RetryAdvice};
use crate::memory::Segment;
use crate::stream::{EnqueueGuard, Stream};
use crate::sync::MutexGuard;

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

/// One operation's hold on the managed table and on its stream, with the ranges that it has listed.
/// No managed allocation is freed and no replica evicted while it exists. Dropping it without a
/// commit enqueues nothing.
pub struct ManagedGuard<'a> {
    enqueue: EnqueueGuard<'a>,
    pub(super) table: MutexGuard<'a, ManagedTable>,
    device: usize,
    uses: Vec<RangeUse>,
}

impl ManagedMemory {
    /// Gives `device` replicas of the allocations with these pointers, and locks the table and the
    /// stream. It may wait, for room in the stream and for evictions, so the caller does not hold
    /// the stream's guard, and what it has looked up before may have been freed by the time this
    /// returns.
    pub fn begin<'a>(
        &'a self,
        stream: &'a Arc<Stream>,
        device: usize,
        allocations: Vec<u64>,
        need: ReplicaNeed,
    ) -> Result<ManagedGuard<'a>> {
        // The wait for room in the stream must not happen under the table's lock.
        drop(stream.enter()?);
        let table = self.lock_with_replicas(device, allocations, need)?;
        Ok(ManagedGuard {
            enqueue: stream.lock()?,
            table,
            device,
            uses: Vec::new(),
        })
    }

    /// Locks the table once `device` has replicas of these allocations, as far as `need` demands.
    pub(super) fn lock_with_replicas(
        &self,
        device: usize,
        mut allocations: Vec<u64>,
        need: ReplicaNeed,
    ) -> Result<MutexGuard<'_, ManagedTable>> {
        allocations.sort_unstable();
        allocations.dedup();
        let mut retry = AllocationRetry::new(&self.heap, Some(device));
        loop {
            let mut table = self.table.lock();
            let ensure =
                |&pointer| table.ensure_replica(&self.resources, &self.heap, pointer, device);
            let Err(error) = allocations.iter().try_for_each(ensure) else {
                return Ok(table);
            };
            let bytes: u64 = allocations
                .iter()
                .filter_map(|&pointer| table.find(pointer))
                .filter(|allocation| allocation.needs_replica(device))
                .map(|allocation| allocation.size)
                .sum();
            drop(table);

            let limit = self.resources.factory.budgets[device].limit;
            let advice = match error.is_out_of_memory() && bytes <= limit {
                true => retry.make_room(&|device| self.evict_one(device, &allocations)),
                false => Ok(RetryAdvice::GiveUp),
            };
            match (advice, need) {
                (Ok(RetryAdvice::TryAgain), _) => {}
                (_, ReplicaNeed::Optional)
                | (Ok(RetryAdvice::HeldByCallback), ReplicaNeed::UnlessHeld) => {
                    return Ok(self.table.lock());
                }
                (advice, _) => {
                    let count = allocations.len();
                    return Err(advice?.explain(error).about(format_args!(
                        "{count} managed allocations of {bytes} bytes in all do not fit into the {limit} bytes of device {device}"
                    )));
                }
            }
        }
    }
}

impl<'a> ManagedGuard<'a> {
    /// Lists a range that the operation uses, of the allocation at `base`, which was found live
    /// under this guard. It gives the memory that the guard's device must touch for it.
    pub fn use_range(&mut self, base: u64, pointer: u64, size: u64, access: Access) -> Segment {
        let (location, segment) = self.locate(base, pointer, size, None);
        self.add_use(base, pointer, size, access, location);
        segment
    }

    /// The memory of a range in one copy: `location`, or else the one that the guard's device works
    /// on.
    pub(super) fn locate(
        &self,
        base: u64,
        pointer: u64,
        size: u64,
        location: Option<Location>,
    ) -> (Location, Segment) {
        let (allocation, offset) = (self.table.get(base), pointer - base);
        let location = location.unwrap_or_else(|| allocation.location_for(self.device));
        (
            location,
            allocation.segment(location, &(offset..offset + size)),
        )
    }

    /// Lists a range that the operation uses in a given copy.
    pub(super) fn add_use(
        &mut self,
        base: u64,
        pointer: u64,
        size: u64,
        access: Access,
        location: Location,
    ) {
        let offset = pointer - base;
        self.uses.extend((size > 0).then_some(RangeUse {
            base,
            range: offset..offset + size,
            access,
            location,
        }));
    }

    /// Enqueues the migrations and waits that the listed ranges need, lets `push` enqueue the
    /// operation, and records its uses. `cause` names the migrations in the trace. It unlocks the
    /// table, and hands back the stream's guard.
    pub fn commit(
        mut self,
        cause: &'static str,
        push: impl FnOnce(&mut EnqueueGuard) -> Result<()>,
    ) -> Result<EnqueueGuard<'a>> {
        self.enqueue_prerequisites(cause)?;
        push(&mut self.enqueue)?;
        self.table.record_uses(&self.uses, &self.enqueue.point());
        Ok(self.enqueue)
    }

    /// As `commit`, when no operation follows the migrations, so that there is no use to record.
    pub(super) fn commit_migrations(mut self, cause: &'static str) -> Result<EnqueueGuard<'a>> {
        self.enqueue_prerequisites(cause)?;
        Ok(self.enqueue)
    }

    fn enqueue_prerequisites(&mut self, cause: &'static str) -> Result<()> {
        self.table
            .enqueue_prerequisites(&mut self.enqueue, &self.uses, cause)
    }
}
