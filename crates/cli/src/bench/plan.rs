//! Which bytes a piece of work copies where. Plans are seeded, so every side gets the same one.

use vkferry_client::Rng;

/// One copy, as offsets into its destination and its source.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub dst: usize,
    pub src: usize,
    pub size: usize,
}

/// Copies whose destinations do not overlap, all within `span` bytes on each side.
pub struct Plan {
    pub pieces: Vec<Piece>,
    pub span: usize,
}

impl Plan {
    /// The room that [`Plan::ragged`] gives each copy.
    pub const RAGGED_SLOT: usize = 8192 + 256;

    pub fn whole(size: usize) -> Self {
        Self::in_slots(1, size, |_| (0, 0, size))
    }

    /// Copies in random order on both sides, with gaps so that no two can be merged.
    pub fn scattered(count: usize, size: usize) -> Self {
        Self::in_slots(count, 2 * size, |_| (0, 0, size))
    }

    /// As [`Plan::scattered`], of 1 to 8,191 bytes at odd offsets.
    pub fn ragged(count: usize) -> Self {
        Self::in_slots(count, Self::RAGGED_SLOT, |rng| {
            (rng.below(256) | 1, rng.below(256) | 1, rng.between(1, 8191))
        })
    }

    /// `place` gives a copy's offsets in its destination slot and its source slot, and its size.
    fn in_slots(
        count: usize,
        slot: usize,
        place: impl Fn(&mut Rng) -> (usize, usize, usize),
    ) -> Self {
        let mut rng = Rng::new(2);
        let (dst_slots, src_slots) = (shuffled(count, &mut rng), shuffled(count, &mut rng));
        let pieces = dst_slots.iter().zip(src_slots).map(|(dst_slot, src_slot)| {
            let (dst, src, size) = place(&mut rng);
            Piece {
                dst: dst_slot * slot + dst,
                src: src_slot * slot + src,
                size,
            }
        });
        Self {
            pieces: pieces.collect(),
            span: count * slot,
        }
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.size).sum()
    }
}

pub fn shuffled(count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    for last in (1..count).rev() {
        order.swap(last, rng.below(last + 1));
    }
    order
}

/// A number in `low..=high`. With a `skew` of 1 each octave is as likely; more favours the low ones.
pub fn skewed(rng: &mut Rng, low: usize, high: usize, skew: i32) -> usize {
    let uniform = rng.next_u64() as f64 / u64::MAX as f64;
    (low as f64 * (high as f64 / low as f64).powf(uniform.powi(skew))) as usize
}
