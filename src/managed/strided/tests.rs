use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

const SIZE: u64 = 6000;

fn region(pointer: u64, [width, height, depth]: [u64; 3], row: u64, slice: u64) -> Region {
    let pitch = Pitch { row, slice };
    Region::pitched(
        Pitched { pointer, pitch },
        Volume {
            width,
            height,
            depth,
        },
    )
}

/// A region, and its addresses in order.
fn any_region() -> impl Strategy<Value = (Region, Vec<u64>)> {
    let pitches = prop::sample::select(vec![4, 6, 8, 9, 16]);
    (
        0..300_u64,
        1..=16_u64,
        1..20_u64,
        1..14_u64,
        pitches,
        0..3_u64,
    )
        .prop_map(|(pointer, width, height, depth, row, gap)| {
            let (width, slice) = (
                width.min(row),
                (height - 1) * row + width.min(row) + gap * gap * row + gap,
            );
            let volume = Volume {
                width,
                height,
                depth,
            };
            let rows = volume.rows(Pitch { row, slice });
            let addresses = rows.flat_map(|start| pointer + start..pointer + start + width);
            (
                region(pointer, [width, height, depth], row, slice),
                addresses.collect(),
            )
        })
}

fn addresses(region: &Region) -> Vec<u64> {
    let mut all: Vec<_> = region.rows().flatten().collect();
    all.sort_unstable();
    all
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn a_map_has_the_values_of_an_array(steps in prop::collection::vec((any_region(), 0..3_u8, 0..3_u8, 0..SIZE), 1..12)) {
        let (mut map, mut model) = (StridedMap::new(0..SIZE, 0), vec![0; SIZE as usize]);
        for ((region, listed), old, new, from) in steps {
            prop_assert_eq!(&addresses(&region), &listed);
            let mut seen = [false; 3];
            map.for_each(&region, |&value| seen[value as usize] = true);
            prop_assert_eq!(seen, [0, 1, 2].map(|value| listed.iter().any(|&at| model[at as usize] == value)));

            prop_assert_eq!(map.has(&region, &old), seen[old as usize]);

            let part = map.select(&region, |&value| value != old);
            let expected: Vec<_> = listed.into_iter().filter(|&at| model[at as usize] != old).collect();
            prop_assert_eq!(part.is_empty(), expected.is_empty());
            prop_assert_eq!(&addresses(&part), &expected);
            let bytes: u64 = part.volumes(&(0..from)).iter().map(|(_, volume)| volume.bytes()).sum();
            prop_assert_eq!(bytes as usize, expected.partition_point(|&at| at < from));

            map.set(&part, new);
            expected.iter().for_each(|&at| model[at as usize] = new);
            prop_assert_eq!(map.find(&(from..SIZE), &new), (from..SIZE).find(|&at| model[at as usize] == new));
        }
        for value in 0..3 {
            let expected: Vec<_> = (0..SIZE).filter(|&at| model[at as usize] == value).collect();
            prop_assert_eq!(addresses(&map.select(&Region::linear(0..SIZE), |&known| known == value)), expected);
        }
    }
}

#[test]
fn rows_cost_the_same_however_many_they_are() {
    let (all, mut map) = (
        Region::linear(0..1 << 50),
        StridedMap::new(0..1 << 50, false),
    );
    map.set(
        &region(5, [200, 1 << 20, 1 << 20], 256, (256 << 20) + 100),
        true,
    );
    map.set(&region(1 << 49, [8, 1 << 30, 1], 24, 0), true);
    map.set(&region(1 << 49, [8, 1 << 29, 1], 40, 0), true);
    assert!(map.run_count() <= 6, "{} runs", map.run_count());
    let gaps = map.select(&all, |is_set| !is_set);
    assert!(gaps.volumes(&all.bounds()).len() < 100);
    map.set(&gaps, true);
    assert_eq!(map.run_count(), 1);
}

#[test]
fn tiles_and_rows_that_cover_a_range_leave_one_run() {
    let mut map = StridedMap::new(0..1 << 16, false);
    for (x, y) in (0..16).flat_map(|y| (0..16).map(move |x| (x, y))) {
        map.set(&region(y * 4096 + x * 16, [16, 16, 1], 256, 0), true);
    }
    assert_eq!(map.run_count(), 1);

    map.set(&region(0, [200, 256, 1], 256, 0), false);
    (0..256).for_each(|row| map.set(&Region::linear(row * 256..row * 256 + 200), true));
    assert_eq!(map.run_count(), 1);
}

#[test]
fn a_few_rows_look_at_few_values_among_many_columns() {
    const PITCH: u64 = 4096;
    let (mut map, mut seen) = (StridedMap::new(0..8 * PITCH, 0), 0);
    let column = |index: u64| region(index * 4, [2, 8, 1], PITCH, 0);
    for index in 0..1000 {
        map.set(&column(index), index + 1);
    }
    map.zip(&column(500), |_, _| seen += 1);
    assert_eq!(seen, 8);
    for index in 0..1000 {
        map.for_each(&column(index), |&value| assert_eq!(value, index + 1));
    }
}

#[test]
fn many_long_columns_are_not_a_run_for_each_row() {
    const PITCH: u64 = 4096;
    let mut map = StridedMap::new(0..100 * PITCH, false);
    (0..1000).for_each(|index| map.set(&region(index * 4, [2, 100, 1], PITCH, 0), true));
    assert!(map.run_count() < 5000, "{} runs", map.run_count());
    let set = addresses(&map.select(&Region::linear(0..100 * PITCH), |&is_set| is_set));
    let expected = (0..100 * PITCH).filter(|at| at % PITCH < 4000 && at % 4 < 2);
    assert_eq!(set, expected.collect::<Vec<_>>());
}
