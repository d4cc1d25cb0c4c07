//! The names of a managed allocation's copies, and finding its replicas by range. Pure.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

/// One of the copies of a managed allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    Replica(ReplicaId),
}

/// Names a replica, and tells which of its allocation's pointers it has room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId {
    /// The logarithm of its size. With `start`, it orders a `ReplicaMap`.
    size_class: u16,
    start: u64,
    end: u64,
    /// Unique in the context, and higher for a later replica.
    pub serial: u64,
    device: u16,
}

/// A value for each replica of one allocation.
pub struct ReplicaMap<T> {
    values: BTreeMap<ReplicaId, T>,
    /// A bit for each size class that it has had.
    classes: u64,
}

impl Location {
    pub fn device(self) -> Option<usize> {
        match self {
            Self::Host => None,
            Self::Replica(id) => Some(id.device()),
        }
    }
}

impl ReplicaId {
    pub fn new(device: usize, range: &Range<u64>, serial: u64) -> Self {
        Self {
            size_class: (range.end - range.start).ilog2() as u16,
            start: range.start,
            end: range.end,
            serial,
            device: device as u16,
        }
    }

    pub fn device(self) -> usize {
        self.device.into()
    }

    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }

    pub fn size(self) -> u64 {
        self.end - self.start
    }

    pub fn contains(self, range: &Range<u64>) -> bool {
        self.start <= range.start && range.end <= self.end
    }
}

impl<T> Default for ReplicaMap<T> {
    fn default() -> Self {
        Self {
            values: BTreeMap::new(),
            classes: 0,
        }
    }
}

impl<T> ReplicaMap<T> {
    pub fn insert(&mut self, id: ReplicaId, value: T) {
        self.classes |= 1 << id.size_class;
        self.values.insert(id, value);
    }

    pub fn remove(&mut self, id: ReplicaId) -> Option<T> {
        self.values.remove(&id)
    }

    pub fn get(&self, id: ReplicaId) -> Option<&T> {
        self.values.get(&id)
    }

    pub fn get_mut(&mut self, id: ReplicaId) -> Option<&mut T> {
        self.values.get_mut(&id)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (ReplicaId, T)> {
        self.values.into_iter()
    }

    /// The replicas that have a part of a range. Those of a size class start less than twice that
    /// size before it, so few others are looked at.
    pub fn overlapping(
        &self,
        range: &Range<u64>,
    ) -> impl Iterator<Item = (ReplicaId, &T)> + use<'_, T> {
        let (Range { start, end }, mut classes) = (range.clone(), self.classes);
        let next_class = move || {
            let class = (classes != 0).then(|| classes.trailing_zeros() as u16)?;
            classes &= classes - 1;
            Some(class)
        };
        let near = std::iter::from_fn(next_class).flat_map(move |size_class| {
            let at = |start| ReplicaId {
                size_class,
                start,
                ..Default::default()
            };
            self.values
                .range(at(start.saturating_sub(2 << size_class))..at(end))
        });
        near.filter(move |(id, _)| id.end > start)
            .map(|(id, value)| (*id, value))
    }
}
