//! Rule 25: loading, unloading, exit and fork; and a machine without Vulkan.

use std::sync::Mutex;
use std::sync::mpsc::channel;

use crate::support::slots::{Objects, SLOTS, Scratch};
use crate::support::*;

#[apply(isolated!)]
fn loading_the_library_touches_no_driver() -> Outcome {
    assert!(!version()?.is_empty() && last_error().is_empty());
    assert!(!os::is_mapped("libvulkan")?);
    device_count()?;
    assert!(os::is_mapped("libvulkan")?);
    Ok(())
}

#[apply(program!)]
fn without_vulkan() -> Outcome {
    // A second try gets the same answer.
    for _ in 0..2 {
        refused!(device_count(), VKF_ERROR_NO_DEVICE, "install");
        refused!(device_properties(0), VKF_ERROR_NO_DEVICE, "install");
        refused!(Context::new(), VKF_ERROR_NO_DEVICE, "install");
    }
    eprintln!("{}", last_error());
    Ok(())
}

#[apply(case!)]
fn with_no_loader_the_error_says_what_to_install() -> Outcome {
    // The dynamic linker finds this empty file first, and gives up.
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("libvulkan.so.1"), "")?;
    let path = folder.path().to_string_lossy();
    let message = run_child("process::without_vulkan", &[("LD_LIBRARY_PATH", &path)])?.stderr;
    assert!(mentions(&message, "loader"), "{message}");
    Ok(())
}

#[apply(case!)]
fn with_no_driver_the_error_says_what_to_install() -> Outcome {
    let nowhere = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, "/nonexistent.json"));
    let message = run_child("process::without_vulkan", &nowhere)?.stderr;
    assert!(mentions(&message, "driver"), "{message}");
    Ok(())
}

#[apply(isolated!)]
fn a_thread_that_used_the_library_may_end_after_dlclose() -> Outcome {
    // The client's own handle would keep the library open, so this test has none.
    let path = std::env::var("VKFERRY_LIBRARY")?;
    let (library, table) = open(path.as_ref())?;
    let ((used, has_used), (closed, is_closed)) = (channel(), channel());
    let worker = std::thread::spawn(move || {
        let (mut context, mut stream) = (null_mut(), null_mut());
        // SAFETY: the outputs are live, and the library stays mapped.
        let statuses = unsafe {
            [
                (table.context_create)(null(), &mut context),
                (table.stream_create)(context, 0, 0, &mut stream),
                (table.stream_synchronize)(stream),
                (table.context_destroy)(context),
                (table.stream_synchronize)(stream),
            ]
        };
        used.send(statuses).ok();
        is_closed.recv()
    });
    assert_eq!(
        has_used.recv()?,
        [VKF_OK, VKF_OK, VKF_OK, VKF_OK, VKF_ERROR_INVALID_HANDLE]
    );
    library.close()?;
    closed.send(())?;
    worker.join().expect("the worker ends")?;
    assert!(std::ptr::eq(open(path.as_ref())?.1, table));
    assert!(device_count()? > 0);
    Ok(())
}

/// Exits while one stream is held and others are at work on every route.
#[apply(isolated!)]
fn exit_with_live_contexts_and_pending_work_is_clean() -> Outcome {
    let gpu = gpus(2)?;
    let regions = gpu.regions(Kind::KNOWN, 3 * MIB)?;
    let (held, busy) = (gpu.mirrored()?, gpu.mirrored_on(1)?);
    let gate = Gate::hold(&held)?;
    held.stir(&regions[0], 4096, 1)?;
    gate.wait_until_reached();
    let started = Gate::hold(&busy)?;
    busy.random_work(&regions.each_ref(), &mut Rng::new(1), 500)?;
    started.release();
    std::process::exit(0)
}

#[apply(isolated!)]
fn registration_and_large_pageable_copies_work_after_the_main_thread_has_ended() -> Outcome {
    let gpu = Gpu::fresh()?;
    os::after_main_thread(move || {
        let kinds = [Registered, Pageable, Device];
        let ([registered, pageable, device], stream) =
            (gpu.regions(kinds, 8 * MIB)?, gpu.mirrored()?);
        stream.copy(device.at(1), &pageable, 7 * MIB)?;
        stream.copy(&device, &registered, MIB)?;
        stream.copy(&pageable, &device, 8 * MIB)?;
        Ok(stream.check([&pageable])?)
    })
}

struct Statics(Stream, Event, Kernel, Buffer, Registration, Context);

static STATICS: Mutex<Option<Statics>> = Mutex::new(None);

extern "C" fn destroy_statics() {
    let destroy = || {
        let Statics(stream, event, kernel, buffer, registration, context) =
            STATICS.lock()?.take().expect("they were made");
        if let Err(error) = stream.synchronize() {
            assert_eq!(error.status, VKF_ERROR_DEVICE_LOST, "{error}");
        }
        stream.destroy()?;
        event.destroy()?;
        kernel.destroy()?;
        buffer.free()?;
        registration.unregister()?;
        Outcome::Ok(context.destroy()?)
    };
    // Thread-local values are gone by now, so this cannot go through the harness.
    if let Err(Stop::Failed(cause)) = destroy() {
        eprintln!("{cause}");
        std::process::abort();
    }
}

fn destroy_at_exit() {
    // SAFETY: the handler is a function of this program.
    assert_eq!(unsafe { libc::atexit(destroy_statics) }, 0);
}

fn make_statics() -> Outcome {
    let context = Context::new()?;
    let (stream, buffer) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, MIB)?);
    let registration = context.register(Ptr::of_mut(vec![0u8; MIB].leak()), MIB, 0)?;
    stream.copy(&buffer, &registration, MIB)?;
    let (event, kernel) = (mark(&context, &stream)?, context.kernel(kernels::AFFINE)?);
    *STATICS.lock()? = Some(Statics(
        stream,
        event,
        kernel,
        buffer,
        registration,
        context,
    ));
    Ok(())
}

/// Its destructor runs after the exit handlers of the library and the driver.
#[apply(isolated!)]
fn a_static_older_than_the_library_may_destroy_everything() -> Outcome {
    destroy_at_exit();
    make_statics()
}

#[apply(isolated!)]
fn a_static_younger_than_the_library_may_destroy_everything() -> Outcome {
    make_statics()?;
    destroy_at_exit();
    Ok(())
}

#[apply(isolated!)]
fn a_forked_child_is_refused_at_once_and_the_parent_is_unharmed() -> Outcome {
    let gpu = Gpu::fresh()?;
    let ([registered, device], stream) =
        (gpu.regions([Registered, Device], 2 * MIB)?, gpu.mirrored()?);
    let (objects, gate) = (Objects::new(&gpu)?, Gate::hold(&stream)?);
    os::in_fork(|| {
        registered.check_in_place(0, 2 * MIB);
        registered.scribble(0, 2 * MIB);
        // The log's callback involves no driver.
        for slot in SLOTS.iter().filter(|slot| slot.name != "log_set_callback") {
            step!("{}", slot.name);
            let (mut out, mut args) = (Scratch::new(1024), objects.args);
            args.out = out.ptr();
            refused!(slot.call(&args), VKF_ERROR_FORKED, "fork");
            out.assert_untouched_from(4);
        }
        Ok(())
    })?;
    registered.check_in_place(0, 2 * MIB);
    // After a fork, a write may give the parent new pages, which the device must see.
    registered.scribble(0, MIB);
    stream.copy(&device, &registered, 2 * MIB)?;
    stream.copy(registered.at(MIB), device.at(1), MIB)?;
    gate.release();
    Ok(stream.check([&device, &registered])?)
}

#[apply(isolated!)]
fn a_child_forked_before_vulkan_was_touched_can_use_it() -> Outcome {
    load()?;
    Ok(os::in_fork(|| {
        let gpu = Gpu::fresh()?;
        Ok(gpu.mirrored()?.check([&gpu.region(Device, 100)?])?)
    })?)
}
