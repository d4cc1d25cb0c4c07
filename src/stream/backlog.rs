//! A stream's operations that nobody has begun to run.

use std::collections::VecDeque;
use std::ops::Range;

use vkferry_abi::VkfStatus;

use super::Point;
use crate::error::Result;
use crate::transfer::route::Route;
use crate::transfer::{Order, Resources, Rows, Spot, Transfer, Work};

const MAX_BATCH: usize = 256;

pub type Callback = Box<dyn FnOnce(VkfStatus) + Send>;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Operations and bytes, by route.
    pub routes: [(u64, u64); Route::ALL.len()],
    pub staged: u64,
}

enum Operation {
    Work(Work),
    Wait(Point),
    Callback(Callback),
}

struct Entry {
    operation: Operation,
    /// The number of its last operation; rows count singly.
    number: u64,
    /// An event is recorded here, so later work goes into another submission.
    is_cut: bool,
}

/// What to run next.
pub enum Step {
    Work(Vec<Work>),
    Wait(Point),
    Callback(Callback),
}

/// An operation that can hold its stream for any length of time.
pub struct Gate {
    pub number: u64,
    /// `None` for a callback.
    pub awaited: Option<Point>,
}

/// A state to return to.
pub struct Mark {
    last: u64,
    traffic: Traffic,
}

#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    /// Those not yet passed, one that is being run included.
    pub gates: VecDeque<Gate>,
    pub traffic: Traffic,
    /// The number of the last operation enqueued.
    pub last: u64,
    /// The number of the last operation taken.
    pub taken: u64,
    /// As `taken`, without gates.
    taken_work: u64,
}

impl Traffic {
    #[inline]
    fn add_to(&mut self, route: Route, size: u64) {
        let (operations, bytes) = &mut self.routes[route as usize];
        *operations += 1;
        *bytes += size;
    }

    pub fn count(&mut self, order: &Order, route: Route) {
        self.add_to(route, order.volume.bytes());
        if order.bounces(route) {
            self.staged += order.volume.bytes();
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
        self.entries.push_back(Entry {
            operation,
            number: self.last,
            is_cut: false,
        });
    }

    pub fn push_work(&mut self, work: Work) {
        self.push(Operation::Work(work));
    }

    pub fn push_wait(&mut self, point: Point) {
        self.push(Operation::Wait(point.clone()));
        self.push_gate(Some(point));
    }

    pub fn push_callback(&mut self, callback: Callback) {
        self.push(Operation::Callback(callback));
        self.push_gate(None);
    }

    fn push_gate(&mut self, awaited: Option<Point>) {
        self.gates.push_back(Gate {
            number: self.last,
            awaited,
        });
    }

    #[inline]
    pub fn push_order(&mut self, resources: &Resources, order: &Order) -> Result<()> {
        let route = order.route(resources);
        if let Some(device) = order.device() {
            resources.gear[device].secure()?;
        }
        match order.device() {
            Some(device) if Rows::carry(resources, order, route) => {
                self.push_row(resources, order, route, device)?
            }
            _ => self.push_work(Work::Transfer(Box::new(Transfer::new(
                resources, order, route,
            )?))),
        }
        self.traffic.count(order, route);
        Ok(())
    }

    /// The last entry's rows and number, if more rows may join them.
    #[inline(always)]
    fn open_rows(entries: &mut VecDeque<Entry>) -> Option<(&mut Rows, &mut u64)> {
        match entries.back_mut()? {
            Entry {
                operation: Operation::Work(Work::Rows(rows)),
                number,
                is_cut: false,
            } => Some((rows, number)),
            _ => None,
        }
    }

    fn push_row(
        &mut self,
        resources: &Resources,
        order: &Order,
        route: Route,
        device: usize,
    ) -> Result<()> {
        match Self::open_rows(&mut self.entries)
            .filter(|(rows, _)| rows.accept(device, route, order.cause))
        {
            Some((rows, number)) => {
                rows.push(order)?;
                self.last += 1;
                *number = self.last;
            }
            None => self.push_work(Work::Rows(Rows::new(resources, order, route, device)?)),
        }
        Ok(())
    }

    /// As `push_order` for a copy whose route is the gather, but only into open rows.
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
    pub fn cut(&mut self) {
        if let Some(entry) = self.entries.back_mut() {
            entry.is_cut = true;
        }
    }

    pub fn mark(&self) -> Mark {
        Mark {
            last: self.last,
            traffic: self.traffic,
        }
    }

    /// Takes back the copies and sets pushed since `mark`, with nothing taken in between.
    pub fn roll_back(&mut self, mark: Mark) {
        while let Some(entry) = self
            .entries
            .back_mut()
            .filter(|entry| entry.number > mark.last)
        {
            let surplus = (entry.number - mark.last) as usize;
            match &mut entry.operation {
                Operation::Work(Work::Rows(rows)) if rows.len() > surplus => {
                    rows.remove_last(surplus);
                    entry.number = mark.last;
                }
                _ => drop(self.entries.pop_back()),
            }
        }
        (self.last, self.traffic) = (mark.last, mark.traffic);
    }

    /// The next step and its last number, unless `limit` is taken or a callback may not be.
    pub fn take(&mut self, limit: u64, takes_callbacks: bool) -> Option<(Step, u64)> {
        let mut batch = Vec::new();
        while self.taken < limit && batch.len() < MAX_BATCH {
            let is_next = |entry: &Entry| match entry.operation {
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
                Operation::Wait(point) => return Some((Step::Wait(point), self.taken)),
                Operation::Callback(callback) => {
                    return Some((Step::Callback(callback), self.taken));
                }
            }
            self.taken_work = self.taken;
            if entry.is_cut {
                break;
            }
        }
        (!batch.is_empty()).then_some((Step::Work(batch), self.taken))
    }

    /// The last operation that may touch a byte with one of these keys. Work that is taken cannot be
    /// asked, but no gate is in its way either.
    pub fn last_use(&self, keys: &[Range<u64>]) -> u64 {
        let uses =
            |entry: &&Entry| matches!(&entry.operation, Operation::Work(work) if work.uses(keys));
        self.entries
            .iter()
            .rfind(uses)
            .map_or(self.taken_work, |entry| entry.number)
    }

    /// Gives back the room that a long backlog took.
    pub fn shrink(&mut self) {
        self.entries.shrink_to(MAX_BATCH);
        self.gates.shrink_to(MAX_BATCH);
    }
}
