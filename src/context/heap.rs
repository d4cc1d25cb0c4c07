//! A context's pools, with the supply that they grow from and the map that knows their chunks.

use std::sync::Arc;

use crate::error::{Result, out_of_memory};
use crate::memory::{
    AddressMap, AllocationRequest, Block, Chunk, ChunkPlan, MemoryClass, MemoryKind, Occupancy,
    PeakCounter, PendingSearch, Pool, Storage, StorageFactory,
};
use crate::os;
use crate::stream::{Streams, WaitSet};
use crate::sync::Mutex;

/// Under a memory limit, a slab takes at most this fraction of it.
const SLABS_PER_LIMIT: u64 = 16;

type ChunkPool = Pool<Arc<Chunk>, WaitSet>;

pub struct Heap {
    pub map: AddressMap,
    pub in_use: PeakCounter,
    pub reserved: PeakCounter,
    /// By `MemoryClass::index`.
    pools: Vec<ClassPool>,
    /// Held until released chunks are really gone, so that nobody finds them neither cached nor free.
    releasing: Mutex<()>,
    factory: Arc<StorageFactory>,
    streams: Arc<Streams>,
}

#[repr(align(128))]
struct ClassPool {
    class: MemoryClass,
    pool: Mutex<ChunkPool>,
    /// Held while the driver is asked for a chunk, which the pool's other users need not wait for.
    growing: Mutex<()>,
}

fn footprint(chunk: &Chunk) -> u64 {
    chunk.storage.size + chunk.replica.as_ref().map_or(0, |replica| replica.size)
}

impl Heap {
    pub fn new(factory: Arc<StorageFactory>, streams: Arc<Streams>) -> Self {
        let slot = |class: MemoryClass| {
            let limit = if class.may_be_on_device() {
                factory.budgets[class.device].limit
            } else {
                u64::MAX
            };
            let largest = factory.devices[class.device].adapter.max_allocation_size;
            let max_slab = if class.exportable {
                0
            } else {
                (limit / SLABS_PER_LIMIT).min(largest / 2)
            };
            ClassPool {
                class,
                pool: Mutex::new(Pool::new(os::page_size(), max_slab)),
                growing: Mutex::default(),
            }
        };
        Self {
            map: AddressMap::default(),
            in_use: PeakCounter::default(),
            reserved: PeakCounter::default(),
            pools: MemoryClass::all(factory.devices.len()).map(slot).collect(),
            releasing: Mutex::default(),
            factory,
            streams,
        }
    }

    /// Takes a block without waiting, and passes it to `then` with its chunk. Blocks that `stream`
    /// has freed can be taken before their frees are done.
    #[inline]
    pub fn take<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        then: impl FnOnce(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        let slot = &self.pools[request.class.index()];
        let mut pool = slot.pool.lock();
        let block = match find(&mut pool, request, stream, PendingSearch::Recent) {
            Some(block) => block,
            None => {
                drop(pool);
                let block = self.grow(slot, request, stream)?;
                pool = slot.pool.lock();
                block
            }
        };
        Ok(then(pool.chunk(&block), block))
    }

    /// The last resort: any block that `stream` has freed and that is large enough.
    pub fn take_oversized<T>(
        &self,
        request: &AllocationRequest,
        stream: u64,
        then: impl FnOnce(&Arc<Chunk>, Block) -> T,
    ) -> Option<T> {
        let mut pool = self.pools[request.class.index()].pool.lock();
        let block = find(&mut pool, request, Some(stream), PendingSearch::Any)?;
        Some(then(pool.chunk(&block), block))
    }

    #[cold]
    fn grow(
        &self,
        slot: &ClassPool,
        request: &AllocationRequest,
        stream: Option<u64>,
    ) -> Result<Block> {
        let &AllocationRequest {
            class,
            size,
            alignment,
        } = request;
        let budget = &self.factory.budgets[class.device];
        if class.kind == MemoryKind::Device && size > budget.limit {
            return Err(out_of_memory!(
                "device {} has {} bytes in all",
                class.device,
                budget.limit
            ));
        }
        let _turn = slot.growing.lock();
        let mut pool = slot.pool.lock();
        pool.reclaim(false);
        if let Some(block) = find(&mut pool, request, stream, PendingSearch::Close) {
            return Ok(block);
        }
        let (wanted, least) = (pool.plan(size, alignment), pool.exact_plan(size, alignment));
        drop(pool);
        self.discard(slot, |pool| {
            if class.exportable {
                pool.release(0)
            } else {
                pool.release_for(wanted, size)
            }
        });

        let make = |plan: ChunkPlan| {
            let is_transient = stream.is_some() && plan.granule().is_none();
            self.factory
                .make(class, plan.size, plan.alignment, is_transient)
                .map(|made| (plan, made))
        };
        let (plan, (storage, replica)) = match make(wanted) {
            Err(error) if error.is_out_of_memory() => {
                // When the limit is what refused, the host's caches are not in the way.
                let is_over_limit =
                    class.kind == MemoryKind::Device && budget.used() + wanted.size > budget.limit;
                self.release_caches(0, |other| !is_over_limit || other.charges(class.device));
                if let Some(block) =
                    find(&mut slot.pool.lock(), request, stream, PendingSearch::Close)
                {
                    return Ok(block);
                }
                make(wanted).or_else(|error| {
                    if least == wanted {
                        Err(error)
                    } else {
                        make(least)
                    }
                })?
            }
            made => made?,
        };
        Ok(self.adopt(slot, request, plan, storage, replica))
    }

    fn adopt(
        &self,
        slot: &ClassPool,
        request: &AllocationRequest,
        plan: ChunkPlan,
        storage: Storage,
        replica: Option<Storage>,
    ) -> Block {
        let occupancy = Occupancy::new(plan.size, plan.granule());
        slot.pool.lock().grow(
            plan,
            storage.pointer,
            request.size,
            request.alignment,
            |index| {
                let chunk = Arc::new(Chunk {
                    class: request.class,
                    index,
                    storage: Arc::new(storage),
                    replica: replica.map(Arc::new),
                    occupancy,
                });
                self.reserved.add(footprint(&chunk));
                self.map.insert(chunk.clone());
                chunk
            },
        )
    }

    /// Frees a block once `fence` is passed. `stream` is the one that the free is ordered on.
    #[inline]
    pub fn put(&self, class: MemoryClass, block: Block, fence: WaitSet, stream: Option<u64>) {
        let mut pool = self.pools[class.index()].pool.lock();
        match fence.is_past() {
            true => pool.put(block),
            false => pool.put_after(block, fence, stream),
        }
    }

    /// Gives the chunks that `pick` takes out of a pool back to the driver.
    fn discard(&self, slot: &ClassPool, pick: impl FnOnce(&mut ChunkPool) -> Vec<Arc<Chunk>>) {
        let _turn = self.releasing.lock();
        let chunks = pick(&mut slot.pool.lock());
        if chunks.is_empty() {
            return;
        }
        for chunk in &chunks {
            self.map.remove(chunk);
            self.reserved.subtract(footprint(chunk));
        }
        self.streams.forget_lookups();
    }

    /// Releases cached chunks of some classes, until at most `keep` bytes of them are left.
    pub fn release_caches(&self, mut keep: u64, includes: impl Fn(MemoryClass) -> bool) {
        for slot in self.pools.iter().filter(|slot| includes(slot.class)) {
            self.discard(slot, |pool| {
                pool.reclaim(true);
                let released = pool.release(keep);
                keep -= pool.cached();
                released
            });
        }
    }

    /// The device memory that caches would release.
    pub fn cached_on(&self, device: usize) -> u64 {
        let cached = |slot: &ClassPool| {
            let mut pool = slot.pool.lock();
            pool.reclaim(true);
            pool.cached_chunks()
                .map(|chunk| {
                    chunk.storage.charged()
                        + chunk
                            .replica
                            .as_ref()
                            .map_or(0, |replica| replica.charged())
                })
                .sum::<u64>()
        };
        self.pools
            .iter()
            .filter(|slot| slot.class.charges(device))
            .map(cached)
            .sum()
    }

    /// What the frees that are not yet complete wait for.
    pub fn pending_frees(&self, includes: impl Fn(MemoryClass) -> bool) -> Vec<WaitSet> {
        let fences = |slot: &ClassPool| slot.pool.lock().fences().cloned().collect::<Vec<_>>();
        self.pools
            .iter()
            .filter(|slot| includes(slot.class))
            .flat_map(fences)
            .collect()
    }

    pub fn live_allocations(&self) -> u64 {
        let count = |slot: &ClassPool| {
            slot.pool
                .lock()
                .chunks()
                .map(|chunk| chunk.occupancy.count())
                .sum::<u64>()
        };
        self.pools.iter().map(count).sum()
    }

    pub fn reset_peaks(&self) {
        self.pools
            .iter()
            .for_each(|slot| slot.pool.lock().reset_peak());
        self.in_use.reset_peak();
        self.reserved.reset_peak();
    }
}

#[inline]
fn find(
    pool: &mut ChunkPool,
    request: &AllocationRequest,
    stream: Option<u64>,
    search: PendingSearch,
) -> Option<Block> {
    let &AllocationRequest {
        class,
        size,
        alignment,
    } = request;
    // Whoever imported exported memory may still be looking at it.
    if class.exportable {
        return None;
    }
    // The host may write every other kind at once.
    let stream = stream.filter(|_| class.kind == MemoryKind::Device);
    let pending = stream.and_then(|stream| pool.take_pending(stream, size, alignment, search));
    pending.or_else(|| pool.take(size, alignment))
}
