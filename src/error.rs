//! A failure: a status for programs and a sentence for people.

use std::ffi::CStr;
use std::fmt;

use vkferry_abi::*;

/// The result of nearly every fallible function of the library.
pub type Result<T> = std::result::Result<T, Error>;

/// A `VkfStatus` and the sentence for `vkf_last_error`. It is boxed, so that the results of hot
/// calls stay small.
#[derive(Clone, Debug)]
pub struct Error(Box<(VkfStatus, String)>);

impl Error {
    #[cold]
    pub fn new(status: VkfStatus, message: fmt::Arguments) -> Self {
        Self(Box::new((status, message.to_string())))
    }

    pub fn status(&self) -> VkfStatus {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.status() == VKF_ERROR_OUT_OF_MEMORY
    }

    /// Says which part of a call failed.
    pub fn about(self, part: impl fmt::Display) -> Self {
        Self::new(self.status(), format_args!("{part}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

macro_rules! failure {
    ($status:ident, $($text:tt)+) => {
        $crate::error::Error::new(vkferry_abi::$status, format_args!($($text)+))
    };
}
macro_rules! invalid {
    ($($text:tt)+) => { $crate::error::failure!(VKF_ERROR_INVALID_ARGUMENT, $($text)+) };
}
macro_rules! unsupported {
    ($($text:tt)+) => { $crate::error::failure!(VKF_ERROR_UNSUPPORTED, $($text)+) };
}
macro_rules! out_of_memory {
    ($($text:tt)+) => { $crate::error::failure!(VKF_ERROR_OUT_OF_MEMORY, $($text)+) };
}
macro_rules! no_device {
    ($($text:tt)+) => { $crate::error::failure!(VKF_ERROR_NO_DEVICE, $($text)+) };
}
pub(crate) use {failure, invalid, no_device, out_of_memory, unsupported};

pub fn status_name(status: VkfStatus) -> &'static CStr {
    match status {
        VKF_OK => c"VKF_OK",
        VKF_NOT_READY => c"VKF_NOT_READY",
        VKF_ERROR_INVALID_ARGUMENT => c"VKF_ERROR_INVALID_ARGUMENT",
        VKF_ERROR_INVALID_HANDLE => c"VKF_ERROR_INVALID_HANDLE",
        VKF_ERROR_OUT_OF_RANGE => c"VKF_ERROR_OUT_OF_RANGE",
        VKF_ERROR_OUT_OF_MEMORY => c"VKF_ERROR_OUT_OF_MEMORY",
        VKF_ERROR_NO_DEVICE => c"VKF_ERROR_NO_DEVICE",
        VKF_ERROR_UNSUPPORTED => c"VKF_ERROR_UNSUPPORTED",
        VKF_ERROR_DEVICE_LOST => c"VKF_ERROR_DEVICE_LOST",
        VKF_ERROR_FORKED => c"VKF_ERROR_FORKED",
        VKF_ERROR_INTERNAL => c"VKF_ERROR_INTERNAL",
        VKF_ERROR_WOULD_BLOCK => c"VKF_ERROR_WOULD_BLOCK",
        _ => c"unknown status",
    }
}

/// Runs `body`, and turns a panic in it, or unwinding with an `Error`, into an error.
#[inline]
pub fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        if let Some(error) = panic.downcast_ref::<Error>() {
            return Err(error.clone());
        }
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(failure!(
            VKF_ERROR_INTERNAL,
            "a fault in vkferry, please report it: {}",
            text.unwrap_or("unknown cause")
        ))
    })
}
