//! The staged and peer routes: pieces pass through bounce buffers. Each worker has buffers of its
//! own, and fills one while another drains.

use std::collections::VecDeque;
use std::sync::Arc;

use super::copy_op::{CopyOp, CopySource, Endpoint};
use super::lease::Lease;
use super::resources::{BOUNCE_SIZE, ContextResources};
use super::route::Route;
use super::shape::{Piece, Pieces, Volume};
use super::{cpu, engine, host};
use crate::error::Result;
use crate::memory::Storage;
use crate::os::probe;
use crate::vulkan::{QueueKind, SyncPoint};
use crate::workers::{IndexCounter, WorkerRole};

/// Smaller pieces cost more in submissions than they gain in overlap.
const MIN_PIECE: u64 = 512 << 10;
/// A smaller destination is likely to be a buffer that is used again, and has its pages.
const MIN_POPULATED: u64 = 8 << 20;
const BOUNCES_PER_WORKER: usize = 2;
/// Nothing overlaps the first piece's hop, so there should be several.
const PIECES_PER_WORKER: u64 = 4;
/// Enough to keep both devices busy also when submitting is slow.
const PEER_WORKERS: u64 = 8;

/// One staged or peer copy, as its workers share it. The sides are those of a `CopyOp`.
struct StagedCopy {
    resources: Arc<ContextResources>,
    dst: Endpoint,
    src: Endpoint,
    pieces: Pieces,
    indices: IndexCounter,
    bytes: u64,
}

/// The host memory that one piece passes through. It is one lease, or two if no storage is reached
/// by both devices of a peer copy; the CPU then copies between the two.
struct BounceBuffer {
    leases: Vec<Lease<Storage>>,
    /// The device's latest work on it.
    sync_point: Option<SyncPoint>,
}

/// Does all of an op, once its stream's earlier work is done.
pub fn run(resources: &Arc<ContextResources>, op: &CopyOp) -> Result<()> {
    let (&dst, &CopySource::Memory(src), volume) = (op.dst(), op.src(), op.volume()) else {
        unreachable!("a staged copy reads memory");
    };
    let _activity = resources.health.begin()?;
    let workers = &resources.factory.workers;
    let is_peer = dst.place.owner.is_some() && src.place.owner.is_some();
    let (threads, size) = match volume.bytes() {
        bytes if is_peer => (PEER_WORKERS, piece_size(bytes, PEER_WORKERS)),
        // A copy engine takes about 20 µs for each submission, more than overlap would gain here.
        ..=BOUNCE_SIZE => (1, BOUNCE_SIZE),
        bytes => {
            let threads = workers.threads_for(bytes);
            (threads, piece_size(bytes, threads))
        }
    };
    let pieces = Pieces::new(volume, size, 4096);
    let copy = StagedCopy {
        resources: resources.clone(),
        dst,
        src,
        pieces,
        indices: IndexCounter::new(pieces.count()),
        bytes: volume.bytes(),
    };
    workers.share(threads.min(pieces.count()), move |role| copy.work(role))
}

fn piece_size(bytes: u64, threads: u64) -> u64 {
    (bytes / (threads * PIECES_PER_WORKER)).clamp(MIN_PIECE, BOUNCE_SIZE)
}

impl BounceBuffer {
    fn storage_for(&self, device: usize) -> Option<&Storage> {
        self.leases
            .iter()
            .map(|lease| &**lease)
            .find(|lease| lease.view(device).is_some())
    }

    /// This buffer as the other side of a hop to or from `other`.
    fn endpoint_for(&self, other: &Endpoint, volume: Volume) -> Endpoint {
        let device = other.place.owner.map_or(0, usize::from);
        Endpoint::dense(
            self.storage_for(device)
                .unwrap_or(&self.leases[0])
                .place(device),
            volume,
        )
    }

    fn wait_for_device(&mut self) -> Result<()> {
        self.sync_point
            .take()
            .map_or(Ok(()), |sync_point| sync_point.wait())
    }
}

impl Drop for BounceBuffer {
    fn drop(&mut self) {
        self.leases
            .iter_mut()
            .for_each(|lease| lease.sync_point = self.sync_point.clone());
    }
}

impl StagedCopy {
    /// One worker's share: it takes pieces until none is left.
    fn work(&self, role: WorkerRole) -> Result<()> {
        let mut empty = VecDeque::from_iter(self.lease_bounce_buffer(role == WorkerRole::Caller)?);
        let mut filled: VecDeque<(BounceBuffer, Piece)> = VecDeque::new();
        let mut may_grow = if empty.is_empty() {
            0
        } else {
            BOUNCES_PER_WORKER - 1
        };
        loop {
            // A device fills in the background, so every buffer is started before one is drained.
            while !empty.is_empty() && (filled.is_empty() || self.src.place.owner.is_some()) {
                let Some(piece) = self.indices.take().map(|index| self.pieces.get(index)) else {
                    break;
                };
                if may_grow > 0 && self.pieces.count() > 1 {
                    may_grow -= 1;
                    empty.extend(self.lease_bounce_buffer(false)?);
                }
                if let Some(mut bounce) = empty.pop_front() {
                    self.fill(&mut bounce, &piece)?;
                    filled.push_back((bounce, piece));
                }
            }
            let Some((mut bounce, piece)) = filled.pop_front() else {
                return empty.iter_mut().try_for_each(BounceBuffer::wait_for_device);
            };
            self.drain(&mut bounce, &piece)?;
            empty.push_back(bounce);
        }
    }

    /// Storage is leased in the order of the devices, so that waiting for it cannot deadlock.
    fn lease_bounce_buffer(&self, may_wait: bool) -> Result<Option<BounceBuffer>> {
        let mut devices: Vec<usize> = [self.dst, self.src]
            .iter()
            .filter_map(|end| end.place.owner.map(usize::from))
            .collect();
        devices.sort_unstable();
        let mut bounce = BounceBuffer {
            leases: Vec::new(),
            sync_point: None,
        };
        for device in devices {
            if bounce.storage_for(device).is_none() {
                let pool = &self.resources.devices[device].bounce_buffers;
                let lease = if may_wait {
                    Some(pool.take()?)
                } else {
                    pool.try_take()
                };
                let Some(lease) = lease else {
                    return Ok(None);
                };
                bounce.leases.push(lease);
            }
        }
        Ok(Some(bounce))
    }

    /// Starts the hop from the source into a bounce buffer.
    fn fill(&self, bounce: &mut BounceBuffer, piece: &Piece) -> Result<()> {
        bounce.wait_for_device()?;
        let dst = bounce.endpoint_for(&self.src, piece.volume);
        // SAFETY: the source is a piece of the op's, and a piece fits into a bounce buffer.
        bounce.sync_point = unsafe { self.hop(dst, self.src.at(piece), piece.volume) }?;
        Ok(())
    }

    /// Waits for `fill`, and starts the hop from the bounce buffer to the destination.
    fn drain(&self, bounce: &mut BounceBuffer, piece: &Piece) -> Result<()> {
        let (dst, volume) = (self.dst.at(piece), piece.volume);
        if dst.place.owner.is_none() && volume.is_linear() && self.bytes >= MIN_POPULATED {
            // One call faults untouched pages in much quicker than the copy would, page by page.
            probe::populate(&(dst.place.cpu..dst.place.cpu + volume.width), true);
        }
        bounce.wait_for_device()?;
        let (filled, src) = (
            bounce.endpoint_for(&self.src, volume),
            bounce.endpoint_for(&self.dst, volume),
        );
        if filled.place.cpu != src.place.cpu {
            // SAFETY: both sides are leased by `bounce`, and a piece fits into each.
            cpu::run(&unsafe { CopyOp::new(src, CopySource::Memory(filled), volume) });
        }
        // SAFETY: the destination is a piece of the op's, and a piece fits into a bounce buffer.
        bounce.sync_point = unsafe { self.hop(dst, src, volume) }?;
        Ok(())
    }

    /// Whether both sides are on one card, so that pieces go up and down its link at once.
    fn shares_link(&self) -> bool {
        let card = |device: u8| {
            self.resources.devices[usize::from(device)]
                .device
                .adapter
                .index
        };
        self.dst.place.owner.map(card) == self.src.place.owner.map(card)
    }

    /// Copies into or out of a bounce buffer: by the device that owns a side, or else by the CPU.
    ///
    /// # Safety
    /// Both sides hold the volume until the sync point that is returned is done.
    unsafe fn hop(
        &self,
        mut dst: Endpoint,
        mut src: Endpoint,
        volume: Volume,
    ) -> Result<Option<SyncPoint>> {
        self.resources.health.check_not_lost()?;
        let volume = volume.simplified(&mut [&mut dst.pitch, &mut src.pitch]);
        // SAFETY: by this function's contract.
        let op = unsafe { CopyOp::new(dst, CopySource::Memory(src), volume) };
        let Some(device) = op.device() else {
            match self.pieces.count() {
                1 => host::run(&self.resources, &op, Route::Host)?,
                _ => cpu::run(&op),
            }
            return Ok(None);
        };
        let on_device = &self.resources.devices[device];
        let is_duplex = dst.place.owner.is_some() && self.shares_link();
        let by_shader = (is_duplex || !volume.is_linear()) && on_device.has_shaders();
        let kind = match dst.place.owner {
            _ if by_shader => QueueKind::Compute,
            Some(_) => QueueKind::Upload,
            None => QueueKind::Download,
        };
        let mut batch = on_device.begin_batch(on_device.device.queue_for(kind))?;
        let commands = &mut batch.commands;
        match by_shader {
            true if is_duplex => on_device.shaders().record_duplex(commands, &op),
            true => on_device.shaders().record(commands, &op),
            false => engine::record(commands, &op),
        }
        on_device.submit(&mut batch, &[], true).map(Some)
    }
}
