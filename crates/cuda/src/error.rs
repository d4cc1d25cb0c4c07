//! What surrounds every call, each thread's last error, and the checks that many calls share.

use std::cell::{Cell, RefCell};
use std::collections::TryReserveError;
use std::ffi::{CStr, c_char, c_uint};
use std::fmt::Arguments;
use std::io::{Cursor, Write};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use strum::{EnumMessage, VariantArray};

use crate::types::*;

pub type Result<T = ()> = std::result::Result<T, cudaError>;

/// Above the longest sentence of vkferry's.
const MAX_SENTENCE: usize = 1280;
const UNKNOWN_CODE: *const c_char = c"unrecognized error code".as_ptr();

// They have no destructors, so they work in a thread's last moments too.
thread_local! {
    static LAST_ERROR: Cell<cudaError> = const { Cell::new(cudaSuccess) };
    static SENTENCE: RefCell<[u8; MAX_SENTENCE]> = const { RefCell::new([0; MAX_SENTENCE]) };
}

/// Notes the sentence behind an error, and gives its code.
macro_rules! failure {
    ($code:expr, $($text:tt)*) => {
        $crate::error::explain($code, format_args!($($text)*))
    };
}

macro_rules! invalid {
    ($($text:tt)*) => {
        failure!($crate::types::cudaErrorInvalidValue, $($text)*)
    };
}

/// It allocates nothing, since the error may be a lack of memory.
#[cold]
pub fn explain(code: cudaError, sentence: Arguments) -> cudaError {
    SENTENCE.with_borrow_mut(|buffer| {
        let mut text = Cursor::new(&mut buffer[..MAX_SENTENCE - 1]);
        text.write_fmt(sentence).ok();
        let end = text.position() as usize;
        buffer[end] = 0;
    });
    code
}

#[inline(always)]
pub fn call(body: impl FnOnce() -> Result) -> cudaError {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => cudaSuccess,
        Ok(Err(code)) => report(code),
        Err(_) => report(failure!(
            cudaErrorUnknown,
            "a fault in vkferry's CUDA layer"
        )),
    }
}

#[cold]
fn report(code: cudaError) -> cudaError {
    if code != cudaErrorNotReady {
        LAST_ERROR.set(code);
    }
    code
}

/// For a call that is built on another.
pub fn as_result(code: cudaError) -> Result {
    match code {
        cudaSuccess => Ok(()),
        code => Err(code),
    }
}

/// For a call whose code is not the usual one for a cause. The sentence stays.
pub fn recode(usual: cudaError, instead: cudaError) -> impl Fn(cudaError) -> cudaError {
    move |code| if code == usual { instead } else { code }
}

#[inline]
pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| invalid!("{name} is NULL"))
}

#[inline]
pub fn check_flags(flags: c_uint, known: c_uint) -> Result {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(invalid!("the flags have the unknown bits {unknown:#x}")),
    }
}

#[inline]
pub fn known<E: VariantArray + Copy>(given: MaybeUninit<E>, name: &str) -> Result<E> {
    variant(given).map_err(|number| invalid!("{number} is no {name}"))
}

/// # Safety
/// Unless it is null, `start` points at `count` values, which stay for the call.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(invalid!("{name} is NULL")),
        _ if count > vkferry_abi::VKF_MAX_BATCH as usize => Err(invalid!(
            "{name} has {count} entries, which is more than VKF_MAX_BATCH"
        )),
        // SAFETY: by this function's contract.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// # Safety
/// Unless it is null, `start` is a C string, which stays for the call.
pub unsafe fn c_string<'a>(start: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: by this function's contract.
    required(
        unsafe { start.as_ref().map(|_| CStr::from_ptr(start)) },
        name,
    )
}

impl From<TryReserveError> for cudaError {
    fn from(_: TryReserveError) -> Self {
        failure!(cudaErrorMemoryAllocation, "the process is out of memory")
    }
}

/// Gives the calling thread's last error, and clears it. cudaErrorNotReady does not count.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaGetLastError() -> cudaError_t {
    LAST_ERROR.replace(cudaSuccess)
}

#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaPeekAtLastError() -> cudaError_t {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaGetErrorName(error: MaybeUninit<cudaError>) -> *const c_char {
    variant(error).map_or(UNKNOWN_CODE, |error| <&str>::from(error).as_ptr().cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaGetErrorString(error: MaybeUninit<cudaError>) -> *const c_char {
    let text = variant(error).ok().and_then(|error| error.get_message());
    text.map_or(UNKNOWN_CODE, |text| text.as_ptr().cast())
}

/// The cause of the calling thread's last failure, as a sentence; "" if there was none. The text
/// lasts until that thread's next failure. CUDA has no such function.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_cuda_last_error() -> *const c_char {
    SENTENCE.with(|buffer| buffer.as_ptr().cast_const().cast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_and_text_is_a_c_string() {
        for error in cudaError::VARIANTS {
            assert_eq!(<&str>::from(error), format!("{error:?}\0"));
            assert!(error.get_message().unwrap().ends_with('\0'), "{error:?}");
        }
    }

    #[test]
    fn a_long_sentence_is_cut() {
        invalid!("{}", "x".repeat(2 * MAX_SENTENCE));
        let end = SENTENCE.with_borrow(|text| text.iter().position(|&byte| byte == 0));
        assert_eq!(end, Some(MAX_SENTENCE - 1));
    }
}
