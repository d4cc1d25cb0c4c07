//! Positions in streams, and sets of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::Stream;
use crate::error::Result;
use crate::memory::Fence;

/// A position on one of several timelines.
pub trait TimelinePoint: Clone + Eq {
    fn timeline(&self) -> u64;
    fn number(&self) -> u64;
    /// Whether it is known to have been reached.
    fn is_past(&self) -> bool;

    fn covers(&self, other: &Self) -> bool {
        self.timeline() == other.timeline() && self.number() >= other.number()
    }
}

/// A stream's operations up to a number.
#[derive(Clone)]
pub struct StreamPoint {
    stream: Arc<Stream>,
    number: u64,
}

impl StreamPoint {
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

impl PartialEq for StreamPoint {
    fn eq(&self, other: &Self) -> bool {
        (self.timeline(), self.number) == (other.timeline(), other.number)
    }
}

impl Eq for StreamPoint {}

impl TimelinePoint for StreamPoint {
    fn timeline(&self) -> u64 {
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
pub struct WaitSet<M = StreamPoint>(SmallVec<[M; 1]>);

impl<M> Default for WaitSet<M> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<M: TimelinePoint> WaitSet<M> {
    pub fn add(&mut self, point: &M) {
        if !point.is_past() && !self.0.iter().any(|known| known.covers(point)) {
            self.0
                .retain(|known| known.timeline() != point.timeline() && !known.is_past());
            self.0.push(point.clone());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|point| self.add(point));
    }

    pub fn iter(&self) -> impl Iterator<Item = &M> {
        self.0.iter()
    }

    pub fn is_past(&self) -> bool {
        self.0.iter().all(M::is_past)
    }
}

/// The moments are of different timelines.
impl<M: TimelinePoint> FromIterator<M> for WaitSet<M> {
    fn from_iter<I: IntoIterator<Item = M>>(points: I) -> Self {
        Self(
            points
                .into_iter()
                .filter(|point| !point.is_past())
                .collect(),
        )
    }
}

impl WaitSet {
    pub fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(StreamPoint::wait)
    }
}

impl Fence for WaitSet {
    fn is_passed(&self) -> bool {
        self.0
            .iter()
            .all(|point| point.stream.has_reached(point.number))
    }
}

/// Finds out whether points will be reached without any callback returning. It locks streams.
#[derive(Default)]
pub struct CallbackCheck {
    /// By stream: the latest number found clear, and the earliest found not to be.
    clear: HashMap<u64, u64>,
    held: HashMap<u64, u64>,
}

impl CallbackCheck {
    pub fn are_unheld(&mut self, pending_work: &WaitSet) -> bool {
        pending_work.iter().all(|point| self.is_unheld(point))
    }

    /// The latest point up to this one that it admits.
    pub fn last_unheld(&mut self, point: &StreamPoint) -> StreamPoint {
        let (mut admitted, mut refused) = (0, point.number + 1);
        while refused - admitted > 1 {
            let middle = admitted.midpoint(refused);
            match self.is_unheld(&StreamPoint::new(&point.stream, middle)) {
                true => admitted = middle,
                false => refused = middle,
            }
        }
        StreamPoint::new(&point.stream, admitted)
    }

    pub fn is_unheld(&mut self, point: &StreamPoint) -> bool {
        let (mut open, mut visited) = (vec![point.clone()], HashMap::new());
        while let Some(next) = open.pop() {
            let timeline = next.timeline();
            let from = visited
                .get(&timeline)
                .or(self.clear.get(&timeline))
                .copied()
                .unwrap_or(0);
            if next.number <= from || next.is_past() {
                continue;
            }
            visited.insert(timeline, next.number);
            let state = next.stream.state.lock();
            let blockers = &state.backlog.blockers;
            let unseen =
                blockers.range(blockers.partition_point(|blocker| blocker.number <= from)..);
            let awaited = unseen
                .take_while(|blocker| blocker.number <= next.number)
                .map(|blocker| blocker.awaited.clone());
            let is_held = self
                .held
                .get(&timeline)
                .is_some_and(|&held| held <= next.number);
            match (!is_held)
                .then(|| awaited.collect::<Option<Vec<_>>>())
                .flatten()
            {
                Some(awaited) => open.extend(awaited),
                None => {
                    let held = self.held.entry(point.timeline()).or_insert(point.number);
                    *held = point.number.min(*held);
                    return false;
                }
            }
        }
        self.clear.extend(visited);
        true
    }
}
