//! Making room: waiting for pending frees, and evicting replicas.

use super::Context;
use super::migration::RangeUse;
use super::table::{ManagedAllocation, ManagedTable};
use crate::error::{Error, Result, out_of_memory};
use crate::log::log;
use crate::managed::{Access, Location};
use crate::memory::{Fence, MemoryClass};
use crate::stream::{CallbackCheck, WaitSet, forbid_in_callback, is_in_callback};
use crate::sync::MutexGuard;

/// Other threads could otherwise keep a hopeless request waiting for their frees for ever.
const MAX_FREE_WAITS: u32 = 8;
const WOULD_WAIT: &str = "making room for this memory";

#[derive(Clone, Copy, PartialEq)]
pub enum Relief {
    /// It is worth trying again.
    Given,
    /// Only what a callback holds up could help.
    Held,
    Exhausted,
}

impl Relief {
    pub fn explain(self, error: Error) -> Error {
        match self {
            Self::Held => out_of_memory!(
                "{error}, and a stream callback holds up the work that would free some"
            ),
            _ => error,
        }
    }
}

/// How much an operation depends on its replicas.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It can always use the host's copy.
    Optional,
    /// It can use the host's copy while callbacks are in the way of making room.
    UnlessHeld,
    Required,
}

/// One call's attempts to get memory.
pub struct Shortage<'a> {
    context: &'a Context,
    /// The device whose replicas can be evicted.
    device: Option<usize>,
    /// The allocations whose replicas cannot, in order.
    needed: &'a [u64],
    free_waits: u32,
    /// Whether the caller has tried again since the last step that changed something.
    has_looked_again: bool,
    turn: Option<MutexGuard<'a, ()>>,
}

impl<'a> Shortage<'a> {
    pub fn new(context: &'a Context, device: Option<usize>, needed: &'a [u64]) -> Self {
        Self {
            context,
            device,
            needed,
            free_waits: 0,
            has_looked_again: false,
            turn: None,
        }
    }

    /// Takes one step. The caller holds no lock.
    pub fn relieve(&mut self) -> Result<Relief> {
        self.context.resources.check()?;
        if self.turn.is_none() && !is_in_callback() {
            // Two calls that evict each other's replicas might never end.
            self.turn = Some(self.context.evicting.lock());
            return Ok(Relief::Given);
        }
        let from_frees = self.await_frees()?;
        let relief = match self.device {
            Some(device) if from_frees != Relief::Given => match self.evict(device)? {
                Relief::Exhausted => from_frees,
                relief => relief,
            },
            _ => from_frees,
        };
        // Another thread may have completed a free since the caller last looked.
        if !std::mem::replace(&mut self.has_looked_again, relief != Relief::Given) {
            return Ok(Relief::Given);
        }
        if relief == Relief::Held {
            forbid_in_callback(WOULD_WAIT)?;
        }
        Ok(relief)
    }

    fn await_frees(&mut self) -> Result<Relief> {
        let (mut check, mut awaited) = (CallbackCheck::default(), WaitSet::default());
        let mut relief = Relief::Exhausted;
        let matters = |class: MemoryClass| self.device.is_none_or(|device| class.charges(device));
        for fence in self.context.heap.pending_frees(matters) {
            if self.free_waits < MAX_FREE_WAITS && can_await(&fence, &mut check) {
                awaited.merge(&fence);
                relief = Relief::Given;
            } else if relief == Relief::Exhausted && self.free_waits < MAX_FREE_WAITS {
                relief = Relief::Held;
            }
        }
        self.free_waits += u32::from(relief == Relief::Given);
        awaited.wait().map(|()| relief)
    }

    fn evict(&mut self, device: usize) -> Result<Relief> {
        let (context, at) = (self.context, Location::Device(device));
        let mut table = context.managed.lock();
        let mut check = CallbackCheck::default();
        let mut candidates = table
            .evictable(device)
            .filter(|managed| self.needed.binary_search(&managed.pointer).is_err())
            .peekable();
        let without_victim = candidates
            .peek()
            .map_or(Relief::Exhausted, |_| Relief::Held);
        let Some(victim) = candidates.find(|managed| can_evict(managed, device, &mut check)) else {
            return Ok(without_victim);
        };
        drop(candidates);
        let (pointer, size) = (victim.pointer, victim.size);
        let to_host = |range| RangeUse {
            pointer,
            range,
            access: Access::Read,
            location: Location::Host,
        };
        let dirty: Vec<_> = victim.validity.only_at(at).map(to_host).collect();
        let dirty_bytes: u64 = dirty
            .iter()
            .map(|used| used.range.end - used.range.start)
            .sum();

        let internal = context.streams.internal(device)?;
        let enqueued = internal
            .lock()
            .and_then(|mut guard| table.prepare(&mut guard, &dirty, "eviction"));
        let replica = enqueued.map(|()| table.detach(pointer, device));
        let mut users = WaitSet::default();
        if let Ok(Some(replica)) = replica.map_err(|error| context.resources.health.lose(&error)) {
            table.counters[device].bytes_written_back += dirty_bytes;
            users = replica.users.clone();
            replica.free(&context.heap, users.clone());
        }
        drop(table);
        log!(
            Debug,
            "evicting {size} bytes at {pointer:#x} from device {device}; {dirty_bytes} go back to the host"
        );
        internal.finish()?;
        users.wait().map(|()| Relief::Given)
    }
}

/// Whether this thread can wait for `work`, and no callback would hold it up.
fn can_await(work: &WaitSet, check: &mut CallbackCheck) -> bool {
    match is_in_callback() {
        true => work.is_passed(),
        false => check.are_unheld(work),
    }
}

fn can_evict(managed: &ManagedAllocation, device: usize, check: &mut CallbackCheck) -> bool {
    let at = Location::Device(device);
    let mut awaited = managed
        .replica(device)
        .map(|replica| replica.users.clone())
        .unwrap_or_default();
    for dirty in managed.validity.only_at(at) {
        if is_in_callback() {
            return false;
        }
        managed.hazards.before_read(&dirty, at, &mut awaited);
    }
    can_await(&awaited, check)
}

impl Context {
    /// Locks the table, with replicas of these allocations on a device as far as they are needed.
    pub(super) fn admit(
        &self,
        device: usize,
        allocations: &mut Vec<u64>,
        need: Need,
    ) -> Result<MutexGuard<'_, ManagedTable>> {
        allocations.sort_unstable();
        allocations.dedup();
        let mut shortage = Shortage::new(self, Some(device), allocations);
        loop {
            let mut table = self.managed.lock();
            let provide =
                |pointer: &u64| table.provide(&self.resources, &self.heap, *pointer, device);
            let Err(error) = allocations.iter().try_for_each(provide) else {
                return Ok(table);
            };
            let on_device = allocations
                .iter()
                .filter_map(|&pointer| table.find(pointer));
            let bytes: u64 = on_device
                .filter(|managed| managed.host_sharers >> device & 1 == 0)
                .map(|managed| managed.size)
                .sum();
            drop(table);

            let limit = self.resources.factory.budgets[device].limit;
            let relief = if error.is_out_of_memory() && bytes <= limit {
                shortage.relieve()
            } else {
                Ok(Relief::Exhausted)
            };
            match (relief, need) {
                (Ok(Relief::Given), _) => {}
                (_, Need::Optional) | (Ok(Relief::Held), Need::UnlessHeld) => {
                    return Ok(self.managed.lock());
                }
                (relief, _) => {
                    let count = allocations.len();
                    return Err(relief?.explain(error).about(format_args!(
                        "{count} managed allocations of {bytes} bytes in all do not fit into the {limit} bytes of device {device}"
                    )));
                }
            }
        }
    }
}
