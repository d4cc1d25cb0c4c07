//! Memory and buffers. Every imitated memory type is the driver's first.

use std::ffi::c_void;

use ash::vk::{self, MemoryPropertyFlags as Memory};

use super::Callbacks;
use super::chain::chained;
use super::state::{DEVICES, Device};
use crate::heaps::{Allocation, is_private_anonymous};
use crate::profile::{Import, PROFILE};
use crate::{ledger, lock, violation};

fn accepts_import(start: *mut c_void, size: u64) -> bool {
    match PROFILE.import {
        Import::Works => true,
        Import::Absent | Import::Refused => false,
        Import::PrivateOnly => {
            let maps = std::fs::read("/proc/self/maps").expect("procfs is mounted");
            is_private_anonymous(&String::from_utf8_lossy(&maps), start.addr() as u64, size)
        }
    }
}

/// Replaces the driver's set of types with the imitated types that `suits` accepts.
fn imitate_types(bits: &mut u32, suits: impl Fn(Memory) -> bool) {
    if let Some(memory) = PROFILE.memory {
        let types = memory.memory_types_as_slice().iter().enumerate();
        let suitable = types.filter(|(_, found)| suits(found.property_flags));
        *bits = suitable.map(|(index, _)| 1 << index).sum();
    }
}

/// As on a card, imported memory is the host's, unless there is no other.
fn can_hold_import(device: &Device, flags: Memory) -> bool {
    let is_unified = device.memory.memory_heap_count == 1;
    flags.contains(Memory::HOST_VISIBLE) && (is_unified || !flags.contains(Memory::DEVICE_LOCAL))
}

hooks! {
    fn vkAllocateMemory(
        handle: vk::Device,
        info: *const vk::MemoryAllocateInfo,
        callbacks: Callbacks,
        out: *mut vk::DeviceMemory,
    ) -> vk::Result {
        let (device, mut info) = (DEVICES.get(handle), *info);
        let import = chained::<vk::ImportMemoryHostPointerInfoEXT>(info.p_next);
        let wanted = Allocation {
            memory_type: device.memory.memory_types_as_slice()[info.memory_type_index as usize],
            size: info.allocation_size,
            is_import: import.is_some(),
        };
        let mut heaps = lock(&device.heaps);
        if let Some(import) = import {
            if !can_hold_import(&device, wanted.memory_type.property_flags) {
                violation("host memory is imported as a type that cannot hold it");
            }
            if ledger::is_due("import") || !accepts_import((*import).p_host_pointer, wanted.size) {
                ledger::add("refused", "import", 1);
                return heaps.refuse_import(&PROFILE, wanted.size);
            }
        } else {
            may_fail!("vkAllocateMemory");
        }
        match heaps.admit(&PROFILE, &wanted) {
            Err(vk::Result::ERROR_TOO_MANY_OBJECTS) => violation("maxMemoryAllocationCount is exceeded"),
            Err(error) => return error,
            Ok(()) => {}
        }
        if PROFILE.memory.is_some() {
            info.memory_type_index = 0;
        }
        let result = (device.next.fp_v1_0().allocate_memory)(handle, &info, callbacks, out);
        if result == vk::Result::SUCCESS {
            heaps.insert(*out, wanted);
            ledger::add("bytes", wanted.class(), wanted.size as i64);
        }
        device.created("VkDeviceMemory", 1, result)
    }

    fn vkFreeMemory(handle: vk::Device, memory: vk::DeviceMemory, callbacks: Callbacks) {
        let device = DEVICES.get(handle);
        if let Some(freed) = lock(&device.heaps).remove(memory) {
            ledger::add("bytes", freed.class(), -(freed.size as i64));
        }
        device.destroyed("VkDeviceMemory", memory);
        device.next.free_memory(memory, callbacks.as_ref());
    }

    fn vkMapMemory(
        handle: vk::Device,
        memory: vk::DeviceMemory,
        offset: u64,
        size: u64,
        flags: vk::MemoryMapFlags,
        out: *mut *mut c_void,
    ) -> vk::Result {
        may_fail!("vkMapMemory", ERROR_MEMORY_MAP_FAILED);
        let device = DEVICES.get(handle);
        if !lock(&device.heaps).get(memory).is_some_and(|found| found.has(Memory::HOST_VISIBLE)) {
            violation("memory is mapped that is not host-visible");
        }
        (device.next.fp_v1_0().map_memory)(handle, memory, offset, size, flags, out)
    }

    fn vkGetMemoryHostPointerPropertiesEXT(
        handle: vk::Device,
        kind: vk::ExternalMemoryHandleTypeFlags,
        pointer: *const c_void,
        out: *mut vk::MemoryHostPointerPropertiesEXT,
    ) -> vk::Result {
        may_fail!("vkGetMemoryHostPointerPropertiesEXT", ERROR_INVALID_EXTERNAL_HANDLE);
        let device = DEVICES.get(handle);
        let next: vk::PFN_vkGetMemoryHostPointerPropertiesEXT =
            device.extension(c"vkGetMemoryHostPointerPropertiesEXT");
        let result = next(handle, kind, pointer, out);
        imitate_types(&mut (*out).memory_type_bits, |flags| can_hold_import(&device, flags));
        result
    }

    fn vkGetMemoryFdKHR(
        handle: vk::Device,
        info: *const vk::MemoryGetFdInfoKHR,
        out: *mut i32,
    ) -> vk::Result {
        may_fail!("vkGetMemoryFdKHR", ERROR_TOO_MANY_OBJECTS);
        let next: vk::PFN_vkGetMemoryFdKHR = DEVICES.get(handle).extension(c"vkGetMemoryFdKHR");
        next(handle, info, out)
    }

    fn vkCreateBuffer(
        handle: vk::Device,
        info: *const vk::BufferCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::Buffer,
    ) -> vk::Result {
        may_fail!("vkCreateBuffer");
        let (device, mut info) = (DEVICES.get(handle), *info);
        if !PROFILE.families.is_empty() {
            (info.sharing_mode, info.queue_family_index_count) = (vk::SharingMode::EXCLUSIVE, 0);
        }
        let result = (device.next.fp_v1_0().create_buffer)(handle, &info, callbacks, out);
        device.created("VkBuffer", 1, result)
    }

    fn vkGetBufferMemoryRequirements(
        handle: vk::Device,
        buffer: vk::Buffer,
        out: *mut vk::MemoryRequirements,
    ) {
        *out = DEVICES.get(handle).next.get_buffer_memory_requirements(buffer);
        imitate_types(&mut (*out).memory_type_bits, |_| true);
    }

    fn vkGetBufferMemoryRequirements2(
        handle: vk::Device,
        info: *const vk::BufferMemoryRequirementsInfo2,
        out: *mut vk::MemoryRequirements2,
    ) {
        DEVICES.get(handle).next.get_buffer_memory_requirements2(&*info, &mut *out);
        imitate_types(&mut (*out).memory_requirements.memory_type_bits, |_| true);
    }

    fn vkBindBufferMemory(
        handle: vk::Device,
        buffer: vk::Buffer,
        memory: vk::DeviceMemory,
        offset: u64,
    ) -> vk::Result {
        may_fail!("vkBindBufferMemory");
        (DEVICES.get(handle).next.fp_v1_0().bind_buffer_memory)(handle, buffer, memory, offset)
    }
}
