//! Buffers.

use ash::vk;

use super::Callbacks;
use super::state::{DEVICES, Device};
use crate::profile::PROFILE;
use crate::{lock, violation};

/// The `memoryTypeBits` of every buffer.
fn allowed_types(device: &Device) -> u32 {
    (PROFILE.buffer_types).unwrap_or((1 << device.memory.memory_type_count) - 1)
}

fn imitate(device: &Device, buffer: vk::Buffer, requirements: &mut vk::MemoryRequirements) {
    requirements.memory_type_bits = allowed_types(device);
    requirements.size = requirements.size.max(lock(&device.buffer_sizes)[&buffer]);
}

hooks! {
    fn vkCreateBuffer(
        handle: vk::Device,
        info: *const vk::BufferCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::Buffer,
    ) -> vk::Result {
        may_fail!("vkCreateBuffer");
        let (device, mut info) = (DEVICES.get(handle), *info);
        let size = info.size;
        if size > device.max_buffer_size {
            violation(format!("a buffer of {size} bytes exceeds maxBufferSize"));
        }
        // Lavapipe ends one byte short of ANV's 4 GiB, but checks no access against the size.
        if size == 1 << 32 {
            info.size -= 1;
        }
        if !PROFILE.families.is_empty() {
            (info.sharing_mode, info.queue_family_index_count) = (vk::SharingMode::EXCLUSIVE, 0);
        }
        let result = (device.next.fp_v1_0().create_buffer)(handle, &info, callbacks, out);
        if result == vk::Result::SUCCESS {
            lock(&device.buffer_sizes).insert(*out, size);
        }
        device.created("VkBuffer", 1, result)
    }

    fn vkDestroyBuffer(handle: vk::Device, buffer: vk::Buffer, callbacks: Callbacks) {
        let device = DEVICES.get(handle);
        lock(&device.buffer_sizes).remove(&buffer);
        device.destroyed("VkBuffer", buffer);
        device.next.destroy_buffer(buffer, callbacks.as_ref());
    }

    fn vkGetBufferMemoryRequirements(
        handle: vk::Device,
        buffer: vk::Buffer,
        out: *mut vk::MemoryRequirements,
    ) {
        let device = DEVICES.get(handle);
        *out = device.next.get_buffer_memory_requirements(buffer);
        imitate(&device, buffer, &mut *out);
    }

    fn vkGetBufferMemoryRequirements2(
        handle: vk::Device,
        info: *const vk::BufferMemoryRequirementsInfo2,
        out: *mut vk::MemoryRequirements2,
    ) {
        let device = DEVICES.get(handle);
        device.next.get_buffer_memory_requirements2(&*info, &mut *out);
        imitate(&device, (*info).buffer, &mut (*out).memory_requirements);
    }

    fn vkGetBufferDeviceAddress(
        handle: vk::Device,
        info: *const vk::BufferDeviceAddressInfo,
    ) -> u64 {
        let real = DEVICES.get(handle).next.get_buffer_device_address(&*info);
        PROFILE.addresses.map_or(real, |addresses| addresses.flip(real))
    }

    fn vkBindBufferMemory(
        handle: vk::Device,
        buffer: vk::Buffer,
        memory: vk::DeviceMemory,
        offset: u64,
    ) -> vk::Result {
        may_fail!("vkBindBufferMemory");
        let device = DEVICES.get(handle);
        if allowed_types(&device) >> device.allocation(memory).type_index & 1 == 0 {
            violation("a buffer is bound to a type of memory that it does not allow");
        }
        (device.next.fp_v1_0().bind_buffer_memory)(handle, buffer, memory, offset)
    }
}
