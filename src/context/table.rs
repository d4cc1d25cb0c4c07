//! A context's managed allocations and their replicas.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use vkferry_abi::*;

use super::heap::Heap;
use crate::error::Result;
use crate::managed::{Hazards, Location, Validity};
use crate::memory::{AllocationRequest, Block, Chunk, MemoryClass, MemoryKind, Segment, Storage};
use crate::stream::{StreamPoint, WaitSet};
use crate::transfer::{ContextResources, LeaseReservation};

pub struct ManagedTable {
    /// By their pointers.
    allocations: HashMap<u64, ManagedAllocation>,
    /// For each device, the allocations whose replicas there can be evicted, by their last use.
    by_use: Vec<BTreeMap<u64, u64>>,
    clock: u64,
    pub counters: Vec<VkfDeviceStats>,
    pub bytes_migrated: u64,
}

pub struct ManagedAllocation {
    pub pointer: u64,
    pub size: u64,
    alignment: u64,
    host: Arc<Storage>,
    /// A bit for each device that works on the host's copy.
    pub host_sharers: u64,
    pub replicas: Vec<Replica>,
    pub validity: Validity,
    pub hazards: Hazards<StreamPoint>,
    pub users: WaitSet,
}

/// A device's copy of a whole allocation.
pub struct Replica {
    device: usize,
    storage: Arc<Storage>,
    pointer: u64,
    /// `None` for a twin, which goes with the host's copy.
    block: Option<Block>,
    /// `None` if it must stay put.
    last_use: Option<u64>,
    pub users: WaitSet,
    _staging: Option<LeaseReservation>,
}

impl Replica {
    pub fn free(self, heap: &Heap, fence: WaitSet) {
        let (class, block) = (
            MemoryClass::plain(self.device, MemoryKind::Device),
            self.block,
        );
        // The chunk can be released only when nothing refers to its storage.
        drop(self);
        if let Some(block) = block {
            heap.put(class, block, fence, None);
        }
    }
}

impl ManagedAllocation {
    pub fn replica(&self, device: usize) -> Option<&Replica> {
        self.replicas
            .iter()
            .find(|replica| replica.device == device)
    }

    fn replica_mut(&mut self, device: usize) -> Option<&mut Replica> {
        self.replicas
            .iter_mut()
            .find(|replica| replica.device == device)
    }

    pub fn lacks_replica(&self, device: usize) -> bool {
        self.host_sharers >> device & 1 == 0 && self.replica(device).is_none()
    }

    /// The copy that a device works on.
    pub fn location_for(&self, device: usize) -> Location {
        self.replica(device)
            .map_or(Location::Host, |_| Location::Device(device))
    }

    /// A range of one copy, which exists.
    pub fn segment(&self, location: Location, range: &Range<u64>) -> Segment {
        let (storage, pointer) = match location {
            Location::Host => (&self.host, self.pointer),
            Location::Device(device) => {
                let replica = self.replica(device).expect("a location has its replica");
                (&replica.storage, replica.pointer)
            }
        };
        Segment::within(storage, pointer + range.start, range.end - range.start)
    }

    /// Keeps a copy's memory until `point`.
    pub fn note_user(&mut self, location: Location, point: &StreamPoint) {
        self.users.add(point);
        if let Location::Device(device) = location
            && let Some(replica) = self.replica_mut(device)
        {
            replica.users.add(point);
        }
    }
}

/// Secures what migrations to and from a device need, so that they cannot fail half-way.
fn reserve_migrations(
    resources: &ContextResources,
    host: &Storage,
    device: usize,
) -> Result<Option<LeaseReservation>> {
    let on_device = &resources.devices[device];
    on_device.reserve_commands()?;
    (resources.devices.len() > 1 || host.view(device).is_none())
        .then(|| on_device.reserve_staging())
        .transpose()
}

impl ManagedTable {
    pub fn new(devices: usize) -> Self {
        Self {
            allocations: HashMap::new(),
            by_use: vec![BTreeMap::new(); devices],
            clock: 0,
            counters: vec![VkfDeviceStats::default(); devices],
            bytes_migrated: 0,
        }
    }

    pub fn insert(
        &mut self,
        resources: &ContextResources,
        chunk: &Chunk,
        block: Block,
        alignment: u64,
    ) -> Result<()> {
        let (host, home) = (&chunk.storage, chunk.class.device);
        let replica = chunk.replica.as_ref().map(|replica| {
            reserve_migrations(resources, host, home).map(|staging| Replica {
                device: home,
                storage: replica.clone(),
                pointer: block.pointer,
                block: None,
                last_use: None,
                users: WaitSet::default(),
                _staging: staging,
            })
        });
        let shares_host = |device: &usize| match *device == home && chunk.class.same_address {
            true => chunk.replica.is_none(),
            false => {
                resources.devices[*device].device.has(VKF_DEVICE_UNIFIED)
                    && host.view(*device).is_some()
            }
        };
        let managed = ManagedAllocation {
            pointer: block.pointer,
            size: block.size,
            alignment,
            host: host.clone(),
            host_sharers: (0..resources.devices.len())
                .filter(shares_host)
                .map(|device| 1 << device)
                .sum(),
            replicas: replica.transpose()?.into_iter().collect(),
            validity: Validity::new(block.size),
            hazards: Hazards::new(),
            users: WaitSet::default(),
        };
        self.allocations.insert(block.pointer, managed);
        Ok(())
    }

    pub fn remove(&mut self, pointer: u64) -> Option<ManagedAllocation> {
        let managed = self.allocations.remove(&pointer)?;
        for replica in &managed.replicas {
            self.unlist(replica.device, replica.last_use);
        }
        Some(managed)
    }

    fn unlist(&mut self, device: usize, last_use: Option<u64>) {
        if let Some(last_use) = last_use {
            self.by_use[device].remove(&last_use);
        }
    }

    /// For an allocation that was looked up without the table's lock, and may be gone.
    pub fn find(&self, pointer: u64) -> Option<&ManagedAllocation> {
        self.allocations.get(&pointer)
    }

    /// For an allocation that was looked up under the table's lock.
    pub fn get(&self, pointer: u64) -> &ManagedAllocation {
        &self.allocations[&pointer]
    }

    pub fn get_mut(&mut self, pointer: u64) -> &mut ManagedAllocation {
        self.allocations
            .get_mut(&pointer)
            .expect("a live managed allocation is in the table")
    }

    /// Gives a device the copy of an allocation that it needs, if there is room without waiting.
    pub fn provide(
        &mut self,
        resources: &ContextResources,
        heap: &Heap,
        pointer: u64,
        device: usize,
    ) -> Result<()> {
        let Some(managed) = self.allocations.get_mut(&pointer) else {
            return Ok(());
        };
        if managed.lacks_replica(device) {
            let staging = reserve_migrations(resources, &managed.host, device)?;
            let request = AllocationRequest::replica(device, managed.size, managed.alignment);
            let (storage, block) = heap.take(&request, None, |chunk, block| {
                (chunk.storage.clone(), block)
            })?;
            managed.replicas.push(Replica {
                device,
                storage,
                pointer: block.pointer,
                block: Some(block),
                last_use: Some(0),
                users: WaitSet::default(),
                _staging: staging,
            });
        }
        if let Some(last_use) = managed
            .replica_mut(device)
            .and_then(|replica| replica.last_use.as_mut())
        {
            self.clock += 1;
            self.by_use[device].remove(&std::mem::replace(last_use, self.clock));
            self.by_use[device].insert(self.clock, pointer);
        }
        Ok(())
    }

    /// Makes a replica stay put, because its address is known.
    pub fn pin(&mut self, pointer: u64, device: usize) {
        let last_use = self
            .get_mut(pointer)
            .replica_mut(device)
            .and_then(|replica| replica.last_use.take());
        self.unlist(device, last_use);
    }

    /// Least recently used first.
    pub fn evictable(&self, device: usize) -> impl Iterator<Item = &ManagedAllocation> {
        self.by_use[device]
            .values()
            .map(|&pointer| self.get(pointer))
    }

    /// Takes away a replica in which nothing is valid that is not valid elsewhere too.
    pub fn detach(&mut self, pointer: u64, device: usize) -> Option<Replica> {
        let managed = self.get_mut(pointer);
        let at = managed
            .replicas
            .iter()
            .position(|replica| replica.device == device)?;
        let replica = managed.replicas.swap_remove(at);
        managed.validity.forget(Location::Device(device));
        let size = managed.size;
        self.counters[device].bytes_evicted += size;
        self.unlist(device, replica.last_use);
        Some(replica)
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
