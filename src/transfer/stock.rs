//! A bounded stock of things that queued work borrows: frames and bounce buffers.
//!
//! One is made when work is enqueued, so running it can only have to wait, never fail for memory.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::health::Health;
use crate::sync::{Condvar, Mutex};
use crate::vulkan::Ticket;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct Stock<T> {
    limit: usize,
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    health: Arc<Health>,
    shelf: Mutex<Shelf<T>>,
    returned: Condvar,
    claim: Claim,
}

struct Shelf<T> {
    /// Oldest first, each with the device's work that may still use it.
    returned: VecDeque<(T, Option<Ticket>)>,
    made: usize,
    in_the_making: usize,
}

/// While one exists, its stock keeps an item.
#[derive(Clone, Default)]
pub struct Claim(Arc<()>);

/// A borrowed item, returned on drop.
pub struct Lease<T> {
    stock: Arc<Stock<T>>,
    item: Option<T>,
    /// Nobody gets the item before this is done.
    pub ticket: Option<Ticket>,
}

impl<T> Stock<T> {
    pub fn new(
        limit: usize,
        health: Arc<Health>,
        make: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            limit,
            make: Box::new(make),
            health,
            shelf: Mutex::new(Shelf {
                returned: VecDeque::new(),
                made: 0,
                in_the_making: 0,
            }),
            returned: Condvar::default(),
            claim: Claim::default(),
        })
    }

    pub fn count(&self) -> u64 {
        self.shelf.lock().made as u64
    }

    pub fn claim(&self) -> Result<Claim> {
        let mut shelf = self.shelf.lock();
        if shelf.made == 0 {
            shelf.returned.push_back(((self.make)()?, None));
            shelf.made = 1;
        }
        Ok(self.claim.clone())
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Lease<T>> {
        let mut shelf = self.shelf.lock();
        let item = match shelf.take_free() {
            Some(item) => item,
            None if shelf.made + shelf.in_the_making >= self.limit => return None,
            None => {
                shelf.in_the_making += 1;
                drop(shelf);
                let made = (self.make)();
                let mut shelf = self.shelf.lock();
                shelf.in_the_making -= 1;
                shelf.made += usize::from(made.is_ok());
                made.ok()?
            }
        };
        Some(Lease {
            stock: self.clone(),
            item: Some(item),
            ticket: None,
        })
    }

    /// The caller has a claim, and no lease on this stock.
    pub fn take(self: &Arc<Self>) -> Result<Lease<T>> {
        loop {
            self.health.proceed()?;
            if let Some(lease) = self.try_take() {
                return Ok(lease);
            }
            let shelf = self.shelf.lock();
            match shelf.returned.front().map(|(_, ticket)| ticket.clone()) {
                Some(ticket) => {
                    drop(shelf);
                    ticket.map_or(Ok(true), |ticket| ticket.wait_for(POLL_INTERVAL))?;
                }
                None => drop(self.returned.wait_for(shelf, POLL_INTERVAL)),
            }
        }
    }

    /// Releases the items that nothing uses or has a claim on.
    pub fn trim(&self) {
        let mut shelf = self.shelf.lock();
        let keep = usize::from(Arc::strong_count(&self.claim.0) > 1);
        while shelf.made > keep && shelf.take_free().is_some() {
            shelf.made -= 1;
        }
    }
}

impl<T> Shelf<T> {
    /// The one used last, which caches and address translation still know.
    fn take_free(&mut self) -> Option<T> {
        let find = |is_done: fn(&Ticket) -> bool| {
            self.returned
                .iter()
                .rposition(|(_, ticket)| ticket.as_ref().is_none_or(is_done))
        };
        let at = find(Ticket::is_known_done).or_else(|| find(Ticket::is_done))?;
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
        let returned = self.item.take().map(|item| (item, self.ticket.take()));
        self.stock.shelf.lock().returned.extend(returned);
        self.stock.returned.notify_one();
    }
}
