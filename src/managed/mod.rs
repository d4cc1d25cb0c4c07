//! One managed allocation: which bytes are valid where, and what a use must wait for. Pure.
//!
//! Both describe the state that will hold once the work enqueued so far is done.

#![forbid(unsafe_code)]

mod hazards;
mod validity;

pub use hazards::Hazards;
pub use validity::{Location, Migration, Validity};

use vkferry_abi::*;

use crate::error::{Result, invalid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    ReadWrite,
    Overwrite,
}

impl Access {
    pub fn from_abi(access: u32) -> Result<Self> {
        match access {
            VKF_ACCESS_READ => Ok(Self::Read),
            VKF_ACCESS_READ_WRITE => Ok(Self::ReadWrite),
            VKF_ACCESS_OVERWRITE => Ok(Self::Overwrite),
            _ => Err(invalid!("the access {access} is not a VKF_ACCESS_* value")),
        }
    }

    pub fn reads(self) -> bool {
        self != Self::Overwrite
    }

    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// The part of `range` that lies in `within`.
fn clip(range: &std::ops::Range<u64>, within: &std::ops::Range<u64>) -> std::ops::Range<u64> {
    range.start.max(within.start)..range.end.min(within.end)
}
