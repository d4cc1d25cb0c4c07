//! Readings of a device's clock.

use std::sync::Arc;

use ash::vk;
use vkferry_abi::VKF_DEVICE_TIMESTAMPS;

use super::Device;
use crate::error::{Result, unsupported};

const QUERIES_PER_POOL: u32 = 256;

/// A device's timestamp query pools, and their queries that no `Timestamp` has.
#[derive(Default)]
pub(super) struct Queries {
    pub pools: Vec<vk::QueryPool>,
    free: Vec<(vk::QueryPool, u32)>,
}

/// One query, into which a command buffer writes the device's clock.
pub struct Timestamp {
    device: Arc<Device>,
    pub(super) query: (vk::QueryPool, u32),
}

impl Timestamp {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        if !device.has(VKF_DEVICE_TIMESTAMPS) {
            return Err(unsupported!(
                "{} has no timestamps, which VKF_EVENT_TIMING needs",
                device.adapter.name
            ));
        }
        let mut queries = device.queries.lock();
        let query = match queries.free.pop() {
            Some(query) => query,
            None => {
                let info = vk::QueryPoolCreateInfo::default()
                    .query_type(vk::QueryType::TIMESTAMP)
                    .query_count(QUERIES_PER_POOL);
                // SAFETY: `info` is complete.
                let pool = device.check("vkCreateQueryPool", unsafe {
                    device.raw.create_query_pool(&info, None)
                })?;
                queries.pools.push(pool);
                queries
                    .free
                    .extend((1..QUERIES_PER_POOL).map(|index| (pool, index)));
                (pool, 0)
            }
        };
        let device = device.clone();
        Ok(Self { device, query })
    }

    pub fn device(&self) -> usize {
        self.device.position
    }

    /// Both stamps are of one device, and the commands that took them are done.
    pub fn nanoseconds_since(&self, start: &Self) -> Result<i64> {
        let adapter = self.device.adapter;
        // The counter wraps at its width; shifting there and back gives the difference its sign.
        let unused = 64 - adapter.compute.timestamp_bits;
        let ticks = (self.ticks()?.wrapping_sub(start.ticks()?) << unused) as i64 >> unused;
        Ok((ticks as f64 * f64::from(adapter.timestamp_period)) as i64)
    }

    fn ticks(&self) -> Result<u64> {
        let ((pool, index), mut ticks) = (self.query, [0_u64]);
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the query has been written, and `ticks` has room for it.
        let read = unsafe {
            self.device
                .raw
                .get_query_pool_results(pool, index, &mut ticks, flags)
        };
        self.device
            .check("vkGetQueryPoolResults", read)
            .map(|()| ticks[0])
    }
}

impl Drop for Timestamp {
    fn drop(&mut self) {
        self.device.queries.lock().free.push(self.query);
    }
}
