//! Order. A stream is a software queue whose operations are numbered from 1.
//!
//! Enqueueing only appends to the backlog. The stream's thread, or a caller that is waiting anyway,
//! takes operations from there and runs them on the stream's lane. Completion is found by polling.
//!
//! Locks are taken in this order: the registry, a lane, an intake, a progress.

mod backlog;
mod enqueue;
mod progress;
mod registry;
mod runner;
#[cfg(all(test, feature = "shuttle"))]
mod schedules;
mod wait_set;

use std::sync::Arc;

pub use backlog::{Callback, TrafficStats};
pub use enqueue::EnqueueGuard;
pub use registry::Streams;
pub use runner::{forbid_in_callback, is_in_callback};
pub use wait_set::{CallbackCheck, StreamPoint, TimelinePoint, WaitSet};

use crate::memory::LookupCache;
use crate::sync::atomic::AtomicU64;
use crate::sync::{Condvar, Mutex};
use crate::transfer::{ContextResources, Submitter};
use backlog::Backlog;
use progress::Progress;

#[derive(Clone, Copy, PartialEq)]
pub enum StreamKind {
    Blocking,
    NonBlocking,
    /// The library's own. It has no thread: whoever enqueues on it runs it.
    Internal,
}

pub struct Stream {
    /// Unique in the process.
    pub id: u64,
    pub device: usize,
    pub kind: StreamKind,
    resources: Arc<ContextResources>,
    state: Mutex<EnqueueState>,
    /// Wakes the thread.
    wake_thread: Condvar,
    /// Whoever holds it runs the backlog.
    submitter: Mutex<Submitter>,
    progress: Mutex<Progress>,
    /// Wakes those who wait for `issued`.
    issued_changed: Condvar,
    /// Operations up to this one are done or on a hardware queue.
    issued: AtomicU64,
    /// Operations up to this one are known to be done.
    done: AtomicU64,
}

/// What enqueueing changes.
#[derive(Default)]
struct EnqueueState {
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
    fn new(
        resources: &Arc<ContextResources>,
        device: usize,
        kind: StreamKind,
        ordinal: usize,
    ) -> Arc<Self> {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
            device,
            kind,
            resources: resources.clone(),
            state: Mutex::default(),
            wake_thread: Condvar::default(),
            submitter: Mutex::new(Submitter::new(resources.clone(), ordinal)),
            progress: Mutex::default(),
            issued_changed: Condvar::default(),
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
        let mut state = self.state.lock();
        state.is_closed = true;
        state.cache.clear();
        self.wake_thread.notify_one();
    }
}
