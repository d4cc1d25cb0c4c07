//! The scheduler's threads, which run tasks and cover for callers that are not waiting.
//!
//! One of them is the *poller*: it makes passes between naps, and sleeps when nothing is pending.
//! Before a thread runs a task, which may block, it sees to it that another is there for the next
//! task and for polling. A thread that then finds nothing to do ends.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use scopeguard::ScopeGuard;

use super::Stream;
use super::scheduler::{PassKind, PassOutcome, Scheduler};
use super::task::Task;
use crate::error::Result;
use crate::health::WATCH_INTERVAL;
use crate::invariants::Rank;
use crate::log::{self, log};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{self, Condvar, Mutex, MutexGuard};
use crate::thread_state::Running;

/// Shuttle's runs must not depend on the clock.
const IS_SHUTTLE: bool = cfg!(all(test, feature = "shuttle"));
/// The poller's shortest nap. A burst of calls collects meanwhile, into waves and gather tables.
const MIN_NAP: Duration = Duration::from_micros(20);
/// Its nap while a caller is making passes. An enqueue wakes it only from a longer one.
const COVERED_NAP: Duration = Duration::from_micros(200);
const MAX_NAP: Duration = Duration::from_millis(4);
/// A nap is this part of the time for which nothing has happened, and so delays little.
const NAP_DIVISOR: u32 = 64;
/// How long it goes on napping after the last work, so that the next call need not wake it.
const LINGER: Duration = Duration::from_micros(if IS_SHUTTLE { 0 } else { 1500 });
/// How long another thread waits for a task before it ends.
const IDLE_TIME: Duration = Duration::from_millis(200);

/// The scheduler's threads, and what is handed to them.
pub(super) struct Threads {
    scheduler: Weak<Scheduler>,
    shared: Arc<ThreadsShared>,
    /// Whether `ThreadsState` has any listed stream, and any task. Callers that spin read these.
    has_listed: AtomicBool,
    has_tasks: AtomicBool,
    /// Whether the latest thread failed to start.
    lacks_thread: AtomicBool,
}

/// What a thread still needs once it has let go of the scheduler.
struct ThreadsShared {
    state: Mutex<ThreadsState>,
    wake_poller: Condvar,
    wake_idle: Condvar,
    thread_ended: Condvar,
}

/// What the lock of `Threads` guards.
#[derive(Default)]
struct ThreadsState {
    /// The streams that have got a backlog since the last pass.
    listed: Vec<Arc<Stream>>,
    tasks: VecDeque<Task>,
    /// Whether the poller must make another pass before it sleeps.
    has_news: bool,
    has_poller: bool,
    /// Whether the poller has to be woken for news.
    is_dozing: bool,
    count: u32,
    idle: u32,
    /// Whether a thread has been woken or started, and has yet to look for work.
    is_one_coming: bool,
    is_closed: bool,
}

/// What a thread does next. The first two may run the host's code.
enum Duty {
    Task(Task),
    Log,
    End,
}

impl Threads {
    pub fn new(scheduler: Weak<Scheduler>) -> Self {
        Self {
            scheduler,
            shared: Arc::new(ThreadsShared {
                state: Mutex::new(Rank::Threads, ThreadsState::default()),
                wake_poller: Condvar::default(),
                wake_idle: Condvar::default(),
                thread_ended: Condvar::default(),
            }),
            has_listed: AtomicBool::new(false),
            has_tasks: AtomicBool::new(false),
            lacks_thread: AtomicBool::new(false),
        }
    }

    /// Starts the first thread, unless there is one. It lasts until `close`.
    pub fn start(&self) -> Result<()> {
        let mut state = self.shared.state.lock();
        match state.count {
            0 => self.spawn(&mut state),
            _ => Ok(()),
        }
    }

    /// Waits for every thread to let go of the scheduler. None is joined: the destructors of a
    /// callback's thread-locals may still call the library.
    pub fn close(&self) {
        let mut state = self.shared.state.lock();
        state.is_closed = true;
        self.shared.wake_poller.notify_one();
        self.shared.wake_idle.notify_all();
        while state.count > 0 {
            state = self.shared.thread_ended.wait(state);
        }
    }

    /// Tells the scheduler of a stream that has got a backlog.
    pub fn list(&self, stream: &Arc<Stream>) {
        let mut state = self.shared.state.lock();
        state.listed.push(stream.clone());
        self.has_listed.store(true, Release);
        self.give_news(state);
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed.load(Acquire)
    }

    pub fn take_listed(&self, listed: &mut Vec<Arc<Stream>>) {
        if self.has_listed() {
            let mut state = self.shared.state.lock();
            listed.append(&mut state.listed);
            self.has_listed.store(false, Release);
        }
    }

    fn give_news(&self, mut state: MutexGuard<ThreadsState>) {
        state.has_news = true;
        if std::mem::take(&mut state.is_dozing) {
            drop(state);
            self.shared.wake_poller.notify_one();
        }
    }

    /// Has the threads run these tasks.
    pub fn post(&self, tasks: Vec<Task>) {
        if !tasks.is_empty() {
            let mut state = self.shared.state.lock();
            self.add_tasks(&mut state, tasks);
            self.call_for_help(&mut state);
        }
    }

    fn add_tasks(&self, state: &mut ThreadsState, tasks: Vec<Task>) {
        state.tasks.extend(tasks);
        self.has_tasks.store(!state.tasks.is_empty(), Relaxed);
    }

    /// Takes back a task that no thread has begun.
    pub fn take_task(&self, is_wanted: impl Fn(&Task) -> bool) -> Option<Task> {
        let mut state = self
            .has_tasks
            .load(Relaxed)
            .then(|| self.shared.state.lock())?;
        let index = state.tasks.iter().position(is_wanted)?;
        self.has_tasks.store(state.tasks.len() > 1, Relaxed);
        state.tasks.remove(index)
    }

    /// Runs a task on this thread, and makes the pass that must follow it.
    pub fn run_task(&self, scheduler: &Scheduler, task: Task, kind: PassKind) -> Vec<Task> {
        let Task {
            stream,
            number,
            work,
        } = task;
        let finish = || self.finish_task(scheduler, &stream, kind);
        // If a callback ends this thread, the others carry on.
        let if_ended = scopeguard::guard((), |()| self.post(finish()));
        work.run(&stream, number);
        if Running::now() == Running::LibraryThread {
            log::deliver();
        }
        ScopeGuard::into_inner(if_ended);
        finish()
    }

    fn finish_task(&self, scheduler: &Scheduler, stream: &Stream, kind: PassKind) -> Vec<Task> {
        let outcome = scheduler.or_lose(|| {
            let mut guard = scheduler.lock();
            guard.finish(stream);
            guard.pass(kind)
        });
        let outcome = outcome.unwrap_or_default();
        if outcome.needs_polling {
            self.give_news(self.shared.state.lock());
        }
        outcome.tasks
    }

    /// For callers that wait or poll: a thread that could not start may be able to by now.
    pub fn retry_starting(&self) {
        if self.lacks_thread.load(Relaxed)
            && let mut state = self.shared.state.lock()
            && !state.is_closed
        {
            self.call_for_help(&mut state);
        }
    }

    /// Gets one more thread to look for work. It calls the next, if there is still more.
    fn call_for_help(&self, state: &mut ThreadsState) {
        if state.is_one_coming || (state.tasks.is_empty() && state.has_poller) {
            return;
        }
        if state.idle > 0 {
            state.is_one_coming = true;
            self.shared.wake_idle.notify_one();
        } else if state.has_poller {
            self.shared.wake_poller.notify_one();
        } else if let Err(error) = self.spawn(state)
            && !self.lacks_thread.swap(true, Relaxed)
        {
            log!(
                Warning,
                "streams may have to wait for each other's callbacks: {error}"
            );
        }
    }

    fn spawn(&self, state: &mut ThreadsState) -> Result<()> {
        let (scheduler, shared) = (self.scheduler.clone(), self.shared.clone());
        sync::spawn(c"vkferry-stream", move || {
            scopeguard::defer! {
                shared.state.lock().count -= 1;
                shared.thread_ended.notify_all();
            }
            if let Some(scheduler) = scheduler.upgrade() {
                scheduler.threads.serve(&scheduler);
            }
        })?;
        (state.count, state.is_one_coming) = (state.count + 1, true);
        self.lacks_thread.store(false, Relaxed);
        Ok(())
    }

    /// The body of a thread.
    fn serve(&self, scheduler: &Scheduler) {
        self.shared.state.lock().is_one_coming = false;
        let mut tasks = Vec::new();
        loop {
            let found = std::mem::take(&mut tasks);
            match scheduler.or_lose(|| self.next_duty(scheduler, found)) {
                Some(Duty::Task(task)) => tasks = self.run_task(scheduler, task, PassKind::Single),
                Some(Duty::Log) => log::deliver(),
                Some(Duty::End) | None => return log::deliver(),
            }
        }
    }

    /// Adds tasks that this thread has found, and polls or idles until it has something else to do.
    fn next_duty(&self, scheduler: &Scheduler, found: Vec<Task>) -> Duty {
        let mut state = self.shared.state.lock();
        self.add_tasks(&mut state, found);
        let idle_since = Instant::now();
        loop {
            if log::has_lines() {
                self.call_for_help(&mut state);
                return Duty::Log;
            } else if let Some(task) = state.tasks.pop_front() {
                self.has_tasks.store(!state.tasks.is_empty(), Relaxed);
                self.call_for_help(&mut state);
                return Duty::Task(task);
            } else if state.is_closed {
                return Duty::End;
            } else if !state.has_poller {
                state = self.poll_until_a_task(scheduler, state);
            } else if !IS_SHUTTLE && idle_since.elapsed() >= IDLE_TIME {
                return Duty::End;
            } else {
                state.idle += 1;
                state = self.shared.wake_idle.wait_for(state, IDLE_TIME);
                (state.idle, state.is_one_coming) = (state.idle - 1, false);
            }
        }
    }

    /// Spins for as long as many callers do, or until there is a task.
    fn lead_a_crowd(&self, scheduler: &Scheduler) -> Vec<Task> {
        let (mut tasks, mut is_leading) = (Vec::new(), false);
        let mut is_crowd = scheduler.spinners.is_crowd();
        while std::mem::take(&mut is_crowd) {
            let has_task = sync::spin(COVERED_NAP, || {
                tasks = scheduler.pass_if_leading(&mut is_leading, PassKind::Spinning);
                is_crowd |= scheduler.spinners.is_crowd();
                !tasks.is_empty() || self.has_tasks.load(Relaxed)
            });
            is_crowd &= !has_task;
        }
        if is_leading {
            scheduler.spinners.end_lead(scheduler.now());
        }
        tasks
    }

    fn poll_until_a_task<'a>(
        &'a self,
        scheduler: &Scheduler,
        mut state: MutexGuard<'a, ThreadsState>,
    ) -> MutexGuard<'a, ThreadsState> {
        state.has_poller = true;
        while state.tasks.is_empty() && !state.is_closed {
            state.has_news = false;
            drop(state);
            let tasks = self.lead_a_crowd(scheduler);
            let is_covered = !IS_SHUTTLE && scheduler.spinners.is_led(scheduler.now());
            let start = Instant::now();
            let outcome = (!is_covered).then(|| scheduler.lock().pass(PassKind::Single));
            let nap = outcome.as_ref().map_or(Some(COVERED_NAP), nap_after);
            state = self.shared.state.lock();
            let outcome = outcome.unwrap_or_default();
            self.add_tasks(&mut state, tasks);
            self.add_tasks(&mut state, outcome.tasks);
            if !state.tasks.is_empty() || state.is_closed || log::has_lines() {
                break;
            }
            // During a long pass, as much has collected as a nap would bring.
            if state.has_news && !is_covered && !IS_SHUTTLE && start.elapsed() > MIN_NAP {
                continue;
            }
            let nap = if state.has_news && !is_covered {
                Some(MIN_NAP)
            } else {
                nap
            };
            state.is_dozing = nap.is_none_or(|nap| nap > COVERED_NAP);
            state = match nap {
                Some(nap) => self.shared.wake_poller.nap(&self.shared.state, state, nap),
                // A loss would release the callbacks that are held up, and it wakes nobody.
                None if outcome.has_work => self.shared.wake_poller.wait_for(state, WATCH_INTERVAL),
                None => self.shared.wake_poller.wait(state),
            };
            state.is_dozing = false;
        }
        state.has_poller = false;
        state
    }
}

/// How long the poller rests after a pass. `None` is until it is woken.
fn nap_after(outcome: &PassOutcome) -> Option<Duration> {
    let nap = (outcome.quiet / NAP_DIVISOR).clamp(MIN_NAP, MAX_NAP);
    (outcome.needs_polling || outcome.quiet < LINGER).then_some(nap)
}
