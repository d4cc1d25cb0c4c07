//! Positions in streams, and sets of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::Stream;
use crate::error::Result;
use crate::memory::Fence;

/// A position on one of several timelines.
pub trait Moment: Clone + Eq {
    fn line(&self) -> u64;
    fn number(&self) -> u64;
    /// Whether it is known to have been reached.
    fn is_past(&self) -> bool;

    fn covers(&self, other: &Self) -> bool {
        self.line() == other.line() && self.number() >= other.number()
    }
}

/// A stream's operations up to a number.
#[derive(Clone)]
pub struct Point {
    stream: Arc<Stream>,
    number: u64,
}

impl Point {
    pub(super) fn new(stream: &Arc<Stream>, number: u64) -> Self {
        let stream = stream.clone();
        Self { stream, number }
    }

    pub fn query(&self) -> Result<bool> {
        self.stream.query(self.number)
    }

    pub fn wait(&self) -> Result<()> {
        self.stream.wait(self.number)
    }

    pub fn wait_until_issued(&self) -> Result<()> {
        self.stream.wait_until_issued(self.number)
    }

    /// Waits without running any of the stream's work, which could outlast the deadline.
    pub fn watch(&self, deadline: Option<Instant>) -> Result<bool> {
        self.stream.await_number(self.number, deadline, false)
    }
}

impl PartialEq for Point {
    fn eq(&self, other: &Self) -> bool {
        (self.line(), self.number) == (other.line(), other.number)
    }
}

impl Eq for Point {}

impl Moment for Point {
    fn line(&self) -> u64 {
        self.stream.id
    }

    fn number(&self) -> u64 {
        self.number
    }

    fn is_past(&self) -> bool {
        self.stream.is_known_done(self.number)
    }
}

/// The latest moment of each of some timelines.
#[derive(Clone, PartialEq, Eq)]
pub struct Frontier<M = Point>(SmallVec<[M; 1]>);

impl<M> Default for Frontier<M> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<M: Moment> Frontier<M> {
    pub fn add(&mut self, moment: &M) {
        if !moment.is_past() && !self.0.iter().any(|known| known.covers(moment)) {
            self.0
                .retain(|known| known.line() != moment.line() && !known.is_past());
            self.0.push(moment.clone());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|moment| self.add(moment));
    }

    pub fn iter(&self) -> impl Iterator<Item = &M> {
        self.0.iter()
    }

    pub fn is_past(&self) -> bool {
        self.0.iter().all(M::is_past)
    }
}

/// The moments are of different timelines.
impl<M: Moment> FromIterator<M> for Frontier<M> {
    fn from_iter<I: IntoIterator<Item = M>>(moments: I) -> Self {
        Self(
            moments
                .into_iter()
                .filter(|moment| !moment.is_past())
                .collect(),
        )
    }
}

impl Frontier {
    pub fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(Point::wait)
    }
}

impl Fence for Frontier {
    fn is_passed(&self) -> bool {
        self.0
            .iter()
            .all(|point| point.stream.has_reached(point.number))
    }
}

/// Finds out whether points will be reached without any callback returning. It locks streams.
#[derive(Default)]
pub struct Clearance {
    /// By stream: the latest number found clear, and the earliest found not to be.
    clear: HashMap<u64, u64>,
    held: HashMap<u64, u64>,
}

impl Clearance {
    pub fn admits_all(&mut self, frontier: &Frontier) -> bool {
        frontier.iter().all(|point| self.admits(point))
    }

    /// The latest point up to this one that it admits.
    pub fn horizon(&mut self, point: &Point) -> Point {
        let (mut admitted, mut refused) = (0, point.number + 1);
        while refused - admitted > 1 {
            let middle = admitted.midpoint(refused);
            match self.admits(&Point::new(&point.stream, middle)) {
                true => admitted = middle,
                false => refused = middle,
            }
        }
        Point::new(&point.stream, admitted)
    }

    pub fn admits(&mut self, point: &Point) -> bool {
        let (mut open, mut visited) = (vec![point.clone()], HashMap::new());
        while let Some(next) = open.pop() {
            let line = next.line();
            let from = visited
                .get(&line)
                .or(self.clear.get(&line))
                .copied()
                .unwrap_or(0);
            if next.number <= from || next.is_past() {
                continue;
            }
            visited.insert(line, next.number);
            let intake = next.stream.intake.lock();
            let gates = &intake.backlog.gates;
            let unseen = gates.range(gates.partition_point(|gate| gate.number <= from)..);
            let awaited = unseen
                .take_while(|gate| gate.number <= next.number)
                .map(|gate| gate.awaited.clone());
            let is_held = self
                .held
                .get(&line)
                .is_some_and(|&held| held <= next.number);
            match (!is_held)
                .then(|| awaited.collect::<Option<Vec<_>>>())
                .flatten()
            {
                Some(awaited) => open.extend(awaited),
                None => {
                    let held = self.held.entry(point.line()).or_insert(point.number);
                    *held = point.number.min(*held);
                    return false;
                }
            }
        }
        self.clear.extend(visited);
        true
    }
}
