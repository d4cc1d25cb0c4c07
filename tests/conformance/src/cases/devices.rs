//! Contexts of several devices: one physical device, listed three times.

use crate::support::kernels::{Affine, STENCIL};
use crate::support::*;

#[apply(case!)]
fn any_stream_copies_between_any_two_devices() -> Outcome {
    let gpu = gpus(3)?;
    let sizes = threshold_sizes();
    let room = sizes.last().expect("there are sizes") + 64;
    let (dst, src) = (
        gpu.region_on(1, Device, room)?,
        gpu.region_on(2, Device, room)?,
    );
    assert_eq!([gpu.query(&dst)?.device, gpu.query(&src)?.device], [1, 2]);
    let streams = gpu.mirrored_on_each::<3>()?;
    for (index, size) in sizes.into_iter().enumerate() {
        let stream = &streams[(index + index / 3) % 3];
        step!("{size} bytes on a stream of device {}", stream.device()?);
        stream.copy(dst.at(size % 16), src.at(index), size)?;
        stream.check_part(dst.at(0), size + 64)?;
    }
    Ok(())
}

#[apply(case!)]
fn a_stream_keeps_its_order_over_the_memory_of_all_devices() -> Outcome {
    let gpu = gpus(3)?;
    let layout = [
        (0, Device),
        (1, Device),
        (2, Device),
        (1, Host),
        (2, Upload),
        (1, Managed),
        (0, Registered),
        (0, File),
    ];
    let make = |(device, kind)| gpu.region_on(device, kind, 3 * MIB);
    let regions: Vec<_> = layout.into_iter().map(make).collect::<Outcome<_>>()?;
    for seed in 0..by_effort(1, 6, 60) {
        step!("seed {seed}");
        let stream = gpu.mirrored_on(seed % 3)?;
        let gate = Gate::hold(&stream)?;
        stream.random_work(&Vec::from_iter(&regions), &mut Rng::new(seed as u64), 200)?;
        gate.release();
        stream.check(&regions)?;
    }
    Ok(())
}

/// Rule 23.
#[apply(case!)]
fn kernels_on_every_device_reach_pinned_memory_but_not_each_others() -> Outcome {
    let gpu = gpus(3)?;
    let streams = gpu.mirrored_on_each::<3>()?;
    for region in gpu.regions([Host, Registered, Device], 4096)? {
        for (stream, device) in streams.iter().zip(0..) {
            step!("{:?} from device {device}", region.kind);
            if gpu.is_pinned(&region)? || gpu.query(&region)?.device == device {
                stream.stir(&region, 4096, 1)?;
            } else if region.kind == Device {
                invalid!(stream.stir(&region, 4096, 1), "device");
                invalid!(gpu.device_address(device, &region, 4096), "device");
            }
            stream.check([&region])?;
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_device_gets_a_replica_at_its_first_use_and_readers_share() -> Outcome {
    let gpu = gpus(3)?;
    gpu.need_replicas()?;
    gpu.trim(0)?;
    let (managed, streams) = (gpu.region(Managed, MIB)?, gpu.mirrored_on_each::<3>()?);
    let stats = || {
        (0..3)
            .map(|device| gpu.device_stats(device))
            .collect::<Result<Vec<_>>>()
    };
    let before = stats()?;
    assert!(before.iter().all(|device| device.bytes_reserved == 0));
    gpu.migrates(MIB, || streams[1].stir(&managed, MIB, 1))?;
    assert!(
        stats()?
            .iter()
            .map(|device| device.bytes_reserved > 0)
            .eq([false, true, false])
    );

    // Any stream may prefetch to any device, and device to device counts once.
    gpu.migrates(1000, || streams[0].prefetch(&managed, 1000, 2))?;
    let residency = gpu.residency(&managed, 1000)?;
    assert_eq!((residency.on_host, residency.devices), (0, 0b110));
    let moved = stats()?.into_iter().zip(before).map(|(now, then)| {
        (
            now.bytes_migrated_in - then.bytes_migrated_in,
            now.bytes_migrated_out - then.bytes_migrated_out,
        )
    });
    assert_eq!(
        moved.collect::<Vec<_>>(),
        [(0, 0), (MIB as u64, 1000), (1000, 0)]
    );
    gpu.migrates(0, || streams[2].stir(&managed, 1000, 2))?;
    assert_eq!(gpu.residency(&managed, 1000)?.devices, 0b100);
    Ok(streams[0].check([&managed])?)
}

#[apply(case!)]
fn a_migration_prefers_the_host_to_another_device() -> Outcome {
    let gpu = gpus(3)?;
    gpu.need_replicas()?;
    let (managed, stream) = (gpu.region(Managed, MIB)?, gpu.mirrored()?);
    let sent = gpu.device_stats(0)?.bytes_migrated_out;
    gpu.migrates(2 * MIB, || {
        (0..2).try_for_each(|device| stream.prefetch(&managed, MIB, device))
    })?;
    assert_eq!(gpu.device_stats(0)?.bytes_migrated_out, sent);
    Ok(())
}

#[apply(case!)]
fn two_devices_that_write_disjoint_halves_move_nothing_and_neither_waits() -> Outcome {
    // The boundary is inside a page and a cache line.
    const HALF: usize = 10_004;
    let gpu = gpus(3)?;
    let (managed, [left, right]) = (gpu.region(Managed, 2 * HALF)?, gpu.mirrored_on_each()?);
    let round = |salt| {
        left.stir(&managed, HALF, salt)
            .and_then(|()| right.stir(managed.at(HALF), HALF, salt))
    };
    gpu.migrates(2 * HALF, || round(0))?;
    for (held, running) in [(&left, &right), (&right, &left)] {
        gpu.migrates(0, || {
            let _gate = Gate::hold(held)?;
            (1..=50).try_for_each(round)?;
            running.synchronize()
        })?;
    }
    Ok(left.check([&managed])?)
}

#[apply(case!)]
fn three_devices_each_set_a_bit_of_one_word_with_no_host_wait() -> Outcome {
    let gpu = gpus(3)?;
    let (word, streams) = (gpu.region(Managed, 4)?, gpu.mirrored_on_each::<3>()?);
    let gate = Gate::hold(&streams[0])?;
    streams[0].set(&word, 0, 4)?;
    for bit in 0..32 {
        streams[bit % 3].map(&word, &word, 4, Affine::or(1 << bit))?;
    }
    gate.release();
    assert_filled(&streams[2].read(&word, 4)?, 0xff);
    Ok(())
}

#[apply(case!)]
fn a_partial_overwrite_on_a_device_with_a_stale_copy_keeps_the_rest() -> Outcome {
    let gpu = gpus(3)?;
    let (managed, [first, second, third]) = (gpu.region(Managed, 8000)?, gpu.mirrored_on_each()?);
    first.stir(&managed, 8000, 1)?;
    second.stir(&managed, 8000, 2)?;
    gpu.migrates(0, || first.fill(managed.at(1000), 2000, 3))?;
    gpu.migrates(8000, || third.stir(&managed, 8000, 4))?;
    Ok(first.check([&managed])?)
}

/// The first and last row never change.
const ROWS: usize = 62;
const ROW: usize = 100 * 4;

fn smooth_on_the_cpu(image: &[u8]) -> Vec<u8> {
    let (old, row) = (spirv_words(image), ROW / 4);
    let mut new = old.clone();
    for (index, word) in new.iter_mut().enumerate().take(old.len() - row).skip(row) {
        let weighted = [(index - row, 1), (index, 3), (index + row, 5)]
            .map(|(at, weight)| old[at].wrapping_mul(weight));
        *word = weighted.into_iter().fold(0, u32::wrapping_add);
    }
    bytes_of(&new).to_vec()
}

#[apply(case!)]
fn a_stencil_gives_the_same_bytes_on_any_number_of_devices_and_moves_only_halos() -> Outcome {
    let gpu = gpus(3)?;
    let (kernel, streams) = (gpu.kernel(STENCIL)?, gpu.mirrored_on_each::<3>()?);
    for devices in 1..=3 {
        let images = gpu.regions([Managed; 2], ROWS * ROW)?;
        streams[0].copy(&images[1], &images[0], ROWS * ROW)?;
        let band = (ROWS - 2) / devices * ROW;
        let smooth = |step: usize| {
            let (dst, src) = (&images[(step + 1) % 2], &images[step % 2]);
            dst.at(0)
                .expect(&smooth_on_the_cpu(&src.at(0).expected(src.size)));
            let args = [0, 0, 0, 0, band / 4, ROW / 4].map(|word| word as u32);
            streams[..devices]
                .iter()
                .zip((0..).step_by(band))
                .try_for_each(|(stream, start)| {
                    let ranges = [
                        range(dst.at(start + ROW), band, VKF_ACCESS_OVERWRITE, 0),
                        range(src.at(start), band + 2 * ROW, VKF_ACCESS_READ, 8),
                    ];
                    stream.launch(
                        &kernel,
                        [args[4].div_ceil(64), 1, 1],
                        bytes_of(&args),
                        &ranges,
                    )
                })
        };
        step!("{devices} devices");
        (0..2).try_for_each(smooth)?;
        let steps = by_effort(10, 100, 1000);
        gpu.migrates(steps * (devices - 1) * 2 * ROW, || {
            (2..2 + steps).try_for_each(smooth)
        })?;
        streams[0].check(&images)?;
    }
    Ok(())
}

#[apply(case!)]
fn the_memory_limit_holds_for_each_device_apart() -> Outcome {
    let gpu = limited_gpus(3)?;
    gpu.need_allocation(LIMIT)?;
    let fill = |device| gpu.alloc_on(device, VKF_MEMORY_DEVICE, LIMIT - 2 * MIB);
    let _blocks = [fill(0)?, fill(1)?, fill(2)?];
    refused!(fill(1), VKF_ERROR_OUT_OF_MEMORY, LIMIT - 2 * MIB);
    Ok(())
}
