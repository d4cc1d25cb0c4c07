//! Order. A stream is a software queue whose operations are numbered from 1.
//!
//! Enqueueing only appends to the backlog. The stream's thread, or a caller that is waiting anyway,
//! takes operations from there and runs them on the stream's lane. Completion is found by polling.
//!
//! Locks are taken in this order: the registry, a lane, an intake, a progress.

mod backlog;
mod driver;
mod entrance;
mod frontier;
mod progress;
mod registry;
#[cfg(all(test, feature = "shuttle"))]
mod schedules;

use std::sync::Arc;

pub use backlog::{Callback, Traffic};
pub use driver::{forbid_in_callback, is_in_callback};
pub use entrance::Entrance;
pub use frontier::{Clearance, Frontier, Moment, Point};
pub use registry::Streams;

use crate::memory::LookupCache;
use crate::sync::atomic::AtomicU64;
use crate::sync::{Condvar, Mutex};
use crate::transfer::{Lane, Resources};
use backlog::Backlog;
use progress::Progress;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Blocking,
    NonBlocking,
    /// The library's own. It has no thread: whoever enqueues on it runs it.
    Service,
}

pub struct Stream {
    /// Unique in the process.
    pub id: u64,
    pub device: usize,
    pub role: Role,
    resources: Arc<Resources>,
    intake: Mutex<Intake>,
    /// Wakes the thread.
    stirred: Condvar,
    /// Whoever holds it runs the backlog.
    lane: Mutex<Lane>,
    progress: Mutex<Progress>,
    /// Wakes those who wait for `issued`.
    advanced: Condvar,
    /// Operations up to this one are done or on a hardware queue.
    issued: AtomicU64,
    /// Operations up to this one are known to be done.
    done: AtomicU64,
}

/// What enqueueing changes.
#[derive(Default)]
struct Intake {
    backlog: Backlog,
    cache: LookupCache,
    /// The thread has to be woken for new work.
    is_asleep: bool,
    is_closed: bool,
    /// The latest operation that someone waits for.
    wanted: u64,
    /// Copies through the mapping since the stream last rested.
    mapped_copies: u32,
}

impl Stream {
    fn new(resources: &Arc<Resources>, device: usize, role: Role, ordinal: usize) -> Arc<Self> {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
            device,
            role,
            resources: resources.clone(),
            intake: Mutex::default(),
            stirred: Condvar::default(),
            lane: Mutex::new(Lane::new(resources.clone(), ordinal)),
            progress: Mutex::default(),
            advanced: Condvar::default(),
            issued: AtomicU64::new(0),
            done: AtomicU64::new(0),
        })
    }

    pub fn set_name(&self, name: &str) {
        if let Some(trace) = &self.resources.trace {
            trace.name_track(self.id, name);
        }
    }

    /// Refuses new work. The thread ends once the old is done.
    fn close(&self) {
        let mut intake = self.intake.lock();
        intake.is_closed = true;
        intake.cache.clear();
        self.stirred.notify_one();
    }
}
