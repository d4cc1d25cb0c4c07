//! The host route, and every other copy that the CPU makes.
//!
//! The addresses here were checked when their work was enqueued. The library's memory is reused,
//! and a registration is undone, only after that work; pageable memory has its call still waiting.

use std::sync::Arc;

use super::shape::{Pieces, Volume};
use super::{ContextResources, CopySource, Endpoint};
use crate::error::{Result, out_of_memory};
use crate::memory::Place;
use crate::os;

/// Less than this is not worth waking a worker for.
const MIN_PIECE: u64 = 2 << 20;
const MAX_PIECE: u64 = 128 << 20;

pub fn run(dst: Endpoint, src: CopySource, volume: Volume) {
    match src {
        CopySource::Memory(src) | CopySource::Capture(src) => copy(dst, src, volume),
        CopySource::Pattern(pattern) => volume.rows(dst.pitch).for_each(|row| {
            // SAFETY: see the module's comment.
            unsafe { os::bytes::fill(dst.place.cpu + row, pattern.bytes(), volume.width) }
        }),
    }
    if dst.place.owner.is_some() {
        os::bytes::flush_writes();
    }
}

pub fn copy(dst: Endpoint, src: Endpoint, volume: Volume) {
    for (to, from) in volume.rows(dst.pitch).zip(volume.rows(src.pitch)) {
        // SAFETY: see the module's comment.
        unsafe { os::bytes::copy(dst.place.cpu + to, src.place.cpu + from, volume.width) };
    }
}

/// Appends a volume's bytes.
pub fn capture(bytes: &mut Vec<u8>, src: Endpoint, volume: Volume) -> Result<()> {
    // A held stream can collect gigabytes of these.
    let size = volume.bytes();
    bytes
        .try_reserve(size as usize)
        .map_err(|_| out_of_memory!("no memory is left to capture {size} pageable bytes"))?;
    for row in volume.rows(src.pitch) {
        // SAFETY: see the module's comment.
        bytes.extend_from_slice(unsafe {
            std::slice::from_raw_parts((src.place.cpu + row) as *const u8, volume.width as usize)
        });
    }
    Ok(())
}

/// A source that is valid while `bytes` is.
pub fn source(bytes: &[u8], volume: Volume) -> Endpoint {
    Endpoint::dense(Place::unpinned(bytes.as_ptr() as u64), volume)
}

/// As `run`, shared among the workers.
pub fn run_shared(
    resources: &Arc<ContextResources>,
    dst: Endpoint,
    src: CopySource,
    volume: Volume,
) -> Result<()> {
    let _activity = resources.health.begin()?;
    if volume.bytes() <= MIN_PIECE {
        run(dst, src, volume);
        return Ok(());
    }
    let workers = &resources.factory.workers;
    let unit = match src {
        CopySource::Pattern(pattern) => pattern.size() * 64,
        _ => 64,
    };
    let size = volume
        .bytes()
        .div_ceil(workers.limit())
        .clamp(MIN_PIECE, MAX_PIECE);
    let (pieces, health) = (
        Pieces::new(volume, size.next_multiple_of(unit), unit),
        resources.health.clone(),
    );
    workers.for_each(pieces.count(), move |index| {
        let piece = pieces.get(index);
        let src = match src {
            CopySource::Memory(src) | CopySource::Capture(src) => {
                CopySource::Memory(src.at(&piece))
            }
            pattern => pattern,
        };
        health
            .check_not_lost()
            .map(|()| run(dst.at(&piece), src, piece.volume))
    })
}
