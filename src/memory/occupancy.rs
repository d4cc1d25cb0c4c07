//! Which parts of a chunk are live allocations. It answers in constant time, without a lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// No allocation in a slab is longer than this many granules.
pub(crate) const MAX_GRANULES: u64 = 256;

/// The live allocations of one chunk, by their offsets. A slab's are counted in granules, the unit
/// in which its blocks are cut.
pub enum Occupancy {
    /// The size of the one allocation, or 0.
    Whole(AtomicU64),
    Slab {
        shift: u32,
        /// A bit for each granule at which an allocation starts.
        starts: Box<[AtomicU64]>,
        /// The size of that allocation.
        sizes: Box<[AtomicU32]>,
    },
}

impl Occupancy {
    pub fn new(size: u64, granule: Option<u64>) -> Self {
        let Some(granule) = granule else {
            return Self::Whole(AtomicU64::new(0));
        };
        let granules = size.div_ceil(granule);
        Self::Slab {
            shift: granule.trailing_zeros(),
            starts: (0..granules.div_ceil(64))
                .map(|_| AtomicU64::new(0))
                .collect(),
            sizes: (0..granules).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    #[inline]
    pub fn insert(&self, offset: u64, size: u64) {
        match self {
            Self::Whole(whole) => whole.store(size, Release),
            Self::Slab {
                shift,
                starts,
                sizes,
            } => {
                let granule = (offset >> shift) as usize;
                sizes[granule].store(size as u32, Release);
                starts[granule / 64].fetch_or(1 << (granule % 64), AcqRel);
            }
        }
    }

    /// Gives the size of the allocation that started at `offset`. Of two racing calls, one gets it.
    #[inline]
    pub fn remove(&self, offset: u64) -> Option<u64> {
        match self {
            Self::Whole(whole) if offset == 0 => {
                Some(whole.swap(0, AcqRel)).filter(|&size| size > 0)
            }
            Self::Slab {
                shift,
                starts,
                sizes,
            } if offset.trailing_zeros() >= *shift => {
                let granule = (offset >> shift) as usize;
                let bit = 1 << (granule % 64);
                let was_live = starts[granule / 64].fetch_and(!bit, AcqRel) & bit != 0;
                was_live.then(|| sizes[granule].load(Acquire).into())
            }
            _ => None,
        }
    }

    /// The offset and size of the allocation that holds the byte at `offset`.
    #[inline(always)]
    pub fn find(&self, offset: u64) -> Option<(u64, u64)> {
        let (start, size) = match self {
            Self::Whole(whole) => (0, whole.load(Acquire)),
            Self::Slab {
                shift,
                starts,
                sizes,
            } => {
                let granule = (offset >> shift) as usize;
                let first_word = granule.saturating_sub(MAX_GRANULES as usize) / 64;
                let mut word = granule / 64;
                let mut bits = starts[word].load(Acquire) & (u64::MAX >> (63 - granule % 64));
                while bits == 0 && word > first_word {
                    word -= 1;
                    bits = starts[word].load(Acquire);
                }
                let start = word * 64 + bits.checked_ilog2()? as usize;
                ((start as u64) << shift, sizes[start].load(Acquire).into())
            }
        };
        (offset - start < size).then_some((start, size))
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Whole(whole) => u64::from(whole.load(Acquire) > 0),
            Self::Slab { starts, .. } => starts
                .iter()
                .map(|word| u64::from(word.load(Acquire).count_ones()))
                .sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const GRANULE: u64 = 4;
    const SIZE: u64 = 1000 * GRANULE;

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn every_byte_is_found_as_in_a_list(
            steps in prop::collection::vec((0..SIZE / GRANULE, 1..=MAX_GRANULES * GRANULE, any::<bool>()), 1..40)
        ) {
            let occupancy = Occupancy::new(SIZE, Some(GRANULE));
            let mut live: Vec<(u64, u64)> = Vec::new();
            for (granule, size, frees) in steps {
                let offset = granule * GRANULE;
                if frees && !live.is_empty() {
                    let (start, size) = live.swap_remove(granule as usize % live.len());
                    prop_assert_eq!(occupancy.remove(start + 1), None);
                    prop_assert_eq!(occupancy.remove(start), Some(size));
                    prop_assert_eq!(occupancy.remove(start), None);
                } else if offset + size <= SIZE && live.iter().all(|&(s, n)| s + n <= offset || offset + size <= s) {
                    occupancy.insert(offset, size);
                    live.push((offset, size));
                }
            }
            prop_assert_eq!(occupancy.count(), live.len() as u64);
            for offset in 0..SIZE {
                let expected = live.iter().copied().find(|&(s, n)| (s..s + n).contains(&offset));
                prop_assert_eq!(occupancy.find(offset), expected);
            }
        }
    }
}
