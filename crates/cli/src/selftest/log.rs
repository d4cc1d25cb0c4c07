//! The library's log during the self-test: its warnings are kept, and a report gets every line.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use vkferry_client::{self as client, VKF_LOG_DEBUG, VKF_LOG_WARNING};

struct Log {
    warnings: Vec<String>,
    report: Option<File>,
}

fn log() -> MutexGuard<'static, Log> {
    static LOG: Mutex<Log> = Mutex::new(Log {
        warnings: Vec::new(),
        report: None,
    });
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C" fn take_line(_user: *mut c_void, level: u32, message: *const c_char) {
    // SAFETY: the message is a C string for the length of the call.
    let message: String = unsafe { CStr::from_ptr(message) }.to_string_lossy().into();
    let mut log = log();
    if let Some(report) = &mut log.report {
        // The self-test's own next line meets the same error, and can return it.
        report
            .write_all(format!("  log: {message}\n").as_bytes())
            .ok();
    }
    if level <= VKF_LOG_WARNING && !log.warnings.contains(&message) {
        log.warnings.push(message);
    }
}

/// Loads the library, and takes its log from now on.
pub fn listen(report: Option<File>) -> client::Result {
    log().report = report;
    let api = client::load()?;
    // SAFETY: the callback needs no user data, and does not call the library.
    client::check(unsafe {
        (api.log_set_callback)(Some(take_line), ptr::null_mut(), VKF_LOG_DEBUG)
    })
}

/// The warnings and errors so far, each once.
pub fn warnings() -> Vec<String> {
    log().warnings.clone()
}
