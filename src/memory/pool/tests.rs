use std::cell::Cell;
use std::rc::Rc;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

type Flag = Rc<Cell<bool>>;

impl Fence for Flag {
    fn is_done(&self) -> bool {
        self.get()
    }
}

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
        Self {
            pool: Pool::new(4096, MAX_SLAB),
            next_start: 1 << 32,
            live: Vec::new(),
            freed: Vec::new(),
            peak_reserved: 0,
        }
    }

    fn allocate(&mut self, size: u64, alignment: u64, stream: u64) {
        self.pool.reclaim(false);
        let reused = self
            .pool
            .take_pending(stream, size, alignment, PendingSearch::All);
        let block = reused
            .or_else(|| self.pool.take(size, alignment))
            .unwrap_or_else(|| {
                let plan = self.pool.plan(size, alignment);
                self.pool.release_for(plan, size);
                // No better aligned than it has to be.
                let start = self.next_start.next_multiple_of(2 * plan.alignment) + plan.alignment;
                self.next_start = start + plan.size;
                self.pool
                    .grow(plan, start, size, alignment, |_| (start, plan.size))
            });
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
        model.pool.reclaim(true);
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
    assert_eq!(more + 1, TIERS[0].1 / 256);
}
