//! Managed memory: one pointer, a copy on the host, and a replica on each device that uses it.
//!
//! `ManagedMemory` is the only way in. An operation that uses managed memory calls `begin`, lists
//! its ranges on the `ManagedGuard`, and enqueues itself in the guard's `commit`.
//!
//! - `guard`: those three steps. `copy` and `prefetch` use them, as launches do.
//! - `eviction`: which replica goes when a device is full, and its write-back.
//! - `migration`: the moves and waits that must come before a use, and the record of that use.
//! - `table`, `allocation`: the state, all under one lock.
//! - `validity`, `hazards`: where each byte is valid, and its unfinished uses. Pure.
//!
//! The state is that which will hold once the work enqueued so far is done.

mod access;
mod allocation;
mod copy;
mod eviction;
mod guard;
mod hazards;
mod migration;
mod prefetch;
mod table;
mod validity;

use std::ops::Range;
use std::sync::Arc;

use vkferry_abi::*;

pub use access::Access;
pub use guard::{ManagedGuard, ReplicaNeed};

use crate::error::{Result, invalid};
use crate::heap::Heap;
use crate::invariants::Rank;
use crate::memory::{Allocation, AllocationRequest, Chunk};
use crate::stream::{Stream, Streams, WaitSet};
use crate::sync::Mutex;
use crate::transfer::ContextResources;
use crate::vulkan::DeviceView;
use allocation::ManagedAllocation;
use table::ManagedTable;
use validity::Location;

/// All managed memory of a context.
pub struct ManagedMemory {
    /// An allocation is published and unpublished under this lock. So one that a look-up finds
    /// while it is held is in the table.
    table: Mutex<ManagedTable>,
    heap: Arc<Heap>,
    streams: Arc<Streams>,
    resources: Arc<ContextResources>,
}

impl ManagedMemory {
    pub fn new(resources: Arc<ContextResources>, streams: Arc<Streams>, heap: Arc<Heap>) -> Self {
        let table = ManagedTable::new(resources.devices.len());
        Self {
            table: Mutex::new(Rank::ManagedTable, table),
            heap,
            streams,
            resources,
        }
    }

    /// Allocates the host's copy. Replicas come with the first use on each device.
    pub fn allocate(&self, request: &AllocationRequest) -> Result<u64> {
        let evict = |device| self.evict_one(device, &[]);
        let (chunk, block) = self
            .heap
            .take(request, None, &evict, |chunk, block| (chunk.clone(), block))?;
        let allocation = ManagedAllocation::new(&self.resources, &chunk, block, request.alignment)
            .inspect_err(|_| self.heap.put(chunk.class, block, WaitSet::default(), None))?;
        let mut table = self.table.lock();
        table.insert(allocation);
        Ok(self.heap.publish(&chunk, block))
    }

    /// As `Heap::free`, for a managed allocation and its replicas.
    pub fn free(
        &self,
        chunk: Arc<Chunk>,
        pointer: u64,
        stream: Option<&Arc<Stream>>,
    ) -> Result<()> {
        let mut table = self.table.lock();
        let freed = self.heap.unpublish(&chunk, pointer)?;
        let allocation = table.remove(pointer);
        drop((table, chunk));
        // The caller need not order uses of managed memory before the free, and cannot order
        // evictions, so the recorded uses on other streams count too.
        let mut fence = self.heap.possible_users(&freed, stream);
        fence.merge(&allocation.users);
        allocation.free_replicas(&self.heap, &fence);
        self.heap.put_freed(freed, fence, stream);
        Ok(())
    }

    /// How a device reaches a byte of the allocation at `base` from now on. Its replica there is
    /// never evicted.
    pub fn fixed_view(&self, device: usize, base: u64, pointer: u64) -> Result<DeviceView> {
        let offset = pointer - base;
        let mut table = self.lock_with_replicas(device, vec![base], ReplicaNeed::Required)?;
        let freed = || invalid!("{pointer:#x} was freed during the call");
        let allocation = table.find(base).ok_or_else(freed)?;
        let segment = allocation.segment(allocation.location_for(device), &(offset..offset));
        table.exempt_from_eviction(base, device);
        segment.place(device).view.ok_or_else(freed)
    }

    pub fn residency(&self, pointer: u64, size: u64) -> Result<VkfResidency> {
        let table = self.table.lock();
        let Some(base) = self.find(pointer, size)? else {
            return Err(invalid!(
                "the {size} bytes at {pointer:#x} are not a range of managed memory"
            ));
        };
        let (allocation, offset) = (table.get(base), pointer - base);
        let range = offset..offset + size;
        let holders = allocation.validity.holders(&range);
        let on_host = holders.contains(Location::Host);
        Ok(VkfResidency {
            struct_size: 0,
            on_host: on_host.into(),
            devices: holders.devices() | if on_host { allocation.host_sharers } else { 0 },
            uniform_size: allocation.validity.uniform_size(&range) as usize,
        })
    }

    pub fn bytes_migrated(&self) -> u64 {
        self.table.lock().bytes_migrated
    }

    /// The counters of migration and eviction.
    pub fn device_stats(&self, device: usize) -> VkfDeviceStats {
        self.table.lock().counters[device]
    }

    /// The pointer of the managed allocation that a range lies in, if it does.
    fn find(&self, pointer: u64, size: u64) -> Result<Option<u64>> {
        let found = self.heap.map.allocation_of(pointer, size)?;
        Ok(found.filter(Allocation::is_managed).map(|found| found.base))
    }
}

/// The part of `range` that lies in `within`.
fn clip(range: &Range<u64>, within: &Range<u64>) -> Range<u64> {
    range.start.max(within.start)..range.end.min(within.end)
}
