//! What a piece of device work asks of a queue, which is all that planning knows of it. Pure.

use std::ops::Range;

use super::route::MAX_SHADED;

/// A time or a duration, in nanoseconds.
pub type Nanos = u64;

// Nominal speeds, in bytes for each nanosecond. They are those of a fast card. What keeps a slow
// one's jobs from being reset is `DriverTraits::max_job_bytes`.
const LINK_SPEED: u64 = 40;
const LOCAL_SPEED: u64 = 1000;

/// The way that bytes take between host memory and a device's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Upload,
    Download,
}

/// What does a piece of work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DemandKind {
    /// The caller's kernel or commands.
    Kernel,
    /// The library's commands, on a compute queue.
    Compute,
    /// One copy of this many bytes over the link, by a compute queue or by a copy engine.
    Link(Direction, u64),
}

/// What a piece of device work asks of a queue.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub device: usize,
    pub kind: DemandKind,
    /// An estimate.
    pub time: Nanos,
    /// The bytes that the library moves for it.
    pub bytes: u64,
    /// The bytes that it takes of its submission's scratch buffer.
    pub scratch: u64,
    /// Recording it reads the caller's memory, so all that it follows must be done by then.
    pub starts_on_host: bool,
    /// The CPU completes it, so nothing can follow it on a device.
    pub ends_on_host: bool,
    /// It has a command buffer of its own.
    pub is_alone: bool,
}

/// Bytes that work reads, and perhaps writes, by their keys as in `Place`.
#[derive(Clone, Debug)]
pub struct MemoryUse {
    pub keys: Range<u64>,
    pub writes: bool,
}

impl DemandKind {
    /// The direction of a copy that is large enough for a copy engine.
    pub fn large_copy(self) -> Option<Direction> {
        match self {
            Self::Link(direction, bytes) if bytes > MAX_SHADED => Some(direction),
            _ => None,
        }
    }
}

impl Demand {
    pub fn new(device: usize, kind: DemandKind, time: Nanos) -> Self {
        Self {
            device,
            kind,
            time,
            bytes: 0,
            scratch: 0,
            starts_on_host: false,
            ends_on_host: false,
            is_alone: false,
        }
    }
}

/// About how long a device takes to move bytes.
pub fn copy_time(bytes: u64, crosses_link: bool) -> Nanos {
    bytes
        / if crosses_link {
            LINK_SPEED
        } else {
            LOCAL_SPEED
        }
}

impl MemoryUse {
    pub fn touches(&self, keys: &Range<u64>) -> bool {
        self.keys.start < keys.end && keys.start < self.keys.end
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.touches(&other.keys)
    }
}
