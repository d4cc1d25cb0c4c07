//! Copying the bytes that only a replica holds to the host, before it is evicted.

use std::sync::Arc;

use super::ManagedMemory;
use super::allocation::AllocationState;
use super::location::{Location, ReplicaId};
use super::validity::Migration;
use crate::error::Result;
use crate::stream::{Stream, StreamKind, WaitSet};

/// With this many on a device, write-backs queue behind unrelated ones.
const MAX_STREAMS: usize = 32;

/// A stream for write-backs alone, so that no other call waits behind them.
pub struct WriteBackStream {
    stream: Arc<Stream>,
    /// What its write-backs so far wait for.
    awaited: WaitSet,
}

impl ManagedMemory {
    /// Enqueues the write-back of a replica, and tells how many bytes move.
    pub(super) fn write_back(&self, state: &mut AllocationState, id: ReplicaId) -> Result<u64> {
        let (region, from) = (state.validity.only_in(id), Location::Replica(id));
        if region.is_empty() {
            return Ok(0);
        }
        let mut needed = WaitSet::default();
        state.hazards.before_read(&region, from, &mut needed);

        let mut streams = self.devices[id.device()].write_backs.lock();
        // It must not come to wait for work that it does not depend on.
        let index = match streams
            .iter()
            .position(|known| needed.covers(&known.awaited))
        {
            Some(index) => index,
            None if streams.len() == MAX_STREAMS => 0,
            None => {
                let stream = self.streams.create(id.device(), StreamKind::Internal)?;
                streams.push(WriteBackStream {
                    stream,
                    awaited: WaitSet::default(),
                });
                streams.len() - 1
            }
        };
        streams[index].awaited.merge(&needed);
        let stream = streams[index].stream.clone();
        // It is locked first, so that no later choice of it gets ahead of this one.
        let mut guard = stream.lock()?;
        drop(streams);

        let migration = [Migration { region, from }];
        let bytes = self.migrate(&mut guard, state, &migration, Location::Host, "eviction")?;
        guard.end_submission();
        Ok(bytes)
    }
}
