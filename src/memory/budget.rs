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
        self.note_peak(self.level.fetch_add(bytes, Relaxed) + bytes);
    }

    #[inline]
    fn note_peak(&self, level: u64) {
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
    pub used: PeakCounter,
}

/// A part of a budget, given back on drop.
pub struct BudgetCharge(Arc<Budget>, u64);

impl Budget {
    pub fn new(device: usize, limit: u64) -> Arc<Self> {
        Arc::new(Self {
            device,
            limit,
            used: PeakCounter::default(),
        })
    }

    /// The bytes that may still be taken.
    pub fn spare(&self) -> u64 {
        self.limit - self.used.level()
    }

    /// For when the driver has given what was charged. A refused request leaves no peak.
    pub fn note_peak(&self) {
        self.used.note_peak(self.used.level());
    }

    pub fn charge(self: &Arc<Self>, bytes: u64) -> Result<BudgetCharge> {
        let within = |used: u64| Some(used + bytes).filter(|&sum| sum <= self.limit);
        if self
            .used
            .level
            .fetch_update(Relaxed, Relaxed, within)
            .is_err()
        {
            let device = self.device;
            return Err(out_of_memory!("device {device} is too full"));
        }
        Ok(BudgetCharge(self.clone(), bytes))
    }
}

impl Drop for BudgetCharge {
    fn drop(&mut self) {
        self.0.used.subtract(self.1);
    }
}
