//! The engine route: the driver's copy commands. Large copies between host and device go to the
//! copy engines, and a device without the library's shaders does everything else this way too.

use super::batch::CommandBatch;
use super::copy_op::{CopyOp, CopySource, Endpoint};
use super::demand::Nanos;
use super::route::SMALL;
use super::shape::{Pattern, Pitch, Volume};
use crate::vulkan::{CommandBuffer, CopyRegion};

const MAX_REGIONS: u64 = 4096;
/// What a device takes for a region, however small.
const REGION_TIME: Nanos = 3000;

/// The bytes of one region of an op: a row, or of a set, a block of its pattern.
fn region_size(op: &CopyOp) -> u64 {
    match op.src() {
        CopySource::Pattern(pattern) => op
            .volume()
            .width
            .min(SMALL / pattern.size() * pattern.size()),
        _ => op.volume().width,
    }
}

/// The most bytes of an op that make a piece with a bounded number of regions.
pub fn max_piece(op: &CopyOp) -> u64 {
    region_size(op).saturating_mul(MAX_REGIONS)
}

/// The scratch room that `record_set` takes.
pub fn set_room(op: &CopyOp) -> u64 {
    CommandBatch::room_for(region_size(op))
}

pub fn region_time(op: &CopyOp) -> Nanos {
    op.volume().bytes().div_ceil(region_size(op)) * REGION_TIME
}

/// Records a copy whose sides the device reaches, with a region for each row.
pub fn record(commands: &mut CommandBuffer, op: &CopyOp) {
    let (dst, CopySource::Memory(src), volume) = (op.dst(), op.src(), op.volume()) else {
        unreachable!("a copy command reads memory");
    };
    let (to, from) = (dst.view(), src.view());
    let rows = volume.rows(dst.pitch).zip(volume.rows(src.pitch));
    let mut regions = rows.map(|(dst_row, src_row)| CopyRegion {
        dst_offset: to.offset + dst_row,
        src_offset: from.offset + src_row,
        size: volume.width,
    });
    loop {
        let some: Vec<_> = regions.by_ref().take(MAX_REGIONS as usize).collect();
        if some.is_empty() {
            break;
        }
        // SAFETY: the regions are the op's rows, which it vouches for.
        unsafe { commands.copy(to.buffer, from.buffer, &some) };
    }
}

/// Copies one block of the pattern again and again, which works at any offset and pattern size.
pub fn record_set(batch: &mut CommandBatch, op: &CopyOp, pattern: &Pattern) {
    let (&dst, volume, size) = (op.dst(), op.volume(), region_size(op));
    let block: Vec<u8> = pattern.repeated(size).collect();
    // With a pitch of 0, every row reads the same block.
    let src = CopySource::Memory(Endpoint::linear(batch.write(&block).place));
    let mut set_rows = |dst: Endpoint, rows: Volume| {
        // SAFETY: the rows lie in the op's destination, and none is longer than the block, which
        // lasts as long as the batch.
        record(&mut batch.commands, &unsafe { CopyOp::new(dst, src, rows) });
    };
    if volume.width == size {
        return set_rows(dst, volume);
    }
    // Each row becomes a stack of whole blocks, and what is left over.
    let blocks = Volume {
        width: size,
        height: volume.width / size,
        depth: 1,
    };
    let (pitch, rest) = (
        Pitch {
            row: size,
            slice: 0,
        },
        volume.width % size,
    );
    for row in volume.rows(dst.pitch) {
        let place = dst.place.advanced(row);
        set_rows(Endpoint { place, pitch }, blocks);
        if rest > 0 {
            let tail = Endpoint::linear(place.advanced(blocks.bytes()));
            set_rows(tail, Volume::linear(rest));
        }
    }
}
