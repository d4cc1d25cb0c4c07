//! The little of `libcuda.so.1` that the library asks before it turns PTX on.

use std::ffi::{c_int, c_uint};

use crate::ledger;

/// That of every device under the word `ptx`.
pub const UUID: [u8; 16] = [0xcd; 16];

const ERROR_NO_DEVICE: c_int = 100;
const ERROR_INVALID_DEVICE: c_int = 101;

/// For each of CUDA's cards, whether it is that one, which is card 0.
fn mask() -> Vec<bool> {
    let mask = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    mask.split_terminator(',')
        .map(|entry| entry == "0")
        .collect()
}

pub fn has_the_card() -> bool {
    mask().contains(&true)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: c_uint) -> c_int {
    ledger::add("cuda", "starts", 1);
    if mask().is_empty() {
        ERROR_NO_DEVICE
    } else {
        0
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(device: &mut c_int, position: c_int) -> c_int {
    *device = position;
    if (position as usize) < mask().len() {
        0
    } else {
        ERROR_INVALID_DEVICE
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: c_int) -> c_int {
    *uuid = if mask()[device as usize] {
        UUID
    } else {
        [0; 16]
    };
    0
}
