//! Everything that a stream can run but waits and callbacks.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::Result;
use crate::trace::Span;
use crate::transfer::{ContextResources, GatherTable, SingleCopy, Submitter, gather};
use crate::vulkan::{CommandBuffer, Device, Pipeline, QueueKind, Timestamp};

/// One entry of a stream's backlog that a device or the CPU works on.
pub enum Work {
    Gather(GatherTable),
    Copy(Box<SingleCopy>),
    Launch(Box<Launch>),
    Native(Box<NativeCommands>),
    Timestamp(Arc<Timestamp>),
}

/// A dispatch of one of the caller's kernels.
pub struct Launch {
    pipeline: Arc<Pipeline>,
    name: Arc<str>,
    groups: [u32; 3],
    args: SmallVec<[u8; 256]>,
}

/// A command buffer that the caller's own code has recorded.
pub struct NativeCommands {
    device: usize,
    commands: CommandBuffer,
}

impl Launch {
    /// `name` is for the trace.
    ///
    /// # Safety
    /// The size of `args` is a multiple of four. It and `groups` are within the limits of the
    /// pipeline's device.
    pub unsafe fn new(
        pipeline: Arc<Pipeline>,
        name: Arc<str>,
        groups: [u32; 3],
        args: SmallVec<[u8; 256]>,
    ) -> Self {
        Self {
            pipeline,
            name,
            groups,
            args,
        }
    }
}

impl NativeCommands {
    /// Lends `record` a `VkCommandBuffer` for a compute queue, between two full barriers.
    pub fn record(device: &Arc<Device>, record: impl FnOnce(*mut c_void)) -> Result<Self> {
        let mut commands = CommandBuffer::new(device, true)?;
        commands.begin()?;
        commands.lend(record);
        commands.end()?;
        let device = device.position;
        Ok(Self { device, commands })
    }
}

impl Work {
    /// Records its commands, and does whatever part is the CPU's.
    ///
    /// # Safety
    /// It runs once. It, or what `retire` leaves of it, is then kept until its commands are done.
    pub unsafe fn run(&self, submitter: &mut Submitter) -> Result<()> {
        match self {
            Self::Gather(table) => gather::run(submitter, table)?,
            Self::Copy(copy) => copy.run(submitter)?,
            Self::Launch(launch) => {
                let batch = submitter.batch_for(launch.pipeline.device(), QueueKind::Compute, 0)?;
                let commands = &mut batch.commands;
                // SAFETY: by the contracts of this function and of `Launch::new`. Kernels are
                // trusted with their memory.
                unsafe { commands.dispatch(&launch.pipeline, &launch.args, launch.groups) };
            }
            // SAFETY: the commands are ended and for a compute queue, and the caller keeps them.
            Self::Native(native) => unsafe { submitter.submit(native.device, &native.commands)? },
            Self::Timestamp(stamp) => {
                let batch = submitter.batch_for(stamp.device(), QueueKind::Compute, 0)?;
                // SAFETY: the batch is for the stamp's device, and the caller keeps the stamp.
                unsafe { batch.commands.timestamp(stamp) };
            }
        }
        Ok(())
    }

    /// Drops work that has run, unless it holds Vulkan objects that must outlast its commands.
    pub fn retire(self, resources: &ContextResources) -> Option<Self> {
        match self {
            Self::Gather(table) => table.recycle(&resources.spare_tables),
            Self::Copy(_) => {}
            kept => return Some(kept),
        }
        None
    }

    /// Whether it may touch a byte with one of these keys, as in `Place`. Kernels may touch any.
    pub fn uses(&self, keys: &[Range<u64>]) -> bool {
        let is_among = |used: Range<u64>| {
            keys.iter()
                .any(|keys| keys.start < used.end && used.start < keys.end)
        };
        match self {
            Self::Gather(table) => table.keys().any(is_among),
            Self::Copy(copy) => copy.keys().any(is_among),
            Self::Launch(_) | Self::Native(_) => true,
            Self::Timestamp(_) => false,
        }
    }

    /// The operations that it stands for in a trace.
    pub fn spans(&self) -> Vec<Span<'_>> {
        match self {
            Self::Gather(table) => table.spans().collect(),
            Self::Copy(copy) => vec![copy.span()],
            Self::Launch(launch) => vec![Span::named(&launch.name)],
            Self::Native(_) => vec![Span::named("native commands")],
            Self::Timestamp(_) => vec![Span::named("timestamp")],
        }
    }
}
