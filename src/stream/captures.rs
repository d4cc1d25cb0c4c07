//! The bound on the pageable bytes that a stream has saved for its pending uploads.

use std::collections::VecDeque;

use vkferry_abi::VKF_MAX_CAPTURED;

use super::{CallbackCheck, StreamPoint, forbid_in_callback};
use crate::error::{Result, out_of_memory};

/// Captures are counted in steps of about this many bytes.
const STEP: u64 = 1 << 20;

/// How much a stream has captured, and for which operations.
#[derive(Default)]
pub struct Captures {
    /// The bytes of all captures so far.
    pub total: u64,
    /// The part of `total` whose operations are known to be done.
    released: u64,
    /// Some operations, each with the `total` after it.
    marks: VecDeque<(u64, u64)>,
}

impl Captures {
    /// `number` is the operation that has captured the bytes, and `done` the last that is done.
    pub fn add(&mut self, number: u64, bytes: u64, done: u64) {
        self.total += bytes;
        if self.total - self.marks.back().map_or(self.released, |mark| mark.1) >= STEP {
            self.release(done);
            self.marks.push_back((number, self.total));
        }
    }

    fn release(&mut self, done: u64) {
        while let Some(&(_, total)) = self.marks.front().filter(|mark| mark.0 <= done) {
            self.released = total;
            self.marks.pop_front();
        }
    }

    /// The operation that must be done before this many more bytes fit, if they do not fit now. It
    /// may lie past the last.
    pub fn must_await(&mut self, bytes: u64, done: u64) -> Option<u64> {
        let must_release = (self.total + bytes).checked_sub(VKF_MAX_CAPTURED.into())?;
        self.release(done);
        let at = self.marks.partition_point(|mark| mark.1 < must_release);
        (must_release > self.released).then(|| self.marks.get(at).map_or(u64::MAX, |mark| mark.0))
    }

    /// Returns to the state after operation `last`.
    pub fn roll_back(&mut self, last: u64, total: u64) {
        self.marks
            .truncate(self.marks.partition_point(|mark| mark.0 <= last));
        self.total = total;
    }
}

impl StreamPoint {
    /// For what `EnqueueGuard::capture_blocker` gave. It fails if waiting for that could hang.
    pub fn check_captures_drain(&self, bytes: u64) -> Result<()> {
        forbid_in_callback("capturing more than VKF_MAX_CAPTURED pageable bytes")?;
        if !CallbackCheck::default().is_unheld(self) {
            return Err(out_of_memory!(
                "capturing {bytes} more pageable bytes would take the stream past {VKF_MAX_CAPTURED} (VKF_MAX_CAPTURED), and a stream callback is in the way of waiting"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn captures_fit_up_to_the_bound_and_again_as_work_is_done() {
        const SIZE: u64 = 64 << 10;
        let (mut captures, count) = (Captures::default(), u64::from(VKF_MAX_CAPTURED) / SIZE);
        for number in 1..=count {
            assert_eq!(captures.must_await(SIZE, 0), None);
            captures.add(number, SIZE, 0);
        }
        assert_eq!(captures.must_await(1, 0), Some(STEP / SIZE));
        assert_eq!(captures.must_await(STEP, STEP / SIZE), None);
        captures.roll_back(count - 20, (count - 20) * SIZE);
        assert_eq!(captures.must_await(STEP + 20 * SIZE, 0), None);
        assert_eq!(
            captures.must_await(STEP + 21 * SIZE, 0),
            Some(2 * STEP / SIZE)
        );
    }
}
