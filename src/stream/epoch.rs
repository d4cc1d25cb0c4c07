//! Epochs, by which a free waits for the work of all streams without keeping a point on each.
//!
//! A free ends an *epoch*, which has points only for the streams that have got work since the one
//! before. It is *done* once its own work and that of all earlier epochs is.
//!
//! A free must not wait for a call that holds a stream's lock. It asks that stream for its last
//! operation instead, and whoever takes the lock next answers before enqueueing anything.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{CallbackCheck, EnqueueState, Stream, StreamPoint, TimelinePoint, WaitSet};
use crate::invariants::Rank;
use crate::reserve;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// The value of `Stream::epoch_end` while it awaits its answer.
const ASKED: u64 = u64::MAX;
/// Most calls let go of a stream's lock within this time.
const LOCK_TIME: Duration = Duration::from_micros(5);

/// The epochs of a context, which are numbered from 0.
pub struct Epochs(Mutex<EpochQueue>);

/// What the lock of `Epochs` guards.
#[derive(Default)]
struct EpochQueue {
    /// How many are known to be done.
    done: u64,
    /// For each of the others, the work that was enqueued between two frees.
    pending: VecDeque<Vec<StreamPoint>>,
    /// The streams that have not answered, each with the number of the first epoch that asked.
    asked: Vec<(Arc<Stream>, u64)>,
}

impl Stream {
    /// For whoever has just taken the stream's lock. The swap also makes the frees that have asked
    /// visible to this thread's look-ups.
    #[inline(always)]
    pub(super) fn answer_epochs(&self, state: &EnqueueState) {
        if self.epoch_end.load(Relaxed) == ASKED {
            self.epoch_end.swap(state.backlog.last, AcqRel);
        }
    }

    fn answered_point(self: &Arc<Self>) -> Option<StreamPoint> {
        let number = self.epoch_end.load(Acquire);
        (number != ASKED).then(|| StreamPoint::new(self, number))
    }
}

impl EpochQueue {
    /// Turns the streams that have answered, or are free to, into points, and drops the epochs that
    /// are done.
    fn update(&mut self) {
        self.asked.retain(|(stream, number)| {
            if let Some(state) = stream.state.try_lock_for(LOCK_TIME) {
                stream.answer_epochs(&state);
            }
            let points = &mut self.pending[(number - self.done) as usize];
            let point = stream.answered_point();
            point.map(|point| points.push(point)).is_none()
        });
        while let Some(points) = self.pending.front_mut() {
            while points.pop_if(|point| point.is_known_done()).is_some() {}
            if !points.is_empty() || self.asked.iter().any(|(_, number)| *number == self.done) {
                break;
            }
            self.pending.pop_front();
            self.done += 1;
        }
    }

    fn next_number(&self) -> u64 {
        self.done + self.pending.len() as u64
    }
}

impl Default for Epochs {
    fn default() -> Self {
        Self(Mutex::new(Rank::Epochs, EpochQueue::default()))
    }
}

impl Epochs {
    /// Ends an epoch on all these streams. It gives the number of one that is done only after all
    /// work so far, including that of calls in progress, or `None` if that is done already.
    pub(super) fn end(&self, streams: &[Arc<Stream>]) -> Option<u64> {
        let (mut queue, mut points) = (self.0.lock(), Vec::new());
        queue.update();
        // Without memory for a longer queue, the latest epoch goes on.
        let pending = &mut queue.pending;
        let goes_on =
            !pending.is_empty() && reserve::try_grow("", || pending.try_reserve(1)).is_err();
        if goes_on {
            points.extend(pending.pop_back().into_iter().flatten());
        }
        let (number, asked_before) = (queue.next_number(), queue.asked.len());
        for stream in streams {
            let Some(mut state) = stream.state.try_lock_for(LOCK_TIME) else {
                stream.epoch_end.swap(ASKED, AcqRel);
                // The answer to an earlier epoch is still to come, and will do for this one too.
                if !queue.asked.iter().any(|(asked, _)| asked.id == stream.id) {
                    queue.asked.push((stream.clone(), number));
                }
                continue;
            };
            let last = state.backlog.last;
            if std::mem::replace(&mut state.in_epochs, last) < last && !stream.is_known_done(last) {
                if goes_on {
                    points.retain(|point: &StreamPoint| point.stream.id != stream.id);
                }
                points.push(StreamPoint::new(stream, last));
            }
        }
        if goes_on || !points.is_empty() || queue.asked.len() > asked_before {
            queue.pending.push_back(points);
        }
        (!queue.pending.is_empty()).then(|| queue.next_number() - 1)
    }

    /// How many are done.
    pub fn count_done(&self) -> u64 {
        let mut queue = self.0.lock();
        queue.update();
        queue.done
    }

    /// The number of the first epoch that is not done, and the work of each from there on, as far
    /// as this thread can wait for it.
    pub fn awaitable(&self, check: &mut CallbackCheck) -> (u64, Vec<WaitSet>) {
        let mut queue = self.0.lock();
        queue.update();
        let numbers = queue.done..queue.next_number();
        drop(queue);
        let work = numbers.clone().map(|number| self.work_of(number));
        (
            numbers.start,
            work.take_while(|work| check.can_await(work)).collect(),
        )
    }

    /// It waits for the locks of the streams that have not answered.
    fn work_of(&self, number: u64) -> WaitSet {
        let queue = self.0.lock();
        let index = number.checked_sub(queue.done);
        let mut points = index.map_or(Vec::new(), |index| queue.pending[index as usize].clone());
        let asked = queue.asked.iter().filter(|asked| asked.1 == number);
        let asked: Vec<_> = asked.map(|(stream, _)| stream.clone()).collect();
        drop(queue);
        for stream in asked {
            let state = stream.state.lock();
            stream.answer_epochs(&state);
            let so_far = || StreamPoint::new(&stream, state.backlog.last);
            points.push(stream.answered_point().unwrap_or_else(so_far));
        }
        points.into_iter().collect()
    }
}
