//! Filling and checking large buffers, on every core.

use std::sync::LazyLock;

use anyhow::Result;
use rayon::prelude::*;
use vkferry_client::{Ptr, seeded_bytes};

use super::plan::Plan;
use crate::outcome::same_bytes;

/// A prime, so that no plausible slip of an offset lands on equal bytes.
const PERIOD: usize = 262_139;

/// Two periods of the pattern. It has no zero, which is what a byte that never arrived holds.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let period: Vec<u8> = seeded_bytes(1, PERIOD).iter().map(|&b| b.max(1)).collect();
    period.repeat(2)
});

/// What every source holds at `offset`, for a `size` of up to a period.
pub fn pattern(offset: usize, size: usize) -> &'static [u8] {
    &PATTERN[offset % PERIOD..][..size]
}

/// Host memory that outlives the slice, and that no pending work writes.
pub fn view<'a>(ptr: Ptr, size: usize) -> &'a [u8] {
    // SAFETY: a `Ptr` is trusted, as the client's documentation says.
    unsafe { std::slice::from_raw_parts(ptr.raw().cast(), size) }
}

/// The offsets and sizes of parts of up to a period.
fn parts(size: usize) -> impl ParallelIterator<Item = (usize, usize)> {
    let starts = (0..size).into_par_iter().step_by(PERIOD);
    // Neighbours stay on one thread, so that threads do not queue for the same page fault.
    starts
        .with_min_len(16)
        .map(move |start| (start, PERIOD.min(size - start)))
}

pub fn fill_pattern(ptr: Ptr, size: usize) {
    parts(size).for_each(|(start, size)| (ptr + start).write(pattern(start, size)));
}

pub fn fill_value(ptr: Ptr, value: u8, size: usize) {
    parts(size).for_each(|(start, size)| (ptr + start).fill(value, size));
}

fn check_stretch<'a>(
    base: Ptr,
    offset: usize,
    size: usize,
    expected: impl Fn(usize, usize) -> &'a [u8] + Sync,
) -> Result<()> {
    let check = |(start, size)| {
        let at = offset + start;
        same_bytes(view(base + at, size), expected(start, size), at)
    };
    if size <= PERIOD {
        check((0, size))
    } else {
        parts(size).try_for_each(check)
    }
}

pub fn check_value(ptr: Ptr, value: u8, size: usize) -> Result<()> {
    let expected = vec![value; PERIOD];
    check_stretch(ptr, 0, size, |_, size| &expected[..size])
}

/// Checks a destination that was zero: each piece holds its source, and the rest is still zero.
pub fn check_plan(ptr: Ptr, plan: &Plan) -> Result<()> {
    let zeros = vec![0; PERIOD];
    let gap = |start, end| check_stretch(ptr, start, end - start, |_, size| &zeros[..size]);
    let mut pieces = plan.pieces.clone();
    pieces.par_sort_unstable_by_key(|piece| piece.dst);
    let start_of = |index: usize| pieces.get(index).map_or(plan.span, |piece| piece.dst);
    gap(0, start_of(0))?;
    pieces
        .par_iter()
        .enumerate()
        .try_for_each(|(index, piece)| {
            let source = |start, size| pattern(piece.src + start, size);
            check_stretch(ptr, piece.dst, piece.size, source)?;
            gap(piece.dst + piece.size, start_of(index + 1))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carried_out(plan: &Plan) -> Vec<u8> {
        let (mut source, mut target) = (vec![0; plan.span], vec![0; plan.span]);
        fill_pattern(Ptr::of_mut(&mut source), plan.span);
        for piece in &plan.pieces {
            target[piece.dst..][..piece.size].copy_from_slice(&source[piece.src..][..piece.size]);
        }
        target
    }

    #[test]
    fn one_wrong_byte_is_found_in_a_piece_or_beside_it() {
        for plan in [Plan::ragged(40), Plan::scattered(3, 3 * PERIOD)] {
            let mut target = carried_out(&plan);
            check_plan(Ptr::of(&target), &plan).unwrap();
            let piece = plan.pieces[1];
            let end = piece.dst + piece.size;
            for at in [0, piece.dst, end - 1, end, plan.span - 1] {
                target[at] ^= 1;
                let error = check_plan(Ptr::of(&target), &plan).unwrap_err();
                assert!(error.to_string().starts_with(&format!("byte {at} ")));
                target[at] ^= 1;
            }
        }
    }

    #[test]
    fn a_set_that_stops_short_is_found() {
        let mut bytes = vec![7u8; 2 * PERIOD + 5];
        check_value(Ptr::of(&bytes), 7, bytes.len()).unwrap();
        bytes[2 * PERIOD + 4] = 0;
        assert!(check_value(Ptr::of(&bytes), 7, bytes.len()).is_err());
    }
}
