//! What the caller enqueues: streams, events, callbacks, and the commands that copy and set.
//!
//! A stream is a software queue whose operations are numbered from 1. Each is first *enqueued* in
//! the backlog, then *issued*, when the CPU has done its part and submitted the rest, and then
//! *done*. The stream's thread issues operations, and so does a caller that is waiting for them
//! anyway. Completion is found by polling.

mod backlog;
mod callback;
mod command;
mod enqueue;
mod event;
mod progress;
mod registry;
mod runner;
#[cfg(all(test, feature = "shuttle"))]
mod schedules;
mod wait_set;

use std::sync::Arc;

pub use callback::{CallbackCheck, forbid_in_callback, is_in_callback};
pub use command::{Command, ResolvedCommand, ResolvedSide};
pub use enqueue::{EnqueueGuard, EnqueueOptions, WaitUntil};
pub use event::Event;
pub use registry::Streams;
pub use wait_set::{StreamPoint, TimelinePoint, WaitSet};

use crate::error::Result;
use crate::invariants::Rank;
use crate::memory::LookupCache;
use crate::sync::atomic::AtomicU64;
use crate::sync::{Condvar, Mutex};
use crate::transfer::{ContextResources, Submitter};
use backlog::Backlog;
use progress::Progress;

/// Whose stream it is, and whether calls without a stream wait for it.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamKind {
    /// `vkf_mem_copy` and `vkf_mem_set` come after its work.
    Blocking,
    NonBlocking,
    /// The library's own, for copies without a stream and for write-backs. It has no thread:
    /// whoever borrows it runs it.
    Internal,
}

/// A sequence of operations for one device, and how far it has come.
pub struct Stream {
    /// Unique in the process.
    pub id: u64,
    pub device: usize,
    pub kind: StreamKind,
    pub resources: Arc<ContextResources>,
    /// `VKFERRY_SYNC`: each call waits for what it has enqueued.
    is_synchronous: bool,
    state: Mutex<EnqueueState>,
    /// Goes with `state`.
    wake_thread: Condvar,
    /// Whoever holds it runs the backlog.
    submitter: Mutex<Submitter>,
    progress: Mutex<Progress>,
    /// Goes with `progress`.
    issued_changed: Condvar,
    /// Operations up to this one are done or on a hardware queue.
    issued: AtomicU64,
    /// Operations up to this one are known to be done.
    done: AtomicU64,
}

/// What enqueueing changes, and `EnqueueGuard` locks.
#[derive(Default)]
struct EnqueueState {
    backlog: Backlog,
    cache: LookupCache,
    /// Whether the thread has to be woken for new work.
    is_asleep: bool,
    is_closed: bool,
    /// The latest operation that someone waits for.
    wanted: u64,
    /// How many copies of the current burst took the mapped route. A burst ends when a caller waits
    /// for the stream, or its thread goes to sleep.
    mapped_copies: u32,
}

impl Stream {
    fn new(
        resources: &Arc<ContextResources>,
        device: usize,
        kind: StreamKind,
        ordinal: usize,
        is_synchronous: bool,
    ) -> Arc<Self> {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        let rank = match kind {
            StreamKind::Internal => Rank::InternalSubmitter,
            _ => Rank::StreamSubmitter,
        };
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
            device,
            kind,
            resources: resources.clone(),
            is_synchronous,
            state: Mutex::new(Rank::Enqueue, EnqueueState::default()),
            wake_thread: Condvar::default(),
            submitter: Mutex::new(rank, Submitter::new(resources.clone(), ordinal)),
            progress: Mutex::new(Rank::Progress, Progress::default()),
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

    /// Waits for all work so far.
    pub fn synchronize(self: &Arc<Self>) -> Result<()> {
        forbid_in_callback("synchronising")?;
        let mut guard = self.lock()?;
        guard.end_burst();
        let last = guard.last();
        drop(guard);
        self.wait(last)
    }

    /// Whether all work so far is done.
    pub fn is_done(self: &Arc<Self>) -> Result<bool> {
        let last = self.lock()?.last();
        self.query(last)
    }

    /// Refuses new work. The thread ends once the old is done.
    fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.cache.clear();
        self.wake_thread.notify_one();
    }
}
