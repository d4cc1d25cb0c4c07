//! A readers-writer lock for what every call reads and few change. Readers of an `RwLock` all write
//! to one cache line, and so slow each other down.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{CacheAligned, Guard, base, thread_local};
use crate::invariants::{HeldRank, Rank};

/// Shuttle would spend its schedules on the order of the shards.
const SHARDS: usize = if cfg!(all(test, feature = "shuttle")) {
    1
} else {
    16
};

/// A reader locks the shard of its thread, and a writer all shards.
pub struct ShardedLock<T> {
    rank: Rank,
    shards: [CacheAligned<base::RwLock<()>>; SHARDS],
    value: UnsafeCell<T>,
}

// SAFETY: as for `RwLock`. The value is reached only through the guards.
unsafe impl<T: Send + Sync> Sync for ShardedLock<T> {}

/// The value of a `ShardedLock`, with one shard or all.
struct WithShards<'a, T, S> {
    value: &'a UnsafeCell<T>,
    _shards: S,
}

impl<T, S> Deref for WithShards<'_, T, S> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: another writer would need every shard, and this holds one at least.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for WithShards<'_, T, [base::RwLockWriteGuard<'_, ()>; SHARDS]> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: any other reader or writer would need a shard, and this holds them all.
        unsafe { &mut *self.value.get() }
    }
}

#[inline]
fn own_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static SHARD: Cell<usize> = const { Cell::new(usize::MAX) };
    }
    SHARD.with(|shard| {
        if shard.get() == usize::MAX {
            shard.set(THREADS.fetch_add(1, Relaxed));
        }
        shard.get().rem_euclid(SHARDS)
    })
}

impl<T> ShardedLock<T> {
    pub fn new(rank: Rank, value: T) -> Self {
        Self {
            rank,
            shards: std::array::from_fn(|_| CacheAligned(base::RwLock::new(()))),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    #[track_caller]
    pub fn read(&self) -> impl Deref<Target = T> {
        let rank = HeldRank::check_and_note(self.rank);
        let shard = self.shards[own_shard()].read();
        let inner = WithShards {
            value: &self.value,
            _shards: shard.unwrap_or_else(PoisonError::into_inner),
        };
        Guard { inner, rank }
    }

    #[track_caller]
    pub fn write(&self) -> impl DerefMut<Target = T> {
        let (rank, shards) = (HeldRank::check_and_note(self.rank), self.shards.each_ref());
        let inner = WithShards {
            value: &self.value,
            _shards: shards.map(|shard| shard.write().unwrap_or_else(PoisonError::into_inner)),
        };
        Guard { inner, rank }
    }
}
