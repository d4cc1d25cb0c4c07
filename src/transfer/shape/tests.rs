use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn offsets(volume: Volume, pitch: Pitch) -> Vec<u64> {
    volume
        .rows(pitch)
        .flat_map(|row| row..row + volume.width)
        .collect()
}

fn volume() -> impl Strategy<Value = Volume> {
    (1..6_usize, 1..5_usize, 1..4_usize)
        .prop_map(|(width, height, depth)| Volume::new(width, height, depth))
}

/// A pointer, and the gaps after rows and slices, which are often 0.
fn layout() -> impl Strategy<Value = (u64, u64, u64)> {
    let gap = || prop_oneof![Just(0), 0..8_u64];
    (0..30_u64, gap(), gap())
}

fn place(volume: Volume, (pointer, row_gap, slice_gap): (u64, u64, u64)) -> Pitched {
    let row = volume.width + row_gap;
    let slice = row * volume.height + slice_gap;
    Pitched::new(pointer, row as usize, slice as usize, volume, "side").unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn simplifying_keeps_every_byte_in_order(volume in volume(), a in layout(), b in layout()) {
        let (a, b) = (place(volume, a).pitch, place(volume, b).pitch);
        let (mut new_a, mut new_b) = (a, b);
        let simple = volume.simplified(&mut [&mut new_a, &mut new_b]);
        prop_assert_eq!(offsets(simple, new_a), offsets(volume, a));
        prop_assert_eq!(offsets(simple, new_b), offsets(volume, b));
        let is_dense = |pitch| volume.extent(pitch) == volume.bytes();
        prop_assert_eq!(simple.is_linear(), is_dense(a) && is_dense(b));
    }

    #[test]
    fn pieces_hold_every_byte_once(volume in volume(), side in layout(), max_bytes in 2..40_u64) {
        let pitch = place(volume, side).pitch;
        let mut seen = Vec::new();
        let pieces = Pieces::new(volume, max_bytes, 2);
        for piece in (0..pieces.count()).map(|index| pieces.get(index)) {
            prop_assert!(piece.volume.bytes() <= max_bytes && piece.origin[0] % 2 == 0);
            seen.extend(offsets(piece.volume, pitch).iter().map(|offset| offset + piece.offset(pitch)));
        }
        prop_assert_eq!(seen, offsets(volume, pitch));
    }

    #[test]
    fn overlap_is_exact(volume in volume(), a in layout(), b in layout()) {
        let (a, b) = (place(volume, a), place(volume, b));
        let bytes = |side: Pitched| offsets(volume, side.pitch).into_iter().map(move |offset| side.pointer + offset);
        prop_assert_eq!(volume.overlaps(a, b), bytes(a).any(|byte| bytes(b).any(|other| other == byte)));
        prop_assert_eq!(volume.coincides(a, b), bytes(a).eq(bytes(b)));
    }
}
