//! The host route, and the mapped route of queued copies: the CPU does the whole copy or set, on
//! several threads if it is large.

use super::copy_op::{CopyOp, CopySource};
use super::cpu;
use super::resources::ContextResources;
use super::route::Route;
use super::shape::Pieces;
use crate::error::Result;

/// A share up to this size takes little longer than a worker takes to wake. It comes in short
/// pieces, so that one who is late does less.
const MAX_SHORT_SHARE: u64 = 1 << 20;
const SHORT_PIECE: u64 = 128 << 10;
const MAX_PIECE: u64 = 128 << 20;

pub fn run(resources: &ContextResources, &op: &CopyOp, route: Route) -> Result<()> {
    let _activity = resources.health.begin()?;
    let volume = op.volume();
    let workers = &resources.factory.workers;
    let threads = workers.threads_for(volume.bytes());
    if threads == 1 {
        resources.run_immediately(&op, route);
        return Ok(());
    }
    let unit = match op.src() {
        CopySource::Pattern(pattern) => pattern.size() * 64,
        _ => 64,
    };
    let size = match volume.bytes().div_ceil(threads) {
        share @ ..=MAX_SHORT_SHARE => share.min(SHORT_PIECE),
        share => share.min(MAX_PIECE),
    };
    let pieces = Pieces::new(volume, size.next_multiple_of(unit), unit);
    let health = resources.health.clone();
    workers.for_each(threads, pieces.count(), move |index| {
        health.check_not_lost()?;
        cpu::run(&op.piece(&pieces.get(index)));
        Ok(())
    })
}
