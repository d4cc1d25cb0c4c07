//! Making and destroying devices.

use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex};

use ash::vk;

use super::chain::{array, dispatch_key, take_link};
use super::imitated_queues::Queues;
use super::state::{DEVICES, Device, INSTANCES};
use super::{Callbacks, fault_layer_device_function};
use crate::profile::{Import, PROFILE};
use crate::{ledger, lock, violation};

hooks! {
    fn vkGetDeviceProcAddr(handle: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
        fault_layer_device_function(handle, name)
    }

    fn vkCreateDevice(
        physical: vk::PhysicalDevice,
        info: *const vk::DeviceCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::Device,
    ) -> vk::Result {
        may_fail!("vkCreateDevice");
        let mut info = *info;
        let extensions = array(info.pp_enabled_extension_names, info.enabled_extension_count);
        let is_import = |&name| CStr::from_ptr(name) == vk::EXT_EXTERNAL_MEMORY_HOST_NAME;
        if PROFILE.import == Import::Absent && extensions.iter().any(is_import) {
            return vk::Result::ERROR_EXTENSION_NOT_PRESENT;
        }
        let one_queue = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        if !PROFILE.families.is_empty() {
            (info.p_queue_create_infos, info.queue_create_info_count) = (one_queue.as_ptr(), 1);
        }
        let link = take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO);
        let next_function = link.device_function.expect("a device's link has both functions");
        let instance = INSTANCES.get(physical);
        let result = (instance.next.fp_v1_0().create_device)(physical, &info, callbacks, out);
        if result != vk::Result::SUCCESS {
            return result;
        }
        let load = |name: &CStr| {
            next_function(*out, name.as_ptr()).map_or(std::ptr::null(), |found| found as _)
        };
        let real_memory = instance.next.get_physical_device_memory_properties(physical);
        let next = ash::Device::load_with(load, *out);
        let device = Arc::new(Device {
            queues: Queues::start(next.clone()),
            next,
            next_function,
            memory: PROFILE.memory.unwrap_or(real_memory),
            heaps: Mutex::default(),
            recordings: Mutex::default(),
            histories: Mutex::default(),
            timelines: Mutex::default(),
            children: Mutex::default(),
        });
        lock(&DEVICES.0).insert(dispatch_key(*out), device);
        ledger::add("live", "VkDevice", 1);
        result
    }

    fn vkDestroyDevice(handle: vk::Device, callbacks: Callbacks) {
        let device = DEVICES.get(handle);
        lock(&DEVICES.0).remove(&dispatch_key(handle));
        device.queues.stop();
        if let Some((kind, count)) = lock(&device.children).iter().find(|(_, n)| **n != 0) {
            violation(format!("a device is destroyed with {count} live {kind}"));
        }
        ledger::add("live", "VkDevice", -1);
        device.next.destroy_device(callbacks.as_ref());
    }
}
