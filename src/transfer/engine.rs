//! The engine route: the driver's copy commands. Large copies between host and device go to the
//! copy engines, and a device without the library's shaders does everything else this way too.

use vkferry_abi::VKF_DEVICE_COPY_ENGINES;

use super::batch::CommandBatch;
use super::copy_op::{CopyOp, CopySource, Endpoint};
use super::route::{BULK, SMALL};
use super::shape::{Pattern, Piece, Pieces, Pitch, Volume};
use super::submitter::Submitter;
use crate::error::Result;
use crate::vulkan::{CommandBuffer, CopyRegion, QueueKind};

/// Some drivers count a region's bytes in 32 bits.
const MAX_REGION: u64 = 1 << 30;
const MAX_REGIONS: usize = 4096;
const FIRST_SLICE: u64 = 16 << 20;
const MAX_SLICE: u64 = 256 << 20;
/// How many slices of an upload may be in flight while the next one's queue is chosen.
const SLICES_AHEAD: usize = 1;

pub fn run(submitter: &mut Submitter, device: usize, op: &CopyOp) -> Result<()> {
    let kind = match op.src() {
        CopySource::Pattern(pattern) => return set(submitter, device, op, pattern),
        CopySource::Memory(src) => queue_kind_for(op.dst(), src, op.volume()),
        CopySource::Capture(_) => QueueKind::Compute,
    };
    let on_device = &submitter.resources.devices[device];
    if kind == QueueKind::Upload
        && op.volume().is_linear()
        && on_device.has_shaders()
        && on_device.device.has(VKF_DEVICE_COPY_ENGINES)
    {
        return upload(submitter, device, op);
    }
    for piece in command_pieces(op.volume(), MAX_REGION).iter() {
        let (batch, piece) = submitter.batch_for_op(device, kind, &op.piece(&piece))?;
        record(&mut batch.commands, &piece);
    }
    Ok(())
}

/// Small copies stay on the compute queue, since changing queues costs a round trip to the host.
fn queue_kind_for(dst: &Endpoint, src: &Endpoint, volume: Volume) -> QueueKind {
    match (dst.place.owner, src.place.owner) {
        _ if volume.bytes() < BULK => QueueKind::Compute,
        (Some(_), None) => QueueKind::Upload,
        (None, Some(_)) => QueueKind::Download,
        _ => QueueKind::Compute,
    }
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
        let some: Vec<_> = regions.by_ref().take(MAX_REGIONS).collect();
        if some.is_empty() {
            break;
        }
        // SAFETY: the regions are the op's rows, which it vouches for.
        unsafe { commands.copy(to.buffer, from.buffer, &some) };
    }
}

/// Submits a linear upload a slice at a time, so that a shader can take over while another stream
/// downloads. Each slice costs a pause, so they grow for as long as the choice stays the same.
fn upload(submitter: &mut Submitter, device: usize, op: &CopyOp) -> Result<()> {
    let resources = submitter.resources.clone();
    let on_device = &resources.devices[device];
    let downloads = on_device
        .device
        .queue_for(QueueKind::Download, submitter.ordinal);
    let size = op.volume().width;
    let (mut offset, mut slice_size, mut was_duplex) = (0, FIRST_SLICE, false);
    while offset < size {
        if offset > 0 {
            submitter.limit_in_flight(SLICES_AHEAD)?;
        }
        let is_duplex =
            !submitter.is_on(device, downloads) && !on_device.device.latest(downloads).is_done();
        if std::mem::replace(&mut was_duplex, is_duplex) != is_duplex {
            slice_size = FIRST_SLICE;
        }
        let slice = op.piece(&Piece::linear(offset, slice_size.min(size - offset)));
        if is_duplex {
            let batch = submitter.batch_for(device, QueueKind::Compute, 0)?;
            on_device
                .shaders()
                .record_duplex(&mut batch.commands, &slice);
        } else {
            let batch = submitter.batch_for(device, QueueKind::Upload, 0)?;
            record(&mut batch.commands, &slice);
        }
        offset += slice.volume().width;
        slice_size = MAX_SLICE.min(slice_size * 2);
    }
    Ok(())
}

/// Pieces with rows of at most `max_width`, and few enough of them for one command.
fn command_pieces(volume: Volume, max_width: u64) -> Pieces {
    let max_bytes = if volume.width > max_width {
        max_width
    } else {
        volume.width * MAX_REGIONS as u64
    };
    Pieces::new(volume, max_bytes, 1)
}

/// Copies one block of the pattern again and again, which works at any offset and pattern size.
fn set(submitter: &mut Submitter, device: usize, op: &CopyOp, pattern: &Pattern) -> Result<()> {
    let (&dst, volume) = (op.dst(), op.volume());
    let block: Vec<u8> = pattern
        .repeated(volume.width.min(SMALL / pattern.size() * pattern.size()))
        .collect();
    let size = block.len() as u64;
    let mut set_rows = |dst: Endpoint, rows: Volume| {
        command_pieces(rows, size).iter().try_for_each(|piece| {
            let room = CommandBatch::room_for(size);
            let batch = submitter.batch_for(device, QueueKind::Compute, room)?;
            // With a pitch of 0, every row reads the same block.
            let src = CopySource::Memory(Endpoint::linear(batch.write(&block).place));
            // SAFETY: the rows lie in the op's destination, and none is longer than the block,
            // which lasts as long as the batch.
            let copy = unsafe { CopyOp::new(dst.at(&piece), src, piece.volume) };
            record(&mut batch.commands, &copy);
            Ok(())
        })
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
        set_rows(Endpoint { place, pitch }, blocks)?;
        if rest > 0 {
            let tail = Endpoint::linear(place.advanced(blocks.bytes()));
            set_rows(tail, Volume::linear(rest))?;
        }
    }
    Ok(())
}
