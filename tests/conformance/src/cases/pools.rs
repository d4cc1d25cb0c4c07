//! Pools near their limit, what they tell about themselves, and frees that must not wait.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};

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

/// Runs `slow` until it has got memory from the driver, and `meanwhile` before it goes on.
fn during_driver_call(
    slow: impl FnOnce() -> Result + Send,
    meanwhile: impl FnOnce() -> Result,
) -> Result {
    static STOPPED: Mutex<Option<i32>> = Mutex::new(None);
    static MEETING: Barrier = Barrier::new(2);
    unsafe extern "C" fn stop(_: *mut c_void, _: u32, line: *const c_char) {
        // SAFETY: the line is valid during the call.
        let is_driver = unsafe { CStr::from_ptr(line) }
            .to_bytes()
            .ends_with(b"from the driver");
        let is_meant = |thread: &mut i32| is_driver && *thread == os::thread_id();
        let stopped = STOPPED.lock().unwrap().take_if(is_meant);
        if stopped.is_some() {
            MEETING.wait();
            MEETING.wait();
        }
    }
    check(slot!(log_set_callback(
        Some(stop),
        null_mut(),
        VKF_LOG_DEBUG
    )))?;
    std::thread::scope(|scope| {
        let slow = scope.spawn(|| {
            *STOPPED.lock().unwrap() = Some(os::thread_id());
            slow()
        });
        MEETING.wait();
        let result = meanwhile();
        MEETING.wait();
        result.and(slow.join().unwrap())
    })
}

/// The watchdog fails this test if a call waits.
#[apply(isolated!)]
fn a_call_that_is_in_the_driver_holds_up_no_free_and_no_other_array() -> Outcome {
    let gpu = Gpu::fresh()?;
    gpu.need_replicas()?;
    gpu.need_allocation(20 * MIB)?;
    let (slow, stream) = (gpu.stream()?, gpu.mirrored()?);
    let large = gpu.alloc(VKF_MEMORY_MANAGED, 20 * MIB)?;
    let (own, freed) = (
        gpu.region(Managed, 17 * MIB)?,
        gpu.alloc(VKF_MEMORY_MANAGED, 64)?,
    );
    stream.prefetch(&freed, 64, 0)?;
    step!("while another thread makes a replica");
    during_driver_call(
        || slow.prefetch(&large, 4, 0),
        || {
            freed.free()?;
            stream.stir(&own, KIB, 1)?;
            stream.check([&own])
        },
    )?;

    step!("while another thread holds its stream, to get a bounce buffer");
    let (source, target) = (
        gpu.alloc(VKF_MEMORY_DEVICE, MIB)?,
        gpu.region(Pageable, MIB)?,
    );
    gpu.set(&source, 5, MIB)?;
    drop((own, large));
    gpu.synchronize()?;
    gpu.trim(0)?;
    let (to, from, mut later, mut waiting) = (target.ptr, source.ptr(), None, None);
    during_driver_call(
        || slow.copy(to, from, MIB),
        || {
            // One call waits for that stream, and another then changes the list of streams.
            let context = gpu.alias();
            waiting = Some(std::thread::spawn(move || context.stats().map(drop)));
            std::thread::sleep(std::time::Duration::from_millis(20));
            gpu.stream()?.destroy()?;
            source.free()?;
            let next = later.insert(gpu.alloc(VKF_MEMORY_DEVICE, MIB)?);
            assert!(
                !overlap(next.ptr(), from, MIB),
                "the copy's source was reused"
            );
            Ok(())
        },
    )?;
    waiting.unwrap().join().unwrap()?;
    assert_filled(&to.read(MIB), 5);
    Ok(())
}
