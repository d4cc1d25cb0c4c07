//! Allocating, freeing and registering in stream order, over the pools and the address map of
//! `memory/`. `crate::invariants` tells why a free is safe with work pending.

mod allocate;
mod free;
mod register;
mod retry;

use std::sync::Arc;

pub use retry::{AllocationRetry, Evict, RetryAdvice};

use crate::invariants::Rank;
use crate::memory::{AddressMap, Chunk, MemoryClass, PeakCounter, Pool, StorageFactory};
use crate::os;
use crate::stream::{Streams, WaitSet};
use crate::sync::Mutex;
use crate::transfer::ContextResources;

/// Under a memory limit, a slab takes at most this fraction of it.
const SLABS_PER_LIMIT: u64 = 16;

/// A pool of real chunks, whose frees wait for the work of streams.
type ChunkPool = Pool<Arc<Chunk>, WaitSet>;

/// A context's memory: a pool for each class, and the map that knows their chunks.
pub struct Heap {
    pub map: AddressMap,
    /// The bytes of live allocations.
    pub in_use: PeakCounter,
    /// The bytes of all chunks.
    pub reserved: PeakCounter,
    /// By `MemoryClass::index`.
    pools: Vec<ClassPool>,
    /// Held from taking chunks out of a pool until the driver has them back, so that an allocation
    /// which releases caches cannot fail on memory that is between the two.
    releasing: Mutex<()>,
    /// Held by an `AllocationRetry` from its first step until its call has the memory.
    making_room: Mutex<()>,
    resources: Arc<ContextResources>,
    streams: Arc<Streams>,
}

/// The pool of one class, with its locks. Aligned so that two classes share no cache line.
#[repr(align(128))]
struct ClassPool {
    class: MemoryClass,
    blocks: Mutex<ChunkPool>,
    /// Held while the driver is asked for a chunk, which the pool's other users need not wait for.
    growing: Mutex<()>,
}

impl ClassPool {
    fn new(class: MemoryClass, max_slab: u64) -> Self {
        Self {
            class,
            blocks: Mutex::new(Rank::Pool, Pool::new(os::page_size(), max_slab)),
            growing: Mutex::new(Rank::PoolGrowth, ()),
        }
    }
}

fn max_slab(factory: &StorageFactory, class: MemoryClass) -> u64 {
    let largest = factory.devices[class.device].adapter.max_allocation_size / 2;
    match class {
        // An export shares a whole chunk, so each allocation has its own.
        _ if class.exportable => 0,
        _ if class.may_be_on_device() => {
            largest.min(factory.budgets[class.device].limit / SLABS_PER_LIMIT)
        }
        _ => largest,
    }
}

impl Heap {
    pub fn new(resources: Arc<ContextResources>, streams: Arc<Streams>) -> Self {
        let pools = MemoryClass::all(resources.devices.len())
            .map(|class| ClassPool::new(class, max_slab(&resources.factory, class)));
        Self {
            map: AddressMap::new(),
            in_use: PeakCounter::default(),
            reserved: PeakCounter::default(),
            pools: pools.collect(),
            releasing: Mutex::new(Rank::ChunkRelease, ()),
            making_room: Mutex::new(Rank::MakingRoom, ()),
            resources,
            streams,
        }
    }

    /// A device's free and total bytes. What caches would release counts as free.
    pub fn memory_info(&self, device: usize) -> (u64, u64) {
        let factory = &self.resources.factory;
        let (cached, budget) = (self.cached_on(device), &factory.budgets[device]);
        let by_driver = factory.devices[device].adapter.free_memory();
        let free = (budget.limit - budget.used()).min(by_driver.unwrap_or(u64::MAX));
        ((free + cached).min(budget.limit), budget.limit)
    }

    fn cached_on(&self, device: usize) -> u64 {
        let cached = |pool: &ClassPool| {
            let mut blocks = pool.blocks.lock();
            blocks.reclaim(true);
            let chunks = blocks.cached_chunks();
            chunks.map(|chunk| chunk.charged()).sum::<u64>()
        };
        let pools = self.pools.iter().filter(|pool| pool.class.charges(device));
        pools.map(cached).sum()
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
    }

    /// Releases cached chunks of some classes, until at most `keep` bytes of them are left.
    fn release_caches(&self, mut keep: u64, includes: impl Fn(MemoryClass) -> bool) {
        for pool in self.pools.iter().filter(|pool| includes(pool.class)) {
            self.release_chunks(pool, |blocks| {
                blocks.reclaim(true);
                let released = blocks.release(keep);
                keep -= blocks.cached();
                released
            });
        }
    }

    /// Gives the chunks that `pick` takes out of a pool back to the driver.
    fn release_chunks(
        &self,
        pool: &ClassPool,
        pick: impl FnOnce(&mut ChunkPool) -> Vec<Arc<Chunk>>,
    ) {
        let _releasing = self.releasing.lock();
        let chunks = pick(&mut pool.blocks.lock());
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
