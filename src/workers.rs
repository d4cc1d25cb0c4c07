//! Threads that share large copies. They start when first needed and sleep when idle.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::{Error, Result, contain};
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sync::{self, Condvar, JoinHandle, Mutex};

/// More threads than this do not fill a PCIe link any further.
const DEFAULT_MAX: usize = 12;
const HARD_MAX: usize = 64;

pub struct Workers {
    /// How many threads may share a job, its caller included.
    limit: usize,
    board: Arc<Board>,
}

#[derive(Default)]
struct Board {
    state: Mutex<BoardState>,
    posted: Condvar,
    left: Condvar,
}

#[derive(Default)]
struct BoardState {
    /// A job appears once for each helper that it could use.
    openings: VecDeque<Arc<Job>>,
    threads: Vec<JoinHandle<()>>,
    closed: bool,
}

struct Job {
    body: Box<dyn Fn(Role) -> Result<()> + Send + Sync>,
    /// Changed under the board's lock.
    helpers: AtomicU64,
    failure: Mutex<Option<Error>>,
}

/// The caller must be able to finish a job alone; a helper may give up.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Caller,
    Helper,
}

/// Hands out the numbers below a count, each once.
pub struct Turns {
    next: AtomicU64,
    count: u64,
}

impl Turns {
    pub fn new(count: u64) -> Self {
        let next = AtomicU64::new(0);
        Self { next, count }
    }

    pub fn take(&self) -> Option<u64> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|&turn| turn < self.count)
    }
}

impl Workers {
    pub fn new(cap: Option<usize>) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            limit: cap.unwrap_or(cpus.min(DEFAULT_MAX)).clamp(1, HARD_MAX),
            board: Arc::default(),
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit as u64
    }

    /// Runs `body` on this thread, and on up to `threads - 1` others if they are free in time.
    pub fn share(
        &self,
        threads: u64,
        body: impl Fn(Role) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let helpers = threads.min(self.limit()).saturating_sub(1) as usize;
        if helpers == 0 {
            return body(Role::Caller);
        }
        let job = Arc::new(Job {
            body: Box::new(body),
            helpers: AtomicU64::new(0),
            failure: Mutex::new(None),
        });
        self.post(&job, helpers);
        job.run(Role::Caller);

        let mut state = self.board.state.lock();
        state.openings.retain(|open| !Arc::ptr_eq(open, &job));
        while job.helpers.load(Relaxed) > 0 {
            state = self.board.left.wait(state);
        }
        drop(state);
        job.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Calls `body` once with each number below `count`.
    pub fn for_each(
        &self,
        count: u64,
        body: impl Fn(u64) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let turns = Turns::new(count);
        self.share(count, move |_| {
            std::iter::from_fn(|| turns.take()).try_for_each(&body)
        })
    }

    fn post(&self, job: &Arc<Job>, helpers: usize) {
        let mut state = self.board.state.lock();
        let wanted = (state.openings.len() + helpers).min(self.limit - 1);
        while !state.closed && state.threads.len() < wanted {
            let board = self.board.clone();
            // Without the thread, the job is only slower.
            let Ok(thread) = sync::spawn("vkferry-copy", move || board.serve()) else {
                break;
            };
            state.threads.push(thread);
        }
        state
            .openings
            .extend(std::iter::repeat_n(job.clone(), helpers));
        drop(state);
        self.board.posted.notify_all();
    }

    /// Ends the threads. Later jobs run on their callers.
    pub fn close(&self) {
        let mut state = self.board.state.lock();
        state.closed = true;
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.board.posted.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}

impl Job {
    fn run(&self, role: Role) {
        if let Err(error) = contain(|| (self.body)(role)) {
            self.failure.lock().get_or_insert(error);
        }
    }
}

impl Board {
    fn serve(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            let Some(job) = state.openings.pop_front() else {
                state = self.posted.wait(state);
                continue;
            };
            job.helpers.fetch_add(1, Relaxed);
            drop(state);
            job.run(Role::Helper);
            state = self.state.lock();
            if job.helpers.fetch_sub(1, Relaxed) == 1 {
                self.left.notify_all();
            }
        }
    }
}
