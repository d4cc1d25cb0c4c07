//! Making and destroying instances.

use std::ffi::c_char;
use std::sync::Arc;

use ash::vk;

use super::chain::{dispatch_key, take_link};
use super::state::{INSTANCES, Instance};
use super::{Callbacks, fault_layer_instance_function};
use crate::lock;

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
}
