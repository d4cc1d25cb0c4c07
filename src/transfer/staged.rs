//! The staged and peer routes: pieces pass through bounce buffers. Each worker has buffers of its
//! own, and fills one while another drains.

use std::collections::VecDeque;
use std::sync::Arc;

use vkferry_abi::VKF_DEVICE_COPY_ENGINES;

use super::resources::SLOT_SIZE;
use super::shape::{Piece, Pieces, Volume};
use super::stock::Lease;
use super::{End, Input, Lane, Resources, cpu, engine};
use crate::error::Result;
use crate::memory::Storage;
use crate::os::areas;
use crate::vulkan::{Engine, Ticket};
use crate::workers::{Role, Turns};

/// Smaller pieces cost more in submissions than they gain in overlap.
const MIN_PIECE: u64 = 512 << 10;
const BOUNCES_PER_WORKER: usize = 2;
/// Enough to keep both devices busy also when submitting is slow.
const PEER_WORKERS: u64 = 8;

struct Pipeline {
    resources: Arc<Resources>,
    ordinal: usize,
    dst: End,
    src: End,
    pieces: Pieces,
    turns: Turns,
    leaves_in_flight: bool,
}

/// One slot, or two if the first is out of a device's reach.
struct Bounce {
    slots: Vec<Lease<Storage>>,
    /// The device's latest work on it.
    ticket: Option<Ticket>,
}

/// Returns once the CPU's part is done. Only an upload on a copy engine is then still in flight.
pub fn run(lane: &mut Lane, dst: End, src: End, volume: Volume) -> Result<()> {
    let (resources, ordinal) = (lane.resources.clone(), lane.ordinal);
    let upload_engine = dst
        .place
        .owner
        .filter(|_| src.place.owner.is_none() && volume.is_linear())
        .and_then(|device| {
            let device = &resources.gear[usize::from(device)].device;
            device
                .has(VKF_DEVICE_COPY_ENGINES)
                .then(|| (device, device.queue_for(Engine::Upload, ordinal)))
        });
    // Uploads before this one cannot write what the CPU reads, and their queue keeps the order.
    match upload_engine {
        Some((device, queue))
            if device.is_upload_only(queue) && lane.is_on(device.position, queue) =>
        {
            lane.flush().map(drop)?
        }
        _ => lane.finish()?,
    }
    let _activity = resources.health.begin()?;
    let workers = &resources.supply.workers;
    let is_peer = dst.place.owner.is_some() && src.place.owner.is_some();
    let threads = if is_peer {
        PEER_WORKERS
    } else {
        workers.limit()
    };
    let size = (volume.bytes() / (threads * BOUNCES_PER_WORKER as u64)).clamp(MIN_PIECE, SLOT_SIZE);
    let pieces = Pieces::new(volume, size, 4096);
    let pipeline = Pipeline {
        resources: resources.clone(),
        ordinal,
        dst,
        src,
        pieces,
        turns: Turns::new(pieces.count()),
        leaves_in_flight: upload_engine.is_some(),
    };
    workers.share(threads.min(pieces.count()), move |role| pipeline.work(role))?;
    if let Some((device, queue)) = upload_engine {
        lane.adopt(device.latest(queue));
    }
    Ok(())
}

impl Bounce {
    fn slot_for(&self, device: usize) -> Option<&Storage> {
        self.slots
            .iter()
            .map(|slot| &**slot)
            .find(|slot| slot.view(device).is_some())
    }

    /// The end at which `other` meets this buffer.
    fn facing(&self, other: &End, volume: Volume) -> End {
        let device = other.place.owner.map_or(0, usize::from);
        End::dense(
            self.slot_for(device)
                .unwrap_or(&self.slots[0])
                .place(device),
            volume,
        )
    }

    fn settle(&mut self) -> Result<()> {
        self.ticket.take().map_or(Ok(()), |ticket| ticket.wait())
    }
}

impl Drop for Bounce {
    fn drop(&mut self) {
        self.slots
            .iter_mut()
            .for_each(|slot| slot.ticket = self.ticket.clone());
    }
}

impl Pipeline {
    fn work(&self, role: Role) -> Result<()> {
        let mut empty = VecDeque::from_iter(self.bounce(role == Role::Caller)?);
        let mut filled: VecDeque<(Bounce, Piece)> = VecDeque::new();
        let mut may_grow = if empty.is_empty() {
            0
        } else {
            BOUNCES_PER_WORKER - 1
        };
        loop {
            // A device fills in the background, so every buffer is started before one is drained.
            while !empty.is_empty() && (filled.is_empty() || self.src.place.owner.is_some()) {
                let Some(piece) = self.turns.take().map(|turn| self.pieces.get(turn)) else {
                    break;
                };
                if may_grow > 0 && self.pieces.count() > 1 {
                    may_grow -= 1;
                    empty.extend(self.bounce(false)?);
                }
                if let Some(mut bounce) = empty.pop_front() {
                    self.fill(&mut bounce, &piece)?;
                    filled.push_back((bounce, piece));
                }
            }
            let Some((mut bounce, piece)) = filled.pop_front() else {
                return if self.leaves_in_flight {
                    Ok(())
                } else {
                    empty.iter_mut().try_for_each(Bounce::settle)
                };
            };
            self.drain(&mut bounce, &piece)?;
            empty.push_back(bounce);
        }
    }

    /// Slots are taken in the order of their devices, so that waiting for them cannot deadlock.
    fn bounce(&self, may_wait: bool) -> Result<Option<Bounce>> {
        let mut devices: Vec<usize> = [self.dst, self.src]
            .iter()
            .filter_map(|end| end.place.owner.map(usize::from))
            .collect();
        devices.sort_unstable();
        let mut bounce = Bounce {
            slots: Vec::new(),
            ticket: None,
        };
        for device in devices {
            if bounce.slot_for(device).is_none() {
                let stock = &self.resources.gear[device].slots;
                let slot = if may_wait {
                    Some(stock.take()?)
                } else {
                    stock.try_take()
                };
                let Some(slot) = slot else {
                    return Ok(None);
                };
                bounce.slots.push(slot);
            }
        }
        Ok(Some(bounce))
    }

    fn fill(&self, bounce: &mut Bounce, piece: &Piece) -> Result<()> {
        bounce.settle()?;
        bounce.ticket = self.copy(
            bounce.facing(&self.src, piece.volume),
            self.src.at(piece),
            piece.volume,
        )?;
        Ok(())
    }

    fn drain(&self, bounce: &mut Bounce, piece: &Piece) -> Result<()> {
        let (dst, volume) = (self.dst.at(piece), piece.volume);
        if dst.place.owner.is_none() && volume.is_linear() && self.pieces.count() > 1 {
            // One call faults untouched pages in much quicker than the copy would, page by page.
            areas::populate(&(dst.place.cpu..dst.place.cpu + volume.width), true);
        }
        bounce.settle()?;
        let (filled, src) = (
            bounce.facing(&self.src, volume),
            bounce.facing(&self.dst, volume),
        );
        if filled.place.cpu != src.place.cpu {
            cpu::copy(src, filled, volume);
        }
        bounce.ticket = self.copy(dst, src, volume)?;
        Ok(())
    }

    /// Whether both ends are on one card, so that pieces go up and down its link at once.
    fn shares_link(&self) -> bool {
        let card = |device: u8| {
            self.resources.gear[usize::from(device)]
                .device
                .adapter
                .index
        };
        self.dst.place.owner.map(card) == self.src.place.owner.map(card)
    }

    /// One hop, by the device that owns an end of it or else by the CPU.
    fn copy(&self, dst: End, src: End, volume: Volume) -> Result<Option<Ticket>> {
        self.resources.health.proceed()?;
        let Some(device) = dst.place.owner.or(src.place.owner) else {
            cpu::copy(dst, src, volume);
            return Ok(None);
        };
        let gear = &self.resources.gear[usize::from(device)];
        let (mut dst, mut src) = (dst, src);
        let volume = volume.simplified(&mut [&mut dst.pitch, &mut src.pitch]);
        let is_duplex = dst.place.owner.is_some() && self.shares_link();
        let by_shader = (is_duplex || !volume.is_linear()) && gear.has_shaders();
        let engine = match dst.place.owner {
            _ if by_shader => Engine::Compute,
            Some(_) => Engine::Upload,
            None => Engine::Download,
        };
        let mut frame = gear.open(gear.device.queue_for(engine, self.ordinal))?;
        match by_shader {
            true if is_duplex => {
                gear.shaders()
                    .record_duplex(&mut frame.commands, dst, src, volume)
            }
            true => gear
                .shaders()
                .record(&mut frame.commands, dst, Input::Memory(src), volume),
            false => engine::record(&mut frame.commands, dst, src, volume),
        }
        gear.submit(frame).map(Some)
    }
}
