//! Command buffers. Each command is ordered after everything before it on its queue, and the last
//! one before the host.

use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, Handle, PipelineStageFlags as Stage};

use super::{Device, Pipeline, Timestamp};
use crate::error::Result;

/// Offsets into two buffers, and a size.
pub type CopyRegion = vk::BufferCopy;

/// A `VkCommandBuffer` in a pool of its own, so that any thread can record it.
pub struct CommandBuffer {
    device: Arc<Device>,
    pool: vk::CommandPool,
    pub(super) raw: vk::CommandBuffer,
    is_recording: bool,
}

impl CommandBuffer {
    /// For the compute queues, or else for the copy engines.
    pub fn new(device: &Arc<Device>, compute: bool) -> Result<Self> {
        let engines = device.adapter.transfer.filter(|_| !compute);
        let info = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::TRANSIENT)
            .queue_family_index(engines.unwrap_or(device.adapter.compute).index);
        // SAFETY: the device has queues of this family.
        let pool = device.check("vkCreateCommandPool", unsafe {
            device.raw.create_command_pool(&info, None)
        })?;
        let mut commands = Self {
            device: device.clone(),
            pool,
            raw: vk::CommandBuffer::null(),
            is_recording: false,
        };
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(pool)
            .command_buffer_count(1);
        // SAFETY: the pool is new.
        let buffers = unsafe { device.raw.allocate_command_buffers(&info) };
        commands.raw = device.check("vkAllocateCommandBuffers", buffers)?[0];
        Ok(commands)
    }

    /// Forgets what was recorded before, and starts recording. The methods below panic without it.
    pub fn begin(&mut self) -> Result<()> {
        let device = &self.device;
        let info = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        self.is_recording = false;
        // SAFETY: the pool is this value's alone, and by the contract of `Device::submit` its
        // buffer is not pending.
        unsafe {
            device.check(
                "vkResetCommandPool",
                device.raw.reset_command_pool(self.pool, Default::default()),
            )?;
            device.check(
                "vkBeginCommandBuffer",
                device.raw.begin_command_buffer(self.raw, &info),
            )?;
        }
        self.is_recording = true;
        Ok(())
    }

    pub fn end(&mut self) -> Result<()> {
        self.barrier(Stage::HOST, Access::HOST_READ | Access::HOST_WRITE);
        self.is_recording = false;
        // SAFETY: the buffer is recording.
        self.device.check("vkEndCommandBuffer", unsafe {
            self.device.raw.end_command_buffer(self.raw)
        })
    }

    /// # Safety
    /// `dst` and `src` are buffers of this device that last until the commands are done. `regions`
    /// lie inside them, and do not overlap.
    pub unsafe fn copy(&mut self, dst: u64, src: u64, regions: &[CopyRegion]) {
        self.after_earlier_work();
        let (dst, src) = (vk::Buffer::from_raw(dst), vk::Buffer::from_raw(src));
        // SAFETY: the buffer is recording, and the caller vouches for the regions.
        unsafe { self.device.raw.cmd_copy_buffer(self.raw, src, dst, regions) };
    }

    /// # Safety
    /// This is a compute command buffer. The size of `args` is a multiple of four; it and the
    /// counts are within the device's limits. The pipeline, and the memory that the shader touches,
    /// last until the commands are done.
    pub unsafe fn dispatch(&mut self, pipeline: &Pipeline, args: &[u8], [x, y, z]: [u32; 3]) {
        self.after_earlier_work();
        let device = &self.device;
        // SAFETY: the buffer is recording, every pipeline has this layout, and the caller vouches
        // for the rest.
        unsafe {
            device
                .raw
                .cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            device.raw.cmd_push_constants(
                self.raw,
                device.layout,
                vk::ShaderStageFlags::COMPUTE,
                0,
                args,
            );
            device.raw.cmd_dispatch(self.raw, x, y, z);
        }
    }

    /// # Safety
    /// This is a compute command buffer of the stamp's device. The stamp lasts until the commands
    /// are done.
    pub unsafe fn timestamp(&mut self, stamp: &Timestamp) {
        self.after_earlier_work();
        let (pool, index) = stamp.query;
        // SAFETY: the buffer is recording, and only a device with timestamps makes stamps.
        unsafe {
            self.device
                .raw
                .cmd_reset_query_pool(self.raw, pool, index, 1);
            self.device
                .raw
                .cmd_write_timestamp(self.raw, Stage::BOTTOM_OF_PIPE, pool, index);
        }
    }

    /// Lends the `VkCommandBuffer` to the caller's own code.
    pub fn lend(&mut self, record: impl FnOnce(*mut c_void)) {
        self.after_earlier_work();
        record(self.raw.as_raw() as *mut c_void);
    }

    fn after_earlier_work(&mut self) {
        self.barrier(
            Stage::ALL_COMMANDS,
            Access::MEMORY_READ | Access::MEMORY_WRITE,
        );
    }

    fn barrier(&mut self, stage: Stage, access: Access) {
        assert!(self.is_recording, "a command buffer is not recording");
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(Access::MEMORY_WRITE)
            .dst_access_mask(access);
        // SAFETY: the buffer is recording.
        unsafe {
            self.device.raw.cmd_pipeline_barrier(
                self.raw,
                Stage::ALL_COMMANDS,
                stage,
                Default::default(),
                &[barrier],
                &[],
                &[],
            );
        }
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        // SAFETY: by the contract of `Device::submit`, the buffer is not pending.
        unsafe { self.device.raw.destroy_command_pool(self.pool, None) };
    }
}
