//! Values for ranges of addresses, in which the rows of a pitched range are one entry. Pure.
//!
//! A `StridedMap` is a sequence of *runs*. A run has one value, or else repeats a *cell*, which is
//! again a sequence of runs. A `Region` is a set of addresses in the same form. Combining the two
//! costs as much as their runs and cells, however often those repeat, or else as much as the
//! region's rows, if that is much less.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use smallvec::{SmallVec, smallvec};

use super::clip;
use crate::reserve;
use crate::transfer::shape::{Pitch, Pitched, Volume};

/// Fewer rows are quicker copied one by one.
const MIN_PITCHED_ROWS: u64 = 8;
/// Finding one row in a map costs about as much as passing this many runs.
const RUNS_PER_ROW: u64 = 4;
/// Going row by row unrolls a periodic run, which takes too much memory with more repetitions.
const MAX_UNROLLED_CELLS: u64 = 64;
/// How many times its size a list of runs may take: it doubles, is copied, and goes into a tree.
const COPIES: usize = 6;

/// The values of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Fill<V> {
    Uniform(V),
    Periodic(Repeat<V>),
}

/// A cell that is repeated without end, both ways.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Repeat<V> {
    /// The first address at which a repetition starts.
    origin: u64,
    /// Its runs, which go from 0 to the period.
    cell: Arc<[Run<V>]>,
}

/// Some consecutive addresses and their values.
type Run<V> = (Range<u64>, Fill<V>);
/// Runs in ascending order.
type Runs<V> = SmallVec<[Run<V>; 1]>;

/// A value for each address of a range. Equal neighbours are one run.
pub struct StridedMap<V> {
    runs: RangeMap<u64, Fill<V>>,
    has_had_cells: bool,
}

/// A set of addresses. Each of its runs has some. Two that differ in their runs are not equal, even
/// if they have the same addresses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region(Runs<bool>);

impl<V> Fill<V> {
    fn period(&self) -> u64 {
        match self {
            Self::Uniform(_) => 1,
            Self::Periodic(repeat) => repeat.period(),
        }
    }

    fn repeats_often(&self, range: &Range<u64>) -> bool {
        let count = (range.end - range.start) / self.period();
        matches!(self, Self::Periodic(_)) && count > MAX_UNROLLED_CELLS
    }

    /// About how many uniform runs there are in `size` addresses.
    fn unrolled_runs(&self, size: u64) -> u64 {
        let Self::Periodic(repeat) = self else {
            return 1;
        };
        let in_cell = repeat
            .cell
            .iter()
            .map(|(run, fill)| fill.unrolled_runs(run.end - run.start));
        in_cell.sum::<u64>() * size.div_ceil(repeat.period())
    }
}

impl<V> Repeat<V> {
    fn period(&self) -> u64 {
        self.cell[self.cell.len() - 1].0.end
    }
}

impl<V: Clone> Repeat<V> {
    /// The cell's runs, once for each time that they lie in `range`.
    fn unroll(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Cow<'_, Fill<V>>)> {
        let (period, mut at) = (self.period(), range.start);
        std::iter::from_fn(move || {
            let phase = (at < range.end).then(|| (at + period - self.origin) % period)?;
            let (run, fill) = &self.cell[self.cell.partition_point(|(run, _)| run.end <= phase)];
            let fill = match fill {
                Fill::Uniform(_) => Cow::Borrowed(fill),
                Fill::Periodic(inner) => {
                    let origin = (inner.origin + at) as i64 - phase as i64;
                    Cow::Owned(Fill::Periodic(Self {
                        origin: origin.rem_euclid(inner.period() as i64) as u64,
                        cell: inner.cell.clone(),
                    }))
                }
            };
            let part = at..range.end.min(at + run.end - phase);
            at = part.end;
            Some((part, fill))
        })
    }
}

/// For a list that gets another item. What one call makes of a map has no useful bound, and cannot
/// be undone. So rather than use the heap's reserve up, it unwinds, which loses the context.
#[inline]
fn unwind_without_room<T>(count: usize) {
    let purpose = "to keep track of managed memory in so many pieces";
    if let Err(error) = reserve::check_push(count, size_of::<T>() * COPIES, purpose) {
        std::panic::resume_unwind(Box::new(error));
    }
}

fn push_run<V: Eq>(runs: &mut Runs<V>, range: Range<u64>, fill: Fill<V>) {
    match runs.last_mut() {
        Some((last, same)) if last.end == range.start && *same == fill => last.end = range.end,
        _ => {
            unwind_without_room::<Run<V>>(runs.len());
            runs.push((range, fill));
        }
    }
}

fn common_period(a: u64, b: u64) -> u64 {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}

/// Appends what `combine` makes of two fills over a range. It sees just the pairs of values that
/// some address has, and a periodic result repeats at least twice.
fn zip<V: Clone, C: Clone + Eq>(
    range: Range<u64>,
    values: &Fill<V>,
    mask: &Fill<bool>,
    combine: &mut impl FnMut(&V, bool) -> C,
    runs: &mut Runs<C>,
) {
    if let (Fill::Uniform(value), Fill::Uniform(is_in)) = (values, mask) {
        return push_run(runs, range, Fill::Uniform(combine(value, *is_in)));
    }
    let period = common_period(values.period(), mask.period());
    if (range.end - range.start) / 2 < period {
        return zip_unrolled(range, values, mask, combine, runs);
    }
    let mut cell = Runs::new();
    zip_unrolled(0..period, values, mask, combine, &mut cell);
    let fill = match &cell[..] {
        [(_, only)] if period.is_multiple_of(only.period()) => only.clone(),
        _ => Fill::Periodic(Repeat {
            origin: 0,
            cell: cell.into_vec().into(),
        }),
    };
    push_run(runs, range, fill);
}

/// As `zip`, for each run of the fill with the longer period.
fn zip_unrolled<V: Clone, C: Clone + Eq>(
    range: Range<u64>,
    values: &Fill<V>,
    mask: &Fill<bool>,
    combine: &mut impl FnMut(&V, bool) -> C,
    runs: &mut Runs<C>,
) {
    match (values, mask) {
        (Fill::Periodic(repeat), _) if repeat.period() >= mask.period() => repeat
            .unroll(range)
            .for_each(|(part, values)| zip(part, &values, mask, combine, runs)),
        (_, Fill::Periodic(repeat)) => repeat
            .unroll(range)
            .for_each(|(part, mask)| zip(part, values, &mask, combine, runs)),
        _ => zip(range, values, mask, combine, runs),
    }
}

/// Makes equal, equally spaced runs one periodic run, as the rows of a pitched use are.
fn fold_rows(runs: Runs<bool>) -> Runs<bool> {
    if (runs.len() as u64) < MIN_PITCHED_ROWS {
        return runs;
    }
    let (mut folded, mut rest) = (Runs::new(), &runs[..]);
    while let [(first, mask), later @ ..] = rest {
        let width = first.end - first.start;
        let period = later
            .first()
            .map_or(width, |(next, _)| next.start - first.start);
        let is_row = |((range, mask), index): &(&Run<bool>, u64)| {
            let start = first.start + index * period;
            *mask == Fill::Uniform(true) && *range == (start..start + width)
        };
        let mut count = rest.iter().zip(0..).take_while(is_row).count();
        if count as u64 >= MIN_PITCHED_ROWS {
            let (pointer, pitch) = (
                first.start,
                Pitch {
                    row: period,
                    slice: 0,
                },
            );
            let rows = Volume {
                width,
                height: count as u64,
                depth: 1,
            };
            folded.extend(Region::pitched(Pitched { pointer, pitch }, rows).0);
        } else {
            folded.push((first.clone(), mask.clone()));
            count = 1;
        }
        rest = &rest[count..];
    }
    folded
}

fn find_in<V: Clone + Eq>(range: Range<u64>, fill: &Fill<V>, wanted: &V) -> Option<u64> {
    match fill {
        Fill::Uniform(value) => (value == wanted).then_some(range.start),
        Fill::Periodic(repeat) => repeat
            .unroll(range.start..range.end.min(range.start + repeat.period()))
            .find_map(|(part, fill)| find_in(part, &fill, wanted)),
    }
}

impl<V: Clone + Eq> StridedMap<V> {
    pub fn new(range: Range<u64>, value: V) -> Self {
        Self {
            runs: RangeMap::from_iter([(range, Fill::Uniform(value))]),
            has_had_cells: false,
        }
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    /// Whether the heap has room for an update of all runs.
    pub fn has_room_to_rewrite(&self) -> bool {
        reserve::check_room(self.runs.len() * size_of::<Run<V>>() * COPIES, "").is_ok()
    }

    fn zip<C: Clone + Eq>(
        &self,
        region: &Region,
        mut combine: impl FnMut(&V, bool) -> C,
    ) -> Runs<C> {
        let mut runs = Runs::new();
        for (range, mask) in &region.0 {
            self.zip_run(range, mask, &mut combine, &mut runs);
        }
        runs
    }

    fn zip_run<C: Clone + Eq>(
        &self,
        range: &Range<u64>,
        mask: &Fill<bool>,
        combine: &mut impl FnMut(&V, bool) -> C,
        runs: &mut Runs<C>,
    ) {
        if let Fill::Periodic(repeat) = mask
            && self.has_more_runs(
                range,
                RUNS_PER_ROW * mask.unrolled_runs(range.end - range.start),
            )
        {
            let mut at = range.start;
            let is_row = |(_, mask): &(_, Cow<_>)| **mask != Fill::Uniform(false);
            while let Some((row, in_row)) = repeat.unroll(at..range.end).find(is_row) {
                at = row.end;
                match self.runs.get_key_value(&row.start) {
                    Some((part, values)) if values.repeats_often(part) => {
                        at = part.end.min(range.end);
                        zip(row.start..at, values, mask, combine, runs);
                    }
                    _ => self.zip_run(&row, &in_row, combine, runs),
                }
            }
            return;
        }
        for (part, values) in self.runs.overlapping(range) {
            zip(clip(part, range), values, mask, combine, runs);
        }
    }

    /// Whether a range has more runs than `most`, with those of the cells that may be unrolled.
    fn has_more_runs(&self, range: &Range<u64>, most: u64) -> bool {
        let mut count = 0;
        self.runs.overlapping(range).any(|(part, fill)| {
            count += match fill {
                Fill::Periodic(repeat) if !fill.repeats_often(part) => repeat.cell.len() as u64,
                _ => 1,
            };
            count > most
        })
    }

    /// Calls `visit` at least once with each value in a region.
    pub fn for_each(&self, region: &Region, mut visit: impl FnMut(&V)) {
        self.zip(region, |value, is_in| {
            if is_in {
                visit(value);
            }
        });
    }

    /// The part of a region whose values pass a test.
    pub fn select(&self, region: &Region, test: impl Fn(&V) -> bool) -> Region {
        let mut runs = self.zip(region, |value, is_in| is_in && test(value));
        runs.retain(|(_, mask)| *mask != Fill::Uniform(false));
        Region(fold_rows(runs))
    }

    /// Replaces the values in a region. `change` may also get those between its rows, with false.
    pub fn update(&mut self, region: &Region, change: impl Fn(&V, bool) -> V) {
        for (range, fill) in self.zip(region, change) {
            self.has_had_cells |= matches!(fill, Fill::Periodic(_));
            self.runs.insert(range.clone(), fill);
            if self.has_had_cells {
                self.unroll_if_short(range.start.wrapping_sub(1));
                self.unroll_if_short(range.end);
            }
        }
    }

    /// What a cut leaves of a periodic run may have one value, and would then never merge.
    fn unroll_if_short(&mut self, at: u64) {
        if let Some((range, fill @ Fill::Periodic(repeat))) = self.runs.get_key_value(&at)
            && (range.end - range.start) / 2 < repeat.period()
        {
            let (all, mut runs) = (Fill::Uniform(true), Runs::new());
            zip(
                range.clone(),
                fill,
                &all,
                &mut |value, _| value.clone(),
                &mut runs,
            );
            self.runs.extend(runs);
        }
    }

    pub fn set(&mut self, region: &Region, value: V) {
        let mut differs = false;
        self.for_each(region, |old| differs |= *old != value);
        if differs {
            self.update(region, |old, is_in| {
                if is_in { &value } else { old }.clone()
            });
        }
    }

    /// Whether some address of a region has this value. In a linear one, it stops at the first.
    pub fn has(&self, region: &Region, value: &V) -> bool {
        match &region.0[..] {
            [(range, Fill::Uniform(true))] => self.find(range, value).is_some(),
            _ => !self.select(region, |known| known == value).is_empty(),
        }
    }

    /// The first address of a range that has this value.
    pub fn find(&self, range: &Range<u64>, value: &V) -> Option<u64> {
        let mut runs = self.runs.overlapping(range).filter(|_| !range.is_empty());
        runs.find_map(|(part, fill)| find_in(clip(part, range), fill, value))
    }
}

impl Region {
    pub fn linear(range: Range<u64>) -> Self {
        match range.is_empty() {
            true => Self::default(),
            false => Self(smallvec![(range, Fill::Uniform(true))]),
        }
    }

    /// The rows of a volume that is not empty.
    pub fn pitched(Pitched { pointer, mut pitch }: Pitched, volume: Volume) -> Self {
        let volume = volume.simplified(&mut [&mut pitch]);
        let (mut fill, mut size) = (Fill::Uniform(true), volume.width);
        for (count, period) in [(volume.height, pitch.row), (volume.depth, pitch.slice)] {
            if count > 1 {
                let gap = (size < period).then_some((size..period, Fill::Uniform(false)));
                let cell = std::iter::once((0..size, fill)).chain(gap).collect();
                fill = Fill::Periodic(Repeat { origin: 0, cell });
                size += (count - 1) * period;
            }
        }
        if let Fill::Periodic(repeat) = &mut fill {
            repeat.origin = pointer % repeat.period();
        }
        Self(smallvec![(pointer..pointer + size, fill)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A range that has all of it.
    pub fn bounds(&self) -> Range<u64> {
        let ends = self.0.first().zip(self.0.last());
        ends.map_or(0..0, |(first, last)| first.0.start..last.0.end)
    }

    /// Its addresses within a range, as the sides of a few copies.
    pub fn volumes(&self, within: &Range<u64>) -> Vec<(Pitched, Volume)> {
        let mut volumes = Vec::new();
        let first = self
            .0
            .partition_point(|(range, _)| range.end <= within.start);
        for (range, mask) in self.0[first..]
            .iter()
            .take_while(|run| run.0.start < within.end)
        {
            add_volumes(clip(range, within), mask, &[], &mut volumes);
        }
        volumes
    }

    /// Its addresses, in no order.
    pub fn rows(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        self.volumes(&self.bounds())
            .into_iter()
            .flat_map(|(at, volume)| {
                let row = move |offset| at.pointer + offset..at.pointer + offset + volume.width;
                volume.rows(at.pitch).map(row)
            })
    }
}

/// `repeats` has the count and period of each cell that `range` lies in, the outermost first.
fn add_volumes(
    range: Range<u64>,
    mask: &Fill<bool>,
    repeats: &[(u64, u64)],
    volumes: &mut Vec<(Pitched, Volume)>,
) {
    let width = range.end - range.start;
    match mask {
        Fill::Uniform(false) => {}
        Fill::Uniform(true) => {
            let mut repeats = repeats.iter().rev().copied();
            let [(height, row), (depth, slice)] =
                [(); 2].map(|()| repeats.next().unwrap_or((1, 0)));
            let (pointer, pitch) = (range.start, Pitch { row, slice });
            unwind_without_room::<(Pitched, Volume)>(volumes.len());
            volumes.push((
                Pitched { pointer, pitch },
                Volume {
                    width,
                    height,
                    depth,
                },
            ));
        }
        Fill::Periodic(repeat) => {
            let (period, mut rest) = (repeat.period(), range.start);
            let count = width / period;
            if count >= MIN_PITCHED_ROWS && repeats.len() < 2 {
                let repeats = [repeats, &[(count, period)]].concat();
                for (part, mask) in repeat.unroll(rest..rest + period) {
                    add_volumes(part, &mask, &repeats, volumes);
                }
                rest += count * period;
            }
            for (part, mask) in repeat.unroll(rest..range.end) {
                add_volumes(part, &mask, repeats, volumes);
            }
        }
    }
}
