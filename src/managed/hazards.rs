//! The unfinished uses of each byte, and so what a new use has to wait for. Pure.

#![forbid(unsafe_code)]

use std::ops::Range;

use rangemap::RangeMap;
use smallvec::SmallVec;

use super::clip;
use super::validity::Location;
use crate::stream::{TimelinePoint, WaitSet};

/// Finished uses are swept out when the map has grown to twice its size and this much.
const SWEEP_SLACK: usize = 64;

/// For each offset of an allocation, the uses that may not be done. `M` is a point in a stream.
pub struct Hazards<M> {
    uses: RangeMap<u64, PendingUses<M>>,
    /// The number of entries at which finished uses are next swept out.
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
    pub fn new() -> Self {
        Self {
            uses: RangeMap::new(),
            sweep_at: SWEEP_SLACK,
        }
    }

    /// Adds what a read of a location's copy must wait for: the last write, and the migration that
    /// brings the bytes there. A migration counts as such a read of its source.
    pub fn before_read(&self, range: &Range<u64>, at: Location, awaited: &mut WaitSet<M>) {
        for (_, uses) in self.uses.overlapping(range) {
            uses.writer
                .iter()
                .chain(uses.arrival(at))
                .for_each(|point| awaited.add(point));
        }
    }

    pub fn before_write(&self, range: &Range<u64>, awaited: &mut WaitSet<M>) {
        for (_, uses) in self.uses.overlapping(range) {
            uses.all().for_each(|point| awaited.add(point));
        }
    }

    /// Whether no migration of the range to a location is still on its way.
    pub fn has_arrived(&self, range: &Range<u64>, at: Location) -> bool {
        self.uses
            .overlapping(range)
            .all(|(_, uses)| uses.arrival(at).is_none_or(M::is_known_done))
    }

    pub fn read(&mut self, range: &Range<u64>, point: &M) {
        self.change(range, |uses| uses.readers.add(point));
    }

    pub fn written(&mut self, range: &Range<u64>, point: &M) {
        self.uses
            .insert(range.clone(), PendingUses::after(Some(point.clone())));
        self.sweep();
    }

    pub fn migrated(&mut self, range: &Range<u64>, to: Location, point: &M) {
        self.change(range, |uses| {
            // The replica was evicted since the earlier migration. That may still be reading its
            // source, so a later write must go on waiting for it.
            if let Some(at) = uses.arrivals.iter().position(|(earlier, _)| *earlier == to) {
                uses.readers.add(&uses.arrivals.swap_remove(at).1);
            }
            uses.arrivals.push((to, point.clone()));
        });
    }

    fn change(&mut self, range: &Range<u64>, change: impl Fn(&mut PendingUses<M>)) {
        let used = self
            .uses
            .overlapping(range)
            .map(|(part, uses)| (clip(part, range), uses.clone()));
        let unused = self
            .uses
            .gaps(range)
            .map(|gap| (gap, PendingUses::after(None)));
        for (part, mut uses) in used.chain(unused).collect::<SmallVec<[_; 2]>>() {
            change(&mut uses);
            self.uses.insert(part, uses);
        }
        self.sweep();
    }

    fn sweep(&mut self) {
        if self.uses.len() > self.sweep_at {
            let all = std::mem::take(&mut self.uses).into_iter();
            self.uses = all
                .filter(|(_, uses)| !uses.all().all(M::is_known_done))
                .collect();
            self.sweep_at = self.uses.len() * 2 + SWEEP_SLACK;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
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
            let mut hazards = Hazards::new();
            // For each byte, its last write and the reads since.
            let mut model: Vec<Vec<(u64, bool)>> = vec![Vec::new(); 44];
            for (timeline, (start, size, writes)) in (0..).zip(steps) {
                let range = start..start + size;
                let bytes = &mut model[start as usize..range.end as usize];
                let mut expected: Vec<_> = bytes.iter().flatten().filter(|used| writes || used.1).map(|used| used.0).collect();
                expected.sort_unstable();
                expected.dedup();
                if writes {
                    prop_assert_eq!(timelines(|awaited| hazards.before_write(&range, awaited)), expected);
                    hazards.written(&range, &Step(timeline, 1));
                    bytes.iter_mut().for_each(Vec::clear);
                } else {
                    prop_assert_eq!(timelines(|awaited| hazards.before_read(&range, Location::Host, awaited)), expected);
                    hazards.read(&range, &Step(timeline, 1));
                }
                bytes.iter_mut().for_each(|uses| uses.push((timeline, writes)));
            }
        }
    }

    #[test]
    fn a_migration_holds_up_writes_and_the_reads_that_share_it() {
        let (mut hazards, device) = (Hazards::new(), Location::Device(0));
        hazards.migrated(&(0..8), device, &Step(1, 1));
        hazards.migrated(&(0..8), device, &Step(2, 1));
        assert_eq!(
            timelines(|awaited| hazards.before_read(&(4..5), device, awaited)),
            [2]
        );
        assert!(
            timelines(|awaited| hazards.before_read(&(4..5), Location::Host, awaited)).is_empty()
        );
        assert_eq!(
            timelines(|awaited| hazards.before_write(&(4..5), awaited)),
            [1, 2]
        );
    }

    #[test]
    fn finished_uses_do_not_pile_up() {
        let mut hazards = Hazards::new();
        (0..10_000).for_each(|byte| hazards.written(&(byte..byte + 1), &Step(byte, 0)));
        assert!(hazards.uses.len() <= SWEEP_SLACK);
    }
}
