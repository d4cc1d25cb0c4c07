//! The shader route: one dispatch copies or sets a whole volume.

use super::copy_op::{CopyOp, CopySource};
use super::pipelines::MAX_DISPATCH_BYTES;
use super::shape::Pieces;
use super::submitter::Submitter;
use crate::error::Result;
use crate::vulkan::QueueKind;

pub fn run(submitter: &mut Submitter, device: usize, op: &CopyOp) -> Result<()> {
    let resources = submitter.resources.clone();
    let shaders = resources.devices[device].shaders();
    let unit = match op.src() {
        CopySource::Pattern(pattern) => pattern.size() * 16,
        _ => 16,
    };
    for piece in Pieces::new(op.volume(), MAX_DISPATCH_BYTES, unit).iter() {
        let (batch, piece) =
            submitter.batch_for_op(device, QueueKind::Compute, &op.piece(&piece))?;
        shaders.record(&mut batch.commands, &piece);
    }
    Ok(())
}
