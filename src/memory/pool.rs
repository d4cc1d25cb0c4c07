//! A pool: small blocks cut from slabs, large ones cached whole, and frees that wait for a fence.
//! Pure: a chunk is any value with an address.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use offset_allocator::ext::min_allocator_size;
use offset_allocator::{Allocation, Allocator};

use super::occupancy::MAX_GRANULES;

const MAX_SLAB: u64 = 64 << 20;
/// Slabs come in three tiers, for ever larger blocks. Each has its granule, the unit in which
/// blocks are cut, and the sizes of its first and its largest slab.
const TIERS: [(u64, u64, u64); 3] = [
    (256, 2 << 20, 8 << 20),
    (4 << 10, 8 << 20, MAX_SLAB),
    (64 << 10, 32 << 20, MAX_SLAB),
];
const COARSEST_GRANULE: u64 = TIERS[2].0;
/// How many of a stream's latest frees are searched at each allocation.
const RECENT: usize = 16;
/// A large block may reuse a chunk that is too large for it. All such surplus together stays below
/// the peak over this number.
const WASTE_DIVISOR: u64 = 5;

/// Work that a freed block must outlast.
pub trait Fence {
    fn is_done(&self) -> bool;
}

/// A part of a chunk that a pool has handed out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    /// Its chunk's index in the pool.
    pub chunk: usize,
    pub pointer: u64,
    /// As requested.
    pub size: u64,
}

/// Which of a stream's pending frees an allocation on that stream looks at.
#[derive(Clone, Copy, PartialEq)]
pub enum PendingSearch {
    /// The latest few, for a block of about the right size.
    Recent,
    /// All, for a block of about the right size.
    All,
    /// All, for any block that is large enough.
    AnySize,
}

/// The size and kind of the chunk that a pool should get next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkPlan {
    pub size: u64,
    pub alignment: u64,
    /// `None` for a chunk that holds one block.
    tier: Option<usize>,
}

impl ChunkPlan {
    pub fn granule(&self) -> Option<u64> {
        self.tier.map(|tier| TIERS[tier].0)
    }
}

/// A chunk, with the pool's bookkeeping of it.
struct PoolChunk<C> {
    chunk: C,
    start: u64,
    size: u64,
    slab: Option<Slab>,
    blocks: u32,
    /// When it last lost its last block.
    idle_since: u64,
}

/// The blocks of a chunk that holds many.
struct Slab {
    tier: usize,
    allocator: Allocator<u16>,
    /// By the granule at which a block's pointer lies.
    allocations: Vec<Option<Allocation<u16>>>,
}

/// The slabs of one tier, by their indices in the pool.
#[derive(Default)]
struct Tier {
    slabs: Vec<usize>,
    /// Where the last search ended.
    cursor: usize,
}

/// A freed block that work may still be using.
struct PendingFree<F> {
    fence: F,
    block: Block,
}

/// The chunks of one class of memory, and which parts of them are taken. `C` is a chunk.
pub struct Pool<C, F> {
    page: u64,
    max_slab: u64,
    entries: Vec<Option<PoolChunk<C>>>,
    tiers: [Tier; 3],
    /// The sizes and indices of whole chunks without a block.
    idle: BTreeSet<(u64, usize)>,
    /// Frees in the order made, by the stream that they are ordered on.
    pending: BTreeMap<Option<u64>, VecDeque<PendingFree<F>>>,
    /// Counts frees, for `PoolChunk::idle_since`.
    clock: u64,
    /// The bytes of all chunks.
    reserved: u64,
    /// The bytes of chunks without a block.
    cached: u64,
    /// The bytes of blocks that are not freed, and the most that they have been.
    live: u64,
    peak: u64,
    /// By how much the chunks of live large blocks are too large.
    waste: u64,
}

/// The tier for a block, and its granules with room for alignment.
fn classify(size: u64, alignment: u64) -> Option<(usize, u64)> {
    TIERS.iter().enumerate().find_map(|(tier, &(granule, ..))| {
        let granules =
            (size + alignment.saturating_sub(granule) + granule - 1) >> granule.trailing_zeros();
        (granules <= MAX_GRANULES).then_some((tier, granules))
    })
}

fn with_slack(size: u64) -> u64 {
    size + size / 4
}

impl<C, F: Fence> Pool<C, F> {
    /// Chunks are multiples of `page`. No slab is larger than `max_slab`.
    pub fn new(page: u64, max_slab: u64) -> Self {
        Self {
            page,
            max_slab: max_slab / COARSEST_GRANULE * COARSEST_GRANULE,
            entries: Vec::new(),
            tiers: Default::default(),
            idle: BTreeSet::new(),
            pending: BTreeMap::new(),
            clock: 0,
            reserved: 0,
            cached: 0,
            live: 0,
            peak: 0,
            waste: 0,
        }
    }

    pub fn chunk(&self, block: &Block) -> &C {
        &self.entry(block.chunk).chunk
    }

    pub fn chunks(&self) -> impl Iterator<Item = &C> {
        self.entries.iter().flatten().map(|entry| &entry.chunk)
    }

    pub fn cached_chunks(&self) -> impl Iterator<Item = &C> {
        self.entries
            .iter()
            .flatten()
            .filter(|entry| entry.blocks == 0)
            .map(|entry| &entry.chunk)
    }

    /// The bytes of chunks without a block.
    pub fn cached(&self) -> u64 {
        self.cached
    }

    fn entry(&self, index: usize) -> &PoolChunk<C> {
        self.entries[index]
            .as_ref()
            .expect("a block's chunk is in the pool")
    }

    fn entry_mut(&mut self, index: usize) -> &mut PoolChunk<C> {
        self.entries[index]
            .as_mut()
            .expect("a block's chunk is in the pool")
    }

    /// A block of memory that nothing uses.
    pub fn take(&mut self, size: u64, alignment: u64) -> Option<Block> {
        let in_slab = classify(size, alignment)
            .and_then(|(tier, granules)| self.search_tier(tier, granules, alignment));
        let (chunk, pointer) = in_slab.or_else(|| self.search_idle(size, alignment))?;
        Some(self.occupy(chunk, pointer, size))
    }

    fn search_tier(&mut self, tier: usize, granules: u64, alignment: u64) -> Option<(usize, u64)> {
        let Tier { slabs, cursor } = &mut self.tiers[tier];
        for at in (*cursor..slabs.len()).chain(0..*cursor) {
            if let Some(pointer) = self.entries[slabs[at]].as_mut()?.cut(granules, alignment) {
                *cursor = at;
                return Some((slabs[at], pointer));
            }
        }
        None
    }

    /// A large block may take a much larger chunk, as long as all blocks together waste little.
    fn search_idle(&mut self, size: u64, alignment: u64) -> Option<(usize, u64)> {
        let affordable = match classify(size, alignment) {
            Some(_) => size / WASTE_DIVISOR,
            None => (self.peak.max(self.live + size) / WASTE_DIVISOR).saturating_sub(self.waste),
        };
        let largest = (size + affordable).next_multiple_of(self.page);
        let mut fitting = self.idle.range((size, 0)..=(largest, usize::MAX));
        let found = *fitting.find(|(_, index)| self.entry(*index).start & (alignment - 1) == 0)?;
        self.idle.remove(&found);
        Some((found.1, self.entry(found.1).start))
    }

    fn occupy(&mut self, chunk: usize, pointer: u64, size: u64) -> Block {
        let entry = self.entry_mut(chunk);
        entry.blocks += 1;
        if entry.blocks == 1 {
            self.cached -= self.entry(chunk).size;
        }
        self.count_live(Block {
            chunk,
            pointer,
            size,
        })
    }

    fn waste_of(&self, block: &Block) -> u64 {
        let entry = self.entry(block.chunk);
        entry.slab.as_ref().map_or(entry.size - block.size, |_| 0)
    }

    fn count_live(&mut self, block: Block) -> Block {
        self.live += block.size;
        self.waste += self.waste_of(&block);
        self.peak = self.peak.max(self.live);
        block
    }

    fn count_freed(&mut self, block: &Block) {
        self.live -= block.size;
        self.waste -= self.waste_of(block);
    }

    /// A block that `stream` has freed, and that only its earlier work may still use.
    pub fn take_pending(
        &mut self,
        stream: u64,
        size: u64,
        alignment: u64,
        search: PendingSearch,
    ) -> Option<Block> {
        let frees = self.pending.get(&Some(stream))?;
        let largest = if search == PendingSearch::AnySize {
            u64::MAX
        } else {
            with_slack(size).max(TIERS[0].0)
        };
        let fits = |pending: &PendingFree<F>| {
            let block = &pending.block;
            let room = self.entry(block.chunk).room(block);
            size <= room
                && (room <= largest || block.size == size)
                && block.pointer & (alignment - 1) == 0
        };
        let searched = if search == PendingSearch::Recent {
            RECENT
        } else {
            usize::MAX
        };
        let latest_first = frees.iter().enumerate().rev();
        let (at, _) = latest_first.take(searched).find(|(_, free)| fits(free))?;
        let block = self.pending.get_mut(&Some(stream))?.remove(at)?.block;
        Some(self.count_live(Block { size, ..block }))
    }

    /// Frees a block that nothing uses.
    pub fn put(&mut self, block: Block) {
        self.count_freed(&block);
        self.vacate(block);
    }

    /// Frees a block once `fence` has passed. Until then, only `stream` can have it again.
    pub fn put_after(&mut self, block: Block, fence: F, stream: Option<u64>) {
        self.count_freed(&block);
        self.pending
            .entry(stream)
            .or_default()
            .push_back(PendingFree { fence, block });
    }

    fn vacate(&mut self, block: Block) {
        self.clock += 1;
        let clock = self.clock;
        let entry = self.entry_mut(block.chunk);
        entry.blocks -= 1;
        entry.idle_since = clock;
        let (size, is_empty) = (entry.size, entry.blocks == 0);
        match &mut entry.slab {
            Some(slab) => {
                let granule = (block.pointer - entry.start) >> TIERS[slab.tier].0.trailing_zeros();
                let allocation = slab.allocations[granule as usize].take();
                slab.allocator
                    .free(allocation.expect("a block is freed once"));
            }
            None => drop(self.idle.insert((size, block.chunk))),
        }
        if is_empty {
            self.cached += size;
        }
    }

    /// Completes the frees whose fences have passed. Those of a stream mostly pass in order, so
    /// unless it is `thorough`, it stops at the first that has not.
    pub fn reclaim(&mut self, thorough: bool) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|_, frees| {
            while let Some(first) = frees.front().filter(|first| first.fence.is_done()) {
                self.vacate(first.block);
                frees.pop_front();
            }
            if thorough {
                frees.retain(|later| {
                    let passed = later.fence.is_done();
                    if passed {
                        self.vacate(later.block);
                    }
                    !passed
                });
            }
            !frees.is_empty()
        });
        self.pending = pending;
    }

    pub fn fences(&self) -> impl Iterator<Item = &F> {
        self.pending
            .values()
            .flatten()
            .map(|pending| &pending.fence)
    }

    /// The chunk to add when `take` finds nothing. Each slab doubles its tier, so there are few.
    pub fn plan(&self, size: u64, alignment: u64) -> ChunkPlan {
        let slab = classify(size, alignment).and_then(|(tier, granules)| {
            let (granule, first, largest) = TIERS[tier];
            let held: u64 = self.tiers[tier]
                .slabs
                .iter()
                .map(|&slab| self.entry(slab).size)
                .sum();
            let size = held.clamp(first, largest).min(self.max_slab);
            let (alignment, tier) = (granule, Some(tier));
            (size >= 2 * granules * granule).then_some(ChunkPlan {
                size,
                alignment,
                tier,
            })
        });
        slab.unwrap_or(self.exact_plan(size, alignment))
    }

    /// A chunk for this block alone.
    pub fn exact_plan(&self, size: u64, alignment: u64) -> ChunkPlan {
        ChunkPlan {
            size: size.next_multiple_of(self.page),
            alignment,
            tier: None,
        }
    }

    /// Adds the chunk that `make` builds from its index, and takes the block that it was for.
    pub fn grow(
        &mut self,
        plan: ChunkPlan,
        start: u64,
        size: u64,
        alignment: u64,
        make: impl FnOnce(usize) -> C,
    ) -> Block {
        let index = self
            .entries
            .iter()
            .position(Option::is_none)
            .unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            });
        let slab = plan.tier.map(|tier| {
            self.tiers[tier].slabs.push(index);
            let granules = (plan.size / TIERS[tier].0) as u32;
            Slab {
                tier,
                allocator: Allocator::with_max_allocs(granules, granules + 2),
                allocations: vec![None; granules as usize],
            }
        });
        let entry = self.entries[index].insert(PoolChunk {
            chunk: make(index),
            start,
            size: plan.size,
            slab,
            blocks: 0,
            idle_since: 0,
        });
        let pointer = match classify(size, alignment).filter(|_| plan.tier.is_some()) {
            Some((_, granules)) => entry.cut(granules, alignment).expect("a new slab has room"),
            None => start,
        };
        self.reserved += plan.size;
        self.cached += plan.size;
        self.occupy(index, pointer, size)
    }

    /// Gives up the cached chunks that would take the pool, once grown, too far above its peak.
    pub fn release_for(&mut self, plan: ChunkPlan, size: u64) -> Vec<C> {
        let allowed = with_slack(self.peak.max(self.live + size)) + MAX_SLAB / 2;
        let excess = (self.reserved + plan.size).saturating_sub(allowed);
        self.release(self.cached.saturating_sub(excess))
    }

    /// Gives up cached chunks, longest idle first, until at most `keep` bytes of them are left.
    pub fn release(&mut self, keep: u64) -> Vec<C> {
        if self.cached <= keep {
            return Vec::new();
        }
        let entries = self.entries.iter().enumerate();
        let mut empty: Vec<_> = entries
            .filter_map(|(index, entry)| {
                Some((entry.as_ref().filter(|e| e.blocks == 0)?.idle_since, index))
            })
            .collect();
        empty.sort_unstable();
        let mut released = Vec::new();
        for (_, index) in empty {
            let Some(entry) = self.entries[index].take_if(|_| self.cached > keep) else {
                break;
            };
            if let Some(slab) = &entry.slab {
                let tier = &mut self.tiers[slab.tier];
                tier.slabs.retain(|&slab| slab != index);
                tier.cursor = 0;
            }
            self.idle.remove(&(entry.size, index));
            self.cached -= entry.size;
            self.reserved -= entry.size;
            released.push(entry.chunk);
        }
        released
    }

    pub fn reset_peak(&mut self) {
        self.peak = self.live;
    }
}

impl<C> PoolChunk<C> {
    /// Cuts a block from a slab, and gives its pointer.
    fn cut(&mut self, granules: u64, alignment: u64) -> Option<u64> {
        let slab = self.slab.as_mut()?;
        let shift = TIERS[slab.tier].0.trailing_zeros();
        // The allocator rounds a request up to a size bin and a hole down, so a freed block can
        // serve the same request again only if it has a bin's exact size.
        let allocation = slab
            .allocator
            .allocate(min_allocator_size(granules as u32))?;
        let unaligned = self.start + (u64::from(allocation.offset) << shift);
        let pointer = (unaligned + alignment - 1) & !(alignment - 1);
        slab.allocations[((pointer - self.start) >> shift) as usize] = Some(allocation);
        Some(pointer)
    }

    /// The bytes from a block's pointer on that belong to it.
    fn room(&self, block: &Block) -> u64 {
        let Some(slab) = &self.slab else {
            return self.size;
        };
        let shift = TIERS[slab.tier].0.trailing_zeros();
        let offset = block.pointer - self.start;
        slab.allocations[(offset >> shift) as usize].map_or(0, |allocation| {
            let granules = u64::from(allocation.offset)
                + u64::from(slab.allocator.allocation_size(allocation));
            (granules << shift) - offset
        })
    }
}
