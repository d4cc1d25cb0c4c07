//! The library's locks. Each has a `Rank`, which debug builds check. They ignore poisoning, since
//! panics are contained and a lock that nobody can take would hang the host.
//!
//! Tests with the `shuttle` feature swap the primitives for ones whose schedules it explores.

mod sharded;

use std::ops::{Deref, DerefMut};
use std::sync::{PoisonError, TryLockError};
use std::time::{Duration, Instant};

#[cfg(all(test, feature = "shuttle"))]
use shuttle::sync as base;
#[cfg(not(all(test, feature = "shuttle")))]
use std::sync as base;

pub use base::atomic;
pub use sharded::ShardedLock;
pub use threads::{JoinHandle, spawn, spin, thread_local};

use crate::invariants::{HeldRank, Rank};

/// A held lock. `G` is the guard of the primitive.
pub struct Guard<G> {
    inner: G,
    rank: HeldRank,
}

/// A held `Mutex`.
pub type MutexGuard<'a, T> = Guard<base::MutexGuard<'a, T>>;
/// An `RwLock` that is held for reading.
pub type ReadGuard<'a, T> = Guard<base::RwLockReadGuard<'a, T>>;
/// An `RwLock` that is held for writing.
pub type WriteGuard<'a, T> = Guard<base::RwLockWriteGuard<'a, T>>;

impl<G> Guard<G> {
    #[inline]
    #[track_caller]
    fn acquire(rank: Rank, wait: impl FnOnce() -> Result<G, PoisonError<G>>) -> Self {
        let rank = HeldRank::check_and_note(rank);
        let inner = wait().unwrap_or_else(PoisonError::into_inner);
        Self { inner, rank }
    }

    #[inline]
    fn attempt(rank: Rank, tried: Result<G, TryLockError<G>>) -> Option<Self> {
        let inner = match tried {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poison)) => poison.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        let rank = HeldRank::note(rank);
        Some(Self { inner, rank })
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    #[inline]
    fn deref(&self) -> &G::Target {
        &self.inner
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    #[inline]
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.inner
    }
}

/// A mutex with a rank.
pub struct Mutex<T>(Rank, base::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(rank: Rank, value: T) -> Self {
        Self(rank, base::Mutex::new(value))
    }

    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        Guard::acquire(self.0, || self.1.lock())
    }

    /// Locks several of one rank. Every caller gives them in one agreed order.
    #[track_caller]
    pub fn lock_all<'a, C: FromIterator<MutexGuard<'a, T>>>(
        all: impl Iterator<Item = &'a Self>,
    ) -> C
    where
        T: 'a,
    {
        let lock = |(index, mutex): (usize, &'a Self)| match index {
            0 => mutex.lock(),
            _ => Guard {
                inner: mutex.1.lock().unwrap_or_else(PoisonError::into_inner),
                rank: HeldRank::note(mutex.0),
            },
        };
        all.enumerate().map(lock).collect()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Guard::attempt(self.0, self.1.try_lock())
    }

    /// Spins for up to `time` to get the lock.
    pub fn try_lock_for(&self, time: Duration) -> Option<MutexGuard<'_, T>> {
        let mut guard = None;
        spin(time, || {
            guard = self.try_lock();
            guard.is_some()
        });
        guard
    }

    /// As `lock`, for a lock that is seldom held for longer than `time`.
    #[track_caller]
    pub fn lock_after_spinning(&self, time: Duration) -> MutexGuard<'_, T> {
        drop(HeldRank::check_and_note(self.0));
        self.try_lock_for(time).unwrap_or_else(|| self.lock())
    }
}

/// A readers-writer lock with a rank. Reading counts as holding it, since a waiting writer blocks
/// new readers.
pub struct RwLock<T>(Rank, base::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(rank: Rank, value: T) -> Self {
        Self(rank, base::RwLock::new(value))
    }

    #[inline]
    #[track_caller]
    pub fn read(&self) -> ReadGuard<'_, T> {
        Guard::acquire(self.0, || self.1.read())
    }

    pub fn try_read(&self) -> Option<ReadGuard<'_, T>> {
        Guard::attempt(self.0, self.1.try_read())
    }

    #[track_caller]
    pub fn write(&self) -> WriteGuard<'_, T> {
        Guard::acquire(self.0, || self.1.write())
    }
}

/// A value that is made once. Other threads wait while it is being made, so that has a rank.
pub struct OnceCell<T>(Rank, once_cell::sync::OnceCell<T>);

impl<T> OnceCell<T> {
    pub const fn new(rank: Rank) -> Self {
        Self(rank, once_cell::sync::OnceCell::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.1.get()
    }

    /// After a failure, the next call tries again.
    #[inline]
    #[track_caller]
    pub fn get_or_try_init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let _rank = HeldRank::check_and_note(self.0);
        self.1.get_or_try_init(make)
    }
}

/// Keeps a value that one thread writes out of the cache lines that others poll.
#[repr(align(128))]
pub struct CacheAligned<T>(pub T);

impl<T> Deref for CacheAligned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A condition variable for a `Mutex`.
#[derive(Default)]
pub struct Condvar(base::Condvar);

impl Condvar {
    pub fn wait<'a, T>(&self, Guard { inner, rank }: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        let inner = self.0.wait(inner).unwrap_or_else(PoisonError::into_inner);
        Guard { inner, rank }
    }

    pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, time: Duration) -> MutexGuard<'a, T> {
        let Guard { inner, rank } = guard;
        let woken = self.0.wait_timeout(inner, time);
        let inner = woken.unwrap_or_else(PoisonError::into_inner).0;
        Guard { inner, rank }
    }

    /// As `wait_for`, where nobody need notify. Shuttle has no timeouts, so there it only yields.
    pub fn nap<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        guard: MutexGuard<'a, T>,
        time: Duration,
    ) -> MutexGuard<'a, T> {
        if cfg!(all(test, feature = "shuttle")) {
            drop(guard);
            threads::yield_now();
            return mutex.lock();
        }
        self.wait_for(guard, time)
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Tries until `attempt` gives something or the deadline has passed, and sleeps in between. Neither
/// a lock nor memory is needed, so it works in a signal handler.
pub fn retry_until<T>(deadline: Instant, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        match attempt() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(200)),
            outcome => return outcome,
        }
    }
}

#[cfg(not(all(test, feature = "shuttle")))]
mod threads {
    use std::time::{Duration, Instant};

    pub use crate::os::thread::{JoinHandle, spawn};
    pub use std::thread::yield_now;
    pub use std::thread_local;

    /// Polls `ready` for up to `time`, which is quicker than being woken.
    pub fn spin(time: Duration, mut ready: impl FnMut() -> bool) -> bool {
        /// After this long, other threads get the CPU between polls.
        const SELFISH: Duration = Duration::from_micros(50);
        let mut start = None;
        while !ready() {
            match start.get_or_insert_with(Instant::now).elapsed() {
                spent if spent >= time => return false,
                spent if spent >= SELFISH => yield_now(),
                _ => std::hint::spin_loop(),
            }
        }
        true
    }
}

#[cfg(all(test, feature = "shuttle"))]
mod threads {
    pub use shuttle::thread::yield_now;
    pub use shuttle::thread_local;

    /// As the real one.
    pub struct JoinHandle(shuttle::thread::JoinHandle<()>);

    impl JoinHandle {
        pub fn join(self) {
            self.0.join().expect("a thread contains its panics");
        }
    }

    pub fn spawn(
        _name: &std::ffi::CStr,
        body: impl FnOnce() + Send + 'static,
    ) -> crate::error::Result<JoinHandle> {
        Ok(JoinHandle(shuttle::thread::spawn(body)))
    }

    pub fn spin(_time: std::time::Duration, mut ready: impl FnMut() -> bool) -> bool {
        ready()
    }
}

#[cfg(all(test, debug_assertions, not(feature = "shuttle")))]
mod tests {
    use super::*;

    #[test]
    fn locks_are_taken_in_order_and_released_in_any() {
        let [pool, stream] = [Rank::Pool, Rank::Enqueue].map(|rank| Mutex::new(rank, ()));
        let (first, second) = (pool.lock(), stream.lock());
        drop(first);
        assert!(pool.try_lock().is_some());
        drop(second);
        drop(pool.lock());
    }

    #[test]
    #[should_panic(expected = "lock order: Pool")]
    fn an_earlier_rank_is_refused() {
        let (pool, map) = (
            Mutex::new(Rank::Pool, ()),
            RwLock::new(Rank::AddressMap, ()),
        );
        let _held = (map.read(), pool.lock());
    }

    #[test]
    #[should_panic(expected = "lock order: Enqueue")]
    fn a_second_lock_of_one_rank_is_refused() {
        let streams = [(); 3].map(|()| Mutex::new(Rank::Enqueue, ()));
        let _held = streams[0].lock();
        drop(streams[1].try_lock());
        drop(streams[2].lock());
    }
}
