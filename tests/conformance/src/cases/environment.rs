//! The VKFERRY_* variables, which each new context reads.

use crate::support::os::Variable;
use crate::support::*;

#[apply(isolated!)]
fn a_device_is_named_by_index_part_of_its_name_or_uuid() -> Outcome {
    let last = device_properties(device_count()? - 1)?;
    let part: String = last.name().chars().skip(1).collect();
    // The extension is looked for once the device is chosen, and no VkDevice has to be made.
    let names = [c"VK_EXT_no_such_thing".as_ptr()];
    let desc = sized!(VkfContextDesc {
        extension_count: 1,
        extensions: names.as_ptr()
    });
    for value in [
        format!(" {} ", last.index),
        part.to_uppercase(),
        last.uuid(),
        format!("GPU-{}", &last.uuid()[..18]),
    ] {
        step!("VKFERRY_DEVICE={value}");
        let _device = Variable::set("VKFERRY_DEVICE", &value);
        refused!(
            Context::from_desc(&desc),
            VKF_ERROR_UNSUPPORTED,
            last.name()
        );
    }
    for value in ["777777", "no such card"] {
        let _device = Variable::set("VKFERRY_DEVICE", value);
        refused!(
            Context::new(),
            VKF_ERROR_NO_DEVICE,
            "VKFERRY_DEVICE",
            value,
            last.name()
        );
    }
    step!("a list in the descriptor, against the variable");
    let _device = Variable::set("VKFERRY_DEVICE", "no such card");
    Ok(Context::builder()
        .devices(&[last.index])
        .build()?
        .destroy()?)
}

const WORDS: [(&str, u32); 5] = [
    ("unified", VKF_DEVICE_UNIFIED),
    ("host_import", VKF_DEVICE_HOST_IMPORT),
    ("mapped_device", VKF_DEVICE_MAPPED),
    ("sparse", VKF_DEVICE_SPARSE),
    ("gather", VKF_DEVICE_GATHER),
];

#[apply(isolated!)]
fn each_word_disables_its_feature_whatever_the_case_and_spaces() -> Outcome {
    let _none = Variable::set("VKFERRY_DISABLE", "");
    let earlier = Gpu::fresh()?;
    let (index, offered) = (earlier.device.index, earlier.device.flags);
    assert_eq!(earlier.device.disabled_flags, 0);
    for (word, flag) in WORDS {
        let _one = Variable::set("VKFERRY_DISABLE", word);
        let device = device_properties(index)?;
        assert_eq!(
            (device.flags, device.disabled_flags),
            (offered & !flag, offered & flag),
            "{word}"
        );
    }
    let _all = Variable::set(
        "VKFERRY_DISABLE",
        " Unified ,HOST_IMPORT, mapped_device,sparse , gather,",
    );
    let all = WORDS.iter().fold(0, |all, (_, flag)| all | flag);
    let gpu = Gpu::fresh()?;
    assert_eq!(
        (gpu.device.flags, gpu.device.disabled_flags),
        (offered & !all, offered & all)
    );
    assert_eq!(earlier.properties(0)?.flags, offered);

    let (regions, stream) = (gpu.regions(Kind::ALL, 3 * MIB)?, gpu.mirrored()?);
    assert!(!gpu.is_pinned(&regions[Registered as usize])?);
    stream.random_work(&regions.each_ref(), &mut Rng::new(1), 200)?;
    for route in [VKF_ROUTE_MAPPED, VKF_ROUTE_GATHER, VKF_ROUTE_SHADER] {
        assert_eq!(
            gpu.route_stats(route)?.operations,
            0,
            "{:?}",
            route_name(route)
        );
    }
    Ok(stream.check(&regions)?)
}

#[apply(isolated!)]
fn a_bad_value_is_an_error_that_names_it_and_the_choices() -> Outcome {
    for (name, value, choices) in [
        (
            "VKFERRY_DISABLE",
            "gahter",
            WORDS.map(|(word, _)| word).as_slice(),
        ),
        ("VKFERRY_LOG", "loud", &["error", "warn", "info", "debug"]),
        ("VKFERRY_SYNC", "maybe", &[]),
        ("VKFERRY_THREADS", "-3", &[]),
        ("VKFERRY_TRACE", "/nonexistent/trace.json", &[]),
    ] {
        let _bad = Variable::set(name, value);
        let values: Vec<_> = [name, value]
            .iter()
            .chain(choices)
            .map(|text| text.to_string())
            .collect();
        assert_refused(Context::new(), VKF_ERROR_INVALID_ARGUMENT, &values);
    }
    let _empty = [
        "VKFERRY_LOG",
        "VKFERRY_SYNC",
        "VKFERRY_THREADS",
        "VKFERRY_TRACE",
    ]
    .map(|name| Variable::set(name, ""));
    Ok(Context::new()?.destroy()?)
}

#[apply(isolated!)]
fn with_sync_each_operation_finishes_in_its_call_unless_a_callback_is_in_the_way() -> Outcome {
    let _sync = Variable::set("VKFERRY_SYNC", "1");
    let gpu = Gpu::fresh()?;
    let regions = gpu.regions(Kind::KNOWN, 3 * MIB)?;
    let (stream, follower, mut rng) = (gpu.mirrored()?, gpu.mirrored()?, Rng::new(1));
    for count in 0..100 {
        stream.random_work(&regions.each_ref(), &mut rng, 1)?;
        assert!(stream.query()?, "operation {count} is pending");
    }
    let gate = Gate::hold(&stream)?;
    stream.random_work(&regions.each_ref(), &mut rng, 20)?;
    follower.wait_event(&mark(&gpu, &stream)?)?;
    follower.random_work(&regions.each_ref(), &mut rng, 20)?;
    gate.release();
    Ok(follower.check(&regions)?)
}

/// Gives the log something to say at each level.
#[apply(program!)]
fn careless_user() -> Outcome {
    let gpu = Gpu::fresh()?;
    invalid!(gpu.stream_on(77, 0));
    gpu.alloc_raw(0, VKF_MEMORY_DEVICE, 777, 0, 0)?;
    Ok(gpu.destroy()?)
}

#[apply(slow!)]
fn the_log_goes_to_stderr_only_when_asked_and_as_far_as_its_level() -> Outcome {
    let log = |variables: &[(&str, &str)]| {
        let printed = run_child("environment::careless_user", variables)?;
        assert_eq!(printed.stdout, "");
        let ours = printed
            .stderr
            .lines()
            .filter(|line| mentions(line, "vkferry"));
        Outcome::Ok(ours.collect::<Vec<_>>().join("\n"))
    };
    assert_eq!(log(&[])?, "");
    let warnings = log(&[("VKFERRY_LOG", "warning")])?;
    assert!(
        mentions(&warnings, "777") && !mentions(&warnings, "77"),
        "{warnings}"
    );
    let all = log(&[("VKFERRY_LOG", " DEBUG ")])?;
    assert!(
        mentions(&all, "77") && all.contains(&default_device()?.name()),
        "{all}"
    );
    Ok(())
}

/// How many copy workers a context has after a large pageable copy. The watchdog fails the test if
/// they stay fewer than `least`.
fn copy_workers(builder: &ContextBuilder, least: usize) -> Outcome<usize> {
    let gpu = Gpu::build(builder)?;
    let ([host, pageable], stream) = (gpu.regions([Host, Pageable], 32 * MIB)?, gpu.mirrored()?);
    stream.copy(&host, &pageable, 32 * MIB)?;
    stream.check([&host])?;
    loop {
        // A thread gets its name only once it runs.
        match os::threads_named(&["vkferry-copy"])?.len() {
            count if count >= least => return Ok(count),
            _ => std::thread::yield_now(),
        }
    }
}

#[apply(isolated!)]
fn copy_threads_are_capped_by_the_variable_and_the_descriptor() -> Outcome {
    let _one = Variable::set("VKFERRY_THREADS", "1");
    // The calling thread counts as one.
    assert_eq!(copy_workers(&Context::builder(), 0)?, 0);
    assert_eq!(copy_workers(&Context::builder().max_copy_threads(4), 3)?, 3);
    Ok(())
}
