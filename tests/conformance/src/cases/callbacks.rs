//! Rule 11.

use std::cell::Cell;
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use crate::support::*;

#[apply(case!)]
fn callbacks_run_once_in_order_on_a_library_thread() -> Outcome {
    let gpu = gpu()?;
    let (stream, (sender, calls)) = (gpu.stream()?, channel());
    let caller = os::thread_id();
    for index in 0..500 {
        let sender = sender.clone();
        stream.callback(move |status| {
            sender
                .send((index, status, os::thread_id() == caller))
                .unwrap_or(())
        })?;
        if index % 100 == 0 {
            stream.synchronize()?;
        }
    }
    stream.synchronize()?;
    assert!(
        calls
            .try_iter()
            .eq((0..500).map(|index| (index, VKF_OK, false)))
    );
    Ok(())
}

#[apply(case!)]
fn a_callback_sees_earlier_work_and_later_work_sees_its_writes() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for (kind, size) in [Host, Registered, File]
        .into_iter()
        .flat_map(|kind| ROUTE_SIZES.map(|size| (kind, size)))
    {
        step!("{size} bytes of {kind:?}");
        let [host, device] = gpu.regions([kind, Device], size)?;
        stream.stir(&device, size, 1)?;
        stream.copy(&host, &device, size)?;
        let (ptr, downloaded) = (host.ptr, host.at(0).expected(size));
        let seen = in_callback(&stream, move || (ptr.read(size), ptr.fill(9, size)))?;
        host.at(0).expect(&vec![9; size]);
        stream.copy(&device, &host, size)?;
        stream.check([&device])?;
        assert_same("what the callback saw", &seen.try_recv()?.0, &downloaded);
    }
    Ok(())
}

#[apply(case!)]
fn blocked_callbacks_hold_only_their_own_streams() -> Outcome {
    let gpu = gpu()?;
    let streams: Vec<_> = (0..40).map(|_| gpu.stream()).collect::<Result<_>>()?;
    let gates: Vec<_> = streams.iter().map(Gate::hold).collect::<Result<_>>()?;
    gates.iter().for_each(Gate::wait_until_reached);
    for (gate, stream) in gates.into_iter().zip(&streams).rev() {
        assert!(!stream.query()?);
        gate.release();
        stream.synchronize()?;
    }
    Ok(())
}

#[apply(case!)]
fn inside_a_callback_every_call_that_can_wait_would_block() -> Outcome {
    let gpu = gpu()?;
    let regions = gpu.regions([Device, Pageable, Registered], MIB)?;
    let [device, pageable, registered] = regions.each_ref().map(Ptr::from);
    let stream = gpu.mirrored()?;
    // All is idle and complete: what counts is that a call can wait, not that it would.
    let (context, idle, event) = (gpu.alias(), gpu.stream()?, gpu.event()?);
    let results = in_callback(&stream, move || {
        [
            ("stream_synchronize", idle.synchronize()),
            ("context_synchronize", context.synchronize()),
            ("device_synchronize", context.device_synchronize(0)),
            ("an endless wait", event.wait()),
            (
                "a timed wait",
                event.wait_for(Duration::from_nanos(1)).map(drop),
            ),
            ("mem_copy", context.copy(device, registered, 16)),
            ("mem_set", context.set(device, 0, 16)),
            (
                "a large pageable upload",
                idle.copy(device, pageable, 64 * KIB + 1),
            ),
            ("a pageable download", idle.copy(pageable, device, 1)),
            ("a pageable set", idle.set(pageable, 0, 1)),
            (
                "a pageable 2D download",
                idle.copy_2d((pageable, 8), (device, 8), 4, 4),
            ),
            (
                "a batch",
                idle.copy_batch(&[
                    copy_row(device, registered, 16),
                    copy_row(pageable, device, 1),
                ]),
            ),
            ("host_unregister", context.unregister(registered)),
            (
                "context_destroy",
                check(slot!(context_destroy(context.raw()))),
            ),
        ]
    })?;
    for (call, result) in results.recv()? {
        step!("{call}");
        refused!(result, VKF_ERROR_WOULD_BLOCK, "callback");
    }
    assert_eq!(gpu.query(registered)?.kind, VKF_MEMORY_REGISTERED);
    gpu.synchronize()?;
    Ok(stream.check(&regions)?)
}

#[apply(case!)]
fn inside_a_callback_every_call_that_cannot_wait_works() -> Outcome {
    let gpu = gpu()?;
    let (host, stream) = (gpu.alloc(VKF_MEMORY_HOST, 64 * KIB)?, gpu.stream()?);
    let (context, own, result) = (gpu.alias(), stream.alias(), host.ptr());
    let nested = in_callback(&stream, move || -> Result<_> {
        let device = own.alloc(VKF_MEMORY_DEVICE, 64 * KIB)?;
        own.write(device, &[4; 64 * KIB])?;
        own.copy(result, device, 64 * KIB)?;
        own.free(device)?;
        let event = mark(&context, &own)?;
        let ready = [
            event.query()?,
            event.wait_for(Duration::ZERO)?,
            own.query()?,
        ];
        context.stream()?.wait_event(&event)?;
        context.alloc(VKF_MEMORY_MANAGED, 100)?.free()?;
        in_callback(&own, move || (ready, result.read(64 * KIB)))
    })?;
    let (ready, bytes) = nested.recv()??.recv()?;
    assert_eq!(ready, [false; 3]);
    assert_filled(&bytes, 4);
    Ok(())
}

#[apply(case!)]
fn a_callback_may_destroy_its_own_stream() -> Outcome {
    let gpu = gpu()?;
    let (device, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, 100)?, gpu.stream()?);
    let alias = stream.alias();
    let gate = Gate::hold(&alias)?;
    let destroyed = in_callback(&alias, || stream.destroy())?;
    alias.set(&device, 6, 100)?;
    gate.release();
    destroyed.recv()??;
    assert_filled(&gpu.read(&device, 100)?, 6);
    Ok(())
}

/// Runs `function` from a thread-local destructor of this thread.
fn when_thread_ends(function: impl FnMut() + 'static) {
    struct Destructor(Box<dyn FnMut()>);
    impl Drop for Destructor {
        fn drop(&mut self) {
            self.0()
        }
    }
    thread_local!(static LOCAL: Cell<Option<Destructor>> = const { Cell::new(None) });
    LOCAL.set(Some(Destructor(Box::new(function))));
}

#[apply(case!)]
fn a_callbacks_thread_local_destructor_may_call_the_library_while_streams_come_and_go() -> Outcome {
    let gpu = gpu()?;
    let ((report, results), (turn, turns)) = (channel(), channel());
    // One thread may stay as long as the context, so two take part. The first to end does the work.
    let both_running = Arc::new(Barrier::new(2));
    let job = Arc::new(Mutex::new(Some((gpu.alias(), report, turns))));
    for _ in 0..2 {
        let (both_running, job) = (both_running.clone(), job.clone());
        gpu.stream()?.callback(move |_| {
            both_running.wait();
            when_thread_ends(move || {
                let Some((context, report, turns)) = job.lock().unwrap().take() else {
                    return;
                };
                for () in &turns {
                    let freed = context.alloc(VKF_MEMORY_DEVICE, 256).and_then(Buffer::free);
                    report.send(freed).ok();
                }
            })
        })?;
    }
    for _ in 0..50 {
        turn.send(())?;
        gpu.stream()?.destroy()?;
        results.recv()??;
    }
    Ok(())
}

#[apply(case!)]
fn inside_a_callback_an_allocation_that_would_have_to_wait_would_block() -> Outcome {
    let gpu = limited_gpus(1)?;
    let size = LIMIT * 3 / 4;
    gpu.need_allocation(size)?;
    let (block, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, size)?, gpu.stream()?);
    let (context, gate) = (gpu.alias(), Gate::hold(&stream)?);
    let result = in_callback(&stream, move || {
        context.alloc(VKF_MEMORY_DEVICE, size).map(drop)
    })?;
    stream.set(&block, 0, 16)?;
    block.free()?;
    gate.release();
    refused!(result.recv()?, VKF_ERROR_WOULD_BLOCK);
    stream.synchronize()?;
    Ok(gpu.alloc(VKF_MEMORY_DEVICE, size)?.free()?)
}
