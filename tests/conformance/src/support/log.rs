//! Collecting the library's log.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;

use super::*;

type Lines = Mutex<Vec<(u32, String)>>;

/// The log's callback until it is dropped. There is one in a process, so the test must be isolated.
pub struct Log(Box<Lines>);

unsafe extern "C" fn collect(user: *mut c_void, level: u32, message: *const c_char) {
    // SAFETY: `user` is the box, which outlives the callback, and the line is valid during the call.
    let (lines, message) = unsafe { (&*user.cast::<Lines>(), CStr::from_ptr(message)) };
    let line = (level, message.to_string_lossy().into());
    lines.lock().unwrap().push(line);
}

impl Log {
    pub fn collect(level: u32) -> Result<Self> {
        assert!(crate::harness::is_alone());
        let lines = Box::<Lines>::default();
        let user = std::ptr::from_ref(&*lines).cast_mut().cast();
        check(slot!(log_set_callback(Some(collect), user, level)))?;
        Ok(Self(lines))
    }

    /// The lines since the last call, each with its level.
    pub fn take(&self) -> Vec<(u32, String)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// The lines since the last call, as one text.
    pub fn take_text(&self) -> String {
        self.take()
            .into_iter()
            .map(|(_, line)| line + "\n")
            .collect()
    }

    pub fn stop(&self) -> Result {
        check(slot!(log_set_callback(None, null_mut(), 0)))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.stop().ok();
    }
}
