//! `VKFERRY_CHECK`: finding the host's uses of managed bytes that it has not acquired.
//!
//! The host's copy is then *hidden* in memory of its own. The caller's pointers show what has been
//! acquired, and poison elsewhere. Functions in the stream move bytes between the two, so the
//! rights here are those of this moment, not those after the work enqueued so far.

use std::ops::Range;
use std::sync::Arc;

use super::access::Access;
use super::strided::{Region, StridedMap};
use crate::error::{Error, Result, invalid};
use crate::invariants::Rank;
use crate::log::log;
use crate::os;
use crate::stream::HostFunction;
use crate::sync::Mutex;

/// A NaN as a float of any size. Arithmetic gives a quiet NaN back unchanged, which would hide
/// `x *= 2`, so this one signals as a double, and in its low half as a float.
const POISON: u64 = 0xfff7_ffff_ffbf_ffff;

/// What the host may do with a byte, and so what its pointer shows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HostRight {
    /// Poison.
    None,
    /// The same as the hidden copy.
    Read,
    /// The current value, which the hidden copy may lack.
    Write,
}

/// The two host memories of one allocation.
pub struct HostCheck {
    /// The allocation's pointer.
    base: u64,
    /// The address of the hidden copy.
    hidden: u64,
    state: Mutex<CheckState>,
}

/// What the lock of a `HostCheck` guards.
struct CheckState {
    rights: StridedMap<HostRight>,
    /// A write that a stream has found, for the next call to report.
    finding: Option<Error>,
}

/// The poison of the 8 bytes from an address on.
fn poison_at(address: u64) -> [u8; 8] {
    let mut bytes = POISON.to_ne_bytes();
    bytes.rotate_left((address % 8) as usize);
    bytes
}

impl HostCheck {
    pub fn new(extent: Range<u64>, hidden: u64) -> Self {
        let state = CheckState {
            rights: StridedMap::new(extent.clone(), HostRight::Write),
            finding: None,
        };
        Self {
            base: extent.start,
            hidden,
            state: Mutex::new(Rank::HostCheck, state),
        }
    }

    /// Reports a write that the host had no right to, once.
    ///
    /// # Safety
    /// The region lies in the allocation, whose memory is kept meanwhile.
    pub unsafe fn verify(&self, region: &Region) -> Result<()> {
        let mut state = self.state.lock();
        // SAFETY: by this function's contract.
        unsafe { self.undo_writes(&mut state, region) };
        state.finding.take().map_or(Ok(()), Err)
    }

    /// Work that gives the hidden copy what the host was free to write, and leaves it only reading.
    ///
    /// # Safety
    /// The region lies in the allocation, whose memory is kept until the work has run.
    pub unsafe fn take_writes(self: &Arc<Self>, region: Region) -> HostFunction {
        let this = self.clone();
        Box::new(move || {
            let rights = &mut this.state.lock().rights;
            let writable = rights.select(&region, |&right| right == HostRight::Write);
            for row in writable.rows() {
                // SAFETY: by this function's contract.
                unsafe { os::bytes::copy(this.hidden_at(&row), row.start, row.end - row.start) };
            }
            rights.set(&writable, HostRight::Read);
        })
    }

    /// Work that poisons bytes which are about to be written.
    ///
    /// # Safety
    /// As for `take_writes`.
    pub unsafe fn hide(self: &Arc<Self>, region: Region) -> HostFunction {
        let this = self.clone();
        Box::new(move || {
            let mut state = this.state.lock();
            // SAFETY: by this function's contract.
            unsafe { this.undo_writes(&mut state, &region) };
            for row in state
                .rights
                .select(&region, |&right| right != HostRight::None)
                .rows()
            {
                // SAFETY: by this function's contract.
                unsafe { os::bytes::fill(row.start, &poison_at(row.start), row.end - row.start) };
            }
            state.rights.set(&region, HostRight::None);
        })
    }

    /// Work that hands bytes to the host. Unless it overwrites them, they are valid in the hidden
    /// copy by then.
    ///
    /// # Safety
    /// As for `take_writes`.
    pub unsafe fn show(self: &Arc<Self>, region: Region, access: Access) -> HostFunction {
        let this = self.clone();
        Box::new(move || {
            let mut state = this.state.lock();
            // SAFETY: by this function's contract.
            unsafe { this.undo_writes(&mut state, &region) };
            let poisoned = state
                .rights
                .select(&region, |&right| right == HostRight::None);
            for row in poisoned.rows().filter(|_| access.reads()) {
                // SAFETY: by this function's contract.
                unsafe { os::bytes::copy(row.start, this.hidden_at(&row), row.end - row.start) };
            }
            match access.writes() {
                true => state.rights.set(&region, HostRight::Write),
                false => state.rights.set(&poisoned, HostRight::Read),
            }
        })
    }

    fn hidden_at(&self, row: &Range<u64>) -> u64 {
        self.hidden + (row.start - self.base)
    }

    /// Restores the bytes that the host has changed without the right, and notes their range.
    ///
    /// # Safety
    /// As for `verify`.
    unsafe fn undo_writes(&self, state: &mut CheckState, region: &Region) {
        const PART: u64 = 4096;
        let poison = [POISON; PART as usize / 8 + 1];
        let (mut first, mut end) = (u64::MAX, 0);
        for right in [HostRight::None, HostRight::Read] {
            for row in state.rights.select(region, |&known| known == right).rows() {
                for start in row.clone().step_by(PART as usize) {
                    let part = start..row.end.min(start + PART);
                    let expected = match right {
                        HostRight::Read => self.hidden_at(&part),
                        _ => poison.as_ptr() as u64 + start % 8,
                    };
                    let size = part.end - start;
                    // SAFETY: by this function's contract. No work writes the hidden copy of bytes
                    // that the host may read.
                    unsafe {
                        if let Some(changed) = os::bytes::difference(start, expected, size) {
                            (first, end) = (
                                first.min(start + changed.start),
                                end.max(start + changed.end),
                            );
                            os::bytes::copy(start, expected, size);
                        }
                    }
                }
            }
        }
        if first < end {
            let (size, offset, base) = (end - first, first - self.base, self.base);
            let error = invalid!(
                "VKFERRY_CHECK: the host has written within the {size} bytes at {first:#x} (offset {offset} of the managed allocation at {base:#x}) without the right to, and that is undone; call vkf_mem_acquire_host with VKF_ACCESS_READ_WRITE, and wait for the stream, before writing"
            );
            log!(Error, "{error}");
            state.finding.get_or_insert(error);
        }
    }
}
