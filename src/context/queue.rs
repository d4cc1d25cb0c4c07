//! What a `VkfStream` stands for.

use std::sync::Arc;

use super::Context;
use crate::error::Result;
use crate::stream::{Callback, Clearance, Entrance, Stream, forbid_in_callback, is_in_callback};

/// Aligned so that the reference counts of different threads' streams share no cache line.
#[repr(align(128))]
pub struct Queue {
    pub context: Arc<Context>,
    pub(super) stream: Arc<Stream>,
}

impl Queue {
    pub(super) fn new(context: Arc<Context>, stream: Arc<Stream>) -> Self {
        Self { context, stream }
    }

    pub fn device(&self) -> usize {
        self.stream.device
    }

    pub fn set_name(&self, name: &str) {
        self.stream.set_name(name);
    }

    pub fn synchronize(&self) -> Result<()> {
        forbid_in_callback("synchronising")?;
        let mut entrance = self.stream.lock()?;
        entrance.rest();
        let last = entrance.last();
        drop(entrance);
        self.stream.wait(last)
    }

    pub fn is_done(&self) -> Result<bool> {
        let last = self.stream.lock()?.last();
        self.stream.query(last)
    }

    /// A lost context takes callbacks too, since that is how some callers learn of the loss.
    pub fn callback(&self, callback: Callback) -> Result<()> {
        let health = &self.context.resources.health;
        let mut entrance = match self.stream.enter() {
            Err(_) if health.is_lost() && !health.is_halted() => self.stream.lock()?,
            entrance => entrance?,
        };
        entrance.push_callback(callback);
        Ok(())
    }
}

/// How long a call waits for what it has enqueued.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linger {
    No,
    /// Until the CPU has done its part, which is all that touches pageable memory.
    UntilIssued,
    UntilDone,
}

impl Context {
    /// Ends a call that has enqueued something.
    #[inline]
    pub(super) fn leave(&self, entrance: Entrance, linger: Linger) -> Result<()> {
        if linger == Linger::No && !self.is_synchronous {
            return Ok(());
        }
        self.leave_and_wait(entrance, linger)
    }

    fn leave_and_wait(&self, mut entrance: Entrance, linger: Linger) -> Result<()> {
        entrance.rest();
        let point = entrance.record();
        drop(entrance);
        match linger {
            Linger::No if is_in_callback() || !Clearance::default().admits(&point) => Ok(()),
            Linger::UntilIssued if !self.is_synchronous => point.wait_until_issued(),
            _ => point.wait(),
        }
    }
}
