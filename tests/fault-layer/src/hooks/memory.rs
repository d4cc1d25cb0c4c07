//! Allocating and importing memory. Every imitated memory type is the driver's first.

use std::ffi::c_void;

use ash::vk::{self, MemoryPropertyFlags as Memory};

use super::Callbacks;
use super::chain::chained;
use super::mapping::Backing;
use super::state::{DEVICES, Device};
use crate::budget::USAGE;
use crate::heaps::Allocation;
use crate::pages::Pages;
use crate::profile::PROFILE;
use crate::{ledger, lock, violation};

/// The `memoryTypeBits` of every host pointer. As on a card, imported memory is the host's, unless
/// there is no other.
fn import_types(device: &Device) -> u32 {
    let is_unified = device.memory.memory_heap_count == 1;
    let types = device.memory.memory_types_as_slice().iter().enumerate();
    let suitable = types.filter(|(_, found)| {
        let flags = found.property_flags;
        flags.contains(Memory::HOST_VISIBLE)
            && (is_unified || !flags.contains(Memory::DEVICE_LOCAL))
    });
    (PROFILE.import_types).unwrap_or(suitable.map(|(index, _)| 1 << index).sum())
}

fn check_import(device: &Device, wanted: &Allocation, start: u64) -> Result<(), vk::Result> {
    let size = wanted.size;
    if import_types(device) >> wanted.type_index & 1 == 0 {
        violation("host memory is imported as a type that cannot hold it");
    }
    if PROFILE.max_import_size.is_some_and(|most| size > most) {
        violation(format!("an import of {size} bytes would be cut short"));
    }
    let maps = || {
        let maps = std::fs::read("/proc/self/maps").expect("procfs is mounted");
        String::from_utf8_lossy(&maps).into_owned()
    };
    // An injected failure stands for a lack of memory, which no driver punishes.
    let is_injected = ledger::is_due("import");
    if !is_injected && PROFILE.import.accepts(start..start + size, maps) {
        return Ok(());
    }
    ledger::add("refused", "import", 1);
    if PROFILE.refused_import_loses_device && !is_injected {
        device.lose("refused_import");
        return Err(vk::Result::ERROR_DEVICE_LOST);
    }
    Err(lock(&device.heaps).refuse_import(&PROFILE, size))
}

/// Whether the layer may put its own pages behind an allocation. Lavapipe can export and bind
/// sparsely only memory that is its own, and dedicated memory is never bound sparsely.
///
/// # Safety
/// `next` is the `pNext` chain of a `VkMemoryAllocateInfo`.
unsafe fn can_back(device: &Device, next: *const c_void) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        chained::<vk::ImportMemoryHostPointerInfoEXT>(next).is_none()
            && chained::<vk::ImportMemoryFdInfoKHR>(next).is_none()
            && chained::<vk::ExportMemoryAllocateInfo>(next).is_none()
            && (!device.has_sparse_binding
                || chained::<vk::MemoryDedicatedAllocateInfo>(next).is_some())
    }
}

/// `sign` is 1 for a new allocation, and -1 for one that is freed.
fn count(allocation: &Allocation, sign: i64) {
    let bytes = sign * allocation.size as i64;
    ledger::add("bytes", allocation.class(), bytes);
    if allocation.host_pointer.is_some() {
        ledger::add("bytes", "imported", bytes);
        ledger::add("live", "import", sign);
    }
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
            type_index: info.memory_type_index,
            memory_type: device.memory.memory_types_as_slice()[info.memory_type_index as usize],
            size: info.allocation_size,
            host_pointer: import.map(|import| (*import).p_host_pointer as u64),
        };
        match wanted.host_pointer.map(|start| check_import(&device, &wanted, start)) {
            Some(Err(error)) => return error,
            Some(Ok(())) => {}
            None => may_fail!("vkAllocateMemory"),
        }
        let (mut heaps, mut usage) = (lock(&device.heaps), lock(&USAGE));
        match heaps.admit(&PROFILE, &usage, &wanted) {
            Err(vk::Result::ERROR_TOO_MANY_OBJECTS) => violation("maxMemoryAllocationCount is exceeded"),
            Err(error) => return error,
            Ok(()) => {}
        }
        if PROFILE.memory.is_some() {
            info.memory_type_index = 0;
        }
        let mut own_import = vk::ImportMemoryHostPointerInfoEXT::default()
            .handle_type(vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT);
        let mut backing = None;
        if let Some(addresses) = PROFILE.addresses.filter(|_| can_back(&device, info.p_next)) {
            let is_shared = PROFILE.has_placed_maps && wanted.has(Memory::HOST_VISIBLE);
            let alignment = addresses.alignment(wanted.size);
            let Some(pages) = Pages::new(wanted.size, alignment, is_shared) else {
                return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
            };
            (own_import.p_next, own_import.p_host_pointer) = (info.p_next, pages.start as _);
            info.p_next = (&raw const own_import).cast();
            backing = Some(Backing { pages, mapping: None });
        }
        let result = (device.next.fp_v1_0().allocate_memory)(handle, &info, callbacks, out);
        if result == vk::Result::SUCCESS {
            lock(&device.backings).extend(backing.map(|backing| (*out, backing)));
            heaps.insert(&PROFILE, &mut usage, *out, wanted);
            count(&wanted, 1);
        }
        device.created("VkDeviceMemory", 1, result)
    }

    fn vkFreeMemory(handle: vk::Device, memory: vk::DeviceMemory, callbacks: Callbacks) {
        let device = DEVICES.get(handle);
        if let Some(freed) = lock(&device.heaps).remove(&PROFILE, &mut lock(&USAGE), memory) {
            count(&freed, -1);
        }
        device.destroyed("VkDeviceMemory", memory);
        // First, since another thread may be given the handle as soon as it is free.
        let backing = lock(&device.backings).remove(&memory);
        device.next.free_memory(memory, callbacks.as_ref());
        drop(backing);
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
        (*out).memory_type_bits = import_types(&device);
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
}
