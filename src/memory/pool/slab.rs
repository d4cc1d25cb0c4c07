//! Cutting blocks from slabs, best fit first. Sizes and offsets are in granules. Nothing is rounded
//! beyond a granule, so equal blocks fill a slab and a freed block serves its size again.

use std::collections::BTreeSet;
use std::ops::Range;

/// Each power of two of sizes has this many bins.
const BINS_PER_DOUBLING: u32 = 4;
/// The most granules of a slab.
pub(super) const MAX_GRANULES: u32 = 1 << 15;
const IS_HOLE: u32 = 1 << 31;

/// A free run of a slab. They are ordered by size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hole(u64);

/// The holes of some slabs. Most bins have few, which makes them quicker than one set.
pub(super) struct Holes {
    bins: [BTreeSet<Hole>; 64],
    /// A bit for each bin that is not empty.
    filled: u64,
}

/// The runs of one slab, each a block or a hole. No two holes are neighbours.
pub(super) struct Slab {
    /// Its chunk's index in the pool.
    chunk: usize,
    /// A run's first and last granule have its size, and `IS_HOLE` if it is one. The rest have 0.
    tags: Box<[u32]>,
}

impl Hole {
    fn new(chunk: usize, run: &Range<u32>) -> Self {
        Self((run.len() as u64) << 48 | (chunk as u64) << 16 | u64::from(run.start))
    }

    pub fn size(self) -> u32 {
        (self.0 >> 48) as u32
    }

    pub fn chunk(self) -> usize {
        (self.0 >> 16) as u32 as usize
    }

    pub fn run(self) -> Range<u32> {
        let start = u32::from(self.0 as u16);
        start..start + self.size()
    }
}

fn bin_of(size: u32) -> u32 {
    let doublings = size.ilog2();
    doublings * BINS_PER_DOUBLING + ((size * BINS_PER_DOUBLING) >> doublings) % BINS_PER_DOUBLING
}

impl Default for Holes {
    fn default() -> Self {
        Self {
            bins: [const { BTreeSet::new() }; 64],
            filled: 0,
        }
    }
}

impl Holes {
    fn insert(&mut self, hole: Hole) {
        let bin = bin_of(hole.size());
        self.bins[bin as usize].insert(hole);
        self.filled |= 1 << bin;
    }

    fn remove(&mut self, hole: Hole) {
        let bin = bin_of(hole.size());
        self.bins[bin as usize].remove(&hole);
        self.filled &= !(u64::from(self.bins[bin as usize].is_empty()) << bin);
    }

    /// The smallest hole of at least `size` granules.
    pub fn smallest(&self, size: u64) -> Option<Hole> {
        let size = u32::try_from(size)
            .ok()
            .filter(|&size| size <= MAX_GRANULES)?;
        self.first_from(Hole::new(0, &(0..size)))
    }

    /// The next hole in the order of sizes.
    pub fn after(&self, hole: Hole) -> Option<Hole> {
        self.first_from(Hole(hole.0 + 1))
    }

    fn first_from(&self, least: Hole) -> Option<Hole> {
        let bin = bin_of(least.size());
        let in_bin = (self.filled >> bin & 1 != 0)
            .then(|| self.bins[bin as usize].range(least..).next())
            .flatten();
        let later = || {
            let bin = (self.filled & (!1 << bin)).trailing_zeros();
            self.bins.get(bin as usize)?.first()
        };
        in_bin.or_else(later).copied()
    }

    pub fn largest(&self) -> Option<Hole> {
        let bin = self.filled.checked_ilog2()?;
        self.bins[bin as usize].last().copied()
    }
}

impl Slab {
    /// A slab that is one hole, and that hole.
    pub fn new(chunk: usize, granules: u32, holes: &mut Holes) -> (Self, Hole) {
        assert!(granules <= MAX_GRANULES, "a slab has too many granules");
        let tags = vec![0; granules as usize].into();
        let mut slab = Self { chunk, tags };
        slab.add_hole(0..granules, holes);
        (slab, Hole::new(chunk, &(0..granules)))
    }

    /// For a slab without a block.
    pub fn remove(&self, holes: &mut Holes) {
        holes.remove(Hole::new(self.chunk, &(0..self.tags.len() as u32)));
    }

    fn tag(&mut self, run: &Range<u32>, tag: u32) {
        self.tags[run.start as usize] = tag;
        self.tags[run.end as usize - 1] = tag;
    }

    fn add_hole(&mut self, run: Range<u32>, holes: &mut Holes) {
        if !run.is_empty() {
            self.tag(&run, run.len() as u32 | IS_HOLE);
            holes.insert(Hole::new(self.chunk, &run));
        }
    }

    /// Makes a part of a hole a block.
    pub fn cut(&mut self, hole: Hole, block: Range<u32>, holes: &mut Holes) {
        holes.remove(hole);
        self.add_hole(hole.run().start..block.start, holes);
        self.add_hole(block.end..hole.run().end, holes);
        self.tag(&block, block.len() as u32);
    }

    /// The block that starts at a granule, if one does.
    pub fn block_at(&self, start: u32) -> Option<Range<u32>> {
        let size = *self.tags.get(start as usize)?;
        let is_block = (1..IS_HOLE).contains(&size)
            && self.tags.get((start + size - 1) as usize) == Some(&size);
        is_block.then_some(start..start + size)
    }

    /// The hole that freeing a block would leave.
    pub fn with_holes(&self, block: &Range<u32>) -> Range<u32> {
        let hole_at = |granule: u32| {
            let tag = self.tags.get(granule as usize);
            tag.map_or(0, |tag| tag.saturating_sub(IS_HOLE))
        };
        block.start - hole_at(block.start.wrapping_sub(1))..block.end + hole_at(block.end)
    }

    pub fn free(&mut self, block: Range<u32>, holes: &mut Holes) {
        let merged = self.with_holes(&block);
        for neighbour in [merged.start..block.start, block.end..merged.end] {
            if !neighbour.is_empty() {
                self.tag(&neighbour, 0);
                holes.remove(Hole::new(self.chunk, &neighbour));
            }
        }
        self.tag(&block, 0);
        self.add_hole(merged, holes);
    }
}
