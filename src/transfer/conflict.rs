//! Splits a run of copies into waves, within which none touches what another writes. Pure.

use std::ops::Range;

use rangemap::RangeSet;

/// What a copy writes and reads, as ranges of keys.
pub trait Accesses {
    fn written(&self) -> Range<u64>;
    fn read(&self) -> Option<Range<u64>>;
}

/// The waves, in order. Each is as long as it can be.
pub fn waves<T: Accesses>(copies: &[T]) -> impl Iterator<Item = &[T]> {
    let is_one_wave = copies.len() == 1 || are_independent(copies);
    let mut rest = copies;
    std::iter::from_fn(move || {
        let length = if is_one_wave {
            rest.len()
        } else {
            first_wave(rest)
        };
        rest.split_off(..length).filter(|wave| !wave.is_empty())
    })
}

/// The usual case, which sorting decides far quicker than `first_wave` would.
fn are_independent<T: Accesses>(copies: &[T]) -> bool {
    let mut writes: Vec<_> = copies.iter().map(T::written).collect();
    writes.sort_unstable_by_key(|write| write.start);
    let (Some(first), Some(last)) = (writes.first(), writes.last()) else {
        return true;
    };
    let is_written = |read: Range<u64>| {
        read.start < last.end
            && first.start < read.end
            && writes[writes.partition_point(|write| write.end <= read.start)].start < read.end
    };
    writes.windows(2).all(|pair| pair[0].end <= pair[1].start)
        && !copies.iter().filter_map(T::read).any(is_written)
}

fn first_wave<T: Accesses>(copies: &[T]) -> usize {
    let (mut writes, mut reads) = (RangeSet::new(), RangeSet::new());
    let conflicts = |copy: &T| {
        let (written, read) = (copy.written(), copy.read());
        let found = writes.overlaps(&written)
            || reads.overlaps(&written)
            || read.as_ref().is_some_and(|read| writes.overlaps(read));
        writes.insert(written);
        reads.extend(read);
        found
    };
    copies.iter().position(conflicts).unwrap_or(copies.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// The destination, the source and the size.
    type Copy = (u64, Option<u64>, u64);

    impl Accesses for Copy {
        fn written(&self) -> Range<u64> {
            self.0..self.0 + self.2
        }

        fn read(&self) -> Option<Range<u64>> {
            self.1.map(|start| start..start + self.2)
        }
    }

    fn conflict(a: &Copy, b: &Copy) -> bool {
        let writes_to = |a: &Copy, b: &Copy| {
            b.written()
                .chain(b.read().unwrap_or(0..0))
                .any(|byte| a.written().contains(&byte))
        };
        writes_to(a, b) || writes_to(b, a)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]
        #[test]
        fn waves_end_exactly_at_conflicts(
            copies in prop::collection::vec((0..100_u64, prop::option::of(0..100_u64), 1..8_u64), 0..10)
        ) {
            let waves: Vec<_> = waves(&copies).collect();
            prop_assert_eq!(&waves.concat(), &copies);
            for wave in &waves {
                prop_assert!((0..wave.len()).all(|i| (0..i).all(|j| !conflict(&wave[i], &wave[j]))));
            }
            for pair in waves.windows(2) {
                prop_assert!(pair[0].iter().any(|earlier| conflict(earlier, &pair[1][0])));
            }
        }
    }
}
