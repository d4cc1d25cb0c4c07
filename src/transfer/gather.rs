//! The gather route: one dispatch of gather.comp moves many rows of a `GatherTable`.
//!
//! The shader reads a list of entries, and gives each a workgroup. A long row is several entries.

use super::batch::{CommandBatch, SCRATCH_SIZE};
use super::conflict;
use super::copy_op::Endpoint;
use super::gather_table::{GatherRow, GatherTable, RowSource};
use super::route::Route;
use super::shape::Volume;
use super::submitter::Submitter;
use crate::error::Result;
use crate::memory::Place;
use crate::vulkan::QueueKind;

/// Of `Entry` in gather.comp.
const ENTRY_SIZE: u64 = 24;
/// Long rows are split so that a dispatch has about this many workgroups, if the limits allow.
const WANTED_GROUPS: u64 = 1024;
const MIN_ENTRY_BYTES: u64 = 4 << 10;
const MAX_ENTRY_BYTES: u64 = 32 << 10;

pub fn run(submitter: &mut Submitter, table: &GatherTable) -> Result<()> {
    let resources = submitter.resources.clone();
    if table.route == Route::Staged {
        // The CPU reads these rows' sources, which earlier work may still be writing.
        submitter.finish()?;
    }
    let _activity = resources.health.begin()?;
    let bytes: u64 = table.rows().iter().map(|row| u64::from(row.size)).sum();
    let entry_bytes = (bytes / WANTED_GROUPS)
        .next_power_of_two()
        .clamp(MIN_ENTRY_BYTES, MAX_ENTRY_BYTES);
    let pipeline = &resources.devices[table.device].shaders().gather;
    let mut entries = Vec::new();
    for mut wave in conflict::waves(table.rows()) {
        while !wave.is_empty() {
            let (count, room) = rows_that_fit(wave, entry_bytes);
            let batch = submitter.batch_for(table.device, QueueKind::Compute, room)?;
            entries.clear();
            entries.reserve(count * ENTRY_SIZE as usize);
            for row in &wave[..count] {
                let src = source_address(table, row, batch);
                append_entries(&mut entries, row, src, entry_bytes);
            }
            let args = batch.write(&entries).view().address.to_ne_bytes();
            let groups = (entries.len() as u64 / ENTRY_SIZE) as u32;
            // SAFETY: the shader touches only the batch's scratch buffer and the rows, which their
            // ops vouch for. The context keeps the pipeline until its devices are idle.
            unsafe { batch.commands.dispatch(pipeline, &args, [groups, 1, 1]) };
            wave = &wave[count..];
        }
    }
    // The device starts on a full table while the next is recorded.
    if table.is_full() {
        submitter.flush()?;
    }
    Ok(())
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

/// How many of the first rows fit into one scratch buffer, and the room that they need.
fn rows_that_fit(rows: &[GatherRow], entry_bytes: u64) -> (usize, u64) {
    let mut room = CommandBatch::room_for(0);
    for (count, row) in rows.iter().enumerate() {
        let size = u64::from(row.size);
        let staged = if row.source == RowSource::DeviceAddress {
            0
        } else {
            CommandBatch::room_for(size)
        };
        let entries = (size + entry_bytes - 1) >> entry_bytes.trailing_zeros();
        match room + staged + entries * ENTRY_SIZE {
            needed if needed > SCRATCH_SIZE => return (count, room),
            needed => room = needed,
        }
    }
    (rows.len(), room)
}

#[inline]
fn append_entries(entries: &mut Vec<u8>, row: &GatherRow, src: u64, entry_bytes: u64) {
    let (mut offset, size) = (0, u64::from(row.size));
    while offset < size {
        let entry = [
            row.dst + offset,
            src + offset,
            entry_bytes.min(size - offset),
        ];
        entries.extend_from_slice(entry.map(u64::to_le_bytes).as_flattened());
        offset += entry_bytes;
    }
}
