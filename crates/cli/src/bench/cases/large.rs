//! Production sizes: one huge device pool, and one huge shared-memory segment.

use std::time::Instant;

use anyhow::Result;

use super::register::{self, PROBE, probes};
use super::transfer::{Transfer, WITHIN};
use super::{Case, Target};
use crate::bench::backend::{Direction, Kind};
use crate::bench::measure::{Contender, Effort, Sample};
use crate::bench::plan::Plan;
use crate::bench::rig::Subject::Vkferry;
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::bench::side::{Allocation, Memory, Side};
use crate::bench::{data, host};
use crate::outcome::skip;
use crate::units;

pub fn cases(scale: Scale) -> Vec<Case> {
    let (pool, segment) = (24 * scale.large, 16 * scale.large);
    let [large, pool_size, segment_size] = [scale.large, pool, segment].map(units::size);
    let alloc = |name, how: &str, kind| {
        let work = format!("Allocate {pool_size} of device memory in one piece{how}");
        Case::new(name, work, Target::None, move |rig| {
            allocate(rig, kind, pool)
        })
    };
    vec![
        alloc("large-alloc", "", Kind::Pool),
        alloc(
            "large-same-address",
            ", with VKF_ALLOC_SAME_ADDRESS",
            Kind::SameAddressPool,
        ),
        Case::new(
            "large-copy",
            format!("{large} device-to-device copy, far inside {pool_size}"),
            Target::None,
            move |rig| copy_inside(rig, pool),
        ),
        Case::new(
            "large-register",
            format!("Register and unregister {segment_size} of shared memory, not yet faulted in"),
            Target::None,
            move |rig| register_alone(rig, segment),
        ),
    ]
}

fn register_alone(rig: &Rig, size: usize) -> Result<Measured> {
    let ours = Contender::of("vkferry", |checked| {
        register::round(&rig.ours, &host::shared_segment(size)?, checked)
    });
    let left_out = skip("left out for its time; register-shared compares them");
    let baseline = Contender::new(rig.baseline.backend.name(), left_out);
    Ok(rig.compare(Effort::Rounds(1), ours, baseline)?.moving(size))
}

fn need_device_memory(rig: &Rig, size: usize) -> Result<()> {
    rig.ours.backend.trim()?;
    rig.baseline.backend.trim()?;
    let free = rig.context.mem_info(0)?.0 as usize;
    if size > free {
        let (size, free) = (units::size(size), units::size(free));
        return skip(format!(
            "it needs {size} of device memory, and {free} are free"
        ));
    }
    Ok(())
}

fn allocate(rig: &Rig, kind: Kind, size: usize) -> Result<Measured> {
    need_device_memory(rig, size + rig.scale.large)?;
    rig.versus(Vkferry, Effort::Rounds(1), |side| {
        Ok(Box::new(move |checked| {
            let start = Instant::now();
            let pool = side.alloc(kind, size)?;
            let sample = Sample::of(start.elapsed().as_secs_f64());
            if checked {
                check_pool(side, &pool, size)?;
            }
            drop(pool);
            side.backend.trim()?;
            Ok(sample)
        }))
    })
}

/// Writes every probe before it reads any, so that two parts on the same memory show.
fn check_pool(side: &Side, pool: &Allocation, size: usize) -> Result<()> {
    let span = probes(size).count() * PROBE;
    let (source, target) = (
        side.source(Memory::Pinned, span)?,
        side.target(Memory::Pinned, span)?,
    );
    data::fill_value(target, 0, span);
    for (index, offset) in probes(size).enumerate() {
        side.stream(0).copy(
            Direction::Up,
            pool.at(offset),
            source + index * PROBE,
            PROBE,
        )?;
    }
    for (index, offset) in probes(size).enumerate() {
        side.stream(0).copy(
            Direction::Down,
            target + index * PROBE,
            pool.at(offset),
            PROBE,
        )?;
    }
    side.synchronize(1)?;
    data::check_plan(target, &Plan::whole(span))
}

fn copy_inside(rig: &Rig, size: usize) -> Result<Measured> {
    let plan = &Plan::whole(rig.scale.large);
    need_device_memory(rig, 2 * (size + plan.span))?;
    let measured = rig.versus(Vkferry, Effort::Normal, |side| {
        let pool = side.alloc(Kind::Pool, size)?;
        // The source straddles 2^32 at full size.
        let (dst, src) = (size - plan.span, 7 * plan.span / 2);
        side.upload_pattern(pool.at(src), plan.span)?;
        Ok(Box::new(move |checked| {
            Transfer::between(side, WITHIN, plan, pool.at(dst), pool.at(src)).run(checked)
        }))
    })?;
    Ok(measured.moving(plan.span))
}
