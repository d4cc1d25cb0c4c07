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
    /// The others.
    pending: VecDeque<Epoch>,
}

/// The work that was enqueued between two frees.
#[derive(Clone, Default)]
struct Epoch {
    points: Vec<StreamPoint>,
    /// The streams whose points are not yet known.
    asked: Vec<Arc<Stream>>,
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

impl Epoch {
    /// Turns the streams that have answered, or are free to, into points.
    fn collect_answers(&mut self) {
        self.asked.retain(|stream| {
            if let Some(state) = stream.state.try_lock_for(LOCK_TIME) {
                stream.answer_epochs(&state);
            }
            let point = stream.answered_point();
            point.map(|point| self.points.push(point)).is_none()
        });
    }

    fn is_done(&mut self) -> bool {
        self.collect_answers();
        while self.points.pop_if(|point| point.is_known_done()).is_some() {}
        self.points.is_empty() && self.asked.is_empty()
    }

    /// Its work. It waits for the streams' locks.
    fn into_work(mut self) -> WaitSet {
        for stream in self.asked {
            let state = stream.state.lock();
            stream.answer_epochs(&state);
            let so_far = || StreamPoint::new(&stream, state.backlog.last);
            self.points
                .push(stream.answered_point().unwrap_or_else(so_far));
        }
        self.points.into_iter().collect()
    }
}

impl EpochQueue {
    fn drop_done(&mut self) {
        while self.pending.front_mut().is_some_and(Epoch::is_done) {
            self.pending.pop_front();
            self.done += 1;
        }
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
        let (mut queue, mut epoch) = (self.0.lock(), Epoch::default());
        queue.drop_done();
        // Asking again would replace the answers with later ones.
        queue.pending.back_mut().map(Epoch::collect_answers);
        for stream in streams {
            let Some(mut state) = stream.state.try_lock_for(LOCK_TIME) else {
                stream.epoch_end.swap(ASKED, AcqRel);
                epoch.asked.push(stream.clone());
                continue;
            };
            let last = state.backlog.last;
            if std::mem::replace(&mut state.in_epochs, last) < last && !stream.is_known_done(last) {
                epoch.points.push(StreamPoint::new(stream, last));
            }
        }
        if !epoch.points.is_empty() || !epoch.asked.is_empty() {
            queue.pending.push_back(epoch);
        }
        let latest = queue.pending.len().checked_sub(1)?;
        Some(queue.done + latest as u64)
    }

    /// How many are done.
    pub fn count_done(&self) -> u64 {
        let mut queue = self.0.lock();
        queue.drop_done();
        queue.done
    }

    /// The number of the first epoch that is not done, and the work of each from there on, as far
    /// as this thread can wait for it.
    pub fn awaitable(&self, check: &mut CallbackCheck) -> (u64, Vec<WaitSet>) {
        let mut queue = self.0.lock();
        queue.drop_done();
        let (first, pending) = (queue.done, queue.pending.clone());
        drop(queue);
        let work = pending.into_iter().map(Epoch::into_work);
        (
            first,
            work.take_while(|work| check.can_await(work)).collect(),
        )
    }
}
