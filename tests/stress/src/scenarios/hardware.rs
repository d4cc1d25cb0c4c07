//! Devices with other memory types and tighter limits than lavapipe's.

use anyhow::{Result, ensure};
use vkferry_client::*;

use crate::faults;
use crate::support::*;

/// The layer ends the process at the 4,097th live allocation.
pub fn a_hundred_thousand_allocations_and_five_thousand_registrations_fit_the_limit() -> Result<()>
{
    const SIZE: usize = 64;
    let (memory, context) = (Mapping::anonymous(5000 * 8 * KIB)?, Context::new()?);
    let stream = context.stream()?;
    let starts: Vec<_> = (0..5000)
        .map(|index| memory.at(index * 8 * KIB + 1))
        .collect();
    for (seed, &start) in (0..).zip(&starts) {
        start.write(&seeded_bytes(seed, SIZE));
        context.register_raw(start, SIZE, 0)?;
    }
    let kinds = [
        VKF_MEMORY_DEVICE,
        VKF_MEMORY_HOST,
        VKF_MEMORY_UPLOAD,
        VKF_MEMORY_MANAGED,
    ];
    let results = context.alloc(VKF_MEMORY_HOST, 100_000 * SIZE)?;
    let mut allocations = Vec::new();
    for index in 0..100_000 {
        allocations.push(context.alloc_raw(0, kinds[index / 25_000], SIZE, 0, 0)?);
        stream.copy(allocations[index], starts[index % 5000], SIZE)?;
    }
    for (index, &allocation) in allocations.iter().enumerate() {
        stream.copy(results.at(index * SIZE), allocation, SIZE)?;
    }
    stream.synchronize()?;
    let expected: Vec<_> = (0..5000)
        .flat_map(|seed| seeded_bytes(seed, SIZE))
        .collect();
    same_bytes(
        "the allocations",
        &results.ptr().read(results.size()),
        &expected.repeat(20),
    )?;
    ensure!(
        context.is_pinned(starts[0])?,
        "nothing was pinned, so the limit was never near"
    );
    Ok(())
}

pub fn cached_memory_is_chosen_when_uncached_is_listed_first() -> Result<()> {
    let context = Context::new()?;
    let before = ["cached", "uncached"].map(|class| faults::counter("bytes", class));
    let host = context.alloc(VKF_MEMORY_HOST, 32 * MIB)?;
    context.device_address(0, &host, host.size())?;
    let after = ["cached", "uncached"].map(|class| faults::counter("bytes", class));
    ensure!(
        after[0] - before[0] >= host.size() as i64 && after[1] == before[1],
        "the cached and uncached bytes went from {before:?} to {after:?}"
    );
    upload_from(&context, host.ptr(), 2 * MIB)
}

pub fn host_memory_works_without_a_cached_type() -> Result<()> {
    let context = Context::new()?;
    for kind in [VKF_MEMORY_HOST, VKF_MEMORY_UPLOAD, VKF_MEMORY_MANAGED] {
        for size in [KIB, 5 * MIB] {
            upload_from(&context, context.alloc(kind, size)?.ptr(), size)?;
        }
    }
    ensure!(
        faults::counter("bytes", "cached") == 0,
        "the profile has a cached type"
    );
    Ok(())
}

pub fn upload_memory_past_the_mappable_window_comes_from_another_heap() -> Result<()> {
    let context = Context::new()?;
    require_flag(&context, VKF_DEVICE_MAPPED, false)?;
    for (count, size) in [(1, 512 * MIB), (64, 8 * MIB)] {
        let buffers = (0..count).map(|_| context.alloc(VKF_MEMORY_UPLOAD, size));
        for buffer in &buffers.collect::<Result<Vec<_>, _>>()? {
            upload_from(&context, buffer.at(size - 100 * KIB), 100 * KIB)?;
        }
    }
    Ok(())
}

pub fn an_allocation_past_the_drivers_largest_is_whole_or_refused_with_the_size() -> Result<()> {
    let context = Context::new()?;
    let device = context.properties(0)?;
    let largest = device.max_allocation_size as usize;
    context.alloc(VKF_MEMORY_DEVICE, largest)?;
    let size = 2 * largest + 4 * KIB;
    let memory = match context.alloc(VKF_MEMORY_DEVICE, size) {
        Ok(memory) => memory,
        Err(error) => {
            ensure!(
                !device.has(VKF_DEVICE_SPARSE),
                "a sparse device gives {error:?}"
            );
            ensure!(
                error.message.contains(&largest.to_string()),
                "{error:?} lacks the limit"
            );
            return Ok(());
        }
    };
    // A kernel crosses each seam by address.
    let (stream, mix) = (context.stream()?, Mix::new(&context)?);
    let (low, high) = (memory.at(largest - KIB), memory.at(2 * largest - KIB));
    let [mut expected, source] = [1, 2].map(|seed| seeded_bytes(seed, 2 * KIB));
    stream.write(low, &expected)?;
    stream.write(high, &source)?;
    mix.launch(&stream, low, high, 2 * KIB)?;
    Mix::on_host(&mut expected, &source);
    same_bytes("across a seam", &stream.read(low, 2 * KIB)?, &expected)
}

/// The driver refuses although the library's own count is within the budget, as when another
/// process has taken the memory.
pub fn a_full_heap_gives_out_of_memory_and_recovers() -> Result<()> {
    let context = Context::new()?;
    let kept = context.alloc(VKF_MEMORY_HOST, MIB)?;
    upload_from(&context, kept.ptr(), MIB)?;
    context.alloc(VKF_MEMORY_DEVICE, 100 * MIB)?.free()?;
    context.synchronize()?;
    let cached = context.device_stats(0)?.bytes_reserved;
    faults::command("fail vkAllocateMemory 1 onward");
    let error = fails_with(
        VKF_ERROR_OUT_OF_MEMORY,
        context.alloc(VKF_MEMORY_DEVICE, 300 * MIB),
    )?;
    ensure!(
        error.message.contains(&(300 * MIB).to_string()),
        "{error:?} lacks the size"
    );
    let left = context.device_stats(0)?.bytes_reserved;
    ensure!(
        left + 100 * MIB as u64 <= cached,
        "{left} of {cached} cached bytes were kept"
    );
    faults::command("disarm");
    context.alloc(VKF_MEMORY_DEVICE, 300 * MIB)?;
    upload_from(&context, kept.ptr(), MIB)
}
