//! Holding a stream still, so that order can be tested without sleeping.

use std::sync::mpsc::{Receiver, Sender, channel};

use crate::{Result, Stream};

/// A callback that blocks its stream until the gate is released or dropped.
///
/// Declare it after the context and the registrations that it holds up, so that it drops first.
#[derive(Debug)]
#[must_use = "dropping a gate releases its stream"]
pub struct Gate {
    reached: Receiver<()>,
    _closed: Sender<()>,
}

impl Gate {
    /// Enqueues the callback: work enqueued on `stream` after this cannot start.
    pub fn hold(stream: &Stream) -> Result<Self> {
        let (reaching, reached) = channel();
        let (closed, opening) = channel();
        // Each side signals by dropping its sender, which ends the other's `recv`.
        stream.callback(move |_| {
            drop(reaching);
            opening.recv().ok();
        })?;
        Ok(Self {
            reached,
            _closed: closed,
        })
    }

    /// Waits until the stream has done its earlier work and stands at the gate.
    pub fn wait_until_reached(&self) {
        self.reached.recv().ok();
    }

    pub fn release(self) {}
}
