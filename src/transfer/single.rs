//! A copy or set that does not share a dispatch with others.

use std::sync::Arc;

use super::batch::CommandBatch;
use super::copy_op::{CopyOp, CopySource, Endpoint};
use super::demand::{self, Demand, DemandKind, Direction, MemoryUse};
use super::lease::LeaseReservation;
use super::pipelines::MAX_DISPATCH_BYTES;
use super::resources::{ContextResources, DeviceResources};
use super::route::{BULK, Route};
use super::shape::Pieces;
use super::{cpu, engine, host, staged};
use crate::error::Result;
use crate::trace::Span;

/// The most bytes of a piece that crosses the link. Other streams' copies get a turn between pieces.
const MAX_LINK_PIECE: u64 = 64 << 20;
/// A shader takes about as long for a shorter row.
const MIN_ROW_BYTES: u64 = 64;

/// An enqueued op with its route, and with all that running it needs. A device does it in pieces,
/// each short enough for one submission. The CPU does it as one.
pub struct SingleCopy {
    op: CopyOp,
    route: Route,
    /// `None` if the CPU has a part in it.
    pieces: Option<Pieces>,
    captured: Vec<u8>,
    /// Of a bounce buffer, for the device on each side.
    _reservations: [Option<LeaseReservation>; 2],
}

impl SingleCopy {
    /// Captures and reserves what the op needs, so that running it cannot fail for memory.
    pub fn new(resources: &ContextResources, op: &CopyOp, route: Route) -> Result<Self> {
        let is_staged = matches!(route, Route::Staged | Route::Peer);
        let reserve = |side: &Endpoint| {
            let device = side.place.owner.filter(|_| is_staged);
            device
                .map(|device| resources.devices[usize::from(device)].reserve_staging())
                .transpose()
        };
        let mut reservations = [reserve(op.dst())?, None];
        if let CopySource::Memory(src) = op.src() {
            reservations[1] = reserve(src)?;
        }
        let mut captured = Vec::new();
        cpu::capture(op, &mut captured)?;
        Ok(Self {
            op: *op,
            route,
            pieces: pieces_of(resources, op, route),
            captured,
            _reservations: reservations,
        })
    }

    /// How many pieces a device does it in. `None` if it is for `run_on_host`.
    pub fn piece_count(&self) -> Option<u64> {
        self.pieces.as_ref().map(Pieces::count)
    }

    /// The op, with the captured bytes in place of a source to capture.
    fn op(&self) -> CopyOp {
        let (CopySource::Capture(_), volume) = (self.op.src(), self.op.volume()) else {
            return self.op;
        };
        let src = CopySource::Capture(Endpoint::of_bytes(&self.captured, volume));
        // SAFETY: the destination is the op's. The routes read a source to capture before they
        // return, and `new` put the whole volume into `captured`.
        unsafe { CopyOp::new(*self.op.dst(), src, volume) }
    }

    fn piece(&self, index: u64) -> CopyOp {
        let pieces = self.pieces.as_ref().expect("a device does this copy");
        self.op().piece(&pieces.get(index))
    }

    /// Does all of it, once the stream's earlier work is done.
    pub fn run_on_host(&self, resources: &Arc<ContextResources>) -> Result<()> {
        match self.route {
            Route::Staged | Route::Peer => staged::run(resources, &self.op()),
            route => host::run(resources, &self.op(), route),
        }
    }

    pub fn demand(&self, index: u64) -> Demand {
        let piece = self.piece(index);
        let (volume, direction) = (piece.volume(), piece.direction());
        let rows = volume.height * volume.depth;
        let bytes = volume.bytes().max(rows * MIN_ROW_BYTES);
        let time = demand::copy_time(bytes, direction.is_some());
        let (kind, time) = match (direction, piece.src(), self.route) {
            (Some(direction), CopySource::Memory(_), Route::Shader) if volume.is_linear() => {
                (DemandKind::Link(direction, volume.bytes()), time)
            }
            (Some(direction), CopySource::Memory(_), Route::Engine)
                if self.op.volume().bytes() >= BULK =>
            {
                // Every piece tells the size of the whole, so that the last one stays with the rest.
                let kind = DemandKind::Link(direction, self.op.volume().bytes());
                (kind, time.max(engine::region_time(&piece)))
            }
            (_, _, Route::Engine) => (DemandKind::Compute, time.max(engine::region_time(&piece))),
            _ => (DemandKind::Compute, time),
        };
        let scratch = match piece.src() {
            CopySource::Capture(_) => CommandBatch::room_for(volume.bytes()),
            CopySource::Pattern(_) if self.route == Route::Engine => engine::set_room(&piece),
            _ => 0,
        };
        let device = piece.device().expect("a device does this copy");
        Demand {
            bytes,
            scratch,
            ..Demand::new(device, kind, time)
        }
    }

    /// Records a piece, into a batch with the scratch room that it demands.
    pub fn record(&self, index: u64, on_device: &DeviceResources, batch: &mut CommandBatch) {
        let mut piece = self.piece(index);
        if let (&CopySource::Capture(src), volume) = (piece.src(), piece.volume()) {
            // SAFETY: the piece vouches for its sides, and the scratch buffer lasts as long as the
            // batch.
            piece = unsafe {
                let src = CopySource::Memory(batch.stage(src, volume));
                CopyOp::new(*piece.dst(), src, volume)
            };
        }
        let device = &on_device.device;
        // The planner takes a copy away from the engines only for the sake of a shader.
        let is_rerouted =
            self.route == Route::Engine && device.queue_counts().1 > 0 && on_device.has_shaders();
        match piece.src() {
            _ if !device.is_compute_queue(batch.queue()) => {
                engine::record(&mut batch.commands, &piece)
            }
            _ if is_rerouted && piece.direction() == Some(Direction::Upload) => on_device
                .shaders()
                .record_duplex(&mut batch.commands, &piece),
            _ if self.route == Route::Shader || is_rerouted => {
                on_device.shaders().record(&mut batch.commands, &piece)
            }
            CopySource::Pattern(pattern) => engine::record_set(batch, &piece, pattern),
            _ => engine::record(&mut batch.commands, &piece),
        }
    }

    /// The memory of a piece, or else of the whole.
    pub fn uses(&self, piece: Option<u64>) -> impl Iterator<Item = MemoryUse> {
        piece.map_or(self.op, |index| self.piece(index)).uses()
    }

    pub fn span(&self) -> Span<'static> {
        self.op.span(self.route)
    }
}

fn pieces_of(resources: &ContextResources, op: &CopyOp, route: Route) -> Option<Pieces> {
    let (volume, unit) = match op.src() {
        CopySource::Pattern(pattern) => (op.volume(), pattern.size() * 16),
        _ => (op.volume(), 16),
    };
    let most = match op.direction() {
        Some(_) => MAX_LINK_PIECE,
        None => MAX_DISPATCH_BYTES,
    };
    let most = most.min(
        resources.devices[op.device()?]
            .device
            .adapter
            .traits
            .max_job_bytes,
    );
    let most = match route {
        Route::Shader => most / MIN_ROW_BYTES * volume.width.min(MIN_ROW_BYTES),
        Route::Engine => most.min(engine::max_piece(op)),
        _ => return None,
    };
    Some(Pieces::new(volume, most, unit))
}
