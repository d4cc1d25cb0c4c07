//! What pointers mean, and where memory comes from.

mod budget;
mod cache;
mod map;
mod occupancy;
mod pool;
mod registration;
mod request;
mod storage;
mod supply;

pub use budget::Meter;
pub use cache::LookupCache;
pub use map::{AddressMap, Allocation, Chunk, Found, Stretches};
pub use occupancy::Occupancy;
pub use pool::{Block, Fence, Fit, Growth, Pool};
pub use registration::Registration;
pub use request::{Class, Kind, Request};
pub use storage::{Place, Storage, Stretch};
pub use supply::Supply;
