//! Stream callbacks: enqueueing one, what it may not do, and which work one holds up.

use std::collections::HashMap;
use std::sync::Arc;

use vkferry_abi::VkfStatus;

use super::{Stream, StreamPoint, TimelinePoint, WaitSet};
use crate::error::{Result, failure};
use crate::thread_state::Running;

/// The caller's function, which is given the stream's status.
pub type Callback = Box<dyn FnOnce(VkfStatus) + Send>;

pub fn is_in_callback() -> bool {
    Running::now().is_in_callback()
}

pub fn forbid_in_callback(action: &str) -> Result<()> {
    match is_in_callback() {
        true => Err(failure!(
            VKF_ERROR_WOULD_BLOCK,
            "{action} can wait, which a stream callback must not do"
        )),
        false => Ok(()),
    }
}

impl Stream {
    /// A lost context takes callbacks too, since that is how some callers learn of the loss.
    pub fn enqueue_callback(self: &Arc<Self>, callback: Callback) -> Result<()> {
        let health = &self.resources.health;
        let mut guard = match self.enter() {
            Err(_) if health.is_lost() && !health.is_halted() => self.lock()?,
            guard => guard?,
        };
        guard.push_callback(callback);
        Ok(())
    }
}

/// Finds out whether points are *held*: behind a callback that has not returned, on their own
/// stream or on one that they wait for. A callback may block for ever, so making room for memory
/// and `VKFERRY_SYNC` must not hang on a held point. It locks streams, and remembers its answers.
#[derive(Default)]
pub struct CallbackCheck {
    /// By stream, the latest number that is known not to be held.
    unheld: HashMap<u64, u64>,
    /// By stream, the earliest number that is known to be held.
    held: HashMap<u64, u64>,
}

impl CallbackCheck {
    /// Whether this thread can wait for `work` without depending on a callback. Inside a callback,
    /// which must not wait at all, that means that the work is done.
    pub fn can_await(&mut self, work: &WaitSet) -> bool {
        match is_in_callback() {
            true => work.is_known_done(),
            false => work.iter().all(|point| self.is_unheld(point)),
        }
    }

    /// The latest point of the stream, up to this one, that is not held.
    pub fn last_unheld(&mut self, point: &StreamPoint) -> StreamPoint {
        let (mut unheld, mut held) = (0, point.number + 1);
        while held - unheld > 1 {
            let middle = unheld.midpoint(held);
            match self.is_unheld(&StreamPoint::new(&point.stream, middle)) {
                true => unheld = middle,
                false => held = middle,
            }
        }
        StreamPoint::new(&point.stream, unheld)
    }

    /// It follows each wait for another stream, and that stream's waits, looking for a callback.
    pub fn is_unheld(&mut self, point: &StreamPoint) -> bool {
        let (mut open, mut visited) = (vec![point.clone()], HashMap::new());
        while let Some(next) = open.pop() {
            let timeline = next.timeline();
            let from = visited
                .get(&timeline)
                .or(self.unheld.get(&timeline))
                .copied()
                .unwrap_or(0);
            if next.number <= from || next.is_known_done() {
                continue;
            }
            visited.insert(timeline, next.number);
            let state = next.stream.state.lock();
            let blockers = &state.backlog.blockers;
            let unseen =
                blockers.range(blockers.partition_point(|blocker| blocker.number <= from)..);
            let awaited = unseen
                .take_while(|blocker| blocker.number <= next.number)
                .map(|blocker| blocker.awaited.clone());
            let is_held = self
                .held
                .get(&timeline)
                .is_some_and(|&held| held <= next.number);
            match (!is_held)
                .then(|| awaited.collect::<Option<Vec<_>>>())
                .flatten()
            {
                Some(awaited) => open.extend(awaited),
                None => {
                    let held = self.held.entry(point.timeline()).or_insert(point.number);
                    *held = point.number.min(*held);
                    return false;
                }
            }
        }
        self.unheld.extend(visited);
        true
    }
}
