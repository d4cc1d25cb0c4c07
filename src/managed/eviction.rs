//! Evicting a replica from a device that is full. `heap/retry.rs` decides when that is tried.

use super::ManagedMemory;
use super::access::Access;
use super::allocation::ManagedAllocation;
use super::migration::RangeUse;
use super::table::ManagedTable;
use super::validity::Location;
use crate::error::Result;
use crate::heap::RetryAdvice;
use crate::log::log;
use crate::stream::{CallbackCheck, WaitSet, is_in_callback};

impl ManagedMemory {
    /// Evicts one replica from a device, and waits until its memory can be reused. `needed` has the
    /// pointers, in order, of the allocations whose replicas must stay. The caller holds no lock
    /// that ranks after `MakingRoom`.
    pub fn evict_one(&self, device: usize, needed: &[u64]) -> Result<RetryAdvice> {
        let mut table = self.table.lock();
        let victim = match choose_victim(&table, device, needed) {
            Ok(victim) => victim,
            Err(advice) => return Ok(advice),
        };
        let (pointer, size) = (victim.pointer, victim.size);

        // The write-back is a read on the host of the bytes that only this replica holds.
        let dirty = victim.validity.only_at(Location::Device(device));
        let write_back: Vec<_> = dirty
            .map(|range| RangeUse {
                base: pointer,
                range,
                access: Access::Read,
                location: Location::Host,
            })
            .collect();
        let sizes = write_back
            .iter()
            .map(|used| used.range.end - used.range.start);
        let dirty_bytes: u64 = sizes.sum();
        let stream = self.streams.borrow_internal(device)?;
        let enqueued = stream.lock().and_then(|mut guard| {
            table.enqueue_prerequisites(&mut guard, &write_back, "eviction")?;
            Ok(guard.pending_work())
        });

        let mut users = WaitSet::default();
        match enqueued {
            Ok(write_back) => {
                let replica = table.remove_replica(pointer, device);
                table.counters[device].bytes_written_back += dirty_bytes;
                users = replica.users.clone();
                replica.free(&self.heap, users.clone());
                users.merge(&write_back);
            }
            // What a migration needs was reserved with the replica, so this is no lack of memory.
            Err(error) => drop(self.resources.health.lose(&error)),
        }
        drop(table);
        log!(
            Debug,
            "evicting {size} bytes at {pointer:#x} from device {device}; {dirty_bytes} go back to the host"
        );
        self.resources.check()?;
        users.wait().map(|()| RetryAdvice::TryAgain)
    }
}

/// The policy: the least recently used replica that is not `needed`, and that no callback holds up.
/// Without one, it tells why.
fn choose_victim<'a>(
    table: &'a ManagedTable,
    device: usize,
    needed: &[u64],
) -> std::result::Result<&'a ManagedAllocation, RetryAdvice> {
    let (mut check, mut advice) = (CallbackCheck::default(), RetryAdvice::GiveUp);
    for allocation in table.evictable(device) {
        if needed.binary_search(&allocation.pointer).is_ok() {
            continue;
        }
        if can_evict(allocation, device, &mut check) {
            return Ok(allocation);
        }
        advice = RetryAdvice::HeldByCallback;
    }
    Err(advice)
}

/// Whether this thread can wait for a replica's users and for its write-back.
fn can_evict(allocation: &ManagedAllocation, device: usize, check: &mut CallbackCheck) -> bool {
    let at = Location::Device(device);
    let mut awaited = allocation
        .replica(device)
        .map(|replica| replica.users.clone())
        .unwrap_or_default();
    for dirty in allocation.validity.only_at(at) {
        if is_in_callback() {
            return false;
        }
        allocation.hazards.before_read(&dirty, at, &mut awaited);
    }
    check.can_await(&awaited)
}
