//! VKFERRY_TRACE.

use serde_json::Value;

use crate::support::os::Variable;
use crate::support::*;

/// The events that `work` leaves in the trace of a context of its own.
fn traced(work: impl FnOnce(&Gpu) -> Outcome) -> Outcome<Vec<Value>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("a trace.json");
    let _trace = Variable::set("VKFERRY_TRACE", &path);
    let gpu = Gpu::fresh()?;
    work(&gpu)?;
    gpu.destroy()?;
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

#[track_caller]
fn find(events: &[Value], wanted: impl Fn(&Value) -> bool) -> &Value {
    let found = events.iter().find(|event| wanted(event));
    found.unwrap_or_else(|| panic!("no such event is in {}", Value::from(events)))
}

#[apply(isolated!)]
fn each_stream_has_a_track_with_its_operations_and_names_stay_text() -> Outcome {
    const NAMES: [&str; 2] = ["plain", "\"},\\ \n\t\u{1} größe"];
    const SIZES: [usize; 2] = [123_456, 2_345_678];
    let events = traced(|gpu| {
        let [device, host] = gpu.regions([Device, Host], 3 * MIB)?;
        for (name, size) in NAMES.into_iter().zip(SIZES) {
            let stream = gpu.mirrored()?;
            stream.set_name(name)?;
            stream.copy(&device, &host, size)?;
            let kernel = Kernel::builder(kernels::AFFINE)
                .name(&format!("kernel {name}"))
                .build(gpu)?;
            stream.launch(&kernel, [1; 3], &[], &[])?;
            stream.synchronize()?;
        }
        Ok(())
    })?;
    let tracks = NAMES.into_iter().zip(SIZES).map(|(name, size)| {
        let track = &find(&events, |event| {
            event["ph"] == "M" && event["args"]["name"] == name
        })["tid"];
        let copy = find(&events, |event| {
            event["ph"] == "X" && event["args"]["bytes"] == size
        });
        let launch = find(&events, |event| event["name"] == format!("kernel {name}"));
        assert_eq!([&copy["tid"], &launch["tid"]], [track; 2]);
        assert!(
            routes().any(|(_, route)| copy["args"]["route"] == route),
            "{copy}"
        );
        assert!(
            copy["dur"].as_f64() >= Some(0.0) && copy["ts"].is_number(),
            "{copy}"
        );
        assert!(copy["ts"].as_f64() <= launch["ts"].as_f64());
        track
    });
    let tracks: Vec<_> = tracks.collect();
    assert_ne!(tracks[0], tracks[1]);
    Ok(())
}

#[apply(isolated!)]
fn each_migration_is_traced_with_its_cause() -> Outcome {
    let _replicas = Variable::set("VKFERRY_DISABLE", "unified");
    let events = traced(|gpu| {
        let (managed, stream) = (gpu.region(Managed, MIB)?, gpu.mirrored()?);
        stream.prefetch(&managed, 1111, 0)?;
        stream.stir(managed.at(4096), 4444, 1)?;
        Ok(stream.acquire_host(managed.at(4096), 3333, VKF_ACCESS_READ)?)
    })?;
    for (bytes, cause) in [(1111, "prefetch"), (4444, "launch"), (3333, "acquire")] {
        let args = &find(&events, |event| event["args"]["bytes"] == bytes)["args"];
        assert!(mentions(&args["cause"].to_string(), cause), "{args}");
    }
    Ok(())
}

#[apply(isolated!)]
fn the_trace_of_a_context_that_did_nothing_is_still_json() -> Outcome {
    assert!(traced(|_| Ok(()))?.iter().all(|event| event["ph"] == "M"));
    Ok(())
}
