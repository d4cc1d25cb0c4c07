//! The operations that take a thread: callbacks, and copies that the CPU has a part in.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use vkferry_abi::VKF_OK;

use super::callback::Callback;
use super::{Stream, StreamPoint};
use crate::error::{Result, contain};
use crate::os::thread::Uncancellable;
use crate::schedule::{self, Work};
use crate::thread_state::Running;
use crate::trace::Span;
use crate::transfer::SingleCopy;

/// Work of the library's own that touches only managed memory.
pub type HostFunction = Box<dyn FnOnce() + Send>;

/// An operation that a thread does, once all before it on its stream is done.
pub(super) enum HostWork {
    Copy(Box<SingleCopy>),
    Callback(Callback),
    Function(HostFunction),
    /// In a trace, device work runs alone, so that it has a time of its own.
    TracedWork(Work),
    /// In a trace, a thread times each wait.
    TracedWait(StreamPoint),
}

/// Host work whose turn has come.
pub(super) struct Task {
    pub stream: Arc<Stream>,
    pub number: u64,
    pub work: HostWork,
}

impl HostWork {
    /// As `Work::touches`.
    pub fn touches(&self, keys: &[Range<u64>]) -> bool {
        match self {
            Self::Copy(copy) => copy
                .uses(None)
                .any(|used| keys.iter().any(|keys| used.touches(keys))),
            Self::TracedWork(work) => work.touches(keys),
            Self::Callback(_) | Self::Function(_) | Self::TracedWait(_) => false,
        }
    }

    /// Whether it can take any length of time.
    pub fn may_block(&self) -> bool {
        matches!(self, Self::Callback(_) | Self::TracedWait(_))
    }

    /// Does the work of a `Task`. A failure loses the context.
    pub fn run(self, stream: &Stream, number: u64) {
        let (resources, start) = (&stream.resources, Instant::now());
        match self {
            Self::Callback(callback) => {
                let status = contain(|| resources.check());
                scopeguard::defer! {
                    stream.trace(start, || vec![Span::named("callback")]);
                    stream.state.lock().backlog.forget_blockers(number);
                }
                // What a callback uses may be gone by the time the process exits.
                if !resources.health.is_halted() {
                    // It may leave cancellation enabled.
                    let _restored = (Running::Callback.enter(), Uncancellable::new());
                    callback(status.map_or_else(|error| error.status(), |()| VKF_OK));
                }
            }
            Self::Function(function) => {
                stream.attempt(|| resources.health.begin().map(|_activity| function()));
            }
            Self::TracedWait(point) => {
                // The wait fails only if the context is lost.
                drop(contain(|| point.wait_passively(None)));
                stream.trace(start, || vec![Span::named("wait")]);
            }
            Self::Copy(copy) => {
                if stream.attempt(|| copy.run_on_host(resources)) {
                    stream.trace(start, || vec![copy.span()]);
                }
            }
            Self::TracedWork(work) => {
                // SAFETY: all before it is done, and `attempt` returns only once the device no
                // longer uses it, or else the process is exiting and it is never dropped.
                let run = |work: &Work| unsafe { schedule::run_alone(resources, work, stream.id) };
                let mut later = std::iter::successors(work.next_piece(), Work::next_piece);
                if stream
                    .attempt(|| run(&work).and_then(|()| later.try_for_each(|piece| run(&piece))))
                {
                    stream.trace(start, || work.spans());
                } else if resources.health.is_halted() {
                    std::mem::forget(work);
                }
            }
        }
    }
}

impl Task {
    /// Whether a caller that waits for this operation of a stream can run it meanwhile.
    pub fn is_awaited_by(&self, stream: &Stream, number: u64) -> bool {
        self.stream.id == stream.id && self.number <= number && !self.work.may_block()
    }
}

impl Stream {
    /// Traces operations that have run since `start`. The rows of a table share their time.
    fn trace<'a>(&self, start: Instant, spans: impl FnOnce() -> Vec<Span<'a>>) {
        if let Some(trace) = &self.resources.trace {
            let (elapsed, spans) = (start.elapsed(), spans());
            let share = elapsed / spans.len() as u32;
            for (index, span) in (0..).zip(spans) {
                trace.span(self.id, start + share * index, share, span);
            }
        }
    }

    /// Runs work unless the context is lost, and tells whether it succeeded.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) -> bool {
        let health = &self.resources.health;
        let Err(error) = contain(|| health.check_not_lost().and_then(|()| work())) else {
            return true;
        };
        health.lose(&error);
        let _ = self.resources.check();
        false
    }
}
