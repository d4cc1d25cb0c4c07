//! The stated limits: up to one, all works; past it, a call waits or is refused with the numbers.

use crate::support::kernels::{AFFINE, with_inserted};
use crate::support::*;

/// Rules 7 and 11.
#[apply(slow!)]
fn a_stream_holds_its_stated_number_of_operations_and_then_enqueueing_waits() -> Outcome {
    const MAX: usize = VKF_MAX_PENDING as usize;
    let gpu = gpu()?;
    let ([device, other, host], stream) =
        (gpu.regions([Device, Host, Host], MAX + 1)?, gpu.mirrored()?);
    // Most stay on the host, since a software device is slow at tiny copies.
    let dst = |index: usize| {
        if index.is_multiple_of(16) {
            &device
        } else {
            &other
        }
        .at(index)
    };
    let enqueue = |index| stream.copy(dst(index), host.at(index), 1);
    // The gate is the first of them.
    let gate = Gate::hold(&stream)?;
    (1..MAX).try_for_each(enqueue)?;
    let (full, ptr) = (stream.alias(), device.ptr);
    refused!(
        in_callback(&gpu.stream()?, move || full.set(ptr, 0, 1))?.recv()?,
        VKF_ERROR_WOULD_BLOCK
    );
    waits_for(gate, || enqueue(MAX))?;
    Ok(stream.check([&device, &other])?)
}

/// Makes as many objects as the limit allows. One more is refused until one has gone.
#[track_caller]
fn check_count<T: std::fmt::Debug>(
    limit: u32,
    mut make: impl FnMut(usize) -> Result<T>,
) -> Result<Vec<T>> {
    let mut live: Vec<_> = (0..limit as usize).map(&mut make).collect::<Result<_>>()?;
    refused!(make(live.len()), VKF_ERROR_OUT_OF_MEMORY, limit);
    live.pop();
    live.push(make(live.len())?);
    Ok(live)
}

#[apply(isolated!)]
fn a_context_holds_its_stated_number_of_streams() -> Outcome {
    let gpu = Gpu::fresh()?;
    let device = gpu.alloc(VKF_MEMORY_DEVICE, 64)?;
    let streams = check_count(VKF_MAX_STREAMS, |_| gpu.stream())?;
    for (index, stream) in streams.iter().rev().step_by(64).enumerate() {
        stream.set(device.at(index), 5, 1)?;
    }
    assert_filled(&gpu.read(&device, 64)?, 5);
    Ok(())
}

#[apply(isolated!)]
fn a_process_holds_its_stated_number_of_events() -> Outcome {
    let gpu = Gpu::fresh()?;
    let (events, stream) = (check_count(VKF_MAX_EVENTS, |_| gpu.event())?, gpu.stream()?);
    let (last, _gate) = (&events[events.len() - 1], Gate::hold(&stream)?);
    last.record(&stream)?;
    assert!(events[0].query()? && !last.query()?);
    Ok(())
}

#[apply(slow!)]
fn a_context_holds_its_stated_number_of_registrations() -> Outcome {
    let gpu = gpu()?;
    let size = VKF_MAX_REGISTRATIONS as usize * 2;
    // Host memory is pinned already, so the driver is not asked that many times.
    let ([memory, device], stream) = (gpu.regions([Host, Device], size + 2)?, gpu.mirrored()?);
    let _live = check_count(VKF_MAX_REGISTRATIONS, |index| {
        gpu.register(memory.at(index * 2), 2, 0)
    })?;
    let gate = Gate::hold(&stream)?;
    stream.copy(&device, memory.at(size - 999), 999)?;
    gate.release();
    Ok(stream.check([&device])?)
}

#[apply(slow!)]
fn a_launch_takes_its_stated_number_of_ranges() -> Outcome {
    const MAX: usize = VKF_MAX_RANGES as usize;
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, 8 * MAX + 8)?, gpu.mirrored()?);
    // They come in runs of 16, with a gap after each.
    let word = |index: usize| {
        range(
            managed.at(index * 4 + index / 16 * 4),
            4,
            VKF_ACCESS_READ,
            VKF_NO_ARG,
        )
    };
    let (ranges, kernel): (Vec<_>, _) = ((0..=MAX).map(word).collect(), gpu.affine()?);
    invalid!(stream.launch(kernel, [1; 3], &[], &ranges), MAX, MAX + 1);
    gpu.migrates(4 * MAX, || {
        stream.launch(kernel, [1; 3], &[], &ranges[..MAX])
    })?;
    stream.stir(&managed, managed.size, 1)?;
    Ok(stream.check([&managed])?)
}

#[apply(slow!)]
fn a_batch_takes_its_stated_number_of_rows() -> Outcome {
    const MAX: usize = VKF_MAX_BATCH as usize;
    let gpu = gpu()?;
    let ([device, host], stream) = (gpu.regions([Device, Host], MAX + 1)?, gpu.mirrored()?);
    // Most rows are empty, since a software device is slow at tiny copies.
    let row = |index: usize| {
        copy_row(
            device.at(index / 64 * 64),
            host.at(index / 64 * 64),
            index % 64 / 63 * 64,
        )
    };
    let rows: Vec<_> = (0..=MAX).map(row).collect();
    invalid!(stream.copy_batch(&rows), MAX, MAX + 1);
    stream.copy_batch(&rows[..MAX])?;
    device.at(0).expect_copy(host.at(0), MAX);
    Ok(stream.check([&device])?)
}

#[apply(case!)]
fn more_rows_of_managed_memory_than_stated_are_refused() -> Outcome {
    let over = VKF_MAX_BATCH as usize + 1;
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, 2 * over)?, gpu.mirrored()?);
    invalid!(
        stream.set_2d((managed.ptr, 2), 0, 1, over),
        VKF_MAX_BATCH,
        over
    );
    Ok(stream.check([&managed])?)
}

/// The affine kernel, grown to `size` bytes with debug text.
fn padded_module(size: usize) -> Vec<u8> {
    const OP_SOURCE_EXTENSION: u16 = 4;
    let mut padding = vec![u32::from_ne_bytes(*b"text"); (size - AFFINE.len()) / 4];
    for instruction in padding.chunks_mut(60_000) {
        instruction[0] = (instruction.len() as u32) << 16 | u32::from(OP_SOURCE_EXTENSION);
        instruction[instruction.len() - 1] = 0;
    }
    with_inserted(AFFINE, OP_SOURCE_EXTENSION, &padding)
}

#[apply(slow!)]
fn a_module_may_have_its_stated_size() -> Outcome {
    const MAX: usize = VKF_MAX_MODULE_SIZE as usize;
    let gpu = gpu()?;
    invalid!(gpu.kernel(&padded_module(MAX + 4)), MAX, MAX + 4);
    Ok(gpu.kernel(&padded_module(MAX))?.destroy()?)
}

#[apply(case!)]
fn more_devices_than_stated_are_refused() -> Outcome {
    let over = vec![0; VKF_MAX_DEVICES as usize + 1];
    invalid!(
        Context::builder().devices(&over).build(),
        VKF_MAX_DEVICES,
        over.len()
    );
    Ok(())
}

#[apply(slow!)]
fn managed_memory_follows_the_work_over_the_stated_number_of_devices() -> Outcome {
    let device = default_device()?;
    need!(
        device.has(VKF_DEVICE_SOFTWARE),
        "a real driver takes seconds to make that many VkDevices"
    );
    let gpu = Gpu::build(
        &Context::builder()
            .devices(&[device.index; VKF_MAX_DEVICES as usize])
            .memory_limit(LIMIT as u64),
    )?;
    let (managed, stream) = (
        gpu.region(Managed, 64)?,
        gpu.mirrored_on(VKF_MAX_DEVICES as i32 - 1)?,
    );
    stream.set(&managed, 1, 32)?;
    stream.prefetch(&managed, 32, 0)?;
    let devices = gpu.residency(&managed, 32)?.devices;
    assert_eq!([devices & 1, devices >> (VKF_MAX_DEVICES - 1)], [1, 1]);
    Ok(stream.check([&managed])?)
}

/// One driver crashes in vkCreateDevice once a process has some 200 queues.
#[apply(isolated!)]
fn dozens_of_live_contexts_work_or_the_next_is_refused_until_one_goes() -> Outcome {
    let mut live = Vec::new();
    while live.len() < 48 {
        match Gpu::fresh() {
            Ok(gpu) => live.push(gpu),
            refusal => {
                refused!(refusal.map(drop), VKF_ERROR_OUT_OF_MEMORY);
                break;
            }
        }
    }
    assert!(
        live.len() >= VKF_MAX_DEVICES as usize,
        "only {} could be made",
        live.len()
    );
    live.pop();
    for gpu in [&Gpu::fresh()?, &live[0]] {
        gpu.mirrored()?.check([&gpu.region(Device, 100)?])?;
    }
    Ok(())
}
