//! Mistakes made on purpose, to show that the fault layer and validation are watching.

use std::ffi::c_void;
use std::mem::transmute;

use anyhow::Result;
use ash::vk::{self, Handle};
use vkferry_client::*;

fn vulkan_device(context: &Context) -> Result<ash::Device> {
    let native = context.native_device(0)?;
    // SAFETY: these are the context's live objects, and the header gives the function's type.
    unsafe {
        let functions = ash::StaticFn {
            get_instance_proc_addr: transmute::<
                Option<unsafe extern "C" fn()>,
                vk::PFN_vkGetInstanceProcAddr,
            >(native.get_instance_proc_addr),
        };
        let instance = ash::Instance::load(&functions, Handle::from_raw(native.instance as u64));
        Ok(ash::Device::load(
            instance.fp_v1_0(),
            Handle::from_raw(native.device as u64),
        ))
    }
}

pub fn the_layer_sees_a_missing_barrier() -> Result<()> {
    unsafe extern "C" fn fill_twice(user: *mut c_void, commands: *mut c_void) {
        // SAFETY: `user` is the pair below, and the library is recording `commands`.
        unsafe {
            let (device, target) = &*user.cast::<(ash::Device, VkfNativeBuffer)>();
            let (commands, buffer) = (
                Handle::from_raw(commands as u64),
                Handle::from_raw(target.buffer),
            );
            device.cmd_fill_buffer(commands, buffer, target.offset, 4, 1);
            device.cmd_fill_buffer(commands, buffer, target.offset, 4, 2);
        }
    }
    let context = Context::new()?;
    let (stream, memory) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, 4)?);
    let mut pair = (
        vulkan_device(&context)?,
        context.native_buffer(0, &memory, 4)?,
    );
    let (user, no_ranges) = ((&raw mut pair).cast(), std::ptr::null());
    // SAFETY: the callback runs before the call returns, while `pair` lives.
    check(unsafe { (api().native_record)(stream.raw(), Some(fill_twice), user, no_ranges, 0) })?;
    Ok(stream.synchronize()?)
}

pub fn the_layer_sees_a_leaked_object() -> Result<()> {
    let context = Context::new()?;
    // SAFETY: the device is live.
    unsafe { vulkan_device(&context)?.create_fence(&vk::FenceCreateInfo::default(), None) }?;
    Ok(context.destroy()?)
}

/// Beneath the fault layer, validation would see only lavapipe's one family, which can dispatch.
pub fn validation_sees_the_imitated_queue_families() -> Result<()> {
    const TRANSFER_FAMILY: u32 = 1;
    let context = Context::new()?;
    let device = vulkan_device(&context)?;
    let pool = vk::CommandPoolCreateInfo::default().queue_family_index(TRANSFER_FAMILY);
    // SAFETY: the device is live, and the faulty command is never submitted.
    unsafe {
        let pool = device.create_command_pool(&pool, None)?;
        let one = vk::CommandBufferAllocateInfo::default()
            .command_pool(pool)
            .command_buffer_count(1);
        let commands = device.allocate_command_buffers(&one)?[0];
        device.begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default())?;
        device.cmd_dispatch(commands, 1, 1, 1);
        device.destroy_command_pool(pool, None);
    }
    Ok(())
}
