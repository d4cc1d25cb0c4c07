//! `VkfContext`.

use vkferry_abi::*;

use super::exit;
use super::guard::{call, call_release};
use super::handles::{self, CONTEXTS};
use super::pointers::{self, Out, OutStruct, check_flags, check_reserved};
use super::properties;
use crate::context::{Context, ContextOptions};
use crate::error::{Result, invalid};
use crate::transfer::route::Route;
use crate::vulkan::RequestedFeatures;

const MAX_WANTED: u32 = 1024;

/// # Safety
/// The descriptor's pointers are NULL or point at what its counts say.
unsafe fn read_options(desc: &VkfContextDesc) -> Result<ContextOptions> {
    check_flags(
        desc.flags,
        VKF_CONTEXT_NO_SOFTWARE | VKF_CONTEXT_ALL_DEVICES | VKF_CONTEXT_PTX,
        "context",
    )?;
    check_reserved(desc.reserved, "VkfContextDesc")?;
    // SAFETY: by this function's contract.
    let (devices, extensions, features) = unsafe {
        (
            pointers::array(
                desc.devices,
                desc.device_count as usize,
                VKF_MAX_DEVICES,
                "devices",
            )?,
            pointers::array(
                desc.extensions,
                desc.extension_count as usize,
                MAX_WANTED,
                "extensions",
            )?,
            pointers::array(
                desc.features,
                desc.feature_count as usize,
                MAX_WANTED,
                "features",
            )?,
        )
    };
    let mut wanted = RequestedFeatures::default();
    wanted.ptx = desc.flags & VKF_CONTEXT_PTX != 0;
    for &name in extensions {
        // SAFETY: each name is NULL or a C string.
        let name =
            unsafe { pointers::text(name) }.ok_or_else(|| invalid!("an extension name is NULL"))?;
        wanted.extensions.push(name.to_owned());
    }
    for feature in features {
        // SAFETY: each entry points at a struct of its size.
        let bytes = unsafe {
            pointers::array(
                feature.data.cast::<u8>(),
                feature.size,
                4096,
                "feature bytes",
            )
        }?;
        wanted.add_features(bytes)?;
    }
    Ok(ContextOptions {
        devices: devices.to_vec(),
        memory_limit: (desc.memory_limit != 0).then_some(desc.memory_limit),
        allow_software: desc.flags & VKF_CONTEXT_NO_SOFTWARE == 0,
        takes_all_devices: desc.flags & VKF_CONTEXT_ALL_DEVICES != 0,
        copy_threads: (desc.max_copy_threads != 0).then_some(desc.max_copy_threads as usize),
        features: wanted,
    })
}

/// Makes a context; `desc` may be NULL. It reads the VKFERRY_* environment variables.
/// VKF_ERROR_NO_DEVICE if there is no loader, no driver or no such device;
/// VKF_ERROR_INVALID_ARGUMENT for a bad variable or a trace file that cannot be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_context_create(
    desc: *const VkfContextDesc,
    out: *mut *mut VkfContext,
) -> VkfStatus {
    call(|| {
        // SAFETY: the caller passes NULL or valid pointers, also inside the descriptor.
        let (out, options) = unsafe {
            let desc = if desc.is_null() {
                VkfContextDesc::default()
            } else {
                pointers::read_struct(desc)?
            };
            (Out::new(out, "out")?, read_options(&desc)?)
        };
        let context = Context::create(options)?;
        exit::watch();
        out.put(
            CONTEXTS
                .insert(context.clone())
                .inspect_err(|_| context.close())?,
        )
    })
}

/// Waits for the context's work, callbacks included, then releases all that it owns: its pointers
/// and handles become invalid. It logs what was still live, and also works on a lost context.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_context_destroy(context: *mut VkfContext) -> VkfStatus {
    call_release(|| {
        // Handles stay valid while the work drains, because callbacks may still use them.
        let draining = CONTEXTS.get(context)?;
        draining.drain()?;
        // Closing waits for the context's threads, and one may never return from the log callback.
        if draining.is_halted() || (exit::is_known() && !exit::await_log_callbacks(true)) {
            return Ok(());
        }
        drop(draining);
        let context = CONTEXTS.remove(context)?;
        context.close();
        handles::remove_children(&context);
        Ok(())
    })
}

/// Waits for all work enqueued so far on all the context's streams, non-blocking ones included.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_context_synchronize(context: *mut VkfContext) -> VkfStatus {
    call(|| CONTEXTS.get(context)?.synchronize(None))
}

/// Reads the context's counters. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_context_stats(
    context: *mut VkfContext,
    out: *mut VkfStats,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { OutStruct::new(out) }?.put(context.stats())
    })
}

/// Reads how much traffic took a route (VKF_ROUTE_*). It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_context_route_stats(
    context: *mut VkfContext,
    route: u32,
    out: *mut VkfRouteStats,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        let route =
            Route::from_abi(route).ok_or_else(|| invalid!("{route} is not a VKF_ROUTE_* value"))?;
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { OutStruct::new(out) }?.put(context.route_stats(route))
    })
}

/// Counts the context's devices. Calls that take a context name them by position, from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_context_device_count(
    context: *mut VkfContext,
    out: *mut u32,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        // SAFETY: the caller passes NULL or a place for the result.
        unsafe { Out::new(out, "out") }?.put(context.device_count() as u32)
    })
}

/// Describes one of the context's devices, with the routes that this context uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_context_device_properties(
    context: *mut VkfContext,
    device: i32,
    out: *mut VkfDeviceProperties,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        let device = context.device(device)?;
        let properties = properties::to_abi(device.adapter, device.disabled, &context.masks);
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { OutStruct::new(out) }?.put(properties)
    })
}

/// Reads the counters of one of the context's devices. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_context_device_stats(
    context: *mut VkfContext,
    device: i32,
    out: *mut VkfDeviceStats,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { OutStruct::new(out) }?.put(context.device_stats(device)?)
    })
}

/// Waits for all work enqueued so far on the streams of one of the context's devices.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_context_device_synchronize(
    context: *mut VkfContext,
    device: i32,
) -> VkfStatus {
    call(|| CONTEXTS.get(context)?.synchronize(Some(device)))
}

/// Makes the peaks in a device's VkfDeviceStats start again from the present levels. Unlike
/// vkf_mem_trim, it releases nothing. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_context_reset_peaks(context: *mut VkfContext, device: i32) -> VkfStatus {
    call(|| CONTEXTS.get(context)?.reset_peaks(device))
}

/// Makes a device's pools give cached memory back to the driver while they hold more than `bytes`:
/// now, and whenever the device, its context or one of its streams is synchronised. UINT64_MAX, the
/// default, keeps it all. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_context_set_release_threshold(
    context: *mut VkfContext,
    device: i32,
    bytes: u64,
) -> VkfStatus {
    call(|| CONTEXTS.get(context)?.set_release_threshold(device, bytes))
}
