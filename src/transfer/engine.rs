//! The engine route: the driver's copy commands. Bulk between host and device goes to the copy
//! engines, and a device without the library's shaders does everything else this way too.

use vkferry_abi::VKF_DEVICE_COPY_ENGINES;

use super::resources::CommandBatch;
use super::route::{BULK, SMALL};
use super::shape::{Pattern, Pieces, Pitch, Volume};
use super::{CopySource, Endpoint, Submitter};
use crate::error::Result;
use crate::vulkan::{CommandBuffer, CopyRegion, QueueKind};

/// Some drivers count a region's bytes in 32 bits.
const MAX_REGION: u64 = 1 << 30;
const MAX_REGIONS: usize = 4096;
const FIRST_SLICE: u64 = 16 << 20;
const MAX_SLICE: u64 = 256 << 20;
const SLICES_AHEAD: usize = 1;

/// Small copies stay with the kernels, since changing queues costs a round trip to the host.
pub fn engine_for(dst: &Endpoint, src: &Endpoint, volume: Volume) -> QueueKind {
    match (dst.place.owner, src.place.owner) {
        _ if volume.bytes() < BULK => QueueKind::Compute,
        (Some(_), None) => QueueKind::Upload,
        (None, Some(_)) => QueueKind::Download,
        _ => QueueKind::Compute,
    }
}

pub fn record(commands: &mut CommandBuffer, dst: Endpoint, src: Endpoint, volume: Volume) {
    let (to, from) = (dst.view(), src.view());
    let mut regions =
        volume
            .rows(dst.pitch)
            .zip(volume.rows(src.pitch))
            .map(|(dst_row, src_row)| CopyRegion {
                dst_offset: to.offset + dst_row,
                src_offset: from.offset + src_row,
                size: volume.width,
            });
    loop {
        let some: Vec<_> = regions.by_ref().take(MAX_REGIONS).collect();
        if some.is_empty() {
            break;
        }
        commands.copy(to.buffer, from.buffer, &some);
    }
}

pub fn run(
    submitter: &mut Submitter,
    device: usize,
    dst: Endpoint,
    src: CopySource,
    volume: Volume,
) -> Result<()> {
    let engine = match src {
        CopySource::Pattern(pattern) => return set(submitter, device, dst, pattern, volume),
        CopySource::Memory(src) => engine_for(&dst, &src, volume),
        CopySource::Capture(_) => QueueKind::Compute,
    };
    let on_device = &submitter.resources.devices[device];
    if let (QueueKind::Upload, CopySource::Memory(src)) = (engine, src)
        && volume.is_linear()
        && on_device.has_shaders()
        && on_device.device.has(VKF_DEVICE_COPY_ENGINES)
    {
        return upload(submitter, device, dst, src, volume.width);
    }
    for piece in bounded(volume, MAX_REGION, 1).iter() {
        if let (batch, CopySource::Memory(src)) =
            submitter.batch_for_source(device, engine, src, &piece)?
        {
            record(&mut batch.commands, dst.at(&piece), src, piece.volume);
        }
    }
    Ok(())
}

/// Submits a slice at a time, so that a shader can take over while another stream downloads.
/// Each slice costs a pause, so they grow for as long as nothing changes.
fn upload(
    submitter: &mut Submitter,
    device: usize,
    dst: Endpoint,
    src: Endpoint,
    size: u64,
) -> Result<()> {
    let resources = submitter.resources.clone();
    let on_device = &resources.devices[device];
    let downloads = on_device
        .device
        .queue_for(QueueKind::Download, submitter.ordinal);
    let (mut offset, mut slice, mut was_duplex) = (0, FIRST_SLICE, false);
    while offset < size {
        if offset > 0 {
            submitter.limit_in_flight(SLICES_AHEAD)?;
        }
        let is_duplex =
            !submitter.is_on(device, downloads) && !on_device.device.latest(downloads).is_done();
        if std::mem::replace(&mut was_duplex, is_duplex) != is_duplex {
            slice = FIRST_SLICE;
        }
        let [dst, src] = [dst, src].map(|end| Endpoint::linear(end.place.advanced(offset)));
        let volume = Volume::linear(slice.min(size - offset));
        let commands = &mut submitter
            .batch_for(
                device,
                if is_duplex {
                    QueueKind::Compute
                } else {
                    QueueKind::Upload
                },
                0,
            )?
            .commands;
        match is_duplex {
            true => on_device
                .shaders()
                .record_duplex(commands, dst, src, volume),
            false => record(commands, dst, src, volume),
        }
        offset += volume.width;
        slice = MAX_SLICE.min(slice * 2);
    }
    Ok(())
}

/// Pieces with rows of at most `max_width`, and few enough of them for one command.
fn bounded(volume: Volume, max_width: u64, unit: u64) -> Pieces {
    let max_bytes = if volume.width > max_width {
        max_width
    } else {
        volume.width * MAX_REGIONS as u64
    };
    Pieces::new(volume, max_bytes, unit)
}

/// Copies one block of the pattern again and again, which works at any offset and pattern size.
fn set(
    submitter: &mut Submitter,
    device: usize,
    dst: Endpoint,
    pattern: Pattern,
    volume: Volume,
) -> Result<()> {
    let block: Vec<u8> = pattern
        .repeated(volume.width.min(SMALL / pattern.size() * pattern.size()))
        .collect();
    let size = block.len() as u64;
    let mut set_rows = |dst: Endpoint, rows: Volume| {
        bounded(rows, size, 1).iter().try_for_each(|piece| {
            let batch =
                submitter.batch_for(device, QueueKind::Compute, CommandBatch::room_for(size))?;
            let src = Endpoint::linear(batch.write(&block).place);
            record(&mut batch.commands, dst.at(&piece), src, piece.volume);
            Ok(())
        })
    };
    if volume.width == size {
        return set_rows(dst, volume);
    }
    for row in volume.rows(dst.pitch) {
        let (blocks, rest) = (volume.width / size, volume.width % size);
        let (place, pitch) = (
            dst.place.advanced(row),
            Pitch {
                row: size,
                slice: 0,
            },
        );
        set_rows(
            Endpoint { place, pitch },
            Volume {
                width: size,
                height: blocks,
                depth: 1,
            },
        )?;
        if rest > 0 {
            set_rows(
                Endpoint::linear(place.advanced(blocks * size)),
                Volume::linear(rest),
            )?;
        }
    }
    Ok(())
}
