//! One step of making room: choosing the pending frees and the replicas that a request needs, and
//! waiting for those.

use super::{Fence, Heap};
use crate::error::Result;
use crate::memory::{AllocationRequest, Block, MemoryClass, MemoryKind, Shortfall};
use crate::os;
use crate::reserve;
use crate::stream::{CallbackCheck, WaitSet};

/// How many of a stream's pending frees are looked at first.
const FIRST_LOOK: usize = 4;

/// Pending frees that this thread can wait for, and whether there are others.
pub(super) struct PendingFrees {
    blocks: Vec<Block>,
    /// By block.
    fences: Vec<Fence>,
    /// The number of the first epoch that is not done, and the work of each from there on.
    epochs: (u64, Vec<WaitSet>),
    pub has_held: bool,
}

/// A request that a device has refused, and what is being done about it. Managed memory fills this
/// in: it offers replicas, and evicts those that are chosen.
pub struct Shortage<'a> {
    heap: &'a Heap,
    /// The pool that replicas come from.
    class: MemoryClass,
    lack: Shortfall,
    frees: PendingFrees,
    /// Which of `frees` are needed, once a choice has been made.
    awaited: Option<Vec<usize>>,
    /// No other call can take these before this one has had its try.
    evicted: Vec<(Block, WaitSet)>,
    /// Whether a callback holds up work that might have made room.
    pub is_held: bool,
}

impl PendingFrees {
    /// The frees of a stream mostly pass in order, so unless it is `thorough`, it looks little
    /// further than the first that is held.
    pub fn collect(heap: &Heap, thorough: bool, includes: impl Fn(MemoryClass) -> bool) -> Self {
        let (mut check, mut epochs) = (CallbackCheck::default(), None);
        let mut can_await = |fence: &Fence| match fence {
            Fence::Work(work) => check.can_await(work),
            Fence::Epoch(number) => {
                let (first, work) =
                    epochs.get_or_insert_with(|| heap.streams.epochs.awaitable(&mut check));
                *number < *first + work.len() as u64
            }
        };
        /// With a margin for the lists that it passes through.
        const BYTES_PER_FREE: usize = 4 * size_of::<(Block, Fence)>();
        let (mut all, mut has_held) = (Vec::new(), false);
        for pool in heap.pools.iter().filter(|pool| includes(pool.class)) {
            let streams: Vec<_> = pool.blocks.lock().freeing_streams().collect();
            for stream in streams {
                let mut most = if thorough { usize::MAX } else { FIRST_LOOK };
                loop {
                    // The check waits for streams' locks, which it must not do under the pool's.
                    let blocks = pool.blocks.lock();
                    // Without memory to list them in, it does as if these frees could not be
                    // awaited.
                    let count = all.len() + blocks.pending_on(stream).take(most).count();
                    if reserve::check_room(count * BYTES_PER_FREE, "").is_err() {
                        break;
                    }
                    let frees = blocks.pending_on(stream).take(most);
                    let mut frees: Vec<_> =
                        frees.map(|(block, fence)| (block, fence.clone())).collect();
                    drop(blocks);
                    let seen = frees.len();
                    frees.retain(|(_, fence)| can_await(fence));
                    if frees.len() < most {
                        has_held |= frees.len() < seen;
                        break all.extend(frees);
                    }
                    most *= 4;
                }
            }
        }
        let (blocks, fences) = all.into_iter().unzip();
        Self {
            blocks,
            fences,
            epochs: epochs.unwrap_or_default(),
            has_held,
        }
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn wait(&self, indices: impl IntoIterator<Item = usize>) -> Result<()> {
        let ((first, work), mut epochs) = (&self.epochs, 0);
        for index in indices {
            match &self.fences[index] {
                Fence::Work(work) => work.wait()?,
                Fence::Epoch(number) => epochs = epochs.max((number + 1).saturating_sub(*first)),
            }
        }
        work[..epochs as usize].iter().try_for_each(WaitSet::wait)
    }
}

impl<'a> Shortage<'a> {
    pub(super) fn new(heap: &'a Heap, request: &AllocationRequest) -> Self {
        let (device, factory) = (request.class.device, &heap.resources.factory);
        let class = MemoryClass::plain(device, MemoryKind::Device);
        let (size, budget) = (
            request.size.next_multiple_of(os::page_size()),
            &factory.budgets[device],
        );
        // Asking the driver takes time, and a limit that the caller has set is nearly always lower.
        let is_limited = budget.limit < factory.devices[device].adapter.memory.device_size();
        let spare = match budget.spare() {
            spare if is_limited && spare < size => spare,
            _ => heap.spare(device),
        };
        let frees = PendingFrees::collect(heap, false, |other| other == class);
        Self {
            heap,
            class,
            lack: Shortfall {
                // The driver may refuse what it seems to have, and then any chunk may help.
                bytes: size.saturating_sub(spare).max(1),
                piece: (request.class == class).then_some((request.size, request.alignment)),
            },
            is_held: frees.has_held,
            frees,
            awaited: None,
            evicted: Vec::new(),
        }
    }

    pub fn device(&self) -> usize {
        self.class.device
    }

    /// If the pending frees and the first few of these replicas would make room, it gives the
    /// indices of the replicas that must go.
    pub fn choose(&mut self, replicas: &[Block]) -> Option<Vec<usize>> {
        let (candidates, frees) = ([&self.frees.blocks, replicas].concat(), self.frees.len());
        let pool = self.heap.pools[self.class.index()].blocks.lock();
        let chosen = pool.blocks_to_free(&candidates, self.lack)?.into_iter();
        let (awaited, victims): (_, Vec<_>) = chosen.partition(|&index| index < frees);
        self.awaited = Some(awaited);
        Some(victims.into_iter().map(|index| index - frees).collect())
    }

    /// Takes the block of a replica that has been evicted, and the work that still uses it.
    pub fn add_evicted(&mut self, block: Block, users: WaitSet) {
        self.evicted.push((block, users));
    }

    /// Waits for what was chosen, and tells whether there was a choice.
    pub(super) fn wait(&self) -> Result<bool> {
        self.frees.wait(self.awaited.iter().flatten().copied())?;
        self.evicted
            .iter()
            .try_for_each(|(_, users)| users.wait())?;
        Ok(self.awaited.is_some())
    }
}

impl Drop for Shortage<'_> {
    fn drop(&mut self) {
        for (block, users) in self.evicted.drain(..) {
            self.heap.put(self.class, block, Fence::Work(users), None);
        }
    }
}
