//! What surrounds every call: the fork and exit checks, the panic guard, and the last error.

use std::cell::UnsafeCell;
use std::ffi::c_char;
use std::sync::Once;

use vkferry_abi::*;

use super::exit;
use crate::error::{Error, Result, contain, failure};
use crate::log::log;
use crate::os::process;

const MAX_MESSAGE: usize = 1024;

thread_local! {
    /// It has no destructor, so it works in a thread's last moments and in static destructors.
    static LAST_ERROR: UnsafeCell<[u8; MAX_MESSAGE]> = const { UnsafeCell::new([0; MAX_MESSAGE]) };
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|buffer| buffer.get().cast_const().cast())
}

/// A message that is too long loses its middle, which is where the caller's own text tends to be.
fn remember(message: &str) {
    const GAP: &str = " ... ";
    const HALF: usize = (MAX_MESSAGE - GAP.len()) / 2 - 1;
    let boundary = |from| {
        (from..message.len())
            .find(|&at| message.is_char_boundary(at))
            .unwrap_or(from)
    };
    let parts = match message.len() {
        ..MAX_MESSAGE => [message, "", ""],
        length => [
            &message[..boundary(HALF - 3)],
            GAP,
            &message[boundary(length - HALF)..],
        ],
    };
    LAST_ERROR.with(|buffer| {
        // SAFETY: the buffer is this thread's, and no other reference to it exists.
        let buffer = unsafe { &mut *buffer.get() };
        let bytes = parts.iter().flat_map(|part| part.bytes()).chain([0]);
        buffer
            .iter_mut()
            .zip(bytes)
            .for_each(|(place, byte)| *place = byte);
    });
}

#[cold]
fn report(error: &Error) -> VkfStatus {
    remember(error.message());
    log!(Debug, "a call failed: {error}");
    error.status()
}

/// It neither allocates nor locks, since a thread that the child lacks may have been doing so.
#[cold]
fn report_fork() -> VkfStatus {
    remember(
        "this process was forked from one that had used Vulkan; use vkferry only after exec, or fork before the first call",
    );
    VKF_ERROR_FORKED
}

#[inline]
fn run(body: impl FnOnce() -> Result<bool>) -> VkfStatus {
    static SILENCED: Once = Once::new();
    // The library has a copy of the Rust runtime of its own, so this is not the host's hook. The
    // `checked` build, which aborts at a panic, keeps the default one so that it prints the cause.
    if cfg!(panic = "unwind") {
        SILENCED.call_once(|| std::panic::set_hook(Box::new(|panic| log!(Error, "{panic}"))));
    }
    match contain(body) {
        Ok(true) => VKF_OK,
        Ok(false) => VKF_NOT_READY,
        Err(error) => report(&error),
    }
}

/// For a call that gives VKF_NOT_READY if `body` gives false.
#[inline]
pub fn call_query(body: impl FnOnce() -> Result<bool>) -> VkfStatus {
    if process::is_forked() {
        report_fork()
    } else if exit::has_begun() {
        report(&failure!(
            VKF_ERROR_DEVICE_LOST,
            "the process is exiting, and the driver may be gone"
        ))
    } else {
        run(body)
    }
}

#[inline]
pub fn call(body: impl FnOnce() -> Result<()>) -> VkfStatus {
    call_query(|| body().map(|()| true))
}

/// For a call that only releases something, which the exit of the process does as well.
#[inline]
pub fn call_release(body: impl FnOnce() -> Result<()>) -> VkfStatus {
    if exit::has_begun() && !process::is_forked() {
        VKF_OK
    } else {
        call(body)
    }
}

/// For a call that needs no driver, and so works during exit.
pub fn call_any_time(body: impl FnOnce() -> Result<()>) -> VkfStatus {
    if process::is_forked() {
        report_fork()
    } else {
        run(|| body().map(|()| true))
    }
}
