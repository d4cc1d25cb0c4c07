//! Queues and waits: several queues on the driver's one, held-back work, and the loss of a device.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ash::vk::{self, Handle};

use super::chain::{array, chained, dispatch_key};
use super::device::{DEVICES, Device};
use crate::profile::PROFILE;
use crate::schedule::{Batch, newest_first};
use crate::{ledger, lock, violation};

const LOST: vk::Result = vk::Result::ERROR_DEVICE_LOST;
/// How long imitated queues collect work before they run it out of order.
const LAG: Duration = Duration::from_micros(100);
/// How often a wait looks whether its device is lost.
const WAIT_SLICE_NS: u64 = 20_000_000;

/// What a `VkQueue` of this layer points to.
#[repr(C)]
struct Queue {
    dispatch_key: usize,
    real: vk::Queue,
}

#[derive(Default)]
struct State {
    by_family_and_index: HashMap<(u32, u32), Box<Queue>>,
    held: Vec<Batch>,
    is_stalled: bool,
    is_closing: bool,
}

#[derive(Default)]
pub struct Queues {
    /// Its lock is also the one that the driver's queues need.
    state: Mutex<State>,
    changed: Condvar,
    is_lost: AtomicBool,
    runner: Mutex<Option<JoinHandle<()>>>,
}

/// # Safety
/// `queue` came from this layer, and its device is live.
unsafe fn real(queue: vk::Queue) -> vk::Queue {
    // SAFETY: the caller's promise.
    unsafe { (*(queue.as_raw() as *const Queue)).real }
}

/// # Safety
/// `info` is valid.
unsafe fn copy_batch(queue: vk::Queue, info: &vk::SubmitInfo) -> Batch {
    // SAFETY: the caller's promise.
    unsafe {
        let values = chained::<vk::TimelineSemaphoreSubmitInfo>(info.p_next);
        let values = values.map(|found| *found).unwrap_or_default();
        let (waits, signals) = (
            values.wait_semaphore_value_count,
            values.signal_semaphore_value_count,
        );
        Batch {
            queue,
            waits: array(info.p_wait_semaphores, info.wait_semaphore_count).into(),
            wait_values: array(values.p_wait_semaphore_values, waits).into(),
            wait_stages: array(info.p_wait_dst_stage_mask, info.wait_semaphore_count).into(),
            commands: array(info.p_command_buffers, info.command_buffer_count).into(),
            signals: array(info.p_signal_semaphores, info.signal_semaphore_count).into(),
            signal_values: array(values.p_signal_semaphore_values, signals).into(),
            fence: vk::Fence::null(),
        }
    }
}

impl Device {
    pub fn start_queues(self: &Arc<Self>) {
        if !PROFILE.families.is_empty() {
            let device = self.clone();
            *lock(&self.queues.runner) = Some(thread::spawn(move || device.run_late()));
        }
    }

    pub fn stop_queues(&self) {
        let mut state = lock(&self.queues.state);
        if !state.held.is_empty() {
            violation("a device is destroyed with work pending");
        }
        state.is_closing = true;
        drop(state);
        self.queues.changed.notify_all();
        if let Some(runner) = lock(&self.queues.runner).take() {
            runner.join().expect("the runner does not panic");
        }
    }

    pub fn set_stalled(&self, is_stalled: bool) {
        let mut state = lock(&self.queues.state);
        state.is_stalled = is_stalled;
        self.release(&mut state);
        self.queues.changed.notify_all();
    }

    /// Work that was held back never runs. What the driver has finishes first, since a lost device
    /// touches no memory.
    pub fn lose(&self) {
        let mut state = lock(&self.queues.state);
        (state.held, state.is_stalled) = (Vec::new(), false);
        // SAFETY: the device is live, and its queues are locked.
        unsafe { self.next.device_wait_idle() }.expect("the real device works");
        self.queues.is_lost.store(true, SeqCst);
        self.queues.changed.notify_all();
    }

    fn is_lost(&self) -> bool {
        self.queues.is_lost.load(SeqCst)
    }

    fn lock_when(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let Queues { state, changed, .. } = &self.queues;
        let woken = changed.wait_while(lock(state), |state| !is_ready(state));
        woken.expect("a panic in a hook aborts")
    }

    fn run_late(&self) {
        let has_news =
            |state: &State| state.is_closing || !(state.held.is_empty() || state.is_stalled);
        while !self.lock_when(has_news).is_closing {
            thread::sleep(LAG);
            self.release(&mut lock(&self.queues.state));
        }
    }

    fn release(&self, state: &mut State) {
        if state.is_stalled {
            return;
        }
        let held = std::mem::take(&mut state.held);
        for batch in newest_first(&held).into_iter().map(|at| &held[at]) {
            let mut values = vk::TimelineSemaphoreSubmitInfo::default()
                .wait_semaphore_values(&batch.wait_values)
                .signal_semaphore_values(&batch.signal_values);
            let info = vk::SubmitInfo::default()
                .wait_semaphores(&batch.waits)
                .wait_dst_stage_mask(&batch.wait_stages)
                .command_buffers(&batch.commands)
                .signal_semaphores(&batch.signals)
                .push_next(&mut values);
            // SAFETY: the application keeps a pending batch's objects alive, and the queue is locked.
            let result =
                unsafe { (self.next).queue_submit(real(batch.queue), &[info], batch.fence) };
            result.expect("the real device works");
        }
    }

    /// Runs a call that must come after all submitted work, with the driver's queues locked.
    fn after_held_work(&self, call: impl FnOnce() -> vk::Result) -> vk::Result {
        let mut state = self.lock_when(|state| !state.is_stalled);
        self.release(&mut state);
        if self.is_lost() { LOST } else { call() }
    }

    /// Runs a wait or a query, which is given a timeout and may be repeated.
    fn wait(
        &self,
        site: &'static str,
        timeout: u64,
        call: impl Fn(u64) -> vk::Result,
    ) -> vk::Result {
        if ledger::is_due("loss_at_wait") {
            self.lose();
        }
        may_fail!(site, ERROR_OUT_OF_HOST_MEMORY);
        let mut left = timeout;
        while !self.is_lost() {
            let slice = left.min(WAIT_SLICE_NS);
            left -= slice;
            match call(slice) {
                vk::Result::TIMEOUT if left > 0 => {}
                result => return result,
            }
        }
        LOST
    }
}

hooks! {
    fn vkGetDeviceQueue(handle: vk::Device, family: u32, index: u32, out: *mut vk::Queue) {
        let device = DEVICES.get(handle);
        let real = match PROFILE.families.is_empty() {
            true => device.next.get_device_queue(family, index),
            false => device.next.get_device_queue(0, 0),
        };
        let mut state = lock(&device.queues.state);
        let queue = state.by_family_and_index.entry((family, index));
        let queue = queue.or_insert(Box::new(Queue { dispatch_key: dispatch_key(handle), real }));
        *out = Handle::from_raw((&raw mut **queue).expose_provenance() as u64);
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
            device.lose();
        }
        // The submit succeeds, but its work never runs.
        if ledger::is_due("loss_after_submit") {
            device.lose();
            return vk::Result::SUCCESS;
        }
        let mut state = lock(&device.queues.state);
        if device.is_lost() {
            return LOST;
        }
        state.held.extend(array(infos, count).iter().map(|info| copy_batch(queue, info)));
        if !fence.is_null() {
            state.held.push(Batch { queue, fence, ..Batch::default() });
        }
        match PROFILE.families.is_empty() {
            true => device.release(&mut state),
            false => device.queues.changed.notify_all(),
        }
        vk::Result::SUCCESS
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
        device.after_held_work(|| bind(real(queue), count, infos, fence))
    }

    fn vkQueueWaitIdle(queue: vk::Queue) -> vk::Result {
        let device = DEVICES.get(queue);
        let idle = device.next.fp_v1_0().queue_wait_idle;
        device.wait("vkQueueWaitIdle", 0, |_| device.after_held_work(|| idle(real(queue))))
    }

    fn vkDeviceWaitIdle(handle: vk::Device) -> vk::Result {
        let device = DEVICES.get(handle);
        let result = device.after_held_work(|| (device.next.fp_v1_0().device_wait_idle)(handle));
        // It fails only once the device is idle: nothing could be destroyed safely otherwise.
        device.wait("vkDeviceWaitIdle", 0, |_| result)
    }

    fn vkWaitSemaphores(
        handle: vk::Device,
        info: *const vk::SemaphoreWaitInfo,
        timeout: u64,
    ) -> vk::Result {
        let device = DEVICES.get(handle);
        let wait = device.next.fp_v1_2().wait_semaphores;
        device.wait("vkWaitSemaphores", timeout, |slice| wait(handle, info, slice))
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
        device.wait("vkWaitForFences", timeout, |slice| wait(handle, count, fences, all, slice))
    }

    fn vkGetSemaphoreCounterValue(
        handle: vk::Device,
        semaphore: vk::Semaphore,
        out: *mut u64,
    ) -> vk::Result {
        let device = DEVICES.get(handle);
        let read = device.next.fp_v1_2().get_semaphore_counter_value;
        device.wait("vkGetSemaphoreCounterValue", 0, |_| read(handle, semaphore, out))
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
        device.wait("vkGetQueryPoolResults", 0, |_| {
            read(handle, pool, first, count, size, out, stride, flags)
        })
    }
}
