//! Evicting replicas from a device that is full. `heap/retry.rs` decides when that is tried, and
//! the `Shortage` which of the least recently used ones must go.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use super::ManagedMemory;
use super::allocation::AllocationState;
use super::eviction_order::Candidate;
use super::location::ReplicaId;
use crate::error::Result;
use crate::heap::Shortage;
use crate::log::log;
use crate::memory::Block;
use crate::stream::{CallbackCheck, is_in_callback};

/// After evicting a window, this many of the next candidates begin their write-backs.
const WRITE_BACK_AHEAD: usize = 8;
/// If an eviction has passed over more replicas, which would not have helped, they count as used.
/// Every eviction would otherwise look at them again.
const MAX_PASSED_OVER: usize = 64;

/// One thread's way through a device's `EvictionOrder`. No other thread sees what it has taken from
/// there, until it is dropped.
struct EvictionWalk<'a> {
    memory: &'a ManagedMemory,
    device: usize,
    kept: &'a HashSet<ReplicaId>,
    check: CallbackCheck,
    /// The replicas that can go, oldest first, and their blocks.
    offered: Vec<Candidate>,
    blocks: Vec<Block>,
    /// Those that cannot go now.
    skipped: Vec<Candidate>,
    /// Whether one of those could, but for a callback: this thread's, or one that records commands.
    has_skipped_held: bool,
}

impl ManagedMemory {
    /// Evicts the replicas that would end a shortage, if there are such, and none otherwise. The
    /// caller holds no lock that ranks after `MakingRoom`.
    pub fn evict(&self, shortage: &mut Shortage, kept: &HashSet<ReplicaId>) -> Result<()> {
        let device = shortage.device();
        let mut walk = EvictionWalk::new(self, device, kept);
        let chosen = loop {
            if let Some(chosen) = shortage.choose(&walk.blocks) {
                break chosen;
            }
            if !walk.offer(walk.offered.len().max(1)) {
                shortage.is_held |=
                    walk.has_skipped_held || self.devices[device].order.lock().has_held();
                return Ok(());
            }
        };
        let mut has_evicted_window = false;
        for &index in &chosen {
            has_evicted_window |= walk.evict(walk.offered[index], shortage)?;
        }
        let examined = chosen.iter().max().map_or(0, |last| last + 1);
        if examined - chosen.len() > MAX_PASSED_OVER {
            walk.count_as_used(examined);
        }
        drop(walk);
        if has_evicted_window && !is_in_callback() {
            EvictionWalk::new(self, device, kept).write_back_ahead()?;
        }
        Ok(())
    }
}

impl<'a> EvictionWalk<'a> {
    fn new(memory: &'a ManagedMemory, device: usize, kept: &'a HashSet<ReplicaId>) -> Self {
        let (order, mut check) = (&memory.devices[device].order, CallbackCheck::default());
        let held = order.lock().held_points();
        for (first, last) in held {
            if check.is_unheld(&first) {
                let unheld = check.last_unheld(&last);
                order.lock().release(&unheld);
            }
        }
        Self {
            memory,
            device,
            kept,
            check,
            offered: Vec::new(),
            blocks: Vec::new(),
            skipped: Vec::new(),
            has_skipped_held: false,
        }
    }

    /// Offers up to `count` more replicas, and tells whether there was any.
    fn offer(&mut self, count: usize) -> bool {
        let (before, order) = (self.offered.len(), &self.memory.devices[self.device].order);
        while self.offered.len() < before + count {
            let Some(candidate) = order.lock().take_oldest() else {
                break;
            };
            self.examine(candidate);
        }
        self.offered.len() > before
    }

    fn examine(&mut self, candidate: Candidate) {
        let (Candidate { id, base, .. }, memory) = (candidate, self.memory);
        let order = &memory.devices[self.device].order;
        if self.kept.contains(&id) {
            return self.skipped.push(candidate);
        }
        memory.with_replica(base, id, |_, state| {
            let replica = state
                .replicas
                .get_mut(id)
                .filter(|replica| !replica.is_fixed)?;
            if replica.last_use != candidate.last_use {
                replica.listed_use = replica.last_use;
                order.lock().list(base, id, replica.last_use);
            } else if let Some(held) = replica
                .users
                .iter()
                .find(|user| !self.check.is_unheld(user))
            {
                order.lock().set_aside(candidate, held.clone());
            } else if self.can_evict(state, id) {
                self.blocks.push(state.replicas.get(id)?.memory.block?.1);
                self.offered.push(candidate);
            } else {
                self.has_skipped_held |= is_in_callback() || state.replicas.get(id)?.pins > 0;
                self.skipped.push(candidate);
            }
            Some(())
        });
    }

    /// Whether this thread can wait for a replica's users. Its write-back follows nothing else.
    fn can_evict(&mut self, state: &AllocationState, id: ReplicaId) -> bool {
        state.replicas.get(id).is_some_and(|replica| {
            !replica.is_fixed
                && replica.pins == 0
                && self.check.can_await(&replica.users)
                && (!is_in_callback() || state.validity.only_in(id).is_empty())
        })
    }

    /// Evicts a replica, unless another call has come between. It tells whether it was a window.
    fn evict(
        &mut self,
        Candidate { id, base, .. }: Candidate,
        shortage: &mut Shortage,
    ) -> Result<bool> {
        let (memory, device) = (self.memory, self.device);
        let evicted = memory.with_replica(base, id, |allocation, state| {
            if !self.can_evict(state, id) {
                return Ok(false);
            }
            let dirty = memory.write_back(state, id)?;
            let replica = state.remove_replica(id);
            state.history[device].has_lacked_room = true;
            memory.heap.uncount_replica(device, id.size(), false);
            let (counters, written) = (&memory.devices[device], dirty + replica.written_ahead);
            counters.evicted.fetch_add(id.size(), Relaxed);
            counters
                .written_back
                .fetch_add(written.min(id.size()), Relaxed);
            let (_, block) = replica.memory.into_block().expect("it is not fixed");
            shortage.add_evicted(block, replica.users);
            log!(
                Debug,
                "evicting {} bytes at {:#x} from device {device}; {dirty} go back to the host",
                id.size(),
                id.range().start
            );
            Ok(id.size() < allocation.size())
        });
        evicted.unwrap_or(Ok(false))
    }

    /// Lets the next windows to go be written back while other work runs. It spares the newest
    /// window of each allocation, which is likely to be written again.
    fn write_back_ahead(mut self) -> Result<()> {
        let memory = self.memory;
        self.offer(WRITE_BACK_AHEAD);
        for Candidate { id, base, .. } in self.offered.clone() {
            let written = memory.with_replica(base, id, |allocation, state| -> Result<()> {
                let is_passed =
                    id.size() < allocation.size() && id.serial < state.history[id.device()].newest;
                if is_passed && self.can_evict(state, id) {
                    let bytes = memory.write_back(state, id)?;
                    state
                        .replicas
                        .get_mut(id)
                        .expect("it was just found")
                        .written_ahead += bytes;
                }
                Ok(())
            });
            written.transpose()?;
        }
        Ok(())
    }

    fn count_as_used(&self, count: usize) {
        for &Candidate { id, base, .. } in &self.offered[..count] {
            self.memory.with_replica(base, id, |_, state| {
                state
                    .replicas
                    .get_mut(id)
                    .map(|replica| replica.last_use = self.memory.now())
            });
        }
    }
}

impl Drop for EvictionWalk<'_> {
    fn drop(&mut self) {
        let order = &self.memory.devices[self.device].order;
        for &Candidate { last_use, id, base } in self.offered.iter().chain(&self.skipped) {
            self.memory
                .with_replica(base, id, |_, _| order.lock().list(base, id, last_use));
        }
    }
}
