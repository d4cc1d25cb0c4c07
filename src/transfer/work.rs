//! What a stream's lane runs.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::route::Route;
use super::{Claim, End, Input, Lane, Order, Resources, Rows, cpu, engine, shader, staged};
use crate::error::Result;
use crate::trace::Span;
use crate::vulkan::{Commands, Engine, Pipeline, Timestamp};

pub enum Work {
    Rows(Rows),
    Transfer(Box<Transfer>),
    Launch(Box<Launch>),
    /// The caller's own commands, and their device.
    Native(Box<Commands>, usize),
    Timestamp(Arc<Timestamp>),
}

/// A copy or set that travels alone.
pub struct Transfer {
    order: Order,
    route: Route,
    captured: Vec<u8>,
    _claims: [Option<Claim>; 2],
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
    pub fn new(resources: &Resources, order: &Order, route: Route) -> Result<Self> {
        let claim = |end: &End| {
            let device = end
                .place
                .owner
                .filter(|_| matches!(route, Route::Staged | Route::Peer));
            device
                .map(|device| resources.gear[usize::from(device)].secure_staging())
                .transpose()
        };
        let mut transfer = Self {
            order: *order,
            route,
            captured: Vec::new(),
            _claims: [claim(&order.dst)?, None],
        };
        match &order.src {
            Input::Memory(src) => transfer._claims[1] = claim(src)?,
            Input::Capture(src) => cpu::capture(&mut transfer.captured, *src, order.volume)?,
            Input::Pattern(_) => {}
        }
        Ok(transfer)
    }

    fn run(&self, lane: &mut Lane) -> Result<()> {
        let Order {
            dst,
            mut src,
            volume,
            ..
        } = self.order;
        if let Input::Capture(_) = src {
            src = Input::Capture(cpu::source(&self.captured, volume));
        }
        match (self.route, self.order.device(), src) {
            (Route::Engine, Some(device), _) => engine::run(lane, device, dst, src, volume),
            (Route::Shader, Some(device), _) => shader::run(lane, device, dst, src, volume),
            (Route::Staged | Route::Peer, _, Input::Memory(src)) => {
                staged::run(lane, dst, src, volume)
            }
            _ => {
                lane.finish()?;
                cpu::run_shared(&lane.resources, dst, src, volume)
            }
        }
    }

    fn keys(&self) -> impl Iterator<Item = Range<u64>> {
        let src = match &self.order.src {
            Input::Memory(src) => Some(src),
            _ => None,
        };
        let hull = |end: &End| end.place.key..end.place.key + self.order.volume.extent(end.pitch);
        src.into_iter().chain([&self.order.dst]).map(hull)
    }
}

impl Work {
    pub fn run(&self, lane: &mut Lane) -> Result<()> {
        match self {
            Self::Rows(rows) => rows.run(lane),
            Self::Transfer(transfer) => transfer.run(lane),
            Self::Launch(launch) => {
                let frame = lane.step(launch.device, Engine::Compute, 0)?;
                frame
                    .commands
                    .dispatch(&launch.pipeline, &launch.args, launch.groups);
                Ok(())
            }
            Self::Native(commands, device) => lane.submit(*device, commands),
            Self::Timestamp(stamp) => {
                lane.step(stamp.device(), Engine::Compute, 0)?
                    .commands
                    .timestamp(stamp);
                Ok(())
            }
        }
    }

    /// Ends work that has run, unless it holds Vulkan objects that must outlast its commands.
    pub fn retire(self, resources: &Resources) -> Option<Self> {
        match self {
            Self::Rows(rows) => rows.recycle(&resources.spare_rows),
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
            Self::Rows(rows) => rows.keys().any(is_among),
            Self::Transfer(transfer) => transfer.keys().any(is_among),
            Self::Launch(_) | Self::Native(..) => true,
            Self::Timestamp(_) => false,
        }
    }

    /// The operations that it stands for in a trace.
    pub fn spans(&self) -> Vec<Span<'_>> {
        match self {
            Self::Rows(rows) => rows.spans().collect(),
            Self::Transfer(transfer) => vec![transfer.order.span(transfer.route)],
            Self::Launch(launch) => vec![Span::named(&launch.name)],
            Self::Native(..) => vec![Span::named("native commands")],
            Self::Timestamp(_) => vec![Span::named("timestamp")],
        }
    }
}
