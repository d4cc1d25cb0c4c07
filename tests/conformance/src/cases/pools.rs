//! Pools near their limit, what they tell about themselves, and frees that must not wait.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

/// Allocates until the device is full.
fn fill(gpu: &Gpu, size: usize) -> Vec<Buffer> {
    std::iter::from_fn(|| gpu.alloc(VKF_MEMORY_DEVICE, size).ok()).collect()
}

#[apply(case!)]
fn equal_blocks_of_any_size_fill_nine_tenths_of_the_limit() -> Outcome {
    let gpu = Gpu::build(&Context::builder().memory_limit(256 * MIB as u64))?;
    let sizes = [
        4352,
        65_537,
        300_000,
        MIB + 1,
        3 * MIB,
        12 * MIB + MIB / 2,
        5 * MIB + 1,
        17 * MIB,
    ];
    for size in sizes {
        let filled = fill(&gpu, size).len() * size;
        assert!(
            filled >= 256 * MIB / 10 * 9,
            "blocks of {size} bytes fill only {filled}"
        );
    }
    Ok(())
}

#[apply(case!)]
fn every_size_gets_the_room_in_the_slabs_of_another() -> Outcome {
    let gpu = limited_gpus(1)?;
    for (first, second) in [
        (64 * KIB, 64 * KIB + 1),
        (16 * KIB, 400 * KIB),
        (256 * KIB, 4 * KIB),
    ] {
        step!("{second} bytes after {first}");
        let kept: Vec<_> = fill(&gpu, first).into_iter().step_by(MIB / first).collect();
        let filled = fill(&gpu, second).len() * second;
        assert!(
            filled >= (LIMIT - kept.len() * first) * 2 / 3,
            "only {filled} bytes"
        );
    }
    Ok(())
}

#[apply(case!)]
fn a_large_request_is_not_overtaken_for_ever_by_small_ones() -> Outcome {
    let gpu = limited_gpus(1)?;
    gpu.need_allocation(LIMIT)?;
    let is_over = AtomicBool::new(false);
    // Together they never hold more than 28 of the 32 MiB.
    in_parallel(8, |thread| {
        let (stream, mut rng) = (gpu.stream()?, Rng::new(thread as u64));
        let mut cycle = |least: usize, most: usize| {
            let ptr = stream.alloc(VKF_MEMORY_DEVICE, rng.between(least, most))?;
            stream.set(ptr, 1, 64 * KIB)?;
            stream.free(ptr)
        };
        if thread > 0 {
            while !is_over.load(SeqCst) {
                (0..16).try_for_each(|_| cycle(MIB + 4096, MIB * 3 / 2))?;
                stream.synchronize()?;
            }
            return Ok(());
        }
        let large = (0..by_effort(10, 50, 1000)).try_for_each(|_| {
            cycle(17 * MIB, 17 * MIB + MIB / 2)?;
            stream.synchronize().and_then(|()| gpu.trim(0))
        });
        is_over.store(true, SeqCst);
        Ok(large?)
    })
}

#[apply(case!)]
fn a_request_that_cannot_fit_beside_live_allocations_is_refused_for_that() -> Outcome {
    let gpu = limited_gpus(1)?;
    let (stream, mut blocks) = (gpu.stream()?, fill(&gpu, 4 * MIB));
    step!("it waits for pending frees all the same");
    let busy = blocks.pop().expect("the limit has room for one");
    (0..50).try_for_each(|value| stream.set(&busy, value, busy.size()))?;
    let freed = mark(&gpu, &stream)?;
    stream.free(busy.into_raw())?;
    refused!(
        gpu.alloc(VKF_MEMORY_DEVICE, 5 * MIB),
        VKF_ERROR_OUT_OF_MEMORY
    );
    assert!(freed.wait_for(std::time::Duration::ZERO)?);
    blocks.push(gpu.alloc(VKF_MEMORY_DEVICE, 4 * MIB)?);

    let (_gate, context) = (Gate::hold(&gpu.stream()?)?, gpu.alias());
    blocks.truncate(blocks.len() - 1);
    step!("a callback must not wait, and need not");
    let result = in_callback(&stream, move || {
        context.alloc_raw(0, VKF_MEMORY_DEVICE, 5 * MIB, 0, 0)
    })?;
    refused!(result.recv()?, VKF_ERROR_OUT_OF_MEMORY, LIMIT - 4 * MIB);
    Ok(())
}

#[apply(case!)]
fn a_refusal_tells_what_is_in_use_pinned_and_cached_and_the_largest_free_piece() -> Outcome {
    const BLOCK: usize = 256 * KIB;
    let gpu = limited_gpus(1)?;
    let managed = gpu.alloc(VKF_MEMORY_MANAGED, 4 * MIB)?;
    gpu.device_address(0, &managed, 4)?;
    let pinned = if gpu.placement()? == Placement::Replicated {
        managed.size()
    } else {
        0
    };
    let kept: Vec<_> = fill(&gpu, BLOCK).into_iter().step_by(2).collect();
    let in_use = pinned + kept.len() * BLOCK;
    let message = gpu
        .alloc(VKF_MEMORY_DEVICE, 2 * MIB)
        .map(drop)
        .unwrap_err()
        .message;
    let cached = gpu.device_stats(0)?.bytes_reserved as usize - in_use;
    for part in [
        format!("{in_use} are in use"),
        format!("({pinned} by pinned"),
        format!("{cached} are cached"),
    ] {
        assert!(message.contains(&part), "{message:?} lacks {part:?}");
    }
    let largest = message
        .split_once("largest free piece has ")
        .map(|(_, rest)| rest.trim_end_matches(" bytes").parse());
    let largest: usize = largest.expect("the sentence has it")?;
    gpu.alloc(VKF_MEMORY_DEVICE, largest)?.free()?;
    refused!(
        gpu.alloc(VKF_MEMORY_DEVICE, largest + 1),
        VKF_ERROR_OUT_OF_MEMORY
    );
    Ok(())
}

#[apply(case!)]
fn each_device_counts_its_bytes_with_stream_ordered_ones_apart() -> Outcome {
    let gpu = limited_gpus(3)?;
    let stream = gpu.stream_on(1, 0)?;
    let counts = |device| {
        let stats = gpu.device_stats(device)?;
        let counts = [
            stats.bytes_in_use,
            stats.peak_bytes_in_use,
            stats.async_bytes_in_use,
            stats.peak_async_bytes_in_use,
        ];
        Result::Ok(counts.map(|count| count as usize))
    };
    let _others = [
        gpu.alloc_on(1, VKF_MEMORY_DEVICE, 1000)?,
        gpu.alloc_on(1, VKF_MEMORY_HOST, 77)?,
    ];
    let (small, large) = (
        stream.alloc(VKF_MEMORY_DEVICE, 30)?,
        stream.alloc(VKF_MEMORY_DEVICE, 5 * MIB)?,
    );
    let all = 5 * MIB + 30;
    assert_eq!(
        [counts(0)?, counts(1)?],
        [[0; 4], [all + 1000, all + 1000, all, all]]
    );
    gpu.free(large)?;
    gpu.reset_peaks(0)?;
    assert_eq!(counts(1)?, [1030, all + 1000, 30, all]);

    let reserved = gpu.device_stats(1)?.bytes_reserved;
    gpu.set_release_threshold(1, 0)?;
    gpu.set_release_threshold(1, u64::MAX)?;
    assert_eq!(gpu.device_stats(1)?.peak_bytes_reserved, reserved);
    gpu.reset_peaks(1)?;
    assert_eq!(counts(1)?, [1030, 1030, 30, 30]);
    assert_eq!(
        gpu.device_stats(1)?.peak_bytes_reserved,
        reserved - 5 * MIB as u64
    );
    stream.free(small)?;
    assert_eq!(counts(1)?, [1000, 1030, 0, 30]);
    Ok(())
}

#[apply(case!)]
fn synchronising_gives_back_what_is_cached_above_the_threshold() -> Outcome {
    const BLOCK: usize = 4 * MIB;
    let gpu = Gpu::build(&Context::builder().memory_limit(LIMIT as u64))?;
    let (stream, _live) = (gpu.stream()?, gpu.alloc(VKF_MEMORY_DEVICE, BLOCK)?);
    let waits: [&dyn Fn() -> Result; 3] =
        [&|| stream.synchronize(), &|| gpu.synchronize(), &|| {
            gpu.device_synchronize(0)
        }];
    for (threshold, left) in [
        (u64::MAX, LIMIT),
        (3 * BLOCK as u64 + 1, 3 * BLOCK),
        (0, BLOCK),
    ] {
        gpu.set_release_threshold(0, threshold)?;
        for wait in waits {
            let blocks = fill(&gpu, BLOCK);
            stream.set(&blocks[0], 0, BLOCK)?;
            blocks
                .into_iter()
                .try_for_each(|block| stream.free(block.into_raw()))?;
            wait()?;
            assert_eq!(gpu.device_stats(0)?.bytes_reserved as usize, left);
        }
    }
    Ok(())
}

#[apply(case!)]
fn an_allocation_waits_for_the_frees_before_a_callback_and_not_for_those_behind_it() -> Outcome {
    let gpu = limited_gpus(1)?;
    let streams: Vec<_> = (0..100).map(|_| gpu.stream()).collect::<Result<_>>()?;
    let (mut blocks, mut gate) = (fill(&gpu, 4 * MIB), None);
    for stream in &streams[..blocks.len()] {
        gate = gate.or((blocks.len() == 3)
            .then(|| Gate::hold(&streams[99]))
            .transpose()?);
        let block = blocks.pop().expect("there is one for each stream");
        stream.set(&block, 1, block.size())?;
        block.free()?;
    }
    assert_eq!(fill(&gpu, 4 * MIB).len(), LIMIT / (4 * MIB) - 3);
    drop(gate);
    gpu.synchronize()?;
    assert_eq!(fill(&gpu, 4 * MIB).len(), LIMIT / (4 * MIB));
    Ok(())
}
