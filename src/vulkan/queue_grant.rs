//! How many hardware queues a new device gets.
//!
//! A driver may crash in `vkCreateDevice` once the process has too many channels. So the library
//! counts them, and refuses earlier.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Adapter;
use crate::error::{Result, out_of_memory};

pub(crate) const MAX_COMPUTE_QUEUES: u32 = 4;
const MAX_COPY_QUEUES: u32 = 2;
const CHANNELS_BESIDE_QUEUES: u32 = 2;
/// Once this many channels are taken, a device gets one compute queue.
const PLENTY: u32 = 64;

static CHANNELS: AtomicU32 = AtomicU32::new(0);

/// How many queues of each sort a device may have. Its channels are given back on drop.
pub struct QueueGrant {
    pub compute: u32,
    pub copy: u32,
    channels: u32,
}

impl QueueGrant {
    pub fn new(adapter: &Adapter) -> Result<Self> {
        let offered = (
            adapter.compute.queues,
            adapter.transfer.map_or(0, |family| family.queues),
        );
        let Some(max_channels) = adapter.traits.max_channels else {
            let (compute, copy) = choose(offered, 0);
            return Ok(Self {
                compute,
                copy,
                channels: 0,
            });
        };
        let cost = |taken| {
            let (compute, copy) = choose(offered, taken);
            compute + copy + CHANNELS_BESIDE_QUEUES
        };
        let within = |taken| Some(taken + cost(taken)).filter(|&sum| sum <= max_channels);
        let taken = CHANNELS.fetch_update(Relaxed, Relaxed, within).map_err(|taken| {
            out_of_memory!(
                "cannot open {}: the process's devices hold {taken} of the driver's channels, which is the most; destroy a context first",
                adapter.name
            )
        })?;
        let (compute, copy) = choose(offered, taken);
        Ok(Self {
            compute,
            copy,
            channels: cost(taken),
        })
    }
}

fn choose((compute, copy): (u32, u32), taken: u32) -> (u32, u32) {
    let most = if taken < PLENTY {
        MAX_COMPUTE_QUEUES
    } else {
        1
    };
    (compute.min(most), copy.min(MAX_COPY_QUEUES))
}

impl Drop for QueueGrant {
    fn drop(&mut self) {
        CHANNELS.fetch_sub(self.channels, Relaxed);
    }
}
