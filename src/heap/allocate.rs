//! Taking blocks from the pools, and growing those.

use std::sync::Arc;

use super::{AllocationRetry, ChunkPool, ClassPool, Evict, Heap, RetryAdvice};
use crate::error::{Error, Result, out_of_memory};
use crate::memory::{
    AllocationRequest, Block, Chunk, ChunkPlan, MemoryKind, Occupancy, PendingSearch, Storage,
};

impl Heap {
    /// Allocates memory of any kind but managed. `stream` is the id of the one that the call is
    /// ordered on, whose pending frees it may reuse.
    #[inline]
    pub fn allocate(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        evict: Evict,
    ) -> Result<u64> {
        self.take(request, stream, evict, |chunk, block| {
            self.publish(chunk, block)
        })
    }

    /// Makes a block an allocation that look-ups find, and gives its pointer.
    #[inline]
    pub fn publish(&self, chunk: &Chunk, block: Block) -> u64 {
        self.in_use.add(block.size);
        let offset = block.pointer - chunk.storage.pointer;
        chunk.occupancy.insert(offset, block.size);
        block.pointer
    }

    /// As `try_take`, but when memory is short it waits for frees and evicts. The caller holds no
    /// lock that ranks after `MakingRoom`.
    #[inline]
    pub fn take<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        evict: Evict,
        then: impl Fn(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        self.try_take(request, stream, &then)
            .or_else(|error| self.take_after_failure(request, stream, evict, error, &then))
    }

    /// Takes a block without waiting for any stream, and passes it to `then` with its chunk.
    #[inline]
    pub fn try_take<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        then: impl FnOnce(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        let pool = &self.pools[request.class.index()];
        let mut blocks = pool.blocks.lock();
        let block = match find(&mut blocks, request, stream, PendingSearch::Recent) {
            Some(block) => block,
            None => {
                drop(blocks);
                let block = self.grow(pool, request, stream)?;
                blocks = pool.blocks.lock();
                block
            }
        };
        Ok(then(blocks.chunk(&block), block))
    }

    #[cold]
    fn take_after_failure<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        evict: Evict,
        mut error: Error,
        then: &impl Fn(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        let AllocationRequest { class, size, .. } = *request;
        let device = class.needs_device_memory().then_some(class.device);
        let budgets = &self.resources.factory.budgets;
        let is_hopeless = device.is_some_and(|device| size > budgets[device].limit);
        let mut retry = AllocationRetry::new(self, device);
        while error.is_out_of_memory() && !is_hopeless {
            let advice = retry.make_room(evict);
            if !matches!(advice, Ok(RetryAdvice::TryAgain)) {
                if let Some(taken) =
                    stream.and_then(|stream| self.take_oversized(request, stream, then))
                {
                    return Ok(taken);
                }
                error = advice?.explain(error);
                break;
            }
            match self.try_take(request, stream, then) {
                Ok(taken) => return Ok(taken),
                Err(again) => error = again,
            }
        }
        Err(error.about(format_args!(
            "cannot allocate {size} bytes of {} memory",
            class.kind.name()
        )))
    }

    /// The last resort: any block that `stream` has freed and that is large enough.
    fn take_oversized<T>(
        &self,
        request: &AllocationRequest,
        stream: u64,
        then: impl FnOnce(&Arc<Chunk>, Block) -> T,
    ) -> Option<T> {
        let mut blocks = self.pools[request.class.index()].blocks.lock();
        let block = find(&mut blocks, request, Some(stream), PendingSearch::AnySize)?;
        Some(then(blocks.chunk(&block), block))
    }

    /// Completes the frees that are done, and if that gives no block, adds a chunk.
    #[cold]
    fn grow(
        &self,
        pool: &ClassPool,
        request: &AllocationRequest,
        stream: Option<u64>,
    ) -> Result<Block> {
        let &AllocationRequest {
            class,
            size,
            alignment,
        } = request;
        let factory = &self.resources.factory;
        let budget = &factory.budgets[class.device];
        if class.kind == MemoryKind::Device && size > budget.limit {
            return Err(out_of_memory!(
                "device {} has {} bytes in all",
                class.device,
                budget.limit
            ));
        }
        let _growing = pool.growing.lock();
        let mut blocks = pool.blocks.lock();
        blocks.reclaim(false);
        if let Some(block) = find(&mut blocks, request, stream, PendingSearch::All) {
            return Ok(block);
        }
        let wanted = blocks.plan(size, alignment);
        let least = blocks.exact_plan(size, alignment);
        drop(blocks);
        self.release_chunks(pool, |blocks| match class.exportable {
            true => blocks.release(0),
            false => blocks.release_for(wanted, size),
        });

        let make = |plan: ChunkPlan| {
            let is_transient = stream.is_some() && plan.granule().is_none();
            factory
                .make(class, plan.size, plan.alignment, is_transient)
                .map(|made| (plan, made))
        };
        let (plan, (storage, replica)) = match make(wanted) {
            Err(error) if error.is_out_of_memory() => {
                // If it was the device's limit that refused, releasing host memory would not help.
                let is_over_limit =
                    class.kind == MemoryKind::Device && budget.used() + wanted.size > budget.limit;
                self.release_caches(0, |other| !is_over_limit || other.charges(class.device));
                let found = find(&mut pool.blocks.lock(), request, stream, PendingSearch::All);
                if let Some(block) = found {
                    return Ok(block);
                }
                match make(wanted) {
                    Err(_) if least != wanted => make(least)?,
                    made => made?,
                }
            }
            made => made?,
        };
        Ok(self.add_chunk(request, plan, storage, replica))
    }

    /// Adds new storage to the request's pool and to the map, and takes the request's block from
    /// it.
    fn add_chunk(
        &self,
        request: &AllocationRequest,
        plan: ChunkPlan,
        storage: Storage,
        replica: Option<Storage>,
    ) -> Block {
        let (start, occupancy) = (storage.pointer, Occupancy::new(plan.size, plan.granule()));
        let mut blocks = self.pools[request.class.index()].blocks.lock();
        blocks.grow(plan, start, request.size, request.alignment, |index| {
            let chunk = Arc::new(Chunk {
                class: request.class,
                index,
                storage: Arc::new(storage),
                replica: replica.map(Arc::new),
                occupancy,
            });
            self.reserved.add(chunk.footprint());
            self.map.insert(chunk.clone());
            chunk
        })
    }
}

/// A block that the pool has already: one that `stream` has freed, or else an unused one.
#[inline]
fn find(
    blocks: &mut ChunkPool,
    request: &AllocationRequest,
    stream: Option<u64>,
    search: PendingSearch,
) -> Option<Block> {
    let &AllocationRequest {
        class,
        size,
        alignment,
    } = request;
    // Exported memory is never reused: whoever imported it may still be looking at it.
    if class.exportable {
        return None;
    }
    // Only device memory is reused in stream order, since the host may write any other at once.
    let stream = stream.filter(|_| class.kind == MemoryKind::Device);
    let pending = stream.and_then(|stream| blocks.take_pending(stream, size, alignment, search));
    pending.or_else(|| blocks.take(size, alignment))
}

/// For the schedule tests, which have no device to allocate from.
#[cfg(all(test, feature = "shuttle"))]
impl Heap {
    /// Gives the heap a pool whose only chunk is `storage`, and allocates the request from it.
    pub fn allocate_from(&mut self, request: &AllocationRequest, storage: Storage) -> u64 {
        let classes = crate::memory::MemoryClass::all(1);
        self.pools = classes.map(|class| ClassPool::new(class, 0)).collect();
        let blocks = &self.pools[request.class.index()].blocks;
        let plan = blocks.lock().exact_plan(request.size, request.alignment);
        let block = self.add_chunk(request, plan, storage, None);
        self.publish(blocks.lock().chunk(&block), block)
    }

    /// Completes the frees that are done, and tells whether any is left.
    pub fn has_pending_frees(&self) -> bool {
        self.pools.iter().any(|pool| {
            let mut blocks = pool.blocks.lock();
            blocks.reclaim(true);
            blocks.fences().next().is_some()
        })
    }
}
