//! Several queues on the driver's one, held-back work, and the loss of a device.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ash::vk::{self, Handle};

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

/// What the lock of [`Queues`] guards.
#[derive(Default)]
struct State {
    by_family_and_index: HashMap<(u32, u32), Box<Queue>>,
    held: Vec<Batch>,
    is_stalled: bool,
    is_closing: bool,
}

/// The queues of one device.
pub struct Queues {
    next: ash::Device,
    /// Its lock is also the one that the driver's queues need.
    state: Mutex<State>,
    changed: Condvar,
    is_lost: AtomicBool,
    runner: Mutex<Option<JoinHandle<()>>>,
}

/// # Safety
/// `queue` came from this layer, and its device is live.
pub unsafe fn real(queue: vk::Queue) -> vk::Queue {
    // SAFETY: the caller's promise.
    unsafe { (*(queue.as_raw() as *const Queue)).real }
}

impl Queues {
    pub fn start(next: ash::Device) -> Arc<Self> {
        let queues = Arc::new(Self {
            next,
            state: Mutex::default(),
            changed: Condvar::new(),
            is_lost: AtomicBool::new(false),
            runner: Mutex::default(),
        });
        if !PROFILE.families.is_empty() {
            let run = queues.clone();
            *lock(&queues.runner) = Some(thread::spawn(move || run.run_late()));
        }
        queues
    }

    /// The handle of the layer's queue that stands for `real`.
    pub fn handle(&self, id: (u32, u32), dispatch_key: usize, real: vk::Queue) -> vk::Queue {
        let mut state = lock(&self.state);
        let queue = state.by_family_and_index.entry(id);
        let queue = queue.or_insert(Box::new(Queue { dispatch_key, real }));
        Handle::from_raw((&raw mut **queue).expose_provenance() as u64)
    }

    /// `batches` runs with the queues locked, and not at all on a lost device.
    pub fn submit(&self, batches: impl Iterator<Item = Batch>) -> vk::Result {
        let mut state = lock(&self.state);
        if self.is_lost() {
            return LOST;
        }
        state.held.extend(batches);
        match PROFILE.families.is_empty() {
            true => self.release(&mut state),
            false => self.changed.notify_all(),
        }
        vk::Result::SUCCESS
    }

    pub fn stop(&self) {
        let mut state = lock(&self.state);
        if !state.held.is_empty() {
            violation("a device is destroyed with work pending");
        }
        state.is_closing = true;
        drop(state);
        self.changed.notify_all();
        if let Some(runner) = lock(&self.runner).take() {
            runner.join().expect("the runner does not panic");
        }
    }

    pub fn set_stalled(&self, is_stalled: bool) {
        let mut state = lock(&self.state);
        state.is_stalled = is_stalled;
        self.release(&mut state);
        self.changed.notify_all();
    }

    /// Work that was held back never runs. What the driver has finishes first, since a lost device
    /// touches no memory.
    pub fn lose(&self) {
        let mut state = lock(&self.state);
        (state.held, state.is_stalled) = (Vec::new(), false);
        // SAFETY: the device is live, and its queues are locked.
        unsafe { self.next.device_wait_idle() }.expect("the real device works");
        self.is_lost.store(true, SeqCst);
        self.changed.notify_all();
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    fn lock_when(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let woken = self
            .changed
            .wait_while(lock(&self.state), |state| !is_ready(state));
        woken.expect("a panic in a hook aborts")
    }

    fn run_late(&self) {
        let has_news =
            |state: &State| state.is_closing || !(state.held.is_empty() || state.is_stalled);
        while !self.lock_when(has_news).is_closing {
            thread::sleep(LAG);
            self.release(&mut lock(&self.state));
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
    pub fn after_held_work(&self, call: impl FnOnce() -> vk::Result) -> vk::Result {
        let mut state = self.lock_when(|state| !state.is_stalled);
        self.release(&mut state);
        if self.is_lost() { LOST } else { call() }
    }

    /// Runs a wait or a query, which is given a timeout and may be repeated.
    pub fn wait(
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
