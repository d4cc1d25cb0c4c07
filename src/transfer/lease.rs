//! Bounded pools of what running work borrows: command batches and bounce buffers.
//!
//! Enqueueing work makes sure that the pool has at least one item, which all work shares. Running
//! the work may then have to wait for an item, but cannot fail for memory.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::health::Health;
use crate::invariants::Rank;
use crate::sync::{Condvar, Mutex};
use crate::vulkan::SyncPoint;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Lends items, and makes more on demand up to a limit.
pub struct LeasePool<T> {
    limit: usize,
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    health: Arc<Health>,
    state: Mutex<LeasePoolState<T>>,
    returned: Condvar,
    reservation: LeaseReservation,
}

/// What a `LeasePool`'s lock guards.
struct LeasePoolState<T> {
    /// Oldest first, each with the device's work that may still use it.
    returned: VecDeque<(T, Option<SyncPoint>)>,
    made: usize,
    being_made: usize,
}

/// While one exists, its pool keeps at least one item.
#[derive(Clone, Default)]
pub struct LeaseReservation(Arc<()>);

/// A borrowed item, returned on drop.
pub struct Lease<T> {
    pool: Arc<LeasePool<T>>,
    item: Option<T>,
    /// Nobody gets the item before this is done.
    pub sync_point: Option<SyncPoint>,
}

impl<T> LeasePool<T> {
    pub fn new(
        limit: usize,
        health: Arc<Health>,
        make: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            limit,
            make: Box::new(make),
            health,
            state: Mutex::new(
                Rank::LeasePool,
                LeasePoolState {
                    returned: VecDeque::new(),
                    made: 0,
                    being_made: 0,
                },
            ),
            returned: Condvar::default(),
            reservation: LeaseReservation::default(),
        })
    }

    pub fn count(&self) -> u64 {
        self.state.lock().made as u64
    }

    /// Makes sure that the pool has an item, for as long as the result is kept.
    pub fn reserve(&self) -> Result<LeaseReservation> {
        let mut state = self.state.lock();
        if state.made == 0 {
            state.returned.push_back(((self.make)()?, None));
            state.made = 1;
        }
        Ok(self.reservation.clone())
    }

    /// An idle item, or a new one if the limit and the driver allow.
    pub fn try_take(self: &Arc<Self>) -> Option<Lease<T>> {
        let mut state = self.state.lock();
        let item = match state.take_free() {
            Some(item) => item,
            None if state.made + state.being_made >= self.limit => return None,
            None => {
                state.being_made += 1;
                drop(state);
                let made = (self.make)();
                let mut state = self.state.lock();
                state.being_made -= 1;
                state.made += usize::from(made.is_ok());
                made.ok()?
            }
        };
        Some(Lease {
            pool: self.clone(),
            item: Some(item),
            sync_point: None,
        })
    }

    /// Waits for an item. The caller has a reservation, and holds no other lease of this pool.
    pub fn take(self: &Arc<Self>) -> Result<Lease<T>> {
        loop {
            self.health.check_not_lost()?;
            if let Some(lease) = self.try_take() {
                return Ok(lease);
            }
            let state = self.state.lock();
            match state
                .returned
                .front()
                .map(|(_, sync_point)| sync_point.clone())
            {
                Some(sync_point) => {
                    drop(state);
                    sync_point.map_or(Ok(true), |sync_point| sync_point.wait_for(POLL_INTERVAL))?;
                }
                None => drop(self.returned.wait_for(state, POLL_INTERVAL)),
            }
        }
    }

    /// Releases the items that nothing uses, but for one if there is a reservation.
    pub fn trim(&self) {
        // Work that has set its flag is done to Vulkan only after a signal, which a wait asks for.
        let latest = self
            .state
            .lock()
            .returned
            .back()
            .and_then(|(_, sync_point)| sync_point.clone());
        drop(latest.map(|sync_point| sync_point.wait_for(POLL_INTERVAL)));
        let mut state = self.state.lock();
        let keep = usize::from(Arc::strong_count(&self.reservation.0) > 1);
        while state.made > keep && state.take_free().is_some() {
            state.made -= 1;
        }
    }
}

impl<T> LeasePoolState<T> {
    /// The idle item that was used last, since it is likeliest to be in the caches and the TLB.
    fn take_free(&mut self) -> Option<T> {
        let find = |is_done: fn(&SyncPoint) -> bool| {
            self.returned
                .iter()
                .rposition(|(_, sync_point)| sync_point.as_ref().is_none_or(is_done))
        };
        let at = find(SyncPoint::is_known_done).or_else(|| find(SyncPoint::is_done))?;
        self.returned.remove(at).map(|(item, _)| item)
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item
            .as_ref()
            .expect("a lease has its item until it is dropped")
    }
}

impl<T> DerefMut for Lease<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.item
            .as_mut()
            .expect("a lease has its item until it is dropped")
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let returned = self.item.take().map(|item| (item, self.sync_point.take()));
        self.pool.state.lock().returned.extend(returned);
        self.pool.returned.notify_one();
    }
}
