//! Threads that share large copies. They start when first needed, and sleep soon after a job.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result, contain};
use crate::invariants::Rank;
use crate::log;
use crate::os::thread::starting_threads;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sync::{self, Condvar, JoinHandle, Mutex};

/// More threads than this do not fill a PCIe link any further.
const DEFAULT_MAX: usize = 12;
const HARD_MAX: usize = 64;
/// Fewer bytes are not worth a thread: for the first few threads, and for the others.
const MIN_SHARE: u64 = 128 << 10;
const MIN_FURTHER_SHARE: u64 = 1 << 20;
const MAX_SMALL_SHARES: u64 = 4;
/// How long a thread polls for another, or for the next job. Being woken takes a third as long.
const POLL_TIME: Duration = Duration::from_micros(150);

/// A context's copy workers.
pub struct Workers {
    /// How many threads may share a job, its caller included.
    limit: usize,
    /// How many CPUs the process may use.
    pub cpus: usize,
    jobs: Arc<JobList>,
}

/// The jobs that want helpers, as the workers and their callers share them.
struct JobList {
    state: Mutex<JobListState>,
    /// Counts the jobs, for the workers that poll. It changes under the lock.
    job_count: AtomicU64,
    posted: Condvar,
    helper_done: Condvar,
}

/// What the lock of a `JobList` guards.
#[derive(Default)]
struct JobListState {
    /// A job appears once for each helper that it could use.
    waiting: VecDeque<Arc<Job>>,
    threads: Vec<JoinHandle>,
    /// How many of the threads will find a job without being woken.
    polling: usize,
    closed: bool,
}

/// A function that several threads run at once.
struct Job {
    body: Box<dyn Fn(WorkerRole) -> Result<()> + Send + Sync>,
    /// How many helpers are running it. It changes under the job list's lock.
    helpers: AtomicU64,
    failure: Mutex<Option<Error>>,
}

/// Who runs a job. Its caller must be able to finish it alone; a helper may give up.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkerRole {
    Caller,
    Helper,
}

/// Hands out the numbers below a count, each once.
pub struct IndexCounter {
    next: AtomicU64,
    count: u64,
}

impl IndexCounter {
    pub fn new(count: u64) -> Self {
        let next = AtomicU64::new(0);
        Self { next, count }
    }

    pub fn take(&self) -> Option<u64> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|&index| index < self.count)
    }
}

impl Workers {
    pub fn new(cap: Option<usize>) -> Self {
        let cpus = starting_threads(std::thread::available_parallelism).map_or(1, usize::from);
        Self {
            limit: cap.unwrap_or(cpus.min(DEFAULT_MAX)).clamp(1, HARD_MAX),
            cpus,
            jobs: Arc::new(JobList {
                state: Mutex::new(Rank::Workers, JobListState::default()),
                job_count: AtomicU64::new(0),
                posted: Condvar::default(),
                helper_done: Condvar::default(),
            }),
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit as u64
    }

    /// How many threads should share a copy.
    pub fn threads_for(&self, bytes: u64) -> u64 {
        let threads = (bytes / MIN_SHARE)
            .min(MAX_SMALL_SHARES)
            .max(bytes / MIN_FURTHER_SHARE);
        threads.clamp(1, self.limit())
    }

    /// Runs `body` on this thread, and on up to `threads - 1` others if they are free in time.
    pub fn share(
        &self,
        threads: u64,
        body: impl Fn(WorkerRole) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let helpers = threads.min(self.limit()).saturating_sub(1) as usize;
        if helpers == 0 {
            return body(WorkerRole::Caller);
        }
        let job = Job::new(body);
        self.post(&job, helpers);
        job.run(WorkerRole::Caller);

        let mut state = self.jobs.state.lock();
        state.waiting.retain(|open| !Arc::ptr_eq(open, &job));
        drop(state);
        sync::spin(POLL_TIME, || job.helpers.load(Relaxed) == 0);
        let mut state = self.jobs.state.lock();
        while job.helpers.load(Relaxed) > 0 {
            state = self.jobs.helper_done.wait(state);
        }
        drop(state);
        job.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Has a worker run `body`, if one is allowed and gets to it before `close`.
    pub fn start(&self, body: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.post(&Job::new(move |_| body()), 1.min(self.limit - 1));
    }

    /// Calls `body` once with each number below `count`, on up to `threads` threads.
    pub fn for_each(
        &self,
        threads: u64,
        count: u64,
        body: impl Fn(u64) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let indices = IndexCounter::new(count);
        self.share(threads.min(count), move |_| {
            std::iter::from_fn(|| indices.take()).try_for_each(&body)
        })
    }

    fn post(&self, job: &Arc<Job>, helpers: usize) {
        let mut state = self.jobs.state.lock();
        let wanted = (state.waiting.len() + helpers).min(self.limit - 1);
        while !state.closed && state.threads.len() < wanted {
            let jobs = self.jobs.clone();
            // Without the thread, the job is only slower.
            let Ok(thread) = sync::spawn(c"vkferry-copy", move || jobs.run_thread()) else {
                break;
            };
            state.threads.push(thread);
        }
        state
            .waiting
            .extend(std::iter::repeat_n(job.clone(), helpers));
        self.jobs.job_count.fetch_add(1, Relaxed);
        let sleepers = state.threads.len().saturating_sub(state.polling);
        let missing = state.waiting.len().saturating_sub(state.polling);
        drop(state);
        match missing >= sleepers {
            true => self.jobs.posted.notify_all(),
            false => (0..missing).for_each(|_| self.jobs.posted.notify_one()),
        }
    }

    /// Ends the threads. Later jobs run on their callers.
    pub fn close(&self) {
        let mut state = self.jobs.state.lock();
        state.closed = true;
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.jobs.posted.notify_all();
        threads.into_iter().for_each(JoinHandle::join);
    }
}

impl Job {
    fn new(body: impl Fn(WorkerRole) -> Result<()> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            body: Box::new(body),
            helpers: AtomicU64::new(0),
            failure: Mutex::new(Rank::JobResults, None),
        })
    }

    fn run(&self, role: WorkerRole) {
        if let Err(error) = contain(|| (self.body)(role)) {
            self.failure.lock().get_or_insert(error);
        }
    }
}

impl JobList {
    fn run_thread(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            let Some(job) = state.waiting.pop_front() else {
                state = self.posted.wait(state);
                continue;
            };
            job.helpers.fetch_add(1, Relaxed);
            drop(state);
            job.run(WorkerRole::Helper);
            state = self.state.lock();
            if job.helpers.fetch_sub(1, Relaxed) == 1 {
                self.helper_done.notify_all();
            }
            if log::has_lines() {
                drop(state);
                log::deliver();
                state = self.state.lock();
            }
            // Copies tend to come in series.
            if state.waiting.is_empty() {
                let seen = self.job_count.load(Relaxed);
                state.polling += 1;
                drop((state, job));
                sync::spin(POLL_TIME, || self.job_count.load(Relaxed) != seen);
                state = self.state.lock();
                state.polling -= 1;
            }
        }
    }
}
