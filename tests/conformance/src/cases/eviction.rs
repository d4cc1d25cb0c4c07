//! Managed allocations that do not fit a device together.

use crate::support::kernels::Affine;
use crate::support::*;

/// Three fit on the device, and four do not.
const BLOCK: usize = LIMIT * 9 / 32;
const PART: usize = 4 * KIB;

fn is_on_device(gpu: &Gpu, region: &Region) -> Result<bool> {
    Ok(gpu.residency(region, PART)?.devices == 1)
}

fn gpu_with_replicas() -> Outcome<Lease> {
    let gpu = limited_gpus(1)?;
    gpu.need_replicas()?;
    Ok(gpu)
}

#[apply(case!)]
fn a_working_set_of_four_times_the_limit_gives_the_right_result() -> Outcome {
    let gpu = limited_gpus(1)?;
    let regions = gpu.regions([Managed; 32], LIMIT / 8)?;
    let streams = [gpu.mirrored()?, gpu.mirrored()?];
    let evicted = gpu.device_stats(0)?.bytes_evicted;
    let size = by_effort(64 * KIB, MIB, LIMIT / 8);
    for index in 0..3 * regions.len() {
        let (dst, src) = (&regions[index % 32], &regions[(index + 31) % 32]);
        let stream = &streams[index % 2];
        stream.stir(dst, size, index as u32)?;
        stream.copy(dst.at(dst.size - PART), src.at(1), PART)?;
        assert_at_most("device memory", gpu.device_stats(0)?.bytes_reserved, LIMIT);
    }
    streams[0].check(&regions)?;
    let evicted = gpu.device_stats(0)?.bytes_evicted - evicted;
    assert!(evicted >= 3 * LIMIT as u64 || gpu.placement()? != Placement::Replicated);
    Ok(())
}

#[apply(case!)]
fn the_least_recently_used_goes_first_and_only_its_own_bytes_go_back() -> Outcome {
    let gpu = gpu_with_replicas()?;
    let (regions, stream) = (gpu.regions([Managed; 4], BLOCK)?, gpu.mirrored()?);
    let [a, b, c, d] = &regions;
    let before = gpu.device_stats(0)?;
    stream.stir(a, PART, 1)?;
    stream.prefetch(b, 3 * PART, 0)?;
    stream.stir(b, PART, 2)?;
    stream.stir(c, PART, 3)?;
    stream.stir(a, PART, 4)?;
    stream.stir(d, PART, 5)?;
    stream.synchronize()?;
    let resident: Vec<_> = regions
        .iter()
        .map(|region| is_on_device(&gpu, region))
        .collect::<Result<_>>()?;
    assert_eq!(resident, [true, false, true, true]);
    let after = gpu.device_stats(0)?;
    assert_eq!(after.bytes_evicted - before.bytes_evicted, BLOCK as u64);
    assert_eq!(
        after.bytes_written_back - before.bytes_written_back,
        PART as u64
    );
    stream.stir(b, 2 * PART, 6)?;
    Ok(stream.check(&regions)?)
}

#[apply(case!)]
fn a_launch_that_cannot_fit_is_refused_with_the_sizes_and_nothing_is_lost() -> Outcome {
    let gpu = gpu_with_replicas()?;
    let (regions, stream) = (gpu.regions([Managed; 4], BLOCK)?, gpu.mirrored()?);
    regions
        .iter()
        .try_for_each(|region| stream.stir(region, PART, 1))?;
    let ranges = regions
        .each_ref()
        .map(|region| range(region, BLOCK, VKF_ACCESS_OVERWRITE, VKF_NO_ARG));
    refused!(
        stream.launch(gpu.affine()?, [1; 3], &[], &ranges),
        VKF_ERROR_OUT_OF_MEMORY,
        4 * BLOCK,
        LIMIT
    );
    stream.map(&regions[0], &regions[3], PART, Affine::stir(2))?;
    Ok(stream.check(&regions)?)
}

#[apply(case!)]
fn memory_whose_device_address_was_handed_out_stays_put() -> Outcome {
    let gpu = gpu_with_replicas()?;
    let (regions, stream) = (gpu.regions([Managed; 5], BLOCK)?, gpu.mirrored()?);
    let address = gpu.device_address(0, &regions[0], BLOCK)?;
    regions
        .iter()
        .try_for_each(|region| stream.stir(region, PART, 1))?;
    assert!(is_on_device(&gpu, &regions[0])? && !is_on_device(&gpu, &regions[1])?);
    assert_eq!(gpu.device_address(0, &regions[0], BLOCK)?, address);
    refused!(
        gpu.alloc(VKF_MEMORY_DEVICE, LIMIT - BLOCK + 1),
        VKF_ERROR_OUT_OF_MEMORY
    );
    Ok(stream.check(&regions)?)
}

#[apply(case!)]
fn an_allocation_of_device_memory_evicts_replicas() -> Outcome {
    let gpu = gpu_with_replicas()?;
    gpu.need_allocation(LIMIT)?;
    let (regions, stream) = (gpu.regions([Managed; 3], BLOCK)?, gpu.mirrored()?);
    regions
        .iter()
        .try_for_each(|region| stream.stir(region, MIB, 1))?;
    let block = gpu.alloc(VKF_MEMORY_DEVICE, LIMIT - 2 * MIB)?;
    stream.plain.set(&block, 0, block.size())?;
    Ok(stream.check(&regions)?)
}

#[apply(case!)]
fn nothing_is_evicted_for_what_cannot_fit_beside_the_plain_allocations() -> Outcome {
    let gpu = gpu_with_replicas()?;
    gpu.need_allocation(LIMIT)?;
    let _plain = gpu.alloc(VKF_MEMORY_DEVICE, LIMIT / 2)?;
    let (small, large) = (
        gpu.regions([Managed; 4], 3 * MIB)?,
        gpu.region(Managed, LIMIT * 5 / 8)?,
    );
    let (stream, evicted) = (gpu.mirrored()?, gpu.device_stats(0)?.bytes_evicted);
    small
        .iter()
        .try_for_each(|region| stream.stir(region, PART, 1))?;
    refused!(
        gpu.alloc(VKF_MEMORY_DEVICE, large.size),
        VKF_ERROR_OUT_OF_MEMORY
    );
    refused!(
        stream.prefetch(&large, large.size, 0),
        VKF_ERROR_OUT_OF_MEMORY
    );
    refused!(gpu.device_address(0, &large, 4), VKF_ERROR_OUT_OF_MEMORY);
    stream.set(&large, 1, large.size)?;
    stream.stir(&large, PART, 2)?;
    assert_eq!(gpu.device_stats(0)?.bytes_evicted, evicted);
    Ok(stream.check(small.iter().chain([&large]))?)
}

#[apply(case!)]
fn a_replica_that_shares_its_slab_with_an_allocation_is_not_evicted_for_a_large_block() -> Outcome {
    let gpu = gpu_with_replicas()?;
    let (oldest, _plain) = (
        gpu.region(Managed, PART)?,
        gpu.alloc(VKF_MEMORY_DEVICE, PART)?,
    );
    let (regions, stream) = (gpu.regions([Managed; 4], BLOCK)?, gpu.mirrored()?);
    [&oldest]
        .into_iter()
        .chain(&regions)
        .try_for_each(|region| stream.stir(region, PART, 1))?;
    assert!(is_on_device(&gpu, &oldest)? && !is_on_device(&gpu, &regions[0])?);
    Ok(())
}

#[apply(case!)]
fn replicas_that_a_callback_has_held_are_the_first_to_go_once_it_returns() -> Outcome {
    let gpu = gpu_with_replicas()?;
    let (regions, held, other) = (
        gpu.regions([Managed; 5], BLOCK)?,
        gpu.mirrored()?,
        gpu.mirrored()?,
    );
    let resident = || {
        regions
            .iter()
            .map(|region| is_on_device(&gpu, region))
            .collect::<Result<Vec<_>>>()
    };
    let gate = Gate::hold(&held)?;
    held.stir(&regions[0], PART, 1)?;
    regions[1..4]
        .iter()
        .try_for_each(|region| other.stir(region, PART, 1))?;
    assert_eq!(resident()?, [true, false, true, true, false]);
    gate.release();
    held.synchronize()?;
    other.stir(&regions[4], PART, 1)?;
    assert_eq!(resident()?, [false, false, true, true, true]);
    Ok(other.check(&regions)?)
}

#[apply(case!)]
fn a_callback_may_evict_what_needs_no_wait() -> Outcome {
    let gpu = gpu_with_replicas()?;
    gpu.need_allocation(LIMIT)?;
    let (regions, stream) = (gpu.regions([Managed; 3], BLOCK)?, gpu.mirrored()?);
    regions
        .iter()
        .try_for_each(|region| stream.prefetch(region, PART, 0))?;
    stream.synchronize()?;
    let context = gpu.alias();
    let allocate = move || context.alloc(VKF_MEMORY_DEVICE, LIMIT / 2)?.free();
    in_callback(&stream, allocate)?.recv()??;
    assert!(!is_on_device(&gpu, &regions[0])?);
    Ok(stream.check(&regions)?)
}

/// Rules 13 and 24: with no replica that can go, a launch uses the host's copy and a prefetch is
/// refused. Neither hangs.
#[apply(case!)]
fn replicas_behind_a_callback_are_not_awaited() -> Outcome {
    let gpu = gpu_with_replicas()?;
    let regions = gpu.regions([Managed; 4], BLOCK)?;
    let (held, other) = (gpu.mirrored()?, gpu.mirrored()?);
    let gate = Gate::hold(&held)?;
    regions[..3]
        .iter()
        .try_for_each(|region| held.stir(region, PART, 1))?;
    refused!(
        other.prefetch(&regions[3], BLOCK, 0),
        VKF_ERROR_OUT_OF_MEMORY,
        "callback"
    );
    let whole = [
        range(&regions[3], BLOCK, VKF_ACCESS_READ_WRITE, 0),
        range(&regions[3], 0, VKF_ACCESS_READ, 8),
    ];
    other.launch(
        gpu.affine()?,
        [1; 3],
        bytes_of(&Affine::stir(2).args(PART)),
        &whole,
    )?;
    regions[3]
        .at(0)
        .expect(&Affine::stir(2).of_bytes(&regions[3].at(0).expected(PART)));
    assert!(!is_on_device(&gpu, &regions[3])?);
    other.check_part(regions[3].at(0), PART)?;
    gate.release();
    held.synchronize()?;
    other.prefetch(&regions[3], BLOCK, 0)?;
    other.stir(&regions[3], PART, 3)?;
    Ok(other.check(&regions)?)
}

/// Rule 24.
#[apply(case!)]
fn the_memory_for_an_operation_is_secured_when_it_is_enqueued() -> Outcome {
    let gpu = limited_gpus(1)?;
    let [managed, file, device] = gpu.regions([Managed, File, Device], BLOCK)?;
    let stream = gpu.mirrored()?;
    let gate = Gate::hold(&stream)?;
    stream.stir(&managed, PART, 1)?;
    stream.copy(&device, &file, BLOCK)?;
    // All that is left is taken before any of that work starts.
    let rest: Vec<_> = std::iter::from_fn(|| gpu.alloc(VKF_MEMORY_DEVICE, MIB).ok()).collect();
    assert_at_most("what was left", (rest.len() * MIB) as u64, LIMIT - BLOCK);
    gpu.trim(0)?;
    gate.release();
    Ok(stream.check([&managed, &device])?)
}
