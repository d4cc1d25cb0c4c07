//! Rule 13: freeing, reuse and running out of memory; and the counters of memory.

use crate::support::*;

/// One size that a slab serves, and one that is a block of its own.
const SIZES: [usize; 2] = [4 * KIB, 17 * MIB];

/// Frees memory that a held copy has yet to read, and tries hard to get it back and spoil it.
fn check_free_is_deferred(kind: Kind, free: impl Fn(&Gpu, &Stream, Ptr) -> Result) -> Outcome {
    let gpu = gpu()?;
    gpu.need_allocation(SIZES[1])?;
    let (held, other) = (gpu.stream_on(0, VKF_STREAM_NON_BLOCKING)?, gpu.stream()?);
    let (result, bytes) = (gpu.alloc(VKF_MEMORY_HOST, KIB)?, seeded_bytes(1, KIB));
    for size in SIZES {
        step!("{size} bytes");
        let freed = gpu.alloc_raw(0, kind.code(), size, 0, 0)?;
        gpu.write(freed, &bytes)?;
        let gate = Gate::hold(&held)?;
        held.copy(&result, freed, KIB)?;
        free(&gpu, &held, freed)?;
        gpu.trim(0)?;
        let mut later = Vec::new();
        for _ in 0..2 {
            later.push(gpu.alloc_raw(0, kind.code(), size, 0, 0)?);
            later.push(other.alloc(kind.code(), size)?);
            if kind != Device {
                later.push(held.alloc(kind.code(), size)?);
            }
        }
        for &ptr in &later {
            assert!(
                !overlap(ptr, freed, size),
                "{freed:?} was reused while it was in use"
            );
            other.set(ptr, 0, KIB)?;
        }
        other.synchronize()?;
        gate.release();
        assert_same("the pending copy", &held.read(&result, KIB)?, &bytes);
        later.into_iter().try_for_each(|ptr| gpu.free(ptr))?;
    }
    Ok(())
}

#[apply(per_allocated_kind!)]
fn a_free_does_not_wait_and_the_memory_outlives_pending_work(kind: Kind) -> Outcome {
    check_free_is_deferred(kind, |gpu, _, ptr| gpu.free(ptr))
}

#[apply(per_allocated_kind!)]
fn a_stream_ordered_free_is_not_reused_ahead_of_its_stream(kind: Kind) -> Outcome {
    check_free_is_deferred(kind, |_, stream, ptr| stream.free(ptr))
}

#[apply(case!)]
fn a_pending_free_serves_only_one_of_its_streams_allocations() -> Outcome {
    let gpu = gpu()?;
    gpu.need_allocation(SIZES[1])?;
    for size in SIZES {
        step!("{size} bytes");
        let stream = gpu.stream()?;
        let gate = Gate::hold(&stream)?;
        let freed = stream.alloc(VKF_MEMORY_DEVICE, size)?;
        stream.free(freed)?;
        let first = stream.alloc(VKF_MEMORY_DEVICE, size)?;
        let second = stream.alloc(VKF_MEMORY_DEVICE, size)?;
        assert_eq!(first, freed);
        assert!(
            !overlap(first, second, size),
            "{first:?} is allocated twice"
        );
        gate.release();
        stream.free(first)?;
        stream.free(second)?;
    }
    Ok(())
}

/// A launch counts as using memory that it does not list.
#[apply(case!)]
fn a_free_waits_its_turn_behind_a_launch_that_does_not_list_it() -> Outcome {
    let gpu = gpu()?;
    let (stream, unlisted) = (gpu.stream()?, gpu.alloc(VKF_MEMORY_DEVICE, 4096)?);
    let (mut args, freed) = (kernels::Affine::constant(0).args(4096), unlisted.ptr());
    kernels::put_address(&mut args, 0, gpu.device_address(0, freed, 4096)?);
    let gate = Gate::hold(&stream)?;
    stream.launch(gpu.affine()?, [1; 3], bytes_of(&args), &[])?;
    stream.destroy()?;
    unlisted.free()?;
    let (next, other) = (gpu.alloc(VKF_MEMORY_DEVICE, 4096)?, gpu.stream()?);
    other.set(&next, 8, 4096)?;
    other.synchronize()?;
    gate.release();
    assert_filled(&gpu.read(&next, 4096)?, 8);
    Ok(())
}

/// A replica goes with its allocation, and must be as safe.
#[apply(case!)]
fn the_replica_of_freed_managed_memory_outlives_pending_work() -> Outcome {
    let gpu = gpu()?;
    let [freed, result] = gpu.regions([Managed, Host], 4096)?;
    let (held, other) = (gpu.mirrored()?, gpu.mirrored()?);
    held.stir(&freed, 4096, 1)?;
    let gate = Gate::hold(&held)?;
    gate.wait_until_reached();
    held.map(&result, &freed, 4096, kernels::Affine::COPY)?;
    drop(freed);
    let later = gpu.regions([Managed; 4], 4096)?;
    later
        .iter()
        .try_for_each(|region| other.stir(region, 4096, 2))?;
    other.synchronize()?;
    gate.release();
    Ok(held.check(later.iter().chain([&result]))?)
}

#[apply(case!)]
fn device_memory_is_reused_in_stream_order_without_waiting() -> Outcome {
    let gpu = limited_gpus(1)?;
    let (stream, results) = (gpu.stream()?, gpu.alloc(VKF_MEMORY_HOST, 40 * 16)?);
    for size in [LIMIT / 8, LIMIT * 3 / 4] {
        step!("{size} bytes");
        gpu.need_allocation(size)?;
        // Together they are far over the limit, and the stream is held: only reuse can serve them.
        let gate = Gate::hold(&stream)?;
        for index in 0..40 {
            let ptr = stream.alloc(VKF_MEMORY_DEVICE, size)?;
            stream.set(ptr, index as u8, 16)?;
            stream.copy(results.at(index * 16), ptr, 16)?;
            stream.free(ptr)?;
        }
        gate.release();
        let expected: Vec<u8> = (0..40).flat_map(|index| [index; 16]).collect();
        assert_same("the results", &stream.read(&results, 40 * 16)?, &expected);
    }
    Ok(())
}

#[apply(case!)]
fn a_stream_ordered_free_does_not_depend_on_other_streams() -> Outcome {
    let gpu = limited_gpus(1)?;
    gpu.need_allocation(LIMIT * 3 / 4)?;
    let (held, stream) = (gpu.stream()?, gpu.stream()?);
    let _gate = Gate::hold(&held)?;
    let ptr = stream.alloc(VKF_MEMORY_DEVICE, LIMIT * 3 / 4)?;
    stream.set(ptr, 0, MIB)?;
    stream.free(ptr)?;
    Ok(gpu.alloc(VKF_MEMORY_DEVICE, LIMIT * 3 / 4)?.free()?)
}

#[apply(case!)]
fn writes_to_host_memory_straight_after_allocating_it_survive() -> Outcome {
    let gpu = gpu()?;
    let (stream, device) = (gpu.stream()?, gpu.region(Device, 4096)?);
    let gate = Gate::hold(&stream)?;
    let mut written = Vec::new();
    for kind in [Host, Upload, Managed].repeat(5) {
        let earlier = stream.alloc(kind.code(), 4096)?;
        stream.copy(earlier, &device, 4096)?;
        stream.acquire_host(earlier, 4096, VKF_ACCESS_READ)?;
        stream.free(earlier)?;
        let ptr = stream.alloc(kind.code(), 4096)?;
        ptr.fill(0x5a, 4096);
        written.push(ptr);
    }
    gate.release();
    for ptr in written {
        assert_filled(&stream.read(ptr, 4096)?, 0x5a);
        stream.free(ptr)?;
    }
    Ok(())
}

#[apply(per_allocated_kind!)]
fn freed_memory_is_used_again_without_the_driver(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    gpu.need_allocation(SIZES[1])?;
    let stream = gpu.stream()?;
    let cycle = || {
        SIZES.into_iter().try_for_each(|size| {
            gpu.alloc(kind.code(), size)?.free()?;
            stream.free(stream.alloc(kind.code(), size)?)?;
            gpu.synchronize()
        })
    };
    cycle()?;
    let granted = gpu.growth(
        |stats| stats.driver_allocations,
        || (0..20).try_for_each(|_| cycle()),
    )?;
    assert_eq!(granted, 0);
    Ok(())
}

#[apply(case!)]
fn with_nothing_else_live_2_mib_under_the_limit_fits() -> Outcome {
    let gpu = limited_gpus(1)?;
    gpu.need_allocation(LIMIT)?;
    let stream = gpu.stream()?;
    for earlier in [1, MIB, 5 * MIB, 17 * MIB, LIMIT - 2 * MIB] {
        step!("after a pending free of {earlier} bytes");
        let ptr = stream.alloc(VKF_MEMORY_DEVICE, earlier)?;
        stream.set(ptr, 1, earlier)?;
        stream.free(ptr)?;
        let whole = gpu.alloc(VKF_MEMORY_DEVICE, LIMIT - 2 * MIB)?;
        stream.set(whole.at(whole.size() - 1), 1, 1)?;
        assert_at_most("device memory", gpu.device_stats(0)?.bytes_reserved, LIMIT);
    }
    Ok(())
}

#[apply(case!)]
fn a_free_behind_a_callback_is_not_awaited() -> Outcome {
    let gpu = limited_gpus(1)?;
    let size = LIMIT * 3 / 4;
    gpu.need_allocation(size)?;
    let (block, held, follower) = (
        gpu.alloc(VKF_MEMORY_DEVICE, size)?,
        gpu.stream()?,
        gpu.stream()?,
    );
    let gate = Gate::hold(&held)?;
    // The callback is in the way through an event.
    follower.wait_event(&mark(&gpu, &held)?)?;
    follower.set(&block, 0, 16)?;
    follower.free(block.into_raw())?;
    refused!(
        gpu.alloc(VKF_MEMORY_DEVICE, size),
        VKF_ERROR_OUT_OF_MEMORY,
        size
    );
    gate.release();
    held.synchronize()?;
    Ok(gpu.alloc(VKF_MEMORY_DEVICE, size)?.free()?)
}

/// Rule 24: no error lingers.
#[apply(case!)]
fn running_out_of_memory_is_reported_with_the_size_and_harms_nothing() -> Outcome {
    let gpu = limited_gpus(1)?;
    let (kept, stream) = (gpu.region(Device, MIB)?, gpu.mirrored()?);
    for size in [LIMIT, LIMIT + 1] {
        refused!(
            gpu.alloc(VKF_MEMORY_DEVICE, size),
            VKF_ERROR_OUT_OF_MEMORY,
            size
        );
        refused!(
            stream.alloc(VKF_MEMORY_DEVICE, size),
            VKF_ERROR_OUT_OF_MEMORY,
            size
        );
    }
    for kind in Kind::ALLOCATED {
        for size in [1 << 60, usize::MAX - 255, usize::MAX] {
            step!("{size} bytes of {kind:?}");
            refused!(gpu.alloc(kind.code(), size), VKF_ERROR_OUT_OF_MEMORY, size);
        }
    }
    assert_eq!(gpu.stats()?.bytes_in_use, MIB as u64);
    stream.stir(&kept, MIB, 1)?;
    Ok(stream.check([&kept])?)
}

#[apply(case!)]
fn alternating_huge_and_tiny_allocations_stay_within_the_limit() -> Outcome {
    let gpu = limited_gpus(1)?;
    gpu.need_allocation(LIMIT)?;
    let stream = gpu.stream()?;
    let mut tiny = Vec::new();
    for round in 0..by_effort(10, 40, 400) {
        step!("round {round}");
        let size = LIMIT / 2 + (round * 3 % 11) * MIB + round;
        let huge = gpu.alloc(VKF_MEMORY_DEVICE, size)?;
        stream.set(huge.at(size - 1), 1, 1)?;
        huge.free()?;
        tiny.push(gpu.alloc(VKF_MEMORY_DEVICE, 100)?);
        assert_at_most("device memory", gpu.device_stats(0)?.bytes_reserved, LIMIT);
    }
    assert_at_most("the peak", gpu.stats()?.peak_bytes_reserved, LIMIT);
    Ok(())
}

#[apply(case!)]
fn free_memory_respects_the_limit_and_counts_caches() -> Outcome {
    let gpu = limited_gpus(1)?;
    gpu.need_allocation(20 * MIB)?;
    let whole = (LIMIT as u64, LIMIT as u64);
    assert_eq!(gpu.mem_info(0)?, whole);
    let block = gpu.alloc(VKF_MEMORY_DEVICE, 20 * MIB)?;
    let (free, total) = gpu.mem_info(0)?;
    assert!(
        (LIMIT - 22 * MIB..=LIMIT - 20 * MIB).contains(&(free as usize)),
        "{free} bytes are free"
    );
    assert_eq!(total, whole.1);
    block.free()?;
    assert_eq!(gpu.mem_info(0)?, whole);

    let unlimited = crate::support::gpu()?;
    let (free, total) = unlimited.mem_info(0)?;
    assert!(0 < free && free <= total && total <= unlimited.device.memory_size);
    Ok(())
}

#[apply(per_allocated_kind!)]
fn the_counters_follow_allocations_and_trim_gives_caches_back(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    gpu.need_allocation(SIZES[1])?;
    gpu.trim(0)?;
    let total = (SIZES[1] * 2 + 1001) as u64;
    let mut buffers = Vec::new();
    for size in [1001, SIZES[1], SIZES[1]] {
        buffers.push(gpu.alloc(kind.code(), size)?);
    }
    let live = gpu.stats()?;
    assert_eq!((live.bytes_in_use, live.peak_bytes_in_use), (total, total));
    assert!(live.bytes_reserved >= total && live.driver_allocations > 0);
    gpu.trim(0)?;
    assert_eq!(gpu.stats()?.bytes_reserved, live.bytes_reserved);

    buffers.clear();
    let cached = gpu.stats()?;
    assert_eq!((cached.bytes_in_use, cached.peak_bytes_in_use), (0, total));
    assert_eq!(cached.peak_bytes_reserved, live.bytes_reserved);
    gpu.trim(usize::MAX)?;
    assert_eq!(gpu.stats()?.bytes_reserved, cached.bytes_reserved);
    for keep in [20 * MIB, 0] {
        gpu.trim(keep)?;
        let trimmed = gpu.stats()?;
        assert_at_most("the cache", trimmed.bytes_reserved, keep);
        assert_eq!(
            (trimmed.peak_bytes_in_use, trimmed.peak_bytes_reserved),
            (0, trimmed.bytes_reserved)
        );
    }
    Ok(())
}

#[apply(slow!)]
fn half_a_gib_of_upload_memory_is_served_by_some_heap() -> Outcome {
    const PIECE: usize = 32 * MIB;
    let gpu = gpu()?;
    gpu.need_allocation(PIECE)?;
    os::need_host_memory(16 * PIECE)?;
    let (device, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, 64)?, gpu.stream()?);
    let pieces: Vec<_> = (0..16)
        .map(|_| gpu.alloc(VKF_MEMORY_UPLOAD, PIECE))
        .collect::<Result<_>>()?;
    for (piece, value) in pieces.iter().zip(1..) {
        piece.at(PIECE - 64).fill(value, 64);
        kernels::Affine::COPY.launch(&gpu, &stream, device.ptr(), piece.at(PIECE - 64), 64)?;
        assert_filled(&stream.read(&device, 64)?, value);
    }
    Ok(())
}

#[apply(slow!)]
fn a_hundred_thousand_allocations_and_5000_registrations_need_few_of_the_drivers() -> Outcome {
    let gpu = gpu()?;
    // A real driver takes a millisecond for each page that is pinned apart.
    let stride = if gpu.has(VKF_DEVICE_SOFTWARE) {
        os::page_size()
    } else {
        by_effort(64, 64, os::page_size())
    };
    let stream = gpu.mirrored()?;
    let (host, device) = (
        gpu.region(Pageable, 5000 * stride)?,
        gpu.region(Device, 5000 * 8)?,
    );
    let mut buffers = Vec::new();
    let granted = gpu.growth(
        |stats| stats.driver_allocations,
        || {
            let alloc =
                |index: usize| gpu.alloc(Kind::ALLOCATED[index % 4].code(), 1 + index % 700);
            buffers = (0..100_000).map(alloc).collect::<Result<_>>()?;
            Ok(())
        },
    )?;
    assert_at_most("driver allocations", granted as u64, 100);
    let register = |index: usize| gpu.register(host.at(index * stride + 1), 56, 0);
    let _registrations: Vec<_> = (0..5000).map(register).collect::<Result<_>>()?;
    // The registrations must have left the driver room for more.
    let late = gpu.region(Host, SIZES[1])?;
    let gate = Gate::hold(&stream)?;
    for index in 0..5000 {
        stream.copy(device.at(index * 8), host.at(index * stride + 9), 8)?;
    }
    stream.copy(&late, &device, device.size)?;
    gate.release();
    Ok(stream.check([&late])?)
}
