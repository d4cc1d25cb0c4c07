//! The planner: it turns the operations of all streams into submissions. Pure.
//!
//! A plan is made in *rounds*. In each, every stream may place one piece of work, and with it the
//! next ones that are known not to conflict. What one round puts on a queue is a *wave*, and there
//! is a barrier between waves and none within. So work may follow any work of an earlier round: on
//! the same queue by that barrier, and on another by a semaphore. A wait for another stream only
//! adds to what the next work must follow.
//!
//! `placement` chooses queues, and `queue` has the limits of a submission.

mod placement;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

pub use placement::DeviceQueues;
pub use queue::{PlannedWork, Submission, SubmissionId};

use crate::transfer::demand::{Demand, DemandKind, Direction, MemoryUse, Nanos};
use placement::{PlaceRequest, Position, Predecessors, QueueSet, Refusal};
use queue::LONG;

/// How far ahead a stream is searched for long work.
const LOOKAHEAD: usize = 8;
/// The most ranges that one stream's work in a wave is checked against.
const MAX_USES: usize = 256;

/// The streams of a round: each as when it was last served, and its id.
type Round = SmallVec<[(u64, u64); 8]>;

/// Work that a device does.
pub trait DeviceWork {
    fn demand(&self) -> Demand;
    /// Appends all the memory that it touches, or gives false if it must overlap nothing.
    fn list_uses(&self, uses: &mut Vec<MemoryUse>) -> bool;
}

/// What an operation does.
pub enum Action<D, H> {
    Device(D),
    /// A thread does it, once all before it is done.
    Host(H),
    /// Waits for an operation of the stream with this id, which the planner has.
    Wait {
        stream: u64,
        number: u64,
    },
    /// Only counts as an operation.
    Nothing,
}

/// Who may be waiting for the point after an operation, and so must not wait for later work too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boundary {
    #[default]
    None,
    /// Another stream does. Short work may share a submission across it.
    ForStream,
    ForHost,
}

/// An operation of a stream, or a piece of one.
pub struct Step<D, H> {
    pub action: Action<D, H>,
    /// The stream is done up to this operation when the step is.
    pub number: u64,
    pub boundary: Boundary,
}

/// What to do now.
pub struct Plan<S, D, H> {
    /// In the order in which to submit them.
    pub submissions: Vec<Submission<D>>,
    /// Each with its stream and its number. `Planner::finish_host` says when one is over.
    pub host_work: Vec<(S, u64, H)>,
    /// Whether any step was taken.
    pub has_advanced: bool,
}

/// A step that has been placed, and is done once its positions are.
struct PlacedStep {
    number: u64,
    positions: Predecessors,
    ends_on_host: bool,
}

/// What the planner has of one stream. `S` is the caller's handle for it.
struct PlannedStream<S, D, H> {
    handle: S,
    pending: VecDeque<Step<D, H>>,
    placed: VecDeque<PlacedStep>,
    done: u64,
    /// What its next work must follow.
    after: Predecessors,
    /// The strongest since its last device work.
    boundary: Boundary,
    /// The number of the host work that is running.
    running: Option<u64>,
    /// How many pending waits name it.
    watchers: u32,
    /// The streams that are stopped at a wait for it, each with the number that it waits for.
    parked: Vec<(u64, u64)>,
    is_parked: bool,
    /// Whether it is in `Planner::active`.
    is_active: bool,
    /// The round in which it last placed work. The stream that has waited longest goes first.
    served: u64,
}

/// The streams that have operations pending, by id, and the load of every queue.
pub struct Planner<S, D, H> {
    streams: BTreeMap<u64, Box<PlannedStream<S, D, H>>>,
    /// The streams but for those that only wait for a thread or another stream, and so cost a plan
    /// nothing.
    active: Vec<u64>,
    queues: QueueSet<D>,
    uses: Vec<MemoryUse>,
}

impl Boundary {
    fn ends(self, is_submission_long: bool) -> bool {
        self == Self::ForHost || (self == Self::ForStream && is_submission_long)
    }
}

impl<S, D: DeviceWork, H> PlannedStream<S, D, H> {
    fn last_placed(&self) -> u64 {
        self.placed.back().map_or(self.done, |step| step.number)
    }

    /// Whether it can take a step without a thread or another stream taking one first.
    fn is_ready(&self) -> bool {
        let awaits_host = self.placed.back().is_some_and(|step| step.ends_on_host);
        !(self.pending.is_empty() || self.running.is_some() || self.is_parked || awaits_host)
    }

    fn next_work(&self) -> Option<&D> {
        match &self.pending.front()?.action {
            Action::Device(work) => Some(work),
            _ => None,
        }
    }

    fn expects_long(&self) -> bool {
        let is_long_kernel = |step: &Step<D, H>| {
            matches!(&step.action, Action::Device(work)
                if matches!(work.demand(), Demand { kind: DemandKind::Kernel, time, .. } if time >= LONG))
        };
        self.pending.iter().take(LOOKAHEAD).any(is_long_kernel)
    }

    fn note_placed(&mut self, number: u64, ends_on_host: bool) {
        self.placed.push_back(PlacedStep {
            number,
            positions: self.after.clone(),
            ends_on_host,
        });
    }
}

impl<S: Clone, D: DeviceWork, H> Planner<S, D, H> {
    pub fn new(devices: impl Iterator<Item = DeviceQueues>) -> Self {
        Self {
            streams: BTreeMap::new(),
            active: Vec::new(),
            queues: QueueSet::new(devices),
            uses: Vec::new(),
        }
    }

    /// Makes a stream known for `push`, unless it is. `retire` forgets it once nothing is pending.
    pub fn add_stream(&mut self, id: u64, handle: &S, done: u64) {
        self.streams.entry(id).or_insert_with(|| {
            Box::new(PlannedStream {
                handle: handle.clone(),
                pending: VecDeque::new(),
                placed: VecDeque::new(),
                done,
                after: Predecessors::new(),
                boundary: Boundary::None,
                running: None,
                watchers: 0,
                parked: Vec::new(),
                is_parked: false,
                is_active: false,
                served: self.queues.round,
            })
        });
    }

    pub fn has_stream(&self, id: u64) -> bool {
        self.streams.contains_key(&id)
    }

    /// It becomes active.
    fn stream(&mut self, id: u64) -> &mut PlannedStream<S, D, H> {
        let stream = self.streams.get_mut(&id).expect("the stream was added");
        if !std::mem::replace(&mut stream.is_active, true) {
            self.active.push(id);
        }
        stream
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub fn push(&mut self, id: u64, step: Step<D, H>) {
        if let Action::Wait { stream, .. } = step.action {
            self.stream(stream).watchers += 1;
        }
        self.stream(id).pending.push_back(step);
    }

    /// A stream's steps that are not yet placed.
    pub fn pending(&self, id: u64) -> impl DoubleEndedIterator<Item = &Step<D, H>> {
        let stream = self.streams.get(&id);
        stream.into_iter().flat_map(|stream| &stream.pending)
    }

    /// The number of a stream's host work that is running.
    pub fn running(&self, id: u64) -> Option<u64> {
        self.streams.get(&id)?.running
    }

    /// Notes that the oldest submission of a queue is done.
    pub fn complete(&mut self, queue: usize, now: Nanos) {
        self.queues.queues[queue].complete(now);
    }

    pub fn finish_host(&mut self, id: u64) {
        let stream = self.stream(id);
        let number = stream.running.take().expect("host work is running");
        stream.note_placed(number, false);
        self.unpark_waiters(id, &mut Round::new());
    }

    /// Reports each stream that has come further, and how far.
    pub fn retire(&mut self, mut report: impl FnMut(&S, u64)) {
        self.active.retain(|id| {
            let stream = self.streams.get_mut(id).expect("the stream was added");
            let before = stream.done;
            while let Some(step) = stream.placed.front()
                && step.positions.iter().all(|at| self.queues.is_done(at))
            {
                stream.done = step.number;
                stream.placed.pop_front();
            }
            if stream.done > before {
                report(&stream.handle, stream.done);
            }
            let is_active = stream.is_ready() || !stream.placed.is_empty();
            stream.is_active = is_active;
            let is_needed =
                !stream.pending.is_empty() || stream.running.is_some() || stream.watchers > 0;
            if !is_active && !is_needed {
                self.streams.remove(id);
            }
            is_active
        });
    }

    /// After a loss, forgets all but host work, which then waits only for its own stream's.
    pub fn abandon(&mut self) {
        for stream in self.streams.values_mut() {
            let is_for_host = |step: &Step<D, H>| matches!(step.action, Action::Host(_));
            stream.pending.retain(is_for_host);
            stream.placed.clear();
            stream.after.clear();
            stream.parked.clear();
            (stream.watchers, stream.is_parked, stream.is_active) = (0, false, true);
        }
        self.active = self.streams.keys().copied().collect();
        self.retire(|_, _| {});
    }

    /// Places all the work that can go now. `is_polled` tells that the caller will poll until its
    /// work is done.
    pub fn plan(&mut self, now: Nanos, is_polled: bool) -> Plan<S, D, H> {
        let mut plan = Plan {
            submissions: Vec::new(),
            host_work: Vec::new(),
            has_advanced: false,
        };
        (self.queues.now, self.queues.is_polled) = (now, is_polled);
        self.queues.downloading.clear();
        let (mut round, mut next) = (Round::new(), Round::new());
        self.queues.has_one_stream = self.streams.len() == 1;
        let active = self.active.iter().map(|&id| (id, &self.streams[&id]));
        for (id, stream) in active.filter(|(_, stream)| stream.is_ready()) {
            round.push((stream.served, id));
            if let Some(demand) = stream.next_work().map(D::demand)
                && demand.kind.large_copy() == Some(Direction::Download)
            {
                self.queues.downloading.push(demand.device);
            }
        }
        while !round.is_empty() {
            self.queues.round += 1;
            round.sort_by_key(|&(served, _)| served);
            for (_, id) in round.drain(..) {
                let goes_on = self.take_turn(id, &mut plan);
                self.unpark_waiters(id, &mut next);
                next.extend(goes_on.then(|| (self.stream(id).served, id)));
            }
            std::mem::swap(&mut round, &mut next);
        }
        plan.submissions = self.queues.end_plan();
        plan
    }

    /// A stream's turn in a round. It tells whether the stream may get further in the next.
    fn take_turn(&mut self, id: u64, plan: &mut Plan<S, D, H>) -> bool {
        loop {
            let stream = self.streams.get_mut(&id).expect("the stream was added");
            let Some(step) = stream.pending.front().filter(|_| stream.is_ready()) else {
                return false;
            };
            stream.after.retain(|at| !self.queues.is_done(at));
            match step.action {
                Action::Device(_) => return self.place_work(id, plan),
                Action::Host(_) if !stream.after.is_empty() => return false,
                Action::Wait { stream, number } => {
                    if !self.pass_wait(id, stream, number) {
                        return false;
                    }
                }
                Action::Host(_) | Action::Nothing => {}
            }
            plan.has_advanced = true;
            let stream = self.stream(id);
            let step = stream.pending.pop_front().expect("a step was just seen");
            stream.boundary = step.boundary.max(stream.boundary);
            if let Action::Host(work) = step.action {
                stream.running = Some(step.number);
                plan.host_work
                    .push((stream.handle.clone(), step.number, work));
            } else {
                stream.note_placed(step.number, false);
            }
        }
    }

    /// Makes a stream's later work follow an operation of `awaited`, if that has been placed.
    fn pass_wait(&mut self, id: u64, awaited: u64, number: u64) -> bool {
        let other = self.stream(awaited);
        let index = other.placed.partition_point(|step| step.number < number);
        let positions = match other.placed.get(index) {
            _ if other.done >= number => Predecessors::new(),
            Some(step) if step.ends_on_host => return false,
            Some(step) => step.positions.clone(),
            None => {
                other.parked.push((number, id));
                self.stream(id).is_parked = true;
                return false;
            }
        };
        other.watchers -= 1;
        let after = &mut self.stream(id).after;
        for position in positions {
            let order = |at: &Position| (at.submission.number, at.round);
            let queue = position.submission.queue;
            match after.iter_mut().find(|at| at.submission.queue == queue) {
                Some(known) => *known = std::cmp::max_by_key(*known, position, order),
                None => after.push(position),
            }
        }
        true
    }

    /// Adds the streams that waited for what this one has placed to `ready`.
    fn unpark_waiters(&mut self, id: u64, ready: &mut Round) {
        let stream = self.stream(id);
        let (placed, first) = (stream.last_placed(), ready.len());
        ready.extend(
            stream
                .parked
                .extract_if(.., |&mut (number, _)| number <= placed),
        );
        for (key, waiter) in &mut ready[first..] {
            let waiter = self.stream(*waiter);
            (*key, waiter.is_parked) = (waiter.served, false);
        }
    }

    /// Places a stream's next work, and what may overlap it. It tells whether to try the next round.
    fn place_work(&mut self, id: u64, plan: &mut Plan<S, D, H>) -> bool {
        let stream = self.streams.get_mut(&id).expect("the stream was added");
        let mut demand = stream.next_work().expect("device work is next").demand();
        let expects_long = stream.after.is_empty() && stream.expects_long();
        let room = self.queues.make_room(&PlaceRequest {
            stream: id,
            demand,
            after: &stream.after,
            expects_long,
            boundary: stream.boundary,
        });
        let queue = match room {
            Ok(queue) => queue,
            Err(refusal) => return matches!(refusal, Refusal::NextRound),
        };
        let round = self.queues.round;
        (plan.has_advanced, stream.served) = (true, round);
        self.uses.clear();
        let first = stream.next_work();
        let mut may_overlap = first.is_some_and(|work| work.list_uses(&mut self.uses));
        loop {
            let Some(Step {
                action: Action::Device(work),
                number,
                boundary,
            }) = stream.pending.pop_front()
            else {
                unreachable!("device work is next");
            };
            let open = self.queues.queues[queue]
                .open
                .as_mut()
                .expect("room was made");
            open.push(work, id, number, &demand, round);
            let submission = open.submission.id;
            stream.after = Predecessors::from_slice(&[Position { submission, round }]);
            stream.boundary = boundary;
            stream.note_placed(number, demand.ends_on_host);

            may_overlap &= boundary == Boundary::None && !demand.ends_on_host;
            let Some(next) = stream.next_work().filter(|_| may_overlap) else {
                return true;
            };
            demand = next.demand();
            let request = PlaceRequest {
                stream: id,
                demand,
                after: &stream.after,
                expects_long: false,
                boundary,
            };
            if !(self.queues.can_overlap(&request, queue) && add_uses(next, &mut self.uses)) {
                return true;
            }
        }
    }
}

/// Adds the memory that work touches to `uses`, and tells whether it is known not to conflict.
fn add_uses(work: &impl DeviceWork, uses: &mut Vec<MemoryUse>) -> bool {
    let count = uses.len();
    work.list_uses(uses) && uses.len() <= MAX_USES && {
        let (earlier, new) = uses.split_at(count);
        !new.iter()
            .any(|new| earlier.iter().any(|earlier| new.conflicts_with(earlier)))
    }
}
