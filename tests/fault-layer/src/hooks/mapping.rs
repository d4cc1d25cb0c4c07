//! Mapping memory for the host.

use std::ffi::c_void;
use std::ops::Range;

use ash::vk;

use super::chain::chained;
use super::state::{DEVICES, Device, devices};
use crate::map_rules::MapRequest;
use crate::pages::{Pages, page_size};
use crate::profile::PROFILE;
use crate::{ledger, lock, violation};

/// The layer's own pages behind a `VkDeviceMemory`.
pub struct Backing {
    pub pages: Pages,
    /// The application's mapping of them, if the driver has placed maps. It goes with the memory.
    pub mapping: Option<Pages>,
}

/// Whether any device's memory is mapped in the range.
fn is_taken(range: Range<u64>) -> bool {
    devices().iter().any(|device| {
        let backings = lock(&device.backings);
        let mut mappings = backings.values().flat_map(|backing| &backing.mapping);
        mappings.any(|mapping| mapping.overlaps(&range))
    })
}

/// # Safety
/// As for `vkMapMemory2KHR`.
unsafe fn map(
    device: &Device,
    memory: vk::DeviceMemory,
    request: MapRequest,
    out: *mut *mut c_void,
) -> vk::Result {
    may_fail!("vkMapMemory", ERROR_MEMORY_MAP_FAILED);
    let allocation = device.allocation(memory);
    let checked = request.check(&allocation, device.map_features, page_size());
    checked.unwrap_or_else(|fault| violation(fault));
    let MapRequest {
        offset,
        size,
        place,
    } = request;
    if place.is_some_and(|start| is_taken(start..start + allocation.size)) {
        violation("a placed map overlaps the mapping of other memory");
    }
    let mut backings = lock(&device.backings);
    let Some(backing) = backings
        .get_mut(&memory)
        .filter(|_| PROFILE.has_placed_maps)
    else {
        let (next, flags) = (&device.next, vk::MemoryMapFlags::empty());
        return match place {
            // Lavapipe's own memory cannot be placed.
            Some(_) => vk::Result::ERROR_MEMORY_MAP_FAILED,
            // SAFETY: the caller's promise.
            None => unsafe {
                (next.fp_v1_0().map_memory)(next.handle(), memory, offset, size, flags, out)
            },
        };
    };
    if backing.mapping.is_some() {
        violation("memory is mapped twice");
    }
    // SAFETY: the application gives up what it has at the place.
    backing.mapping = unsafe { backing.pages.alias(place) };
    let Some(mapping) = &backing.mapping else {
        return vk::Result::ERROR_MEMORY_MAP_FAILED;
    };
    if place.is_some() {
        ledger::add("placed", "map", 1);
    }
    // SAFETY: the caller's promise.
    unsafe { *out = (mapping.start + offset) as *mut c_void };
    vk::Result::SUCCESS
}

/// # Safety
/// As for `vkUnmapMemory2KHR`.
unsafe fn unmap(device: &Device, memory: vk::DeviceMemory, reserves: bool) -> vk::Result {
    if reserves && !device.map_features.unmap_reserve {
        violation("a range is reserved without the feature memoryUnmapReserve");
    }
    if reserves && device.allocation(memory).host_pointer.is_some() {
        violation("the range of imported host memory is reserved");
    }
    let mut backings = lock(&device.backings);
    let backing = backings
        .get_mut(&memory)
        .filter(|_| PROFILE.has_placed_maps);
    match backing.map(|backing| backing.mapping.take()) {
        Some(Some(mapping)) if reserves => mapping.reserve(),
        Some(Some(mapping)) => drop(mapping),
        Some(None) => violation("memory is unmapped that is not mapped"),
        None if reserves => return vk::Result::ERROR_MEMORY_MAP_FAILED,
        // SAFETY: the caller's promise.
        None => unsafe { device.next.unmap_memory(memory) },
    }
    vk::Result::SUCCESS
}

hooks! {
    fn vkMapMemory(
        handle: vk::Device,
        memory: vk::DeviceMemory,
        offset: u64,
        size: u64,
        flags: vk::MemoryMapFlags,
        out: *mut *mut c_void,
    ) -> vk::Result {
        let place = flags.contains(vk::MemoryMapFlags::PLACED_EXT).then_some(0);
        map(&DEVICES.get(handle), memory, MapRequest { offset, size, place }, out)
    }

    fn vkMapMemory2(
        handle: vk::Device,
        info: *const vk::MemoryMapInfoKHR,
        out: *mut *mut c_void,
    ) -> vk::Result {
        let vk::MemoryMapInfoKHR { p_next, flags, memory, offset, size, .. } = *info;
        let placed = chained::<vk::MemoryMapPlacedInfoEXT>(p_next);
        let address = placed.map_or(0, |placed| (*placed).p_placed_address as u64);
        let place = flags.contains(vk::MemoryMapFlags::PLACED_EXT).then_some(address);
        map(&DEVICES.get(handle), memory, MapRequest { offset, size, place }, out)
    }

    fn vkUnmapMemory(handle: vk::Device, memory: vk::DeviceMemory) {
        let _ = unmap(&DEVICES.get(handle), memory, false);
    }

    fn vkUnmapMemory2(handle: vk::Device, info: *const vk::MemoryUnmapInfoKHR) -> vk::Result {
        let reserves = (*info).flags.contains(vk::MemoryUnmapFlagsKHR::RESERVE_EXT);
        unmap(&DEVICES.get(handle), (*info).memory, reserves)
    }
}
