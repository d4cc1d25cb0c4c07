//! Copies and sets by the calling thread.

use super::copy_op::{CopyOp, CopySource};
use crate::error::Result;
use crate::{os, reserve};

/// Does all of an op, whose sides the CPU reaches.
pub fn run(op: &CopyOp) {
    assert!(op.is_mapped(), "the CPU cannot reach a side");
    let (dst, volume) = (op.dst(), op.volume());
    let rows = volume.rows(dst.pitch).map(|row| dst.place.cpu + row);
    match op.src() {
        CopySource::Memory(src) | CopySource::Capture(src) => {
            for (to, from) in rows.zip(volume.rows(src.pitch)) {
                // SAFETY: the op vouches for both rows.
                unsafe { os::bytes::copy(to, src.place.cpu + from, volume.width) };
            }
        }
        CopySource::Pattern(pattern) => {
            for to in rows {
                // SAFETY: the op vouches for the row.
                unsafe { os::bytes::fill(to, pattern.bytes(), volume.width) };
            }
        }
    }
    if dst.place.owner.is_some() {
        os::bytes::flush_writes();
    }
}

/// Appends the op's source to `bytes`, if it is one to capture.
pub fn capture(op: &CopyOp, bytes: &mut Vec<u8>) -> Result<()> {
    let CopySource::Capture(src) = op.src() else {
        return Ok(());
    };
    // A stream that a callback holds up can collect gigabytes of these.
    let (volume, size) = (op.volume(), op.volume().bytes());
    if bytes.capacity() - bytes.len() < size as usize {
        let purpose = format_args!("to capture {size} pageable bytes");
        reserve::try_grow(purpose, || bytes.try_reserve(size as usize))?;
    }
    for row in volume.rows(src.pitch) {
        // SAFETY: the op vouches for the row, and what is captured is host memory.
        bytes.extend_from_slice(unsafe {
            std::slice::from_raw_parts((src.place.cpu + row) as *const u8, volume.width as usize)
        });
    }
    Ok(())
}
