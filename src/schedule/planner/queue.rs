//! The planner's picture of one hardware queue.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::transfer::SCRATCH_ROOM;
use crate::transfer::demand::{Demand, DemandKind, Nanos};

/// Work from this length on keeps apart from short work, which leaves a queue rather than wait as
/// long. Changing queues costs about a twentieth of it.
pub(crate) const LONG: Nanos = 250_000;
/// A submission of short work takes no more waves after this time, since all its streams are done
/// only when it is.
const MAX_SHORT_SPAN: Nanos = 400_000;
/// The same for a submission that begins with long work.
const MAX_LONG_SPAN: Nanos = 4_000_000;
/// How far ahead a queue is filled. The poller comes by several times within it.
const HORIZON: Nanos = 1_500_000;
/// An idle queue gets fewer than `MAX_COMMANDS`, so that it can start while the rest is recorded.
const FIRST_COMMANDS: usize = 64;
/// This many submissions keep a queue busy.
const MIN_IN_FLIGHT: usize = 2;
/// A copy of this size fills the link. A wave has those of one stream in each direction, so that
/// streams fall out of step and use both.
const LINK_FILLING: u64 = 256 << 10;
/// The most work in a submission, if nothing in it overlaps. Drivers reset a job after 2 s.
pub(crate) const MAX_TOTAL: Nanos = 100_000_000;
pub(crate) const MAX_COMMANDS: usize = 256;
pub(crate) const MAX_IN_FLIGHT: usize = 16;
/// What a device takes to start a command, and to pass a barrier.
const COMMAND_TIME: Nanos = 1000;

/// A submission, by its queue and its number there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SubmissionId {
    /// Among the queues of all devices.
    pub queue: usize,
    pub number: u64,
}

/// A piece of work in a submission.
pub struct PlannedWork<D> {
    pub work: D,
    pub stream: u64,
    /// The stream is done up to this operation when the work is.
    pub number: u64,
    /// Whether it must follow all work before it. The first of a submission always does.
    pub needs_barrier: bool,
}

/// Work for one call of `vkQueueSubmit`.
pub struct Submission<D> {
    pub id: SubmissionId,
    /// On other queues of its device. They signal, and come earlier in this plan or an earlier one.
    pub waits: SmallVec<[SubmissionId; 2]>,
    pub works: Vec<PlannedWork<D>>,
    /// Whether it must signal its queue's semaphore.
    pub signals: bool,
}

/// What is known of a submission until it is done.
#[derive(Clone, Copy)]
pub struct InFlightLoad {
    /// Its estimated time, with that of its waits.
    pub span: Nanos,
    pub has_long_kernel: bool,
    pub signals: bool,
}

/// The work between two barriers.
#[derive(Default)]
struct Wave {
    round: u64,
    longest_kernel: Nanos,
    /// Of uploads, of downloads, and of everything else. Those three overlap.
    sums: [Nanos; 3],
    /// By direction, the stream that has filled the link.
    link_users: [Option<u64>; 2],
}

/// The submission that a plan is filling.
pub struct OpenSubmission<D> {
    pub submission: Submission<D>,
    pub is_long: bool,
    has_long_kernel: bool,
    is_alone: bool,
    max_commands: usize,
    wait_time: Nanos,
    /// Of the waves before `wave`.
    earlier_span: Nanos,
    wave: Wave,
    total: Nanos,
    /// How many more the library may move in it.
    spare_bytes: u64,
    scratch: u64,
}

/// The submissions of one queue that are not known to be done.
pub struct QueueLoad<D> {
    pub device: usize,
    pub is_engine: bool,
    max_job_bytes: u64,
    /// The number of the last submission that is done.
    pub done: u64,
    /// The ones after it.
    pub in_flight: VecDeque<InFlightLoad>,
    /// When the first of those could start.
    pub started: Nanos,
    pub open: Option<OpenSubmission<D>>,
    /// A stream has found it full in this plan, and streams that come later must not go first.
    pub is_claimed: bool,
}

impl Wave {
    fn span(&self) -> Nanos {
        self.sums.into_iter().fold(self.longest_kernel, Nanos::max) + COMMAND_TIME
    }
}

impl<D> OpenSubmission<D> {
    fn span(&self) -> Nanos {
        self.wait_time + self.earlier_span + self.wave.span()
    }

    /// Whether the limits leave room for more work. `extends` tells that it makes the submission
    /// longer for certain, unlike another stream's work in the same wave.
    pub fn has_room(&self, demand: &Demand, round: u64, extends: bool) -> bool {
        let span = match extends || round != self.wave.round {
            true => self.earlier_span + self.wave.span(),
            false => self.earlier_span,
        };
        let max_span = if self.is_long {
            MAX_LONG_SPAN
        } else {
            MAX_SHORT_SPAN
        };
        span < max_span
            && (self.is_long || demand.time < LONG)
            && !(self.is_alone || demand.is_alone)
            && self.submission.works.len() < self.max_commands
            && self.total + demand.time <= MAX_TOTAL
            && demand.bytes <= self.spare_bytes
            && self.scratch + demand.scratch <= SCRATCH_ROOM
    }

    /// Whether another stream's copy fills the link in the direction that this work needs.
    pub fn lacks_link(&self, demand: &Demand, round: u64, stream: u64) -> bool {
        matches!(demand.kind, DemandKind::Link(direction, bytes)
            if bytes >= LINK_FILLING
                && round == self.wave.round
                && self.wave.link_users[direction as usize].is_some_and(|user| user != stream))
    }

    pub fn push(&mut self, work: D, stream: u64, number: u64, demand: &Demand, round: u64) {
        let needs_barrier = round != self.wave.round || self.submission.works.is_empty();
        if round != self.wave.round {
            self.earlier_span += self.wave.span();
            self.wave = Wave {
                round,
                ..Wave::default()
            };
        }
        self.wave.sums[2] += COMMAND_TIME;
        match demand.kind {
            DemandKind::Kernel => {
                self.wave.longest_kernel = demand.time.max(self.wave.longest_kernel);
                self.has_long_kernel |= demand.time >= LONG;
            }
            DemandKind::Compute => self.wave.sums[2] += demand.time,
            DemandKind::Link(direction, bytes) => {
                self.wave.sums[direction as usize] += demand.time;
                if bytes >= LINK_FILLING {
                    self.wave.link_users[direction as usize] = Some(stream);
                }
            }
        }
        self.total += demand.time;
        self.spare_bytes = self.spare_bytes.saturating_sub(demand.bytes);
        self.scratch += demand.scratch;
        self.submission.works.push(PlannedWork {
            work,
            stream,
            number,
            needs_barrier,
        });
    }
}

impl<D> QueueLoad<D> {
    pub fn new(device: usize, is_engine: bool, max_job_bytes: u64) -> Self {
        Self {
            device,
            is_engine,
            max_job_bytes,
            done: 0,
            in_flight: VecDeque::new(),
            started: 0,
            open: None,
            is_claimed: false,
        }
    }

    /// The number of the open submission, or else of the next one.
    pub fn open_number(&self) -> u64 {
        self.done + self.in_flight.len() as u64 + 1
    }

    /// Whether a submission that is not done signals. The open one will if it is awaited.
    pub fn signals(&self, number: u64) -> bool {
        let index = number.checked_sub(self.done + 1);
        let load = index.and_then(|index| self.in_flight.get(index as usize));
        load.is_none_or(|load| load.signals)
    }

    /// The estimated time from the end of submission `after`, or else from now, to the end of
    /// submission `until`.
    pub fn time_between(&self, after: u64, until: u64, now: Nanos) -> Nanos {
        let closed = self
            .in_flight
            .iter()
            .enumerate()
            .map(|(index, load)| match index {
                // The longer work is overdue, the longer it is taken to go on.
                0 => load.span.abs_diff(now.saturating_sub(self.started)),
                _ => load.span,
            });
        let spans = closed.chain(self.open.iter().map(OpenSubmission::span));
        std::iter::zip(self.done + 1..=until, spans)
            .filter_map(|(number, span)| (number > after).then_some(span))
            .sum()
    }

    /// How long new work would wait here for more than submission `after`.
    pub fn delay(&self, after: u64, now: Nanos) -> Nanos {
        self.time_between(after, self.open_number(), now)
    }

    /// Whether a submission up to `until` has one.
    pub fn has_long_kernel(&self, until: u64) -> bool {
        let closed = self.in_flight.iter().map(|load| load.has_long_kernel);
        let all = closed.chain(self.open.iter().map(|open| open.has_long_kernel));
        std::iter::zip(self.done + 1..=until, all).any(|(_, has_one)| has_one)
    }

    /// Whether it takes another submission now. Beyond `MIN_IN_FLIGHT` it takes only work that
    /// continues what it has: other work waits, so that several streams share its waves.
    pub fn admits(&self, continues: bool, now: Nanos) -> bool {
        let count = self.in_flight.len() + usize::from(self.open.is_some());
        let has_room = || count < MAX_IN_FLIGHT && self.delay(0, now) < HORIZON;
        !self.is_claimed && (count < MIN_IN_FLIGHT || ((continues || self.is_engine) && has_room()))
    }

    /// Begins a submission for this work, when none is open.
    pub fn begin(
        &mut self,
        submission: Submission<D>,
        demand: &Demand,
        wait_time: Nanos,
        round: u64,
    ) {
        self.open = Some(OpenSubmission {
            submission,
            is_long: demand.time >= LONG,
            has_long_kernel: false,
            is_alone: demand.is_alone,
            max_commands: match self.in_flight.is_empty() {
                true => FIRST_COMMANDS,
                false => MAX_COMMANDS,
            },
            wait_time,
            earlier_span: 0,
            wave: Wave {
                round,
                ..Wave::default()
            },
            total: 0,
            spare_bytes: self.max_job_bytes,
            scratch: 0,
        });
    }

    /// Ends the open submission. It need not signal if it takes less than `unsignalled`.
    pub fn close(&mut self, now: Nanos, unsignalled: Nanos) -> Option<Submission<D>> {
        let mut open = self.open.take()?;
        open.submission.signals = self.is_engine || open.span() >= unsignalled;
        if self.in_flight.is_empty() {
            self.started = now;
        }
        self.in_flight.push_back(InFlightLoad {
            span: open.span(),
            has_long_kernel: open.has_long_kernel,
            signals: open.submission.signals,
        });
        Some(open.submission)
    }

    /// Notes that the oldest submission is done.
    pub fn complete(&mut self, now: Nanos) {
        self.in_flight.pop_front();
        (self.done, self.started) = (self.done + 1, now);
    }
}
