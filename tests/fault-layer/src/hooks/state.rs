//! What the layer keeps for each instance and device.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use ash::vk;

use super::chain::Registry;
use super::imitated_queues::Queues;
use super::recording::Recording;
use crate::barriers::History;
use crate::heaps::Heaps;
use crate::schedule::Timelines;
use crate::{ledger, lock};

pub struct Instance {
    pub next: ash::Instance,
    pub next_function: vk::PFN_vkGetInstanceProcAddr,
}

pub static INSTANCES: Registry<Instance> = Registry::new();

pub struct Device {
    pub next: ash::Device,
    pub next_function: vk::PFN_vkGetDeviceProcAddr,
    /// The memory types as the application sees them.
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub heaps: Mutex<Heaps>,
    pub recordings: Mutex<HashMap<vk::CommandBuffer, Recording>>,
    pub histories: Mutex<HashMap<vk::Queue, History>>,
    pub timelines: Mutex<Timelines>,
    pub queues: Arc<Queues>,
    /// How many objects of each type are live.
    pub children: Mutex<BTreeMap<&'static str, i64>>,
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
