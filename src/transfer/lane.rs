//! One stream's way onto the hardware queues.
//!
//! On one queue, barriers keep the order. Before work moves to another queue or to the CPU, the
//! host waits for what is in flight; so no hardware queue ever waits.

use std::collections::VecDeque;
use std::sync::Arc;

use super::resources::Frame;
use super::shape::Piece;
use super::stock::Lease;
use super::{Input, Resources};
use crate::error::Result;
use crate::vulkan::{Commands, Engine, Ticket};

const MAX_IN_FLIGHT: usize = 8;
/// A longer submission would keep the device waiting while it is recorded.
const MAX_STEPS: u32 = 128;

pub struct Lane {
    pub(super) resources: Arc<Resources>,
    /// Spreads streams over a device's queues.
    pub(super) ordinal: usize,
    open: Option<Open>,
    /// All on one queue, oldest first.
    in_flight: VecDeque<Ticket>,
}

struct Open {
    device: usize,
    frame: Lease<Frame>,
    steps: u32,
}

impl Lane {
    pub fn new(resources: Arc<Resources>, ordinal: usize) -> Self {
        Self {
            resources,
            ordinal,
            open: None,
            in_flight: VecDeque::new(),
        }
    }

    /// A frame for the next command, with `room` bytes left in its table.
    pub(super) fn step(&mut self, device: usize, engine: Engine, room: u64) -> Result<&mut Frame> {
        let queue = self.resources.gear[device]
            .device
            .queue_for(engine, self.ordinal);
        let suits = |open: &mut Open| {
            (open.device, open.frame.queue()) == (device, queue)
                && open.frame.room() >= room
                && open.steps < MAX_STEPS
        };
        let open = match self.open.take_if(suits) {
            Some(open) => open,
            None => {
                self.change_to(device, queue)?;
                let frame = self.resources.gear[device].open(queue)?;
                Open {
                    device,
                    frame,
                    steps: 0,
                }
            }
        };
        let open = self.open.insert(open);
        open.steps += 1;
        Ok(&mut open.frame)
    }

    /// As `step`, with a piece of a source that the device can use. Captured bytes go into the table.
    pub(super) fn step_from(
        &mut self,
        device: usize,
        engine: Engine,
        src: Input,
        piece: &Piece,
    ) -> Result<(&mut Frame, Input)> {
        let room = if let Input::Capture(_) = src {
            Frame::room_for(piece.volume.bytes())
        } else {
            0
        };
        let frame = self.step(device, engine, room)?;
        let src = match src {
            Input::Memory(src) => Input::Memory(src.at(piece)),
            Input::Capture(src) => Input::Memory(frame.stage(src.at(piece), piece.volume)),
            pattern => pattern,
        };
        Ok((frame, src))
    }

    /// Submits commands that were recorded and ended elsewhere.
    pub(super) fn submit(&mut self, device: usize, commands: &Commands) -> Result<()> {
        let queue = self.resources.gear[device]
            .device
            .queue_for(Engine::Compute, self.ordinal);
        self.change_to(device, queue)?;
        self.in_flight
            .push_back(self.resources.gear[device].device.submit(queue, commands)?);
        Ok(())
    }

    fn change_to(&mut self, device: usize, queue: usize) -> Result<()> {
        self.flush()?;
        let device = &self.resources.gear[device].device;
        if self
            .in_flight
            .back()
            .is_some_and(|latest| !latest.is_on(device, queue))
        {
            return self.finish();
        }
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            self.in_flight
                .pop_front()
                .map_or(Ok(()), |oldest| oldest.wait())?;
        }
        Ok(())
    }

    /// Whether the latest work is for this queue.
    pub(super) fn is_on(&self, device: usize, queue: usize) -> bool {
        match &self.open {
            Some(open) => (open.device, open.frame.queue()) == (device, queue),
            None => self
                .in_flight
                .back()
                .is_some_and(|latest| latest.is_on(&self.resources.gear[device].device, queue)),
        }
    }

    /// Counts work that was submitted elsewhere, to the queue of what is in flight if anything is.
    pub(super) fn adopt(&mut self, ticket: Ticket) {
        self.in_flight.clear();
        self.in_flight.push_back(ticket);
    }

    /// Submits what is recorded, and sleeps until at most `ahead` submissions are in flight.
    pub(super) fn pace(&mut self, ahead: usize) -> Result<()> {
        self.flush()?;
        let surplus = self.in_flight.len().saturating_sub(ahead);
        self.in_flight
            .drain(..surplus)
            .try_for_each(|ticket| ticket.sleep())
    }

    /// Submits what is recorded, and gives the ticket of all work so far unless that is done.
    pub fn flush(&mut self) -> Result<Option<&Ticket>> {
        if let Some(open) = self.open.take() {
            self.in_flight
                .push_back(self.resources.gear[open.device].submit(open.frame)?);
        }
        while self.in_flight.front().is_some_and(Ticket::is_known_done) {
            self.in_flight.pop_front();
        }
        Ok(self.in_flight.back())
    }

    /// Waits for all work so far.
    pub fn finish(&mut self) -> Result<()> {
        self.flush()?.map_or(Ok(()), Ticket::wait)?;
        self.in_flight.clear();
        Ok(())
    }

    /// After a loss, drops what is recorded.
    pub fn abandon(&mut self) {
        self.open = None;
    }
}
