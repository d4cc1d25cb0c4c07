//! Exit while the device is lost or stalled.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use vkferry_client::*;

use crate::faults;
use crate::support::*;

/// The scheduler's thread finds the loss in the middle of a pass, under its lock.
pub fn the_log_callback_may_exit_at_a_loss() -> Result<()> {
    unsafe extern "C" fn exit(_: *mut c_void, _: u32, _: *const c_char) {
        std::process::exit(0);
    }
    let context = Context::new()?;
    let (stream, memory) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, MIB)?);
    // SAFETY: the callback needs no data.
    let status =
        unsafe { (load()?.log_set_callback)(Some(exit), std::ptr::null_mut(), VKF_LOG_ERROR) };
    ensure!(status == VKF_OK, "the callback was refused");
    faults::command("fail loss_at_submit 1 once");
    stream.set(&memory, 1, MIB)?;
    loop {
        std::thread::park();
    }
}

pub fn an_import_in_use_outlasts_an_unregistration_at_exit() -> Result<()> {
    static REGISTRATION: Mutex<Option<Registration>> = Mutex::new(None);
    extern "C" fn unregister() {
        let before = faults::counter("live", "VkDeviceMemory");
        let registration = REGISTRATION.lock().ok().and_then(|mut kept| kept.take());
        assert!(registration.is_some_and(|registration| registration.unregister().is_ok()));
        assert!(before > 0 && faults::counter("live", "VkDeviceMemory") == before);
    }
    let (context, pages) = (Context::new()?, Mapping::anonymous(MIB)?);
    let (stream, memory) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, MIB)?);
    let registration = context.register(&pages, MIB, VKF_REGISTER_REQUIRE_PINNED)?;
    faults::command("stall");
    stream.copy(&memory, &pages, MIB)?;
    REGISTRATION
        .lock()
        .expect("nothing has panicked")
        .replace(registration);
    // SAFETY: the handler is a function of this program.
    ensure!(unsafe { libc::atexit(unregister) } == 0, "atexit failed");
    std::process::exit(0)
}
