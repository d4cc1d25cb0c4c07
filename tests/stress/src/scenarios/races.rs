//! Destroying what other threads are using. Each of their calls either works or is refused.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use anyhow::{Result, ensure};
use vkferry_client::{self as client, *};

use crate::support::*;

const USERS: usize = 3;
const ROUNDS: u64 = 40;
const SIZE: usize = 4 * KIB;

/// The things that the users use. Dropping an owner whose handle is gone does no harm.
struct Things {
    stream: Stream,
    other_stream: Stream,
    event: Event,
    mix: Mix,
    device: Buffer,
    managed: Buffer,
    registered: Registration,
    /// Each callback that was accepted and has not run holds a reference.
    callbacks: Arc<()>,
}

impl Things {
    fn new(context: &Context, memory: &Mapping) -> client::Result<Self> {
        Ok(Self {
            stream: context.stream()?,
            other_stream: context.stream()?,
            event: context.event_with(VKF_EVENT_TIMING)?,
            mix: Mix::new(context)?,
            device: context.alloc(VKF_MEMORY_DEVICE, SIZE)?,
            managed: context.alloc(VKF_MEMORY_MANAGED, SIZE)?,
            registered: context.register(memory, SIZE, 0)?,
            callbacks: Arc::default(),
        })
    }

    fn use_one(&self, context: &Context, rng: &mut Rng) -> client::Result {
        let stream = rng.pick(&[&self.stream, &self.other_stream]);
        match rng.below(12) {
            0 => stream.copy(&self.device, &self.registered, SIZE),
            1 => stream.copy(&self.registered, &self.managed, SIZE),
            2 => stream.set(&self.managed, 1, SIZE),
            3 => self
                .mix
                .launch(stream, self.managed.ptr(), self.device.ptr(), SIZE),
            4 => self.event.record(stream),
            5 => stream.wait_event(&self.event),
            6 => self.event.wait(),
            7 => stream.synchronize(),
            8 => stream.read(&self.device, SIZE).map(drop),
            9 => context
                .stream()
                .and_then(|new| new.set(&self.device, 2, SIZE)),
            10 => context.copy(&self.managed, &self.device, SIZE),
            _ => {
                let token = self.callbacks.clone();
                stream.callback(move |_| drop(token))
            }
        }
    }
}

/// Two threads try `destroy` while others use everything. Exactly one of the two succeeds.
fn race(
    context: &Context,
    seed: u64,
    refusal: VkfStatus,
    destroy: fn(&Context, &Things) -> client::Result,
) -> Result<()> {
    let memory = Mapping::anonymous(SIZE)?;
    let things = Things::new(context, &memory)?;
    let (calls, is_over, start) = (AtomicUsize::new(0), AtomicBool::new(false), Barrier::new(2));
    let use_all = |user: usize| -> Result<()> {
        let (mut rng, mut last_calls) = (Rng::new(seed << 8 | user as u64), 0..20);
        let mut outcome = Ok(());
        while !is_over.load(SeqCst) || last_calls.next().is_some() {
            let result = things.use_one(context, &mut rng);
            outcome =
                outcome.and(result.or_else(|e| if e.status == refusal { Ok(()) } else { Err(e) }));
            calls.fetch_add(1, SeqCst);
        }
        Ok(outcome?)
    };
    let destroy = || {
        while calls.load(SeqCst) < seed as usize % 8 * 5 {
            thread::yield_now();
        }
        start.wait();
        destroy(context, &things)
    };
    thread::scope(|scope| {
        let users: [_; USERS] = std::array::from_fn(|user| scope.spawn(move || use_all(user)));
        let rival = scope.spawn(destroy);
        let outcomes = [destroy(), rival.join().expect("no thread panics")];
        is_over.store(true, SeqCst);
        let statuses = outcomes
            .each_ref()
            .map(|o| o.as_ref().map_or_else(|e| e.status, |()| VKF_OK));
        ensure!(
            statuses.contains(&VKF_OK) && statuses.contains(&refusal),
            "{outcomes:?}"
        );
        users
            .into_iter()
            .try_for_each(|user| user.join().expect("no thread panics"))
    })?;
    if let Err(error) = context.synchronize() {
        fails_with(refusal, Err::<(), _>(error))?;
    }
    ensure!(
        Arc::strong_count(&things.callbacks) == 1,
        "a callback has not run"
    );
    Ok(())
}

fn race_often(refusal: VkfStatus, destroy: fn(&Context, &Things) -> client::Result) -> Result<()> {
    let context = Context::new()?;
    // They keep the pools mapped, so that a freed address never becomes the process's own memory.
    let anchors = [VKF_MEMORY_DEVICE, VKF_MEMORY_MANAGED].map(|kind| context.alloc(kind, SIZE));
    (0..ROUNDS).try_for_each(|seed| race(&context, seed, refusal, destroy))?;
    let [_, managed] = anchors;
    upload_from(&context, managed?.ptr(), SIZE)
}

pub fn destroying_a_stream_that_other_threads_use() -> Result<()> {
    race_often(VKF_ERROR_INVALID_HANDLE, |_, things| {
        // SAFETY: the library checks handles.
        check(unsafe { (api().stream_destroy)(things.stream.raw()) })
    })
}

pub fn destroying_an_event_that_other_threads_use() -> Result<()> {
    race_often(VKF_ERROR_INVALID_HANDLE, |_, things| {
        // SAFETY: the library checks handles.
        check(unsafe { (api().event_destroy)(things.event.raw()) })
    })
}

pub fn destroying_a_kernel_that_other_threads_use() -> Result<()> {
    race_often(VKF_ERROR_INVALID_HANDLE, |_, things| {
        // SAFETY: the library checks handles.
        check(unsafe { (api().kernel_destroy)(things.mix.0.raw()) })
    })
}

pub fn freeing_memory_that_other_threads_use() -> Result<()> {
    race_often(VKF_ERROR_INVALID_ARGUMENT, |context, things| {
        context.free(things.device.ptr())
    })?;
    race_often(VKF_ERROR_INVALID_ARGUMENT, |context, things| {
        context.free(things.managed.ptr())
    })
}

pub fn unregistering_memory_that_other_threads_use() -> Result<()> {
    race_often(VKF_ERROR_INVALID_ARGUMENT, |context, things| {
        context.unregister(&things.registered)
    })
}

pub fn destroying_a_context_that_other_threads_use() -> Result<()> {
    (0..ROUNDS / 4).try_for_each(|seed| {
        race(
            &Context::new()?,
            seed,
            VKF_ERROR_INVALID_HANDLE,
            |context, _| {
                // SAFETY: the library checks handles.
                check(unsafe { (api().context_destroy)(context.raw()) })
            },
        )
    })
}
