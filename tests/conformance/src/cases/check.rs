//! `VKFERRY_CHECK`.

use crate::support::kernels::Affine;
use crate::support::os::Variable;
use crate::support::*;

const SIZE: usize = 64 * KIB;

fn checked_gpu() -> Result<Gpu> {
    let _check = Variable::set("VKFERRY_CHECK", "1");
    Gpu::fresh()
}

#[track_caller]
fn assert_nan(at: At, size: usize) {
    let bytes = Ptr::from(at).read(size);
    assert!(
        bytes
            .as_chunks()
            .0
            .iter()
            .all(|&bytes| f32::from_ne_bytes(bytes).is_nan())
    );
    assert!(
        bytes
            .as_chunks()
            .0
            .iter()
            .all(|&bytes| f64::from_ne_bytes(bytes).is_nan())
    );
}

#[apply(isolated!)]
fn bytes_that_were_not_acquired_read_as_nan() -> Outcome {
    let gpu = checked_gpu()?;
    let ([managed, host], stream) = (gpu.regions([Managed, Host], SIZE)?, gpu.mirrored()?);
    stream.stir(managed.at(KIB), KIB, 1)?;
    stream.set(managed.at(3 * KIB), 2, KIB)?;
    stream.copy(managed.at(5 * KIB), &host, KIB)?;
    stream.map(&host, &managed, SIZE, Affine::COPY)?;
    stream.check([&host])?;
    for start in [0, 2, 4].map(|index| index * KIB) {
        managed.check_in_place(start, KIB);
        assert_nan(managed.at(start + KIB), KIB);
    }
    stream.check_part(managed.at(KIB), 16)?;
    assert_nan(managed.at(KIB + 16), KIB - 16);
    stream.prefetch(&managed, SIZE, VKF_LOCATION_HOST)?;
    stream.synchronize()?;
    managed.check_in_place(0, SIZE);
    Ok(())
}

#[apply(isolated!)]
fn a_write_without_the_right_is_reported_once_by_the_next_use_with_its_range() -> Outcome {
    type Use = fn(&Mirrored, &Region) -> Result;
    let earlier_uses: [Use; 3] = [
        |stream, managed| stream.stir(managed, SIZE, 1),
        |stream, managed| stream.prefetch(managed, SIZE, 0),
        |stream, managed| {
            stream
                .set(managed, 1, SIZE)
                .and_then(|()| stream.check([managed]))
        },
    ];
    let next_uses: [Use; 4] = [
        |stream, managed| stream.stir(managed, SIZE, 2),
        |stream, managed| stream.read(managed, SIZE).map(drop),
        |stream, managed| stream.prefetch(managed, SIZE, 0),
        |stream, managed| stream.acquire_host(managed, SIZE, VKF_ACCESS_READ_WRITE),
    ];
    let (gpu, log) = (checked_gpu()?, Log::collect(VKF_LOG_ERROR)?);
    let stream = gpu.mirrored()?;
    for (earlier, next) in (0..3).flat_map(|earlier| (0..4).map(move |next| (earlier, next))) {
        step!("uses {earlier} and {next}");
        let managed = gpu.region(Managed, SIZE)?;
        earlier_uses[earlier](&stream, &managed)?;
        stream.synchronize()?;
        let at = managed.ptr + 5000;
        at.write(&at.read(4321).iter().map(|byte| !byte).collect::<Vec<_>>());
        invalid!(
            next_uses[next](&stream, &managed),
            "VKFERRY_CHECK",
            hex(at),
            4321,
            5000
        );
        assert!(mentions(&log.take_text(), &hex(at)));
        next_uses[next](&stream, &managed)?;
        stream.check([&managed])?;
    }
    assert_eq!(log.take_text(), "");
    Ok(())
}

#[apply(isolated!)]
fn a_write_before_the_stream_has_reached_the_acquisition_is_reported_too() -> Outcome {
    let gpu = checked_gpu()?;
    let (managed, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    stream.stir(&managed, SIZE, 1)?;
    stream.synchronize()?;
    let gate = Gate::hold(&stream)?;
    stream.acquire_host(&managed, SIZE, VKF_ACCESS_READ_WRITE)?;
    (managed.ptr + 8).fill(0, 24);
    gate.release();
    stream.synchronize()?;
    invalid!(stream.stir(&managed, SIZE, 2), hex(managed.at(8)), 24);
    Ok(stream.check([&managed])?)
}

#[apply(isolated!)]
fn arithmetic_on_poison_is_a_write() -> Outcome {
    let gpu = checked_gpu()?;
    let (managed, stream) = (gpu.region(Managed, SIZE)?, gpu.mirrored()?);
    stream.set(managed.at(3), 1, SIZE - 3)?;
    stream.synchronize()?;
    let (at, two) = (managed.ptr + 8, std::hint::black_box(2_u8));
    let single = f32::from_ne_bytes(at.read(4).try_into().unwrap()) * f32::from(two);
    let double = f64::from_ne_bytes(at.read(8).try_into().unwrap()) * f64::from(two);
    for product in [&single.to_ne_bytes()[..], &double.to_ne_bytes()] {
        at.write(product);
        invalid!(stream.stir(&managed, SIZE, 1), "VKFERRY_CHECK");
    }
    Ok(stream.check([&managed])?)
}

#[apply(isolated!)]
fn a_write_straight_after_a_use_is_reported_and_a_callbacks_before_it_is_not() -> Outcome {
    let gpu = checked_gpu()?;
    let [raced, kept] = gpu.regions([Managed; 2], SIZE)?;
    let (stream, other) = (gpu.mirrored()?, gpu.mirrored()?);
    stream.prefetch(&raced, SIZE, 0)?;
    raced.ptr.write(&[!raced.at(0).expected(1)[0]]);
    stream.synchronize()?;
    invalid!(stream.stir(&raced, SIZE, 1), hex(raced.ptr));

    let (gate, ptr) = (Gate::hold(&stream)?, kept.ptr);
    stream.callback(move |_| ptr.fill(7, 16))?;
    kept.at(0).expect(&[7; 16]);
    stream.stir(&kept, SIZE, 1)?;
    other.stir(&kept, SIZE, 2)?;
    gate.release();
    Ok(other.check([&raced, &kept])?)
}

#[apply(isolated!)]
fn a_finding_refuses_a_whole_batch_and_a_free_logs_it() -> Outcome {
    let (gpu, log) = (checked_gpu()?, Log::collect(VKF_LOG_ERROR)?);
    let ([first, second], stream) = (gpu.regions([Host; 2], SIZE)?, gpu.mirrored()?);
    let managed = gpu.alloc(VKF_MEMORY_MANAGED, SIZE)?;
    gpu.set(&managed, 1, SIZE)?;
    managed.at(8).fill(0, 8);
    let rows = [
        copy_row(&first, &second, SIZE),
        copy_row(&second, &managed, SIZE),
    ];
    invalid!(stream.copy_batch(&rows), "VKFERRY_CHECK");
    stream.check([&first, &second])?;

    let at = managed.at(4096);
    at.fill(0, 8);
    managed.free()?;
    assert!(mentions(&log.take_text(), &hex(at)));
    Ok(())
}

#[apply(isolated!)]
fn an_eviction_shows_the_host_nothing() -> Outcome {
    let _check = Variable::set("VKFERRY_CHECK", "1");
    let gpu = Gpu::build(&Context::builder().memory_limit(SIZE as u64))?;
    let (managed, stream) = (gpu.region(Managed, 4 * SIZE)?, gpu.mirrored()?);
    (0..8).try_for_each(|index| stream.stir(managed.at(index * SIZE / 2), SIZE / 2, 1))?;
    gpu.synchronize()?;
    assert_nan(managed.at(0), managed.size);
    Ok(stream.check([&managed])?)
}

#[apply(case!)]
fn programs_that_keep_the_rules_get_the_same_results_and_no_report() -> Outcome {
    for name in [
        "model::random_uses_match_the_model_and_move_its_minimum",
        "model::random_uses_of_arrays_larger_than_a_device_match_the_model",
        "managed::a_callback_may_touch_what_its_stream_has_acquired",
    ] {
        let printed = run_child(name, &[("VKFERRY_CHECK", "1")])?;
        assert!(
            !printed.stderr.contains("VKFERRY_CHECK"),
            "{}",
            printed.stderr
        );
    }
    Ok(())
}
