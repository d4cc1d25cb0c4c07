//! Instances, and what a physical device claims to be.

use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use ash::vk;

use super::chain::{answer, chained, dispatch_key, take_link};
use super::state::{INSTANCES, Instance, devices};
use super::{Callbacks, fault_layer_instance_function};
use crate::lock;
use crate::profile::{Import, PROFILE};

fn imitate(properties: &mut vk::PhysicalDeviceProperties) {
    if PROFILE.is_hardware {
        properties.device_type = vk::PhysicalDeviceType::VIRTUAL_GPU;
    }
    if let Some(most) = PROFILE.max_allocations {
        properties.limits.max_memory_allocation_count = most;
    }
}

/// # Safety
/// `physical` is live.
unsafe fn families(physical: vk::PhysicalDevice) -> Vec<vk::QueueFamilyProperties> {
    // SAFETY: the caller's promise.
    let real = unsafe {
        let instance = INSTANCES.get(physical);
        (instance.next).get_physical_device_queue_family_properties(physical)
    };
    if PROFILE.families.is_empty() {
        return real;
    }
    let sparse = real[0].queue_flags & vk::QueueFlags::SPARSE_BINDING;
    let imitate = |&(flags, count)| real[0].queue_flags(sparse | flags).queue_count(count);
    PROFILE.families.iter().map(imitate).collect()
}

hooks! {
    fn vkGetInstanceProcAddr(handle: vk::Instance, name: *const c_char) -> vk::PFN_vkVoidFunction {
        fault_layer_instance_function(handle, name)
    }

    fn vkCreateInstance(
        info: *const vk::InstanceCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::Instance,
    ) -> vk::Result {
        may_fail!("vkCreateInstance", ERROR_OUT_OF_HOST_MEMORY);
        let link = take_link((*info).p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO);
        let next_function = link.instance_function;
        let create = next_function(vk::Instance::null(), c"vkCreateInstance".as_ptr());
        let create = std::mem::transmute::<vk::PFN_vkVoidFunction, vk::PFN_vkCreateInstance>(create);
        let result = create(info, callbacks, out);
        if result == vk::Result::SUCCESS {
            let functions = ash::StaticFn { get_instance_proc_addr: next_function };
            let next = ash::Instance::load(&functions, *out);
            let instance = Arc::new(Instance { next, next_function });
            lock(&INSTANCES.0).insert(dispatch_key(*out), instance);
            crate::ledger::add("live", "VkInstance", 1);
        }
        result
    }

    fn vkDestroyInstance(handle: vk::Instance, callbacks: Callbacks) {
        let instance = INSTANCES.get(handle);
        lock(&INSTANCES.0).remove(&dispatch_key(handle));
        crate::ledger::add("live", "VkInstance", -1);
        instance.next.destroy_instance(callbacks.as_ref());
    }

    fn vkEnumeratePhysicalDevices(
        handle: vk::Instance,
        count: *mut u32,
        out: *mut vk::PhysicalDevice,
    ) -> vk::Result {
        may_fail!("vkEnumeratePhysicalDevices", ERROR_OUT_OF_HOST_MEMORY);
        (INSTANCES.get(handle).next.fp_v1_0().enumerate_physical_devices)(handle, count, out)
    }

    fn vkEnumerateDeviceExtensionProperties(
        physical: vk::PhysicalDevice,
        layer: *const c_char,
        count: *mut u32,
        out: *mut vk::ExtensionProperties,
    ) -> vk::Result {
        may_fail!("vkEnumerateDeviceExtensionProperties", ERROR_OUT_OF_HOST_MEMORY);
        let list = INSTANCES.get(physical).next.fp_v1_0().enumerate_device_extension_properties;
        if !layer.is_null() || PROFILE.import != Import::Absent {
            return list(physical, layer, count, out);
        }
        let mut offered = 0;
        let _ = list(physical, null(), &mut offered, null_mut());
        let mut extensions = vec![vk::ExtensionProperties::default(); offered as usize];
        let _ = list(physical, null(), &mut offered, extensions.as_mut_ptr());
        extensions.retain(|e| e.extension_name_as_c_str() != Ok(vk::EXT_EXTERNAL_MEMORY_HOST_NAME));
        answer(&extensions, count, out, |slot, item| *slot = *item)
    }

    fn vkGetPhysicalDeviceProperties(
        physical: vk::PhysicalDevice,
        out: *mut vk::PhysicalDeviceProperties,
    ) {
        *out = INSTANCES.get(physical).next.get_physical_device_properties(physical);
        imitate(&mut *out);
    }

    fn vkGetPhysicalDeviceProperties2(
        physical: vk::PhysicalDevice,
        out: *mut vk::PhysicalDeviceProperties2,
    ) {
        INSTANCES.get(physical).next.get_physical_device_properties2(physical, &mut *out);
        imitate(&mut (*out).properties);
        let Some(largest) = PROFILE.max_allocation_size else { return };
        if let Some(found) = chained::<vk::PhysicalDeviceMaintenance3Properties>((*out).p_next) {
            (*found).max_memory_allocation_size = largest;
        }
        if let Some(found) = chained::<vk::PhysicalDeviceVulkan11Properties>((*out).p_next) {
            (*found).max_memory_allocation_size = largest;
        }
    }

    fn vkGetPhysicalDeviceMemoryProperties(
        physical: vk::PhysicalDevice,
        out: *mut vk::PhysicalDeviceMemoryProperties,
    ) {
        let real = INSTANCES.get(physical).next.get_physical_device_memory_properties(physical);
        *out = PROFILE.memory.unwrap_or(real);
    }

    fn vkGetPhysicalDeviceMemoryProperties2(
        physical: vk::PhysicalDevice,
        out: *mut vk::PhysicalDeviceMemoryProperties2,
    ) {
        INSTANCES.get(physical).next.get_physical_device_memory_properties2(physical, &mut *out);
        let Some(memory) = PROFILE.memory else { return };
        (*out).memory_properties = memory;
        if let Some(budget) = chained::<vk::PhysicalDeviceMemoryBudgetPropertiesEXT>((*out).p_next) {
            (*budget).heap_budget = memory.memory_heaps.map(|heap| heap.size);
            let used = |heap| devices().iter().map(|device| lock(&device.heaps).used(heap)).sum();
            (*budget).heap_usage = std::array::from_fn(used);
        }
    }

    fn vkGetPhysicalDeviceQueueFamilyProperties(
        physical: vk::PhysicalDevice,
        count: *mut u32,
        out: *mut vk::QueueFamilyProperties,
    ) {
        let _ = answer(&families(physical), count, out, |slot, item| *slot = *item);
    }

    fn vkGetPhysicalDeviceQueueFamilyProperties2(
        physical: vk::PhysicalDevice,
        count: *mut u32,
        out: *mut vk::QueueFamilyProperties2,
    ) {
        let _ = answer(&families(physical), count, out, |slot, item| {
            slot.queue_family_properties = *item;
        });
    }
}
