//! Where each byte is valid. Neighbours in the same state are one entry. Pure.

#![forbid(unsafe_code)]

use std::ops::Range;

use rangemap::RangeMap;
use smallvec::SmallVec;
use vkferry_abi::VKF_MAX_DEVICES;

use super::clip;

/// One of the copies of a managed allocation: the host's, or a device's replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    Device(usize),
}

/// A set of locations, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocationSet(u64);

/// A range of stale bytes, and the location to copy them from.
#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    pub range: Range<u64>,
    pub from: Location,
}

/// For each offset of an allocation, the locations that hold its current value.
pub struct Validity(RangeMap<u64, LocationSet>);

impl LocationSet {
    fn only(location: Location) -> Self {
        Self(match location {
            Location::Host => 1 << VKF_MAX_DEVICES,
            Location::Device(device) => 1 << device,
        })
    }

    pub fn contains(self, location: Location) -> bool {
        self.0 & Self::only(location).0 != 0
    }

    /// A bit for each device.
    pub fn devices(self) -> u64 {
        self.0 & !Self::only(Location::Host).0
    }

    /// Cheapest first: the host is one hop from everywhere, and a device two from another.
    pub fn iter(self) -> impl Iterator<Item = Location> + Clone {
        let devices = (0..VKF_MAX_DEVICES as usize).map(Location::Device);
        std::iter::once(Location::Host)
            .chain(devices)
            .filter(move |&location| self.contains(location))
    }
}

impl Validity {
    /// A new allocation belongs to the host.
    pub fn new(size: u64) -> Self {
        Self(RangeMap::from_iter([(
            0..size,
            LocationSet::only(Location::Host),
        )]))
    }

    fn parts(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, LocationSet)> {
        self.0
            .overlapping(range.clone())
            .map(move |(part, holders)| (clip(part, range), *holders))
    }

    /// The migrations that make a range valid at `to`. A source for which `is_ready` holds is
    /// preferred.
    pub fn plan(
        &self,
        range: &Range<u64>,
        to: Location,
        is_ready: impl Fn(&Range<u64>, Location) -> bool,
    ) -> Vec<Migration> {
        let mut migrations: Vec<Migration> = Vec::new();
        for (range, holders) in self
            .parts(range)
            .filter(|(_, holders)| !holders.contains(to))
        {
            let ready = holders.iter().find(|&from| is_ready(&range, from));
            let from = ready
                .or(holders.iter().next())
                .expect("every byte is valid somewhere");
            match migrations.last_mut() {
                Some(last) if last.from == from && last.range.end == range.start => {
                    last.range.end = range.end
                }
                _ => migrations.push(Migration { range, from }),
            }
        }
        migrations
    }

    pub fn copied(&mut self, range: &Range<u64>, to: Location) {
        self.change(range, |holders| holders | LocationSet::only(to).0);
    }

    pub fn written(&mut self, range: &Range<u64>, at: Location) {
        self.0.insert(range.clone(), LocationSet::only(at));
    }

    /// The bytes that would be lost with a location's copy.
    pub fn only_at(&self, location: Location) -> impl Iterator<Item = Range<u64>> {
        self.0
            .iter()
            .filter(move |(_, holders)| **holders == LocationSet::only(location))
            .map(|(part, _)| part.clone())
    }

    /// Drops a location's copy, which has no bytes that are `only_at` it.
    pub fn forget(&mut self, location: Location) {
        self.change(&(0..u64::MAX), |holders| {
            holders & !LocationSet::only(location).0
        });
    }

    fn change(&mut self, range: &Range<u64>, change: impl Fn(u64) -> u64) {
        for (part, holders) in self.parts(range).collect::<SmallVec<[_; 4]>>() {
            self.0.insert(part, LocationSet(change(holders.0)));
        }
    }

    /// The locations that hold every byte of a range.
    pub fn holders(&self, range: &Range<u64>) -> LocationSet {
        LocationSet(
            self.parts(range)
                .fold(u64::MAX, |common, (_, holders)| common & holders.0),
        )
    }

    /// How many leading bytes of a range have the same holders.
    pub fn uniform_size(&self, range: &Range<u64>) -> u64 {
        self.parts(range)
            .next()
            .map_or(0, |(part, _)| part.end - part.start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const SIZE: u64 = 48;
    const LOCATIONS: [Location; 4] = [
        Location::Host,
        Location::Device(0),
        Location::Device(1),
        Location::Device(31),
    ];

    /// Each location's version of each byte, and the latest version.
    struct Model {
        validity: Validity,
        versions: [[u32; SIZE as usize]; 4],
        latest: [u32; SIZE as usize],
    }

    impl Model {
        fn fetch(&mut self, range: &Range<u64>, to: usize) {
            for Migration { range, from } in self
                .validity
                .plan(range, LOCATIONS[to], |_, from| from != LOCATIONS[1])
            {
                let from = LOCATIONS.iter().position(|&known| known == from).unwrap();
                for byte in range.start as usize..range.end as usize {
                    assert_ne!(
                        self.versions[to][byte], self.latest[byte],
                        "a valid byte moves"
                    );
                    self.versions[to][byte] = self.versions[from][byte];
                }
                self.validity.copied(&range, LOCATIONS[to]);
            }
            assert!(self.validity.holders(range).contains(LOCATIONS[to]));
        }
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn exactly_the_stale_bytes_move(steps in prop::collection::vec((0..5, 0..SIZE, 1..SIZE, 0..4_usize), 1..60)) {
            let mut versions = [[0; SIZE as usize]; 4];
            versions[0].fill(1);
            let mut model = Model { validity: Validity::new(SIZE), versions, latest: versions[0] };
            for (version, (action, start, size, at)) in (2..).zip(steps) {
                let range = start..SIZE.min(start + size);
                match action {
                    0 | 1 => {
                        model.validity.written(&range, LOCATIONS[at]);
                        range.for_each(|byte| (model.versions[at][byte as usize], model.latest[byte as usize]) = (version, version));
                    }
                    2 if at > 0 => {
                        for dirty in model.validity.only_at(LOCATIONS[at]).collect::<Vec<_>>() {
                            model.fetch(&dirty, 0);
                        }
                        model.validity.forget(LOCATIONS[at]);
                        model.versions[at].fill(0);
                    }
                    _ => model.fetch(&range, at),
                }
                let current = |byte: usize| model.versions.map(|copy| copy[byte] == model.latest[byte]);
                for byte in 0..SIZE {
                    let holders = model.validity.holders(&(byte..byte + 1));
                    prop_assert_eq!(LOCATIONS.map(|at| holders.contains(at)), current(byte as usize));
                }
                let changes = (1..SIZE as usize).filter(|&byte| current(byte) != current(byte - 1)).count();
                prop_assert_eq!(model.validity.0.len(), changes + 1);
            }
        }
    }
}
