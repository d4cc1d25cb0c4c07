//! Rules 18 to 22 on one device. `migrates` counts bytes where there are replicas.

use crate::support::kernels::Affine;
use crate::support::*;

const SIZE: usize = 64 * KIB;

/// Rule 18.
#[apply(case!)]
fn a_launch_moves_only_the_stale_bytes_that_it_reads() -> Outcome {
    let gpu = gpu()?;
    let ([managed, out], stream) = (gpu.regions([Managed, Device], SIZE)?, gpu.mirrored()?);
    let read = |offset, size| stream.map(out.at(offset), managed.at(offset), size, Affine::COPY);
    gpu.migrates(1000, || read(1000, 1000))?;
    gpu.migrates(0, || read(1200, 400))?;
    gpu.migrates(2000, || read(0, 3000))?;
    gpu.migrates(0, || stream.check([&managed]))?;
    gpu.migrates(4, || stream.stir(managed.at(2996), 8, 1))?;
    gpu.migrates(8, || stream.check([&managed]))?;
    Ok(stream.check([&out])?)
}

/// Rule 18.
#[apply(case!)]
fn an_overwrite_fetches_nothing_and_the_rest_keeps_its_values() -> Outcome {
    let gpu = gpu()?;
    let ([managed, host], stream) = (gpu.regions([Managed, Host], SIZE)?, gpu.mirrored()?);
    // The device gets a copy, which the host then makes stale.
    stream.prefetch(&managed, SIZE, 0)?;
    gpu.migrates(0, || {
        stream.acquire_host(&managed, SIZE, VKF_ACCESS_READ_WRITE)
    })?;
    managed.scribble(0, SIZE);
    gpu.migrates(0, || {
        stream.fill(managed.at(100), 400, 7)?;
        stream.set(managed.at(1001), 8, 33)?;
        stream.copy(managed.at(2003), &host, 5001)
    })?;
    gpu.migrates(400 + 33 + 5001, || stream.check([&managed]))?;
    gpu.migrates(SIZE - 400 - 33 - 5001, || stream.stir(&managed, SIZE, 1))?;
    Ok(stream.check([&managed])?)
}

/// Rule 18: each side's write makes the other's copy stale, again and again.
#[apply(case!)]
fn host_and_device_take_turns_and_see_each_others_writes() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for size in ROUTE_SIZES {
        let managed = gpu.region(Managed, size)?;
        stream.prefetch(&managed, size, 0)?;
        for round in 0..3 {
            step!("{size} bytes, round {round}");
            gpu.migrates(if round == 0 { 0 } else { 7 }, || {
                stream.stir(&managed, size, round)
            })?;
            gpu.migrates(size, || {
                stream.acquire_host(&managed, size, VKF_ACCESS_READ)
            })?;
            managed.check_in_place(0, size);
            gpu.migrates(0, || {
                stream.acquire_host(managed.at(size / 2 + 1), 7, VKF_ACCESS_READ_WRITE)
            })?;
            managed.scribble(size / 2 + 1, 7);
        }
    }
    Ok(())
}

/// Rule 18.
#[apply(case!)]
fn a_copy_to_the_host_reads_in_place_unless_the_range_is_scattered() -> Outcome {
    let gpu = gpu()?;
    let ([managed, host], stream) = (gpu.regions([Managed, Host], SIZE)?, gpu.mirrored()?);
    gpu.migrates(0, || stream.copy(&host, &managed, SIZE))?;
    stream.fill(&managed, 4000, 1)?;
    gpu.migrates(0, || stream.copy(host.at(1), &managed, 4000))?;
    stream.check([&host])?;
    gpu.migrates(1000, || stream.copy(host.at(2), &managed, 5000))?;
    Ok(stream.check([&host, &managed])?)
}

/// Rule 19.
#[apply(case!)]
fn conflicting_uses_on_two_streams_keep_their_order_without_events() -> Outcome {
    type Use = fn(&Mirrored, &Region, &Region) -> Result;
    let uses: [(&str, bool, Use); 5] = [
        ("a launch that reads", false, |stream, managed, out| {
            stream.map(out, managed, 4096, Affine::COPY)
        }),
        ("a copy out", false, |stream, managed, out| {
            stream.copy(out, managed.at(4095), 100)
        }),
        ("a launch that changes", true, |stream, managed, _| {
            stream.stir(managed, 4096, 1)
        }),
        ("a set", true, |stream, managed, _| {
            stream.set(managed.at(4095), 2, 1)
        }),
        ("a copy in", true, |stream, managed, out| {
            stream.copy(managed.at(4000), out, 96)
        }),
    ];
    let gpu = gpu()?;
    let (first, second) = (gpu.mirrored()?, gpu.mirrored()?);
    for (earlier, later) in uses
        .iter()
        .flat_map(|earlier| uses.iter().map(move |later| (earlier, later)))
    {
        step!("{} and then {}", earlier.0, later.0);
        let regions @ [managed, a, b] = &gpu.regions([Managed, Host, Host], SIZE)?;
        gpu.migrates(SIZE, || first.prefetch(managed, SIZE, 0))?;
        let gate = Gate::hold(&first)?;
        earlier.2(&first, managed, a)?;
        later.2(&second, managed, b)?;
        if earlier.1 || later.1 {
            waits_for(gate, || second.synchronize())?;
        } else {
            // Reads do not depend on each other.
            second.synchronize()?;
            gate.release();
        }
        first.check(regions)?;
    }
    Ok(())
}

/// Rule 19.
#[apply(case!)]
fn uses_of_disjoint_ranges_do_not_depend_on_each_other() -> Outcome {
    let gpu = gpu()?;
    let (managed, held, running) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?, gpu.mirrored()?);
    let gate = Gate::hold(&held)?;
    held.stir(&managed, 1000, 1)?;
    held.set(managed.at(2001), 1, 100)?;
    running.stir(managed.at(1000), 1000, 2)?;
    running.set(managed.at(2000), 2, 1)?;
    running.check_part(managed.at(1000), 1001)?;
    gate.release();
    Ok(running.check([&managed])?)
}

/// Rule 19: the second reader must not use bytes that the first has yet to fetch.
#[apply(case!)]
fn a_reader_waits_for_a_migration_that_it_shares() -> Outcome {
    let gpu = gpu()?;
    let [managed, out] = gpu.regions([Managed, Host], SIZE)?;
    let (held, reader) = (gpu.mirrored()?, gpu.mirrored()?);
    gpu.migrates(SIZE, || {
        let gate = Gate::hold(&held)?;
        held.prefetch(&managed, SIZE, 0)?;
        reader.map(&out, &managed, SIZE, Affine::COPY)?;
        release_when_blocked(gate, || reader.check([&out])).0
    })?;
    Ok(())
}

/// Rule 19: the host may not write bytes that a pending migration has yet to read.
#[apply(case!)]
fn acquiring_for_writing_waits_for_earlier_readers() -> Outcome {
    let gpu = gpu()?;
    let (reader, host) = (gpu.mirrored()?, gpu.mirrored()?);
    for access in [VKF_ACCESS_READ_WRITE, VKF_ACCESS_OVERWRITE] {
        let [managed, out] = gpu.regions([Managed, Host], SIZE)?;
        let gate = Gate::hold(&reader)?;
        reader.map(&out, &managed, SIZE, Affine::COPY)?;
        host.acquire_host(managed.at(SIZE - 1), 1, access)?;
        waits_for(gate, || host.synchronize())?;
        managed.scribble(SIZE - 1, 1);
        reader.stir(&managed, SIZE, 1)?;
        reader.check([&out, &managed])?;
    }
    Ok(())
}

/// Rule 20.
#[apply(case!)]
fn synchronising_brings_nothing_back_and_acquiring_brings_just_the_range() -> Outcome {
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    gpu.migrates(SIZE, || stream.stir(&managed, SIZE, 1))?;
    gpu.migrates(333, || {
        stream.acquire_host(managed.at(101), 333, VKF_ACCESS_READ)
    })?;
    managed.check_in_place(101, 333);
    gpu.migrates(0, || {
        stream.acquire_host(managed.at(1001), 99, VKF_ACCESS_OVERWRITE)
    })?;
    managed.scribble(1001, 99);
    gpu.migrates(99, || stream.stir(&managed, SIZE, 2))?;
    Ok(stream.check([&managed])?)
}

/// Rule 20.
#[apply(case!)]
fn a_callback_may_touch_what_its_stream_has_acquired() -> Outcome {
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    let (ptr, gate) = (managed.ptr, Gate::hold(&stream)?);
    for round in 0..10 {
        stream.stir(&managed, SIZE, round)?;
        stream.acquire_host(&managed, SIZE, VKF_ACCESS_READ_WRITE)?;
        let change = Affine::stir(100 + round);
        stream.callback(move |_| ptr.write(&change.of_bytes(&ptr.read(SIZE))))?;
        managed
            .at(0)
            .expect(&change.of_bytes(&managed.at(0).expected(SIZE)));
    }
    stream.stir(&managed, SIZE, 0)?;
    gate.release();
    Ok(stream.check([&managed])?)
}

/// Rule 20: no validity is left over from the memory's last owner.
#[apply(case!)]
fn a_new_allocation_belongs_to_the_host_also_in_reused_memory() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for round in 0..4 {
        let managed = gpu.region(Managed, SIZE)?;
        assert_eq!(gpu.residency(&managed, SIZE)?.on_host, 1);
        gpu.migrates(SIZE, || stream.stir(&managed, SIZE, round))?;
        stream.check_part(managed.at(0), 100)?;
    }
    Ok(())
}

/// Rule 21.
#[apply(case!)]
fn a_prefetch_moves_just_the_stale_part_of_its_range_and_invalidates_nothing() -> Outcome {
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, 4 * MIB)?, gpu.mirrored()?);
    gpu.migrates(0, || stream.prefetch(&managed, 4 * MIB, VKF_LOCATION_HOST))?;
    gpu.migrates(3, || stream.prefetch(managed.at(1001), 3, 0))?;
    gpu.migrates(2 * MIB - 3, || stream.prefetch(&managed, 2 * MIB, 0))?;
    gpu.migrates(0, || stream.prefetch(managed.at(5), MIB, 0))?;
    managed.check_in_place(0, 4 * MIB);
    gpu.migrates(0, || stream.stir(&managed, 2 * MIB, 1))?;
    gpu.migrates(MIB, || {
        stream.prefetch(managed.at(MIB), 3 * MIB, VKF_LOCATION_HOST)
    })?;
    managed.check_in_place(MIB, 3 * MIB);
    gpu.migrates(0, || stream.stir(&managed, 2 * MIB, 2))?;
    Ok(stream.check([&managed])?)
}

/// Rule 21.
#[apply(case!)]
fn prefetching_or_acquiring_other_memory_does_nothing() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for region in gpu.regions([Pageable, Device, Host, Upload, Registered], 100)? {
        step!("{:?}", region.kind);
        gpu.migrates(0, || {
            stream.prefetch(&region, 100, 0)?;
            stream.prefetch(&region, 100, VKF_LOCATION_HOST)
        })?;
        let acquired = stream.acquire_host(&region, 100, VKF_ACCESS_OVERWRITE);
        match region.kind {
            Device => invalid!(acquired, "device"),
            _ => acquired?,
        }
        invalid!(gpu.residency(&region, 100), "managed");
        stream.check([&region])?;
    }
    Ok(())
}

/// Rule 22.
#[apply(case!)]
fn unified_devices_share_one_copy_of_managed_memory() -> Outcome {
    let gpu = gpus(3)?;
    need!(
        gpu.placement()? == Placement::Shared,
        "the devices are not unified, or share no host mapping"
    );
    let (managed, streams) = (gpu.region(Managed, 4 * MIB)?, gpu.mirrored_on_each::<3>()?);
    let reserved = gpu.stats()?.bytes_reserved;
    gpu.migrates(0, || {
        streams
            .iter()
            .try_for_each(|stream| stream.stir(&managed, 4 * MIB, 1))
    })?;
    managed.check_in_place(0, 4 * MIB);
    assert_eq!(gpu.stats()?.bytes_reserved, reserved);
    let residency = gpu.residency(&managed, 4 * MIB)?;
    assert_eq!(
        (residency.on_host, residency.devices, residency.uniform_size),
        (1, 0b111, 4 * MIB)
    );
    Ok(())
}

#[apply(case!)]
fn residency_walks_the_ranges_and_equal_neighbours_merge() -> Outcome {
    let gpu = gpu()?;
    gpu.need_replicas()?;
    let (managed, stream) = (gpu.region(Managed, 1000)?, gpu.mirrored()?);
    let at = |offset: usize| {
        let residency = gpu.residency(managed.at(offset), 1000 - offset)?;
        let first = gpu.residency(managed.at(offset), residency.uniform_size)?;
        Result::Ok((first.on_host, first.devices, residency.uniform_size))
    };
    // It tells of enqueued work, not of finished work.
    let _gate = Gate::hold(&stream)?;
    stream.prefetch(managed.at(100), 100, 0)?;
    stream.prefetch(managed.at(200), 100, 0)?;
    stream.set(managed.at(300), 0, 1)?;
    assert_eq!(
        [at(0)?, at(100)?, at(300)?, at(301)?],
        [(1, 0, 100), (1, 1, 200), (0, 1, 1), (1, 0, 699)]
    );
    let whole = gpu.residency(&managed, 1000)?;
    assert_eq!((whole.on_host, whole.devices), (0, 0));
    stream.acquire_host(&managed, 1000, VKF_ACCESS_READ_WRITE)?;
    assert_eq!(at(0)?, (1, 0, 1000));
    Ok(())
}

#[apply(case!)]
fn a_bad_location_or_range_is_refused_with_the_values_and_changes_no_validity() -> Outcome {
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, 1000)?, gpu.mirrored()?);
    for location in [1, 77, -2] {
        invalid!(stream.prefetch(&managed, 1000, location), location);
    }
    refused!(
        stream.prefetch(managed.at(1), 1000, 0),
        VKF_ERROR_OUT_OF_RANGE,
        1000
    );
    refused!(
        stream.acquire_host(&managed, 1001, VKF_ACCESS_READ),
        VKF_ERROR_OUT_OF_RANGE,
        1001,
        1000
    );
    refused!(
        gpu.residency(&managed, 1001),
        VKF_ERROR_OUT_OF_RANGE,
        1001,
        1000
    );
    invalid!(gpu.residency(&managed, 0));
    // The good range comes first, and must not count as written.
    let ranges = [
        range(&managed, 500, VKF_ACCESS_OVERWRITE, VKF_NO_ARG),
        range(managed.at(500), 501, VKF_ACCESS_READ, VKF_NO_ARG),
    ];
    refused!(
        stream.launch(gpu.affine()?, [1; 3], &[], &ranges),
        VKF_ERROR_OUT_OF_RANGE,
        501
    );
    gpu.migrates(0, || stream.check([&managed]))?;
    Ok(gpu.migrates(1000, || stream.prefetch(&managed, 1000, 0))?)
}

#[apply(case!)]
fn many_stale_pieces_move_in_a_few_submits() -> Outcome {
    const PIECES: usize = 2000;
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, PIECES * 32)?, gpu.mirrored()?);
    (0..PIECES).try_for_each(|piece| stream.set(managed.at(piece * 32), 1, 15))?;
    let submits = gpu.growth(
        |stats| stats.submits,
        || gpu.migrates(PIECES * 17, || stream.stir(&managed, managed.size, 1)),
    )?;
    assert_at_most("submits", submits as u64, PIECES / gpu.copies_per_submit());
    Ok(stream.check([&managed])?)
}
