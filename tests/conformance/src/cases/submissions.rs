//! How work is divided into submissions: a short round trip is one, and none is very large.

use crate::support::*;

/// The least over many attempts counts, since the library may at first take the kernel for a long
/// one, and a pageable read cannot be seen to be enqueued.
fn check_one_submission(kind: Kind) -> Outcome {
    const SIZE: usize = 256;
    let gpu = gpu()?;
    need!(
        gpu.device.is_copied_by_cpu() || gpu.has(VKF_DEVICE_GATHER),
        "without the gather shader, copies go to another queue"
    );
    let ([device, result], stream) = (gpu.regions([Device, kind], SIZE)?, gpu.mirrored()?);
    gpu.warm_up()?;
    let mut counts = Vec::new();
    for salt in 0..200 {
        let gate = Gate::hold(&stream)?;
        gate.wait_until_reached();
        let before = gpu.stats()?.submits;
        stream.stir(&device, SIZE, salt)?;
        waits_for(gate, || {
            stream.copy(&result, &device, SIZE)?;
            stream.synchronize()
        })?;
        counts.push(gpu.stats()?.submits - before);
        result.check_in_place(0, SIZE);
        if counts.contains(&1) {
            return Ok(());
        }
    }
    panic!("the attempts took {counts:?} submissions");
}

#[apply(case!)]
fn a_kernel_and_a_small_pinned_read_are_one_submission() -> Outcome {
    check_one_submission(Host)
}

#[apply(case!)]
fn a_kernel_and_a_small_pageable_read_are_one_submission() -> Outcome {
    check_one_submission(Pageable)
}

/// Some drivers reset a device whose submission runs for two seconds.
#[apply(case!)]
fn queued_large_uploads_are_split_over_several_submissions() -> Outcome {
    const SIZE: usize = 16 * MIB;
    let gpu = gpu()?;
    need!(
        !gpu.device.is_copied_by_cpu(),
        "the CPU does this device's copies"
    );
    let ([device, host], stream) = (gpu.regions([Device, Host], SIZE)?, gpu.mirrored()?);
    let submits = gpu.growth(
        |stats| stats.submits,
        || {
            let _gate = Gate::hold(&stream)?;
            (1..GIB / SIZE).try_for_each(|_| stream.plain.copy(&device, &host, SIZE))?;
            stream.copy(&device, &host, SIZE)
        },
    )?;
    assert!(submits >= 3, "1 GiB went in {submits} submissions");
    Ok(stream.check([&device])?)
}

#[apply(slow!)]
fn a_copy_that_is_split_is_exact_and_keeps_its_place_in_the_stream() -> Outcome {
    const SIZE: usize = 320 * MIB + 64;
    let gpu = gpu()?;
    gpu.need_allocation(SIZE)?;
    os::need_host_memory(5 * SIZE)?;
    let ([device, host], stream) = (gpu.regions([Device, Host], SIZE)?, gpu.mirrored()?);
    let gate = Gate::hold(&stream)?;
    stream.stir(device.at(SIZE - KIB), KIB, 1)?;
    stream.copy(device.at(3), host.at(9), SIZE - 20)?;
    stream.stir(device.at(SIZE - KIB), KIB, 2)?;
    stream.copy(host.at(1), &device, SIZE - 2)?;
    stream.set(device.at(SIZE - KIB), 0, KIB)?;
    gate.release();
    Ok(stream.check([&host])?)
}

/// A short submission may end without a signal, and its memory is free only after one.
#[apply(case!)]
fn the_memory_of_short_submissions_can_be_trimmed() -> Outcome {
    let gpu = Gpu::fresh()?;
    let ([device], stream) = (gpu.regions([Device], KIB)?, gpu.mirrored()?);
    for salt in 0..40 {
        stream.stir(&device, 16, salt)?;
        stream.synchronize()?;
    }
    for _ in 0..1000 {
        gpu.trim(0)?;
        if gpu.stats()?.staging_reserved <= MIB as u64 {
            return Ok(stream.check([&device])?);
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    panic!("trimming kept {} bytes", gpu.stats()?.staging_reserved);
}
