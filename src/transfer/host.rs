//! The host route, and the mapped route of queued uploads: the CPU does the whole copy or set, on
//! several threads if it is large.

use super::copy_op::{CopyOp, CopySource};
use super::cpu;
use super::resources::ContextResources;
use super::shape::Pieces;
use crate::error::Result;

/// Less than this is not worth waking a worker for.
const MIN_PIECE: u64 = 2 << 20;
const MAX_PIECE: u64 = 128 << 20;

pub fn run(resources: &ContextResources, &op: &CopyOp) -> Result<()> {
    let _activity = resources.health.begin()?;
    let volume = op.volume();
    if volume.bytes() <= MIN_PIECE {
        cpu::run(&op);
        return Ok(());
    }
    let workers = &resources.factory.workers;
    let unit = match op.src() {
        CopySource::Pattern(pattern) => pattern.size() * 64,
        _ => 64,
    };
    let size = volume
        .bytes()
        .div_ceil(workers.limit())
        .clamp(MIN_PIECE, MAX_PIECE);
    let pieces = Pieces::new(volume, size.next_multiple_of(unit), unit);
    let health = resources.health.clone();
    workers.for_each(pieces.count(), move |index| {
        health.check_not_lost()?;
        cpu::run(&op.piece(&pieces.get(index)));
        Ok(())
    })
}
