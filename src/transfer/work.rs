//! What a stream's lane runs.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::route::Route;
use super::{
    ContextResources, CopyOp, CopySource, Endpoint, GatherTable, LeaseReservation, Submitter, cpu,
    engine, shader, staged,
};
use crate::error::Result;
use crate::trace::Span;
use crate::vulkan::{CommandBuffer, Pipeline, QueueKind, Timestamp};

pub enum Work {
    GatherTable(GatherTable),
    Transfer(Box<Transfer>),
    Launch(Box<Launch>),
    /// The caller's own commands, and their device.
    Native(Box<CommandBuffer>, usize),
    Timestamp(Arc<Timestamp>),
}

/// A copy or set that travels alone.
pub struct Transfer {
    op: CopyOp,
    route: Route,
    captured: Vec<u8>,
    _reservations: [Option<LeaseReservation>; 2],
}

pub struct Launch {
    pub device: usize,
    pub pipeline: Arc<Pipeline>,
    pub name: Arc<str>,
    pub groups: [u32; 3],
    pub args: SmallVec<[u8; 256]>,
}

impl Transfer {
    /// Captures and secures what the order needs.
    pub fn new(resources: &ContextResources, op: &CopyOp, route: Route) -> Result<Self> {
        let reservation = |end: &Endpoint| {
            let device = end
                .place
                .owner
                .filter(|_| matches!(route, Route::Staged | Route::Peer));
            device
                .map(|device| resources.devices[usize::from(device)].reserve_staging())
                .transpose()
        };
        let mut transfer = Self {
            op: *op,
            route,
            captured: Vec::new(),
            _reservations: [reservation(&op.dst)?, None],
        };
        match &op.src {
            CopySource::Memory(src) => transfer._reservations[1] = reservation(src)?,
            CopySource::Capture(src) => cpu::capture(&mut transfer.captured, *src, op.volume)?,
            CopySource::Pattern(_) => {}
        }
        Ok(transfer)
    }

    fn run(&self, submitter: &mut Submitter) -> Result<()> {
        let CopyOp {
            dst,
            mut src,
            volume,
            ..
        } = self.op;
        if let CopySource::Capture(_) = src {
            src = CopySource::Capture(cpu::source(&self.captured, volume));
        }
        match (self.route, self.op.device(), src) {
            (Route::Engine, Some(device), _) => engine::run(submitter, device, dst, src, volume),
            (Route::Shader, Some(device), _) => shader::run(submitter, device, dst, src, volume),
            (Route::Staged | Route::Peer, _, CopySource::Memory(src)) => {
                staged::run(submitter, dst, src, volume)
            }
            _ => {
                submitter.finish()?;
                cpu::run_shared(&submitter.resources, dst, src, volume)
            }
        }
    }

    fn keys(&self) -> impl Iterator<Item = Range<u64>> {
        let src = match &self.op.src {
            CopySource::Memory(src) => Some(src),
            _ => None,
        };
        let hull = |end: &Endpoint| end.place.key..end.place.key + self.op.volume.extent(end.pitch);
        src.into_iter().chain([&self.op.dst]).map(hull)
    }
}

impl Work {
    pub fn run(&self, submitter: &mut Submitter) -> Result<()> {
        match self {
            Self::GatherTable(rows) => rows.run(submitter),
            Self::Transfer(transfer) => transfer.run(submitter),
            Self::Launch(launch) => {
                let batch = submitter.batch_for(launch.device, QueueKind::Compute, 0)?;
                batch
                    .commands
                    .dispatch(&launch.pipeline, &launch.args, launch.groups);
                Ok(())
            }
            Self::Native(commands, device) => submitter.submit(*device, commands),
            Self::Timestamp(stamp) => {
                submitter
                    .batch_for(stamp.device(), QueueKind::Compute, 0)?
                    .commands
                    .timestamp(stamp);
                Ok(())
            }
        }
    }

    /// Ends work that has run, unless it holds Vulkan objects that must outlast its commands.
    pub fn retire(self, resources: &ContextResources) -> Option<Self> {
        match self {
            Self::GatherTable(rows) => rows.recycle(&resources.spare_tables),
            Self::Transfer(_) => {}
            kept => return Some(kept),
        }
        None
    }

    /// Whether it may touch a byte with one of these keys. Kernels may touch any.
    pub fn uses(&self, keys: &[Range<u64>]) -> bool {
        let is_among = |used: Range<u64>| {
            keys.iter()
                .any(|keys| keys.start < used.end && used.start < keys.end)
        };
        match self {
            Self::GatherTable(rows) => rows.keys().any(is_among),
            Self::Transfer(transfer) => transfer.keys().any(is_among),
            Self::Launch(_) | Self::Native(..) => true,
            Self::Timestamp(_) => false,
        }
    }

    /// The operations that it stands for in a trace.
    pub fn spans(&self) -> Vec<Span<'_>> {
        match self {
            Self::GatherTable(rows) => rows.spans().collect(),
            Self::Transfer(transfer) => vec![transfer.op.span(transfer.route)],
            Self::Launch(launch) => vec![Span::named(&launch.name)],
            Self::Native(..) => vec![Span::named("native commands")],
            Self::Timestamp(_) => vec![Span::named("timestamp")],
        }
    }
}
