//! A stream's operations that the scheduler has not yet taken.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use vkferry_abi::VKF_MAX_STREAMS;

use super::StreamPoint;
use super::callback::Callback;
use super::captures::Captures;
use super::task::{HostFunction, HostWork};
use crate::error::Result;
use crate::reserve;
use crate::schedule::Work;
use crate::schedule::planner::Boundary;
use crate::transfer::route::Route;
use crate::transfer::{ContextResources, CopyOp, GatherTable, SingleCopy};

/// An empty backlog keeps room for at most this many entries.
const KEPT_CAPACITY: usize = 1024;

/// The counters of what a stream has copied and set.
#[derive(Clone, Copy, Default)]
pub struct TrafficStats {
    /// Operations and bytes, by route.
    pub routes: [(u64, u64); Route::ALL.len()],
    /// The bytes that passed through memory of the library's.
    pub staged: u64,
}

/// What an entry of the backlog does.
pub(super) enum Operation {
    Work(Work),
    Host(HostWork),
    Wait(StreamPoint),
}

/// One operation, or a gather table of several.
pub(super) struct BacklogEntry {
    pub operation: Operation,
    /// The number of its last operation; each row of a gather table counts as one.
    pub number: u64,
    pub boundary: Boundary,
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
    captured: u64,
}

/// A stream's operations that the scheduler has not yet taken, in order, and their numbering.
#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<BacklogEntry>,
    /// The waits and callbacks that may not be over, those that have been taken included.
    pub blockers: VecDeque<Blocker>,
    pub traffic: TrafficStats,
    pub captures: Captures,
    /// The number of the last operation enqueued.
    pub last: u64,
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

    /// Lets the next pushes do without the heap's reserve, or else with little of it: a long queue
    /// keeps room for the most waits that one call pushes.
    #[inline]
    pub fn make_room(&mut self) -> Result<()> {
        const PURPOSE: &str = "to enqueue more work";
        #[inline]
        fn grow<T>(queue: &mut VecDeque<T>) -> Result<()> {
            let wanted = (queue.len() / 4).min(VKF_MAX_STREAMS as usize);
            match queue.capacity() - queue.len() < wanted {
                true => reserve::try_grow(PURPOSE, || queue.try_reserve(wanted)),
                false => Ok(()),
            }
        }
        reserve::check(PURPOSE)?;
        grow(&mut self.entries)?;
        grow(&mut self.blockers)
    }

    fn push(&mut self, operation: Operation) {
        self.last += 1;
        self.entries.push_back(BacklogEntry {
            operation,
            number: self.last,
            boundary: Boundary::None,
        });
    }

    pub fn push_work(&mut self, work: Work) {
        self.push(Operation::Work(work));
    }

    pub fn push_wait(&mut self, point: StreamPoint) {
        self.push(Operation::Wait(point.clone()));
        self.push_blocker(Some(point));
    }

    pub fn push_function(&mut self, function: HostFunction) {
        self.push(Operation::Host(HostWork::Function(function)));
    }

    pub fn push_callback(&mut self, callback: Callback) {
        self.push(Operation::Host(HostWork::Callback(callback)));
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
        on_device.map_or(Ok(()), |on_device| on_device.reserve_copies())?;
        let has_shaders = on_device.is_some_and(|on_device| on_device.has_shaders());
        self.push_routed(resources, op, op.route(has_shaders))
    }

    /// As `push_op`, by a route whose commands have been reserved, if it has any.
    pub fn push_routed(
        &mut self,
        resources: &ContextResources,
        op: &CopyOp,
        route: Route,
    ) -> Result<()> {
        let operation = match op.device() {
            Some(device)
                if GatherTable::can_hold(op, route, resources.devices[device].has_shaders()) =>
            {
                if self.join_open_table(op, route, device)? {
                    return Ok(());
                }
                let table = GatherTable::new(&resources.spare_tables, op, route, device)?;
                Operation::Work(Work::Gather(Box::new(table)))
            }
            _ => match SingleCopy::new(resources, op, route)? {
                copy if copy.piece_count().is_some() => {
                    Operation::Work(Work::Copy(Arc::new(copy), 0))
                }
                copy => Operation::Host(HostWork::Copy(Box::new(copy))),
            },
        };
        self.make_room()?;
        self.push(operation);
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
                boundary: Boundary::None,
            }) if table.accepts(op, route, device) => {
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
    /// it. With an empty backlog that holds already, since what has been taken is submitted
    /// before any more is.
    pub fn end_submission(&mut self) {
        if let Some(entry) = self.entries.back_mut() {
            entry.boundary = Boundary::ForHost;
        }
    }

    /// Notes that an event at this operation is for another stream, and so hardly for the host.
    pub fn note_awaited_by_stream(&mut self, number: u64) {
        let index = self.entries.partition_point(|entry| entry.number < number);
        if let Some(entry) = self
            .entries
            .get_mut(index)
            .filter(|entry| entry.number == number)
        {
            entry.boundary = entry.boundary.min(Boundary::ForStream);
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            last: self.last,
            traffic: self.traffic,
            captured: self.captures.total,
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
        self.captures
            .roll_back(checkpoint.last, checkpoint.captured);
    }

    /// Takes the next entry. Unless `is_whole`, a device's copy or set comes a piece at a time, and
    /// all but the last have the number of the operation before it.
    pub(super) fn take(&mut self, is_whole: bool) -> Option<BacklogEntry> {
        let entry = self.entries.front_mut()?;
        if let (Operation::Work(work), false) = (&mut entry.operation, is_whole)
            && let Some(next) = work.next_piece()
        {
            return Some(BacklogEntry {
                operation: Operation::Work(std::mem::replace(work, next)),
                number: entry.number - 1,
                boundary: Boundary::None,
            });
        }
        let entry = self.entries.pop_front();
        if self.entries.is_empty() {
            self.entries.shrink_to(KEPT_CAPACITY);
        }
        entry
    }

    /// Forgets the waits and callbacks up to an operation, which are over.
    pub fn forget_blockers(&mut self, number: u64) {
        let count = self
            .blockers
            .partition_point(|blocker| blocker.number <= number);
        self.blockers.drain(..count);
        if self.blockers.is_empty() {
            self.blockers.shrink_to(KEPT_CAPACITY);
        }
    }

    pub fn has_callbacks(&self) -> bool {
        self.blockers
            .iter()
            .any(|blocker| blocker.awaited.is_none())
    }

    /// The last operation here that may touch a byte with one of these keys, or else 0.
    pub fn last_use(&self, keys: &[Range<u64>]) -> u64 {
        let touches = |entry: &&BacklogEntry| match &entry.operation {
            Operation::Work(work) => work.touches(keys),
            Operation::Host(work) => work.touches(keys),
            Operation::Wait(_) => false,
        };
        self.entries
            .iter()
            .rfind(touches)
            .map_or(0, |entry| entry.number)
    }
}
