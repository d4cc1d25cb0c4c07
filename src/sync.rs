//! Locks that ignore poisoning, since panics are contained and a dead lock would hang the host.
//!
//! Tests with the `shuttle` feature swap the primitives for ones whose schedules it explores.

use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

#[cfg(all(test, feature = "shuttle"))]
use shuttle::sync as base;
#[cfg(not(all(test, feature = "shuttle")))]
use std::sync as base;

pub use base::{MutexGuard, RwLockReadGuard, RwLockWriteGuard, atomic};
pub use threads::{JoinHandle, spawn, spin, thread_local};

#[derive(Default)]
pub struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poison)) => Some(poison.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

#[derive(Default)]
pub struct RwLock<T>(base::RwLock<T>);

impl<T> RwLock<T> {
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Condvar(base::Condvar);

impl Condvar {
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, time: Duration) -> MutexGuard<'a, T> {
        let woken = self.0.wait_timeout(guard, time);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[cfg(not(all(test, feature = "shuttle")))]
mod threads {
    use std::time::{Duration, Instant};

    pub use crate::os::process::spawn;
    pub use std::thread::JoinHandle;
    pub use std::thread_local;

    /// Polls `ready` for up to `time`, which is quicker than being woken.
    pub fn spin(time: Duration, mut ready: impl FnMut() -> bool) -> bool {
        /// After this long, other threads get the CPU between polls.
        const SELFISH: Duration = Duration::from_micros(50);
        let start = Instant::now();
        while !ready() {
            match start.elapsed() {
                spent if spent >= time => return false,
                spent if spent >= SELFISH => std::thread::yield_now(),
                _ => std::hint::spin_loop(),
            }
        }
        true
    }
}

#[cfg(all(test, feature = "shuttle"))]
mod threads {
    pub use shuttle::thread::JoinHandle;
    pub use shuttle::thread_local;

    pub fn spawn(
        _name: &str,
        body: impl FnOnce() + Send + 'static,
    ) -> crate::error::Result<JoinHandle<()>> {
        Ok(shuttle::thread::spawn(body))
    }

    pub fn spin(_time: std::time::Duration, mut ready: impl FnMut() -> bool) -> bool {
        ready()
    }
}
