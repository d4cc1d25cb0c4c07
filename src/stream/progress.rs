//! How far a stream has come, and waiting for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Stream, StreamKind};
use crate::error::Result;
use crate::health::WATCH_INTERVAL;
use crate::schedule::Work;
use crate::sync;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::vulkan::SyncPoint;

/// About how long another thread takes to submit.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// A stream's submissions that are not known to be done, oldest first.
#[derive(Default)]
pub(super) struct Progress {
    submissions: VecDeque<Submission>,
    /// How many threads wait on `issued_changed`.
    sleepers: u32,
}

/// The operations up to `number` are done once `sync_point` is.
struct Submission {
    number: u64,
    sync_point: SyncPoint,
    _kept: Vec<Work>,
}

impl Stream {
    /// Says that the operations up to `number` are issued; without a sync point, that they are
    /// done. `kept` is dropped once they are done.
    pub(super) fn publish(&self, number: u64, sync_point: Option<SyncPoint>, kept: Vec<Work>) {
        let mut progress = self.progress.lock();
        match sync_point {
            Some(sync_point) => {
                progress.submissions.push_back(Submission {
                    number,
                    sync_point,
                    _kept: kept,
                });
                self.retire_done(&mut progress, SyncPoint::is_known_done);
            }
            None => {
                progress.submissions.clear();
                self.done.store(number, Release);
            }
        }
        self.issued.store(number, Release);
        if progress.sleepers > 0 {
            self.issued_changed.notify_all();
        }
    }

    fn retire_done(&self, progress: &mut Progress, is_done: fn(&SyncPoint) -> bool) {
        while let Some(submission) = progress
            .submissions
            .front()
            .filter(|submission| is_done(&submission.sync_point))
        {
            self.done.store(submission.number, Release);
            progress.submissions.pop_front();
        }
    }

    /// Asks the device how far it has come.
    pub(super) fn poll(&self) {
        if !self.resources.health.is_lost() {
            self.retire_done(&mut self.progress.lock(), SyncPoint::is_done);
        }
    }

    #[inline]
    pub(super) fn is_known_done(&self, number: u64) -> bool {
        self.done.load(Acquire) >= number
    }

    pub(super) fn has_reached(&self, number: u64) -> bool {
        if !self.is_known_done(number) && self.issued.load(Acquire) >= number {
            self.poll();
        }
        self.is_known_done(number)
    }

    pub(super) fn query(&self, number: u64) -> Result<bool> {
        let is_done = self.has_reached(number);
        self.resources.check().map(|()| is_done)
    }

    /// Waits for an operation, and meanwhile runs the backlog itself, which saves two wake-ups.
    pub(super) fn wait(&self, number: u64) -> Result<()> {
        self.await_number(number, None, self.kind != StreamKind::Internal)
            .map(drop)
    }

    /// Runs an internal stream up to an operation, and waits for that. Only its borrower calls
    /// this.
    pub(super) fn complete(&self, number: u64) -> Result<()> {
        self.run_backlog(&mut self.submitter.lock(), number, false);
        self.wait(number)
    }

    pub(super) fn wait_until_issued(&self, number: u64) -> Result<()> {
        self.await_issued(number, None, true).map(drop)
    }

    /// Waits until an operation is done, or gives false at the deadline. With `helps`, it runs the
    /// backlog itself if no other thread does.
    pub(super) fn await_number(
        &self,
        number: u64,
        deadline: Option<Instant>,
        helps: bool,
    ) -> Result<bool> {
        let mut spin = Duration::MAX;
        let wait = |time| self.await_submission(number, std::mem::take(&mut spin).min(time), time);
        let is_done = self.await_issued(number, deadline, helps)?
            && self.await_count(&self.done, number, deadline, wait)?;
        if is_done {
            Ok(true)
        } else {
            self.query(number)
        }
    }

    fn await_issued(&self, number: u64, deadline: Option<Instant>, helps: bool) -> Result<bool> {
        let mut spin = if self.resources.factory.has_software_device() {
            Duration::ZERO
        } else {
            SPIN_TIME
        };
        self.await_count(&self.issued, number, deadline, |time| {
            if !(helps
                && self
                    .submitter
                    .try_lock()
                    .is_some_and(|mut submitter| self.run_backlog(&mut submitter, number, false)))
            {
                self.await_thread(number, std::mem::take(&mut spin).min(time), time);
            }
        })
    }

    /// Calls `wait` with short times, so that a loss is seen, until `count` reaches `number`.
    fn await_count(
        &self,
        count: &AtomicU64,
        number: u64,
        deadline: Option<Instant>,
        mut wait: impl FnMut(Duration),
    ) -> Result<bool> {
        loop {
            let has_reached = count.load(Acquire) >= number;
            self.resources.check()?;
            let left = deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            if has_reached || left.is_zero() {
                return Ok(has_reached);
            }
            wait(left.min(WATCH_INTERVAL));
        }
    }

    /// Waits up to `time` for the submission that holds an issued operation.
    fn await_submission(&self, number: u64, spin: Duration, time: Duration) {
        let progress = self.progress.lock();
        let submission = progress
            .submissions
            .iter()
            .find(|submission| submission.number >= number);
        let sync_point = submission.map(|submission| submission.sync_point.clone());
        drop(progress);
        let start = Instant::now();
        sync_point
            .iter()
            .for_each(|sync_point| sync_point.spin(spin));
        let time = time.saturating_sub(start.elapsed());
        // A failure has lost the context, which the caller sees next.
        if sync_point.is_some_and(|sync_point| sync_point.wait_for(time).unwrap_or(false)) {
            self.retire_done(&mut self.progress.lock(), SyncPoint::is_known_done);
        }
    }

    /// Urges the stream's thread on, and waits up to `time` for it to issue an operation.
    fn await_thread(&self, number: u64, spin: Duration, time: Duration) {
        let mut state = self.state.lock();
        if number > state.wanted.max(state.backlog.taken) {
            state.wanted = number;
            self.wake_thread.notify_one();
        }
        drop(state);
        let is_over = || self.issued.load(Acquire) >= number || self.resources.health.is_lost();
        if sync::spin(spin, is_over) {
            return;
        }
        let mut progress = self.progress.lock();
        if !is_over() {
            progress.sleepers += 1;
            progress = self.issued_changed.wait_for(progress, time);
            progress.sleepers -= 1;
        }
    }

    /// After a loss, waits until every callback so far has run.
    pub(super) fn await_callbacks(&self) {
        let is_pending = || {
            self.state
                .lock()
                .backlog
                .blockers
                .iter()
                .any(|blocker| blocker.awaited.is_none())
        };
        while is_pending() && !self.resources.health.is_halted() {
            drop(
                self.issued_changed
                    .wait_for(self.progress.lock(), Duration::from_millis(1)),
            );
        }
    }
}
