//! A launch's push constants, into which the addresses of its ranges go.

use vkferry_abi::{VKF_NO_ARG, VkfRange};

use crate::error::{Result, invalid};
use crate::schedule::ArgumentBytes;

const ADDRESS_SIZE: usize = 8;

/// A launch's push constants.
pub struct Arguments(ArgumentBytes);

impl Arguments {
    /// Checks where the ranges' addresses go.
    pub fn new(given: &[u8], ranges: &[VkfRange]) -> Result<Self> {
        let mut named = 0_u64;
        for (index, range) in ranges
            .iter()
            .enumerate()
            .filter(|(_, range)| range.arg_offset != VKF_NO_ARG)
        {
            let offset = range.arg_offset as usize;
            let problem = |what: &str| invalid!("range {index}: the arg_offset {offset} {what}");
            if !offset.is_multiple_of(ADDRESS_SIZE) {
                return Err(problem("is not a multiple of 8"));
            }
            let Some(held) = given.get(offset..).and_then(|rest| rest.first_chunk()) else {
                return Err(problem(&format!(
                    "leaves no room for an address in {} bytes of arguments",
                    given.len()
                )));
            };
            let (held, bit) = (u64::from_ne_bytes(*held), 1 << (offset / ADDRESS_SIZE));
            if named & bit != 0 {
                return Err(problem("is named by an earlier range too"));
            }
            if held != 0 && held != range.ptr as u64 {
                return Err(problem(&format!(
                    "holds {held:#x}, which is neither 0 nor the range's pointer {:p}",
                    range.ptr
                )));
            }
            named |= bit;
        }
        Ok(Self(ArgumentBytes::from_slice(given)))
    }

    /// `range` is one of those that were checked.
    pub fn set_address(&mut self, range: &VkfRange, address: u64) {
        if range.arg_offset != VKF_NO_ARG {
            self.0[range.arg_offset as usize..][..ADDRESS_SIZE]
                .copy_from_slice(&address.to_ne_bytes());
        }
    }

    pub fn into_bytes(self) -> ArgumentBytes {
        self.0
    }
}
