//! One managed allocation and its replicas.

use std::ops::Range;
use std::sync::Arc;

use vkferry_abi::VKF_DEVICE_UNIFIED;

use super::hazards::Hazards;
use super::validity::{Location, Validity};
use crate::error::Result;
use crate::heap::Heap;
use crate::memory::{AllocationRequest, Block, Chunk, MemoryClass, MemoryKind, Segment, Storage};
use crate::stream::{StreamPoint, WaitSet};
use crate::transfer::{ContextResources, LeaseReservation};

/// The copies of one managed allocation, and the state of each of its bytes.
pub struct ManagedAllocation {
    pub pointer: u64,
    pub size: u64,
    alignment: u64,
    host: Arc<Storage>,
    /// A bit for each device that always works on the host's copy, and so needs no replica.
    pub host_sharers: u64,
    pub replicas: Vec<Replica>,
    pub validity: Validity,
    pub hazards: Hazards<StreamPoint>,
    /// The enqueued work that touches any copy.
    pub users: WaitSet,
}

/// A device's copy of a whole managed allocation.
pub struct Replica {
    pub device: usize,
    storage: Arc<Storage>,
    /// Where in `storage` it starts.
    pointer: u64,
    /// Its block of the device's pool. `None` for a same-address replica, which is part of the
    /// allocation's own chunk.
    block: Option<Block>,
    /// The table's clock at its last use. `None` if it must never be evicted.
    pub last_use: Option<u64>,
    /// The enqueued work that touches it.
    pub users: WaitSet,
    _staging: Option<LeaseReservation>,
}

impl Replica {
    /// Returns its block to the pool, for use once `fence` has passed.
    pub fn free(self, heap: &Heap, fence: WaitSet) {
        let class = MemoryClass::plain(self.device, MemoryKind::Device);
        let block = self.block;
        // If the reference to the storage outlived `put`, releasing the chunk would not free it.
        drop(self);
        if let Some(block) = block {
            heap.put(class, block, fence, None);
        }
    }
}

impl ManagedAllocation {
    /// For a new block of a managed chunk. Its bytes are valid on the host.
    pub fn new(
        resources: &ContextResources,
        chunk: &Chunk,
        block: Block,
        alignment: u64,
    ) -> Result<Self> {
        let (host, home) = (&chunk.storage, chunk.class.device);
        let same_address_replica = chunk.replica.as_ref().map(|storage| {
            reserve_migrations(resources, host, home).map(|staging| Replica {
                device: home,
                storage: storage.clone(),
                pointer: block.pointer,
                block: None,
                last_use: None,
                users: WaitSet::default(),
                _staging: staging,
            })
        });
        let shares_host = |&device: &usize| match device == home && chunk.class.same_address {
            true => chunk.replica.is_none(),
            false => {
                resources.devices[device].device.has(VKF_DEVICE_UNIFIED)
                    && host.view(device).is_some()
            }
        };
        let host_sharers = (0..resources.devices.len()).filter(shares_host);
        Ok(Self {
            pointer: block.pointer,
            size: block.size,
            alignment,
            host: host.clone(),
            host_sharers: host_sharers.map(|device| 1 << device).sum(),
            replicas: same_address_replica.transpose()?.into_iter().collect(),
            validity: Validity::new(block.size),
            hazards: Hazards::new(),
            users: WaitSet::default(),
        })
    }

    pub fn needs_replica(&self, device: usize) -> bool {
        self.host_sharers >> device & 1 == 0
    }

    /// Gives a device the replica that it needs, if it has none and there is room without waiting.
    pub fn ensure_replica(
        &mut self,
        resources: &ContextResources,
        heap: &Heap,
        device: usize,
    ) -> Result<()> {
        if !self.needs_replica(device) || self.replica(device).is_some() {
            return Ok(());
        }
        let staging = reserve_migrations(resources, &self.host, device)?;
        let request = AllocationRequest::replica(device, self.size, self.alignment);
        let (storage, block) = heap.try_take(&request, None, |chunk, block| {
            (chunk.storage.clone(), block)
        })?;
        self.replicas.push(Replica {
            device,
            storage,
            pointer: block.pointer,
            block: Some(block),
            last_use: Some(0),
            users: WaitSet::default(),
            _staging: staging,
        });
        Ok(())
    }

    /// Ends a freed allocation's hold on all its copies.
    pub fn free_replicas(self, heap: &Heap, fence: &WaitSet) {
        for replica in self.replicas {
            replica.free(heap, fence.clone());
        }
    }

    pub fn replica(&self, device: usize) -> Option<&Replica> {
        self.replicas
            .iter()
            .find(|replica| replica.device == device)
    }

    pub fn replica_mut(&mut self, device: usize) -> Option<&mut Replica> {
        self.replicas
            .iter_mut()
            .find(|replica| replica.device == device)
    }

    /// The copy that a device works on: its replica, or else the host's.
    pub fn location_for(&self, device: usize) -> Location {
        self.replica(device)
            .map_or(Location::Host, |_| Location::Device(device))
    }

    /// The memory of a range of offsets, in a copy that exists.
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

    /// Notes that the work up to `point` touches a copy, whose memory is then kept until that is
    /// done.
    pub fn note_user(&mut self, location: Location, point: &StreamPoint) {
        self.users.add(point);
        if let Location::Device(device) = location
            && let Some(replica) = self.replica_mut(device)
        {
            replica.users.add(point);
        }
    }
}

/// Reserves what migrations to and from a device need, so that they cannot fail half-way.
fn reserve_migrations(
    resources: &ContextResources,
    host: &Storage,
    device: usize,
) -> Result<Option<LeaseReservation>> {
    let on_device = &resources.devices[device];
    on_device.reserve_copies()?;
    let may_be_staged = resources.devices.len() > 1 || host.view(device).is_none();
    may_be_staged
        .then(|| on_device.reserve_staging())
        .transpose()
}
