//! Rules 15 to 17: registered memory.

use crate::support::*;

/// Rule 16: with the stream held, nothing waits, and the bytes are read when the stream gets there.
fn assert_asynchronous(gpu: &Gpu, ptr: Ptr, size: usize) -> Outcome {
    let (device, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, size)?, gpu.stream()?);
    let late = seeded_bytes(ptr.0 as u64, size);
    let gate = Gate::hold(&stream)?;
    ptr.fill(0, size);
    stream.copy(&device, ptr, size)?;
    stream.set(ptr, 1, size)?;
    stream.copy(ptr + 1, &device, size - 1)?;
    ptr.write(&late);
    gate.release();
    stream.synchronize()?;
    assert_same(
        "the round trip",
        &ptr.read(size),
        &[&[1], &late[..size - 1]].concat(),
    );
    Ok(())
}

fn kind_at(gpu: &Gpu, ptr: impl Into<Ptr>) -> Result<u32> {
    Ok(gpu.query(ptr)?.kind)
}

#[apply(case!)]
fn any_mapped_memory_can_be_registered_and_then_behaves_alike() -> Outcome {
    const SIZE: usize = 2 * MIB;
    let gpu = gpu()?;
    let (mut heap, mut small, mut stack) = (vec![0u8; SIZE], vec![0u8; 56], [0u8; 5000]);
    let system_v = os::SystemV::new(SIZE)?;
    let private = Mapping::of_file(
        os::file_holding(&heap)?,
        SIZE,
        os::READ_WRITE,
        libc::MAP_PRIVATE,
    )?;
    let (anonymous, posix) = (Mapping::anonymous(SIZE)?, Mapping::shared(SIZE)?);
    let (memfd, file) = (os::memfd_mapping(SIZE)?, os::file_mapping(SIZE)?);
    let places = [
        ("the heap", Ptr::of_mut(&mut heap), SIZE),
        ("a small vector", Ptr::of_mut(&mut small), 56),
        ("the stack", Ptr::of_mut(&mut stack), 5000),
        ("untouched pages", anonymous.ptr(), SIZE),
        ("POSIX shared memory", posix.ptr(), SIZE),
        ("System V shared memory", system_v.0, SIZE),
        ("a memfd", memfd.ptr(), SIZE),
        ("a shared file mapping", file.ptr(), SIZE),
        ("a private file mapping", private.ptr(), SIZE),
    ];
    for (name, start, whole) in places {
        for (ptr, size) in [
            (start, whole),
            (start + 3, whole.min(5000) - 5),
            (start + whole / 2, 1),
        ] {
            step!("{size} bytes of {name} at {ptr:?}");
            let registration = gpu.register(ptr, size, 0)?;
            let info = gpu.query(ptr + (size - 1))?;
            assert_eq!(
                (info.kind, info.base.into(), info.size),
                (VKF_MEMORY_REGISTERED, ptr, size)
            );
            assert_asynchronous(&gpu, ptr, size)?;
            registration.unregister()?;
            assert_eq!(kind_at(&gpu, ptr)?, VKF_MEMORY_PAGEABLE);
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_registration_is_exact_to_the_byte() -> Outcome {
    let gpu = gpu()?;
    let ([page, device], stream) = (gpu.regions([Pageable, Device], 4096)?, gpu.mirrored()?);
    let _registrations = [
        gpu.register(page.at(100), 50, 0)?,
        gpu.register(page.at(151), 9, 0)?,
    ];
    for offset in 90..170 {
        let registered = (100..160).contains(&offset) && offset != 150;
        assert_eq!(
            kind_at(&gpu, page.at(offset))? == VKF_MEMORY_REGISTERED,
            registered,
            "byte {offset}"
        );
    }
    invalid!(gpu.device_address(0, page.at(99), 1), "pageable");
    // The neighbour is pageable, so it is consumed at the call.
    let gate = Gate::hold(&stream)?;
    stream.copy(&device, &page, 100)?;
    page.scribble(0, 100);
    waits_for(gate, || stream.copy(page.at(150), device.at(7), 1))?;
    page.check_in_place(0, 4096);
    Ok(stream.check([&device])?)
}

#[apply(case!)]
fn identical_nested_and_overlapping_registrations_can_be_undone_in_any_order() -> Outcome {
    let gpu = gpu()?;
    let memory = Mapping::anonymous(64 * KIB)?;
    let ranges = [
        (100, 20_000),
        (100, 20_000),
        (100, 300),
        (5000, 1000),
        (15_000, 30_000),
        (0, 64 * KIB),
    ];
    for seed in 0..by_effort(3, 12, 200) {
        let (mut rng, mut live) = (Rng::new(seed), ranges.to_vec());
        live.sort_by_cached_key(|_| rng.next_u64());
        for &(start, size) in &live {
            gpu.register_raw(memory.at(start), size, 0)?;
        }
        while !live.is_empty() {
            let (start, _) = rng.pick(&live);
            gpu.unregister(memory.at(start))?;
            live.remove(
                live.iter()
                    .rposition(|range| range.0 == start)
                    .expect("it is live"),
            );
            step!("seed {seed}, with {live:?} left");
            for probe in [0, 100, 399, 400, 5500, 16_000, 20_100, 45_000] {
                let latest = live
                    .iter()
                    .rfind(|(start, size)| (*start..start + size).contains(&probe));
                let info = gpu.query(memory.at(probe))?;
                let expected =
                    latest.map_or((Ptr::NULL, 0), |&(start, size)| (memory.at(start), size));
                assert_eq!((info.base.into(), info.size), expected, "byte {probe}");
            }
            if let Some(&(start, size)) = live.first() {
                assert_asynchronous(&gpu, memory.at(start), size)?;
            }
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_registration_may_span_mappings_of_different_protection() -> Outcome {
    let (gpu, page) = (gpu()?, os::page_size());
    let (memory, bytes) = (Mapping::anonymous(6 * page)?, seeded_bytes(1, 6 * page));
    memory.ptr().write(&bytes);
    os::protect(&memory, 2 * page, 2 * page, libc::PROT_READ)?;
    let _registration = gpu.register(&memory, 6 * page, 0)?;
    let (device, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, 6 * page)?, gpu.stream()?);
    stream.copy(&device, &memory, 6 * page)?;
    assert_same("the upload", &stream.read(&device, 6 * page)?, &bytes);
    invalid!(stream.copy(&memory, &device, 2 * page + 1), "read-only");
    assert_asynchronous(&gpu, memory.at(4 * page), 2 * page)
}

#[apply(case!)]
fn every_write_to_memory_registered_read_only_is_refused() -> Outcome {
    let gpu = gpu()?;
    let ([memory, device], stream) = (gpu.regions([Pageable, Device], 4096)?, gpu.mirrored()?);
    let registration = gpu.register(memory.at(1000), 2000, VKF_REGISTER_READ_ONLY)?;
    for (ptr, size) in [
        (memory.ptr + 1000, 4),
        (memory.ptr, 1001),
        (memory.ptr + 2999, 100),
    ] {
        step!("{size} bytes at {ptr:?}");
        invalid!(stream.plain.copy(ptr, &device, size), "read-only");
        invalid!(gpu.set(ptr, 0, size), "read-only");
        invalid!(stream.set_2d((ptr, 0), 0, size, 1), "read-only");
        invalid!(
            stream.copy_batch(&[copy_row(ptr, &device, size)]),
            "read-only"
        );
    }
    invalid!(stream.fill(memory.at(1000), 4, 0));
    stream.copy(&device, memory.at(1000), 2000)?;
    stream.set(&memory, 1, 1000)?;
    registration.unregister()?;
    stream.set(memory.at(1000), 2, 4)?;
    Ok(stream.check([&memory, &device])?)
}

#[apply(case!)]
fn host_memory_registered_read_only_refuses_writes_until_that_is_undone() -> Outcome {
    let gpu = gpu()?;
    let ([host, device], stream) = (gpu.regions([Host, Device], 4096)?, gpu.mirrored()?);
    // Small copies in a row take a shorter path, which remembers what it has looked up.
    let burst = |start: usize| {
        (0..32).try_for_each(|index| stream.copy(host.at(start + index * 8), device.at(index), 8))
    };
    // Unregistering waits, so after a failure the gate must drop first.
    let (registration, gate);
    gate = Gate::hold(&stream)?;
    burst(0)?;
    registration = gpu.register(host.at(1000), 2000, VKF_REGISTER_READ_ONLY)?;
    for offset in [1000, 993, 2999] {
        step!("at offset {offset}");
        invalid!(stream.plain.copy(host.at(offset), &device, 8), "read-only");
        burst(3000)?;
        invalid!(stream.plain.set(host.at(offset), 0, 8), "read-only");
        burst(1000 - 32 * 8)?;
    }
    gate.release();
    invalid!(gpu.set(&host, 0, 4096), "read-only");
    stream.copy(device.at(2000), host.at(1000), 2000)?;
    stream.check([&host, &device])?;
    registration.unregister()?;
    burst(1000)?;
    Ok(stream.check([&host])?)
}

#[apply(case!)]
fn requiring_pinned_memory_fails_just_where_it_would_be_staged() -> Outcome {
    let gpu = gpu()?;
    let read_only = Mapping::of_file(
        os::file_holding(&[1; 4096])?,
        4096,
        libc::PROT_READ,
        libc::MAP_SHARED,
    )?;
    for mapping in [
        Mapping::anonymous(MIB)?,
        Mapping::shared(MIB)?,
        os::file_mapping(MIB)?,
        read_only,
    ] {
        step!("{mapping:?}");
        let pinned = gpu.is_pinned(&gpu.register(&mapping, mapping.size(), 0)?)?;
        assert!(!pinned || gpu.has(VKF_DEVICE_HOST_IMPORT));
        let strict = gpu.register(&mapping, mapping.size(), VKF_REGISTER_REQUIRE_PINNED);
        if pinned || (gpu.pins_sparingly() && mapping.file().is_none()) {
            assert!(gpu.is_pinned(&strict?)?);
        } else {
            refused!(strict, VKF_ERROR_UNSUPPORTED);
            assert_eq!(kind_at(&gpu, &mapping)?, VKF_MEMORY_PAGEABLE);
        }
        // A refused import must not spoil what comes after it.
        gpu.alloc(VKF_MEMORY_HOST, mapping.size())?.free()?;
    }
    Ok(())
}

#[apply(isolated!)]
fn a_warning_in_the_log_tells_that_memory_is_staged() -> Outcome {
    let gpu = Gpu::fresh()?;
    let (log, file) = (
        Log::collect(VKF_LOG_WARNING)?,
        os::file_holding(&[1; 4096])?,
    );
    for mapping in [
        Mapping::anonymous(4096)?,
        Mapping::of_file(file, 4096, libc::PROT_READ, libc::MAP_SHARED)?,
    ] {
        let pinned = gpu.is_pinned(&gpu.register(&mapping, 4096, 0)?)?;
        let text = log.take_text();
        assert_eq!(mentions(&text, "staged"), !pinned, "{text:?}");
    }
    Ok(())
}

#[apply(case!)]
fn only_a_registration_can_be_undone_and_only_at_its_start() -> Outcome {
    let gpu = gpu()?;
    let [registered, pageable, host, device] =
        gpu.regions([Registered, Pageable, Host, Device], 64)?;
    for ptr in [registered.ptr + 1, pageable.ptr, host.ptr] {
        invalid!(gpu.unregister(ptr), hex(ptr));
    }
    invalid!(gpu.register(&pageable, 0, 0));
    invalid!(gpu.register(&device, 64, 0), hex(&device));
    gpu.register(&pageable, 64, 0)?.unregister()?;
    invalid!(gpu.unregister(&pageable), hex(&pageable));
    assert_asynchronous(&gpu, registered.ptr, 64)
}

/// Rule 15 says any mapped memory, and a framework does not know who allocated its input.
#[apply(case!)]
fn host_memory_of_this_and_another_context_can_be_registered() -> Outcome {
    let (gpu, other) = (gpu()?, gpu()?);
    for host in [
        gpu.alloc(VKF_MEMORY_HOST, 9000)?,
        other.alloc(VKF_MEMORY_HOST, 9000)?,
    ] {
        let registration = gpu.register(host.at(1), 8000, 0)?;
        assert_asynchronous(&gpu, host.at(1), 8000)?;
        registration.unregister()?;
    }
    Ok(())
}

/// Rule 17.
#[apply(case!)]
fn unregistering_waits_for_the_work_that_uses_the_memory() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream_on(0, VKF_STREAM_NON_BLOCKING)?;
    for size in ROUTE_SIZES {
        let device = gpu.region(Device, size)?;
        for mapping in [Mapping::anonymous(size)?, os::file_mapping(size)?] {
            step!("{size} bytes of {mapping:?}");
            let registration = gpu.register(&mapping, size, 0)?;
            let gate = Gate::hold(&stream)?;
            stream.copy(&mapping, &device, size)?;
            waits_for(gate, || registration.unregister())?;
            device.at(0).check(mapping.bytes());

            let registration = gpu.register(&mapping, size, 0)?;
            let gate = Gate::hold(&stream)?;
            stream.set(&device, 0, size)?;
            stream.copy(&device, &mapping, size)?;
            waits_for(gate, || registration.unregister())?;
            drop(mapping);
            device.at(0).check(&stream.read(&device, size)?);
        }
    }
    Ok(())
}

/// Rules 17 and 23.
#[apply(case!)]
fn unregistering_waits_for_a_launch_but_not_for_unrelated_copies() -> Outcome {
    let gpu = gpu()?;
    let ([memory, device], stream) = (gpu.regions([Pageable, Device], 64)?, gpu.mirrored()?);
    let registration = gpu.register(&memory, 64, 0)?;
    let gate = Gate::hold(&stream)?;
    stream.copy(&device, device.at(32), 32)?;
    registration.unregister()?;
    gpu.register_raw(&memory, 64, 0)?;
    stream.stir(&device, 64, 1)?;
    let pinned = gpu.is_pinned(&memory)?;
    let (result, waited) = release_when_blocked(gate, || gpu.unregister(&memory));
    assert!(
        waited || !pinned,
        "a kernel could still have used the memory"
    );
    Ok(result?)
}

/// Rule 17.
#[apply(case!)]
fn new_memory_at_an_old_address_is_not_confused_with_the_old() -> Outcome {
    let gpu = gpu()?;
    let (memory, stream) = (Mapping::anonymous(2 * MIB)?, gpu.stream()?);
    let device = gpu.alloc(VKF_MEMORY_DEVICE, 2 * MIB)?;
    for round in 1..=6 {
        step!("round {round}");
        os::replace_pages(&memory)?;
        memory.ptr().fill(round, 2 * MIB);
        let registration = (round % 3 != 0)
            .then(|| gpu.register(&memory, 2 * MIB, 0))
            .transpose()?;
        stream.copy(&device, &memory, 2 * MIB)?;
        stream.copy(&device, &memory, 100 * KIB)?;
        assert_filled(&stream.read(&device, 2 * MIB)?, round);
        drop(registration);
    }
    // What was writable a moment ago may be read-only now.
    stream.copy(&memory, &device, 2 * MIB)?;
    os::protect(&memory, 0, 2 * MIB, libc::PROT_READ)?;
    invalid!(stream.copy(&memory, &device, 2 * MIB), "read-only");
    Ok(())
}

#[apply(isolated!)]
fn bytes_that_another_process_writes_after_registration_arrive() -> Outcome {
    let (gpu, size) = (Gpu::fresh()?, 3 * MIB);
    let (device, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, size)?, gpu.stream()?);
    for (shared, seed) in [Mapping::shared(size)?, os::file_mapping(size)?]
        .iter()
        .zip(1..)
    {
        let _registration = gpu.register(shared, size, 0)?;
        let (bytes, gate) = (seeded_bytes(seed, size), Gate::hold(&stream)?);
        stream.copy(&device, shared, size)?;
        os::in_fork(|| {
            shared.map_again()?.bytes_mut().copy_from_slice(&bytes);
            Ok(())
        })?;
        gate.release();
        assert_same("the producer's bytes", &stream.read(&device, size)?, &bytes);
    }
    Ok(())
}
