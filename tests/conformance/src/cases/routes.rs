//! Work takes the route that the device's properties call for, and the counters say so.

use crate::support::*;

/// `work` moves `size` bytes, all by `route`.
#[track_caller]
fn assert_route(gpu: &Gpu, route: u32, size: usize, work: impl FnOnce() -> Result) -> Result {
    let totals =
        || -> Result<Vec<_>> { routes().map(|(route, _)| gpu.route_stats(route)).collect() };
    let before = totals()?;
    work()?;
    gpu.synchronize()?;
    let taken: Vec<_> = (routes().zip(before).zip(totals()?))
        .filter(|((_, before), after)| after.operations > before.operations)
        .map(|(((_, name), before), after)| (Some(name), (after.bytes - before.bytes) as usize))
        .collect();
    assert_eq!(taken, [(route_name(route), size)]);
    Ok(())
}

/// What stands in for `route` on this device.
fn on_device(gpu: &Gpu, route: u32) -> u32 {
    match route {
        _ if gpu.device.is_copied_by_cpu() => VKF_ROUTE_HOST,
        VKF_ROUTE_GATHER | VKF_ROUTE_SHADER if !gpu.has(VKF_DEVICE_GATHER) => VKF_ROUTE_ENGINE,
        _ => route,
    }
}

#[apply(case!)]
fn each_kind_of_work_takes_its_route() -> Outcome {
    const BULK: usize = 8 * MIB;
    let gpu = gpu()?;
    let [host, device, other, pageable] = gpu.regions([Host, Device, Device, Pageable], BULK)?;
    let stream = gpu.mirrored()?;
    let copies = [
        (&device, &host, 256 * KIB, VKF_ROUTE_GATHER),
        (&host, &device, 128 * KIB, VKF_ROUTE_GATHER),
        (&other, &device, 4 * KIB, VKF_ROUTE_GATHER),
        (&device, &host, MIB, VKF_ROUTE_SHADER),
        (&host, &device, 4 * MIB, VKF_ROUTE_SHADER),
        (&device, &host, 4 * MIB + 1, VKF_ROUTE_ENGINE),
        (&device, &host, BULK, VKF_ROUTE_ENGINE),
        (&host, &other, BULK, VKF_ROUTE_ENGINE),
        (&other, &device, BULK, VKF_ROUTE_SHADER),
        (&pageable, &other, BULK, VKF_ROUTE_STAGED),
        (&host, &pageable, BULK, VKF_ROUTE_HOST),
    ];
    for (dst, src, size, route) in copies {
        step!("{size} bytes from {:?} to {:?}", src.kind, dst.kind);
        assert_route(&gpu, on_device(&gpu, route), size, || {
            stream.copy(dst, src, size)
        })?;
    }
    step!("a large set");
    assert_route(&gpu, on_device(&gpu, VKF_ROUTE_SHADER), BULK, || {
        stream.set(&other, 1, BULK)
    })?;
    Ok(stream.check([&host, &device, &other, &pageable])?)
}

#[apply(case!)]
fn a_small_upload_is_written_by_the_cpu_only_on_an_idle_stream() -> Outcome {
    let gpu = gpu()?;
    let ([device, host], stream) = (gpu.regions([Device, Host], 8 * KIB)?, gpu.mirrored()?);
    stream.synchronize()?;
    let idle = if gpu.has(VKF_DEVICE_MAPPED) {
        VKF_ROUTE_MAPPED
    } else {
        VKF_ROUTE_GATHER
    };
    assert_route(&gpu, on_device(&gpu, idle), KIB, || {
        stream.copy(&device, &host, KIB)
    })?;
    stream.check([&device])?;
    assert_route(&gpu, on_device(&gpu, VKF_ROUTE_GATHER), KIB, || {
        let _gate = Gate::hold(&stream)?;
        stream.copy(&device, host.at(KIB), KIB)
    })?;
    Ok(stream.check([&device])?)
}

#[apply(case!)]
fn a_pageable_upload_of_up_to_32_mib_is_written_straight_into_mapped_device_memory() -> Outcome {
    const MOST: usize = 32 * MIB;
    let gpu = gpu()?;
    let ([device, pageable], stream) =
        (gpu.regions([Device, Pageable], MOST + 1)?, gpu.mirrored()?);
    for size in [64 * KIB + 1, MIB + 3, MOST, MOST + 1] {
        step!("{size} bytes");
        let route = match gpu.has(VKF_DEVICE_MAPPED) && size <= MOST {
            true => on_device(&gpu, VKF_ROUTE_MAPPED),
            false => on_device(&gpu, VKF_ROUTE_STAGED),
        };
        pageable.scribble(0, size);
        let staged = gpu.growth(
            |stats| stats.bytes_staged,
            || assert_route(&gpu, route, size, || stream.copy(&device, &pageable, size)),
        )?;
        assert_eq!(staged, if route == VKF_ROUTE_STAGED { size } else { 0 });
        stream.check([&device])?;
    }
    Ok(())
}

#[apply(case!)]
fn a_short_pageable_download_is_read_in_place_after_the_work_before_it() -> Outcome {
    let gpu = gpu()?;
    let ([device, pageable], stream) = (gpu.regions([Device, Pageable], KIB)?, gpu.mirrored()?);
    let route = match gpu.has(VKF_DEVICE_MAPPED) {
        true => VKF_ROUTE_MAPPED,
        false => VKF_ROUTE_STAGED,
    };
    let gate = Gate::hold(&stream)?;
    stream.stir(&device, KIB, 1)?;
    assert_route(&gpu, on_device(&gpu, route), 60, || {
        waits_for(gate, || stream.copy(pageable.at(1), device.at(30), 60))
    })?;
    pageable.check_in_place(0, KIB);
    Ok(())
}

#[apply(case!)]
fn a_copy_between_devices_takes_the_peer_route() -> Outcome {
    let gpu = gpus(3)?;
    let (dst, src) = (
        gpu.region_on(1, Device, 4 * MIB)?,
        gpu.region(Device, 4 * MIB)?,
    );
    let stream = gpu.mirrored()?;
    assert_route(&gpu, on_device(&gpu, VKF_ROUTE_PEER), dst.size, || {
        stream.copy(&dst, &src, dst.size)
    })?;
    Ok(stream.check([&dst])?)
}

#[apply(case!)]
fn many_small_copies_share_a_few_submits() -> Outcome {
    const COUNT: usize = 5000;
    let gpu = gpu()?;
    let ([device, host], stream) = (gpu.regions([Device, Host], COUNT * 128)?, gpu.mirrored()?);
    let submits = gpu.growth(
        |stats| stats.submits,
        || {
            let _gate = Gate::hold(&stream)?;
            let scattered = |index| {
                stream.copy(
                    device.at(index * 7 % COUNT * 128),
                    host.at(index * 128),
                    100,
                )
            };
            (0..COUNT).try_for_each(scattered)
        },
    )?;
    let expected = if gpu.device.is_copied_by_cpu() {
        0..=0
    } else {
        1..=COUNT / gpu.copies_per_submit()
    };
    assert!(expected.contains(&submits), "{submits} submits");
    Ok(stream.check([&device])?)
}

#[apply(per_kind!)]
fn only_memory_that_is_not_pinned_is_staged(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let ([device, other], stream) = (gpu.regions([Device, kind], 5 * MIB)?, gpu.mirrored()?);
    let staged = gpu.growth(
        |stats| stats.bytes_staged,
        || {
            stream.copy(&device, &other, 5 * MIB)?;
            stream.copy(&other, device.at(MIB), 2 * MIB)
        },
    )?;
    let direct = gpu.device.is_copied_by_cpu() || gpu.copies_reach(&other)?;
    let upload = if gpu.has(VKF_DEVICE_MAPPED) {
        0
    } else {
        5 * MIB
    };
    assert_eq!(staged, if direct { 0 } else { upload + 2 * MIB });
    Ok(stream.check([&device, &other])?)
}
