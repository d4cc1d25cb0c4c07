//! A context's managed allocations, and the order in which their replicas were last used.

use std::collections::{BTreeMap, HashMap};

use vkferry_abi::VkfDeviceStats;

use super::allocation::{ManagedAllocation, Replica};
use super::validity::Location;
use crate::error::Result;
use crate::heap::Heap;
use crate::transfer::ContextResources;

/// What the lock of `ManagedMemory` guards.
pub struct ManagedTable {
    /// By their pointers.
    allocations: HashMap<u64, ManagedAllocation>,
    /// For each device, the pointers of the allocations whose replicas there can be evicted, by
    /// `Replica::last_use`.
    by_last_use: Vec<BTreeMap<u64, u64>>,
    /// Counts uses of replicas, from 1.
    clock: u64,
    /// By device.
    pub counters: Vec<VkfDeviceStats>,
    pub bytes_migrated: u64,
}

impl ManagedTable {
    pub fn new(devices: usize) -> Self {
        Self {
            allocations: HashMap::new(),
            by_last_use: vec![BTreeMap::new(); devices],
            clock: 0,
            counters: vec![VkfDeviceStats::default(); devices],
            bytes_migrated: 0,
        }
    }

    pub fn insert(&mut self, allocation: ManagedAllocation) {
        self.allocations.insert(allocation.pointer, allocation);
    }

    /// For an allocation that was unpublished under the table's lock.
    pub fn remove(&mut self, pointer: u64) -> ManagedAllocation {
        let allocation = self.allocations.remove(&pointer);
        let allocation = allocation.expect("a live managed allocation is in the table");
        for replica in &allocation.replicas {
            self.unlist(replica.device, replica.last_use);
        }
        allocation
    }

    /// For an allocation that was looked up without the table's lock, and may be gone.
    pub fn find(&self, pointer: u64) -> Option<&ManagedAllocation> {
        self.allocations.get(&pointer)
    }

    /// For an allocation that was found live under the table's lock.
    pub fn get(&self, pointer: u64) -> &ManagedAllocation {
        &self.allocations[&pointer]
    }

    pub fn get_mut(&mut self, pointer: u64) -> &mut ManagedAllocation {
        self.allocations
            .get_mut(&pointer)
            .expect("a live managed allocation is in the table")
    }

    /// As `ManagedAllocation::ensure_replica`, and makes that replica the most recently used. It
    /// passes over an allocation that has been freed, which the caller's next look-up refuses.
    pub fn ensure_replica(
        &mut self,
        resources: &ContextResources,
        heap: &Heap,
        pointer: u64,
        device: usize,
    ) -> Result<()> {
        let Some(allocation) = self.allocations.get_mut(&pointer) else {
            return Ok(());
        };
        allocation.ensure_replica(resources, heap, device)?;
        let replica = allocation.replica_mut(device);
        if let Some(last_use) = replica.and_then(|replica| replica.last_use.as_mut()) {
            self.clock += 1;
            self.by_last_use[device].remove(&std::mem::replace(last_use, self.clock));
            self.by_last_use[device].insert(self.clock, pointer);
        }
        Ok(())
    }

    /// For a replica whose address the caller has been given.
    pub fn exempt_from_eviction(&mut self, pointer: u64, device: usize) {
        let replica = self.get_mut(pointer).replica_mut(device);
        let last_use = replica.and_then(|replica| replica.last_use.take());
        self.unlist(device, last_use);
    }

    fn unlist(&mut self, device: usize, last_use: Option<u64>) {
        if let Some(last_use) = last_use {
            self.by_last_use[device].remove(&last_use);
        }
    }

    /// The allocations whose replicas on a device can be evicted, least recently used first.
    pub fn evictable(&self, device: usize) -> impl Iterator<Item = &ManagedAllocation> {
        self.by_last_use[device]
            .values()
            .map(|&pointer| self.get(pointer))
    }

    /// Takes a replica out of its allocation. Every byte that is valid in it is valid elsewhere
    /// too.
    pub fn remove_replica(&mut self, pointer: u64, device: usize) -> Replica {
        let allocation = self.get_mut(pointer);
        let mut replicas = allocation.replicas.iter();
        let at = replicas.position(|replica| replica.device == device);
        let replica = allocation
            .replicas
            .swap_remove(at.expect("it has the replica"));
        allocation.validity.forget(Location::Device(device));
        let size = allocation.size;
        self.counters[device].bytes_evicted += size;
        self.unlist(device, replica.last_use);
        replica
    }

    pub fn count_migration(&mut self, from: Location, to: Location, bytes: u64) {
        self.bytes_migrated += bytes;
        if let Location::Device(device) = from {
            self.counters[device].bytes_migrated_out += bytes;
        }
        if let Location::Device(device) = to {
            self.counters[device].bytes_migrated_in += bytes;
        }
    }
}
