//! What a `VkfStream` stands for.

use std::sync::Arc;

use super::Context;
use crate::error::Result;
use crate::stream::{
    Callback, CallbackCheck, EnqueueGuard, Stream, forbid_in_callback, is_in_callback,
};

/// Aligned so that the reference counts of different threads' streams share no cache line.
#[repr(align(128))]
pub struct StreamHandle {
    pub context: Arc<Context>,
    pub(super) stream: Arc<Stream>,
}

impl StreamHandle {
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
        let mut guard = self.stream.lock()?;
        guard.end_burst();
        let last = guard.last();
        drop(guard);
        self.stream.wait(last)
    }

    pub fn is_done(&self) -> Result<bool> {
        let last = self.stream.lock()?.last();
        self.stream.query(last)
    }

    /// A lost context takes callbacks too, since that is how some callers learn of the loss.
    pub fn callback(&self, callback: Callback) -> Result<()> {
        let health = &self.context.resources.health;
        let mut guard = match self.stream.enter() {
            Err(_) if health.is_lost() && !health.is_halted() => self.stream.lock()?,
            guard => guard?,
        };
        guard.push_callback(callback);
        Ok(())
    }
}

/// How long a call waits for what it has enqueued.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitUntil {
    No,
    /// Until the CPU has done its part, which is all that touches pageable memory.
    UntilIssued,
    UntilDone,
}

impl Context {
    /// Ends a call that has enqueued something.
    #[inline]
    pub(super) fn leave(&self, guard: EnqueueGuard, wait_until: WaitUntil) -> Result<()> {
        if wait_until == WaitUntil::No && !self.is_synchronous {
            return Ok(());
        }
        self.leave_and_wait(guard, wait_until)
    }

    fn leave_and_wait(&self, mut guard: EnqueueGuard, wait_until: WaitUntil) -> Result<()> {
        guard.end_burst();
        let point = guard.record();
        drop(guard);
        match wait_until {
            WaitUntil::No if is_in_callback() || !CallbackCheck::default().is_unheld(&point) => {
                Ok(())
            }
            WaitUntil::UntilIssued if !self.is_synchronous => point.wait_until_issued(),
            _ => point.wait(),
        }
    }
}
