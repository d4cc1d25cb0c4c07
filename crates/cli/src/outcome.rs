//! What the self-test's checks and the benchmark's rows share: skipping, comparing and counting.

use std::fmt;

use anyhow::{Error, Result, bail};
use vkferry_client::first_difference;

/// An error that is no fault: this machine cannot run the work, for the reason given.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

pub fn skip<T>(reason: impl Into<String>) -> Result<T> {
    Err(Skip(reason.into()).into())
}

pub fn is_skip(error: &Error) -> bool {
    error.is::<Skip>()
}

/// Fails at the first wrong byte. `start` is the offset that the message gives to the first byte.
pub fn same_bytes(got: &[u8], expected: &[u8], start: usize) -> Result<()> {
    let Some(at) = first_difference(got, expected) else {
        return Ok(());
    };
    match (got.get(at), expected.get(at)) {
        (Some(got), Some(expected)) => {
            bail!("byte {} is {got:#04x}, not {expected:#04x}", start + at)
        }
        _ => bail!("there are {} bytes, not {}", got.len(), expected.len()),
    }
}

#[derive(Default)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (passed, failed, skipped) = (self.passed, self.failed, self.skipped);
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}
