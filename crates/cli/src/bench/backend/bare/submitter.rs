//! Recording, submitting, and polling for the end. Wait before changing from one queue to another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ash::vk;

use super::Place;
use super::buffer::Buffer;
use super::command::{self, Command};
use super::device::{Device, Engine};
use crate::units::KIB;

/// Command buffers are used once each, and all reset when they run out.
const RING: u32 = 256;
const SPIN: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Submitter {
    device: Arc<Device>,
    /// A pool and its command buffers for each of the device's families.
    pools: Vec<(vk::CommandPool, Vec<vk::CommandBuffer>)>,
    /// Its first word is the number of the last submission that ended.
    progress: Buffer,
    submitted: u32,
}

impl Submitter {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let mut submitter = Self {
            device: device.clone(),
            pools: Vec::new(),
            progress: Buffer::pinned(device, 64 * KIB)?,
            submitted: 0,
        };
        for &family in &device.families {
            let pool = vk::CommandPoolCreateInfo::default().queue_family_index(family);
            // SAFETY: the descriptions outlive the calls, and the pool is new.
            submitter.pools.push(unsafe {
                let pool = device.raw.create_command_pool(&pool, None)?;
                let ring = vk::CommandBufferAllocateInfo::default()
                    .command_pool(pool)
                    .command_buffer_count(RING);
                (pool, device.raw.allocate_command_buffers(&ring)?)
            });
        }
        Ok(submitter)
    }

    pub fn copy(&mut self, engine: Engine, dst: Place, src: Place, size: usize) -> Result<()> {
        let region = vk::BufferCopy {
            src_offset: src.offset,
            dst_offset: dst.offset,
            size: size as u64,
        };
        // SAFETY: the commands are recording, and the rows stay inside their buffers.
        self.run(engine, |device, commands| unsafe {
            device
                .raw
                .cmd_copy_buffer(commands, src.buffer, dst.buffer, &[region]);
        })
    }

    /// `engine` is one of the compute queues.
    pub fn submit(&mut self, engine: Engine, commands: &[Command]) -> Result<()> {
        // SAFETY: the buffer is recording, and the rows stay inside their buffers.
        self.run(engine, |device, buffer| unsafe {
            command::record(device, buffer, commands)
        })
    }

    /// Submits what `record` records, a full barrier, and the write of the progress word.
    fn run(
        &mut self,
        engine: Engine,
        record: impl FnOnce(&Device, vk::CommandBuffer),
    ) -> Result<()> {
        let slot = self.submitted % RING;
        if slot == 0 {
            self.reset_pools()?;
        }
        let commands = self.pools[self.device.family_of(engine)].1[slot as usize];
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        let written = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE);
        let all = vk::PipelineStageFlags::ALL_COMMANDS;
        let (raw, later) = (&self.device.raw, all | vk::PipelineStageFlags::HOST);
        // SAFETY: this command buffer has not been used since its pool was reset.
        unsafe {
            raw.begin_command_buffer(commands, &begin)?;
            record(&self.device, commands);
            raw.cmd_pipeline_barrier(
                commands,
                all,
                later,
                Default::default(),
                &[written],
                &[],
                &[],
            );
            raw.cmd_fill_buffer(commands, self.progress.raw, 0, 4, self.submitted + 1);
            raw.end_command_buffer(commands)?;
        }
        self.device.submit(engine, commands)?;
        self.submitted += 1;
        Ok(())
    }

    fn reset_pools(&self) -> Result<()> {
        self.device.wait_idle()?;
        for &(pool, _) in &self.pools {
            // SAFETY: the device is idle.
            unsafe { self.device.raw.reset_command_pool(pool, Default::default()) }?;
        }
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        let word = self
            .progress
            .host
            .context("the progress word is not mapped")?;
        // SAFETY: the page is ours and aligned, and only the device writes it.
        let ended = unsafe { AtomicU32::from_ptr(word.raw().cast()) };
        let start = Instant::now();
        while ended.load(Ordering::Acquire) != self.submitted {
            let waited = start.elapsed();
            ensure!(
                waited < PATIENCE,
                "the device did not finish in {PATIENCE:?}"
            );
            if waited > SPIN {
                // A software device needs the core.
                thread::yield_now();
            }
        }
        Ok(())
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        // A lost device is idle too.
        self.device.wait_idle().ok();
        for &(pool, _) in &self.pools {
            // SAFETY: the device is idle.
            unsafe { self.device.raw.destroy_command_pool(pool, None) };
        }
    }
}
