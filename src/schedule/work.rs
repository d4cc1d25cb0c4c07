//! Everything that a stream can run but waits and callbacks.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::Result;
use crate::trace::Span;
use crate::transfer::{ContextResources, GatherTable, SingleCopy, Submitter, gather};
use crate::vulkan::{CommandBuffer, Pipeline, QueueKind, Timestamp};

/// One entry of a stream's backlog that a device or the CPU works on.
pub enum Work {
    Gather(GatherTable),
    Copy(Box<SingleCopy>),
    Launch(Box<Launch>),
    /// The caller's own commands, and their device.
    Native(Box<CommandBuffer>, usize),
    Timestamp(Arc<Timestamp>),
}

/// A dispatch of one of the caller's kernels, whose counts and arguments have been checked.
pub struct Launch {
    pub device: usize,
    pub pipeline: Arc<Pipeline>,
    pub name: Arc<str>,
    pub groups: [u32; 3],
    pub args: SmallVec<[u8; 256]>,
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
                let batch = submitter.batch_for(launch.device, QueueKind::Compute, 0)?;
                let commands = &mut batch.commands;
                // SAFETY: the caller keeps the pipeline, and kernels are trusted with their memory.
                unsafe { commands.dispatch(&launch.pipeline, &launch.args, launch.groups) };
            }
            // SAFETY: the commands were ended when they were enqueued, and the caller keeps them.
            Self::Native(commands, device) => unsafe { submitter.submit(*device, commands)? },
            Self::Timestamp(stamp) => {
                let batch = submitter.batch_for(stamp.device(), QueueKind::Compute, 0)?;
                batch.commands.timestamp(stamp);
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
            Self::Launch(_) | Self::Native(..) => true,
            Self::Timestamp(_) => false,
        }
    }

    /// The operations that it stands for in a trace.
    pub fn spans(&self) -> Vec<Span<'_>> {
        match self {
            Self::Gather(table) => table.spans().collect(),
            Self::Copy(copy) => vec![copy.span()],
            Self::Launch(launch) => vec![Span::named(&launch.name)],
            Self::Native(..) => vec![Span::named("native commands")],
            Self::Timestamp(_) => vec![Span::named("timestamp")],
        }
    }
}
