//! What the drivers of AMD, Intel and NVK punish, or lack.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use vkferry_client::*;

use crate::faults;
use crate::support::*;

/// What the library imports without need where that is costly.
const IMPORT_BOUND: usize = 64 * MIB;

fn imported() -> usize {
    faults::counter("bytes", "imported") as usize
}

/// Has a kernel mix new bytes into the start of some memory, and checks what it leaves.
fn kernel_reaches(context: &Context, device: i32, memory: Ptr) -> Result<()> {
    let (stream, mix) = (context.stream_on(device, 0)?, Mix::new(context)?);
    let [mut expected, source] = [1, 2].map(|seed| seeded_bytes(seed, 4 * KIB));
    stream.write(memory, &[&expected[..], &source].concat())?;
    mix.launch(&stream, memory, memory + 4 * KIB, 4 * KIB)?;
    Mix::on_host(&mut expected, &source);
    same_bytes(
        "a kernel's bytes",
        &stream.read(memory, 4 * KIB)?,
        &expected,
    )
}

/// Allocates until not even a small block is left. The pages are not touched.
fn fill(context: &Context, kind: u32) -> Result<Vec<Buffer>> {
    let mut held = Vec::new();
    for size in [512 * MIB, 32 * MIB, MIB] {
        let refusal = loop {
            ensure!(held.len() < 500, "memory of kind {kind} has no end");
            match context.alloc(kind, size) {
                Ok(buffer) => held.push(buffer),
                refusal => break refusal,
            }
        };
        let error = fails_with(VKF_ERROR_OUT_OF_MEMORY, refusal)?;
        ensure!(
            error.message.contains(&size.to_string()),
            "{error:?} lacks the size"
        );
    }
    Ok(held)
}

/// The second context has made none of its own buffers when the heaps are full.
pub fn each_kind_is_refused_at_the_call_when_its_heap_is_full() -> Result<()> {
    // The library's own pages would be faulted in, which takes long and all of the machine's memory.
    set_variable("VKFERRY_DISABLE", Some("host_import"));
    let (first, second) = (Context::new()?, Context::new()?);
    let early = second.alloc(VKF_MEMORY_DEVICE, 16 * MIB)?;
    let held = [
        fill(&first, VKF_MEMORY_DEVICE)?,
        fill(&first, VKF_MEMORY_HOST)?,
    ];
    ensure!(held[0].len() > 2, "too little device memory was granted");
    let (free, _) = first.mem_info(0)?;
    ensure!(free < 32 * MIB as u64, "{free} bytes are said to be free");
    fails_with(
        VKF_ERROR_OUT_OF_MEMORY,
        second.alloc(VKF_MEMORY_HOST, 512 * MIB),
    )?;

    let bytes = seeded_bytes(1, early.size());
    second.write(&early, &bytes)?;
    same_bytes("a staged copy", &second.read(&early, early.size())?, &bytes)?;
    kernel_reaches(&first, 0, held[0][0].ptr())?;
    drop(held);
    first.alloc(VKF_MEMORY_HOST, 512 * MIB)?;
    Ok(())
}

pub fn memory_that_another_process_holds_is_refused_at_the_call() -> Result<()> {
    let (context, pages) = (Context::new()?, Mapping::anonymous(512 * MIB)?);
    let heaps = context.properties(0)?.heaps().to_vec();
    for (index, heap) in heaps.iter().enumerate().take(2) {
        faults::command(&format!("occupy {index} {}", heap.size - 400 * MIB as u64));
    }
    for kind in [VKF_MEMORY_DEVICE, VKF_MEMORY_HOST] {
        fails_with(VKF_ERROR_OUT_OF_MEMORY, context.alloc(kind, 512 * MIB))?;
        kernel_reaches(&context, 0, context.alloc(kind, 32 * MIB)?.ptr())?;
    }
    let pinning = context.register(&pages, pages.size(), VKF_REGISTER_REQUIRE_PINNED);
    let error = fails_with(VKF_ERROR_UNSUPPORTED, pinning)?;
    ensure!(
        error.message.contains("host heap"),
        "{error:?} lacks the cause"
    );
    // Its host copy needs no heap, and a window fits.
    kernel_reaches(&context, 0, context.alloc(VKF_MEMORY_MANAGED, GIB)?.ptr())?;
    faults::command("occupy 0 0");
    kernel_reaches(
        &context,
        0,
        context.alloc(VKF_MEMORY_DEVICE, 512 * MIB)?.ptr(),
    )
}

pub fn one_device_imports_nothing_for_the_library() -> Result<()> {
    let context = Context::new()?;
    let kinds = [
        VKF_MEMORY_HOST,
        VKF_MEMORY_UPLOAD,
        VKF_MEMORY_MANAGED,
        VKF_MEMORY_DEVICE,
    ];
    for kind in kinds {
        let (memory, bytes) = (context.alloc(kind, 40 * MIB)?, seeded_bytes(1, 40 * MIB));
        kernel_reaches(&context, 0, memory.ptr())?;
        context.write(&memory, &bytes)?;
        same_bytes(kind, &context.read(&memory, bytes.len())?, &bytes)?;
    }
    ensure!(
        context.stats()?.staging_reserved > 4 * MIB as u64,
        "there is no bounce buffer"
    );
    ensure!(imported() == 0, "{} bytes are imported", imported());
    let size = 2 * IMPORT_BOUND;
    let importable = context.alloc_with(0, VKF_MEMORY_HOST, size, 0, VKF_ALLOC_IMPORTABLE)?;
    ensure!(imported() == size, "{} bytes are imported", imported());
    kernel_reaches(&context, 0, importable.ptr())
}

pub fn imports_are_bounded_unless_pinning_is_required() -> Result<()> {
    // The cost is the process's, so its contexts share the bound.
    let contexts = [Context::new()?, Context::new()?];
    let (pages, size) = (Mapping::anonymous(4 * IMPORT_BOUND)?, IMPORT_BOUND / 4);
    let mut held = Vec::new();
    for index in 0..6 {
        let (context, start) = (&contexts[index % 2], pages.at(index * size));
        held.push(context.register(start, size, 0)?);
        ensure!(
            context.is_pinned(start)? == (index < 4),
            "registration {index} is wrong"
        );
        upload_from(context, start, size)?;
    }
    ensure!(
        imported() == IMPORT_BOUND,
        "{} bytes are imported",
        imported()
    );
    let context = &contexts[0];
    kernel_reaches(context, 0, pages.at(4 * size))?;
    held.push(context.register(pages.at(6 * size), size, VKF_REGISTER_REQUIRE_PINNED)?);
    ensure!(
        imported() == IMPORT_BOUND + 2 * size,
        "a kernel and a demand did not pin"
    );
    held.clear();

    let large = context.register(&pages, pages.size(), 0)?;
    ensure!(
        imported() == 0,
        "{} bytes of a large range are pinned",
        imported()
    );
    kernel_reaches(context, 0, pages.at(IMPORT_BOUND - 4 * KIB))?;
    context.device_address(0, &pages, pages.size())?;
    ensure!(
        imported() == pages.size(),
        "{} bytes are imported for kernels",
        imported()
    );
    large.unregister()?;
    for page in 0..1000 {
        held.push(context.register(pages.at(page * 8 * KIB), 56, 0)?);
    }
    let count = faults::counter("live", "import");
    ensure!(
        (100..=256).contains(&count),
        "there are {count} small imports"
    );

    // An import that outlasted its registration would now lose the device.
    drop((held, pages));
    kernel_reaches(context, 0, context.alloc(VKF_MEMORY_DEVICE, MIB)?.ptr())
}

pub fn two_devices_reach_the_same_host_memory() -> Result<()> {
    let context = on_devices(2)?.build()?;
    let managed = context.alloc(VKF_MEMORY_MANAGED, 2 * IMPORT_BOUND)?;
    (0..2).try_for_each(|device| kernel_reaches(&context, device, managed.ptr()))?;
    ensure!(
        imported() <= IMPORT_BOUND,
        "{} bytes are imported without need",
        imported()
    );
    let host = context.alloc(VKF_MEMORY_HOST, 2 * IMPORT_BOUND)?;
    (0..2).try_for_each(|device| kernel_reaches(&context, device, host.ptr()))
}

pub fn managed_memory_has_one_copy() -> Result<()> {
    let context = Context::new()?;
    require_flag(&context, VKF_DEVICE_UNIFIED, true)?;
    let uncached = faults::counter("bytes", "uncached");
    let managed = context.alloc(VKF_MEMORY_MANAGED, 2 * IMPORT_BOUND)?;
    let is_own = imported() >= managed.size();
    ensure!(
        is_own || faults::counter("bytes", "uncached") == uncached,
        "the host's copy is uncached"
    );
    kernel_reaches(&context, 0, managed.ptr())?;
    let (stats, on_device) = (context.stats()?, context.device_stats(0)?.bytes_reserved);
    ensure!(
        stats.bytes_migrated == 0 && on_device == 0,
        "{stats:?}, and {on_device} bytes of replicas"
    );

    // Device memory is uncached there, so the CPU must not read it in bulk.
    let (device, before) = (
        context.alloc(VKF_MEMORY_DEVICE, 8 * MIB)?,
        context.route_stats(VKF_ROUTE_HOST)?,
    );
    context.copy(&managed, &device, device.size())?;
    ensure!(
        context.route_stats(VKF_ROUTE_HOST)?.bytes == before.bytes,
        "the CPU has read it"
    );
    Ok(())
}

pub fn a_refused_request_takes_no_room_from_other_threads() -> Result<()> {
    let (greedy, modest, is_over) = (Context::new()?, Context::new()?, AtomicBool::new(false));
    let _held = modest.alloc(VKF_MEMORY_DEVICE, 200 * MIB)?;
    let ask = || {
        modest.alloc(VKF_MEMORY_DEVICE, 64 * MIB)?.free()?;
        modest.trim(0)?;
        ensure!(
            modest.mem_info(0)?.0 > GIB as u64,
            "too little is said to be free"
        );
        Ok(())
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                assert!(greedy.alloc(VKF_MEMORY_DEVICE, 2000 * MIB).is_err());
            }
        });
        let outcome = (0..2000).try_for_each(|_| ask());
        is_over.store(true, Relaxed);
        outcome
    })
}

pub fn cached_memory_makes_way_for_pinning() -> Result<()> {
    let (context, pages) = (Context::new()?, Mapping::anonymous(512 * MIB)?);
    let cache = || context.alloc(VKF_MEMORY_HOST, 1500 * MIB)?.free();
    cache()?;
    let managed = context.alloc(VKF_MEMORY_MANAGED, pages.size())?;
    kernel_reaches(&context, 0, managed.ptr())?;
    ensure!(
        context.stats()?.bytes_migrated == 0,
        "managed memory has a second copy"
    );
    drop(managed);
    context.synchronize()?;
    cache()?;
    let staged = context.register(&pages, pages.size(), 0)?;
    let error = fails_with(
        VKF_ERROR_OUT_OF_MEMORY,
        context.device_address(0, &pages, 1),
    )?;
    ensure!(
        error.message.contains("vkf_mem_trim"),
        "{error:?} lacks the remedy"
    );
    staged.unregister()?;
    context.register(&pages, pages.size(), VKF_REGISTER_REQUIRE_PINNED)?;
    Ok(())
}

pub fn managed_memory_above_the_largest_allocation_leaves_room_for_windows() -> Result<()> {
    let context = Context::new()?;
    let managed = context.alloc(VKF_MEMORY_MANAGED, 5 * GIB)?;
    let (free, _) = context.mem_info(0)?;
    ensure!(free > 4 * GIB as u64, "only {free} bytes are free");
    kernel_reaches(&context, 0, managed.at(4 * GIB - 4 * KIB))
}

/// The layer ends the process at such an import. Each of these would be one.
pub fn no_import_has_four_gibibytes() -> Result<()> {
    let context = Context::new()?;
    let largest = context.properties(0)?.max_allocation_size as usize;
    ensure!(
        largest == 4 * GIB,
        "the largest allocation has {largest} bytes"
    );
    for flags in [VKF_ALLOC_IMPORTABLE, VKF_ALLOC_SAME_ADDRESS] {
        fails_with(
            VKF_ERROR_UNSUPPORTED,
            context.alloc_with(0, VKF_MEMORY_HOST, largest, 0, flags),
        )?;
    }
    let managed = context.alloc(VKF_MEMORY_MANAGED, largest + GIB / 2)?;
    ensure!(imported() >= managed.size(), "its parts are not pinned");
    kernel_reaches(&context, 0, managed.at(largest - 4 * KIB))?;
    managed.free()?;
    context.synchronize()?;
    context.trim(0)?;

    let pages = Mapping::anonymous(largest)?;
    let _registration = context.register(&pages, largest, VKF_REGISTER_REQUIRE_PINNED)?;
    let error = fails_with(
        VKF_ERROR_INVALID_ARGUMENT,
        context.device_address(0, &pages, largest),
    )?;
    ensure!(
        error.message.contains("as one piece"),
        "{error:?} lacks the cause"
    );
    kernel_reaches(&context, 0, pages.at(largest - 8 * KIB))
}

pub fn host_memory_is_placed_at_its_device_address() -> Result<()> {
    let context = Context::new()?;
    for kind in [VKF_MEMORY_HOST, VKF_MEMORY_UPLOAD] {
        let placed = faults::counter("placed", "map");
        let memory = context.alloc_with(0, kind, 20 * MIB, 2 * MIB, VKF_ALLOC_SAME_ADDRESS)?;
        ensure!(
            faults::counter("placed", "map") == placed + 1,
            "no map was placed"
        );
        let (pointer, address) = (memory.ptr(), context.device_address(0, &memory, 1)?);
        ensure!(
            pointer.0 as u64 == address,
            "{pointer:?} has the device address {address:#x}"
        );
        upload_from(&context, pointer, memory.size())?;
        memory.free()?;
        context.synchronize()?;
        context.trim(0)?;
        let mut resident = 0;
        // SAFETY: the call only looks at the page.
        let is_mapped = unsafe { libc::mincore(pointer.raw(), 1, &mut resident) } == 0;
        ensure!(!is_mapped, "{pointer:?} is still mapped");
    }
    Ok(())
}

pub fn without_placed_maps_the_properties_tell_what_is_refused() -> Result<()> {
    let context = Context::new()?;
    let kinds = context.properties(0)?.same_address_kinds;
    ensure!(
        kinds == 1 << VKF_MEMORY_DEVICE | 1 << VKF_MEMORY_MANAGED,
        "the kinds are {kinds:#b}"
    );
    let alloc = |kind| context.alloc_with(0, kind, MIB, 0, VKF_ALLOC_SAME_ADDRESS);
    for kind in [VKF_MEMORY_HOST, VKF_MEMORY_UPLOAD] {
        let error = fails_with(VKF_ERROR_UNSUPPORTED, alloc(kind))?;
        ensure!(
            error.message.contains("placed maps"),
            "{error:?} lacks the cause"
        );
    }
    kernel_reaches(&context, 0, alloc(VKF_MEMORY_MANAGED)?.ptr())
}

/// The layer loses the device at a job above 512 MiB.
pub fn large_work_is_split_into_jobs_that_are_not_reset() -> Result<()> {
    const SIZE: usize = 640 * MIB;
    let context = Context::new()?;
    let (stream, host) = (context.stream()?, context.alloc(VKF_MEMORY_HOST, SIZE)?);
    let [first, second] = [(); 2].map(|()| context.alloc(VKF_MEMORY_DEVICE, SIZE));
    let (first, second) = (first?, second?);
    let gate = Gate::hold(&stream)?;
    stream.set(&first, 7, SIZE)?;
    stream.copy(&second, &first, SIZE)?;
    stream.copy(&host, &second, SIZE)?;
    gate.release();
    stream.synchronize()?;
    let most = faults::counter("most", "job_bytes");
    ensure!(
        most >= MIB as i64,
        "the layer has counted only {most} bytes"
    );
    same_bytes(
        "the last bytes",
        &host.at(SIZE - MIB).read(MIB),
        &vec![7; MIB],
    )
}
