use std::cell::Cell;
use std::rc::Rc;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

type Flag = Rc<Cell<bool>>;

const MIB: u64 = 1 << 20;

/// A pool whose chunks are their ranges, with a list of what is in use beside it.
struct Model {
    pool: Pool<(u64, u64), Flag>,
    next_start: u64,
    live: Vec<Block>,
    freed: Vec<(Block, Flag, Option<u64>)>,
    peak_reserved: u64,
}

impl Model {
    fn new() -> Self {
        Self::with_limit(1 << 50)
    }

    fn with_limit(limit: u64) -> Self {
        Self {
            pool: Pool::new(4096, limit, MAX_SLAB),
            next_start: 1 << 32,
            live: Vec::new(),
            freed: Vec::new(),
            peak_reserved: 0,
        }
    }

    /// Gets a block as the heap does.
    fn take(&mut self, size: u64, alignment: u64, stream: u64) -> Option<Block> {
        let pool = &mut self.pool;
        pool.reclaim(false, |fence| fence.get());
        let reused = pool.take_pending(stream, size, alignment, PendingSearch::All);
        if let Some(block) = reused.or_else(|| pool.take(size, alignment)) {
            return Some(block);
        }
        let mut plan = pool.plan(size, alignment, u64::MAX);
        pool.release(pool.affordable_cache(plan, size));
        if pool.reserved + plan.size > pool.limit {
            pool.release(0);
            plan = pool.plan(size, alignment, (pool.limit - pool.reserved) / 2);
        }
        if pool.reserved + plan.size > pool.limit {
            return pool.take_anywhere(size, alignment);
        }
        // No better aligned than it has to be.
        let start = self.next_start.next_multiple_of(2 * plan.alignment) + plan.alignment;
        self.next_start = start + plan.size;
        Some(pool.grow(plan, start, size, |_| (start, plan.size)))
    }

    fn fill(&mut self, size: u64, alignment: u64) -> Vec<Block> {
        std::iter::from_fn(|| self.take(size, alignment, 0)).collect()
    }

    fn allocate(&mut self, size: u64, alignment: u64, stream: u64) {
        let block = self.take(size, alignment, stream).unwrap();
        let (start, length) = *self.pool.chunk(&block);
        assert!(block.pointer >= start && block.pointer + size <= start + length);
        assert_eq!((block.pointer % alignment, block.size), (0, size));

        let overlaps = |other: &Block| {
            other.pointer < block.pointer + size && block.pointer < other.pointer + other.size
        };
        assert!(!self.live.iter().any(overlaps), "{block:?} is in use");
        for (_, fence, frees) in self.freed.extract_if(.., |freed| overlaps(&freed.0)) {
            assert!(
                fence.get() || frees == Some(stream),
                "{block:?} is reused too early"
            );
        }
        self.live.push(block);
        self.peak_reserved = self.peak_reserved.max(self.pool.reserved);
    }

    fn free(&mut self, which: usize, frees: Option<Option<u64>>) {
        if self.live.is_empty() {
            return;
        }
        let block = self.live.swap_remove(which % self.live.len());
        let Some(frees) = frees else {
            return self.pool.put(block);
        };
        let fence = Flag::default();
        self.pool.put_after(block, fence.clone(), frees);
        self.freed.push((block, fence, frees));
    }
}

fn size_up_to(bits: u32) -> impl Strategy<Value = u64> {
    (0..bits).prop_flat_map(|bits| 1_u64 << bits..2 << bits)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn blocks_never_overlap_what_may_be_in_use(
        steps in prop::collection::vec((0..6, size_up_to(26), 8..22_u32, 0..2_u64), 1..120)
    ) {
        let mut model = Model::new();
        for (action, size, alignment_bits, stream) in steps {
            match action {
                0 => model.allocate(size, 1 << alignment_bits, stream),
                1 => model.allocate(model.freed.last().map_or(size, |freed| freed.0.size), 256, stream),
                2 => model.free(size as usize, None),
                3 => model.free(size as usize, Some(None)),
                4 => model.free(size as usize, Some(Some(stream))),
                _ => model.freed.iter().step_by(2).for_each(|freed| freed.1.set(true)),
            }
        }
        model.freed.iter().for_each(|freed| freed.1.set(true));
        model.live.drain(..).for_each(|block| model.pool.put(block));
        model.pool.reclaim(true, |fence| fence.get());
        model.pool.release(0);
        prop_assert_eq!((model.pool.reserved, model.pool.cached, model.pool.live), (0, 0, 0));
    }

    #[test]
    fn large_blocks_reserve_little_more_than_their_peak(
        steps in prop::collection::vec((any::<bool>(), 17_u64 << 20..1 << 30), 1..200)
    ) {
        let mut model = Model::new();
        for (allocates, size) in steps {
            match allocates {
                true => model.allocate(size, 256, 0),
                false => model.free(size as usize, None),
            }
        }
        prop_assert!(model.peak_reserved <= with_slack(model.pool.peak) + MAX_SLAB);
    }

    #[test]
    fn equal_blocks_fill_nine_tenths_of_a_limit(size in size_up_to(27), earlier in size_up_to(27), count in 20..3000_u64, history in 1..100, is_pending: bool) {
        let size = size.next_multiple_of(256);
        let limit = (count * size).max(8 * MIB);
        let mut model = Model::with_limit(limit);
        let earlier = if is_pending { size + size * 6 / 25 } else { earlier };
        let cached = (0..history).map_while(|_| model.take(earlier, 256, 0)).collect::<Vec<_>>();
        let fence = Flag::new(Cell::new(!is_pending));
        cached.into_iter().for_each(|block| model.pool.put_after(block, fence.clone(), Some(0)));
        let early = model.fill(size, 256).len();
        fence.set(true);
        prop_assert!((early + model.fill(size, 256).len()) as u64 * size >= limit / 10 * 9);
    }

    #[test]
    fn a_dry_run_names_frees_that_suffice_and_fails_only_if_all_would(
        sizes in prop::collection::vec((size_up_to(22), 0..4), 60), wanted in size_up_to(25)
    ) {
        let mut model = Model::with_limit(32 * MIB);
        let mut candidates = Vec::new();
        for (size, kind) in sizes {
            candidates.extend(model.take(size, 256, 0).filter(|_| kind > 0));
        }
        let _rest = model.fill(wanted, 256);
        let bytes = model.pool.reserved + wanted.next_multiple_of(4096) - 32 * MIB;
        let chosen = model.pool.blocks_to_free(&candidates, Shortfall { bytes, piece: Some((wanted, 256)) });
        let all = (0..candidates.len()).collect();
        chosen.as_ref().unwrap_or(&all).iter().for_each(|&index| model.pool.put(candidates[index]));
        prop_assert_eq!(model.take(wanted, 256, 0).is_some(), chosen.is_some());
    }
}

#[test]
fn sizes_that_come_round_again_need_no_more_chunks() {
    for (sizes, alignment) in [
        (&[12 * MIB + MIB / 2][..], 2 * MIB),
        (&[5 * MIB + 1], MIB),
        (&[3 * MIB + 1, 5 * MIB + 1, 7 * MIB], 256),
        (&[70_000, 300_000, 900_000, MIB + 1, 6 * MIB], 256),
    ] {
        let mut model = Model::with_limit(512 * MIB);
        model.allocate(160 * MIB, 256, 0);
        let mut round = || {
            for &size in sizes {
                let blocks = [(); 5].map(|()| model.take(size, alignment, 0).unwrap());
                blocks.into_iter().for_each(|block| model.pool.put(block));
            }
            model.next_start
        };
        let settled = (0..5).map(|_| round()).last();
        assert_eq!((0..20).map(|_| round()).last(), settled, "{sizes:?}");
    }
}

#[test]
fn a_pending_free_serves_its_stream_once() {
    let mut model = Model::new();
    model.allocate(1000, 256, 0);
    let freed = model.live[0];
    model.free(0, Some(Some(0)));
    let mut take = || model.pool.take_pending(0, 1000, 256, PendingSearch::Recent);
    assert_eq!([take(), take()], [Some(freed), None]);
}

#[test]
fn a_slab_can_be_filled_with_its_smallest_blocks() {
    let mut model = Model::new();
    model.allocate(1, 256, 0);
    let more = std::iter::from_fn(|| model.pool.take(1, 256)).count() as u64;
    assert_eq!(more + 1, TIERS[0].slab.start / 256);
}

#[test]
fn a_full_pool_gives_any_size_the_room_in_other_sizes_slabs() {
    for (first, second) in [
        (65536, 65537),
        (65536, 3 * MIB),
        (MIB / 2, 4096),
        (3 * MIB, 8192),
    ] {
        let mut model = Model::with_limit(256 * MIB);
        let mut kept = BTreeSet::new();
        for block in model.fill(first, 256) {
            if !kept.insert(block.chunk) {
                model.pool.put(block);
            }
        }
        let got = model.fill(second, 256).len() as u64 * second;
        assert!(got > 160 * MIB, "{got} bytes of {second} after {first}");
    }
}

#[test]
fn a_dry_run_passes_over_blocks_that_would_not_help() {
    let mut model = Model::with_limit(64 * MIB);
    let [_fixed, beside, large] =
        [256, 256, 40 * MIB].map(|size| model.take(size, 256, 0).unwrap());
    let lack = Shortfall {
        bytes: MIB,
        piece: Some((30 * MIB, 256)),
    };
    assert_eq!(
        model.pool.blocks_to_free(&[beside, large], lack),
        Some(vec![1])
    );
    assert_eq!(model.pool.blocks_to_free(&[beside], lack), None);
}
