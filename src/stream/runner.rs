//! Running a stream's backlog.

use std::time::{Duration, Instant};

use vkferry_abi::VKF_OK;

use super::Stream;
use super::backlog::NextStep;
use super::callback::{self, Callback};
use crate::error::{Result, contain};
use crate::schedule::Work;
use crate::trace::Span;
use crate::transfer::Submitter;

/// After work, the thread looks for more at this interval for a while. A burst of calls then
/// collects into gather tables, and need not pay for waking the thread.
const NAP: Duration = Duration::from_micros(20);
/// How many naps come before sleep. With the kernel's timer slack they take about a millisecond.
/// Under shuttle, which has no timeouts, there are none.
const NAPS: u32 = if cfg!(all(test, feature = "shuttle")) {
    0
} else {
    16
};

impl Stream {
    /// The body of the stream's thread.
    pub(super) fn run_thread(&self) {
        let (mut naps, mut seen) = (0, 0);
        while let Some(limit) = self.await_work(&mut naps, &mut seen) {
            self.run_backlog(&mut self.submitter.lock(), limit, true);
        }
        if !self.resources.health.is_halted() {
            let mut submitter = self.submitter.lock();
            self.run_and_submit(&mut submitter, seen, Vec::new(), |submitter, _| {
                submitter.finish()
            });
        }
    }

    /// The number of the last operation, once the backlog has any. `None` ends the thread. `naps`
    /// counts down to sleep, and `seen` is the last number at the previous look.
    fn await_work(&self, naps: &mut u32, seen: &mut u64) -> Option<u64> {
        let mut state = self.state.lock();
        while !self.resources.health.is_halted() {
            let is_urgent = state.is_closed || state.wanted > state.backlog.taken;
            if *naps > 0 && !is_urgent {
                *naps -= 1;
                state = self.wake_thread.wait_for(state, NAP);
            }
            if std::mem::replace(seen, state.backlog.last) != state.backlog.last {
                *naps = NAPS;
            }
            if !state.backlog.is_empty() {
                return Some(state.backlog.last);
            }
            if state.is_closed {
                break;
            }
            if *naps == 0 {
                state.backlog.shrink();
                (state.is_asleep, state.mapped_copies) = (true, 0);
                while state.is_asleep && !state.is_closed {
                    state = self.wake_thread.wait(state);
                }
            }
        }
        None
    }

    /// Runs operations up to `limit`, and tells whether there were any.
    pub(super) fn run_backlog(
        &self,
        submitter: &mut Submitter,
        limit: u64,
        runs_callbacks: bool,
    ) -> bool {
        let mut has_run = false;
        while !self.resources.health.is_halted() {
            let Some((step, number)) = self.state.lock().backlog.take(limit, runs_callbacks) else {
                break;
            };
            has_run = true;
            match step {
                NextStep::Work(works) => {
                    self.run_and_submit(submitter, number, works, |submitter, works| {
                        // SAFETY: `run_and_submit` keeps the work until its commands are done.
                        let run = |work| unsafe { self.run(submitter, work) };
                        works.iter().try_for_each(run)
                    })
                }
                // The wait fails only if the context is lost.
                NextStep::Wait(point) => self.pass_blocker(submitter, number, "wait", |_| {
                    drop(point.wait_passively(None))
                }),
                NextStep::Callback(callback) => {
                    self.pass_blocker(submitter, number, "callback", |submitter| {
                        self.call(submitter, callback)
                    })
                }
            }
        }
        has_run
    }

    /// Runs work, and traces it.
    ///
    /// # Safety
    /// As for `Work::run`.
    unsafe fn run(&self, submitter: &mut Submitter, work: &Work) -> Result<()> {
        let traced = self
            .resources
            .trace
            .as_ref()
            .map(|trace| (trace, Instant::now()));
        // SAFETY: by this function's contract.
        unsafe { work.run(submitter) }?;
        let Some((trace, start)) = traced else {
            return Ok(());
        };
        // Work has a time of its own only if it runs alone. The rows of a table share theirs.
        submitter.finish()?;
        let (elapsed, spans) = (start.elapsed(), work.spans());
        let share = elapsed / spans.len() as u32;
        for (index, span) in (0..).zip(spans) {
            trace.span(self.id, start + share * index, share, span);
        }
        Ok(())
    }

    fn call(&self, submitter: &mut Submitter, callback: Callback) {
        if let Err(error) = submitter.finish() {
            self.resources.health.lose(&error);
        }
        let status = self
            .resources
            .check()
            .map_or_else(|error| error.status(), |()| VKF_OK);
        // What a callback uses may be gone by the time the process exits.
        if !self.resources.health.is_halted() {
            callback::run(callback, status);
        }
    }

    /// Runs `pass`, which waits or calls back, and then counts that operation as issued.
    fn pass_blocker(
        &self,
        submitter: &mut Submitter,
        number: u64,
        name: &str,
        pass: impl FnOnce(&mut Submitter),
    ) {
        let start = Instant::now();
        pass(submitter);
        if let Some(trace) = &self.resources.trace {
            trace.span(self.id, start, start.elapsed(), Span::named(name));
        }
        let blocker = self.state.lock().backlog.blockers.pop_front();
        drop(blocker);
        self.run_and_submit(submitter, number, Vec::new(), |_, _| Ok(()));
    }

    /// Runs `body`, submits, and publishes that `number` is issued. A failure loses the context.
    fn run_and_submit(
        &self,
        submitter: &mut Submitter,
        number: u64,
        works: Vec<Work>,
        body: impl FnOnce(&mut Submitter, &[Work]) -> Result<()>,
    ) {
        let health = &self.resources.health;
        let sync_point = contain(|| {
            health.check_not_lost()?;
            body(submitter, &works)?;
            Ok(submitter.flush()?.cloned())
        });
        match sync_point {
            Ok(sync_point) => {
                // Not `collect`, which would keep the larger buffer of `works`.
                let mut kept = Vec::new();
                kept.extend(
                    works
                        .into_iter()
                        .filter_map(|work| work.retire(&self.resources)),
                );
                self.publish(number, sync_point, kept);
            }
            // The process is exiting, and the driver must not be called to destroy anything.
            Err(_) if health.is_halted() => std::mem::forget(works),
            Err(error) => {
                health.lose(&error);
                submitter.abandon();
                // The device may still be using the work's objects until this returns.
                let _ = self.resources.check();
                let _progress = self.progress.lock();
                self.issued_changed.notify_all();
            }
        }
    }
}
