//! What the tests share. A file of tests imports all of it.

/// Calls a slot of the table as it is, for arguments that the client's types cannot express.
macro_rules! slot {
    ($name:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: a test passes only what the header allows: any handle, and NULL or valid pointers.
        unsafe { (vkferry_client::api().$name)($($argument),*) }
    };
}

mod blocking;
#[macro_use]
mod expect;
mod gpu;
pub mod kernels;
mod log;
mod mirror;
pub mod os;
mod region;
pub mod slots;
pub mod vulkan;

pub use std::ptr::{null, null_mut};

pub use blocking::*;
pub use expect::*;
pub use gpu::*;
pub use log::Log;
pub use macro_rules_attribute::apply;
pub use mirror::{Mirrored, copy_row};
pub use region::*;
pub use vkferry_client::*;

pub use crate::harness::{Outcome, Stop, by_effort, run_child};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// One size inside the range of each route.
pub const ROUTE_SIZES: [usize; 5] = [100, 20_000, 300_000, 2 * MIB + 4, 4 * MIB + 4100];
/// A region that holds any of them with room to spare.
pub const ROUTE_ROOM: usize = 5 * MIB;

/// Both sides of every size at which the route may change, in rising order.
pub fn threshold_sizes() -> Vec<usize> {
    let powers = by_effort(vec![10, 16, 20], (8..=23).collect(), (2..=24).collect());
    let around = |power: u32| [(1 << power) - 1, 1 << power, (1 << power) + 1];
    powers.into_iter().flat_map(around).collect()
}
