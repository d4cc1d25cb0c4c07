//! Devices, and the count of their children.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex};

use ash::vk;

use super::chain::{Registry, array, dispatch_key, take_link};
use super::instance::INSTANCES;
use super::queue::Queues;
use super::{Callbacks, fault_layer_device_function};
use crate::barriers::Recording;
use crate::heaps::Heaps;
use crate::profile::{Import, PROFILE};
use crate::{ledger, lock, violation};

pub struct Device {
    pub next: ash::Device,
    pub next_function: vk::PFN_vkGetDeviceProcAddr,
    /// The memory types as the application sees them.
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub heaps: Mutex<Heaps>,
    pub recordings: Mutex<HashMap<vk::CommandBuffer, Recording>>,
    pub queues: Queues,
    children: Mutex<BTreeMap<&'static str, i64>>,
}

pub static DEVICES: Registry<Device> = Registry::new();

pub fn devices() -> Vec<Arc<Device>> {
    lock(&DEVICES.0).values().cloned().collect()
}

impl Device {
    /// Counts `count` new children if `result` says that they were made.
    pub fn created(&self, kind: &'static str, count: u32, result: vk::Result) -> vk::Result {
        if result == vk::Result::SUCCESS {
            self.count(kind, count.into());
        }
        result
    }

    pub fn destroyed(&self, kind: &'static str, handle: impl vk::Handle) {
        if !handle.is_null() {
            self.count(kind, -1);
        }
    }

    fn count(&self, kind: &'static str, change: i64) {
        *lock(&self.children).entry(kind).or_default() += change;
        ledger::add("live", kind, change);
    }

    /// An extension's function in the next layer.
    ///
    /// # Safety
    /// `F` is the type of the function with this name, whose extension is enabled.
    pub unsafe fn extension<F>(&self, name: &CStr) -> F {
        // SAFETY: the caller's promise.
        unsafe {
            std::mem::transmute_copy(&(self.next_function)(self.next.handle(), name.as_ptr()))
        }
    }
}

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
        let device = Arc::new(Device {
            next: ash::Device::load_with(load, *out),
            next_function,
            memory: PROFILE.memory.unwrap_or(real_memory),
            heaps: Mutex::default(),
            recordings: Mutex::default(),
            queues: Queues::default(),
            children: Mutex::default(),
        });
        device.start_queues();
        lock(&DEVICES.0).insert(dispatch_key(*out), device);
        ledger::add("live", "VkDevice", 1);
        result
    }

    fn vkDestroyDevice(handle: vk::Device, callbacks: Callbacks) {
        let device = DEVICES.get(handle);
        lock(&DEVICES.0).remove(&dispatch_key(handle));
        device.stop_queues();
        if let Some((kind, count)) = lock(&device.children).iter().find(|(_, n)| **n != 0) {
            violation(format!("a device is destroyed with {count} live {kind}"));
        }
        ledger::add("live", "VkDevice", -1);
        device.next.destroy_device(callbacks.as_ref());
    }
}
