//! What a call costs its caller, with more threads and with more live allocations.

use anyhow::Result;
use vkferry_client::Ptr;

use super::transfer::{PINNED_UP, Transfer};
use super::{Case, Target};
use crate::bench::backend::{Direction, Kind};
use crate::bench::measure::Effort::Normal;
use crate::bench::measure::{Contender, Sample, on_threads};
use crate::bench::plan::{Piece, Plan, shuffled};
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::bench::side::{Memory, STREAMS, Side};
use crate::bench::{data, host};
use crate::units;

const FEW_ALLOCATIONS: usize = 100;
const CALLS: usize = 10_000;
const THREAD_COPY: usize = 256;
const TINY_COPY: usize = 8;

pub fn cases(scale: Scale) -> Vec<Case> {
    let per_thread = scale.fitting(30_000, STREAMS * 2 * THREAD_COPY);
    let threads_target = match host::cpus() {
        STREAMS.. => Target::AtLeast(4.0),
        _ => Target::None,
    };
    let live = scale.count(100_000);
    let among = |name, which: &str, used: usize| {
        let live_text = units::count(live);
        let work = format!(
            "Enqueue an upload to {which} of {live_text} live allocations, against {FEW_ALLOCATIONS} live"
        );
        Case::new(name, work, Target::AtMost(2.0), move |rig| {
            among_allocations(rig, live, used)
        })
    };
    vec![
        Case::new(
            "threads-enqueue",
            format!("Enqueue time per 256 B upload on {STREAMS} threads and streams, against one"),
            threads_target,
            move |rig| threads(rig, per_thread),
        ),
        among("live-allocations", "one of the same 100", FEW_ALLOCATIONS),
        among("live-allocations-any", "any", live),
    ]
}

fn threads(rig: &Rig, per_thread: usize) -> Result<Measured> {
    let (side, plan) = (&rig.ours, Plan::scattered(per_thread, THREAD_COPY));
    let dst = side.target(Memory::Device, STREAMS * plan.span)?;
    let src = side.source(Memory::Pinned, plan.span)?;
    let part = |index| Transfer::between(side, PINNED_UP, &plan, dst + index * plan.span, src);
    let round = |count: usize, checked| {
        if checked {
            side.clear(Memory::Device, dst, count * plan.span)?;
        }
        let sample = on_threads(count, |index| part(index).enqueue(side.stream(index)))?;
        side.synchronize(count)?;
        if checked {
            (0..count).try_for_each(|index| side.check(Memory::Device, part(index).dst, &plan))?;
        }
        Ok(sample.per_call(count * per_thread))
    };
    let many = Contender::of(format!("{STREAMS} threads"), |checked| {
        round(STREAMS, checked)
    });
    rig.compare(
        Normal,
        many,
        Contender::of("1 thread", |checked| round(1, checked)),
    )
}

fn among_allocations(rig: &Rig, live: usize, used: usize) -> Result<Measured> {
    let plan = Plan::scattered(rig.scale.count(CALLS), TINY_COPY);
    let new_side = || rig.ferry(&rig.new_context(1, None)?);
    let (crowded, roomy) = (new_side()?, new_side()?);
    let many = uploads_among(&crowded, &plan, live, used)?;
    rig.compare(
        Normal,
        many,
        uploads_among(&roomy, &plan, FEW_ALLOCATIONS, FEW_ALLOCATIONS)?,
    )
}

/// The plan's copies go to `used` of `live` allocations in turn, and no two to the same bytes.
fn uploads_among<'a>(
    side: &'a Side,
    plan: &'a Plan,
    live: usize,
    used: usize,
) -> Result<Contender<'a>> {
    let (calls, stream) = (plan.pieces.len(), side.stream(0));
    let size = plan.span / FEW_ALLOCATIONS;
    // They go with the context.
    let blocks = (0..live).map(|_| side.backend.alloc(Kind::Device, size));
    let blocks = blocks.collect::<Result<Vec<Ptr>>>()?;
    let order = shuffled(live, &mut vkferry_client::Rng::new(7));
    let place = |call: usize| blocks[order[call % used]] + call / used * 2 * TINY_COPY;
    let copies: Vec<(Ptr, Piece)> = (0..calls).map(place).zip(plan.pieces.clone()).collect();
    let (source, target) = (
        side.source(Memory::Pinned, plan.span)?,
        side.target(Memory::Pinned, plan.span)?,
    );

    let round = move |checked| {
        if checked {
            copies
                .iter()
                .try_for_each(|&(place, _)| stream.set(place, 0, TINY_COPY))?;
            stream.synchronize()?;
        }
        let upload = |&(place, piece): &(Ptr, Piece)| {
            stream.copy(Direction::Up, place, source + piece.src, piece.size)
        };
        let sample = Sample::timed(
            || copies.iter().try_for_each(upload),
            || stream.synchronize(),
        )?;
        if checked {
            data::fill_value(target, 0, plan.span);
            for &(place, piece) in &copies {
                stream.copy(Direction::Down, target + piece.dst, place, piece.size)?;
            }
            stream.synchronize()?;
            data::check_plan(target, plan)?;
        }
        Ok(sample.per_call(calls))
    };
    Ok(Contender::of(format!("{} live", units::count(live)), round))
}
