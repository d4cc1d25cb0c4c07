//! A batch is that many copies in order, or none of them.

use crate::support::*;

/// A row of a batch, which is done to the expected bytes at once.
fn row(dst: At, src: At, size: usize) -> VkfCopy {
    dst.expect_copy(src, size);
    copy_row(dst, src, size)
}

#[apply(case!)]
fn a_batch_of_all_kinds_and_sizes_has_the_effect_of_its_copies_in_order() -> Outcome {
    let gpu = gpu()?;
    let (regions, stream) = (gpu.regions(Kind::ALL, ROUTE_ROOM)?, gpu.mirrored()?);
    for seed in 0..by_effort(1, 4, 40) {
        step!("seed {seed}");
        let mut rng = Rng::new(seed);
        let random_row = |index: usize| {
            let size = if index % 50 == 7 {
                rng.pick(&ROUTE_SIZES)
            } else {
                rng.below(3000)
            };
            let (dst, step) = (rng.below(7), rng.between(1, 6));
            let [dst, src] =
                [dst, (dst + step) % 7].map(|kind| regions[kind].at(rng.below(8 * KIB)));
            row(dst, src, size)
        };
        stream.copy_batch(&(0..300).map(random_row).collect::<Vec<_>>())?;
        stream.check(&regions)?;
    }
    Ok(())
}

#[apply(case!)]
fn a_batch_is_read_at_the_call_and_its_rows_may_depend_on_each_other() -> Outcome {
    let gpu = gpu()?;
    let (chain, stream) = (gpu.region(Device, 1000 * 24)?, gpu.mirrored()?);
    let link = |index: usize| row(chain.at(index * 24), chain.at(index * 24 - 24), 21);
    let mut rows: Vec<_> = (1..1000).map(link).collect();
    let gate = Gate::hold(&stream)?;
    stream.copy_batch(&rows)?;
    rows.fill(VkfCopy::default());
    gate.release();
    Ok(stream.check([&chain])?)
}

#[apply(case!)]
fn one_bad_row_refuses_the_batch_and_is_named() -> Outcome {
    let gpu = gpu()?;
    let regions = gpu.regions([Device, Managed, Pageable, Host], 4096)?;
    let [device, managed, _, host] = &regions;
    let stream = gpu.mirrored()?;
    let bad_rows = [
        (copy_row(device.at(4090), host, 16), VKF_ERROR_OUT_OF_RANGE),
        (copy_row(host, managed.at(4090), 16), VKF_ERROR_OUT_OF_RANGE),
        (
            copy_row(device.at(1), device, 16),
            VKF_ERROR_INVALID_ARGUMENT,
        ),
        (copy_row(Ptr::NULL, host, 16), VKF_ERROR_INVALID_ARGUMENT),
    ];
    for (bad, status) in bad_rows {
        for position in [0, 137, 199] {
            step!("{bad:?} as row {position}");
            let good = |index: usize| copy_row(regions[index % 3].at(index * 16), host, 16);
            let mut rows: Vec<_> = (0..200).map(good).collect();
            rows[position] = bad;
            refused!(stream.copy_batch(&rows), status, position);
        }
    }
    assert_eq!(gpu.residency(managed, 4096)?.on_host, 1);
    Ok(stream.check(&regions)?)
}
