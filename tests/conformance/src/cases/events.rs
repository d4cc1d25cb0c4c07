//! Rule 9, and elapsed time.

use std::time::{Duration, Instant};

use crate::support::*;

#[apply(case!)]
fn an_event_that_was_never_recorded_is_complete() -> Outcome {
    let gpu = gpu()?;
    let (event, stream, held) = (gpu.event()?, gpu.stream()?, gpu.stream()?);
    assert!(event.query()? && event.wait_for(Duration::ZERO)?);
    event.wait()?;
    stream.wait_event(&event)?;
    // A later record is not what that wait stands for.
    let _gate = Gate::hold(&held)?;
    event.record(&held)?;
    Ok(stream.synchronize()?)
}

#[apply(case!)]
fn an_event_stands_for_the_work_before_its_record_and_no_more() -> Outcome {
    let gpu = gpu()?;
    let ([host, device], stream) = (gpu.regions([Host, Device], ROUTE_ROOM)?, gpu.mirrored()?);
    let event = gpu.event()?;
    for size in ROUTE_SIZES {
        step!("{size} bytes");
        let before = Gate::hold(&stream)?;
        stream.copy(&host, device.at(size / 100), size)?;
        event.record(&stream)?;
        let _after = Gate::hold(&stream)?;
        assert!(!event.query()?);
        waits_for(before, || event.wait())?;
        host.check_in_place(0, size);
        assert!(event.query()? && !stream.query()?);
    }
    Ok(())
}

#[apply(case!)]
fn a_wait_binds_to_the_latest_record_at_the_call() -> Outcome {
    let gpu = gpu()?;
    let [first, second, early, late] = [gpu.stream()?, gpu.stream()?, gpu.stream()?, gpu.stream()?];
    let (first_gate, second_gate, event) =
        (Gate::hold(&first)?, Gate::hold(&second)?, gpu.event()?);
    event.record(&first)?;
    early.wait_event(&event)?;
    event.record(&second)?;
    late.wait_event(&event)?;
    waits_for(first_gate, || early.synchronize())?;
    assert!(!event.query()? && !late.query()?);
    event.record(&first)?;
    event.wait()?;
    Ok(waits_for(second_gate, || late.synchronize())?)
}

#[apply(case!)]
fn a_wait_that_times_out_can_be_retried() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream()?;
    let gate = Gate::hold(&stream)?;
    let event = mark(&gpu, &stream)?;
    for timeout in [0, 1, 2_000_000].map(Duration::from_nanos) {
        let start = Instant::now();
        assert!(!event.wait_for(timeout)?);
        assert!(start.elapsed() >= timeout);
    }
    // The longest timeout that is not "no limit" must not overflow a deadline.
    assert!(waits_for(gate, || event.wait_for(Duration::from_nanos(u64::MAX - 1)))?);
    Ok(())
}

#[apply(case!)]
fn every_waiter_wakes() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream()?;
    let gate = Gate::hold(&stream)?;
    let event = mark(&gpu, &stream)?;
    let wait = |index| {
        match index % 3 {
            0 => event.wait()?,
            1 => stream.synchronize()?,
            _ => gpu.synchronize()?,
        }
        assert!(event.query()?);
        Ok(())
    };
    waits_for(gate, || Ok(in_parallel(9, wait)))?
}

/// The streams pass data round a ring by one event, with no host wait.
fn relay(gpu: &Gpu, devices: [i32; 3]) -> Outcome {
    let streams = devices.map(|device| gpu.mirrored_on(device));
    let streams = streams.into_iter().collect::<Result<Vec<_>>>()?;
    let event = gpu.event()?;
    for size in ROUTE_SIZES {
        step!("{size} bytes");
        let regions = devices.map(|device| gpu.region_on(device, Device, size));
        let regions = regions.into_iter().collect::<Outcome<Vec<_>>>()?;
        let host = gpu.region(Host, size)?;
        let gate = Gate::hold(&streams[0])?;
        for leg in 0..by_effort(3, 9, 60) {
            let (stream, own) = (&streams[leg % 3], &regions[leg % 3]);
            stream.wait_event(&event)?;
            stream.copy(own, &host, size)?;
            stream.stir(own, size, leg as u32)?;
            stream.copy(&host, own, size)?;
            event.record(stream)?;
        }
        waits_for(gate, || event.wait())?;
        host.check_in_place(0, size);
    }
    Ok(())
}

#[apply(case!)]
fn an_event_orders_the_streams_of_a_device() -> Outcome {
    relay(&*gpu()?, [0; 3])
}

#[apply(case!)]
fn an_event_orders_streams_across_devices() -> Outcome {
    relay(&*gpus(3)?, [0, 1, 2])
}

fn timing_events(gpu: &Gpu) -> Outcome<[Event; 2]> {
    need!(
        gpu.has(VKF_DEVICE_TIMESTAMPS),
        "the device has no timestamps"
    );
    Ok([
        gpu.event_with(VKF_EVENT_TIMING)?,
        gpu.event_with(VKF_EVENT_TIMING)?,
    ])
}

#[apply(case!)]
fn elapsed_time_lies_within_what_the_host_saw() -> Outcome {
    const PAUSE: Duration = Duration::from_millis(10);
    let gpu = gpu()?;
    let ([start, end], stream) = (timing_events(&gpu)?, gpu.stream()?);
    // The second round records the same events again.
    for _ in 0..2 {
        let clock = Instant::now();
        start.record(&stream)?;
        let gate = Gate::hold(&stream)?;
        end.record(&stream)?;
        start.wait()?;
        assert_eq!(end.elapsed_since(&start)?, None);
        // This is the interval to be measured, not a hope about order.
        std::thread::sleep(PAUSE);
        waits_for(gate, || end.wait())?;
        let bounds = PAUSE.as_nanos() * 9 / 10..clock.elapsed().as_nanos() * 11 / 10;
        let elapsed = end.elapsed_since(&start)?.expect("both are complete");
        assert!(
            bounds.contains(&(elapsed as u128)),
            "{elapsed} ns is not in {bounds:?}"
        );
        assert_eq!(start.elapsed_since(&end)?, Some(-elapsed));
        assert_eq!(end.elapsed_since(&end)?, Some(0));
    }
    Ok(())
}

#[apply(case!)]
fn elapsed_time_needs_two_timing_records_on_one_device() -> Outcome {
    let gpu = gpus(3)?;
    let ([start, end], [first, second]) = (timing_events(&gpu)?, gpu.mirrored_on_each()?);
    start.record(&first)?;
    let untimed = mark(&gpu, &first)?;
    gpu.synchronize()?;
    invalid!(untimed.elapsed_since(&start), "VKF_EVENT_TIMING");
    invalid!(start.elapsed_since(&untimed), "VKF_EVENT_TIMING");
    invalid!(end.elapsed_since(&start), "record");
    end.record(&second)?;
    end.wait()?;
    invalid!(end.elapsed_since(&start), "device");
    Ok(())
}
