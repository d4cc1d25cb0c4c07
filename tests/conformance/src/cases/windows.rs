//! One managed allocation that is larger than a device.

use crate::support::kernels::Affine;
use crate::support::vulkan::{Native, record_buffers};
use crate::support::*;

/// Small, so that kernels on a software device get through several times as much.
const ROOM: usize = 2 * MIB;
const SIZE: usize = 4 * ROOM;
const WINDOW: usize = ROOM / 8;

fn small_gpu() -> Outcome<Gpu> {
    let gpu = Gpu::build(&Context::builder().memory_limit(ROOM as u64))?;
    gpu.need_replicas()?;
    Ok(gpu)
}

#[apply(case!)]
fn each_kind_of_call_takes_only_its_span_of_an_array_that_does_not_fit() -> Outcome {
    let gpu = small_gpu()?;
    let ([array, host], stream) = (gpu.regions([Managed, Host], SIZE)?, gpu.mirrored()?);
    let at = |index: usize| array.at(index * 3 * WINDOW + 100);
    gpu.migrates(WINDOW, || stream.stir(at(0), WINDOW, 1))?;
    gpu.migrates(WINDOW, || stream.prefetch(at(1), WINDOW, 0))?;
    gpu.migrates(0, || stream.copy(at(2), &host, WINDOW))?;
    gpu.migrates(0, || stream.set(at(3), 7, WINDOW))?;
    step!("the sides of a copy are two spans, however far apart");
    gpu.migrates(0, || stream.copy(at(10), at(0), WINDOW))?;
    for index in [0, 1, 2, 3, 10] {
        assert_eq!(gpu.residency(at(index), WINDOW)?.devices, 1);
    }
    let stats = gpu.device_stats(0)?;
    assert_at_most("the windows", stats.bytes_in_use, 5 * (WINDOW + 8 * KIB));
    assert_eq!(stats.bytes_evicted, 0);
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn a_sliding_window_fetches_only_the_bytes_that_it_gains() -> Outcome {
    const STEP: usize = WINDOW / 4 + 12;
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    stream.stir(&array, WINDOW, 0)?;
    for index in 1..20 {
        stream.stir(array.at(index * STEP), WINDOW, index as u32)?;
        assert_eq!(
            gpu.device_stats(0)?.bytes_migrated_in as usize,
            WINDOW + index * STEP
        );
    }
    step!("a span inside a window needs nothing new");
    let before = gpu.device_stats(0)?;
    gpu.migrates(0, || stream.stir(array.at(20 * STEP), STEP, 1))?;
    let after = gpu.device_stats(0)?;
    assert_eq!(
        (after.bytes_in_use, after.bytes_evicted),
        (before.bytes_in_use, before.bytes_evicted)
    );
    assert!(after.bytes_evicted > 0);
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn the_least_recently_used_window_goes_first() -> Outcome {
    const THIRD: usize = ROOM / 3 / (4 * KIB) * (4 * KIB) - 8 * KIB;
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    for index in [0, 1, 2, 0, 3] {
        stream.prefetch(array.at(index * THIRD), THIRD, 0)?;
    }
    let devices = |index| Ok(gpu.residency(array.at(index * THIRD), THIRD)?.devices);
    assert_eq!(
        (0..4).map(devices).collect::<Result<Vec<_>>>()?,
        [1, 0, 1, 1]
    );
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn a_sweep_with_a_prefetch_ahead_moves_each_byte_once_each_way() -> Outcome {
    let gpu = small_gpu()?;
    let [input, output] = gpu.regions([Managed; 2], SIZE)?;
    let (ahead, compute) = (gpu.mirrored()?, gpu.mirrored()?);
    for offset in (0..SIZE).step_by(WINDOW) {
        ahead.prefetch(input.at((offset + WINDOW) % SIZE), WINDOW, 0)?;
        compute.map(output.at(offset), input.at(offset), WINDOW, Affine::stir(1))?;
    }
    let stats = gpu.device_stats(0)?;
    assert!(
        stats.bytes_migrated_out > stats.bytes_written_back,
        "no write-back has begun ahead of its eviction: {stats:?}"
    );
    assert!(
        stats.bytes_written_back.abs_diff(stats.bytes_evicted / 2) <= WINDOW as u64,
        "just the output's evicted windows count as written back: {stats:?}"
    );
    compute.check([&input, &output])?;
    let stats = gpu.device_stats(0)?;
    assert_eq!(
        [stats.bytes_migrated_in, stats.bytes_migrated_out],
        [(SIZE + WINDOW) as u64, SIZE as u64]
    );
    assert_at_most("device memory", stats.peak_bytes_reserved, ROOM);
    Ok(())
}

#[apply(case!)]
fn arrays_that_fit_only_one_at_a_time_stop_evicting_each_other() -> Outcome {
    let gpu = small_gpu()?;
    let ([a, b], stream) = (gpu.regions([Managed; 2], ROOM * 5 / 8)?, gpu.mirrored()?);
    for round in 0..10 {
        stream.stir(&a, 4 * KIB, round)?;
        stream.stir(&b, 4 * KIB, round)?;
    }
    assert_eq!(gpu.device_stats(0)?.bytes_evicted as usize, a.size);
    Ok(stream.check([&a, &b])?)
}

#[apply(case!)]
fn a_whole_replica_makes_way_for_the_spans_of_a_launch_that_needs_it_too() -> Outcome {
    let gpu = small_gpu()?;
    let (most, large) = (
        gpu.region(Managed, ROOM * 7 / 8)?,
        gpu.region(Managed, SIZE)?,
    );
    let stream = gpu.mirrored()?;
    stream.stir(&most, most.size, 1)?;
    stream.map(large.at(ROOM), most.at(WINDOW), 3 * WINDOW, Affine::stir(2))?;
    Ok(stream.check([&most, &large])?)
}

#[apply(case!)]
fn a_kernel_gets_from_one_range_of_an_allocation_to_another() -> Outcome {
    const OFFSET: usize = 3 * ROOM + 4096 + 512;
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    let (affine, far) = (Affine::stir(1), array.at(OFFSET + WINDOW));
    let ranges = [
        range(far, WINDOW, VKF_ACCESS_READ_WRITE, VKF_NO_ARG),
        range(array.at(OFFSET), 0, VKF_ACCESS_READ, 0),
        range(array.at(OFFSET), WINDOW, VKF_ACCESS_READ_WRITE, 8),
    ];
    let args = affine.args(2 * WINDOW);
    stream.launch(
        gpu.affine()?,
        Affine::groups(2 * WINDOW),
        bytes_of(&args),
        &ranges,
    )?;
    array
        .at(OFFSET)
        .expect(&affine.of_bytes(&array.at(OFFSET).expected(2 * WINDOW)));

    step!("an empty range far away takes no room, and offsets are as aligned as pointers");
    let ranges = [ranges[0], range(&array, 0, VKF_ACCESS_READ, VKF_NO_ARG)];
    record_buffers(&stream, &ranges, |_, buffers| {
        assert_eq!(
            buffers[0].offset.wrapping_sub(buffers[1].offset) as usize,
            far.offset
        );
        assert_eq!(buffers[0].offset % 256, 0);
    })?;
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn a_span_that_cannot_fit_is_refused_with_the_sizes_and_evicts_nothing() -> Outcome {
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    stream.stir(&array, WINDOW, 1)?;
    let ends =
        [0, 2 * ROOM].map(|offset| range(array.at(offset), 4, VKF_ACCESS_OVERWRITE, VKF_NO_ARG));
    refused!(
        stream.launch(gpu.affine()?, [1; 3], &[], &ends),
        VKF_ERROR_OUT_OF_MEMORY,
        2 * ROOM + 4,
        ROOM
    );
    refused!(
        stream.prefetch(&array, SIZE, 0),
        VKF_ERROR_OUT_OF_MEMORY,
        SIZE,
        ROOM
    );
    step!("an address is for the whole allocation");
    refused!(
        gpu.device_address(0, &array, 4),
        VKF_ERROR_OUT_OF_MEMORY,
        SIZE,
        ROOM
    );
    step!("a set works on the host's copy instead");
    stream.set(array.at(WINDOW / 2), 3, 2 * ROOM)?;
    assert_eq!(gpu.device_stats(0)?.bytes_evicted, 0);
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn an_address_that_is_handed_out_after_windows_has_their_bytes() -> Outcome {
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, ROOM / 2)?, gpu.mirrored()?);
    let plain = gpu.alloc(VKF_MEMORY_DEVICE, ROOM * 5 / 8)?;
    stream.stir(array.at(WINDOW), WINDOW, 1)?;
    plain.free()?;
    let (affine, address) = (
        Affine::stir(2),
        gpu.device_address(0, array.at(WINDOW), WINDOW)?,
    );
    let mut args = affine.args(WINDOW);
    [0, 2]
        .into_iter()
        .for_each(|word| kernels::put_address(&mut args, word, address));
    let ranges = [range(
        array.at(WINDOW),
        WINDOW,
        VKF_ACCESS_READ_WRITE,
        VKF_NO_ARG,
    )];
    stream.launch(
        gpu.affine()?,
        Affine::groups(WINDOW),
        bytes_of(&args),
        &ranges,
    )?;
    array
        .at(WINDOW)
        .expect(&affine.of_bytes(&array.at(WINDOW).expected(WINDOW)));
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn a_vulkan_library_walks_over_slabs_that_are_pinned_only_while_it_uses_them() -> Outcome {
    const SLAB: usize = ROOM / 2 - 8 * KIB;
    let gpu = small_gpu()?;
    let (array, slabs) = (gpu.region(Managed, SIZE)?, gpu.regions([Managed; 8], SLAB)?);
    let (native, stream) = (Native::of(&gpu, 0)?, gpu.mirrored()?);
    for (index, slab) in slabs.iter().enumerate() {
        let part = array.at(index * SLAB);
        let ranges = [
            range(part, SLAB, VKF_ACCESS_OVERWRITE, VKF_NO_ARG),
            range(slab, SLAB, VKF_ACCESS_READ, VKF_NO_ARG),
        ];
        let mut meanwhile = Ok(());
        record_buffers(&stream, &ranges, |commands, buffers| {
            meanwhile = gpu.alloc(VKF_MEMORY_DEVICE, SLAB).map(drop);
            native.copy(commands, [buffers[0], buffers[1]], SLAB);
        })?;
        refused!(meanwhile, VKF_ERROR_OUT_OF_MEMORY);
        part.expect_copy(slab.at(0), SLAB);
    }
    gpu.alloc(VKF_MEMORY_DEVICE, ROOM)?.free()?;
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn a_launch_works_in_place_while_a_vulkan_library_records_with_the_room() -> Outcome {
    const MOST: usize = ROOM * 5 / 8;
    let gpu = small_gpu()?;
    let (array, [recording, other]) = (gpu.region(Managed, SIZE)?, [gpu.stream()?, gpu.stream()?]);
    need!(
        gpu.is_pinned(&gpu.alloc(VKF_MEMORY_HOST, 1)?)?,
        "kernels reach no host memory"
    );
    let (far, affine, mut meanwhile) = (array.at(ROOM), Affine::stir(1), Ok(()));
    record_buffers(
        &recording,
        &[range(&array, MOST, VKF_ACCESS_READ, VKF_NO_ARG)],
        |_, _| {
            meanwhile = affine.launch(&gpu, &other, far.into(), far.into(), MOST);
        },
    )?;
    meanwhile?;
    far.expect(&affine.of_bytes(&far.expected(MOST)));
    Ok(gpu.mirrored()?.check([&array])?)
}

#[apply(case!)]
fn a_launch_moves_its_own_small_replicas_out_of_the_way_of_a_large_one() -> Outcome {
    let gpu = small_gpu()?;
    let (array, small) = (
        gpu.region(Managed, SIZE)?,
        gpu.regions([Managed; 64], 16 * KIB)?,
    );
    let stream = gpu.mirrored()?;
    small
        .iter()
        .try_for_each(|region| stream.stir(region, 16 * KIB, 1))?;
    // Each of these lies in a slab of its own.
    let scattered = small.iter().step_by(16);
    let mut ranges: Vec<_> = scattered
        .map(|region| range(region, 16 * KIB, VKF_ACCESS_READ, VKF_NO_ARG))
        .collect();
    ranges.push(range(&array, ROOM * 7 / 8, VKF_ACCESS_READ, VKF_NO_ARG));
    record_buffers(&stream, &ranges, |_, _| {})?;
    assert_eq!(gpu.residency(&array, ROOM * 7 / 8)?.devices, 1);
    Ok(stream.check(&small)?)
}

#[apply(case!)]
fn many_windows_that_a_write_has_left_stale_are_freed() -> Outcome {
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    (0..40).try_for_each(|index| stream.stir(array.at(index * 8 * KIB), 8 * KIB, 1))?;
    step!("the last two keep valid bytes");
    stream.synchronize()?;
    stream.stir(&array, 308 * KIB, 2)?;
    stream.synchronize()?;
    stream.stir(&array, 308 * KIB, 3)?;
    let in_use = gpu.device_stats(0)?.bytes_in_use;
    assert_at_most("the windows", in_use, (308 + 2 * 12 + 4) * KIB);
    Ok(stream.check([&array])?)
}

#[apply(case!)]
fn frames_that_are_enqueued_ahead_share_their_windows() -> Outcome {
    const SLAB: usize = 32 * KIB;
    let gpu = small_gpu()?;
    let (array, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    let gate = Gate::hold(&stream)?;
    for _ in 0..10 {
        stream.acquire_host(&array, 16 * SLAB, VKF_ACCESS_READ_WRITE)?;
        (0..16).try_for_each(|index| stream.prefetch(array.at(index * SLAB), SLAB, 0))?;
    }
    gate.release();
    Ok(stream.check([&array])?)
}

/// The watchdog fails this test if the stream waits.
#[apply(case!)]
fn a_write_back_that_waits_for_another_device_holds_up_no_other() -> Outcome {
    const FIFTH: usize = ROOM / 5 / (4 * KIB) * (4 * KIB) - 4 * KIB;
    let index = default_device()?.index;
    let gpu = Gpu::build(
        &Context::builder()
            .devices(&[index; 2])
            .memory_limit(ROOM as u64),
    )?;
    gpu.need_replicas()?;
    need!(
        gpu.has(VKF_DEVICE_SOFTWARE),
        "a GPU must not be left waiting for the host"
    );
    need!(
        !crate::harness::is_validated(),
        "Vulkan forbids stalling a device in this way, and the validation layer would say so"
    );
    let [late, own] = gpu.regions([Managed; 2], SIZE)?;
    let (waiting, stream, other) = (gpu.mirrored()?, gpu.mirrored()?, gpu.stream_on(1, 0)?);
    // lavapipe compiles nothing for a device that is stalled.
    gpu.warm_up()?;
    stream.prefetch(&own, FIFTH, 0)?;
    Native::of(&gpu, 1)?.while_stalled(&other, || {
        waiting.wait_event(&mark(&gpu, &other)?)?;
        (0..2).try_for_each(|index| waiting.stir(late.at(index * FIFTH), FIFTH, 1))?;
        step!("the last of these evicts the first window, and writes the next ones back");
        [1, 2, 3, 1]
            .into_iter()
            .try_for_each(|index| stream.stir(own.at(index * FIFTH), FIFTH, 2))?;
        assert!(gpu.device_stats(0)?.bytes_migrated_out as usize >= 2 * FIFTH);
        stream.synchronize()
    })?;
    Ok(stream.check([&late, &own])?)
}

#[apply(case!)]
fn threads_sweep_their_own_arrays_through_one_small_device() -> Outcome {
    let gpu = small_gpu()?;
    in_parallel(4, |thread| {
        let (array, stream) = (gpu.region(Managed, SIZE / 2)?, gpu.mirrored()?);
        // The last thread's windows need most of the device.
        let window = if thread == 3 { ROOM * 3 / 4 } else { WINDOW };
        for offset in (0..array.size - window).step_by(WINDOW - 400) {
            stream.prefetch(array.at(offset), window, 0)?;
            stream.stir(array.at(offset + 4 * KIB), 16 * KIB, 1)?;
        }
        Ok(stream.check([&array])?)
    })
}

/// The host's copy is then imported in parts, unless the driver takes it whole.
#[apply(case!)]
fn an_array_above_the_drivers_largest_allocation_works_across_every_boundary() -> Outcome {
    const EDGE: usize = 64 * KIB;
    let gpu = limited_gpus(1)?;
    let size = gpu.device.max_allocation_size as usize + 16 * MIB;
    need!(
        size <= by_effort(GIB, 5 * GIB, 5 * GIB),
        "the driver's largest allocation is too large for this run"
    );
    os::need_host_memory(size)?;
    let (array, stream) = (gpu.alloc(VKF_MEMORY_MANAGED, size)?, gpu.stream()?);
    let host = gpu.alloc(VKF_MEMORY_HOST, 2 * EDGE)?;
    let starts = || (128 * MIB - EDGE..size - 2 * EDGE).step_by(128 * MIB);
    let bytes = |start: usize| seeded_bytes(start as u64, 2 * EDGE);
    starts().for_each(|start| array.at(start).write(&bytes(start)));
    for start in starts() {
        Affine::stir(1).launch(&gpu, &stream, array.at(start), array.at(start), 2 * EDGE)?;
    }
    stream.acquire_host(&array, size, VKF_ACCESS_READ_WRITE)?;
    for start in starts() {
        let expected = Affine::stir(1).of_bytes(&bytes(start));
        assert_same(
            "a linear copy",
            &stream.read(array.at(start), 2 * EDGE)?,
            &expected,
        );
        stream.copy_2d((host.ptr(), 16), (array.at(start), 32), 16, EDGE / 16)?;
        let rows: Vec<u8> = expected
            .chunks(32)
            .flat_map(|row| &row[..16])
            .copied()
            .collect();
        assert_same("a pitched copy", &stream.read(&host, EDGE)?, &rows);
    }
    if gpu.is_pinned(&host)? {
        assert_eq!(
            gpu.growth(
                |stats| stats.bytes_staged,
                || stream.prefetch(array.at(124 * MIB), 8 * MIB, 0)
            )?,
            0
        );
    }
    Ok(())
}
