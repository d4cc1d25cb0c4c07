//! Calls that need no context: names, the log, and device enumeration.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use vkferry_abi::*;

use super::guard::{self, call};
use super::pointers::{Out, OutStruct};
use super::{exit, properties};
use crate::context::devices;
use crate::error::status_name;
use crate::log;
use crate::os::python::CallbackOrigin;
use crate::transfer::route::Route;

/// The calling thread's last failure, as a sentence with the cause and the values; "" if there was
/// none. The text lasts until that thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_last_error() -> *const c_char {
    guard::last_error()
}

/// The library's release, such as "0.1.0". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The name of a status, such as "VKF_ERROR_OUT_OF_RANGE", or "unknown status". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_status_name(status: VkfStatus) -> *const c_char {
    status_name(status).as_ptr()
}

/// The name of a VKF_ROUTE_* value, such as "gather". Routes count up from 0, and the first value
/// past them gives NULL. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_route_name(route: u32) -> *const c_char {
    Route::from_abi(route).map_or(std::ptr::null(), |route| route.name().as_ptr())
}

/// Sends the process's log lines of `level` (VKF_LOG_*) and graver to `callback`; NULL stops that.
/// It waits for running calls of the previous callback. VKFERRY_LOG is independent of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_log_set_callback(
    callback: VkfLogCallback,
    user: *mut c_void,
    level: u32,
) -> VkfStatus {
    guard::call_any_time(|| {
        let sink = callback.map(|callback| {
            // SAFETY: only the promise not to unwind is dropped, which `pthread_exit` would break.
            let callback: unsafe extern "C-unwind" fn(*mut c_void, u32, *const c_char) =
                unsafe { std::mem::transmute(callback) };
            let (user, origin) = (user as usize, CallbackOrigin::of(callback as usize));
            let sink: log::Sink = Arc::new(move |level, line| {
                if !origin.is_gone() {
                    // SAFETY: the caller keeps the callback and its data usable until it is
                    // replaced.
                    unsafe { callback(user as *mut c_void, level as u32, line.as_ptr()) }
                }
            });
            log::Level::from_abi(level).map(|level| (level, sink))
        });
        log::set_sink(sink.transpose()?);
        exit::await_log_callbacks(false);
        Ok(())
    })
}

/// Counts the usable devices, which are numbered best first. The first call loads Vulkan.
/// VKF_ERROR_NO_DEVICE, with what to install, if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_device_count(out: *mut u32) -> VkfStatus {
    call(|| {
        // SAFETY: the caller passes NULL or a place for the result.
        let out = unsafe { Out::new(out, "out") }?;
        out.put(devices::count()? as u32)
    })
}

/// Describes the device with this index, as VKFERRY_DISABLE and a scheduler's masks now leave it.
/// It needs no context. VKF_ERROR_NO_DEVICE for an index past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_device_properties(
    index: u32,
    out: *mut VkfDeviceProperties,
) -> VkfStatus {
    call(|| {
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        let out = unsafe { OutStruct::new(out) }?;
        let (adapter, disabled, masks) = devices::describe(index)?;
        out.put(properties::to_abi(adapter, disabled, &masks))
    })
}
