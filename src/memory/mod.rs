//! What pointers mean, and where memory comes from.
//!
//! The driver or the system gives `Storage`. A `Pool` keeps each as a `Chunk`, and cuts `Block`s
//! from it. A block that the caller holds is an `Allocation`. The `AddressMap` finds the chunk or
//! the `Registration` that a pointer lies in.

mod access;
mod budget;
mod cache;
mod describe;
mod device_range;
mod factory;
mod host;
mod map;
mod occupancy;
mod pool;
mod registration;
mod request;
mod same_address;
mod storage;
mod upper_half;

pub use access::AccessChecker;
pub use budget::PeakCounter;
pub use cache::LookupCache;
pub use device_range::DeviceRange;
pub use factory::StorageFactory;
pub use map::{AddressMap, Allocation, Chunk, Lookup, Segments, library_memory_in};
pub use occupancy::Occupancy;
pub use pool::{Block, ChunkPlan, PendingSearch, Pool, Shortfall};
pub use registration::Registration;
pub use request::{AllocationRequest, MemoryClass, MemoryKind};
pub use storage::{PageCheck, Place, Segment, Storage};
