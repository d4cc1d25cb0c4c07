//! Which bytes are valid in each copy of an allocation. Pure.
//!
//! Each copy has a map of its own, so a read of valid bytes costs the same however scattered the
//! bytes of the other copies are.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::clip;
use super::location::{Location, ReplicaId, ReplicaMap};
use super::strided::{Region, StridedMap};

/// Up to this many copies cost a write little, and are likely to be used again.
const MAX_PASSED_COPIES: usize = 8;

/// Stale bytes, and the copy to take them from.
pub struct Migration {
    pub region: Region,
    pub from: Location,
}

/// For each copy of an allocation, whether it has the current value of each of its bytes.
pub struct Validity {
    host: StridedMap<bool>,
    replicas: ReplicaMap<StridedMap<bool>>,
}

impl Validity {
    /// A new allocation belongs to the host.
    pub fn new(extent: Range<u64>) -> Self {
        Self {
            host: StridedMap::new(extent, true),
            replicas: ReplicaMap::default(),
        }
    }

    pub fn add_replica(&mut self, id: ReplicaId) {
        self.replicas.insert(id, StridedMap::new(id.range(), false));
    }

    /// For a replica that has no bytes which are `only_in` it.
    pub fn remove_replica(&mut self, id: ReplicaId) {
        self.replicas.remove(id);
    }

    fn of(&self, location: Location) -> &StridedMap<bool> {
        match location {
            Location::Host => &self.host,
            Location::Replica(id) => self.replicas.get(id).expect("the replica exists"),
        }
    }

    fn of_mut(&mut self, location: Location) -> &mut StridedMap<bool> {
        match location {
            Location::Host => &mut self.host,
            Location::Replica(id) => self.replicas.get_mut(id).expect("the replica exists"),
        }
    }

    /// The host, and the replicas that have room for a part of a range.
    fn copies(&self, range: &Range<u64>) -> impl Iterator<Item = Location> + use<'_> {
        let replicas = self.replicas.overlapping(range);
        std::iter::once(Location::Host).chain(replicas.map(|(id, _)| Location::Replica(id)))
    }

    /// The migrations that make a region valid at `to`. `ready` gives the part of some bytes that
    /// can be read from a copy without waiting for another migration, and such a copy is preferred.
    pub fn plan(
        &self,
        region: &Region,
        to: Location,
        ready: impl Fn(&Region, Location) -> Region,
    ) -> Vec<Migration> {
        let stale = self.of(to).select(region, |is_valid| !is_valid);
        if stale.is_empty() {
            return Vec::new();
        }
        let bounds = stale.bounds();
        // The host is one hop from every device, and a device two from another.
        let mut sources: Vec<_> = self.copies(&bounds).filter(|&from| from != to).collect();
        sources.sort_by_key(|&from| match from {
            Location::Replica(id) if from.device() == to.device() => (0, Reverse(id.serial)),
            Location::Host => (1, Reverse(0)),
            Location::Replica(id) => (2, Reverse(id.serial)),
        });
        // Mostly the best source has it all, and then the map below is not worth its cost.
        if let Some(&from) = sources.first() {
            let region = self.of(from).select(&stale, |&is_valid| is_valid);
            if ready(&region, from) == stale {
                return vec![Migration { region, from }];
            }
        }
        let (mut open, mut migrations) = (StridedMap::new(bounds.clone(), false), Vec::new());
        open.set(&stale, true);
        for only_ready in [true, false] {
            for &from in &sources {
                let range = match from {
                    Location::Host => bounds.clone(),
                    Location::Replica(id) => clip(&id.range(), &bounds),
                };
                let wanted = open.select(&Region::linear(range), |&is_open| is_open);
                let mut region = self.of(from).select(&wanted, |&is_valid| is_valid);
                if only_ready {
                    region = ready(&region, from);
                }
                if !region.is_empty() {
                    open.set(&region, false);
                    migrations.push(Migration { region, from });
                }
            }
        }
        debug_assert!(
            open.find(&bounds, &true).is_none(),
            "a byte is valid nowhere"
        );
        migrations
    }

    pub fn copied(&mut self, region: &Region, to: Location) {
        self.of_mut(to).set(region, true);
    }

    /// If the write has had to pass many replicas, it gives those, since it may have left them stale.
    pub fn written(&mut self, region: &Region, at: Location) -> Vec<Location> {
        let copies: SmallVec<[_; 4]> = self.copies(&region.bounds()).collect();
        for &copy in &copies {
            self.of_mut(copy).set(region, copy == at);
        }
        if copies.len() > MAX_PASSED_COPIES {
            copies.into_vec()
        } else {
            Vec::new()
        }
    }

    /// Whether a replica has no valid byte.
    pub fn is_stale(&self, id: ReplicaId) -> bool {
        self.of(Location::Replica(id))
            .find(&id.range(), &true)
            .is_none()
    }

    /// The bytes that would be lost with a replica.
    pub fn only_in(&self, id: ReplicaId) -> Region {
        let (all, own) = (Region::linear(id.range()), Location::Replica(id));
        let valid = self.of(own).select(&all, |&is_valid| is_valid);
        let off_host = self.host.select(&valid, |is_valid| !is_valid);
        if off_host.is_empty() {
            return off_host;
        }
        let mut dirty = StridedMap::new(id.range(), false);
        dirty.set(&off_host, true);
        for (other, map) in self.replicas.overlapping(&off_host.bounds()) {
            if other != id {
                dirty.set(&map.select(&all, |&is_valid| is_valid), false);
            }
        }
        dirty.select(&all, |&is_dirty| is_dirty)
    }

    /// The copies that hold every byte of a region, the host's first.
    pub fn holders(&self, region: &Region) -> impl Iterator<Item = Location> {
        let bounds = region.bounds();
        self.copies(&bounds).filter(move |&copy| {
            !matches!(copy, Location::Replica(id) if !id.contains(&bounds))
                && !self.of(copy).has(region, &false)
        })
    }

    /// Whether a device, or else the host, holds the first byte of a range, and the first byte for
    /// which that differs.
    pub fn leading_run(&self, range: &Range<u64>, device: Option<usize>) -> (bool, u64) {
        let maps = |range: &Range<u64>| {
            let replicas = self.replicas.overlapping(range);
            let replicas = replicas.filter(move |(id, _)| Some(id.device()) == device);
            let host = device.is_none().then_some((u64::MAX, &self.host));
            replicas.map(|(id, map)| (id.range().end, map)).chain(host)
        };
        let mut end = range.start;
        while end < range.end {
            let valid_until = |(room, map): (u64, &StridedMap<bool>)| {
                map.find(&(end..range.end), &false)
                    .unwrap_or(room.min(range.end))
            };
            match maps(&(end..end + 1)).map(valid_until).max() {
                Some(until) if until > end => end = until,
                _ => break,
            }
        }
        if end > range.start {
            return (true, end);
        }
        let firsts = maps(range).filter_map(|(_, map)| map.find(range, &true));
        (false, firsts.min().unwrap_or(range.end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const SIZE: u64 = 48;

    /// Each copy's version of each byte, and the latest version.
    struct Model {
        validity: Validity,
        copies: Vec<(Location, [u32; SIZE as usize])>,
        latest: [u32; SIZE as usize],
    }

    impl Model {
        fn run(&mut self, migrations: Vec<Migration>, to: usize) {
            for Migration { region, from } in migrations {
                let source = self.copies.iter().find(|copy| copy.0 == from).unwrap().1;
                for byte in region.rows().flatten().map(|byte| byte as usize) {
                    assert_ne!(
                        self.copies[to].1[byte], self.latest[byte],
                        "a valid byte moves"
                    );
                    self.copies[to].1[byte] = source[byte];
                }
                self.validity.copied(&region, self.copies[to].0);
            }
        }

        fn holds(&self, device: Option<usize>, byte: u64) -> bool {
            let mut copies = self.copies.iter().filter(|copy| copy.0.device() == device);
            copies.any(|copy| copy.1[byte as usize] == self.latest[byte as usize])
        }
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn exactly_the_stale_bytes_move(steps in prop::collection::vec((0..7, 0..SIZE, 1..SIZE, 0..99_usize), 1..80)) {
            let latest = [1; SIZE as usize];
            let mut model = Model { validity: Validity::new(0..SIZE), copies: vec![(Location::Host, latest)], latest };
            for (version, (action, start, size, choice)) in (2..).zip(steps) {
                let (at, asked) = (choice % model.copies.len(), start..SIZE.min(start + size));
                let location = model.copies[at].0;
                let range = match location {
                    Location::Host => asked.clone(),
                    Location::Replica(id) => clip(&asked, &id.range()),
                };
                let region = Region::linear(range.clone());
                match (action, location) {
                    (0 | 1, _) => {
                        let id = ReplicaId::new([0, 0, 31][choice % 3], &asked, version.into());
                        model.validity.add_replica(id);
                        model.copies.push((Location::Replica(id), [0; SIZE as usize]));
                    }
                    (2, Location::Replica(id)) => {
                        let region = model.validity.only_in(id);
                        model.run(vec![Migration { region, from: location }], 0);
                        model.validity.remove_replica(id);
                        model.copies.remove(at);
                    }
                    _ if range.is_empty() => {}
                    (3 | 4, _) => {
                        model.validity.written(&region, location);
                        range.for_each(|byte| (model.copies[at].1[byte as usize], model.latest[byte as usize]) = (version, version));
                    }
                    _ => {
                        let ready = |region: &Region, from: Location| from.device().map(|_| region.clone()).unwrap_or_default();
                        model.run(model.validity.plan(&region, location, ready), at);
                        prop_assert!(model.validity.holders(&region).any(|holder| holder == location));
                    }
                }
                let places = [None, Some(0), Some(31)];
                prop_assert!((0..SIZE).all(|byte| places.iter().any(|&place| model.holds(place, byte))));
                for place in places {
                    let first = model.holds(place, start);
                    let end = asked.clone().find(|&byte| model.holds(place, byte) != first);
                    prop_assert_eq!(model.validity.leading_run(&asked, place), (first, end.unwrap_or(asked.end)));
                }
            }
        }
    }
}
