//! Rules 6 and 9 for kernels between copies, where work passes from one queue to another.

use crate::support::kernels::Affine;
use crate::support::*;

/// From where copies stay on the kernels' queue to where they go to the copy engines.
fn sizes() -> Vec<usize> {
    let quick = vec![4 * KIB, 64 * KIB + 4, MIB, 4 * MIB + 4];
    let more = [&quick[..], &[64 * KIB, 4 * MIB, 16 * MIB]].concat();
    by_effort(quick, more.clone(), more)
}

/// Behind gates the library plans all of the work at once; without, it plans as the work comes.
/// `work` is also given a kernel's operation, which differs each time.
fn held_and_running(streams: &[Mirrored], mut work: impl FnMut(Affine) -> Outcome) -> Outcome {
    for (is_held, affine) in [
        (true, Affine::stir(1)),
        (false, Affine::stir(2)),
        (true, Affine::stir(3).only_ranges()),
        (false, Affine::stir(4).only_ranges()),
    ] {
        let held = streams.iter().filter(|_| is_held);
        let gates: Vec<_> = held
            .map(|stream| Gate::hold(stream))
            .collect::<Result<_>>()?;
        work(affine)?;
        drop(gates);
        streams.iter().try_for_each(|stream| stream.synchronize())?;
    }
    Ok(())
}

/// Each chain uploads what the one before it downloaded, so no mistake is overwritten.
fn chain(stream: &Mirrored, [host, device]: &[Region; 2], affine: Affine) -> Result {
    stream.copy(device, host, host.size)?;
    stream.map(device, device, host.size, affine)?;
    stream.copy(host, device, host.size)
}

fn check_chains(stream_count: usize, kinds: &[Kind]) -> Outcome {
    let gpu = gpu()?;
    let streams: Vec<_> = (0..stream_count)
        .map(|_| gpu.mirrored())
        .collect::<Result<_>>()?;
    for size in sizes() {
        for &kind in kinds {
            step!("{size} bytes of {kind:?} memory");
            let make = |_| gpu.regions([kind, Device], size);
            let pairs: Vec<_> = streams.iter().map(make).collect::<Outcome<_>>()?;
            let lanes = || streams.iter().zip(&pairs);
            held_and_running(&streams, |affine| {
                let mut twice = lanes().chain(lanes());
                Ok(twice.try_for_each(|(stream, pair)| chain(stream, pair, affine))?)
            })?;
            lanes().try_for_each(|(stream, pair)| stream.check(pair))?;
        }
    }
    Ok(())
}

#[apply(case!)]
fn chains_of_upload_kernel_and_download_give_the_right_bytes_on_one_stream() -> Outcome {
    check_chains(1, &[Host, File])
}

#[apply(case!)]
fn chains_of_upload_kernel_and_download_give_the_right_bytes_on_three_streams() -> Outcome {
    check_chains(3, &[Host])
}

/// The upload may be written by the CPU, which must not overtake the kernel before it.
#[apply(case!)]
fn chains_with_pageable_memory_give_the_right_bytes() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for size in sizes() {
        step!("{size} bytes");
        let pair = gpu.regions([Pageable, Device], size)?;
        for salt in 0..3 {
            stream.stir(&pair[1], size, salt)?;
            chain(&stream, &pair, Affine::stir(salt))?;
            pair[0].check_in_place(0, size);
        }
    }
    Ok(())
}

/// One stream uploads, one computes and one downloads. The parts take turns in two device buffers.
#[apply(case!)]
fn a_pipeline_through_three_streams_linked_by_events_gives_the_right_bytes() -> Outcome {
    const PARTS: usize = 4;
    let gpu = gpu()?;
    let streams @ [up, compute, down] = &[gpu.mirrored()?, gpu.mirrored()?, gpu.mirrored()?];
    let [uploaded, computed] = [gpu.event()?, gpu.event()?];
    let downloaded = [gpu.event()?, gpu.event()?];
    for size in sizes() {
        step!("parts of {size} bytes");
        let (host, buffers) = (
            gpu.region(Host, PARTS * size)?,
            gpu.regions([Device; 2], size)?,
        );
        held_and_running(streams, |affine| {
            for part in 0..PARTS {
                let (buffer, is_free) = (&buffers[part % 2], &downloaded[part % 2]);
                up.wait_event(is_free)?;
                up.copy(buffer, host.at(part * size), size)?;
                uploaded.record(up)?;
                compute.wait_event(&uploaded)?;
                compute.map(buffer, buffer, size, affine)?;
                computed.record(compute)?;
                down.wait_event(&computed)?;
                down.copy(host.at(part * size), buffer, size)?;
                is_free.record(down)?;
            }
            Ok(())
        })?;
        down.check([&host])?;
    }
    Ok(())
}

#[apply(case!)]
fn launches_that_alternate_between_two_streams_by_events_keep_their_order() -> Outcome {
    const SIZE: usize = KIB;
    let gpu = gpu()?;
    let (device, event) = (gpu.region(Device, SIZE)?, gpu.event()?);
    let streams = [gpu.mirrored()?, gpu.mirrored()?];
    held_and_running(&streams, |affine| {
        for turn in 0..by_effort(100, 500, 5000) {
            let stream = &streams[turn % 2];
            stream.wait_event(&event)?;
            stream.map(&device, &device, SIZE, affine.adding(turn as u32))?;
            event.record(stream)?;
        }
        Ok(())
    })?;
    Ok(streams[0].check([&device])?)
}

/// A new kernel's time is unknown, so it may go to another queue than the work around it.
#[apply(case!)]
fn new_and_known_kernels_in_turn_keep_their_order() -> Outcome {
    const SIZE: usize = KIB;
    let gpu = gpu()?;
    let (device, stream) = (gpu.region(Device, SIZE)?, gpu.mirrored()?);
    gpu.warm_up()?;
    let gate = Gate::hold(&stream)?;
    for salt in 0..by_effort(3, 6, 20) {
        let (affine, kernel) = (Affine::stir(100 + salt), gpu.kernel(kernels::AFFINE)?);
        let ranges = [0, 8].map(|arg| range(&device, SIZE, VKF_ACCESS_READ_WRITE, arg));
        stream.stir(&device, SIZE, salt)?;
        stream.launch(&kernel, [1; 3], bytes_of(&affine.args(SIZE)), &ranges)?;
        let start = device.at(0);
        start.expect(&affine.of_bytes(&start.expected(SIZE)));
    }
    gate.release();
    Ok(stream.check([&device])?)
}
