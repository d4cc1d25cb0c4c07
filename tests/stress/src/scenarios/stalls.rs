//! Work that the device has accepted but not begun. A callback can hold work only before that point.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use vkferry_client::{self as client, *};

use crate::faults;
use crate::support::*;

const SIZE: usize = 4 * KIB;
const MOMENT: Duration = Duration::from_millis(20);

/// A launch that a stalled device has accepted. It mixes `source` into `result`.
struct Stalled {
    stream: Stream,
    event: Event,
    source: Ptr,
    result: Ptr,
    expected: Vec<u8>,
    context: Context,
}

impl Stalled {
    fn new() -> Result<Self> {
        let context = Context::new()?;
        let (stream, event, mix) = (context.stream()?, context.event()?, Mix::new(&context)?);
        let host = || context.alloc_raw(0, VKF_MEMORY_HOST, SIZE, 0, 0);
        let (source, result, mut expected) = (host()?, host()?, vec![1; SIZE]);
        source.fill(2, SIZE);
        result.fill(1, SIZE);
        Mix::on_host(&mut expected, &[2; SIZE]);
        faults::command("stall");
        let submits = faults::counter("calls", "vkQueueSubmit");
        mix.launch(&stream, result, source, SIZE)?;
        event.record(&stream)?;
        while faults::counter("calls", "vkQueueSubmit") == submits {
            thread::yield_now();
        }
        Ok(Self {
            stream,
            event,
            source,
            result,
            expected,
            context,
        })
    }

    /// Gives the library time to do something wrong, then lets the device go.
    fn resume_and_check(&self) -> Result<()> {
        let was_done = self.event.wait_for(MOMENT);
        faults::command("resume");
        ensure!(!was_done?, "the event is complete before its launch");
        self.event.wait()?;
        same_bytes("the launch", &self.result.read(SIZE), &self.expected)
    }
}

pub fn a_timed_wait_can_be_retried() -> Result<()> {
    let stalled = Stalled::new()?;
    let early = [
        stalled.event.wait_for(MOMENT),
        stalled.event.query(),
        stalled.stream.query(),
    ];
    stalled.resume_and_check()?;
    ensure!(
        early.iter().all(|done| *done == Ok(false)),
        "the waits gave {early:?}"
    );
    ensure!(
        stalled.event.wait_for(MOMENT)?,
        "the event is no longer complete"
    );
    Ok(())
}

pub fn freed_memory_is_not_reused_while_the_device_still_needs_it() -> Result<()> {
    let frees: [fn(&Stalled) -> client::Result; 2] = [
        |stalled| stalled.context.free(stalled.source),
        |stalled| stalled.stream.free(stalled.source),
    ];
    for free in frees {
        let stalled = Stalled::new()?;
        free(&stalled)?;
        stalled.context.trim(0)?;
        for _ in 0..100 {
            stalled
                .stream
                .alloc(VKF_MEMORY_HOST, SIZE)?
                .fill(0xee, SIZE);
        }
        stalled.resume_and_check()?;
    }
    Ok(())
}

pub fn a_cpu_copy_does_not_overtake_the_device() -> Result<()> {
    let stalled = Stalled::new()?;
    let copy = stalled.context.alloc(VKF_MEMORY_HOST, SIZE)?;
    stalled.stream.copy(&copy, stalled.result, SIZE)?;
    stalled.stream.set(stalled.source, 0xee, SIZE)?;
    stalled.resume_and_check()?;
    stalled.stream.synchronize()?;
    same_bytes("the copy", &copy.ptr().read(SIZE), &stalled.expected)
}

/// The device gets all of the work before it starts any, and then runs it newest first. So this
/// fails every time if a wait between the copy engines and the kernels' queue is missing.
pub fn queues_that_start_at_once_keep_a_streams_order() -> Result<()> {
    const BULK: usize = 8 * MIB;
    let context = Context::new()?;
    let mix = Mix::new(&context)?;
    let streams = [context.stream()?, context.stream()?, context.stream()?];
    let (host, event) = (context.alloc(VKF_MEMORY_HOST, BULK)?, context.event()?);
    let device = context.alloc(VKF_MEMORY_DEVICE, BULK)?;
    let mut expected = seeded_bytes(1, BULK);
    host.ptr().write(&expected);
    let chain: [&dyn Fn(&Stream) -> client::Result; 3] = [
        &|stream| stream.copy(&device, &host, BULK),
        &|stream| mix.launch(stream, device.ptr(), device.at(SIZE), SIZE),
        &|stream| stream.copy(&host, &device, BULK),
    ];
    for stream_count in [1, 3].repeat(4) {
        faults::command("stall");
        let mut steps = chain
            .repeat(2)
            .into_iter()
            .zip(streams[..stream_count].iter().cycle());
        let enqueued = steps.try_for_each(|(step, stream)| {
            stream.wait_event(&event)?;
            step(stream)?;
            event.record(stream)
        });
        let was_done = event.wait_for(MOMENT);
        faults::command("resume");
        enqueued?;
        ensure!(!was_done?, "the event is complete before its work");
        event.wait()?;
        let (dst, src) = expected.split_at_mut(SIZE);
        (0..2).for_each(|_| Mix::on_host(dst, src));
        same_bytes(("streams", stream_count), &host.ptr().read(BULK), &expected)?;
    }
    Ok(())
}

pub fn every_waiter_wakes_when_the_device_is_lost() -> Result<()> {
    let stalled = Stalled::new()?;
    let Stalled {
        context,
        stream,
        event,
        result,
        ..
    } = &stalled;
    let (follower, (report, reported)) = (context.stream()?, mpsc::channel());
    follower.wait_event(event)?;
    follower.callback(move |status| _ = report.send(status))?;
    let waits: [&(dyn Fn() -> client::Result + Sync); 8] = [
        &|| stream.synchronize(),
        &|| follower.synchronize(),
        &|| event.wait(),
        &|| event.wait_for(Duration::from_secs(3600)).map(drop),
        &|| context.synchronize(),
        &|| context.device_synchronize(0),
        &|| context.read(*result, SIZE).map(drop),
        &|| stream.read(*result, SIZE).map(drop),
    ];
    let started = Barrier::new(waits.len() + 1);
    thread::scope(|scope| {
        let started = &started;
        let waiters = waits.map(|wait| scope.spawn(move || (started.wait(), wait()).1));
        started.wait();
        let early = event.wait_for(MOMENT);
        faults::command("lose");
        ensure!(
            early == Ok(false),
            "before the loss, a timed wait gave {early:?}"
        );
        let join =
            |waiter: thread::ScopedJoinHandle<_>| waiter.join().expect("a waiter does not panic");
        waiters
            .map(join)
            .into_iter()
            .try_for_each(|woken| fails_with(VKF_ERROR_DEVICE_LOST, woken).map(drop))
    })?;
    ensure!(
        reported.recv()? == VKF_ERROR_DEVICE_LOST,
        "the callback was not told"
    );
    fails_with(VKF_ERROR_DEVICE_LOST, event.query())?;
    fails_with(VKF_ERROR_DEVICE_LOST, stream.set(*result, 0, SIZE))?;
    stalled.context.destroy()?;
    let context = Context::new()?;
    upload_from(&context, context.alloc(VKF_MEMORY_HOST, SIZE)?.ptr(), SIZE)
}

/// Runs `slow` until it asks the driver for memory, and `meanwhile` before it goes on.
fn during_driver_call(
    slow: impl FnOnce() -> client::Result + Send,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    faults::command("hold vkCreateBuffer");
    thread::scope(|scope| {
        let slow = scope.spawn(slow);
        while faults::counter("held", "vkCreateBuffer") == 0 {
            ensure!(!slow.is_finished(), "the call did not reach the driver");
            thread::yield_now();
        }
        let result = meanwhile();
        faults::command("release");
        result.and(Ok(slow.join().expect("the call does not panic")?))
    })
}

/// The time limit fails this test if a call waits.
pub fn a_call_that_is_in_the_driver_holds_up_no_free_and_no_other_array() -> Result<()> {
    let context = Context::new()?;
    let (slow, stream) = (context.stream()?, context.stream()?);
    let managed = |size| context.alloc(VKF_MEMORY_MANAGED, size);
    let (large, own, freed) = (managed(20 * MIB)?, managed(17 * MIB)?, managed(64)?);
    stream.prefetch(&freed, 64, 0)?;
    // The other thread makes a replica.
    during_driver_call(
        || slow.prefetch(&large, 4, 0),
        || {
            freed.free()?;
            stream.prefetch(&own, KIB, 0)?;
            stream.set(&own, 1, KIB)?;
            same_bytes("the other array", &stream.read(&own, KIB)?, &[1; KIB])
        },
    )?;

    // The other thread holds its stream, to get a bounce buffer.
    let (source, target) = (
        context.alloc(VKF_MEMORY_DEVICE, MIB)?,
        Mapping::anonymous(MIB)?,
    );
    context.set(&source, 5, MIB)?;
    drop((own, large));
    context.synchronize()?;
    context.trim(0)?;
    let (to, from, mut later, mut waiting) = (target.ptr(), source.ptr(), None, None);
    during_driver_call(
        || slow.copy(to, from, MIB),
        || {
            // One call waits for that stream, and another then changes the list of streams.
            let alias = context.alias();
            waiting = Some(thread::spawn(move || alias.stats().map(drop)));
            thread::sleep(MOMENT);
            context.stream()?.destroy()?;
            source.free()?;
            let next = later.insert(context.alloc(VKF_MEMORY_DEVICE, MIB)?);
            ensure!(
                next.ptr().0.abs_diff(from.0) >= MIB,
                "the copy's source was reused"
            );
            Ok(())
        },
    )?;
    waiting
        .expect("it was started")
        .join()
        .expect("the call does not panic")?;
    same_bytes("the copy", target.bytes(), &vec![5; MIB])
}
