//! Which parts of a chunk are live allocations. It answers in constant time, without a lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The live allocations of one chunk, by their offsets. A slab's are counted in granules, the unit
/// in which its blocks are cut. Each has a *record*: twice its size, and 1 if it is stream-ordered.
pub enum Occupancy {
    /// The record of the one allocation, or 0.
    Whole(AtomicU64),
    Slab {
        shift: u32,
        /// A bit for each granule at which an allocation starts.
        starts: Box<[AtomicU64]>,
        /// A bit for each word of `starts`. It is set where a live allocation starts, and clear
        /// where one covers the whole word; elsewhere it means nothing.
        summary: Box<[AtomicU64]>,
        /// By the granule at which an allocation starts.
        records: Box<[AtomicU32]>,
    },
}

fn zeros<T: Default>(count: u64) -> Box<[T]> {
    (0..count).map(|_| T::default()).collect()
}

/// The last bit that is set in a bitmap, up to this one.
#[inline(always)]
fn last_set(bitmap: &[AtomicU64], bit: usize) -> Option<usize> {
    let mut word = bit / 64;
    let mut bits = bitmap[word].load(Acquire) & (u64::MAX >> (63 - bit % 64));
    while bits == 0 {
        word = word.checked_sub(1)?;
        bits = bitmap[word].load(Acquire);
    }
    Some(word * 64 + bits.ilog2() as usize)
}

/// Sets the bit of word `first`, and clears those after it and before `end`.
#[inline]
fn summarise(summary: &[AtomicU64], first: usize, end: usize) {
    if summary[first / 64].load(Acquire) >> (first % 64) & 1 == 0 {
        summary[first / 64].fetch_or(1 << (first % 64), AcqRel);
    }
    let mut word = first + 1;
    while word < end {
        let count = (end - word).min(64 - word % 64);
        let bits = u64::MAX >> (64 - count) << (word % 64);
        if summary[word / 64].load(Acquire) & bits != 0 {
            summary[word / 64].fetch_and(!bits, AcqRel);
        }
        word += count;
    }
}

impl Occupancy {
    pub fn new(size: u64, granule: Option<u64>) -> Self {
        let Some(granule) = granule else {
            return Self::Whole(AtomicU64::new(0));
        };
        let granules = size.div_ceil(granule);
        Self::Slab {
            shift: granule.trailing_zeros(),
            starts: zeros(granules.div_ceil(64)),
            summary: zeros(granules.div_ceil(64 * 64)),
            records: zeros(granules),
        }
    }

    #[inline]
    pub fn insert(&self, offset: u64, size: u64, is_stream_ordered: bool) {
        let record = size << 1 | u64::from(is_stream_ordered);
        match self {
            Self::Whole(whole) => whole.store(record, Release),
            Self::Slab {
                shift,
                starts,
                summary,
                records,
            } => {
                let granule = (offset >> shift) as usize;
                let last = ((offset + size - 1) >> shift) as usize;
                records[granule].store(record as u32, Release);
                summarise(summary, granule / 64, last / 64);
                starts[granule / 64].fetch_or(1 << (granule % 64), AcqRel);
            }
        }
    }

    /// Gives the size of the allocation that started at `offset`, and whether it was
    /// stream-ordered. Of two racing calls, one gets it.
    #[inline]
    pub fn remove(&self, offset: u64) -> Option<(u64, bool)> {
        let record = match self {
            Self::Whole(whole) if offset == 0 => whole.swap(0, AcqRel),
            Self::Slab {
                shift,
                starts,
                records,
                ..
            } if offset.trailing_zeros() >= *shift => {
                let granule = (offset >> shift) as usize;
                let bit = 1 << (granule % 64);
                let was_live = starts[granule / 64].fetch_and(!bit, AcqRel) & bit != 0;
                was_live.then(|| records[granule].load(Acquire))?.into()
            }
            _ => 0,
        };
        (record != 0).then_some((record >> 1, record & 1 != 0))
    }

    /// The offset and size of the allocation that holds the byte at `offset`.
    #[inline(always)]
    pub fn find(&self, offset: u64) -> Option<(u64, u64)> {
        let (start, record) = match self {
            Self::Whole(whole) => (0, whole.load(Acquire)),
            Self::Slab {
                shift,
                starts,
                summary,
                records,
            } => {
                let granule = (offset >> shift) as usize;
                let mut word = granule / 64;
                let mut bits = starts[word].load(Acquire) & (u64::MAX >> (63 - granule % 64));
                if bits == 0 {
                    word = last_set(summary, word.checked_sub(1)?)?;
                    bits = starts[word].load(Acquire);
                }
                let start = word * 64 + bits.checked_ilog2()? as usize;
                ((start as u64) << shift, records[start].load(Acquire).into())
            }
        };
        (offset - start < record >> 1).then_some((start, record >> 1))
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

    const GRANULE: u64 = 2;
    const SIZE: u64 = 9000 * GRANULE;

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn every_byte_is_found_as_in_a_list(
            steps in prop::collection::vec((0..SIZE / GRANULE, (0..14_u32).prop_flat_map(|bits| 1_u64..2 << bits), any::<bool>()), 1..40)
        ) {
            let occupancy = Occupancy::new(SIZE, Some(GRANULE));
            let mut live: Vec<(u64, u64)> = Vec::new();
            for (granule, size, frees) in steps {
                let offset = granule * GRANULE;
                if frees && !live.is_empty() {
                    let (start, size) = live.swap_remove(granule as usize % live.len());
                    prop_assert_eq!(occupancy.remove(start + 1), None);
                    prop_assert_eq!(occupancy.remove(start), Some((size, size % 2 == 0)));
                    prop_assert_eq!(occupancy.remove(start), None);
                } else if offset + size <= SIZE && live.iter().all(|&(s, n)| s + n <= offset || offset + size <= s) {
                    occupancy.insert(offset, size, size % 2 == 0);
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
