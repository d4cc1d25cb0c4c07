//! Large copies and sets.

use anyhow::Result;
use vkferry_client::Mapping;

use super::Case;
use super::Target::{AtLeast, OverCuda};
use super::transfer::*;
use crate::bench::backend::{Memcpy, Volume};
use crate::bench::data;
use crate::bench::measure::Effort::{Normal, Rounds};
use crate::bench::measure::{Contender, Sample};
use crate::bench::plan::{Piece, Plan};
use crate::bench::rig::Subject::{self, Vkferry};
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::bench::side::{Memory, Side};
use crate::outcome::skip;
use crate::units;

const VOLUME_EDGE: usize = 512;

pub fn cases(scale: Scale) -> Vec<Case> {
    let size = units::size(scale.large);
    let copy = |name, what: &str, path, target| {
        let run = one_copy(Vkferry, path, scale.large);
        Case::new(name, format!("{size} {what}"), OverCuda(target), run)
    };
    let depth = scale.sized(VOLUME_EDGE);
    vec![
        copy("pageable-upload", "pageable upload", PAGEABLE_UP, 3.0),
        copy("pageable-download", "pageable download", PAGEABLE_DOWN, 2.0),
        Case::new(
            "pageable-untouched",
            format!("{size} download into untouched pages"),
            OverCuda(4.0),
            untouched,
        ),
        Case::new(
            "pageable-volume",
            format!("Pitched upload of {VOLUME_EDGE} × {VOLUME_EDGE} × {depth} pageable floats"),
            OverCuda(2.0),
            move |rig| volume(rig, depth),
        ),
        copy("pinned-upload", "pinned upload", PINNED_UP, 0.9),
        copy("pinned-download", "pinned download", PINNED_DOWN, 0.9),
        Case::new(
            "pinned-both",
            format!("{size} pinned upload and download at once"),
            OverCuda(0.75),
            |rig| both_ways(rig, Vkferry, 0),
        ),
        copy("device-copy", "device-to-device copy", WITHIN, 0.9),
        Case::new("device-set", format!("{size} set"), OverCuda(0.8), |rig| {
            set(rig, Vkferry)
        }),
        Case::new(
            "unified-copy",
            format!("{size} upload on a unified device, against memcpy"),
            AtLeast(0.9),
            unified,
        ),
    ]
}

fn untouched(rig: &Rig) -> Result<Measured> {
    let plan = &Plan::whole(rig.scale.large);
    let measured = rig.versus(Vkferry, Rounds(3), |side| {
        let (src, stream) = (side.source(Memory::Device, plan.span)?, side.stream(0));
        Ok(Box::new(move |checked| {
            let pages = Mapping::anonymous(plan.span)?;
            let transfer = Transfer::between(side, PAGEABLE_DOWN, plan, pages.ptr(), src);
            let sample = Sample::timed(|| transfer.enqueue(stream), || stream.synchronize())?;
            if checked {
                data::check_plan(pages.ptr(), plan)?;
            }
            Ok(sample)
        }))
    })?;
    Ok(measured.moving(plan.span))
}

fn volume(rig: &Rig, depth: usize) -> Result<Measured> {
    let (width, height) = (VOLUME_EDGE * size_of::<f32>(), VOLUME_EDGE);
    // A pitched allocation would leave these rows dense, and the copy would be a plain one.
    let dst_pitch = width + 512;
    let row = |row| Piece {
        dst: row * dst_pitch,
        src: row * width,
        size: width,
    };
    let plan = &Plan {
        pieces: (0..height * depth).map(row).collect(),
        span: height * depth * dst_pitch,
    };
    let measured = rig.versus(Vkferry, Normal, |side| {
        let transfer = Transfer::new(side, PAGEABLE_UP, plan)?;
        let volume = Volume {
            dst: transfer.dst,
            dst_pitch,
            src: transfer.src,
            width,
            height,
            depth,
        };
        Ok(Box::new(move |checked| {
            transfer.run_with(checked, |stream| stream.upload_volume(&volume))
        }))
    })?;
    Ok(measured.moving(plan.bytes()))
}

/// The download is on stream 1.
pub fn both_ways(rig: &Rig, subject: Subject, upload_stream: usize) -> Result<Measured> {
    let plan = &Plan::whole(rig.scale.large);
    let measured = rig.versus(subject, Normal, |side| {
        let (up, down) = (
            Transfer::new(side, PINNED_UP, plan)?,
            Transfer::new(side, PINNED_DOWN, plan)?,
        );
        let (first, second) = (side.stream(upload_stream), side.stream(1));
        let enqueue = move || up.enqueue(first).and_then(|()| down.enqueue(second));
        let wait = move || first.synchronize().and_then(|()| second.synchronize());
        // The download is checked first, since the upload's check reads back over it.
        Ok(Box::new(move |checked| {
            up.around(checked, || {
                down.around(checked, || Sample::timed(enqueue, wait))
            })
        }))
    })?;
    Ok(measured.moving(2 * plan.span))
}

pub fn set(rig: &Rig, subject: Subject) -> Result<Measured> {
    let size = rig.scale.large;
    let measured = rig.versus(subject, Normal, |side| {
        let (dst, stream) = (side.target(Memory::Device, size)?, side.stream(0));
        Ok(Box::new(move |checked| {
            let value = if checked { 0xc3 } else { 0x5a };
            let sample = Sample::timed(|| stream.set(dst, value, size), || stream.synchronize())?;
            if checked {
                data::check_value(side.read_back(dst, size)?, value, size)?;
            }
            Ok(sample)
        }))
    })?;
    Ok(measured.moving(size))
}

fn unified(rig: &Rig) -> Result<Measured> {
    if !rig.device.is_copied_by_cpu() {
        return skip("the device is not unified, or its memory is not cached");
    }
    let plan = Plan::whole(rig.scale.large);
    let ours = Transfer::new(&rig.ours, PINNED_UP, &plan)?;
    let cpu: Side = rig.side(std::sync::Arc::new(Memcpy))?;
    let memcpy = Transfer::new(&cpu, PINNED_UP, &plan)?;
    let contender = |label, transfer| Contender::new(label, Ok(Transfer::round(transfer)));
    let measured = rig.compare(
        Normal,
        contender("vkferry", ours),
        contender("memcpy", memcpy),
    )?;
    Ok(measured.moving(plan.span))
}
