//! How far a stream has come, and waiting for it.
//!
//! A caller that waits makes the scheduler's passes itself, and runs the copies that it waits for,
//! which saves waking a thread and being woken. It spins, then naps, then sleeps.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::scheduler::PassKind;
use super::task::Task;
use super::{CallbackCheck, Stream, StreamPoint};
use crate::error::Result;
use crate::health::{NAP, NAP_TIME, SPIN_TIME, WATCH_INTERVAL};
use crate::sync;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::thread_state::Running;

/// Called once in each wait that lasts `LONG_WAIT`, with whether a callback holds it up. If the
/// wait is in an exit handler, it may halt the context, which ends the wait.
pub static ON_LONG_WAIT: OnceLock<fn(bool)> = OnceLock::new();
const LONG_WAIT: Duration = Duration::from_millis(100);

fn report_long_wait(is_held: bool) {
    ON_LONG_WAIT.get().inspect(|hook| hook(is_held));
}

/// One caller's wait for an operation.
struct StreamWait<'a> {
    stream: &'a Stream,
    number: u64,
    /// Whether it may run tasks, which could outlast a deadline.
    runs_tasks: bool,
}

impl Stream {
    /// Says that the operations up to `number` are done. In a lost context none ever is.
    pub(super) fn publish(self: &Arc<Self>, number: u64) {
        let is_lost = self.resources.health.is_lost();
        if !is_lost {
            self.done.store(number, Release);
        }
        if self
            .awaited
            .lock()
            .take_if(|&mut awaited| awaited <= number || is_lost)
            .is_some()
        {
            self.wake_waiters.notify_all();
        }
    }

    #[inline]
    pub(super) fn is_known_done(&self, number: u64) -> bool {
        self.done.load(Acquire) >= number
    }

    pub(super) fn query(&self, number: u64) -> Result<bool> {
        if !self.is_known_done(number) {
            self.scheduler.poll();
        }
        let is_done = self.is_known_done(number);
        self.resources.check().map(|()| is_done)
    }

    pub(super) fn wait(self: &Arc<Self>, number: u64) -> Result<()> {
        self.await_number(number, None, true).map(drop)
    }

    /// Waits until an operation is done, or gives false at the deadline.
    pub(super) fn await_number(
        self: &Arc<Self>,
        number: u64,
        deadline: Option<Instant>,
        runs_tasks: bool,
    ) -> Result<bool> {
        let wait = StreamWait {
            stream: self,
            number,
            runs_tasks,
        };
        // A software device needs the CPU that polling would take.
        let polls = || !self.resources.factory.has_software_device();
        let (mut progress, mut start, mut is_long) = (None, None, false);
        self.burst_end.store(0, Relaxed);
        loop {
            let done = self.done.load(Acquire);
            self.resources.check()?;
            if done >= number {
                return Ok(true);
            }
            let now = Instant::now();
            let left = deadline.map_or(WATCH_INTERVAL, |deadline| {
                deadline.saturating_duration_since(now)
            });
            if left.is_zero() {
                return self.query(number);
            }
            if now - *start.get_or_insert(now) >= LONG_WAIT
                && !std::mem::replace(&mut is_long, true)
            {
                report_long_wait(
                    !CallbackCheck::default().is_unheld(&StreamPoint::new(self, number)),
                );
            }
            let (_, since) = *progress.insert(
                progress
                    .filter(|&(seen, _)| seen == done)
                    .unwrap_or((done, now)),
            );
            let spin = if polls() {
                SPIN_TIME.saturating_sub(now - since)
            } else {
                Duration::ZERO
            };
            if !wait.make_passes(done, spin.min(left)) && spin.is_zero() {
                wait.rest(left.min(WATCH_INTERVAL), polls() && now - since < NAP_TIME);
            }
        }
    }

    /// After a loss, waits until every callback so far has run.
    pub(super) fn await_callbacks(&self) {
        let is_pending = || self.state.lock().backlog.has_callbacks();
        let mut held_at = Some(Instant::now() + LONG_WAIT);
        while is_pending() && !self.resources.health.is_halted() {
            if held_at.take_if(|at| Instant::now() >= *at).is_some() {
                report_long_wait(true);
            }
            self.scheduler.poll();
            drop(self.wake_waiters.nap(
                &self.awaited,
                self.awaited.lock(),
                Duration::from_millis(1),
            ));
        }
    }
}

impl StreamWait<'_> {
    fn can_run(&self, task: &Task) -> bool {
        self.runs_tasks && task.is_awaited_by(self.stream, self.number)
    }

    /// Keeps the task that this caller can run, and posts the others.
    fn claim(&self, mut tasks: Vec<Task>) -> Option<Task> {
        let own = tasks.iter().position(|task| self.can_run(task));
        let own = own.map(|index| tasks.swap_remove(index));
        self.stream.scheduler.threads.post(tasks);
        own
    }

    /// Makes one pass, and more for up to `time`. It tells whether the stream has got past `done`,
    /// or the context is lost.
    fn make_passes(&self, done: u64, time: Duration) -> bool {
        let scheduler = &self.stream.scheduler;
        let is_over =
            || self.stream.is_known_done(done + 1) || self.stream.resources.health.is_lost();
        let own_task = |tasks| {
            let posted = || scheduler.threads.take_task(|task| self.can_run(task));
            self.claim(tasks).or_else(posted)
        };
        let (mut task, mut kind) = (None, PassKind::Single);
        if time.is_zero() {
            let outcome = scheduler.try_lock().map(|mut guard| guard.pass(kind));
            task = own_task(outcome.unwrap_or_default().tasks);
        } else {
            let mut is_leading = false;
            kind = PassKind::FirstOfSpin;
            scheduler.spinners.count_during(|| {
                sync::spin(time, || {
                    task = own_task(scheduler.pass_if_leading(&mut is_leading, kind));
                    kind = PassKind::Spinning;
                    task.is_some() || is_over()
                });
            });
            if is_leading {
                scheduler.spinners.end_lead(scheduler.now());
            }
        }
        while let Some(next) = task {
            task = self.claim(scheduler.threads.run_task(scheduler, next, kind));
        }
        is_over()
    }

    /// Rests for up to `time`. While a device has work of the stream, it looks after that itself,
    /// between naps if `naps`. Otherwise it leaves the stream to the scheduler's threads.
    fn rest(&self, time: Duration, naps: bool) {
        let stream = self.stream;
        match stream
            .scheduler
            .try_lock()
            .and_then(|guard| guard.next_to_finish(stream, self.number))
        {
            Some(_) if naps => Running::asleep(|| std::thread::sleep(NAP.min(time))),
            // A failure has lost the context, which the caller sees next.
            Some(sync_point) => drop(Running::asleep(|| sync_point.wait_for(time))),
            None => {
                stream.scheduler.threads.retry_starting();
                let mut awaited = stream.awaited.lock();
                if !stream.is_known_done(self.number) && !stream.resources.health.is_lost() {
                    *awaited = Some(awaited.map_or(self.number, |other| other.min(self.number)));
                    Running::asleep(|| drop(stream.wake_waiters.wait_for(awaited, time)));
                }
            }
        }
    }
}
