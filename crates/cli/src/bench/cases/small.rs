//! Many small copies, and the latency of one.

use anyhow::Result;
use vkferry_client::VkfCopy;

use super::Case;
use super::Target::OverCuda;
use super::transfer::{PINNED_DOWN, PINNED_UP, Transfer, copies, one_copy};
use crate::bench::backend::Batch;
use crate::bench::measure::Effort::Normal;
use crate::bench::plan::{Piece, Plan};
use crate::bench::rig::Subject::Vkferry;
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::units::{self, KIB};

const COPIES: usize = 10_000;

pub fn cases(scale: Scale) -> Vec<Case> {
    let scattered = |name, what: &str, path, size: usize, target| {
        let count = scale.fitting(COPIES, 2 * size);
        let work = format!(
            "{} scattered pinned {what} of {}",
            units::count(count),
            units::size(size)
        );
        Case::new(name, work, OverCuda(target), move |rig| {
            copies(rig, Vkferry, Normal, path, &Plan::scattered(count, size))
        })
    };
    let count = scale.fitting(COPIES, Plan::RAGGED_SLOT);
    let many = units::count(count);
    vec![
        scattered("small-upload-256", "uploads", PINNED_UP, 256, 15.0),
        scattered("small-upload-4k", "uploads", PINNED_UP, 4 * KIB, 10.0),
        scattered("small-upload-32k", "uploads", PINNED_UP, 32 * KIB, 4.0),
        Case::new(
            "small-upload-ragged",
            format!("{many} pinned uploads of 1 to 8,191 B at odd offsets"),
            OverCuda(5.0),
            move |rig| copies(rig, Vkferry, Normal, PINNED_UP, &Plan::ragged(count)),
        ),
        scattered("small-download-4k", "downloads", PINNED_DOWN, 4 * KIB, 10.0),
        Case::new(
            "small-upload-batch",
            format!("{many} uploads of 4 KiB as one batch call"),
            OverCuda(10.0),
            move |rig| batch(rig, &Plan::scattered(count, 4 * KIB)),
        ),
        Case::new(
            "latency-upload",
            "One 4 KiB upload, and synchronise",
            OverCuda(2.0),
            one_copy(Vkferry, PINNED_UP, 4 * KIB),
        ),
        Case::new(
            "latency-download",
            "One 4 KiB download, and synchronise",
            OverCuda(0.5),
            one_copy(Vkferry, PINNED_DOWN, 4 * KIB),
        ),
    ]
}

fn batch(rig: &Rig, plan: &Plan) -> Result<Measured> {
    let measured = rig.versus(Vkferry, Normal, |side| {
        let transfer = Transfer::new(side, PINNED_UP, plan)?;
        let row = |piece: &Piece| VkfCopy {
            dst: (transfer.dst + piece.dst).raw(),
            src: (transfer.src + piece.src).raw(),
            size: piece.size,
        };
        let batch = Batch::new(plan.pieces.iter().map(row).collect());
        Ok(Box::new(move |checked| {
            transfer.run_with(checked, |stream| stream.upload_batch(&batch))
        }))
    })?;
    Ok(measured.moving(plan.bytes()))
}
