//! A stream's operations that nobody has begun to run.

use std::collections::VecDeque;
use std::ops::Range;

use super::StreamPoint;
use super::callback::Callback;
use crate::error::{Result, out_of_memory};
use crate::schedule::Work;
use crate::transfer::route::Route;
use crate::transfer::{ContextResources, CopyOp, GatherTable, SingleCopy};

/// The most entries that one step takes.
const MAX_STEP: usize = 256;

/// The counters of what a stream has copied and set.
#[derive(Clone, Copy, Default)]
pub struct TrafficStats {
    /// Operations and bytes, by route.
    pub routes: [(u64, u64); Route::ALL.len()],
    /// The bytes that passed through memory of the library's.
    pub staged: u64,
}

/// What an entry of the backlog does.
enum Operation {
    Work(Work),
    Wait(StreamPoint),
    Callback(Callback),
}

/// One operation, or a gather table of several.
struct BacklogEntry {
    operation: Operation,
    /// The number of its last operation; each row of a gather table counts as one.
    number: u64,
    /// An event is recorded here, so later work goes into another submission.
    ends_submission: bool,
}

/// What to run next: a run of work that is submitted together, or one blocker.
pub enum NextStep {
    Work(Vec<Work>),
    Wait(StreamPoint),
    Callback(Callback),
}

/// A wait or a callback: an operation that can hold its stream up for any length of time.
pub struct Blocker {
    pub number: u64,
    /// `None` for a callback.
    pub awaited: Option<StreamPoint>,
}

/// A state of the backlog that `roll_back` returns to.
pub struct Checkpoint {
    last: u64,
    traffic: TrafficStats,
}

/// A stream's operations that nobody has begun to run, in order, and their numbering.
#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<BacklogEntry>,
    /// The waits and callbacks that are not over, one that is being run included.
    pub blockers: VecDeque<Blocker>,
    pub traffic: TrafficStats,
    /// The number of the last operation enqueued.
    pub last: u64,
    /// The number of the last operation taken.
    pub taken: u64,
    /// The number of the last `Work` taken.
    taken_work: u64,
}

impl TrafficStats {
    #[inline(always)]
    pub fn count(&mut self, op: &CopyOp, route: Route) {
        let size = op.volume().bytes();
        let (operations, bytes) = &mut self.routes[route as usize];
        *operations += 1;
        *bytes += size;
        if op.is_staged_on(route) {
            self.staged += size;
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (sum, part) in self.routes.iter_mut().zip(other.routes) {
            *sum = (sum.0 + part.0, sum.1 + part.1);
        }
        self.staged += other.staged;
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn push(&mut self, operation: Operation) {
        self.last += 1;
        self.entries.push_back(BacklogEntry {
            operation,
            number: self.last,
            ends_submission: false,
        });
    }

    pub fn push_work(&mut self, work: Work) {
        self.push(Operation::Work(work));
    }

    pub fn push_wait(&mut self, point: StreamPoint) {
        self.push(Operation::Wait(point.clone()));
        self.push_blocker(Some(point));
    }

    pub fn push_callback(&mut self, callback: Callback) {
        self.push(Operation::Callback(callback));
        self.push_blocker(None);
    }

    fn push_blocker(&mut self, awaited: Option<StreamPoint>) {
        self.blockers.push_back(Blocker {
            number: self.last,
            awaited,
        });
    }

    /// Chooses the op's route, and reserves what it needs. A failure leaves the backlog as it was.
    pub fn push_op(&mut self, resources: &ContextResources, op: &CopyOp) -> Result<()> {
        let on_device = op.device().map(|device| &resources.devices[device]);
        on_device.map_or(Ok(()), |on_device| on_device.reserve_commands())?;
        let has_shaders = on_device.is_some_and(|on_device| on_device.has_shaders());
        let route = op.route(has_shaders);
        let work = match op.device() {
            Some(device) if GatherTable::can_hold(op, route, has_shaders) => {
                if self.join_open_table(op, route, device)? {
                    return Ok(());
                }
                Work::Gather(GatherTable::new(
                    &resources.spare_tables,
                    op,
                    route,
                    device,
                )?)
            }
            _ => Work::Copy(Box::new(SingleCopy::new(resources, op, route)?)),
        };
        // Captures can use memory up, and the backlog's growth may be the first to find none.
        self.entries.try_reserve(1).map_err(|_| {
            let size = op.volume().bytes();
            out_of_memory!("no memory is left to enqueue a copy or set of {size} bytes")
        })?;
        self.push_work(work);
        self.traffic.count(op, route);
        Ok(())
    }

    /// Makes an op the next row of the last entry, if that is a gather table which accepts it.
    #[inline(always)]
    pub fn join_open_table(&mut self, op: &CopyOp, route: Route, device: usize) -> Result<bool> {
        match self.entries.back_mut() {
            Some(BacklogEntry {
                operation: Operation::Work(Work::Gather(table)),
                number,
                ends_submission: false,
            }) if table.accepts(device, route, op.cause) => {
                table.push(op)?;
                self.last += 1;
                *number = self.last;
                self.traffic.count(op, route);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Keeps later work out of the submission of the work so far, which can then complete without
    /// it. With an empty backlog that holds already, since each step ends with a submission.
    pub fn end_submission(&mut self) {
        if let Some(entry) = self.entries.back_mut() {
            entry.ends_submission = true;
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            last: self.last,
            traffic: self.traffic,
        }
    }

    /// Takes back the copies and sets pushed since `checkpoint`, with nothing taken in between.
    pub fn roll_back(&mut self, checkpoint: Checkpoint) {
        while let Some(entry) = self
            .entries
            .back_mut()
            .filter(|entry| entry.number > checkpoint.last)
        {
            let surplus = (entry.number - checkpoint.last) as usize;
            match &mut entry.operation {
                Operation::Work(Work::Gather(table)) if table.len() > surplus => {
                    table.remove_last(surplus);
                    entry.number = checkpoint.last;
                }
                _ => drop(self.entries.pop_back()),
            }
        }
        (self.last, self.traffic) = (checkpoint.last, checkpoint.traffic);
    }

    /// Takes the next step, and gives the number of its last operation. `None` once `limit` has
    /// been taken, and at a callback unless `takes_callbacks`.
    pub fn take(&mut self, limit: u64, takes_callbacks: bool) -> Option<(NextStep, u64)> {
        let mut works = Vec::new();
        while self.taken < limit && works.len() < MAX_STEP {
            let is_next = |entry: &BacklogEntry| match entry.operation {
                Operation::Work(_) => true,
                Operation::Wait(_) => works.is_empty(),
                Operation::Callback(_) => works.is_empty() && takes_callbacks,
            };
            if !self.entries.front().is_some_and(is_next) {
                break;
            }
            let entry = self.entries.pop_front()?;
            self.taken = entry.number;
            match entry.operation {
                Operation::Work(work) => works.push(work),
                Operation::Wait(point) => return Some((NextStep::Wait(point), self.taken)),
                Operation::Callback(callback) => {
                    return Some((NextStep::Callback(callback), self.taken));
                }
            }
            self.taken_work = self.taken;
            if entry.ends_submission {
                break;
            }
        }
        (!works.is_empty()).then_some((NextStep::Work(works), self.taken))
    }

    /// The last operation that may touch a byte with one of these keys. All work that has been
    /// taken counts, since it can no longer be searched; no blocker is left before it, so it ends
    /// soon.
    pub fn last_use(&self, keys: &[Range<u64>]) -> u64 {
        let uses = |entry: &&BacklogEntry| matches!(&entry.operation, Operation::Work(work) if work.uses(keys));
        self.entries
            .iter()
            .rfind(uses)
            .map_or(self.taken_work, |entry| entry.number)
    }

    /// Gives back the room that a long backlog took.
    pub fn shrink(&mut self) {
        self.entries.shrink_to(MAX_STEP);
        self.blockers.shrink_to(MAX_STEP);
    }
}
