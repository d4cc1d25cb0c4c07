//! Rules 1 to 5: what a pointer is, and which ones are refused.

use crate::support::kernels::{Affine, CHASE};
use crate::support::*;

/// Rule 1.
#[apply(per_kind!)]
fn an_interior_pointer_is_traced_to_its_allocation(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let region = gpu.region(kind, 1001)?;
    let (base, size) = if kind == Pageable {
        (Ptr::NULL, 0)
    } else {
        (region.ptr, 1001)
    };
    let device = if Kind::ALLOCATED.contains(&kind) {
        0
    } else {
        VKF_LOCATION_HOST
    };
    for offset in [0, 1, 500, 1000] {
        let info = gpu.query(region.at(offset))?;
        assert_eq!((info.kind, info.device), (kind.code(), device));
        assert_eq!((Ptr::from(info.base), info.size), (base, size));
    }
    match kind {
        Pageable | Device => assert!(!gpu.is_pinned(&region)?),
        Host => assert!(gpu.is_pinned(&region)?),
        _ => {}
    }
    Ok(())
}

/// Rule 1.
#[apply(per_kind!)]
fn empty_work_and_a_copy_onto_itself_do_nothing(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (region, stream) = (gpu.region(kind, 1000)?, gpu.mirrored()?);
    let gate = Gate::hold(&stream)?;
    stream.copy(region.at(3), region.at(3), 900)?;
    for ptr in [region.ptr, region.ptr + 1000, Ptr::NULL] {
        step!("size 0 at {ptr:?}");
        stream.plain.copy(ptr, region.at(1), 0)?;
        stream.plain.copy(region.at(1), ptr, 0)?;
        stream.plain.set(ptr, 1, 0)?;
        stream.plain.set_pattern(ptr, &[1, 2], 0)?;
        stream.set_2d((ptr, 8), 1, 0, 5)?;
        stream.copy_2d((ptr, 8), (region.ptr, 8), 4, 0)?;
        stream.prefetch(ptr, 0, 0)?;
    }
    stream.copy_batch(&[])?;
    gate.release();
    gpu.copy(&region, &region, 1000)?;
    gpu.set(&region, 1, 0)?;
    Ok(stream.check([&region])?)
}

/// Rule 1.
#[apply(per_allocated_kind!)]
fn zero_bytes_give_null_and_freeing_null_succeeds(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream()?;
    let mut out = Ptr(1).raw();
    check(slot!(mem_alloc(
        gpu.raw(),
        0,
        kind.code(),
        0,
        0,
        0,
        &mut out
    )))?;
    assert!(out.is_null());
    assert_eq!(stream.alloc(kind.code(), 0)?, Ptr::NULL);
    gpu.free(Ptr::NULL)?;
    Ok(stream.free(Ptr::NULL)?)
}

/// Rule 2.
#[apply(case!)]
fn pointers_are_unique_across_kinds_devices_and_contexts() -> Outcome {
    let (wide, narrow) = (gpus(3)?, gpu()?);
    let (mut buffers, mut mappings) = (Vec::new(), Vec::new());
    for (gpu, device) in [(&wide, 0), (&wide, 1), (&wide, 2), (&narrow, 0)] {
        for kind in Kind::ALLOCATED {
            for size in [1, 257, MIB] {
                buffers.push(gpu.alloc_on(device, kind.code(), size)?);
                mappings.push(Mapping::anonymous(size)?);
            }
        }
    }
    let mut extents: Vec<_> = buffers.iter().map(|one| (one.ptr(), one.size())).collect();
    extents.extend(mappings.iter().map(|one| (one.ptr(), one.size())));
    extents.sort();
    for pair in extents.windows(2) {
        assert!(pair[0].0 + pair[0].1 <= pair[1].0, "{pair:?} overlap");
    }
    // The process cannot be given the address of device memory later, either.
    for buffer in &buffers {
        assert!(
            os::is_address_taken(buffer.ptr()),
            "{buffer:?} is not reserved"
        );
    }
    Ok(())
}

/// Rule 2.
#[apply(per_allocated_kind!)]
fn every_alignment_up_to_2_mib_holds_for_host_and_kernels(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream()?;
    let mut live = Vec::new();
    for alignment in (0..=21).map(|power| 1 << power).chain([0]) {
        step!("alignment {alignment}");
        let promised = if alignment == 0 { 256 } else { alignment };
        let buffer = gpu.alloc_with(0, kind.code(), 777, alignment, 0)?;
        let ordered = stream.alloc_with(kind.code(), 777, alignment, 0)?;
        assert_eq!([buffer.ptr().0 % promised, ordered.0 % promised], [0, 0]);
        assert_eq!(
            gpu.device_address(0, &buffer, 777)? as usize % promised.min(256),
            0
        );
        stream.free(ordered)?;
        live.push(buffer);
    }
    for alignment in [3, 384, 4 * MIB] {
        invalid!(gpu.alloc_with(0, kind.code(), 777, alignment, 0), alignment);
        invalid!(stream.alloc_with(kind.code(), 777, alignment, 0), alignment);
    }
    Ok(())
}

/// Rule 3.
#[apply(per_allocated_kind!)]
fn device_addresses_are_contiguous_and_stable(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (size, stream) = (17 * MIB, gpu.mirrored()?);
    gpu.need_allocation(size)?;
    let region = gpu.region(kind, size)?;
    let base = gpu.device_address(0, &region, size)?;
    stream.stir(region.at(size - 64), 64, 1)?;
    stream.check_part(region.at(size - 128), 128)?;
    for offset in [0, 1, 4097, size - 1] {
        assert_eq!(
            gpu.device_address(0, region.at(offset), 1)?,
            base + offset as u64
        );
    }
    Ok(())
}

/// Links 16-byte nodes by their host pointers, and has a kernel walk them.
fn walk_a_list(gpu: &Gpu, list: &Buffer) -> Outcome {
    const NODES: usize = 8;
    let (stream, sum) = (gpu.stream()?, gpu.alloc(VKF_MEMORY_HOST, 4)?);
    assert_eq!(
        gpu.device_address(0, list, list.size())?,
        list.ptr().0 as u64
    );
    let node = |index: usize| list.at(index * 3 % NODES * (list.size() / NODES));
    for index in 0..NODES {
        let mut words = [0, 0, 1 << index];
        kernels::put_address(&mut words, 0, node(index + 1).0 as u64);
        stream.write(node(index), bytes_of(&words))?;
    }
    let mut args = [0, 0, 0, 0, NODES as u32];
    kernels::put_address(&mut args, 2, node(0).0 as u64);
    let ranges = [
        range(&sum, 4, VKF_ACCESS_OVERWRITE, 0),
        range(list, list.size(), VKF_ACCESS_READ, VKF_NO_ARG),
    ];
    stream.launch(&gpu.kernel(CHASE)?, [1; 3], bytes_of(&args), &ranges)?;
    assert_eq!(stream.read(&sum, 4)?, bytes_of(&[(1 << NODES) - 1]));
    Ok(())
}

/// Rule 4.
#[apply(per_allocated_kind!)]
fn same_address_makes_stored_pointers_work_in_kernels(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let alloc =
        |size, alignment| gpu.alloc_with(0, kind.code(), size, alignment, VKF_ALLOC_SAME_ADDRESS);
    if !gpu.device.has_same_address(kind.code()) {
        assert_ne!(kind, Device, "every device has it for its own memory");
        refused!(alloc(256, 0), VKF_ERROR_UNSUPPORTED, gpu.device.name());
        return Err(Stop::Skipped(
            "the device refuses it for this kind, as its properties say".into(),
        ));
    }
    gpu.need_allocation(20 * MIB)?;
    // They stay live, so that later ones meet addresses that are taken.
    let mut live = Vec::new();
    for (size, alignment) in [
        (256, 0),
        (4096, 64 * KIB),
        (MIB, 2 * MIB),
        (17 * MIB, 0),
        (18 * MIB, 2 * MIB),
    ] {
        step!("{size} bytes aligned to {alignment}");
        let list = alloc(size, alignment)?;
        assert_eq!(list.ptr().0 % alignment.max(256), 0);
        walk_a_list(&gpu, &list)?;
        live.push(list);
    }
    Ok(())
}

/// Rules 2 and 5. Such a pointer may be one that no process can map.
#[apply(case!)]
fn same_address_device_memory_is_known_by_its_pointer_as_any_other() -> Outcome {
    let (gpu, other) = (gpu()?, gpu()?);
    let alloc = |gpu: &Gpu| gpu.alloc_with(0, VKF_MEMORY_DEVICE, MIB, 0, VKF_ALLOC_SAME_ADDRESS);
    let (memory, foreign) = (alloc(&gpu)?, alloc(&other)?);
    let found = gpu.query(memory.at(MIB - 1))?;
    assert_eq!(
        (found.kind, found.base, found.size),
        (VKF_MEMORY_DEVICE, memory.ptr().raw(), MIB)
    );
    assert!(memory.ptr().0.abs_diff(foreign.ptr().0) >= MIB);
    invalid!(gpu.register(&memory, 64, 0), "device memory");
    invalid!(gpu.query(&foreign), "another context");
    assert_range_refused(
        &gpu,
        foreign.ptr(),
        64,
        VKF_ERROR_INVALID_ARGUMENT,
        "another context".into(),
    )?;
    assert_range_refused(
        &gpu,
        memory.at(MIB - 8),
        64,
        VKF_ERROR_OUT_OF_RANGE,
        hex(&memory),
    )?;
    for size in ROUTE_SIZES.into_iter().filter(|&size| size < MIB) {
        let bytes = seeded_bytes(size as u64, size);
        gpu.write(memory.at(3), &bytes)?;
        assert_same("a round trip", &gpu.read(memory.at(3), size)?, &bytes);
    }
    Ok(())
}

/// Every call that takes a range, with `ptr` and `size` as that range.
fn uses(
    gpu: &Gpu,
    stream: &Stream,
    good: Ptr,
    ptr: Ptr,
    size: usize,
) -> Result<Vec<(&'static str, Result)>> {
    let ranges = [range(ptr, size, VKF_ACCESS_READ, VKF_NO_ARG)];
    let row = copy_row(ptr, good, size);
    Ok(vec![
        ("copy to", stream.copy(ptr, good, size)),
        ("copy from", stream.copy(good, ptr, size)),
        ("waiting copy to", gpu.copy(ptr, good, size)),
        ("waiting copy from", gpu.copy(good, ptr, size)),
        ("batch", stream.copy_batch(&[row])),
        ("2D copy", stream.copy_2d((good, 0), (ptr, 0), size, 1)),
        ("set", stream.set(ptr, 0, size)),
        ("waiting set", gpu.set(ptr, 0, size)),
        ("pattern", stream.set_pattern(ptr, &[0], size)),
        ("2D set", stream.set_2d((ptr, 0), 0, size, 1)),
        ("launch", stream.launch(gpu.affine()?, [1; 3], &[], &ranges)),
        ("record", vulkan::record(stream, &ranges, |_| {})),
        ("device address", gpu.device_address(0, ptr, size).map(drop)),
        ("native buffer", gpu.native_buffer(0, ptr, size).map(drop)),
        ("prefetch", stream.prefetch(ptr, size, 0)),
    ])
}

/// Every use of the range is refused, changes nothing, and leaves the stream working.
fn assert_range_refused(
    gpu: &Gpu,
    ptr: Ptr,
    size: usize,
    status: VkfStatus,
    value: String,
) -> Outcome {
    let (good, stream) = (gpu.region(Host, 4096)?, gpu.mirrored()?);
    stream.set(&good, 1, 10)?;
    for (call, result) in uses(gpu, &stream, good.ptr, ptr, size)? {
        step!("{call}, {size} bytes at {ptr:?}");
        refused!(result, status, value);
    }
    stream.map(good.at(64), &good, 64, Affine::COPY)?;
    Ok(stream.check([&good])?)
}

/// Rule 5.
#[apply(per_allocated_kind!)]
fn a_range_past_the_requested_size_is_out_of_range(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let [region, neighbour] = gpu.regions([kind; 2], 1001)?;
    for (offset, size) in [(0, 1002), (1000, 2), (500, 3000)] {
        assert_range_refused(
            &gpu,
            region.ptr + offset,
            size,
            VKF_ERROR_OUT_OF_RANGE,
            size.to_string(),
        )?;
    }
    let stream = gpu.mirrored()?;
    for size in [usize::MAX, usize::MAX - region.ptr.0 + 1, (1 << 32) + 1] {
        refused!(
            stream.plain.set(region.at(1), 0, size),
            VKF_ERROR_OUT_OF_RANGE,
            size
        );
    }
    Ok(stream.check([&region, &neighbour])?)
}

/// Rule 5.
#[apply(per_allocated_kind!)]
fn freed_memory_is_refused_and_so_is_a_second_free(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream()?;
    // The neighbours keep the pool; the size keeps the place from being used again by the check.
    let _neighbour = gpu.alloc(kind.code(), 256)?;
    let (freed, _after) = (
        gpu.alloc_raw(0, kind.code(), 256, 0, 0)?,
        gpu.alloc(kind.code(), 256)?,
    );
    invalid!(gpu.free(freed + 1), hex(freed + 1));
    invalid!(stream.free(freed + 1), hex(freed + 1));
    gpu.free(freed)?;
    invalid!(gpu.free(freed), hex(freed));
    invalid!(stream.free(freed), hex(freed));
    invalid!(gpu.query(freed), hex(freed));
    assert_range_refused(&gpu, freed, 16, VKF_ERROR_INVALID_ARGUMENT, hex(freed))
}

/// Rule 5.
#[apply(case!)]
fn only_an_allocation_of_the_context_can_be_freed() -> Outcome {
    let (gpu, other) = (gpu()?, gpu()?);
    let stream = gpu.stream()?;
    let [pageable, registered] = gpu.regions([Pageable, Registered], 64)?;
    let foreign = other.regions([Device, Host], 64)?;
    for region in [&pageable, &registered].into_iter().chain(&foreign) {
        invalid!(gpu.free(region.ptr), hex(region));
        invalid!(stream.free(region.ptr), hex(region));
    }
    Ok(other.mirrored()?.check(&foreign)?)
}

/// Rule 5.
#[apply(case!)]
fn device_and_managed_memory_of_another_context_is_refused() -> Outcome {
    let (gpu, other) = (gpu()?, gpu()?);
    for foreign in other.regions([Device, Managed], 64)? {
        invalid!(gpu.query(&foreign), hex(&foreign));
        assert_range_refused(
            &gpu,
            foreign.ptr,
            16,
            VKF_ERROR_INVALID_ARGUMENT,
            hex(&foreign),
        )?;
        other.mirrored()?.check([&foreign])?;
    }
    Ok(())
}

/// Rule 5.
#[apply(case!)]
fn host_memory_of_another_context_counts_as_pageable() -> Outcome {
    let (gpu, other) = (gpu()?, gpu()?);
    let (own, stream) = (gpu.region(Device, 100 * KIB)?, gpu.mirrored()?);
    for foreign in other.regions([Host, Upload, Registered], 100 * KIB)? {
        step!("{:?}", foreign.kind);
        assert_eq!(gpu.query(&foreign)?.kind, VKF_MEMORY_PAGEABLE);
        stream.copy(&own, foreign.at(1), 99 * KIB)?;
        stream.copy(&foreign, own.at(2), 4 * KIB)?;
        foreign.check_in_place(0, 5 * KIB);
    }
    Ok(stream.check([&own])?)
}

/// Rule 5.
#[apply(per_kind!)]
fn sides_that_partly_overlap_are_refused_but_may_touch(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (region, stream) = (gpu.region(kind, 1000)?, gpu.mirrored()?);
    for (dst, src) in [(0, 1), (1, 0), (0, 299), (299, 0)] {
        invalid!(
            stream.plain.copy(region.at(dst), region.at(src), 300),
            "overlap"
        );
        invalid!(gpu.copy(region.at(dst), region.at(src), 300), "overlap");
    }
    stream.copy(region.at(300), region.at(0), 300)?;
    stream.copy(region.at(301), region.at(601), 300)?;
    Ok(stream.check([&region])?)
}
