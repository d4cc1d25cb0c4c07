//! How far a stream has come, and waiting for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Role, Stream};
use crate::error::Result;
use crate::health::WATCH_INTERVAL;
use crate::sync;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::transfer::Work;
use crate::vulkan::Ticket;

/// About how long another thread takes to submit.
const SPIN_TIME: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Progress {
    flights: VecDeque<Flight>,
    sleepers: u32,
}

/// The operations up to `number` are done once `ticket` is.
struct Flight {
    number: u64,
    ticket: Ticket,
    _kept: Vec<Work>,
}

impl Stream {
    /// Without a ticket, the operations are done.
    pub(super) fn publish(&self, number: u64, ticket: Option<Ticket>, kept: Vec<Work>) {
        let mut progress = self.progress.lock();
        match ticket {
            Some(ticket) => {
                progress.flights.push_back(Flight {
                    number,
                    ticket,
                    _kept: kept,
                });
                self.land(&mut progress, Ticket::is_known_done);
            }
            None => {
                progress.flights.clear();
                self.done.store(number, Release);
            }
        }
        self.issued.store(number, Release);
        if progress.sleepers > 0 {
            self.advanced.notify_all();
        }
    }

    fn land(&self, progress: &mut Progress, is_done: fn(&Ticket) -> bool) {
        while let Some(flight) = progress
            .flights
            .front()
            .filter(|flight| is_done(&flight.ticket))
        {
            self.done.store(flight.number, Release);
            progress.flights.pop_front();
        }
    }

    /// Asks the device how far it has come.
    pub(super) fn poll(&self) {
        if !self.resources.health.is_lost() {
            self.land(&mut self.progress.lock(), Ticket::is_done);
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

    pub fn query(&self, number: u64) -> Result<bool> {
        let is_done = self.has_reached(number);
        self.resources.check().map(|()| is_done)
    }

    /// Waits for an operation, and meanwhile runs the backlog itself, which saves two wake-ups.
    pub fn wait(&self, number: u64) -> Result<()> {
        self.await_number(number, None, self.role != Role::Service)
            .map(drop)
    }

    /// Runs a service stream up to an operation, and waits for that. Only its borrower calls this.
    pub fn complete(&self, number: u64) -> Result<()> {
        self.drive(&mut self.lane.lock(), number, false);
        self.wait(number)
    }

    pub(super) fn wait_until_issued(&self, number: u64) -> Result<()> {
        self.await_issued(number, None, true).map(drop)
    }

    pub(super) fn await_number(
        &self,
        number: u64,
        deadline: Option<Instant>,
        helps: bool,
    ) -> Result<bool> {
        let mut spin = Duration::MAX;
        let land = |time| self.await_flight(number, std::mem::take(&mut spin).min(time), time);
        let is_done = self.await_issued(number, deadline, helps)?
            && self.await_count(&self.done, number, deadline, land)?;
        if is_done {
            Ok(true)
        } else {
            self.query(number)
        }
    }

    fn await_issued(&self, number: u64, deadline: Option<Instant>, helps: bool) -> Result<bool> {
        let mut spin = if self.resources.supply.has_software_device() {
            Duration::ZERO
        } else {
            SPIN_TIME
        };
        self.await_count(&self.issued, number, deadline, |time| {
            if !(helps
                && self
                    .lane
                    .try_lock()
                    .is_some_and(|mut lane| self.drive(&mut lane, number, false)))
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

    fn await_flight(&self, number: u64, spin: Duration, time: Duration) {
        let progress = self.progress.lock();
        let flight = progress
            .flights
            .iter()
            .find(|flight| flight.number >= number);
        let ticket = flight.map(|flight| flight.ticket.clone());
        drop(progress);
        let start = Instant::now();
        ticket.iter().for_each(|ticket| ticket.spin(spin));
        let time = time.saturating_sub(start.elapsed());
        // A failure has lost the context, which the caller sees next.
        if ticket.is_some_and(|ticket| ticket.wait_for(time).unwrap_or(false)) {
            self.land(&mut self.progress.lock(), Ticket::is_known_done);
        }
    }

    fn await_thread(&self, number: u64, spin: Duration, time: Duration) {
        let mut intake = self.intake.lock();
        if number > intake.wanted.max(intake.backlog.taken) {
            intake.wanted = number;
            self.stirred.notify_one();
        }
        drop(intake);
        let is_over = || self.issued.load(Acquire) >= number || self.resources.health.is_lost();
        if sync::spin(spin, is_over) {
            return;
        }
        let mut progress = self.progress.lock();
        if !is_over() {
            progress.sleepers += 1;
            progress = self.advanced.wait_for(progress, time);
            progress.sleepers -= 1;
        }
    }

    /// After a loss, waits until every callback so far has run.
    pub(super) fn await_callbacks(&self) {
        let is_pending = || {
            self.intake
                .lock()
                .backlog
                .gates
                .iter()
                .any(|gate| gate.awaited.is_none())
        };
        while is_pending() && !self.resources.health.is_halted() {
            drop(
                self.advanced
                    .wait_for(self.progress.lock(), Duration::from_millis(1)),
            );
        }
    }
}
