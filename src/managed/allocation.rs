//! One managed allocation and its copies.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use vkferry_abi::VKF_DEVICE_UNIFIED;

use super::check::HostCheck;
use super::hazards::Hazards;
use super::location::{Location, ReplicaId, ReplicaMap};
use super::validity::Validity;
use crate::error::{Error, Result, invalid};
use crate::invariants::Rank;
use crate::memory::{Block, Chunk, MemoryClass, Place, Segments, Storage};
use crate::stream::{StreamPoint, WaitSet};
use crate::sync::{Mutex, MutexGuard};
use crate::transfer::{ContextResources, LeaseReservation};

/// A window starts and ends on multiples of this, so that tiny neighbours share one.
const WINDOW_GRANULE: u64 = 4 << 10;

/// A managed allocation. It is aligned so that different threads' allocations share no cache line.
#[repr(align(128))]
pub struct ManagedAllocation {
    /// Its pointers.
    pub extent: Range<u64>,
    pub alignment: u64,
    is_same_address: bool,
    /// A bit for each device that always works on the host's copy, and so needs no replica.
    pub host_sharers: u64,
    /// Whether a device may lack a way to reach the host's copy, or another device's.
    needs_staging: bool,
    pub check: Option<Arc<HostCheck>>,
    pub state: Mutex<AllocationState>,
}

/// The copies of a managed allocation and the state of each of its bytes, as they will be once the
/// work enqueued so far is done.
pub struct AllocationState {
    pub is_freed: bool,
    /// The pointer of the allocation.
    base: u64,
    pub host: CopyMemory,
    pub replicas: ReplicaMap<Replica>,
    /// By device.
    pub history: SmallVec<[ReplicaHistory; 2]>,
    pub validity: Validity,
    pub hazards: Hazards<StreamPoint>,
    /// Copies that the latest writes may have left stale, for the next call to free.
    pub overwritten: Vec<Location>,
    /// The enqueued work that touches any copy.
    pub users: WaitSet,
}

/// The memory of one copy.
#[derive(Default)]
pub struct CopyMemory {
    storage: Arc<Storage>,
    /// Where in `storage` it starts.
    pointer: u64,
    /// Its block of a pool, unless it is part of the allocation's own block.
    pub block: Option<(MemoryClass, Block)>,
}

/// A device's copy of a managed allocation. One that has only a part of it is a *window*.
pub struct Replica {
    pub memory: CopyMemory,
    /// By `ManagedMemory::now`.
    pub last_use: u64,
    /// The time under which the `EvictionOrder` has it, which a use does not change.
    pub listed_use: u64,
    /// Whether the caller knows its address for good.
    pub is_fixed: bool,
    /// How many calls are recording commands with it.
    pub pins: u32,
    /// The bytes that have gone back to the host ahead of its eviction, which then counts them.
    pub written_ahead: u64,
    /// The enqueued work that touches it.
    pub users: WaitSet,
    _staging: Option<LeaseReservation>,
}

/// What an allocation's replicas on one device have been through.
#[derive(Clone, Copy, Default)]
pub struct ReplicaHistory {
    /// Whether one has been evicted, or a whole one refused.
    pub has_lacked_room: bool,
    /// The serial number of the latest.
    pub newest: u64,
}

impl CopyMemory {
    /// For a block that the copy has to itself.
    pub fn of_block(chunk: &Chunk, block: Block) -> Self {
        Self {
            storage: chunk.storage.clone(),
            pointer: block.pointer,
            block: Some((chunk.class, block)),
        }
    }

    /// Gives up the memory, and leaves the block to be freed. If the reference to the storage
    /// outlived that, releasing its chunk would not free it.
    pub fn into_block(self) -> Option<(MemoryClass, Block)> {
        self.block
    }
}

impl Replica {
    pub fn new(memory: CopyMemory, staging: Option<LeaseReservation>, now: u64) -> Self {
        Self {
            memory,
            last_use: now,
            listed_use: now,
            is_fixed: false,
            pins: 0,
            written_ahead: 0,
            users: WaitSet::default(),
            _staging: staging,
        }
    }
}

pub fn freed_during_call(pointer: u64) -> Error {
    invalid!("the managed memory at {pointer:#x} was freed during the call")
}

impl ManagedAllocation {
    /// For a new block of a managed chunk. Its bytes are valid on the host. With a `hidden` block,
    /// the host's copy is there, and the caller's pointers show only what it has acquired.
    pub fn new(
        resources: &ContextResources,
        chunk: &Chunk,
        block: Block,
        alignment: u64,
        hidden: Option<CopyMemory>,
    ) -> Result<Self> {
        let (extent, home) = (
            block.pointer..block.pointer + block.size,
            chunk.class.device,
        );
        let in_block = |storage: &Arc<Storage>| CopyMemory {
            storage: storage.clone(),
            pointer: block.pointer,
            block: None,
        };
        let check = hidden
            .as_ref()
            .map(|copy| Arc::new(HostCheck::new(extent.clone(), copy.pointer)));
        let host = hidden.unwrap_or_else(|| in_block(&chunk.storage));
        let devices = resources.devices.len();
        let shares_host = |&device: &usize| match device == home && chunk.class.same_address {
            true => chunk.replica.is_none(),
            false => {
                resources.devices[device].device.has(VKF_DEVICE_UNIFIED)
                    && host.storage.view(device).is_some()
            }
        };
        let allocation = Self {
            alignment,
            is_same_address: chunk.class.same_address,
            host_sharers: (0..devices)
                .filter(shares_host)
                .map(|device| 1 << device)
                .sum(),
            needs_staging: devices > 1 || host.storage.view(0).is_none(),
            check,
            state: Mutex::new(
                Rank::ManagedAllocation,
                AllocationState {
                    is_freed: false,
                    base: block.pointer,
                    host,
                    replicas: ReplicaMap::default(),
                    history: smallvec![ReplicaHistory::default(); devices],
                    validity: Validity::new(extent.clone()),
                    hazards: Hazards::new(extent.clone()),
                    overwritten: Vec::new(),
                    users: WaitSet::default(),
                },
            ),
            extent,
        };
        if let Some(storage) = &chunk.replica {
            let staging = allocation.reserve_migrations(resources, home)?;
            let replica = Replica {
                is_fixed: true,
                ..Replica::new(in_block(storage), staging, 0)
            };
            let id = ReplicaId::new(home, &allocation.extent, 0);
            allocation.state.lock().add_replica(id, replica);
        }
        Ok(allocation)
    }

    pub fn size(&self) -> u64 {
        self.extent.end - self.extent.start
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, AllocationState>> {
        let state = Some(self.state.lock()).filter(|state| !state.is_freed);
        state.ok_or_else(|| freed_during_call(self.extent.start))
    }

    pub fn needs_replica(&self, device: usize) -> bool {
        self.host_sharers >> device & 1 == 0
    }

    /// The least replica for some of its pointers, which may be none. It starts as aligned as the
    /// allocation.
    pub fn window_for(&self, pointers: &Range<u64>) -> Range<u64> {
        if self.is_same_address {
            return self.extent.clone();
        }
        let first = pointers.start.min(self.extent.end - 1);
        let start = first & !(self.alignment.max(WINDOW_GRANULE) - 1);
        let end = pointers.end.max(first + 1).next_multiple_of(WINDOW_GRANULE);
        super::clip(&(start..end), &self.extent)
    }

    /// Reserves what migrations to and from a device need, so that they cannot fail half-way.
    pub fn reserve_migrations(
        &self,
        resources: &ContextResources,
        device: usize,
    ) -> Result<Option<LeaseReservation>> {
        let on_device = &resources.devices[device];
        on_device.reserve_copies()?;
        self.needs_staging
            .then(|| on_device.reserve_staging())
            .transpose()
    }
}

impl AllocationState {
    pub fn add_replica(&mut self, id: ReplicaId, replica: Replica) {
        self.history[id.device()].newest = id.serial;
        self.validity.add_replica(id);
        self.replicas.insert(id, replica);
    }

    /// Every byte that is valid in it is valid elsewhere too.
    pub fn remove_replica(&mut self, id: ReplicaId) -> Replica {
        self.validity.remove_replica(id);
        self.replicas.remove(id).expect("the replica exists")
    }

    /// The replica that a device should use for a window: a fixed one, whose address kernels may
    /// have, or else the most recently used. If `is_exact`, none is larger than it need be.
    pub fn find_replica(
        &self,
        device: usize,
        window: &Range<u64>,
        is_exact: bool,
    ) -> Option<ReplicaId> {
        let around = self.replicas.overlapping(&(window.start..window.start + 1));
        let fitting = around.filter(|(id, replica)| {
            let fits = !is_exact || replica.is_fixed || id.range() == *window;
            id.device() == device && id.contains(window) && fits
        });
        let best = fitting.max_by_key(|(_, replica)| (replica.is_fixed, replica.last_use));
        best.map(|(id, _)| id)
    }

    /// A copy's storage, and where in it one of the allocation's pointers lies.
    fn locate(&self, location: Location, pointer: u64) -> (&Arc<Storage>, u64) {
        let (memory, first) = match location {
            Location::Host => (&self.host, self.base),
            Location::Replica(id) => {
                let replica = self.replicas.get(id).expect("the replica exists");
                (&replica.memory, id.range().start)
            }
        };
        (&memory.storage, memory.pointer + (pointer - first))
    }

    /// The memory of some pointers in a copy. Only the host's may have several segments.
    pub fn segments(&self, location: Location, pointers: &Range<u64>) -> Segments {
        let (storage, pointer) = self.locate(location, pointers.start);
        storage.segments(pointer, pointers.end - pointers.start)
    }

    /// The first of some pointers in a copy. It has a view if `device` reaches them as one piece.
    pub fn place(&self, location: Location, pointers: &Range<u64>, device: usize) -> Place {
        let (storage, pointer) = self.locate(location, pointers.start);
        let in_whole = storage.place(device).advanced(pointer - storage.pointer);
        match in_whole.view {
            Some(_) => in_whole,
            None => match &self.segments(location, pointers)[..] {
                [segment] => segment.place(device),
                _ => in_whole,
            },
        }
    }

    /// Notes that the work up to `point` touches a copy, whose memory is then kept until that is
    /// done.
    pub fn note_user(&mut self, location: Location, point: &StreamPoint) {
        self.users.add(point);
        if let Location::Replica(id) = location {
            let replica = self.replicas.get_mut(id).expect("the replica exists");
            replica.users.add(point);
        }
    }
}
