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

impl Context {
    /// Ends a call that has enqueued something.
    #[inline]
    pub(super) fn leave(&self, entrance: Entrance, must_wait: bool) -> Result<()> {
        if !must_wait && !self.is_synchronous {
            return Ok(());
        }
        self.leave_and_wait(entrance, must_wait)
    }

    fn leave_and_wait(&self, mut entrance: Entrance, must_wait: bool) -> Result<()> {
        entrance.rest();
        let point = entrance.record();
        drop(entrance);
        match must_wait || (!is_in_callback() && Clearance::default().admits(&point)) {
            true => point.wait(),
            false => Ok(()),
        }
    }
}
