//! A stream's operations that nobody has begun to run.

use std::collections::VecDeque;
use std::ops::Range;

use vkferry_abi::VkfStatus;

use super::StreamPoint;
use crate::error::Result;
use crate::transfer::route::Route;
use crate::transfer::{ContextResources, CopyOp, GatherTable, Spot, Transfer, Work};

const MAX_BATCH: usize = 256;

pub type Callback = Box<dyn FnOnce(VkfStatus) + Send>;

#[derive(Clone, Copy, Default)]
pub struct TrafficStats {
    /// Operations and bytes, by route.
    pub routes: [(u64, u64); Route::ALL.len()],
    pub staged: u64,
}

enum Operation {
    Work(Work),
    Wait(StreamPoint),
    Callback(Callback),
}

struct BacklogEntry {
    operation: Operation,
    /// The number of its last operation; rows count singly.
    number: u64,
    /// An event is recorded here, so later work goes into another submission.
    ends_submission: bool,
}

/// What to run next.
pub enum NextStep {
    Work(Vec<Work>),
    Wait(StreamPoint),
    Callback(Callback),
}

/// An operation that can hold its stream for any length of time.
pub struct Blocker {
    pub number: u64,
    /// `None` for a callback.
    pub awaited: Option<StreamPoint>,
}

/// A state to return to.
pub struct Checkpoint {
    last: u64,
    traffic: TrafficStats,
}

#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<BacklogEntry>,
    /// Those not yet passed, one that is being run included.
    pub blockers: VecDeque<Blocker>,
    pub traffic: TrafficStats,
    /// The number of the last operation enqueued.
    pub last: u64,
    /// The number of the last operation taken.
    pub taken: u64,
    /// As `taken`, without gates.
    taken_work: u64,
}

impl TrafficStats {
    #[inline]
    fn add_to(&mut self, route: Route, size: u64) {
        let (operations, bytes) = &mut self.routes[route as usize];
        *operations += 1;
        *bytes += size;
    }

    pub fn count(&mut self, op: &CopyOp, route: Route) {
        self.add_to(route, op.volume.bytes());
        if op.bounces(route) {
            self.staged += op.volume.bytes();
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

    #[inline]
    pub fn push_op(&mut self, resources: &ContextResources, op: &CopyOp) -> Result<()> {
        let route = op.route(resources);
        if let Some(device) = op.device() {
            resources.devices[device].reserve_commands()?;
        }
        match op.device() {
            Some(device) if GatherTable::can_hold(resources, op, route) => {
                self.push_row(resources, op, route, device)?
            }
            _ => self.push_work(Work::Transfer(Box::new(Transfer::new(
                resources, op, route,
            )?))),
        }
        self.traffic.count(op, route);
        Ok(())
    }

    /// The last entry's rows and number, if more rows may join them.
    #[inline(always)]
    fn open_rows(entries: &mut VecDeque<BacklogEntry>) -> Option<(&mut GatherTable, &mut u64)> {
        match entries.back_mut()? {
            BacklogEntry {
                operation: Operation::Work(Work::GatherTable(rows)),
                number,
                ends_submission: false,
            } => Some((rows, number)),
            _ => None,
        }
    }

    fn push_row(
        &mut self,
        resources: &ContextResources,
        op: &CopyOp,
        route: Route,
        device: usize,
    ) -> Result<()> {
        match Self::open_rows(&mut self.entries)
            .filter(|(rows, _)| rows.accept(device, route, op.cause))
        {
            Some((rows, number)) => {
                rows.push(op)?;
                self.last += 1;
                *number = self.last;
            }
            None => self.push_work(Work::GatherTable(GatherTable::new(
                resources, op, route, device,
            )?)),
        }
        Ok(())
    }

    /// As `push_op` for a copy whose route is the gather, but only into open rows.
    #[inline(always)]
    pub fn try_gather(&mut self, device: usize, dst: Spot, src: Spot, size: u64) -> bool {
        let open = Self::open_rows(&mut self.entries)
            .filter(|(rows, _)| rows.accept(device, Route::Gather, None));
        let Some((rows, number)) = open else {
            return false;
        };
        rows.push_copy(dst, src, size);
        self.last += 1;
        *number = self.last;
        self.traffic.add_to(Route::Gather, size);
        true
    }

    /// Lets the work so far complete without what follows. What was taken ends a submission anyway.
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
                Operation::Work(Work::GatherTable(rows)) if rows.len() > surplus => {
                    rows.remove_last(surplus);
                    entry.number = checkpoint.last;
                }
                _ => drop(self.entries.pop_back()),
            }
        }
        (self.last, self.traffic) = (checkpoint.last, checkpoint.traffic);
    }

    /// The next step and its last number, unless `limit` is taken or a callback may not be.
    pub fn take(&mut self, limit: u64, takes_callbacks: bool) -> Option<(NextStep, u64)> {
        let mut batch = Vec::new();
        while self.taken < limit && batch.len() < MAX_BATCH {
            let is_next = |entry: &BacklogEntry| match entry.operation {
                Operation::Work(_) => true,
                Operation::Wait(_) => batch.is_empty(),
                Operation::Callback(_) => batch.is_empty() && takes_callbacks,
            };
            if !self.entries.front().is_some_and(is_next) {
                break;
            }
            let entry = self.entries.pop_front()?;
            self.taken = entry.number;
            match entry.operation {
                Operation::Work(work) => batch.push(work),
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
        (!batch.is_empty()).then_some((NextStep::Work(batch), self.taken))
    }

    /// The last operation that may touch a byte with one of these keys. Work that is taken cannot be
    /// asked, but no gate is in its way either.
    pub fn last_use(&self, keys: &[Range<u64>]) -> u64 {
        let uses = |entry: &&BacklogEntry| matches!(&entry.operation, Operation::Work(work) if work.uses(keys));
        self.entries
            .iter()
            .rfind(uses)
            .map_or(self.taken_work, |entry| entry.number)
    }

    /// Gives back the room that a long backlog took.
    pub fn shrink(&mut self) {
        self.entries.shrink_to(MAX_BATCH);
        self.blockers.shrink_to(MAX_BATCH);
    }
}
