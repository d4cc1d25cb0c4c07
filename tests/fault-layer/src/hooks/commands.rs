//! The functions that record commands.

use std::ffi::c_void;

use ash::vk::{self, AccessFlags2 as Access2, CommandBuffer, PipelineStageFlags2 as Stage2};

use super::chain::array;
use super::recording::{Recording, with_recording};
use super::state::DEVICES;
use crate::barriers::Scope;
use crate::lock;
use crate::run::Push;

/// A scope of `VK_KHR_synchronization2` in the older flags, which have its first 32 bits.
fn older_scope(mut stages: Stage2, mut access: Access2) -> Scope {
    if stages.intersects(Stage2::COPY | Stage2::CLEAR) {
        stages |= Stage2::TRANSFER;
    }
    if access.contains(Access2::SHADER_STORAGE_READ) {
        access |= Access2::SHADER_READ;
    }
    if access.contains(Access2::SHADER_STORAGE_WRITE) {
        access |= Access2::SHADER_WRITE;
    }
    Scope(
        vk::PipelineStageFlags::from_raw(stages.as_raw() as u32),
        vk::AccessFlags::from_raw(access.as_raw() as u32),
    )
}

macro_rules! command_hooks {
    (
        dispatches { $($Dispatch:ident $dispatch:ident($($d:ident: $D:ty),*);)* }
        queries { $($Query:ident $query:ident($($q:ident: $Q:ty),*);)* }
        descriptors { $($Bind:ident $bind_name:literal($($b:ident: $B:ty),*);)* }
        $($others:tt)*
    ) => {
        hooks! {
            $(fn $Dispatch(commands: CommandBuffer, $($d: $D),*) {
                let command = move |next: &ash::Device| next.$dispatch(commands, $($d),*);
                with_recording(commands, |recording, _| {
                    recording.dispatch(commands, stringify!($Dispatch), command)
                });
            })*

            $(fn $Query(commands: CommandBuffer, $($q: $Q),*) {
                let command = move |next: &ash::Device| next.$query(commands, $($q),*);
                with_recording(commands, |recording, next| recording.query(next, command));
            })*

            // A dispatch does not carry its descriptors, so it cannot move past a change of them.
            $(fn $Bind(commands: CommandBuffer, $($b: $B),*) {
                with_recording(commands, Recording::end_run);
                let bind: unsafe extern "system" fn(CommandBuffer, $($B),*) =
                    DEVICES.get(commands).extension($bind_name);
                bind(commands, $($b),*);
            })*

            $($others)*
        }
    };
}

command_hooks! {
    dispatches {
        vkCmdDispatchBase cmd_dispatch_base(x0: u32, y0: u32, z0: u32, x: u32, y: u32, z: u32);
        vkCmdDispatchIndirect cmd_dispatch_indirect(buffer: vk::Buffer, offset: u64);
    }
    queries {
        vkCmdResetQueryPool cmd_reset_query_pool(pool: vk::QueryPool, first: u32, count: u32);
        vkCmdWriteTimestamp cmd_write_timestamp(
            stage: vk::PipelineStageFlags, pool: vk::QueryPool, index: u32
        );
    }
    descriptors {
        vkCmdBindDescriptorSets c"vkCmdBindDescriptorSets"(
            point: vk::PipelineBindPoint, layout: vk::PipelineLayout, first: u32, count: u32,
            sets: *const vk::DescriptorSet, offset_count: u32, offsets: *const u32
        );
        vkCmdPushDescriptorSet c"vkCmdPushDescriptorSetKHR"(
            point: vk::PipelineBindPoint, layout: vk::PipelineLayout, set: u32, count: u32,
            writes: *const vk::WriteDescriptorSet
        );
        vkCmdPushDescriptorSetWithTemplate c"vkCmdPushDescriptorSetWithTemplateKHR"(
            template: vk::DescriptorUpdateTemplate, layout: vk::PipelineLayout, set: u32,
            data: *const c_void
        );
    }

    fn vkCmdDispatch(commands: CommandBuffer, x: u32, y: u32, z: u32) {
        let device = DEVICES.get(commands);
        let dispatch = move |next: &ash::Device| next.cmd_dispatch(commands, x, y, z);
        with_recording(commands, |recording, _| {
            let shader = lock(&device.known_pipelines).get(&recording.bindings.pipeline).copied();
            recording.loads.extend(shader.and_then(|shader| shader.load(&recording.bindings, x)));
            recording.dispatch(commands, "vkCmdDispatch", dispatch);
        });
    }

    fn vkCmdBindPipeline(
        commands: CommandBuffer,
        point: vk::PipelineBindPoint,
        pipeline: vk::Pipeline,
    ) {
        with_recording(commands, |recording, next| match point {
            vk::PipelineBindPoint::COMPUTE => recording.bindings.pipeline = pipeline,
            _ => next.cmd_bind_pipeline(commands, point, pipeline),
        });
    }

    fn vkCmdPushConstants(
        commands: CommandBuffer,
        layout: vk::PipelineLayout,
        stages: vk::ShaderStageFlags,
        offset: u32,
        size: u32,
        bytes: *const u8,
    ) {
        let push = Push { layout, stages, offset, bytes: array(bytes, size).into() };
        with_recording(commands, |recording, _| recording.bindings.push(push));
    }

    fn vkCmdCopyBuffer(
        commands: CommandBuffer,
        src: vk::Buffer,
        dst: vk::Buffer,
        count: u32,
        regions: *const vk::BufferCopy,
    ) {
        // Nor have the regions of one copy any order.
        let regions = Vec::from_iter(array(regions, count).iter().rev().copied());
        let bytes = regions.iter().map(|region| region.size).sum();
        let copy = move |next: &ash::Device| next.cmd_copy_buffer(commands, src, dst, &regions);
        with_recording(commands, |recording, _| recording.transfer("vkCmdCopyBuffer", bytes, copy));
    }

    fn vkCmdFillBuffer(commands: CommandBuffer, dst: vk::Buffer, at: u64, size: u64, word: u32) {
        let bytes = match size {
            vk::WHOLE_SIZE => lock(&DEVICES.get(commands).buffer_sizes)[&dst] - at,
            _ => size,
        };
        let fill = move |next: &ash::Device| next.cmd_fill_buffer(commands, dst, at, size, word);
        with_recording(commands, |recording, _| recording.transfer("vkCmdFillBuffer", bytes, fill));
    }

    fn vkCmdUpdateBuffer(
        commands: CommandBuffer,
        dst: vk::Buffer,
        at: u64,
        size: u64,
        bytes: *const u8,
    ) {
        let bytes = array(bytes, size as u32).to_vec();
        let update = move |next: &ash::Device| next.cmd_update_buffer(commands, dst, at, &bytes);
        with_recording(commands, |recording, _| {
            recording.transfer("vkCmdUpdateBuffer", size, update)
        });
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
        // With no memory barrier, it is still a link in a chain of dependencies.
        let link = [vk::MemoryBarrier::default()];
        let parts = array(globals, global_count).iter().chain(&link).map(|part| {
            (Scope(source, part.src_access_mask), Scope(destination, part.dst_access_mask))
        });
        with_recording(commands, |recording, next| {
            recording.barrier(next, parts);
            (next.fp_v1_0().cmd_pipeline_barrier)(
                commands, source, destination, flags,
                global_count, globals, buffer_count, buffers, image_count, images,
            );
        });
    }

    fn vkCmdPipelineBarrier2(commands: CommandBuffer, info: *const vk::DependencyInfo) {
        let globals = array((*info).p_memory_barriers, (*info).memory_barrier_count);
        let parts = globals.iter().map(|part| (
            older_scope(part.src_stage_mask, part.src_access_mask),
            older_scope(part.dst_stage_mask, part.dst_access_mask),
        ));
        with_recording(commands, |recording, next| recording.barrier(next, parts));
        let device = DEVICES.get(commands);
        let of_extension: Option<vk::PFN_vkCmdPipelineBarrier2> =
            device.extension(c"vkCmdPipelineBarrier2KHR");
        of_extension.unwrap_or(device.next.fp_v1_3().cmd_pipeline_barrier2)(commands, info);
    }

    fn vkResetCommandBuffer(
        commands: CommandBuffer,
        flags: vk::CommandBufferResetFlags,
    ) -> vk::Result {
        may_fail!("vkResetCommandBuffer");
        (DEVICES.get(commands).next.fp_v1_0().reset_command_buffer)(commands, flags)
    }

    fn vkBeginCommandBuffer(
        commands: CommandBuffer,
        info: *const vk::CommandBufferBeginInfo,
    ) -> vk::Result {
        may_fail!("vkBeginCommandBuffer");
        let device = DEVICES.get(commands);
        let mut recording = Recording::default();
        let once = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
        recording.is_submitted_once = (*info).flags.contains(once);
        lock(&device.recordings).insert(commands, recording);
        (device.next.fp_v1_0().begin_command_buffer)(commands, info)
    }

    fn vkEndCommandBuffer(commands: CommandBuffer) -> vk::Result {
        with_recording(commands, Recording::end_run);
        let result = (DEVICES.get(commands).next.fp_v1_0().end_command_buffer)(commands);
        may_fail!("vkEndCommandBuffer");
        result
    }
}
