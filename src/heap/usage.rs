//! How much of a device's memory is in use, for what, and how much its pools may keep.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use vkferry_abi::VkfDeviceStats;

use super::Heap;
use crate::memory::{MemoryKind, PeakCounter};

/// The counters of one device, in bytes as they were requested.
#[repr(align(128))]
pub(super) struct DeviceUsage {
    allocated: AtomicU64,
    replicas: AtomicU64,
    /// The replicas that are never evicted.
    pinned: AtomicU64,
    /// Of allocations and replicas together.
    peak: AtomicU64,
    stream_ordered: PeakCounter,
    release_threshold: AtomicU64,
}

/// What takes a device's memory, for the sentence of an error.
pub struct MemoryReport {
    device: usize,
    limit: u64,
    in_use: u64,
    pinned: u64,
    pending: u64,
    cached: u64,
    largest_free: u64,
}

impl fmt::Display for MemoryReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            device,
            limit,
            in_use,
            pinned,
            pending,
            cached,
            largest_free,
        } = self;
        write!(
            formatter,
            "of device {device}'s {limit} bytes, {in_use} are in use ({pinned} by pinned managed memory), {pending} await their frees and {cached} are cached between blocks; the largest free piece has {largest_free} bytes"
        )
    }
}

impl Default for DeviceUsage {
    fn default() -> Self {
        Self {
            allocated: AtomicU64::new(0),
            replicas: AtomicU64::new(0),
            pinned: AtomicU64::new(0),
            peak: AtomicU64::new(0),
            stream_ordered: PeakCounter::default(),
            release_threshold: AtomicU64::new(u64::MAX),
        }
    }
}

impl DeviceUsage {
    #[inline]
    fn in_use(&self) -> u64 {
        self.allocated.load(Relaxed) + self.replicas.load(Relaxed)
    }

    #[inline]
    fn add(&self, counter: &AtomicU64, size: u64) {
        counter.fetch_add(size, Relaxed);
        if self.in_use() > self.peak.load(Relaxed) {
            self.peak.fetch_max(self.in_use(), Relaxed);
        }
    }

    #[inline]
    pub fn add_allocation(&self, size: u64, is_stream_ordered: bool) {
        self.add(&self.allocated, size);
        if is_stream_ordered {
            self.stream_ordered.add(size);
        }
    }

    #[inline]
    pub fn remove_allocation(&self, size: u64, is_stream_ordered: bool) {
        self.allocated.fetch_sub(size, Relaxed);
        if is_stream_ordered {
            self.stream_ordered.subtract(size);
        }
    }
}

impl Heap {
    pub fn count_replica(&self, device: usize, size: u64) {
        self.usage[device].add(&self.usage[device].replicas, size);
    }

    pub fn count_pinned_replica(&self, device: usize, size: u64) {
        self.usage[device].pinned.fetch_add(size, Relaxed);
    }

    pub fn uncount_replica(&self, device: usize, size: u64, is_pinned: bool) {
        let usage = &self.usage[device];
        usage.replicas.fetch_sub(size, Relaxed);
        usage
            .pinned
            .fetch_sub(if is_pinned { size } else { 0 }, Relaxed);
    }

    /// The bytes of a device that neither live allocations nor pinned replicas take.
    pub fn room_beside_allocations(&self, device: usize) -> u64 {
        let usage = &self.usage[device];
        let fixed = usage.allocated.load(Relaxed) + usage.pinned.load(Relaxed);
        self.limit(device).saturating_sub(fixed)
    }

    /// Whether a device has this many bytes without evicting anything.
    pub fn has_unused(&self, device: usize, size: u64) -> bool {
        size + self.usage[device].in_use() <= self.limit(device)
            && size <= self.memory_info(device).0
    }

    pub fn limit(&self, device: usize) -> u64 {
        self.resources.factory.budgets[device].limit
    }

    /// The bytes that the pools of a device could still get from the driver.
    pub(super) fn spare(&self, device: usize) -> u64 {
        let factory = &self.resources.factory;
        let by_driver = factory.devices[device].adapter.free_memory();
        factory.budgets[device]
            .spare()
            .min(by_driver.unwrap_or(u64::MAX))
    }

    /// A device's free and total bytes. What caches would release counts as free.
    pub fn memory_info(&self, device: usize) -> (u64, u64) {
        let (mut cached, limit) = (0, self.limit(device));
        for pool in self.pools_on(device) {
            let blocks = self.lock_reclaimed(pool, true);
            cached += blocks
                .cached_chunks()
                .map(|chunk| chunk.charged())
                .sum::<u64>();
        }
        ((self.spare(device) + cached).min(limit), limit)
    }

    /// For the refusal of a piece of `refused` bytes.
    pub fn report(&self, device: usize, refused: u64) -> MemoryReport {
        // A driver may refuse what it seems to have.
        let mut largest_free = Some(self.spare(device))
            .filter(|&spare| spare < refused)
            .unwrap_or(0);
        let (mut pending, mut pinned) = (0, self.usage[device].pinned.load(Relaxed));
        for pool in self.pools_on(device) {
            let blocks = pool.blocks.lock();
            let charged = blocks
                .pending()
                .filter(|(block, _)| blocks.chunk(block).charged() > 0);
            pending += charged.map(|(block, _)| block.size).sum::<u64>();
            if pool.class.kind == MemoryKind::Managed
                && blocks.chunks().any(|chunk| chunk.charged() > 0)
            {
                pinned += blocks.live();
            }
            if pool.class.needs_device_memory() {
                largest_free = largest_free.max(blocks.largest_hole());
            }
        }
        let stats = self.device_stats(device);
        MemoryReport {
            device,
            limit: self.limit(device),
            in_use: stats.bytes_in_use,
            pinned,
            pending,
            cached: stats
                .bytes_reserved
                .saturating_sub(stats.bytes_in_use + pending),
            largest_free,
        }
    }

    /// The counters of memory, without those of migrations.
    pub fn device_stats(&self, device: usize) -> VkfDeviceStats {
        let (usage, reserved) = (
            &self.usage[device],
            &self.resources.factory.budgets[device].used,
        );
        VkfDeviceStats {
            bytes_reserved: reserved.level(),
            peak_bytes_reserved: reserved.peak(),
            bytes_in_use: usage.in_use(),
            peak_bytes_in_use: usage.peak.load(Relaxed),
            async_bytes_in_use: usage.stream_ordered.level(),
            peak_async_bytes_in_use: usage.stream_ordered.peak(),
            ..Default::default()
        }
    }

    pub fn reset_peaks(&self, device: usize) {
        let usage = &self.usage[device];
        usage.peak.store(usage.in_use(), Relaxed);
        usage.stream_ordered.reset_peak();
        self.resources.factory.budgets[device].used.reset_peak();
    }

    pub fn set_release_threshold(&self, device: usize, bytes: u64) {
        self.usage[device].release_threshold.store(bytes, Relaxed);
        self.release_above_threshold(device);
    }

    /// Releases a device's cached chunks for as long as it holds more than its threshold.
    pub fn release_above_threshold(&self, device: usize) {
        let threshold = self.usage[device].release_threshold.load(Relaxed);
        let reserved = &self.resources.factory.budgets[device].used;
        if reserved.level() <= threshold {
            return;
        }
        for pool in self.pools_on(device) {
            let cached = self.lock_reclaimed(pool, false).cached();
            let excess = reserved.level().saturating_sub(threshold);
            if cached.min(excess) > 0 {
                self.release_chunks(pool, cached.saturating_sub(excess));
            }
        }
    }
}
