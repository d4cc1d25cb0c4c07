//! What the library takes from its process: CPU, staging memory, threads and descriptors.

use std::time::Duration;

use crate::support::*;

#[apply(isolated!)]
fn an_idle_or_waiting_context_uses_no_cpu() -> Outcome {
    const WINDOW: Duration = Duration::from_millis(300);
    let gpu = gpus(2)?;
    let regions = gpu.regions(Kind::ALL, 3 * MIB)?;
    let ([first, second], _idle) = (gpu.mirrored_on_each()?, gpu.stream()?);
    first.random_work(&regions.each_ref(), &mut Rng::new(1), 200)?;
    first.synchronize()?;
    let _gate = Gate::hold(&first)?;
    let held = mark(&gpu, &first)?;
    second.wait_event(&held)?;
    second.set(&regions[Device as usize], 1, 100)?;
    // A real driver has threads that wake by themselves, so there only the library's count.
    let names: &[_] = if gpu.has(VKF_DEVICE_SOFTWARE) {
        &[""]
    } else {
        &["vkferry-stream", "vkferry-copy"]
    };
    let mut threads = os::threads_named(names)?;
    assert!(!threads.is_empty());
    threads.push(os::thread_id());
    let cpu_time = || threads.iter().copied().map(os::cpu_time).sum::<Duration>();
    assert!(!cpu_time().is_zero(), "the threads' clocks do not work");
    let mut used = Vec::new();
    // The first window may see threads that are still on their way to sleep.
    for _ in 0..4 {
        let before = cpu_time();
        assert!(!held.wait_for(WINDOW)?);
        used.push(cpu_time().saturating_sub(before));
        if used.last() < Some(&(WINDOW / 100)) {
            return Ok(());
        }
    }
    panic!("in windows of {WINDOW:?}, the threads used {used:?}");
}

#[apply(slow!)]
fn staging_memory_is_taken_when_needed_and_stays_under_256_mib() -> Outcome {
    const STREAMS: usize = 12;
    let gpu = Gpu::fresh()?;
    assert_eq!(gpu.stats()?.staging_reserved, 0);
    let size = (320 * MIB).min(gpu.device.max_allocation_size as usize / 2);
    os::need_host_memory(2 * size)?;
    // Zero pages, so that only the device's side takes memory.
    let (device, pageable) = (
        gpu.alloc(VKF_MEMORY_DEVICE, size)?,
        Mapping::anonymous(size)?,
    );
    let check = || {
        Outcome::Ok(gpu.stats()?.staging_reserved)
            .map(|held| assert_at_most("staging memory", held, 256 * MIB))
    };
    gpu.copy(&device, &pageable, size)?;
    check()?;
    assert_eq!(
        gpu.stats()?.staging_reserved > 0,
        !gpu.device.is_copied_by_cpu()
    );
    let share = size / STREAMS;
    in_parallel(STREAMS, |index| {
        gpu.stream()?
            .copy(device.at(index * share), pageable.at(index * share), share)?;
        check()
    })?;
    gpu.synchronize()?;
    let held = gpu.stats()?.staging_reserved;
    gpu.trim(0)?;
    assert!(
        gpu.stats()?.staging_reserved <= held / 2,
        "trimming kept the bounce buffers"
    );
    Ok(())
}

/// Captured uploads cannot wait for room, so they must not be held in staging memory.
#[apply(slow!)]
fn captured_uploads_behind_a_gate_stay_within_the_staging_bound() -> Outcome {
    let gpu = gpu()?;
    os::need_host_memory(300 * MIB)?;
    let ([device, pageable], stream) = (gpu.regions([Device, Pageable], 4 * MIB)?, gpu.mirrored()?);
    let gate = Gate::hold(&stream)?;
    for index in 0..300 * 16 {
        stream.copy(
            device.at(index % 64 * 64 * KIB),
            pageable.at(index),
            64 * KIB,
        )?;
    }
    assert_at_most("staging memory", gpu.stats()?.staging_reserved, 256 * MIB);
    gate.release();
    Ok(stream.check([&device])?)
}

#[apply(slow!)]
fn captured_uploads_stop_at_their_stated_bound_behind_a_gate_and_only_there() -> Outcome {
    const SIZE: usize = 64 * KIB;
    const COUNT: usize = VKF_MAX_CAPTURED as usize / SIZE;
    let gpu = gpu()?;
    os::need_host_memory(2 * COUNT * SIZE)?;
    // The CPU does copies to host memory, which a software device would take minutes for.
    let ([host, pageable], stream) = (gpu.regions([Host, Pageable], 2 * SIZE)?, gpu.mirrored()?);
    let upload = |index: usize| stream.copy(&host, pageable.at(index), SIZE);
    let batch = |count| stream.copy_batch(&vec![copy_row(host.at(SIZE), &pageable, SIZE); count]);
    let gate = Gate::hold(&stream)?;
    (1..COUNT).try_for_each(upload)?;
    refused!(batch(2), VKF_ERROR_OUT_OF_MEMORY, VKF_MAX_CAPTURED);
    upload(0)?;
    refused!(
        upload(1),
        VKF_ERROR_OUT_OF_MEMORY,
        VKF_MAX_CAPTURED,
        "callback"
    );
    gate.release();
    stream.check([&host])?;
    batch(COUNT + 100)?;
    host.at(SIZE).expect_copy(pageable.at(0), SIZE);
    Ok(stream.check([&host])?)
}

/// A context that uses a little of everything, and frees nothing itself.
fn use_a_context(memory: &Mapping) -> Outcome {
    let gpu = Gpu::fresh()?;
    let stream = gpu.stream()?;
    for kind in Kind::ALLOCATED {
        stream.copy(gpu.alloc_raw(0, kind.code(), MIB, 0, 0)?, memory, MIB)?;
    }
    gpu.register_raw(memory, MIB, 0)?;
    let _event = mark(&gpu, &stream)?;
    Ok(gpu.destroy()?)
}

#[apply(isolated!)]
fn contexts_one_after_another_leave_threads_descriptors_and_memory_flat() -> Outcome {
    let memory = Mapping::anonymous(MIB)?;
    // A real driver takes a tenth of a second or more for each.
    let software = default_device()?.has(VKF_DEVICE_SOFTWARE);
    let count = if software {
        200
    } else {
        by_effort(10, 10, 200)
    };
    let after = |contexts: usize| {
        (0..contexts).try_for_each(|_| use_a_context(&memory))?;
        Outcome::Ok([os::threads()?, os::descriptors()?, os::resident_bytes()?])
    };
    let [threads, descriptors, resident] = after(count / 5)?;
    let [threads_now, descriptors_now, resident_now] = after(count * 4 / 5)?;
    // A thread that was joined can still be listed for a moment.
    assert_at_most("threads", threads_now as u64, threads + 2);
    assert_at_most("descriptors", descriptors_now as u64, descriptors);
    assert_at_most(
        "resident memory",
        resident_now as u64,
        resident + 8 * MIB + count * 128 * KIB,
    );
    Ok(())
}

/// Waits until only the poller is left. The watchdog bounds this.
fn wait_for_spare_threads_to_end() -> Outcome {
    // A layer may start a thread for each queue, which inherits the name of the first to submit.
    let has_layers = std::env::var("VK_INSTANCE_LAYERS").is_ok_and(|layers| !layers.is_empty());
    let most = if has_layers { 8 } else { 1 };
    while os::threads_named(&["vkferry-stream"])?.len() > most {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

#[apply(isolated!)]
fn a_thousand_idle_streams_add_no_threads() -> Outcome {
    let gpu = Gpu::fresh()?;
    let device = gpu.region(Device, 4000)?;
    gpu.warm_up()?;
    let before = os::threads()?;
    let streams: Vec<_> = (0..1000).map(|_| gpu.mirrored()).collect::<Result<_>>()?;
    assert_at_most("threads", os::threads()? as u64, before);
    for (index, stream) in streams.iter().enumerate() {
        stream.stir(device.at(4 * index), 4, 1)?;
    }
    gpu.synchronize()?;
    wait_for_spare_threads_to_end()?;
    Ok(streams[0].check([&device])?)
}

/// Rules 8 and 11.
#[apply(isolated!)]
fn blocked_callbacks_hold_up_no_other_stream_and_take_threads_only_while_they_block() -> Outcome {
    const BLOCKED: usize = 100;
    let gpu = Gpu::fresh()?;
    let (regions, running) = (gpu.regions(Kind::ALL, 3 * MIB)?, gpu.mirrored()?);
    let streams: Vec<_> = (0..BLOCKED).map(|_| gpu.stream()).collect::<Result<_>>()?;
    // The second round needs new threads in place of those that have ended.
    for seed in 0..2 {
        let gates: Vec<_> = streams.iter().map(Gate::hold).collect::<Result<_>>()?;
        gates.iter().for_each(Gate::wait_until_reached);
        assert!(os::threads_named(&["vkferry-stream"])?.len() >= BLOCKED);
        running.random_work(&regions.each_ref(), &mut Rng::new(seed), 100)?;
        in_callback(&running, || ())?.recv()?;
        running.check(&regions)?;
        drop(gates);
        gpu.synchronize()?;
        wait_for_spare_threads_to_end()?;
    }
    Ok(())
}
