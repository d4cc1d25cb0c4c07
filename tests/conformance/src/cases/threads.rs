//! Any function may be called from any thread at any time.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::support::*;

#[apply(case!)]
fn sixteen_threads_create_allocate_and_copy_at_once() -> Outcome {
    let gpu = gpus(3)?;
    in_parallel(16, |index| {
        let (device, mut rng) = (index as i32 % 3, Rng::new(index as u64));
        for round in 0..by_effort(1, 4, 40) {
            step!("thread {index}, round {round}");
            let size = rng.pick(&[4 * KIB, 200 * KIB, 2200 * KIB]);
            let make = |kind| gpu.region_on(device, kind, size);
            let regions = [
                make(Device)?,
                make(rng.pick(&Kind::ALL))?,
                make(rng.pick(&Kind::ALL))?,
            ];
            let (first, second) = (gpu.mirrored_on(device)?, gpu.mirrored()?);
            first.random_work(&regions.each_ref(), &mut rng, 30)?;
            second.wait_event(&mark(&gpu, &first)?)?;
            drop(first);
            second.random_work(&regions.each_ref(), &mut rng, 30)?;
            gpu.trim(rng.pick(&[0, 64 * MIB]))?;
            second.check(&regions)?;
        }
        Ok(())
    })
}

#[apply(case!)]
fn threads_that_share_a_stream_each_keep_their_own_order() -> Outcome {
    let gpu = gpu()?;
    let shared = gpu.stream()?;
    in_parallel(8, |index| {
        let (device, host) = (
            shared.alloc(VKF_MEMORY_DEVICE, 256)?,
            gpu.alloc(VKF_MEMORY_HOST, 200 * 256)?,
        );
        let value = |round: usize| (round * 8 + index) as u8;
        for round in 0..200 {
            shared.write(device, &[value(round); 256])?;
            shared.copy(host.at(round * 256), device, 256)?;
        }
        shared.free(device)?;
        mark(&gpu, &shared)?.wait()?;
        (0..200).for_each(|round| assert_filled(&host.at(round * 256).read(256), value(round)));
        Ok(())
    })
}

#[apply(slow!)]
fn contexts_can_be_made_and_destroyed_on_several_threads_at_once() -> Outcome {
    in_parallel(by_effort(3, 3, 16), |_| {
        let gpu = Gpu::fresh()?;
        let (managed, stream) = (gpu.region(Managed, 4096)?, gpu.mirrored()?);
        stream.stir(&managed, 4096, 1)?;
        Ok(stream.check([&managed])?)
    })
}

#[apply(case!)]
fn of_two_threads_that_free_or_destroy_the_same_thing_just_one_succeeds() -> Outcome {
    const COUNT: usize = 100;
    let gpu = gpu()?;
    let make = |_| {
        Result::Ok((
            gpu.alloc_raw(0, VKF_MEMORY_DEVICE, 100, 0, 0)?,
            gpu.stream()?,
        ))
    };
    let things: Vec<_> = (0..COUNT).map(make).collect::<Result<_>>()?;
    let (together, successes) = (Barrier::new(2), AtomicUsize::new(0));
    in_parallel(2, |_| {
        together.wait();
        for (ptr, stream) in &things {
            let results = [gpu.free(*ptr), check(slot!(stream_destroy(stream.raw())))];
            successes.fetch_add(results.iter().flatten().count(), Relaxed);
        }
        Ok(())
    })?;
    assert_eq!(successes.into_inner(), 2 * COUNT);
    Ok(())
}

/// Runs `test` while another thread makes `call` over and over.
fn while_repeating(call: impl Fn() -> Result + Sync, test: impl FnOnce() -> Outcome) -> Outcome {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let repeater = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                call()?;
            }
            Ok(())
        });
        let outcome = crate::harness::judge(test);
        is_over.store(true, Relaxed);
        outcome.and(repeater.join().expect("the call does not panic"))
    })
}

/// Rule 13: memory on its way back to the driver is not missing.
#[apply(case!)]
fn an_allocation_that_fits_succeeds_while_another_thread_trims() -> Outcome {
    let (gpu, size) = (limited_gpus(1)?, LIMIT - 2 * MIB);
    gpu.need_allocation(size)?;
    let allocate = || {
        for round in 0..by_effort(10, 30, 1000) {
            step!("round {round}");
            let block = gpu.alloc(VKF_MEMORY_DEVICE, size)?;
            gpu.set(&block, 1, 4 * MIB)?;
            block.free()?;
            // The next allocation starts just as the other thread takes the block from the cache.
            while gpu.stats()?.bytes_reserved >= size as u64 {
                // Unlike a yield, waking interrupts that thread also on a shared core.
                std::thread::sleep(Duration::from_micros(1));
            }
        }
        Ok(())
    };
    while_repeating(|| gpu.trim(0), allocate)
}

/// Rule 13: the query may be first to notice that a pending free is complete.
#[apply(case!)]
fn an_allocation_that_fits_succeeds_while_another_thread_asks_for_free_memory() -> Outcome {
    let gpu = limited_gpus(1)?;
    gpu.need_allocation(LIMIT - 2 * MIB)?;
    let (stream, mut rng) = (gpu.stream()?, Rng::new(1));
    // Each round asks the driver for memory, which a real one is slow to give.
    let usual = match (gpu.has(VKF_DEVICE_SOFTWARE), gpu.device.is_copied_by_cpu()) {
        (true, true) => 5000,
        (true, false) => 1500,
        (false, _) => 300,
    };
    let allocate = || {
        for round in 0..by_effort(300, usual, 20_000) {
            step!("round {round}");
            let block = gpu.alloc(
                VKF_MEMORY_DEVICE,
                [LIMIT - 2 * MIB, LIMIT * 5 / 8][round % 2],
            )?;
            stream.set(&block, 1, rng.between(2 * KIB, 100 * KIB))?;
            block.free()?;
        }
        Ok(())
    };
    while_repeating(|| gpu.mem_info(0).map(drop), allocate)
}
