//! The order in which a device's replicas are evicted: least recently used first.
//!
//! A use takes no lock that other allocations need, so it only notes its time in the replica.
//! Whoever finds an entry out of date lists it again.

use std::collections::{BTreeMap, BTreeSet};

use super::location::ReplicaId;
use crate::stream::{StreamPoint, TimelinePoint};

/// A replica that may be evicted, unless it is gone already.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub last_use: u64,
    pub id: ReplicaId,
    /// The pointer of its allocation.
    pub base: u64,
}

/// The replicas of one device that are not fixed.
#[derive(Default)]
pub struct EvictionOrder {
    listed: BTreeSet<Candidate>,
    /// Those that are set aside, so that no eviction has to pass over them. Each is under the
    /// stream and the number of a user that a callback holds up.
    held: BTreeMap<u64, BTreeMap<(u64, Candidate), StreamPoint>>,
}

impl EvictionOrder {
    pub fn list(&mut self, base: u64, id: ReplicaId, last_use: u64) {
        self.listed.insert(Candidate { last_use, id, base });
    }

    pub fn unlist(&mut self, base: u64, id: ReplicaId, last_use: u64) {
        self.listed.remove(&Candidate { last_use, id, base });
    }

    /// The caller must evict it, list it again or set it aside.
    pub fn take_oldest(&mut self) -> Option<Candidate> {
        self.listed.pop_first()
    }

    pub fn set_aside(&mut self, candidate: Candidate, held: StreamPoint) {
        let of_stream = self.held.entry(held.timeline()).or_default();
        of_stream.insert((held.number(), candidate), held);
    }

    pub fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// For each stream that replicas are set aside for, the first and the last such point.
    pub fn held_points(&self) -> Vec<(StreamPoint, StreamPoint)> {
        let ends = |held: &BTreeMap<_, StreamPoint>| {
            Some((
                held.first_key_value()?.1.clone(),
                held.last_key_value()?.1.clone(),
            ))
        };
        self.held.values().filter_map(ends).collect()
    }

    /// Lists again what was set aside for the points of a stream up to this one.
    pub fn release(&mut self, unheld: &StreamPoint) {
        let Some(held) = self.held.get_mut(&unheld.timeline()) else {
            return;
        };
        while let Some(first) = held
            .first_entry()
            .filter(|first| first.key().0 <= unheld.number())
        {
            self.listed.insert(first.remove_entry().0.1);
        }
        if held.is_empty() {
            self.held.remove(&unheld.timeline());
        }
    }
}
