//! Recording and submitting one stream's commands.
//!
//! On one queue, barriers keep the order. Before work moves to another queue or to the CPU, the
//! host waits for what is in flight; so no hardware queue ever waits.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::CommandBatch;
use super::copy_op::{CopyOp, CopySource};
use super::lease::Lease;
use super::resources::ContextResources;
use crate::error::Result;
use crate::vulkan::{CommandBuffer, QueueKind, SyncPoint};

const MAX_IN_FLIGHT: usize = 8;
/// A longer submission would keep the device waiting while it is recorded.
const MAX_COMMANDS: u32 = 128;

/// Puts one stream's commands into batches, and submits those in the stream's order.
pub struct Submitter {
    pub(super) resources: Arc<ContextResources>,
    /// Spreads streams over a device's queues.
    pub(super) ordinal: usize,
    open: Option<OpenBatch>,
    /// All on one queue, oldest first.
    in_flight: VecDeque<SyncPoint>,
}

/// The batch that is being recorded.
struct OpenBatch {
    device: usize,
    batch: Lease<CommandBatch>,
    command_count: u32,
}

impl Submitter {
    pub fn new(resources: Arc<ContextResources>, ordinal: usize) -> Self {
        Self {
            resources,
            ordinal,
            open: None,
            in_flight: VecDeque::new(),
        }
    }

    /// The batch in which to record the next command, with `room` bytes of scratch left.
    pub fn batch_for(
        &mut self,
        device: usize,
        kind: QueueKind,
        room: u64,
    ) -> Result<&mut CommandBatch> {
        let queue = self.resources.devices[device]
            .device
            .queue_for(kind, self.ordinal);
        let suits = |open: &mut OpenBatch| {
            (open.device, open.batch.queue()) == (device, queue)
                && open.batch.room() >= room
                && open.command_count < MAX_COMMANDS
        };
        let open = match self.open.take_if(suits) {
            Some(open) => open,
            None => {
                self.change_to(device, queue)?;
                let batch = self.resources.devices[device].begin_batch(queue)?;
                OpenBatch {
                    device,
                    batch,
                    command_count: 0,
                }
            }
        };
        let open = self.open.insert(open);
        open.command_count += 1;
        Ok(&mut open.batch)
    }

    /// As `batch_for`, for the command of an op. A source to capture is copied into the batch, and
    /// the op that is returned reads it from there.
    pub(super) fn batch_for_op(
        &mut self,
        device: usize,
        kind: QueueKind,
        op: &CopyOp,
    ) -> Result<(&mut CommandBatch, CopyOp)> {
        let (&CopySource::Capture(src), volume) = (op.src(), op.volume()) else {
            return Ok((self.batch_for(device, kind, 0)?, *op));
        };
        let batch = self.batch_for(device, kind, CommandBatch::room_for(volume.bytes()))?;
        // SAFETY: the op vouches for its sides, and the scratch buffer lasts as long as the batch.
        let staged = unsafe {
            let src = CopySource::Memory(batch.stage(src, volume));
            CopyOp::new(*op.dst(), src, volume)
        };
        Ok((batch, staged))
    }

    /// Submits commands that were recorded elsewhere.
    ///
    /// # Safety
    /// As for `Device::submit`.
    pub unsafe fn submit(&mut self, device: usize, commands: &CommandBuffer) -> Result<()> {
        let queue = self.resources.devices[device]
            .device
            .queue_for(QueueKind::Compute, self.ordinal);
        self.change_to(device, queue)?;
        let device = &self.resources.devices[device].device;
        // SAFETY: by this function's contract.
        let sync_point = unsafe { device.submit(queue, commands) }?;
        self.in_flight.push_back(sync_point);
        Ok(())
    }

    /// Submits what is recorded, and waits until the next batch may go to this queue.
    fn change_to(&mut self, device: usize, queue: usize) -> Result<()> {
        self.flush()?;
        let device = &self.resources.devices[device].device;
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
            Some(open) => (open.device, open.batch.queue()) == (device, queue),
            None => self
                .in_flight
                .back()
                .is_some_and(|latest| latest.is_on(&self.resources.devices[device].device, queue)),
        }
    }

    /// Makes work that the copy workers submitted the stream's latest. Anything that is still in
    /// flight is on the same queue, before it.
    pub(super) fn continue_from(&mut self, sync_point: SyncPoint) {
        self.in_flight.clear();
        self.in_flight.push_back(sync_point);
    }

    /// Submits what is recorded, and sleeps until at most `ahead` submissions are in flight.
    pub(super) fn limit_in_flight(&mut self, ahead: usize) -> Result<()> {
        self.flush()?;
        let surplus = self.in_flight.len().saturating_sub(ahead);
        self.in_flight
            .drain(..surplus)
            .try_for_each(|sync_point| sync_point.sleep())
    }

    /// Submits what is recorded, and gives the sync point of all work so far, unless that is done.
    pub fn flush(&mut self) -> Result<Option<&SyncPoint>> {
        if let Some(open) = self.open.take() {
            self.in_flight
                .push_back(self.resources.devices[open.device].submit(open.batch)?);
        }
        while self.in_flight.front().is_some_and(SyncPoint::is_known_done) {
            self.in_flight.pop_front();
        }
        Ok(self.in_flight.back())
    }

    /// Waits for all work so far.
    pub fn finish(&mut self) -> Result<()> {
        self.flush()?.map_or(Ok(()), SyncPoint::wait)?;
        self.in_flight.clear();
        Ok(())
    }

    /// After a loss, drops what is recorded.
    pub fn abandon(&mut self) {
        self.open = None;
    }
}
