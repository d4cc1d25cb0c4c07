//! The gather route: small copies are rows of a table, and one dispatch moves many.

use std::ops::Range;

use super::conflict::{self, Accesses};
use super::copy_op::{self, CopyOp, CopySource, Endpoint};
use super::resources::{CommandBatch, SCRATCH_SIZE};
use super::route::{Route, SMALL};
use super::shape::Volume;
use super::{ContextResources, Submitter, cpu};
use crate::error::Result;
use crate::memory::Place;
use crate::sync::Mutex;
use crate::trace::Span;
use crate::vulkan::QueueKind;

const MAX_ROWS: usize = 1024;
const MAX_CAPTURED: usize = 192 << 10;
const MAX_SPARES: usize = 96;
const MIN_SPARE_BYTES: usize = 8 << 10;
/// As in gather.comp.
const ENTRY_SIZE: u64 = 24;
/// Long rows are split so that a dispatch has about this many workgroups, if the limits allow.
const WANTED_GROUPS: u64 = 1024;
const MIN_ENTRY_BYTES: u64 = 4 << 10;
const MAX_ENTRY_BYTES: u64 = 32 << 10;

/// What a row's `src` is.
#[derive(Clone, Copy, PartialEq)]
enum RowSource {
    DeviceAddress,
    /// An offset into the captured bytes.
    Captured,
    /// As `Captured`, but the bytes are a pattern's.
    Pattern,
    /// A host address, which the CPU reads when the stream gets there.
    Unpinned,
}

#[derive(Clone, Copy)]
struct GatherRow {
    dst: u64,
    dst_key: u64,
    src: u64,
    src_key: u64,
    size: u32,
    origin: RowSource,
}

/// Consecutive small copies and sets of one stream.
pub struct GatherTable {
    device: usize,
    route: Route,
    cause: Option<&'static str>,
    rows: Vec<GatherRow>,
    captured: Vec<u8>,
}

/// The buffers of rows that have run. New ones would be faulted in again at every burst.
#[derive(Default)]
pub struct SpareTables(Mutex<Vec<(Vec<GatherRow>, Vec<u8>)>>);

/// The little that a row needs to know of a place that its device reaches.
#[derive(Clone, Copy)]
pub struct Spot {
    address: u64,
    key: u64,
    pub is_on_device: bool,
}

impl SpareTables {
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Spot {
    #[inline(always)]
    pub fn at(place: &Place, offset: u64) -> Option<Self> {
        Some(Self {
            address: place.view.as_ref()?.address + offset,
            key: place.key + offset,
            is_on_device: place.owner.is_some(),
        })
    }
}

impl Accesses for GatherRow {
    fn written(&self) -> Range<u64> {
        self.dst_key..self.dst_key + u64::from(self.size)
    }

    fn read(&self) -> Option<Range<u64>> {
        let in_memory = matches!(self.origin, RowSource::DeviceAddress | RowSource::Unpinned);
        in_memory.then(|| self.src_key..self.src_key + u64::from(self.size))
    }
}

impl GatherTable {
    /// Whether an order with this route travels as a row. Small staged uploads do, since a table is
    /// as good a bounce buffer as any.
    #[inline]
    pub fn can_hold(resources: &ContextResources, op: &CopyOp, route: Route) -> bool {
        match (route, op.dst.place.owner) {
            (Route::Gather, _) => true,
            (Route::Staged, Some(device)) => {
                op.volume.is_linear()
                    && op.volume.width <= SMALL
                    && resources.devices[usize::from(device)].has_shaders()
            }
            _ => false,
        }
    }

    /// Rows that begin with `op`.
    pub fn new(
        resources: &ContextResources,
        op: &CopyOp,
        route: Route,
        device: usize,
    ) -> Result<Self> {
        let (rows, captured) = resources.spare_tables.0.lock().pop().unwrap_or_default();
        let mut new = Self {
            device,
            route,
            cause: op.cause,
            rows,
            captured,
        };
        new.push(op).map(|()| new)
    }

    /// Keeps large buffers for later rows.
    pub(super) fn recycle(mut self, spares: &SpareTables) {
        if self.rows.capacity() * size_of::<GatherRow>() + self.captured.capacity()
            >= MIN_SPARE_BYTES
        {
            self.rows.clear();
            self.captured.clear();
            let mut spares = spares.0.lock();
            if spares.len() < MAX_SPARES {
                spares.push((self.rows, self.captured));
            }
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.rows.len() == MAX_ROWS || self.captured.len() >= MAX_CAPTURED
    }

    #[inline]
    pub fn accept(&self, device: usize, route: Route, cause: Option<&'static str>) -> bool {
        self.device == device && self.route == route && self.cause == cause && !self.is_full()
    }

    #[inline]
    pub fn push_copy(&mut self, dst: Spot, src: Spot, size: u64) {
        self.rows.push(GatherRow {
            dst: dst.address,
            dst_key: dst.key,
            src: src.address,
            src_key: src.key,
            size: size as u32,
            origin: RowSource::DeviceAddress,
        });
    }

    pub fn push(&mut self, op: &CopyOp) -> Result<()> {
        let offset = self.captured.len() as u64;
        let (origin, src, src_key) = match &op.src {
            CopySource::Memory(Endpoint { place, .. }) => match place.view {
                Some(view) => (RowSource::DeviceAddress, view.address, place.key),
                None => (RowSource::Unpinned, place.cpu, place.key),
            },
            CopySource::Capture(src) => {
                cpu::capture(&mut self.captured, *src, op.volume)?;
                (RowSource::Captured, offset, 0)
            }
            CopySource::Pattern(pattern) => {
                self.captured.extend(pattern.repeated(op.volume.width));
                (RowSource::Pattern, offset, 0)
            }
        };
        self.rows.push(GatherRow {
            dst: op.dst.view().address,
            dst_key: op.dst.place.key,
            src,
            src_key,
            size: op.volume.width as u32,
            origin,
        });
        Ok(())
    }

    /// Takes back the latest rows.
    pub fn remove_last(&mut self, count: usize) {
        self.rows.truncate(self.rows.len() - count);
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Range<u64>> {
        self.rows
            .iter()
            .flat_map(|row| row.read().into_iter().chain([row.written()]))
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = Span<'static>> {
        let span = |row: &GatherRow| {
            copy_op::span(
                row.origin == RowSource::Pattern,
                row.size.into(),
                self.route,
                self.cause,
            )
        };
        self.rows.iter().map(span)
    }

    pub(super) fn run(&self, submitter: &mut Submitter) -> Result<()> {
        let resources = submitter.resources.clone();
        if self.route == Route::Staged {
            submitter.finish()?;
        }
        let _activity = resources.health.begin()?;
        let bytes: u64 = self.rows.iter().map(|row| u64::from(row.size)).sum();
        let entry_bytes = (bytes / WANTED_GROUPS)
            .next_power_of_two()
            .clamp(MIN_ENTRY_BYTES, MAX_ENTRY_BYTES);
        let pipeline = &resources.devices[self.device].shaders().gather;
        let mut table = Vec::new();
        for mut wave in conflict::waves(&self.rows) {
            while !wave.is_empty() {
                let (count, room) = fitting(wave, entry_bytes);
                let batch = submitter.batch_for(self.device, QueueKind::Compute, room)?;
                table.clear();
                table.reserve(count * ENTRY_SIZE as usize);
                for row in &wave[..count] {
                    append_entries(
                        &mut table,
                        row,
                        self.source_address(row, batch),
                        entry_bytes,
                    );
                }
                let address = batch.write(&table).view().address;
                let groups = (table.len() as u64 / ENTRY_SIZE) as u32;
                batch
                    .commands
                    .dispatch(pipeline, &address.to_ne_bytes(), [groups, 1, 1]);
                wave = &wave[count..];
            }
        }
        // The device starts on a full table while the next is recorded.
        if self.is_full() {
            submitter.flush()?;
        }
        Ok(())
    }

    /// Where the device finds a row's bytes. Those that it cannot reach go into the frame.
    #[inline]
    fn source_address(&self, row: &GatherRow, batch: &mut CommandBatch) -> u64 {
        let staged = match row.origin {
            RowSource::DeviceAddress => return row.src,
            RowSource::Unpinned => batch.stage(
                Endpoint::linear(Place::unpinned(row.src)),
                Volume::linear(row.size.into()),
            ),
            RowSource::Captured | RowSource::Pattern => {
                batch.write(&self.captured[row.src as usize..][..row.size as usize])
            }
        };
        staged.view().address
    }
}

/// How many of the rows fit into one table, and the room that they need.
fn fitting(rows: &[GatherRow], entry_bytes: u64) -> (usize, u64) {
    let mut room = CommandBatch::room_for(0);
    for (count, row) in rows.iter().enumerate() {
        let size = u64::from(row.size);
        let staged = if row.origin == RowSource::DeviceAddress {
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
fn append_entries(table: &mut Vec<u8>, row: &GatherRow, src: u64, entry_bytes: u64) {
    let (mut offset, size) = (0, u64::from(row.size));
    while offset < size {
        let entry = [
            row.dst + offset,
            src + offset,
            entry_bytes.min(size - offset),
        ];
        table.extend_from_slice(entry.map(u64::to_le_bytes).as_flattened());
        offset += entry_bytes;
    }
}
