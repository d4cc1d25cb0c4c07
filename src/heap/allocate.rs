//! Taking blocks from the pools, and growing those.

use std::sync::Arc;

use super::{AllocationRetry, ChunkPool, ClassPool, Evict, Heap};
use crate::error::{Result, out_of_memory};
use crate::memory::{
    AllocationRequest, Block, Chunk, ChunkPlan, MemoryKind, Occupancy, PendingSearch, Storage,
};
use crate::os::thread::Uncancellable;
use crate::reserve;
use crate::sync::MutexGuard;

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
            self.publish(chunk, block, stream.is_some())
        })
    }

    /// Makes a block an allocation that look-ups find, and gives its pointer.
    #[inline]
    pub fn publish(&self, chunk: &Chunk, block: Block, is_stream_ordered: bool) -> u64 {
        self.in_use.add(block.size);
        if chunk.charged() > 0 {
            self.usage[chunk.class.device].add_allocation(block.size, is_stream_ordered);
        }
        let offset = block.pointer - chunk.storage.pointer;
        chunk
            .occupancy
            .insert(offset, block.size, is_stream_ordered);
        block.pointer
    }

    /// As `try_take`, but when memory is short it waits for frees and evicts. The caller holds no
    /// lock.
    #[inline]
    pub fn take<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        evict: Evict,
        then: impl Fn(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        reserve::check("to keep track of another allocation")?;
        if !self.turns_for(request.class).are_exclusive() {
            match self.try_take(request, stream, &then) {
                Err(error) if error.is_out_of_memory() => {}
                taken => return taken,
            }
        }
        let (chunk, block) = self.take_in_turn(request, stream, evict)?;
        Ok(then(&chunk, block))
    }

    /// Takes a block without waiting for any stream, and passes it to `then` with its chunk.
    #[inline]
    pub(super) fn try_take<T>(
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
    fn take_in_turn(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        evict: Evict,
    ) -> Result<(Arc<Chunk>, Block)> {
        let _uncancellable = Uncancellable::new();
        let AllocationRequest { class, size, .. } = *request;
        let mut retry = AllocationRetry::new(self, class);
        retry
            .take(request, stream, false, evict)
            .or_else(|mut error| {
                // The last resort is any block that `stream` has freed and that is large enough.
                let mut blocks = self.pools[class.index()].blocks.lock();
                if let Some(block) = find(&mut blocks, request, stream, PendingSearch::AnySize) {
                    return Ok((blocks.chunk(&block).clone(), block));
                }
                drop(blocks);
                if error.is_out_of_memory() && class.needs_device_memory() {
                    error = out_of_memory!("{error}: {}", self.report(class.device, size));
                }
                let kind = class.kind.name();
                Err(error.about(format_args!(
                    "cannot allocate {size} bytes of {kind} memory"
                )))
            })
    }

    /// Completes the frees that are done, and if that gives no block, adds a chunk.
    #[cold]
    fn grow(
        &self,
        pool: &ClassPool,
        request: &AllocationRequest,
        stream: Option<u64>,
    ) -> Result<Block> {
        let _uncancellable = Uncancellable::new();
        let &AllocationRequest {
            class,
            size,
            alignment,
            is_transient,
        } = request;
        let factory = &self.resources.factory;
        let budget = &factory.budgets[class.device];
        if class.kind == MemoryKind::Device && size > budget.limit {
            return Err(out_of_memory!("device {} is too small", class.device));
        }
        let plan = |max_slab| pool.blocks.lock().plan(size, alignment, max_slab);
        let _growing = plan(u64::MAX).granule().map(|_| pool.growing.lock());
        let mut blocks = self.lock_reclaimed(pool, false);
        if let Some(block) = find(&mut blocks, request, stream, PendingSearch::All) {
            return Ok(block);
        }
        let wanted = blocks.plan(size, alignment, u64::MAX);
        drop(blocks);
        drop(self.lock_without_surplus(request, wanted));

        let add = |plan: ChunkPlan, last_resort| {
            let is_transient = is_transient && plan.granule().is_none();
            let (storage, replica) =
                factory.make(class, plan.size, plan.alignment, is_transient, last_resort)?;
            Ok(self.add_chunk(request, plan, storage, replica))
        };
        let is_short =
            |added: &Result<Block>| added.as_ref().is_err_and(|error| error.is_out_of_memory());
        let mut added = add(wanted, false);
        if !is_short(&added) {
            return added;
        }
        // If it was the device's limit that refused, releasing host memory would not help.
        let is_over_limit = class.needs_device_memory() && wanted.size > budget.spare();
        self.release_caches(0, |other| !is_over_limit || other.charges(class.device));
        if let Some(block) = find(&mut pool.blocks.lock(), request, stream, PendingSearch::All) {
            return Ok(block);
        }
        // Near the limit, each slab leaves half of the rest to other sizes.
        let smaller = plan(if is_over_limit {
            budget.spare() / 2
        } else {
            u64::MAX
        });
        added = add(smaller, true);
        if is_short(&added) {
            if let Some(block) = pool.blocks.lock().take_anywhere(size, alignment) {
                return Ok(block);
            }
            if smaller.granule().is_some() {
                added = add(plan(0), true);
            }
        }
        added
    }

    /// Locks the request's pool once it has no more cached chunks than it can afford beside a new
    /// one.
    fn lock_without_surplus(
        &self,
        request: &AllocationRequest,
        plan: ChunkPlan,
    ) -> MutexGuard<'_, ChunkPool> {
        let pool = &self.pools[request.class.index()];
        loop {
            let blocks = self.lock_reclaimed(pool, false);
            let keep = match request.class.exportable {
                true => 0,
                false => blocks.affordable_cache(plan, request.size),
            };
            if blocks.cached() <= keep {
                return blocks;
            }
            drop(blocks);
            self.release_chunks(pool, keep);
        }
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
        // Other threads may have grown the pool while the driver was making this chunk.
        let mut blocks = self.lock_without_surplus(request, plan);
        blocks.grow(plan, start, request.size, |index| {
            let chunk = Arc::new(Chunk {
                class: request.class,
                index,
                storage: Arc::new(storage),
                replica: replica.map(Arc::new),
                occupancy,
            });
            self.reserved.add(chunk.footprint());
            if chunk.charged() > 0 {
                self.resources.factory.budgets[request.class.device].note_peak();
            }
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
        ..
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
        self.pools = classes.map(|class| ClassPool::new(class, 0, 0)).collect();
        let blocks = &self.pools[request.class.index()].blocks;
        let plan = blocks.lock().plan(request.size, request.alignment, 0);
        let block = self.add_chunk(request, plan, storage, None);
        self.publish(blocks.lock().chunk(&block), block, false)
    }

    /// Completes the frees that are done, and tells whether any is left.
    pub fn has_pending_frees(&self) -> bool {
        let has_pending = |pool| self.lock_reclaimed(pool, true).pending().next().is_some();
        self.pools.iter().any(has_pending)
    }
}
