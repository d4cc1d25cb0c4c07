//! Getting memory when it is short: trying, making room, and trying again.
//!
//! Calls make room side by side. One that loses its room to others, or is about to be refused,
//! takes an *exclusive turn*: other calls then get no memory of that device until it is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Heap;
use super::shortage::{PendingFrees, Shortage};
use crate::error::{Error, Result, out_of_memory};
use crate::invariants::Rank;
use crate::memory::{AllocationRequest, Block, Chunk, MemoryClass};
use crate::stream::{forbid_in_callback, is_in_callback};
use crate::sync::{ReadGuard, RwLock, WriteGuard};

/// How often a call lets others take the room that it has made.
const MAX_SETBACKS: u32 = 2;
/// Callbacks take no turns, and could otherwise keep a request waiting for their frees for ever.
const MAX_FREE_WAITS: u32 = 64;

/// Evicts the replicas that a `Shortage` chooses. Managed memory lies above the heap, so callers
/// pass this in.
pub type Evict<'a> = &'a dyn Fn(&mut Shortage) -> Result<()>;

/// The turns of the calls that lack one device's memory, or the host's.
#[repr(align(128))]
pub(super) struct Turns {
    lock: RwLock<()>,
    /// How many calls have an exclusive turn, or wait for one.
    exclusive: AtomicU32,
}

/// The turn that a call has.
enum Turn<'a> {
    None,
    Shared { _guard: ReadGuard<'a, ()> },
    Exclusive { _guard: WriteGuard<'a, ()> },
}

/// One call's attempts to get memory. The caller holds no lock while it makes them.
pub struct AllocationRetry<'a> {
    heap: &'a Heap,
    turns: &'a Turns,
    turn: Turn<'a>,
    setbacks: u32,
    /// Whether a callback was in the way of the last request that was refused.
    pub was_held: bool,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            lock: RwLock::new(Rank::MakingRoom, ()),
            exclusive: AtomicU32::new(0),
        }
    }
}

impl Turns {
    /// Whether a request that could be served at once must wait for its turn.
    #[inline]
    pub fn are_exclusive(&self) -> bool {
        self.exclusive.load(Relaxed) > 0
    }
}

impl<'a> AllocationRetry<'a> {
    /// For requests that take the same memory as this class.
    pub fn new(heap: &'a Heap, class: MemoryClass) -> Self {
        Self {
            heap,
            turns: heap.turns_for(class),
            turn: Turn::None,
            setbacks: 0,
            was_held: false,
        }
    }

    /// Takes a block, waiting for frees and evicting if need be. `stream` is as for
    /// `Heap::allocate`. If the caller `has_fallback`, it gives up as soon as it sees no sure way.
    pub fn take(
        &mut self,
        request: &AllocationRequest,
        stream: Option<u64>,
        has_fallback: bool,
        evict: Evict,
    ) -> Result<(Arc<Chunk>, Block)> {
        let (heap, class) = (self.heap, request.class);
        if matches!(self.turn, Turn::None) && !is_in_callback() {
            let _guard = self.turns.lock.read();
            self.turn = Turn::Shared { _guard };
        }
        self.was_held = false;
        let is_hopeless = class.needs_device_memory() && request.size > heap.limit(class.device);
        let (mut has_made_room, mut free_waits, mut was_stuck) = (false, 0, false);
        loop {
            let taken = heap.try_take(request, stream, |chunk, block| (chunk.clone(), block));
            let error = match taken {
                Err(error) if error.is_out_of_memory() && !is_hopeless => error,
                taken => return taken,
            };
            heap.resources.check()?;
            // Where live allocations leave too little, a turn would hold up other calls in vain.
            if class.needs_device_memory()
                && request.size > heap.room_beside_allocations(class.device)
            {
                free_waits += 1;
                if has_fallback || free_waits > 1 || !self.await_frees(class)? {
                    return Err(error);
                }
                continue;
            }
            if std::mem::take(&mut has_made_room) && self.note_setback() {
                continue;
            }
            if class.needs_device_memory() {
                let mut shortage = Shortage::new(heap, request);
                evict(&mut shortage)?;
                (has_made_room, self.was_held) = (shortage.wait()?, shortage.is_held);
            }
            if has_made_room {
                was_stuck = false;
                continue;
            }
            if has_fallback {
                return Err(error);
            }
            free_waits += 1;
            has_made_room = free_waits <= MAX_FREE_WAITS && self.await_frees(class)?;
            // It takes two fruitless steps in a row to stop: during the first, another thread may
            // have completed a free that neither the attempt nor the step has seen.
            if has_made_room || self.take_exclusive_turn() {
                was_stuck = false;
            } else if std::mem::replace(&mut was_stuck, true) {
                return Err(self.refusal(error));
            }
        }
    }

    /// Notes that other calls have taken what this one had made room for. It tells whether this
    /// one has waited for an exclusive turn.
    pub fn note_setback(&mut self) -> bool {
        self.setbacks += 1;
        self.setbacks >= MAX_SETBACKS && self.take_exclusive_turn()
    }

    /// Gives false if it has one already, or must not wait for one.
    fn take_exclusive_turn(&mut self) -> bool {
        if matches!(self.turn, Turn::Exclusive { .. }) || is_in_callback() {
            return false;
        }
        self.turns.exclusive.fetch_add(1, Relaxed);
        self.turn = Turn::None;
        let _guard = self.turns.lock.write();
        self.turn = Turn::Exclusive { _guard };
        true
    }

    /// Waits for all pending frees that might help, as far as no callback holds them up. It tells
    /// whether there were any.
    fn await_frees(&mut self, class: MemoryClass) -> Result<bool> {
        let helps =
            |other: MemoryClass| !class.needs_device_memory() || other.charges(class.device);
        let frees = PendingFrees::collect(self.heap, true, helps);
        self.was_held |= frees.has_held;
        frees.wait(0..frees.len()).map(|()| frees.len() > 0)
    }

    fn refusal(&self, error: Error) -> Error {
        if !self.was_held {
            return error;
        }
        let would_block = forbid_in_callback("making room for this memory").err();
        would_block.unwrap_or_else(|| {
            out_of_memory!("{error}, and a callback holds up the work that would free some")
        })
    }
}

impl Drop for AllocationRetry<'_> {
    fn drop(&mut self) {
        if matches!(self.turn, Turn::Exclusive { .. }) {
            self.turns.exclusive.fetch_sub(1, Relaxed);
        }
    }
}
