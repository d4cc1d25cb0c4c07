//! The table in which a stream collects consecutive small copies and sets, for the gather route.

use std::ops::Range;

use super::batch::CommandBatch;
use super::conflict::Accesses;
use super::copy_op::{self, CopyOp, CopySource, Endpoint};
use super::cpu;
use super::demand::{Direction, MemoryUse};
use super::route::{Route, SMALL};
use crate::error::Result;
use crate::invariants::Rank;
use crate::sync::Mutex;
use crate::trace::Span;

const MAX_ROWS: usize = 1024;
/// A table is full once its rows move this many bytes, which keeps its time short.
const MAX_BYTES: u64 = 16 << 20;
/// It is full, too, once they take this much of a scratch buffer. One more row and the shader's
/// entries still fit.
const MAX_STAGED: u64 = 160 << 10;
/// The largest staged download that becomes a row.
const MAX_STAGED_DOWNLOAD: u64 = 128 << 10;
const MAX_SPARES: usize = 96;
/// Smaller buffers are quick enough to allocate again.
const MIN_SPARE_BYTES: usize = 8 << 10;

/// What a row's `src` is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowSource {
    DeviceAddress,
    /// An offset into the table's captured bytes.
    Captured,
    /// As `Captured`, but the bytes are a pattern's.
    Pattern,
    /// A host address, which the CPU reads when the stream gets there.
    Unpinned,
}

/// One linear copy or set. `dst` is a device address, but in a staged download a host address. The
/// keys are as in `Place`.
#[derive(Clone, Copy)]
pub(super) struct GatherRow {
    pub dst: u64,
    dst_key: u64,
    pub src: u64,
    src_key: u64,
    pub size: u32,
    pub source: RowSource,
}

/// Consecutive small copies and sets of one stream, with one device, route and cause; if they are
/// staged, with one direction too. Each row comes from a `CopyOp`, which vouches for its memory.
pub struct GatherTable {
    pub(super) device: usize,
    pub(super) route: Route,
    /// The op of its first row.
    pub(super) first: CopyOp,
    pub(super) bytes: u64,
    /// The scratch room that the rows' own bytes take.
    pub(super) staged: u64,
    /// Whether any row may cross the link.
    pub(super) touches_host: bool,
    rows: Vec<GatherRow>,
    captured: Vec<u8>,
}

/// The buffers of tables that have run. New ones would be faulted in again for every table.
pub struct SpareTables(Mutex<Vec<(Vec<GatherRow>, Vec<u8>)>>);

impl SpareTables {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Rank::SpareTables, Vec::new()))
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Accesses for GatherRow {
    fn written(&self) -> Range<u64> {
        self.dst_key..self.dst_key + u64::from(self.size)
    }

    fn read(&self) -> Option<Range<u64>> {
        let in_memory = matches!(self.source, RowSource::DeviceAddress | RowSource::Unpinned);
        in_memory.then(|| self.src_key..self.src_key + u64::from(self.size))
    }
}

impl GatherTable {
    /// Whether an op with this route becomes a row. Small staged copies do too, since a batch's
    /// scratch buffer is as good a bounce buffer as any.
    #[inline]
    pub fn can_hold(op: &CopyOp, route: Route, has_shaders: bool) -> bool {
        let most = match (route, op.direction()) {
            (Route::Gather, _) => return true,
            (Route::Staged, Some(Direction::Upload)) => SMALL,
            (Route::Staged, _) => MAX_STAGED_DOWNLOAD,
            _ => return false,
        };
        has_shaders && op.volume().is_linear() && op.volume().width <= most
    }

    /// A table whose first row is `op`.
    pub fn new(spares: &SpareTables, op: &CopyOp, route: Route, device: usize) -> Result<Self> {
        let (rows, captured) = spares.0.lock().pop().unwrap_or_default();
        let mut table = Self {
            device,
            route,
            first: *op,
            bytes: 0,
            staged: 0,
            touches_host: false,
            rows,
            captured,
        };
        table.push(op).map(|()| table)
    }

    /// Keeps large buffers for later tables.
    pub fn recycle(mut self, spares: &SpareTables) {
        let bytes = self.rows.capacity() * size_of::<GatherRow>() + self.captured.capacity();
        if bytes >= MIN_SPARE_BYTES {
            self.rows.clear();
            self.captured.clear();
            let mut spares = spares.0.lock();
            if spares.len() < MAX_SPARES {
                spares.push((self.rows, self.captured));
            }
        }
    }

    /// Whether an op with this route and device can be its next row.
    #[inline]
    pub fn accepts(&self, op: &CopyOp, route: Route, device: usize) -> bool {
        (self.device, self.route, self.first.cause) == (device, route, op.cause)
            && (route == Route::Gather || self.first.direction() == op.direction())
            && self.rows.len() < MAX_ROWS
            && self.bytes < MAX_BYTES
            && self.staged < MAX_STAGED
    }

    /// The direction of its rows, if they are staged.
    pub(super) fn staged_direction(&self) -> Option<Direction> {
        self.first
            .direction()
            .filter(|_| self.route == Route::Staged)
    }

    /// It fails only for lack of memory to capture the source.
    #[inline(always)]
    pub fn push(&mut self, op: &CopyOp) -> Result<()> {
        let (offset, size) = (self.captured.len() as u64, op.volume().width);
        let (source, src, src_key) = match op.src() {
            CopySource::Memory(Endpoint { place, .. }) => match place.view {
                Some(view) => (RowSource::DeviceAddress, view.address, place.key),
                None => (RowSource::Unpinned, place.cpu, place.key),
            },
            CopySource::Capture(_) => {
                cpu::capture(op, &mut self.captured)?;
                (RowSource::Captured, offset, 0)
            }
            CopySource::Pattern(pattern) => {
                self.captured.extend(pattern.repeated(size));
                (RowSource::Pattern, offset, 0)
            }
        };
        let dst = op.dst().place;
        if source != RowSource::DeviceAddress || dst.view.is_none() {
            self.staged += CommandBatch::room_for(size);
        }
        self.bytes += size;
        self.touches_host |= op.direction().is_some();
        self.rows.push(GatherRow {
            dst: dst.view.map_or(dst.cpu, |view| view.address),
            dst_key: dst.key,
            src,
            src_key,
            size: size as u32,
            source,
        });
        Ok(())
    }

    /// Takes back the latest rows. The totals stay, as upper bounds.
    pub fn remove_last(&mut self, count: usize) {
        self.rows.truncate(self.rows.len() - count);
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn rows(&self) -> &[GatherRow] {
        &self.rows
    }

    /// The source of a row that is `Captured` or a `Pattern`.
    pub(super) fn captured(&self, row: &GatherRow) -> &[u8] {
        &self.captured[row.src as usize..][..row.size as usize]
    }

    pub fn uses(&self) -> impl Iterator<Item = MemoryUse> {
        self.rows.iter().flat_map(|row| {
            let read = row.read().map(|keys| MemoryUse {
                keys,
                writes: false,
            });
            read.into_iter().chain([MemoryUse {
                keys: row.written(),
                writes: true,
            }])
        })
    }

    pub fn spans(&self) -> impl Iterator<Item = Span<'static>> {
        self.rows.iter().map(|row| {
            let is_set = row.source == RowSource::Pattern;
            copy_op::span(is_set, row.size.into(), self.route, self.first.cause)
        })
    }
}
