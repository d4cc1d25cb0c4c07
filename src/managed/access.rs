//! How an operation uses a range.

use vkferry_abi::*;

use crate::error::{Result, invalid};

/// A `VKF_ACCESS_*` value.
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
