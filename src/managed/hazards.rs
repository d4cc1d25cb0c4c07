//! The unfinished uses of each byte, and so what a new use has to wait for. Pure.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::location::Location;
use super::strided::{Region, StridedMap};
use crate::stream::{TimelinePoint, WaitSet};

/// Finished uses are swept out when the map has grown to twice its size and this much.
const SWEEP_SLACK: usize = 64;

/// For each byte of an allocation, the uses that may not be done. `M` is a point in a stream.
pub struct Hazards<M> {
    extent: Range<u64>,
    uses: StridedMap<PendingUses<M>>,
    /// The number of runs at which finished uses are next swept out.
    sweep_at: usize,
}

/// The uses of one range, from its last write on.
#[derive(Clone, PartialEq, Eq)]
struct PendingUses<M> {
    writer: Option<M>,
    readers: WaitSet<M>,
    /// The latest migration of the range to each location.
    arrivals: Vec<(Location, M)>,
}

impl<M: TimelinePoint> PendingUses<M> {
    fn after(writer: Option<M>) -> Self {
        Self {
            writer,
            readers: WaitSet::default(),
            arrivals: Vec::new(),
        }
    }

    /// Without the finished uses, so that neighbours whose uses are all over become equal.
    fn unfinished(&self) -> Self {
        let arrivals = self
            .arrivals
            .iter()
            .filter(|(_, point)| !point.is_known_done());
        let readers = self.readers.iter().filter(|point| !point.is_known_done());
        Self {
            writer: self
                .writer
                .as_ref()
                .filter(|point| !point.is_known_done())
                .cloned(),
            readers: readers.cloned().collect(),
            arrivals: arrivals.cloned().collect(),
        }
    }

    fn arrival(&self, at: Location) -> Option<&M> {
        self.arrivals
            .iter()
            .find(|(to, _)| *to == at)
            .map(|(_, point)| point)
    }

    fn all(&self) -> impl Iterator<Item = &M> {
        let arrivals = self.arrivals.iter().map(|(_, point)| point);
        self.writer
            .iter()
            .chain(self.readers.iter())
            .chain(arrivals)
    }
}

impl<M: TimelinePoint> Hazards<M> {
    pub fn new(extent: Range<u64>) -> Self {
        Self {
            uses: StridedMap::new(extent.clone(), PendingUses::after(None)),
            extent,
            sweep_at: SWEEP_SLACK,
        }
    }

    /// For an allocation whose uses are all done.
    pub fn clear(&mut self) {
        if self.uses.run_count() > 1 {
            *self = Self::new(self.extent.clone());
        }
    }

    /// Adds what a read of a location's copy must wait for: the last write, and the migration that
    /// brings the bytes there. A migration counts as such a read of its source.
    pub fn before_read(&self, region: &Region, at: Location, awaited: &mut WaitSet<M>) {
        self.uses.for_each(region, |uses| {
            let points = uses.writer.iter().chain(uses.arrival(at));
            points.for_each(|point| awaited.add(point));
        });
    }

    pub fn before_write(&self, region: &Region, awaited: &mut WaitSet<M>) {
        self.uses.for_each(region, |uses| {
            uses.all().for_each(|point| awaited.add(point))
        });
    }

    /// The part of a region that no migration is still bringing to a location.
    pub fn arrived(&self, region: &Region, at: Location) -> Region {
        self.uses
            .select(region, |uses| uses.arrival(at).is_none_or(M::is_known_done))
    }

    pub fn has_arrived(&self, region: &Region, at: Location) -> bool {
        let is_coming =
            |uses: &PendingUses<M>| uses.arrival(at).is_some_and(|point| !point.is_known_done());
        self.uses.select(region, is_coming).is_empty()
    }

    pub fn read(&mut self, region: &Region, point: &M) {
        self.change(region, |mut uses| {
            uses.readers.add(point);
            uses
        });
    }

    pub fn written(&mut self, region: &Region, point: &M) {
        self.change(region, |_| PendingUses::after(Some(point.clone())));
    }

    /// Bytes come to a copy only once between two writes.
    pub fn migrated(&mut self, region: &Region, to: Location, point: &M) {
        self.change(region, |mut uses| {
            uses.arrivals.push((to, point.clone()));
            uses
        });
    }

    fn change(&mut self, region: &Region, change: impl Fn(PendingUses<M>) -> PendingUses<M>) {
        self.uses.update(region, |uses, is_in| match is_in {
            true => change(uses.unfinished()),
            false => uses.unfinished(),
        });
        if self.uses.run_count() > self.sweep_at {
            // The sweep copies all runs, and can wait until there is memory for that.
            if self.uses.has_room_to_rewrite() {
                self.uses
                    .update(&Region::linear(self.extent.clone()), |uses, _| {
                        uses.unfinished()
                    });
            }
            self.sweep_at = self.uses.run_count() * 2 + SWEEP_SLACK;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::managed::location::ReplicaId;
    use crate::testing::seeded;

    /// Each use is on a timeline of its own. Number 0 is past.
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Step(u64, u64);

    impl TimelinePoint for Step {
        fn timeline(&self) -> u64 {
            self.0
        }

        fn number(&self) -> u64 {
            self.1
        }

        fn is_known_done(&self) -> bool {
            self.1 == 0
        }
    }

    fn timelines(find: impl FnOnce(&mut WaitSet<Step>)) -> Vec<u64> {
        let mut awaited = WaitSet::default();
        find(&mut awaited);
        let mut timelines: Vec<_> = awaited.iter().map(Step::timeline).collect();
        timelines.sort_unstable();
        timelines
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_use_waits_for_exactly_its_conflicts(steps in prop::collection::vec((0..32_u64, 1..12_u64, any::<bool>()), 1..40)) {
            let mut hazards = Hazards::new(0..10_000);
            // For each byte, its last write and the reads since.
            let mut model: Vec<Vec<(u64, bool)>> = vec![Vec::new(); 44];
            for (timeline, (start, size, writes)) in (0..).zip(steps) {
                let range = start..start + size;
                let bytes = &mut model[start as usize..range.end as usize];
                let mut expected: Vec<_> = bytes.iter().flatten().filter(|used| writes || used.1).map(|used| used.0).collect();
                expected.sort_unstable();
                expected.dedup();
                if writes {
                    prop_assert_eq!(timelines(|awaited| hazards.before_write(&Region::linear(range.clone()), awaited)), expected);
                    hazards.written(&Region::linear(range.clone()), &Step(timeline, 1));
                    bytes.iter_mut().for_each(Vec::clear);
                } else {
                    prop_assert_eq!(timelines(|awaited| hazards.before_read(&Region::linear(range.clone()), Location::Host, awaited)), expected);
                    hazards.read(&Region::linear(range.clone()), &Step(timeline, 1));
                }
                bytes.iter_mut().for_each(|uses| uses.push((timeline, writes)));
            }
        }
    }

    #[test]
    fn a_migration_holds_up_writes_and_the_reads_that_share_it() {
        let (mut hazards, device) = (
            Hazards::new(0..10_000),
            Location::Replica(ReplicaId::new(0, &(0..8), 1)),
        );
        hazards.read(&Region::linear(0..8), &Step(1, 1));
        hazards.migrated(&Region::linear(0..8), device, &Step(2, 1));
        assert_eq!(
            timelines(|awaited| hazards.before_read(&Region::linear(4..5), device, awaited)),
            [2]
        );
        assert!(
            timelines(|awaited| hazards.before_read(
                &Region::linear(4..5),
                Location::Host,
                awaited
            ))
            .is_empty()
        );
        assert_eq!(
            timelines(|awaited| hazards.before_write(&Region::linear(4..5), awaited)),
            [1, 2]
        );
    }

    #[test]
    fn finished_uses_do_not_pile_up() {
        let mut hazards = Hazards::new(0..10_000);
        (0..10_000)
            .for_each(|byte| hazards.written(&Region::linear(byte..byte + 1), &Step(byte, 0)));
        assert!(hazards.uses.run_count() <= SWEEP_SLACK + 3);
    }
}
