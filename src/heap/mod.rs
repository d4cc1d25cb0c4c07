//! Allocating, freeing and registering in stream order, over the pools and the address map of
//! `memory/`. `crate::invariants` tells why a free is safe with work pending.

mod allocate;
mod free;
mod register;
mod retry;
mod shortage;
mod usage;

use std::sync::Arc;

pub use free::Fence;
pub use retry::{AllocationRetry, Evict};
pub use shortage::Shortage;

use crate::invariants::Rank;
use crate::memory::{
    AccessChecker, AddressMap, Chunk, MemoryClass, PeakCounter, Pool, StorageFactory,
};
use crate::os;
use crate::stream::Streams;
use crate::sync::{Mutex, MutexGuard};
use crate::transfer::ContextResources;
use retry::Turns;
use usage::DeviceUsage;

/// A pool of real chunks, whose frees wait for the work of streams.
type ChunkPool = Pool<Arc<Chunk>, Fence>;

/// A context's memory: a pool for each class, and the map that knows their chunks.
pub struct Heap {
    pub map: AddressMap,
    pub access: AccessChecker,
    /// The bytes of live allocations.
    pub in_use: PeakCounter,
    /// The bytes of all chunks.
    pub reserved: PeakCounter,
    /// By `MemoryClass::index`.
    pools: Vec<ClassPool>,
    /// Held from taking chunks out of a pool until the driver has them back, so that an allocation
    /// which releases caches cannot fail on memory that is between the two.
    releasing: Mutex<()>,
    /// By device, and last the host's.
    turns: Vec<Turns>,
    /// By device.
    usage: Vec<DeviceUsage>,
    resources: Arc<ContextResources>,
    streams: Arc<Streams>,
}

/// The pool of one class, with its locks. Aligned so that two classes share no cache line.
#[repr(align(128))]
struct ClassPool {
    class: MemoryClass,
    blocks: Mutex<ChunkPool>,
    /// Held while the driver is asked for a slab, so that calls which race add only one.
    growing: Mutex<()>,
}

impl ClassPool {
    fn new(class: MemoryClass, limit: u64, max_slab: u64) -> Self {
        Self {
            class,
            blocks: Mutex::new(Rank::Pool, Pool::new(os::page_size(), limit, max_slab)),
            growing: Mutex::new(Rank::PoolGrowth, ()),
        }
    }

    fn of_device(factory: &StorageFactory, class: MemoryClass) -> Self {
        let limit = match class.may_be_on_device() {
            true => factory.budgets[class.device].limit,
            false => u64::MAX,
        };
        let max_slab = match class.exportable {
            // An export shares a whole chunk, so each allocation has its own.
            true => 0,
            false => factory.devices[class.device].adapter.max_allocation_size / 2,
        };
        Self::new(class, limit, max_slab)
    }
}

impl Heap {
    pub fn new(resources: Arc<ContextResources>, streams: Arc<Streams>) -> Self {
        let devices = resources.devices.len();
        let pools =
            MemoryClass::all(devices).map(|class| ClassPool::of_device(&resources.factory, class));
        Self {
            map: AddressMap::new(),
            access: AccessChecker::new(resources.factory.clone()),
            in_use: PeakCounter::default(),
            reserved: PeakCounter::default(),
            pools: pools.collect(),
            releasing: Mutex::new(Rank::ChunkRelease, ()),
            turns: (0..=devices).map(|_| Turns::default()).collect(),
            usage: (0..devices).map(|_| DeviceUsage::default()).collect(),
            resources,
            streams,
        }
    }

    /// The pools whose memory can count against a device's limit.
    fn pools_on(&self, device: usize) -> impl Iterator<Item = &ClassPool> {
        self.pools
            .iter()
            .filter(move |pool| pool.class.charges(device))
    }

    #[inline]
    fn turns_for(&self, class: MemoryClass) -> &Turns {
        let on_device = class.may_be_on_device().then_some(class.device);
        &self.turns[on_device.unwrap_or(self.turns.len() - 1)]
    }

    /// Locks a pool, and completes the frees that are done; see `Pool::reclaim`.
    fn lock_reclaimed<'a>(&self, pool: &'a ClassPool, thorough: bool) -> MutexGuard<'a, ChunkPool> {
        let (mut blocks, done_epochs) = (pool.blocks.lock(), std::cell::OnceCell::new());
        blocks.reclaim(thorough, |fence| match fence {
            Fence::Work(work) => work.is_known_done(),
            Fence::Epoch(number) => {
                number < done_epochs.get_or_init(|| self.streams.epochs.count_done())
            }
        });
        blocks
    }

    pub fn live_allocations(&self) -> u64 {
        let count = |pool: &ClassPool| {
            let blocks = pool.blocks.lock();
            let counts = blocks.chunks().map(|chunk| chunk.occupancy.count());
            counts.sum::<u64>()
        };
        self.pools.iter().map(count).sum()
    }

    /// Releases cached chunks until at most `keep` bytes of them are left, and resets the peaks.
    pub fn trim(&self, keep: u64) {
        self.release_caches(keep, |_| true);
        for pool in &self.pools {
            pool.blocks.lock().reset_peak();
        }
        self.in_use.reset_peak();
        self.reserved.reset_peak();
        (0..self.usage.len()).for_each(|device| self.reset_peaks(device));
    }

    /// Releases cached chunks of some classes, until at most `keep` bytes of them are left.
    fn release_caches(&self, mut keep: u64, includes: impl Fn(MemoryClass) -> bool) {
        for pool in self.pools.iter().filter(|pool| includes(pool.class)) {
            if self.lock_reclaimed(pool, true).cached() > keep {
                self.release_chunks(pool, keep);
            }
            keep = keep.saturating_sub(pool.blocks.lock().cached());
        }
        // Chunks that another call has taken out of their pool are not yet back with the driver.
        drop(self.releasing.lock());
    }

    /// Gives a pool's cached chunks back to the driver, until at most `keep` bytes of them are left.
    fn release_chunks(&self, pool: &ClassPool, keep: u64) {
        let _releasing = self.releasing.lock();
        let chunks = pool.blocks.lock().release(keep);
        if chunks.is_empty() {
            return;
        }
        for chunk in &chunks {
            self.map.remove(chunk);
            self.reserved.subtract(chunk.footprint());
        }
        // The streams' caches hold the last other references to the chunks.
        self.streams.forget_lookups();
    }
}
