//! Assertions.

use std::fmt::{Debug, Display};

use super::*;

/// The call gave this status, and a sentence that holds each value, in any case.
macro_rules! refused {
    ($result:expr, $status:expr $(, $value:expr)* $(,)?) => {
        $crate::support::assert_refused($result, $status, &[$($value.to_string()),*])
    };
}

/// As `refused!`, for `VKF_ERROR_INVALID_ARGUMENT`.
macro_rules! invalid {
    ($result:expr $(, $value:expr)* $(,)?) => {
        refused!($result, VKF_ERROR_INVALID_ARGUMENT $(, $value)*)
    };
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, status: VkfStatus, values: &[String]) {
    let expected = status_name(status);
    let error = match result {
        Ok(value) => panic!("expected {expected}, but the call succeeded with {value:?}"),
        Err(error) => error,
    };
    let (got, message) = (status_name(error.status), error.message);
    assert!(got == expected, "expected {expected}, got {got}: {message}");
    let words = message.split_whitespace().count();
    assert!(words >= 3, "{message:?} is not a sentence");
    for value in values {
        assert!(mentions(&message, value), "{message:?} lacks {value:?}");
    }
}

/// A number counts only as a whole: "17" is not in "0x7f17" or in "170".
pub fn mentions(text: &str, value: &str) -> bool {
    let (text, value) = (text.to_lowercase(), value.to_lowercase());
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| word == value)
    } else {
        text.contains(&value)
    }
}

/// A pointer as messages give it.
pub fn hex(ptr: impl Into<Ptr>) -> String {
    format!("{:?}", ptr.into())
}

#[track_caller]
pub fn assert_same(what: impl Display, got: &[u8], expected: &[u8]) {
    assert_eq!(got.len(), expected.len(), "the length of {what}");
    if let Some(first) = first_difference(got, expected) {
        let wrong = got.iter().zip(expected).filter(|(a, b)| a != b).count();
        let shown = first..got.len().min(first + 8);
        panic!(
            "{what}: {wrong} of {} bytes are wrong, the first at {first}: got {:02x?}, expected {:02x?}",
            got.len(),
            &got[shown.clone()],
            &expected[shown]
        );
    }
}

#[track_caller]
pub fn assert_filled(got: &[u8], value: u8) {
    assert_same("the bytes", got, &vec![value; got.len()]);
}

#[track_caller]
pub fn assert_at_most(what: &str, got: u64, bound: usize) {
    assert!(got <= bound as u64, "{what}: {got} is over {bound}");
}

/// Whether two ranges of the same size share a byte.
pub fn overlap(a: Ptr, b: Ptr, size: usize) -> bool {
    a.0.abs_diff(b.0) < size
}
