//! Counting memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Result, out_of_memory};

/// A count of bytes, and the highest that it has been.
#[derive(Default)]
pub struct PeakCounter {
    level: AtomicU64,
    peak: AtomicU64,
}

impl PeakCounter {
    #[inline]
    pub fn add(&self, bytes: u64) {
        let level = self.level.fetch_add(bytes, Relaxed) + bytes;
        if level > self.peak.load(Relaxed) {
            self.peak.fetch_max(level, Relaxed);
        }
    }

    #[inline]
    pub fn subtract(&self, bytes: u64) {
        self.level.fetch_sub(bytes, Relaxed);
    }

    pub fn level(&self) -> u64 {
        self.level.load(Relaxed)
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.level(), Relaxed);
    }
}

/// How much of one device's memory a context may hold.
pub struct Budget {
    device: usize,
    pub limit: u64,
    used: AtomicU64,
}

/// A part of a budget, given back on drop.
pub struct BudgetCharge(Arc<Budget>, u64);

impl Budget {
    pub fn new(device: usize, limit: u64) -> Arc<Self> {
        let used = AtomicU64::new(0);
        Arc::new(Self {
            device,
            limit,
            used,
        })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn charge(self: &Arc<Self>, bytes: u64) -> Result<BudgetCharge> {
        let within = |used: u64| Some(used + bytes).filter(|&sum| sum <= self.limit);
        match self.used.fetch_update(Relaxed, Relaxed, within) {
            Ok(_) => Ok(BudgetCharge(self.clone(), bytes)),
            Err(used) => Err(out_of_memory!(
                "{used} of device {}'s {} bytes are taken",
                self.device,
                self.limit
            )),
        }
    }
}

impl Drop for BudgetCharge {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}
