//! Hardware queues. Each has a timeline that counts its submissions, and none ever waits: work is
//! submitted only once what it depends on elsewhere is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ash::vk;

use super::{CommandBuffer, Device, Named};
use crate::error::{Result, failure};
use crate::health::WATCH_INTERVAL;
use crate::invariants::Rank;
use crate::sync::{self, Mutex};

/// How long a wait polls. A GPU's answer often comes sooner than a sleeping thread would wake.
const SPIN_TIME: Duration = Duration::from_micros(1000);
/// How long it then polls between naps, before it sleeps in the driver. The driver can wake it half
/// a millisecond late, which matters for work this short.
const NAP_TIME: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_micros(20);

/// A `VkQueue`, and the timeline semaphore that counts its submissions.
pub(super) struct Queue {
    /// The handle, and the number of submissions.
    handle: Mutex<(vk::Queue, u64)>,
    pub timeline: vk::Semaphore,
    /// The highest value that the timeline was seen to have.
    completed: AtomicU64,
}

impl Queue {
    pub fn new(device: &ash::Device, family: u32, index: u32) -> Result<Self> {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was made with this queue, and with timeline semaphores.
        unsafe {
            Ok(Self {
                handle: Mutex::new(Rank::Queue, (device.get_device_queue(family, index), 0)),
                timeline: device
                    .create_semaphore(&info, None)
                    .named("vkCreateSemaphore")?,
                completed: AtomicU64::new(0),
            })
        }
    }
}

/// The end of one submission, as a value of its queue's timeline. It is done only after every
/// earlier one of that queue.
#[derive(Clone)]
pub struct SyncPoint {
    device: Arc<Device>,
    queue: usize,
    value: u64,
}

impl Device {
    /// A failure loses the context.
    ///
    /// # Safety
    /// The commands are ended, for this queue's family, and not yet submitted. They are neither
    /// begun again nor dropped until the sync point is done or, after a loss, the device is idle.
    pub unsafe fn submit(
        self: &Arc<Self>,
        queue: usize,
        commands: &CommandBuffer,
    ) -> Result<SyncPoint> {
        let buffers = [commands.raw];
        let _activity = self.health.begin()?;
        self.submits.fetch_add(1, Ordering::Relaxed);
        self.signal_after(queue, |handle, signal, values| {
            let info = vk::SubmitInfo::default()
                .command_buffers(&buffers)
                .signal_semaphores(signal)
                .push_next(values);
            // SAFETY: the queue is locked, and the caller vouches for the commands.
            unsafe { self.raw.queue_submit(handle, &[info], vk::Fence::null()) }
                .named("vkQueueSubmit")
        })
        .map_err(|error| self.health.lose(&error))
    }

    /// Binds the pages of a sparse buffer, and waits for that.
    pub(super) fn bind_sparse(
        self: &Arc<Self>,
        buffer: vk::Buffer,
        binds: &[vk::SparseMemoryBind],
    ) -> Result<()> {
        // Kernels could keep a compute queue busy for long.
        let on_engine = self.adapter.transfer.is_some_and(|family| family.sparse);
        let queue = if on_engine { self.queues.len() - 1 } else { 0 };
        let buffers = [vk::SparseBufferMemoryBindInfo::default()
            .buffer(buffer)
            .binds(binds)];
        let sync_point = self.signal_after(queue, |handle, signal, values| {
            // Bindings are not ordered behind submissions, so this one waits for the one before.
            // SAFETY: `values` points at one signal value.
            let previous = [unsafe { *values.p_signal_semaphore_values } - 1];
            let mut values = values.wait_semaphore_values(&previous);
            let info = vk::BindSparseInfo::default()
                .wait_semaphores(signal)
                .buffer_binds(&buffers)
                .signal_semaphores(signal)
                .push_next(&mut values);
            // SAFETY: the queue is locked, and the buffer and its memory outlive the wait.
            unsafe {
                self.check(
                    "vkQueueBindSparse",
                    self.raw
                        .queue_bind_sparse(handle, &[info], vk::Fence::null()),
                )?;
                // Nor are later submissions ordered behind it, so the queue stays locked until
                // then.
                let idle = self.raw.queue_wait_idle(handle).named("vkQueueWaitIdle");
                idle.map_err(|error| self.health.lose(&error))
            }
        })?;
        sync_point.wait()
    }

    /// Calls `enqueue` with the queue locked, and with the timeline and the value that it must
    /// signal.
    fn signal_after(
        self: &Arc<Self>,
        queue: usize,
        enqueue: impl FnOnce(
            vk::Queue,
            &[vk::Semaphore],
            &mut vk::TimelineSemaphoreSubmitInfo,
        ) -> Result<()>,
    ) -> Result<SyncPoint> {
        let mut handle = self.queues[queue].handle.lock();
        let value = handle.1 + 1;
        let values = [value];
        let mut info = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        enqueue(handle.0, &[self.queues[queue].timeline], &mut info)?;
        handle.1 = value;
        Ok(SyncPoint {
            device: self.clone(),
            queue,
            value,
        })
    }

    /// The sync point of all that a queue has been given.
    pub fn latest(self: &Arc<Self>, queue: usize) -> SyncPoint {
        let value = self.queues[queue].handle.lock().1;
        SyncPoint {
            device: self.clone(),
            queue,
            value,
        }
    }

    /// Waits until the device has finished, or has given up, all that was submitted.
    pub fn await_idle(&self) {
        for queue in &self.queues {
            let handle = queue.handle.lock();
            let (timeline, value) = ([queue.timeline], [handle.1]);
            let info = vk::SemaphoreWaitInfo::default()
                .semaphores(&timeline)
                .values(&value);
            // SAFETY: the queue is locked.
            unsafe {
                // A wait can fail for lack of memory with the work still running.
                if handle.1 > queue.completed.load(Ordering::Acquire)
                    && self.raw.queue_wait_idle(handle.0).is_err()
                {
                    let _ = self
                        .raw
                        .wait_semaphores(&info, Duration::from_secs(5).as_nanos() as u64);
                }
            }
        }
    }
}

impl SyncPoint {
    pub fn is_on(&self, device: &Device, queue: usize) -> bool {
        self.device.position == device.position && self.queue == queue
    }

    /// Whether it has been seen to be done. This does not ask the driver.
    pub fn is_known_done(&self) -> bool {
        self.device.queues[self.queue]
            .completed
            .load(Ordering::Acquire)
            >= self.value
    }

    /// A failure to find out loses the context.
    pub fn is_done(&self) -> bool {
        if self.is_known_done() {
            return true;
        }
        let (device, queue) = (&self.device, &self.device.queues[self.queue]);
        // SAFETY: the semaphore lasts as long as the device.
        let counter = unsafe { device.raw.get_semaphore_counter_value(queue.timeline) };
        let counter = counter
            .named("vkGetSemaphoreCounterValue")
            .and_then(|value| match value {
                // Some drivers report a loss by signalling everything.
                u64::MAX => Err(failure!(VKF_ERROR_DEVICE_LOST, "the device was reset")),
                value => Ok(value),
            });
        match counter {
            Ok(value) => {
                queue
                    .completed
                    .fetch_max(value, Ordering::AcqRel)
                    .max(value)
                    >= self.value
            }
            Err(error) => {
                device.health.lose(&error);
                false
            }
        }
    }

    /// Polls for a while, at most `time`: busily at first, then between naps.
    pub fn spin(&self, time: Duration) {
        self.poll(SPIN_TIME.min(time), NAP_TIME.min(time));
    }

    fn poll(&self, busily: Duration, in_all: Duration) {
        // A software device needs the CPU that polling would take.
        if self.device.adapter.is_software() {
            return;
        }
        let (start, is_over) = (Instant::now(), || {
            self.is_done() || self.device.health.is_lost()
        });
        if !sync::spin(busily, is_over) {
            while start.elapsed() < in_all && !is_over() {
                std::thread::sleep(NAP);
            }
        }
    }

    /// Sleeps for up to `time`, and tells whether it is done.
    pub fn wait_for(&self, time: Duration) -> Result<bool> {
        let device = &self.device;
        if !self.is_known_done() && !device.health.is_lost() {
            let (timeline, value) = ([device.queues[self.queue].timeline], [self.value]);
            let info = vk::SemaphoreWaitInfo::default()
                .semaphores(&timeline)
                .values(&value);
            // SAFETY: the semaphore lasts as long as the device.
            match unsafe { device.raw.wait_semaphores(&info, time.as_nanos() as u64) } {
                Err(vk::Result::TIMEOUT) => {}
                result => result
                    .named("vkWaitSemaphores")
                    .map_err(|error| device.health.lose(&error))?,
            }
        }
        let done = self.is_done();
        device.health.check_not_lost().map(|()| done)
    }

    pub fn wait(&self) -> Result<()> {
        self.wait_after_spinning(SPIN_TIME)
    }

    /// As `wait`, for when a few microseconds do not matter.
    pub fn sleep(&self) -> Result<()> {
        self.wait_after_spinning(Duration::ZERO)
    }

    fn wait_after_spinning(&self, time: Duration) -> Result<()> {
        self.poll(time, NAP_TIME);
        while !self.wait_for(WATCH_INTERVAL)? {}
        Ok(())
    }
}
