//! The commands of one submission, with the host memory that they read.

use std::sync::Arc;

use super::copy_op::{CopyOp, CopySource, Endpoint};
use super::cpu;
use super::shape::Volume;
use crate::error::Result;
use crate::memory::Place;
use crate::vulkan::{Buffer, CommandBuffer, Device, Placement};

pub(crate) const SCRATCH_SIZE: u64 = 256 << 10;
const SCRATCH_ALIGNMENT: u64 = 16;

/// A command buffer for one submission. For a compute queue it comes with a scratch buffer: host
/// memory from which its commands read gather tables, patterns and captured bytes.
pub struct CommandBatch {
    pub commands: CommandBuffer,
    queue: usize,
    scratch: Option<Buffer>,
    /// How many bytes of the scratch buffer are taken.
    used: u64,
}

impl CommandBatch {
    pub(super) fn new(device: &Arc<Device>, compute: bool) -> Result<Self> {
        let scratch = compute.then(|| Buffer::allocate(device, Placement::Host, SCRATCH_SIZE));
        Ok(Self {
            scratch: scratch.transpose()?,
            commands: CommandBuffer::new(device, compute)?,
            queue: 0,
            used: 0,
        })
    }

    /// Empties the batch, and starts recording for a queue.
    pub(super) fn begin(&mut self, queue: usize) -> Result<()> {
        (self.queue, self.used) = (queue, 0);
        self.commands.begin()
    }

    pub(super) fn queue(&self) -> usize {
        self.queue
    }

    /// The most scratch room that storing `bytes` takes, with their alignment.
    pub(super) fn room_for(bytes: u64) -> u64 {
        bytes + SCRATCH_ALIGNMENT
    }

    /// The scratch room that is left.
    pub(super) fn room(&self) -> u64 {
        SCRATCH_SIZE - self.used
    }

    /// Copies a volume into the scratch buffer, which has room for it, and tells where it lies.
    ///
    /// # Safety
    /// The CPU can read the volume at `src`.
    pub(super) unsafe fn stage(&mut self, src: Endpoint, volume: Volume) -> Endpoint {
        let scratch = self.scratch.as_ref().expect("a compute batch has scratch");
        let scratch = Place::of_buffer(scratch);
        let start = (scratch.cpu + self.used).next_multiple_of(SCRATCH_ALIGNMENT) - scratch.cpu;
        self.used = start + volume.bytes();
        assert!(self.used <= SCRATCH_SIZE, "a scratch buffer overflows");
        let staged = Endpoint::dense(scratch.advanced(start), volume);
        // SAFETY: the source by this function's contract, and the destination as just asserted.
        cpu::run(&unsafe { CopyOp::new(staged, CopySource::Memory(src), volume) });
        staged
    }

    /// As `stage`, for a slice.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Endpoint {
        let volume = Volume::linear(bytes.len() as u64);
        // SAFETY: the source is the slice.
        unsafe { self.stage(Endpoint::of_bytes(bytes, volume), volume) }
    }
}
