//! What holds for every function: handles, outputs, struct sizes, flags and messages.

use crate::support::slots::{Args, Handle, Objects, Output, SLOTS, Scratch, Slot};
use crate::support::*;

/// The call must be refused, and must leave its output alone.
#[track_caller]
fn assert_refuses(slot: &Slot, mut args: Args, status: VkfStatus, values: &[String]) {
    let size = match slot.output {
        Output::Sized(size) => size,
        _ => 0,
    };
    let mut out = Scratch::new(size);
    args.out = out.ptr();
    assert_refused(slot.call(&args), status, values);
    assert_eq!(out.word(0) as usize, size);
    out.assert_untouched_from(4);
}

/// Tries every handle of every slot with each value that `bad` gives for it.
fn assert_handles_refused(good: Args, bad: impl Fn(Handle) -> Vec<Ptr>) {
    for slot in SLOTS {
        for handle in slot.handles() {
            for value in bad(handle) {
                step!("{} with {value:?} as its {handle:?}", slot.name);
                let mut args = good;
                args.handles[handle as usize] = value;
                assert_refuses(slot, args, VKF_ERROR_INVALID_HANDLE, &[]);
            }
        }
    }
}

#[apply(case!)]
fn null_and_made_up_handles_are_refused() -> Outcome {
    let gpu = gpu()?;
    let objects = Objects::new(&gpu)?;
    let no_access = Mapping::anonymous(os::page_size())?;
    os::protect(&no_access, 0, no_access.size(), libc::PROT_NONE)?;
    let bad = [Ptr::NULL, Ptr(1), Ptr(usize::MAX), no_access.ptr()];
    assert_handles_refused(objects.args, |_| bad.into());
    Ok(())
}

#[apply(case!)]
fn handles_of_another_type_are_refused() -> Outcome {
    let gpu = gpu()?;
    let objects = Objects::new(&gpu)?;
    let all = objects.args.handles;
    assert_handles_refused(objects.args, |handle| {
        let others = all
            .into_iter()
            .filter(|&other| other != all[handle as usize]);
        others.collect()
    });
    Ok(())
}

#[apply(case!)]
fn handles_die_with_their_context() -> Outcome {
    let doomed = Gpu::fresh()?;
    let dead = Objects::new(&doomed)?;
    doomed.destroy()?;
    let gpu = gpu()?;
    let live = Objects::new(&gpu)?;
    assert_handles_refused(live.args, |handle| vec![dead.args.handles[handle as usize]]);
    Ok(())
}

#[apply(case!)]
fn a_destroyed_handle_stays_dead_when_new_objects_are_made() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.stream()?.raw().into();
    let event = gpu.event()?.raw().into();
    let kernel = gpu.kernel(kernels::AFFINE)?.raw().into();
    let _successor = gpu.kernel(kernels::AFFINE)?;
    let live = Objects::new(&gpu)?;
    assert_handles_refused(live.args, |handle| match handle {
        Handle::Context => vec![],
        Handle::Stream => vec![stream],
        Handle::Event | Handle::OtherEvent => vec![event],
        Handle::Kernel => vec![kernel],
    });
    Ok(())
}

#[apply(case!)]
fn handles_of_two_contexts_do_not_mix() -> Outcome {
    let (gpu, other) = (gpu()?, gpu()?);
    let (own, foreign) = (Objects::new(&gpu)?, Objects::new(&other)?);
    for slot in SLOTS {
        if let Some(second) = slot.handles().nth(1) {
            step!("{}", slot.name);
            let mut args = own.args;
            args.handles[second as usize] = foreign.args.handles[second as usize];
            assert_refuses(slot, args, VKF_ERROR_INVALID_ARGUMENT, &[]);
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_device_that_is_not_in_the_context_is_refused_with_its_number() -> Outcome {
    let gpu = gpu()?;
    let objects = Objects::new(&gpu)?;
    for slot in SLOTS.iter().filter(|slot| slot.takes("device")) {
        for device in [1, 77, -2, i32::MAX, i32::MIN] {
            step!("{} on device {device}", slot.name);
            let mut args = objects.args;
            args.device = device;
            assert_refuses(
                slot,
                args,
                VKF_ERROR_INVALID_ARGUMENT,
                &[device.to_string()],
            );
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_null_output_is_refused_and_nothing_is_made() -> Outcome {
    let gpu = gpu()?;
    let objects = Objects::new(&gpu)?;
    let in_use = gpu.stats()?.bytes_in_use;
    for slot in SLOTS {
        step!("{}", slot.name);
        match slot.output {
            Output::Nothing => {}
            Output::Optional => slot.call(&objects.args)?,
            Output::Value | Output::Sized(_) => invalid!(slot.call(&objects.args)),
        }
    }
    let mut ptr = null_mut();
    invalid!(check(slot!(mem_alloc_pitched(
        gpu.raw(),
        0,
        VKF_MEMORY_DEVICE,
        4,
        4,
        0,
        &mut ptr,
        null_mut()
    ))));
    assert!(ptr.is_null());
    assert_eq!(gpu.stats()?.bytes_in_use, in_use);
    Ok(())
}

#[apply(case!)]
fn an_output_struct_is_written_only_as_far_as_its_size() -> Outcome {
    let gpu = gpu()?;
    let objects = Objects::new(&gpu)?;
    for slot in SLOTS {
        let Output::Sized(full) = slot.output else {
            continue;
        };
        let exports = slot.name == "mem_export";
        if exports && !gpu.has(VKF_DEVICE_EXPORT) {
            continue;
        }
        let mut smallest = None;
        for size in (0..=full + 64).step_by(4) {
            step!("{} with a struct_size of {size}", slot.name);
            let (mut out, mut args) = (Scratch::new(size), objects.args);
            args.out = out.ptr();
            let result = slot.call(&args);
            if result.is_err() && size < full && smallest.is_none() {
                invalid!(result, size);
                out.assert_untouched_from(4);
                continue;
            }
            result?;
            assert!(
                *smallest.get_or_insert(size) >= 24,
                "no struct is that small"
            );
            assert_eq!(out.word(0) as usize, size.min(full), "the size written");
            out.assert_untouched_from(size.min(full));
            if exports {
                os::close(out.word(1) as i32)?;
            }
        }
    }
    Ok(())
}

/// Passes a descriptor as callers with older and newer headers would.
fn check_descriptor<T: Copy>(
    good: T,
    shortest: usize,
    call: impl Fn(*const T) -> Result,
) -> Outcome {
    let (full, page) = (size_of::<T>(), os::page_size());
    let guarded = Mapping::anonymous(2 * page)?;
    os::protect(&guarded, page, page, libc::PROT_NONE)?;
    // It ends where the page does, so that reading past its size would crash.
    let pass = |size: usize, tail: u8| {
        step!(
            "{} with a struct_size of {size}",
            std::any::type_name::<T>()
        );
        let mut bytes = Ptr::of(&[good]).read(full);
        bytes.resize(size.max(8), 0);
        bytes[..4].copy_from_slice(bytes_of(&[size as u32]));
        *bytes.last_mut().expect("it has 8 bytes") |= tail;
        let place = guarded.at(page - bytes.len());
        place.write(&bytes);
        call(place.raw().cast())
    };
    for size in [0, 8, shortest - 8] {
        invalid!(pass(size, 0), size);
    }
    pass(shortest, 0)?;
    invalid!(pass(full + 64, 1));
    Ok(pass(full + 64, 0)?)
}

#[apply(case!)]
fn a_descriptor_may_be_as_short_as_its_first_version_or_longer_with_zeros() -> Outcome {
    let gpu = gpu()?;
    let (objects, stream) = (Objects::new(&gpu)?, gpu.stream()?);
    let (args, stream) = (objects.args, stream.raw());
    check_descriptor(args.copy_3d(), 80, |desc| {
        check(slot!(mem_copy_3d_async(stream, desc)))
    })?;
    check_descriptor(args.set_3d(), 72, |desc| {
        check(slot!(mem_set_3d_async(stream, desc)))
    })?;
    check_descriptor(args.kernel_desc(), 32, |desc| {
        kernels::try_descriptor(&gpu, desc)
    })?;
    check_descriptor(sized!(VkfContextDesc), 32, |desc| {
        let mut context = null_mut();
        check(slot!(context_create(desc, &mut context)))?;
        check(slot!(context_destroy(context)))
    })
}

#[apply(case!)]
fn missing_descriptors_arrays_and_functions_are_refused() -> Outcome {
    let gpu = gpu()?;
    let (stream, memory) = (gpu.stream()?, gpu.alloc(VKF_MEMORY_DEVICE, 16)?);
    let (stream, kernel, dst) = (stream.raw(), gpu.affine()?.raw(), memory.ptr().raw());
    invalid!(kernels::try_descriptor(&gpu, null()));
    invalid!(check(slot!(mem_copy_3d_async(stream, null()))));
    invalid!(check(slot!(mem_set_3d_async(stream, null()))));
    invalid!(check(slot!(mem_copy_batch_async(stream, null(), 1))));
    invalid!(check(slot!(mem_set_pattern_async(
        stream,
        dst,
        null(),
        4,
        16
    ))));
    invalid!(check(slot!(stream_callback(stream, None, null_mut()))));
    invalid!(check(slot!(stream_set_name(stream, null()))));
    invalid!(check(slot!(native_record_buffers(
        stream,
        None,
        null_mut(),
        null(),
        0
    ))));
    invalid!(check(slot!(native_record(
        stream,
        None,
        null_mut(),
        null(),
        0
    ))));
    invalid!(check(slot!(kernel_launch(
        stream,
        kernel,
        1,
        1,
        1,
        null(),
        32,
        null(),
        0
    ))));
    invalid!(check(slot!(kernel_launch(
        stream,
        kernel,
        1,
        1,
        1,
        null(),
        0,
        null(),
        1
    ))));
    invalid!(Context::from_desc(&sized!(VkfContextDesc {
        device_count: 1
    })));
    invalid!(Context::from_desc(&sized!(VkfContextDesc {
        extension_count: 1
    })));
    invalid!(Context::from_desc(&sized!(VkfContextDesc {
        feature_count: 1
    })));
    Ok(())
}

#[apply(case!)]
fn unknown_flags_and_nonzero_reserved_fields_are_refused() -> Outcome {
    let gpu = gpu()?;
    let (objects, stream) = (Objects::new(&gpu)?, gpu.stream()?);
    let bytes = [0u8; 16];
    for flags in [4, 1 << 31] {
        step!("flags {flags:#x}");
        invalid!(Context::builder().flags(u64::from(flags) << 32).build());
        invalid!(Context::builder().flags(flags.into()).build());
        invalid!(gpu.stream_on(0, flags));
        invalid!(gpu.event_with(flags));
        invalid!(gpu.alloc_raw(0, VKF_MEMORY_DEVICE, 16, 0, flags));
        invalid!(gpu.alloc_pitched(0, VKF_MEMORY_DEVICE, 16, 2, flags));
        invalid!(stream.alloc_with(VKF_MEMORY_DEVICE, 16, 0, flags));
        invalid!(gpu.register(Ptr::of(&bytes), 16, flags));
        let desc = VkfKernelDesc {
            flags: flags.into(),
            ..objects.args.kernel_desc()
        };
        invalid!(kernels::try_descriptor(&gpu, &desc));
    }
    step!("reserved fields");
    invalid!(Context::from_desc(&sized!(VkfContextDesc { reserved: 1 })));
    invalid!(stream.copy_3d(&VkfCopy3D {
        reserved: 1,
        ..objects.args.copy_3d()
    }));
    let desc = VkfKernelDesc {
        reserved: 1,
        ..objects.args.kernel_desc()
    };
    invalid!(kernels::try_descriptor(&gpu, &desc));
    Ok(())
}

#[apply(case!)]
fn unknown_enumerations_are_refused_with_the_value() -> Outcome {
    let gpu = gpu()?;
    let (stream, managed) = (gpu.stream()?, gpu.alloc(VKF_MEMORY_MANAGED, 16)?);
    for value in [0, 77, u32::MAX] {
        step!("the value {value}");
        invalid!(gpu.alloc(value, 16), value);
        invalid!(stream.alloc(value, 16), value);
        invalid!(stream.acquire_host(&managed, 16, value), value);
        let ranges = [range(&managed, 16, value, VKF_NO_ARG)];
        invalid!(stream.launch(gpu.affine()?, [1; 3], &[], &ranges), value);
    }
    invalid!(gpu.alloc(VKF_MEMORY_REGISTERED, 16));
    invalid!(gpu.route_stats(77), 77);
    Ok(())
}

#[apply(case!)]
fn the_last_error_belongs_to_its_thread_and_outlasts_successes() -> Outcome {
    let gpu = gpu()?;
    invalid!(gpu.stream_on(77, 0), 77);
    let own = last_error();
    in_parallel(2, |index| {
        assert_eq!(last_error(), "");
        invalid!(gpu.stream_on(88 + index as i32, 0), 88 + index);
        Ok(())
    })?;
    gpu.synchronize()?;
    assert_eq!(last_error(), own);
    Ok(())
}
