//! Statuses as results.

use std::ffi::{CStr, CString, c_char};
use std::fmt;

use vkferry_abi::{VKF_ERROR_INVALID_ARGUMENT, VKF_OK, VkfStatus};

use crate::api;

/// A negative status, with the library's sentence about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub status: VkfStatus,
    pub message: String,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a negative status into an error. Call it on the thread that got the status.
#[inline]
pub fn check(status: VkfStatus) -> Result {
    if status < 0 {
        Err(failure(status))
    } else {
        Ok(())
    }
}

/// As [`check`], for a query: false means `VKF_NOT_READY`.
#[inline]
pub(crate) fn ready(status: VkfStatus) -> Result<bool> {
    check(status).map(|()| status == VKF_OK)
}

#[cold]
fn failure(status: VkfStatus) -> Error {
    Error {
        status,
        message: last_error(),
    }
}

/// The calling thread's last failure.
pub fn last_error() -> String {
    // SAFETY: the C string lasts until this thread's next failure.
    unsafe { text((api().last_error)()) }
}

/// A status's name, such as "VKF_ERROR_OUT_OF_RANGE".
pub fn status_name(status: VkfStatus) -> String {
    // SAFETY: the slot takes any value and gives a static C string.
    unsafe { text((api().status_name)(status)) }
}

/// # Safety
/// `pointer` is a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

pub(crate) fn c_string(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Error {
        status: VKF_ERROR_INVALID_ARGUMENT,
        message: format!("the name {name:?} holds a zero byte"),
    })
}

/// Calls a slot that gives a status.
macro_rules! call {
    ($api:expr, $slot:ident($($argument:expr),*)) => {
        // SAFETY: the library checks handles, descriptors and outputs are live Rust values, and a
        // `Ptr` is trusted as the crate's documentation says.
        unsafe { ($api.$slot)($($argument),*) }
    };
}

/// Calls a slot whose last argument is an output, which starts as `$initial`.
macro_rules! fetch {
    ($api:expr, $slot:ident($($argument:expr),*), $initial:expr) => {{
        let mut out = $initial;
        $crate::check($crate::error::call!($api, $slot($($argument,)* &mut out))).map(|()| out)
    }};
}

pub(crate) use {call, fetch};

/// A struct of the ABI with its `struct_size` set, the given fields, and zero elsewhere.
#[macro_export]
macro_rules! sized {
    ($name:ident $({ $($field:ident $(: $value:expr)?),* $(,)? })?) => {{
        #[allow(clippy::needless_update)] // A caller may name every field.
        let value = $crate::$name {
            struct_size: ::std::mem::size_of::<$crate::$name>() as u32,
            $($($field $(: $value)?,)*)?
            ..::std::default::Default::default()
        };
        value
    }};
}
