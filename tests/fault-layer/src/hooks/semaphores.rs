//! What the host does to the values of timeline semaphores.

use ash::vk;

use super::Callbacks;
use super::chain::chained;
use super::state::DEVICES;
use crate::lock;

hooks! {
    fn vkCreateSemaphore(
        handle: vk::Device,
        info: *const vk::SemaphoreCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::Semaphore,
    ) -> vk::Result {
        may_fail!("vkCreateSemaphore");
        let device = DEVICES.get(handle);
        let result = (device.next.fp_v1_0().create_semaphore)(handle, info, callbacks, out);
        let timeline = chained::<vk::SemaphoreTypeCreateInfo>((*info).p_next);
        if let (Some(timeline), vk::Result::SUCCESS) = (timeline, result) {
            lock(&device.timelines).signal(*out, (*timeline).initial_value);
        }
        device.created("VkSemaphore", 1, result)
    }

    fn vkDestroySemaphore(handle: vk::Device, semaphore: vk::Semaphore, callbacks: Callbacks) {
        let device = DEVICES.get(handle);
        device.destroyed("VkSemaphore", semaphore);
        lock(&device.timelines).forget(semaphore);
        device.next.destroy_semaphore(semaphore, callbacks.as_ref());
    }

    fn vkSignalSemaphore(handle: vk::Device, info: *const vk::SemaphoreSignalInfo) -> vk::Result {
        may_fail!("vkSignalSemaphore");
        let device = DEVICES.get(handle);
        lock(&device.timelines).signal((*info).semaphore, (*info).value);
        (device.next.fp_v1_2().signal_semaphore)(handle, info)
    }
}
