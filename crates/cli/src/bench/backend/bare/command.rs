//! Commands for the compute queue, worked out beforehand so that only their recording is timed.

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};

use super::Place;
use super::device::Device;
use crate::bench::kernels::Kernel;

/// One command of a command buffer.
#[derive(Clone, Copy)]
pub enum Command {
    Dispatch {
        pipeline: vk::Pipeline,
        groups: u32,
        arguments: [u64; 3],
    },
    Fill {
        dst: Place,
        value: u8,
        size: usize,
    },
    /// From the writes of the first stages to the reads and writes of the second.
    Barrier(Stage, Stage),
}

impl Command {
    /// A copy by shader of whole words. From 16 bytes on, both ends are aligned to 16.
    pub fn copy(device: &Device, dst: Place, src: Place, size: usize, most_groups: u32) -> Self {
        let (quads, tail_words) = (size as u64 / 16, size as u64 % 16 / 4);
        let most_groups = most_groups.min(device.most_groups);
        Self::Dispatch {
            pipeline: device.copy_pipeline,
            groups: (quads.div_ceil(256) as u32).clamp(1, most_groups),
            arguments: [dst.address, src.address, quads | (tail_words << 32)],
        }
    }

    pub fn launch(device: &Device, kernel: Kernel, words: Place, size: usize) -> Self {
        Self::Dispatch {
            pipeline: device.kernel_pipelines[kernel.index()],
            groups: kernel.groups(size),
            arguments: [words.address, kernel.count(size).into(), 0],
        }
    }

    /// The narrowest barrier between two groups of commands.
    pub fn barrier(before: &[Self], after: &[Self]) -> Self {
        let stages = |commands: &[Self]| {
            commands
                .iter()
                .fold(Stage::empty(), |stages, command| match command {
                    Self::Fill { .. } => stages | Stage::TRANSFER,
                    _ => stages | Stage::COMPUTE_SHADER,
                })
        };
        Self::Barrier(stages(before), stages(after))
    }
}

fn access(stages: Stage, of_shaders: Access) -> Access {
    let when = |stage, access| {
        if stages.contains(stage) {
            access
        } else {
            Access::empty()
        }
    };
    when(Stage::COMPUTE_SHADER, of_shaders) | when(Stage::TRANSFER, Access::TRANSFER_WRITE)
}

/// # Safety
///
/// `buffer` is recording for the compute family, and the commands stay inside live buffers.
pub unsafe fn record(device: &Device, buffer: vk::CommandBuffer, commands: &[Command]) {
    let (raw, mut bound) = (&device.raw, vk::Pipeline::null());
    for &command in commands {
        match command {
            Command::Dispatch {
                pipeline,
                groups,
                arguments,
            } => {
                let (arguments, stage) = (
                    arguments.map(u64::to_le_bytes),
                    vk::ShaderStageFlags::COMPUTE,
                );
                // SAFETY: as the caller promises. Every pipeline has this layout.
                unsafe {
                    if std::mem::replace(&mut bound, pipeline) != pipeline {
                        raw.cmd_bind_pipeline(buffer, vk::PipelineBindPoint::COMPUTE, pipeline);
                    }
                    raw.cmd_push_constants(
                        buffer,
                        device.layout,
                        stage,
                        0,
                        arguments.as_flattened(),
                    );
                    raw.cmd_dispatch(buffer, groups, 1, 1);
                }
            }
            Command::Fill { dst, value, size } => {
                let word = u32::from_ne_bytes([value; 4]);
                // SAFETY: as the caller promises. The rows set whole words.
                unsafe { raw.cmd_fill_buffer(buffer, dst.buffer, dst.offset, size as u64, word) };
            }
            Command::Barrier(before, after) => {
                let memory = [vk::MemoryBarrier::default()
                    .src_access_mask(access(before, Access::SHADER_WRITE))
                    .dst_access_mask(access(after, Access::SHADER_READ | Access::SHADER_WRITE))];
                let flags = vk::DependencyFlags::empty();
                // SAFETY: as the caller promises.
                unsafe {
                    raw.cmd_pipeline_barrier(buffer, before, after, flags, &memory, &[], &[])
                };
            }
        }
    }
}
