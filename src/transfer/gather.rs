//! The gather route: one dispatch of gather.comp moves many rows of a `GatherTable`.
//!
//! The shader reads a list of entries, and gives each a workgroup. A long row is several entries.

use super::batch::CommandBatch;
use super::copy_op::{CopyOp, Endpoint};
use super::demand::{self, Demand, DemandKind, Direction};
use super::gather_table::{GatherRow, GatherTable, RowSource};
use super::resources::DeviceResources;
use super::shape::Volume;
use super::{conflict, engine};
use crate::memory::Place;
use crate::vulkan::DeviceView;

/// Of `Entry` in gather.comp.
const ENTRY_SIZE: u64 = 24;
/// Long rows are split so that a dispatch has about this many workgroups, if the limits allow.
const WANTED_GROUPS: u64 = 1024;
const MIN_ENTRY_BYTES: u64 = 4 << 10;
const MAX_ENTRY_BYTES: u64 = 32 << 10;

/// A longer table is not worth comparing with other work.
const MAX_COMPARED_ROWS: usize = 4;

fn entry_bytes(table: &GatherTable) -> u64 {
    (table.bytes / WANTED_GROUPS)
        .next_power_of_two()
        .clamp(MIN_ENTRY_BYTES, MAX_ENTRY_BYTES)
}

pub fn demand(table: &GatherTable) -> Demand {
    let rows = table.len() as u64;
    let kind = match table.first.direction() {
        Some(direction) if rows == 1 && table.staged == 0 => {
            DemandKind::Link(direction, table.bytes)
        }
        _ => DemandKind::Compute,
    };
    // At worst, each row is a wave with entries of its own.
    let entries =
        rows * CommandBatch::room_for(ENTRY_SIZE) + table.bytes / entry_bytes(table) * ENTRY_SIZE;
    Demand {
        bytes: table.bytes,
        scratch: table.staged + entries,
        starts_on_host: table.staged_direction() == Some(Direction::Upload),
        ends_on_host: table.staged_direction() == Some(Direction::Download),
        ..Demand::new(
            table.device,
            kind,
            demand::copy_time(table.bytes, table.touches_host),
        )
    }
}

/// Whether a table may overlap other work that it does not conflict with. A small download may
/// not: the host may be polling it, to learn that the work before it is done.
pub fn may_overlap(table: &GatherTable) -> bool {
    table.len() <= MAX_COMPARED_ROWS
        && (!table.touches_host || (table.len() == 1 && !table.first.reads_a_device()))
}

/// Records a table, into a batch with the scratch room that it demands. The caller has an
/// `Activity`.
pub fn record(table: &GatherTable, on_device: &DeviceResources, batch: &mut CommandBatch) {
    if !on_device.device.is_compute_queue(batch.queue()) {
        return engine::record(&mut batch.commands, &table.first);
    }
    let mut entries = Vec::new();
    for (index, wave) in conflict::waves(table.rows()).enumerate() {
        if index > 0 {
            batch.commands.barrier();
        }
        if let [row] = wave {
            record_row(table, row, on_device, batch);
            continue;
        }
        let entry_bytes = entry_bytes(table);
        entries.clear();
        entries.reserve(wave.len() * ENTRY_SIZE as usize);
        for row in wave {
            let (dst, src) = (
                destination_address(table, row, batch),
                source_address(table, row, batch),
            );
            append_entries(&mut entries, dst, src, row.size.into(), entry_bytes);
        }
        let args = batch.write(&entries).view().address.to_ne_bytes();
        let groups = [(entries.len() as u64 / ENTRY_SIZE) as u32, 1, 1];
        // SAFETY: the shader touches only the batch's scratch buffer and the rows, which their ops
        // vouch for. The context keeps the pipeline until its devices are idle.
        unsafe { (batch.commands).dispatch(&on_device.shaders().gather, &args, groups) };
    }
}

/// A row that is alone goes into the arguments, which spares the device a read of host memory.
fn record_row(
    table: &GatherTable,
    row: &GatherRow,
    on_device: &DeviceResources,
    batch: &mut CommandBatch,
) {
    let addresses = [
        destination_address(table, row, batch),
        source_address(table, row, batch),
    ];
    let [dst, src] = addresses.map(|address| Place {
        view: Some(DeviceView {
            address,
            ..DeviceView::default()
        }),
        ..Place::default()
    });
    // SAFETY: each side is the row's or in the scratch buffer, and a shader needs only addresses.
    let op = unsafe { CopyOp::linear(dst, src, row.size.into()) };
    on_device.shaders().record(&mut batch.commands, &op);
}

/// Where the device writes a row. For a destination that it cannot reach, that is in the batch.
#[inline]
fn destination_address(table: &GatherTable, row: &GatherRow, batch: &mut CommandBatch) -> u64 {
    if table.staged_direction() != Some(Direction::Download) {
        return row.dst;
    }
    let dst = Endpoint::linear(Place::unpinned(row.dst));
    // SAFETY: the row's op vouches for its destination.
    let staged = unsafe { batch.stage_download(dst, Volume::linear(row.size.into())) };
    staged.view().address
}

/// Where the device finds a row's source. One that it cannot reach is copied into the batch.
#[inline]
fn source_address(table: &GatherTable, row: &GatherRow, batch: &mut CommandBatch) -> u64 {
    let staged = match row.source {
        RowSource::DeviceAddress => return row.src,
        RowSource::Unpinned => {
            let src = Endpoint::linear(Place::unpinned(row.src));
            // SAFETY: the row's op vouches for its source.
            unsafe { batch.stage(src, Volume::linear(row.size.into())) }
        }
        RowSource::Captured | RowSource::Pattern => batch.write(table.captured(row)),
    };
    staged.view().address
}

#[inline]
fn append_entries(entries: &mut Vec<u8>, dst: u64, src: u64, size: u64, entry_bytes: u64) {
    let mut offset = 0;
    while offset < size {
        let entry = [dst + offset, src + offset, entry_bytes.min(size - offset)];
        entries.extend_from_slice(entry.map(u64::to_le_bytes).as_flattened());
        offset += entry_bytes;
    }
}
