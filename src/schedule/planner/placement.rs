//! Which queue a piece of work goes to, and whether it can go there now.

use std::ops::Range;

use smallvec::SmallVec;

use super::queue::{LONG, QueueLoad, Submission, SubmissionId};
use crate::transfer::demand::{Demand, DemandKind, Direction, Nanos};
use crate::transfer::route::{BULK, MAX_SHADED};

/// A queue waits on a semaphore only for work that should end within this time. It holds up all
/// its streams meanwhile, so work that is further off is awaited by the host.
const NEAR: Nanos = 500_000;
/// A signal raises an interrupt, which takes about 30 µs from one CPU. Round trips shorter than
/// this do without.
const MAX_UNSIGNALLED: Nanos = 100_000;
/// A stream that has the devices to itself gains nothing from a copy engine up to this size.
const MAX_SHADED_ALONE: u64 = 16 << 20;

/// The queues of a device. The compute queues come first, and the first engine uploads and the last
/// downloads.
#[derive(Clone, Copy, Debug)]
pub struct DeviceQueues {
    pub compute: usize,
    pub engines: usize,
    /// Whether its compute queues can copy by shader.
    pub has_shaders: bool,
    /// The most that the library moves in a submission of several pieces of work.
    pub max_job_bytes: u64,
}

/// Where work was put: in which submission, and in which round of planning, and so in which wave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub submission: SubmissionId,
    pub round: u64,
}

/// What work must come after: at most one position on each queue.
pub type Predecessors = SmallVec<[Position; 2]>;

/// A piece of work that asks for a place.
pub struct PlaceRequest<'a> {
    pub stream: u64,
    pub demand: Demand,
    /// None of them is done.
    pub after: &'a [Position],
    /// Whether its stream has long work soon, which it had better not change queues for.
    pub expects_long: bool,
    /// Whether it must not share a submission with what it follows: never, or if that one is long.
    pub boundary: super::Boundary,
}

/// Why work gets no place in this round.
pub enum Refusal {
    /// The next round may have one.
    NextRound,
    /// A device must get further first.
    NotInThisPlan,
}

/// The queues of all devices, and the submissions that the current plan has ended.
pub struct QueueSet<D> {
    /// Each with the index of its first queue.
    devices: Vec<(usize, DeviceQueues)>,
    pub queues: Vec<QueueLoad<D>>,
    ended: Vec<Submission<D>>,
    /// The devices on which a stream has a bulk download next.
    pub downloading: SmallVec<[usize; 2]>,
    pub now: Nanos,
    pub round: u64,
    /// Whether the caller that plans will poll until its work is done.
    pub is_polled: bool,
    pub has_one_stream: bool,
}

impl<D> QueueSet<D> {
    pub fn new(devices: impl Iterator<Item = DeviceQueues>) -> Self {
        let mut queues = Vec::new();
        let add = |(position, device): (usize, DeviceQueues)| {
            let first = queues.len();
            let indices = 0..device.compute + device.engines;
            queues.extend(indices.map(|index| {
                QueueLoad::new(position, index >= device.compute, device.max_job_bytes)
            }));
            (first, device)
        };
        Self {
            devices: devices.enumerate().map(add).collect(),
            queues,
            ended: Vec::new(),
            downloading: SmallVec::new(),
            now: 0,
            round: 0,
            is_polled: false,
            has_one_stream: false,
        }
    }

    pub fn is_done(&self, position: &Position) -> bool {
        self.queues[position.submission.queue].done >= position.submission.number
    }

    /// Makes sure that a queue has an open submission with room for the work, and gives the queue.
    pub fn make_room(&mut self, request: &PlaceRequest) -> Result<usize, Refusal> {
        let PlaceRequest {
            stream,
            demand,
            after,
            ..
        } = *request;
        if after.iter().any(|position| position.round == self.round) {
            return Err(Refusal::NextRound);
        }
        if demand.starts_on_host && !after.is_empty() {
            return Err(Refusal::NotInThisPlan);
        }
        let index = self.choose(request);
        let awaited = after.iter().map(|position| position.submission);
        let waits: SmallVec<[SubmissionId; 2]> = awaited.filter(|id| id.queue != index).collect();
        let wait_time = self.time_to_await(&waits, demand.device)?;

        let queue = &self.queues[index];
        let own = latest_on(after, index);
        if let Some(open) = &queue.open {
            let is_awaited = |wait: &SubmissionId| {
                let mut known = open.submission.waits.iter();
                known.any(|known| known.queue == wait.queue && known.number >= wait.number)
            };
            let is_continued = own == queue.open_number();
            // An engine does one copy at a time, so sharing would only make streams wait longer.
            if (is_continued || !queue.is_engine)
                && !(is_continued && request.boundary.ends(open.is_long))
                && waits.iter().all(is_awaited)
                && open.has_room(&demand, self.round, false)
            {
                return match open.lacks_link(&demand, self.round, stream) {
                    true => Err(Refusal::NextRound),
                    false => Ok(index),
                };
            }
        }
        if !queue.admits(!after.is_empty(), self.now) {
            self.queues[index].is_claimed = true;
            return Err(Refusal::NotInThisPlan);
        }
        for wait in &waits {
            if wait.number == self.queues[wait.queue].open_number() {
                self.end(wait.queue, 0);
            }
        }
        self.end(index, 0);
        let queue = &mut self.queues[index];
        let submission = Submission {
            id: SubmissionId {
                queue: index,
                number: queue.open_number(),
            },
            waits,
            works: Vec::new(),
            signals: true,
        };
        let wait_time = wait_time.saturating_sub(queue.delay(0, self.now));
        queue.begin(submission, &demand, wait_time, self.round);
        Ok(index)
    }

    /// Whether work can join the wave in which its stream has just placed work on this queue.
    pub fn can_overlap(&self, request: &PlaceRequest, queue: usize) -> bool {
        let PlaceRequest { stream, demand, .. } = request;
        // A large copy by shader has as many workgroups as the link should have.
        let is_large = demand.kind.large_copy().is_some();
        !demand.starts_on_host
            && (!is_large || self.queues[queue].is_engine)
            && self.choose(request) == queue
            && self.queues[queue].open.as_ref().is_some_and(|open| {
                open.has_room(demand, self.round, true)
                    && !open.lacks_link(demand, self.round, *stream)
            })
    }

    /// How long a queue of `device` would wait for these submissions, if semaphores can do that.
    fn time_to_await(&self, waits: &[SubmissionId], device: usize) -> Result<Nanos, Refusal> {
        waits.iter().try_fold(0, |longest, wait| {
            let queue = &self.queues[wait.queue];
            let time = queue.time_between(0, wait.number, self.now);
            // A long kernel may take any time more than its estimate.
            let is_near = time <= NEAR && !queue.has_long_kernel(wait.number);
            match queue.device == device && queue.signals(wait.number) && is_near {
                true => Ok(time.max(longest)),
                false => Err(Refusal::NotInThisPlan),
            }
        })
    }

    fn compute_queues(&self, device: usize) -> Range<usize> {
        let (first, queues) = self.devices[device];
        first..first + queues.compute
    }

    /// Short work takes the first compute queue that would not delay it. Long work takes the least
    /// loaded but the first. A stream stays where it is, unless moving gains more than it costs.
    fn choose(&self, request: &PlaceRequest) -> usize {
        let mut candidates = self.compute_queues(request.demand.device);
        let home = (request.after.iter())
            .filter(|position| candidates.contains(&position.submission.queue))
            .max_by_key(|position| position.round)
            .map(|position| position.submission.queue);
        if let Some(engine) = self.engine_for(request, home) {
            return engine;
        }
        let is_long = request.demand.time >= LONG || (request.expects_long && home.is_none());
        if is_long && candidates.len() > 1 {
            candidates.start += 1;
        }
        let delay =
            |index: usize| self.queues[index].delay(latest_on(request.after, index), self.now);
        let home = home.filter(|home| candidates.contains(home));
        let cost = |&index: &usize| match delay(index) {
            delay if Some(index) == home => (delay.saturating_sub(LONG), 0),
            delay if !is_long && delay < LONG => (0, 1),
            delay => (delay, 1),
        };
        match home {
            Some(home) if cost(&home) == (0, 0) => home,
            _ => candidates
                .min_by_key(cost)
                .expect("a device has a compute queue"),
        }
    }

    /// The copy engine that should do a copy, if one should. `home` is its stream's compute queue.
    fn engine_for(&self, request: &PlaceRequest, home: Option<usize>) -> Option<usize> {
        let (device, DemandKind::Link(direction, bytes)) =
            (request.demand.device, request.demand.kind)
        else {
            return None;
        };
        let (compute, queues) = (self.compute_queues(device), self.devices[device].1);
        let downloads = compute.end + queues.engines.checked_sub(1)?;
        // A shader would have to wait for room beside a kernel that fills the device.
        let is_beside_kernel = || {
            let mut others = compute.clone().filter(|&index| Some(index) != home);
            others.any(|index| self.queues[index].has_long_kernel(u64::MAX))
        };
        // Two engines at once are slower than an engine beside a shader.
        let is_beside_download = || {
            self.downloading.contains(&device)
                || self.queues[downloads].delay(latest_on(request.after, downloads), self.now) > 0
        };
        let takes_engine = match direction {
            _ if !queues.has_shaders => true,
            _ if bytes <= MAX_SHADED => (bytes >= BULK || home.is_none()) && is_beside_kernel(),
            _ if self.has_one_stream && home.is_some() && bytes <= MAX_SHADED_ALONE => false,
            Direction::Upload => !is_beside_download() || is_beside_kernel(),
            Direction::Download => true,
        };
        takes_engine.then_some(match direction {
            Direction::Upload => compute.end,
            Direction::Download => downloads,
        })
    }

    fn end(&mut self, index: usize, unsignalled: Nanos) {
        self.ended
            .extend(self.queues[index].close(self.now, unsignalled));
    }

    /// Ends the plan, and gives its submissions in an order in which they can be submitted.
    pub fn end_plan(&mut self) -> Vec<Submission<D>> {
        let unsignalled = if self.is_polled { MAX_UNSIGNALLED } else { 0 };
        for index in 0..self.queues.len() {
            self.end(index, unsignalled);
            self.queues[index].is_claimed = false;
        }
        std::mem::take(&mut self.ended)
    }
}

/// The number of the submission of this queue that is among `after`, or else 0.
fn latest_on(after: &[Position], queue: usize) -> u64 {
    let mut ids = after.iter().map(|position| position.submission);
    ids.find(|id| id.queue == queue).map_or(0, |id| id.number)
}
