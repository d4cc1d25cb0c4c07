//! Running a stream's backlog.

use std::cell::Cell;
use std::time::{Duration, Instant};

use vkferry_abi::VKF_OK;

use super::backlog::Step;
use super::{Callback, Stream};
use crate::error::{Result, contain, failure};
use crate::sync;
use crate::trace::Span;
use crate::transfer::{Lane, Work};

/// After work, the thread looks for more at this interval for a while. A burst then collects into
/// tables, and its calls need not pay for waking the thread.
const NAP: Duration = Duration::from_micros(20);
/// Shuttle has no timeouts.
const NAPS: u32 = if cfg!(all(test, feature = "shuttle")) {
    0
} else {
    16
};

sync::thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub fn is_in_callback() -> bool {
    IN_CALLBACK.with(Cell::get)
}

pub fn forbid_in_callback(action: &str) -> Result<()> {
    match is_in_callback() {
        true => Err(failure!(
            VKF_ERROR_WOULD_BLOCK,
            "{action} can wait, which a stream callback must not do"
        )),
        false => Ok(()),
    }
}

impl Stream {
    /// The body of the stream's thread.
    pub(super) fn serve(&self) {
        let (mut naps, mut seen) = (0, 0);
        while let Some(limit) = self.await_work(&mut naps, &mut seen) {
            self.drive(&mut self.lane.lock(), limit, true);
        }
        if !self.resources.health.is_halted() {
            let mut lane = self.lane.lock();
            self.conclude(&mut lane, seen, Vec::new(), |lane, _| lane.finish());
        }
    }

    /// The number of the last operation, once some are waiting. `None` ends the thread.
    fn await_work(&self, naps: &mut u32, seen: &mut u64) -> Option<u64> {
        let mut intake = self.intake.lock();
        while !self.resources.health.is_halted() {
            let is_urgent = intake.is_closed || intake.wanted > intake.backlog.taken;
            if *naps > 0 && !is_urgent {
                *naps -= 1;
                intake = self.stirred.wait_for(intake, NAP);
            }
            if std::mem::replace(seen, intake.backlog.last) != intake.backlog.last {
                *naps = NAPS;
            }
            if !intake.backlog.is_empty() {
                return Some(intake.backlog.last);
            }
            if intake.is_closed {
                break;
            }
            if *naps == 0 {
                intake.backlog.shrink();
                (intake.is_asleep, intake.mapped_copies) = (true, 0);
                while intake.is_asleep && !intake.is_closed {
                    intake = self.stirred.wait(intake);
                }
            }
        }
        None
    }

    /// Runs operations up to `limit`, and tells whether there were any.
    pub(super) fn drive(&self, lane: &mut Lane, limit: u64, runs_callbacks: bool) -> bool {
        let mut has_run = false;
        while !self.resources.health.is_halted() {
            let Some((step, number)) = self.intake.lock().backlog.take(limit, runs_callbacks)
            else {
                break;
            };
            has_run = true;
            match step {
                Step::Work(batch) => self.conclude(lane, number, batch, |lane, batch| {
                    batch.iter().try_for_each(|work| self.run(lane, work))
                }),
                // It fails only if the context is lost.
                Step::Wait(point) => {
                    self.pass_gate(lane, number, "wait", |_| drop(point.watch(None)))
                }
                Step::Callback(callback) => {
                    self.pass_gate(lane, number, "callback", |lane| self.call(lane, callback))
                }
            }
        }
        has_run
    }

    fn run(&self, lane: &mut Lane, work: &Work) -> Result<()> {
        let Some(trace) = &self.resources.trace else {
            return work.run(lane);
        };
        // Only work that runs alone has a time of its own. The rows of a table share theirs.
        let start = Instant::now();
        work.run(lane).and_then(|()| lane.finish())?;
        let (elapsed, spans) = (start.elapsed(), work.spans());
        let share = elapsed / spans.len() as u32;
        for (index, span) in (0..).zip(spans) {
            trace.span(self.id, start + share * index, share, span);
        }
        Ok(())
    }

    fn call(&self, lane: &mut Lane, callback: Callback) {
        if let Err(error) = lane.finish() {
            self.resources.health.lose(&error);
        }
        let status = self
            .resources
            .check()
            .map_or_else(|error| error.status(), |()| VKF_OK);
        // What a callback uses may be gone by the time the process exits.
        if !self.resources.health.is_halted() {
            IN_CALLBACK.with(|flag| flag.set(true));
            callback(status);
            IN_CALLBACK.with(|flag| flag.set(false));
        }
    }

    fn pass_gate(&self, lane: &mut Lane, number: u64, name: &str, pass: impl FnOnce(&mut Lane)) {
        let start = Instant::now();
        pass(lane);
        if let Some(trace) = &self.resources.trace {
            trace.span(self.id, start, start.elapsed(), Span::named(name));
        }
        let gate = self.intake.lock().backlog.gates.pop_front();
        drop(gate);
        self.conclude(lane, number, Vec::new(), |_, _| Ok(()));
    }

    /// Runs `body`, submits, and publishes that `number` is issued. A failure loses the context.
    fn conclude(
        &self,
        lane: &mut Lane,
        number: u64,
        batch: Vec<Work>,
        body: impl FnOnce(&mut Lane, &[Work]) -> Result<()>,
    ) {
        let health = &self.resources.health;
        let ticket = contain(|| {
            health.proceed()?;
            body(lane, &batch)?;
            Ok(lane.flush()?.cloned())
        });
        match ticket {
            Ok(ticket) => {
                let mut kept = Vec::new();
                kept.extend(
                    batch
                        .into_iter()
                        .filter_map(|work| work.retire(&self.resources)),
                );
                self.publish(number, ticket, kept);
            }
            Err(_) if health.is_halted() => std::mem::forget(batch),
            Err(error) => {
                health.lose(&error);
                lane.abandon();
                // The device may still be using the batch until this returns.
                let _ = self.resources.check();
                let _progress = self.progress.lock();
                self.advanced.notify_all();
            }
        }
    }
}
