//! Finding out which frees would make room for a request, before any of them is waited for or
//! forced.

use std::collections::HashMap;

use rangemap::RangeSet;

use super::{Block, Pool, aligned_run};

/// What a refused request lacks.
#[derive(Clone, Copy)]
pub struct Shortfall {
    /// The bytes of whole chunks that would have to go back to the driver.
    pub bytes: u64,
    /// The size and alignment of a piece of a slab that would do instead, if one would.
    pub piece: Option<(u64, u64)>,
}

/// What a dry run has freed of one chunk.
#[derive(Default)]
struct FreedParts {
    /// By their indices among the candidates.
    blocks: Vec<usize>,
    /// The granules of the holes that they would leave.
    holes: RangeSet<u32>,
}

impl<C, F> Pool<C, F> {
    /// Frees the candidates in thought, in their order, until the request would fit. It gives the
    /// indices of those that this depends on. Candidates that are no blocks any more do no harm.
    pub fn blocks_to_free(&self, candidates: &[Block], lack: Shortfall) -> Option<Vec<usize>> {
        let mut freed: HashMap<usize, FreedParts> = HashMap::new();
        let (mut released, mut in_released) = (0, Vec::new());
        for (index, block) in candidates.iter().enumerate() {
            let Some(Some(entry)) = self.entries.get(block.chunk) else {
                continue;
            };
            if !(entry.start..entry.start + entry.size).contains(&block.pointer) {
                continue;
            }
            let parts = freed.entry(block.chunk).or_default();
            parts.blocks.push(index);
            if let (Some((_, slab)), Some(run), Some((size, alignment))) =
                (&entry.slab, entry.run_of(block), lack.piece)
            {
                parts.holes.insert(slab.with_holes(&run));
                let hole = parts.holes.get(&run.start).expect("it was just inserted");
                if aligned_run(entry.start, entry.shift(), hole, size, alignment).is_some() {
                    let is_in_hole =
                        |&index: &usize| hole.contains(&entry.granule_of(&candidates[index]));
                    return Some(parts.blocks.iter().copied().filter(is_in_hole).collect());
                }
            }
            if parts.blocks.len() == entry.blocks as usize {
                released += entry.size;
                in_released.extend(&parts.blocks);
                if released >= lack.bytes {
                    return Some(in_released);
                }
            }
        }
        None
    }
}
