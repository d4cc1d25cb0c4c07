//! Allocating and freeing.

use std::sync::Arc;

use super::eviction::{Relief, Shortage};
use super::{Context, StreamHandle};
use crate::error::{Error, Result, invalid};
use crate::memory::{AllocationRequest, Block, Chunk, MemoryClass, MemoryKind};
use crate::stream::WaitSet;

impl Context {
    pub fn allocate(&self, request: &AllocationRequest) -> Result<u64> {
        self.allocate_for(request, None)
    }

    #[inline]
    pub fn allocate_on(&self, queue: &StreamHandle, request: &AllocationRequest) -> Result<u64> {
        self.allocate_for(request, Some(queue.stream.id))
    }

    #[inline]
    fn allocate_for(&self, request: &AllocationRequest, stream: Option<u64>) -> Result<u64> {
        self.unless_lost(|| match request.class.kind {
            _ if request.size == 0 => Ok(0),
            MemoryKind::Managed => self.allocate_managed(request),
            _ => self.obtain(request, stream, |chunk, block| self.publish(chunk, block)),
        })
    }

    fn allocate_managed(&self, request: &AllocationRequest) -> Result<u64> {
        let (chunk, block) = self.obtain(request, None, |chunk, block| (chunk.clone(), block))?;
        let mut table = self.managed.lock();
        if let Err(error) = table.insert(&self.resources, &chunk, block, request.alignment) {
            self.heap.put(chunk.class, block, WaitSet::default(), None);
            return Err(error);
        }
        Ok(self.publish(&chunk, block))
    }

    /// Makes a block an allocation that calls can name.
    #[inline]
    fn publish(&self, chunk: &Chunk, block: Block) -> u64 {
        self.heap.in_use.add(block.size);
        chunk
            .occupancy
            .insert(block.pointer - chunk.storage.pointer, block.size);
        block.pointer
    }

    #[inline]
    fn obtain<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        then: impl Fn(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        self.heap
            .take(request, stream, &then)
            .or_else(|error| self.obtain_in_shortage(request, stream, error, &then))
    }

    #[cold]
    fn obtain_in_shortage<T>(
        &self,
        request: &AllocationRequest,
        stream: Option<u64>,
        mut error: Error,
        then: &impl Fn(&Arc<Chunk>, Block) -> T,
    ) -> Result<T> {
        let AllocationRequest { class, size, .. } = *request;
        let on_device = class.kind == MemoryKind::Device
            || (class.kind == MemoryKind::Managed && class.same_address);
        let is_hopeless = on_device && size > self.resources.factory.budgets[class.device].limit;
        let mut shortage = Shortage::new(self, on_device.then_some(class.device), &[]);
        while error.is_out_of_memory() && !is_hopeless {
            let relief = shortage.relieve();
            if !matches!(relief, Ok(Relief::Given)) {
                if let Some(taken) =
                    stream.and_then(|stream| self.heap.take_oversized(request, stream, then))
                {
                    return Ok(taken);
                }
                error = relief?.explain(error);
                break;
            }
            match self.heap.take(request, stream, then) {
                Ok(taken) => return Ok(taken),
                Err(again) => error = again,
            }
        }
        Err(error.about(format_args!(
            "cannot allocate {size} bytes of {} memory",
            class.kind.name()
        )))
    }

    pub fn free(&self, pointer: u64) -> Result<()> {
        self.free_behind(pointer, None, || Ok(self.streams.pending_work()))
    }

    #[inline]
    pub fn free_on(&self, queue: &StreamHandle, pointer: u64) -> Result<()> {
        let (stream, map) = (&queue.stream, &self.heap.map);
        let mut guard = stream.lock()?;
        let chunk = guard
            .cache()
            .chunk(map, stream.device, pointer)
            .filter(|chunk| chunk.class.kind != MemoryKind::Managed);
        let Some((class, block)) = chunk
            .map(|chunk| self.withdraw(chunk, pointer))
            .transpose()?
        else {
            drop(guard);
            return self.free_behind(pointer, Some(stream.id), || {
                Ok(stream.lock()?.pending_work())
            });
        };
        let fence = guard.pending_work();
        drop(guard);
        self.heap.put(class, block, fence, Some(stream.id));
        Ok(())
    }

    /// `fence` is asked for once no new work can name the allocation.
    fn free_behind(
        &self,
        pointer: u64,
        stream: Option<u64>,
        fence: impl FnOnce() -> Result<WaitSet>,
    ) -> Result<()> {
        if pointer == 0 {
            return Ok(());
        }
        let Some(chunk) = self.heap.map.chunk_at(pointer) else {
            return Err(invalid!(
                "{pointer:#x} is not an allocation of this context, or is already freed"
            ));
        };
        let mut table = (chunk.class.kind == MemoryKind::Managed).then(|| self.managed.lock());
        let (class, block) = self.withdraw(&chunk, pointer)?;
        let managed = table.as_mut().and_then(|table| table.remove(pointer));
        drop((table, chunk));
        // If another thread has just destroyed the stream, all work stands in for its work.
        let mut fence = fence().unwrap_or_else(|_| self.streams.pending_work());
        if let Some(managed) = managed {
            // Uses of managed memory need no events, and evictions are not the caller's to order.
            fence.merge(&managed.users);
            managed
                .replicas
                .into_iter()
                .for_each(|replica| replica.free(&self.heap, fence.clone()));
        }
        self.heap.put(class, block, fence, stream);
        Ok(())
    }

    /// Undoes `publish`.
    #[inline]
    fn withdraw(&self, chunk: &Arc<Chunk>, pointer: u64) -> Result<(MemoryClass, Block)> {
        let Some(size) = chunk.occupancy.remove(pointer - chunk.storage.pointer) else {
            return Err(match chunk.allocation_at(pointer) {
                Ok(around) => invalid!(
                    "{pointer:#x} is not the start of an allocation: that is at {:#x}",
                    around.base
                ),
                Err(_) => invalid!("{pointer:#x} is already freed, or was never allocated"),
            });
        };
        self.heap.in_use.subtract(size);
        Ok((
            chunk.class,
            Block {
                chunk: chunk.index,
                pointer,
                size,
            },
        ))
    }

    /// A device's free and total bytes.
    pub fn memory_info(&self, device: i32) -> Result<(u64, u64)> {
        let device = self.device(device)?;
        let (cached, budget) = (
            self.heap.cached_on(device.position),
            &self.resources.factory.budgets[device.position],
        );
        let free =
            (budget.limit - budget.used()).min(device.adapter.free_memory().unwrap_or(u64::MAX));
        Ok(((free + cached).min(budget.limit), budget.limit))
    }

    pub fn trim(&self, keep: u64) -> Result<()> {
        self.resources.check()?;
        self.heap.release_caches(keep, |_| true);
        self.heap.reset_peaks();
        if keep == 0 {
            self.resources.trim();
        }
        Ok(())
    }
}
