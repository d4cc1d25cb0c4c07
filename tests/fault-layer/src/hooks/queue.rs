//! Submissions and waits.

use std::ffi::c_void;

use ash::vk::{self, Handle};

use super::chain::{array, chained, dispatch_key};
use super::imitated_queues::real;
use super::kernel_driver;
use super::state::{DEVICES, Device};
use crate::profile::{Family, PROFILE};
use crate::schedule::Batch;
use crate::{ledger, lock, violation};

/// A batch with only its semaphores, whose values are in the chain `next`.
///
/// # Safety
/// `next` is a `pNext` chain.
unsafe fn with_semaphores(
    next: *const c_void,
    waits: &[vk::Semaphore],
    signals: &[vk::Semaphore],
) -> Batch {
    // SAFETY: the caller's promise.
    unsafe {
        let values = chained::<vk::TimelineSemaphoreSubmitInfo>(next);
        let values = values.map(|found| *found).unwrap_or_default();
        Batch {
            waits: waits.into(),
            wait_values: array(
                values.p_wait_semaphore_values,
                values.wait_semaphore_value_count,
            )
            .into(),
            signals: signals.into(),
            signal_values: array(
                values.p_signal_semaphore_values,
                values.signal_semaphore_value_count,
            )
            .into(),
            ..Batch::default()
        }
    }
}

/// # Safety
/// `info` is valid.
unsafe fn copy_batch(queue: vk::Queue, info: &vk::SubmitInfo) -> Batch {
    // SAFETY: the caller's promise.
    unsafe {
        let waits = array(info.p_wait_semaphores, info.wait_semaphore_count);
        let signals = array(info.p_signal_semaphores, info.signal_semaphore_count);
        Batch {
            queue,
            wait_stages: array(info.p_wait_dst_stage_mask, info.wait_semaphore_count).into(),
            commands: array(info.p_command_buffers, info.command_buffer_count).into(),
            ..with_semaphores(info.p_next, waits, signals)
        }
    }
}

/// Checks the semaphores and the barriers of a batch that its queue accepts.
fn check(device: &Device, batch: &mut Batch) -> Result<(), String> {
    lock(&device.timelines).submit(batch)?;
    let mut histories = lock(&device.histories);
    let history = histories.entry(batch.queue).or_default();
    batch
        .wait_stages
        .iter()
        .for_each(|&stages| history.wait(stages));
    let mut recordings = lock(&device.recordings);
    for commands in &batch.commands {
        let recording = recordings.get(commands);
        let recording = recording.ok_or("a command buffer is submitted with no new recording")?;
        // With no semaphore, only a flag in host memory can tell the host that a batch is done.
        let ends_in_flag = batch.signals.is_empty() && batch.commands.last() == Some(commands);
        history.submit(&recording.steps, ends_in_flag)?;
        if recording.is_submitted_once {
            recordings.remove(commands);
        }
    }
    Ok(())
}

/// Mesa makes one job of the batches of a call wherever it can.
///
/// # Safety
/// `infos` are valid.
unsafe fn times_out(device: &Device, infos: &[vk::SubmitInfo]) -> bool {
    let recordings = lock(&device.recordings);
    // SAFETY: the caller's promise.
    unsafe {
        let commands = (infos.iter())
            .flat_map(|info| array(info.p_command_buffers, info.command_buffer_count));
        let recordings = commands.filter_map(|commands| recordings.get(commands));
        kernel_driver::times_out(recordings.flat_map(|recording| &recording.loads))
    }
}

hooks! {
    fn vkGetDeviceQueue(handle: vk::Device, family: u32, index: u32, out: *mut vk::Queue) {
        let device = DEVICES.get(handle);
        let real = match PROFILE.families.is_empty() {
            true => device.next.get_device_queue(family, index),
            false => device.next.get_device_queue(0, 0),
        };
        *out = device.queues.handle((family, index), dispatch_key(handle), real);
    }

    fn vkQueueSubmit(
        queue: vk::Queue,
        count: u32,
        infos: *const vk::SubmitInfo,
        fence: vk::Fence,
    ) -> vk::Result {
        let device = DEVICES.get(queue);
        may_fail!("vkQueueSubmit");
        if ledger::is_due("loss_at_submit") {
            device.queues.lose();
        }
        if let Some(cause) = kernel_driver::refusal(&device) {
            device.lose(cause);
        }
        // The submit succeeds, but its work never runs.
        if ledger::is_due("loss_after_submit") {
            device.queues.lose();
            return vk::Result::SUCCESS;
        }
        // So it is with a job that is reset.
        if !device.queues.is_lost() && times_out(&device, array(infos, count)) {
            device.lose("job_limit");
            return vk::Result::SUCCESS;
        }
        let batches = array(infos, count).iter().map(|info| {
            let mut batch = copy_batch(queue, info);
            check(&device, &mut batch).unwrap_or_else(|fault| violation(fault));
            batch
        });
        let fence = (!fence.is_null()).then(|| Batch { queue, fence, ..Batch::default() });
        device.queues.submit(batches.chain(fence))
    }

    fn vkQueueBindSparse(
        queue: vk::Queue,
        count: u32,
        infos: *const vk::BindSparseInfo,
        fence: vk::Fence,
    ) -> vk::Result {
        may_fail!("vkQueueBindSparse");
        let device = DEVICES.get(queue);
        let bind = device.next.fp_v1_0().queue_bind_sparse;
        device.queues.after_held_work(|| {
            for info in array(infos, count) {
                let waits = array(info.p_wait_semaphores, info.wait_semaphore_count);
                let signals = array(info.p_signal_semaphores, info.signal_semaphore_count);
                let mut batch = with_semaphores(info.p_next, waits, signals);
                let checked = lock(&device.timelines).submit(&mut batch);
                checked.unwrap_or_else(|fault| violation(fault));
            }
            bind(real(queue), count, infos, fence)
        })
    }

    fn vkQueueWaitIdle(queue: vk::Queue) -> vk::Result {
        let device = DEVICES.get(queue);
        let idle = device.next.fp_v1_0().queue_wait_idle;
        let queues = &device.queues;
        queues.wait("vkQueueWaitIdle", 0, |_| queues.after_held_work(|| idle(real(queue))))
    }

    fn vkDeviceWaitIdle(handle: vk::Device) -> vk::Result {
        let device = DEVICES.get(handle);
        let idle = device.next.fp_v1_0().device_wait_idle;
        let result = device.queues.after_held_work(|| idle(handle));
        // It fails only once the device is idle: nothing could be destroyed safely otherwise.
        device.queues.wait("vkDeviceWaitIdle", 0, |_| result)
    }

    fn vkWaitSemaphores(
        handle: vk::Device,
        info: *const vk::SemaphoreWaitInfo,
        timeout: u64,
    ) -> vk::Result {
        let device = DEVICES.get(handle);
        let wait = device.next.fp_v1_2().wait_semaphores;
        device.queues.wait("vkWaitSemaphores", timeout, |slice| wait(handle, info, slice))
    }

    fn vkWaitForFences(
        handle: vk::Device,
        count: u32,
        fences: *const vk::Fence,
        all: vk::Bool32,
        timeout: u64,
    ) -> vk::Result {
        let device = DEVICES.get(handle);
        let wait = device.next.fp_v1_0().wait_for_fences;
        device.queues.wait("vkWaitForFences", timeout, |slice| {
            wait(handle, count, fences, all, slice)
        })
    }

    fn vkGetSemaphoreCounterValue(
        handle: vk::Device,
        semaphore: vk::Semaphore,
        out: *mut u64,
    ) -> vk::Result {
        let device = DEVICES.get(handle);
        let read = device.next.fp_v1_2().get_semaphore_counter_value;
        device.queues.wait("vkGetSemaphoreCounterValue", 0, |_| read(handle, semaphore, out))
    }

    fn vkGetQueryPoolResults(
        handle: vk::Device,
        pool: vk::QueryPool,
        first: u32,
        count: u32,
        size: usize,
        out: *mut c_void,
        stride: u64,
        flags: vk::QueryResultFlags,
    ) -> vk::Result {
        let device = DEVICES.get(handle);
        let read = device.next.fp_v1_0().get_query_pool_results;
        let result = device.queues.wait("vkGetQueryPoolResults", 0, |_| {
            read(handle, pool, first, count, size, out, stride, flags)
        });
        // Every query is taken for a timestamp. No family's counter is narrower than 32 bits.
        if let Some(&Family(_, _, bits)) = PROFILE.families.first()
            && result == vk::Result::SUCCESS
            && flags.contains(vk::QueryResultFlags::TYPE_64)
        {
            for query in 0..u64::from(count) {
                *out.byte_add((query * stride) as usize).cast::<u64>() &= u64::MAX >> (64 - bits);
            }
        }
        result
    }
}
