//! Registering POSIX shared memory, pinned.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use vkferry_client::{Mapping, Ptr};

use super::{Case, Target};
use crate::bench::backend::Direction;
use crate::bench::measure::{Effort, Sample};
use crate::bench::rig::{Measured, Rig, Subject};
use crate::bench::scale::Scale;
use crate::bench::side::{Memory, Side};
use crate::bench::{data, host};
use crate::outcome::same_bytes;
use crate::units::{self, KIB};

#[derive(Clone, Copy)]
pub enum Pages {
    /// A new segment each round, of which no page exists yet.
    New,
    Resident,
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let case = |name, state: &str, pages, target| {
        let size = units::size(scale.large);
        let work = format!("Register and unregister {size} of shared memory, {state}");
        Case::new(name, work, target, move |rig| {
            register(rig, Subject::Vkferry, pages)
        })
    };
    vec![
        case(
            "register-shared",
            "not yet faulted in",
            Pages::New,
            Target::OverCuda(1.0),
        ),
        case(
            "register-resident",
            "already faulted in",
            Pages::Resident,
            Target::None,
        ),
    ]
}

pub fn register(rig: &Rig, subject: Subject, pages: Pages) -> Result<Measured> {
    let size = rig.scale.large;
    let (effort, resident) = match pages {
        Pages::New => (Effort::Rounds(3), None),
        Pages::Resident => (Effort::Normal, Some(Rc::new(host::shared_segment(size)?))),
    };
    if let Some(segment) = &resident {
        data::fill_value(segment.ptr(), 0, size);
    }
    let measured = rig.versus(subject, effort, |side| {
        let resident = resident.clone();
        Ok(Box::new(move |checked| match &resident {
            Some(segment) => round(side, segment, checked),
            None => round(side, &host::shared_segment(size)?, checked),
        }))
    })?;
    Ok(measured.moving(size))
}

/// The sample's enqueue time is the part that registering took.
pub fn round(side: &Side, segment: &Mapping, checked: bool) -> Result<Sample> {
    let start = Instant::now();
    let mut registration = side.register(segment, true)?;
    let registering = start.elapsed();
    if checked {
        probes(segment.size()).try_for_each(|offset| check_upload(side, segment.ptr(), offset))?;
    }
    let start = Instant::now();
    registration.undo()?;
    Ok(Sample {
        value: (registering + start.elapsed()).as_secs_f64(),
        enqueue: Some(registering.as_secs_f64()),
    })
}

pub const PROBE: usize = 8 * KIB;

/// Offsets of probes at both ends and across evenly spaced boundaries. These include the powers of
/// two, where a driver's pieces meet and 32-bit offsets wrap.
pub fn probes(size: usize) -> impl Iterator<Item = usize> {
    let part = size.next_power_of_two() / 64;
    let boundaries = (part..size).step_by(part).map(|at| at - PROBE / 2);
    [0, size - PROBE].into_iter().chain(boundaries)
}

/// Bytes written after the registration arrive.
fn check_upload(side: &Side, segment: Ptr, offset: usize) -> Result<()> {
    let (expected, device) = (
        data::pattern(offset, PROBE),
        side.target(Memory::Device, PROBE)?,
    );
    (segment + offset).write(expected);
    side.copy_and_wait(Direction::Up, device, segment + offset, PROBE)?;
    let got = data::view(side.read_back(device, PROBE)?, PROBE);
    same_bytes(got, expected, offset).context("in an upload from the segment")
}
