//! Recording, as the barrier check sees it.

use std::ffi::c_void;

use ash::vk::{self, CommandBuffer};

use super::chain::array;
use super::state::DEVICES;
use crate::barriers::{Agent, Recording, Scope};
use crate::{lock, violation};

macro_rules! command_hooks {
    (
        work { $($Name:ident $name:ident($($argument:ident: $type:ty),*) by $agent:ident;)* }
        $($others:tt)*
    ) => {
        hooks! {
            $(fn $Name(commands: CommandBuffer, $($argument: $type),*) {
                let device = DEVICES.get(commands);
                let mut recordings = lock(&device.recordings);
                let recording = recordings.entry(commands).or_default();
                let checked = recording.command(stringify!($Name), Agent::$agent);
                checked.unwrap_or_else(|fault| violation(fault));
                (device.next.fp_v1_0().$name)(commands, $($argument),*);
            })*

            $($others)*
        }
    };
}

command_hooks! {
    work {
        vkCmdDispatch cmd_dispatch(x: u32, y: u32, z: u32) by Shader;
        vkCmdDispatchIndirect cmd_dispatch_indirect(buffer: vk::Buffer, offset: u64) by Shader;
        vkCmdCopyBuffer cmd_copy_buffer(
            src: vk::Buffer, dst: vk::Buffer, count: u32, regions: *const vk::BufferCopy
        ) by Transfer;
        vkCmdFillBuffer cmd_fill_buffer(dst: vk::Buffer, offset: u64, size: u64, word: u32) by Transfer;
        vkCmdUpdateBuffer cmd_update_buffer(
            dst: vk::Buffer, offset: u64, size: u64, data: *const c_void
        ) by Transfer;
    }

    fn vkResetCommandBuffer(commands: CommandBuffer, flags: vk::CommandBufferResetFlags) -> vk::Result {
        may_fail!("vkResetCommandBuffer");
        (DEVICES.get(commands).next.fp_v1_0().reset_command_buffer)(commands, flags)
    }

    fn vkBeginCommandBuffer(
        commands: CommandBuffer,
        info: *const vk::CommandBufferBeginInfo,
    ) -> vk::Result {
        may_fail!("vkBeginCommandBuffer");
        let device = DEVICES.get(commands);
        lock(&device.recordings).insert(commands, Recording::default());
        (device.next.fp_v1_0().begin_command_buffer)(commands, info)
    }

    fn vkEndCommandBuffer(commands: CommandBuffer) -> vk::Result {
        let device = DEVICES.get(commands);
        let recording = lock(&device.recordings).remove(&commands).unwrap_or_default();
        recording.end().unwrap_or_else(|fault| violation(fault));
        let result = (device.next.fp_v1_0().end_command_buffer)(commands);
        may_fail!("vkEndCommandBuffer");
        result
    }

    fn vkCmdPipelineBarrier(
        commands: CommandBuffer,
        source: vk::PipelineStageFlags,
        destination: vk::PipelineStageFlags,
        flags: vk::DependencyFlags,
        global_count: u32,
        globals: *const vk::MemoryBarrier,
        buffer_count: u32,
        buffers: *const vk::BufferMemoryBarrier,
        image_count: u32,
        images: *const vk::ImageMemoryBarrier,
    ) {
        let device = DEVICES.get(commands);
        for barrier in array(globals, global_count) {
            lock(&device.recordings).entry(commands).or_default().barrier(
                Scope(source, barrier.src_access_mask),
                Scope(destination, barrier.dst_access_mask),
            );
        }
        (device.next.fp_v1_0().cmd_pipeline_barrier)(
            commands, source, destination, flags,
            global_count, globals, buffer_count, buffers, image_count, images,
        );
    }
}
