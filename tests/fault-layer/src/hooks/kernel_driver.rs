//! What a kernel driver holds against a submission.

use super::chain::array;
use super::state::{Device, devices};
use crate::budget::USAGE;
use crate::job::{Entry, Load, table_bytes};
use crate::pages::is_mapped;
use crate::profile::{PROFILE, Refusal};
use crate::{ledger, lock};

/// Why amdgpu would refuse any submit of this process now.
pub fn refusal(device: &Device) -> Option<&'static str> {
    if let (Refusal::AtSubmit, Some(formula)) = (PROFILE.refusal, PROFILE.budget)
        && !lock(&USAGE).fits(formula, device.memory.memory_heaps_as_slice())
    {
        return Some("out_of_memory");
    }
    let is_whole = |device: &Device| lock(&device.heaps).imports().all(is_mapped);
    (PROFILE.checks_imports_at_submit && !devices().iter().all(|device| is_whole(device)))
        .then_some("unmapped_import")
}

/// Counts the bytes of one submission, and says whether it would run for too long.
///
/// # Safety
/// The tables of `loads` are live.
pub unsafe fn times_out<'a>(loads: impl Iterator<Item = &'a Load>) -> bool {
    let bytes = loads.map(|load| match *load {
        Load::Bytes(bytes) => bytes,
        Load::Table { address, entries } => {
            let first = PROFILE
                .addresses
                .map_or(address, |masked| masked.flip(address));
            // SAFETY: the caller's promise, and lavapipe's addresses are host pointers.
            table_bytes(unsafe { array(first as *const Entry, entries) })
        }
    });
    let bytes: u64 = bytes.sum();
    ledger::raise("most", "job_bytes", bytes as i64);
    PROFILE.job_limit.is_some_and(|limit| bytes > limit)
}
