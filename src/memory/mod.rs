//! What pointers mean, and where memory comes from.

mod budget;
mod cache;
mod factory;
mod map;
mod occupancy;
mod pool;
mod registration;
mod request;
mod storage;

pub use budget::PeakCounter;
pub use cache::LookupCache;
pub use factory::StorageFactory;
pub use map::{AddressMap, Allocation, Chunk, Lookup, Segments};
pub use occupancy::Occupancy;
pub use pool::{Block, ChunkPlan, Fence, PendingSearch, Pool};
pub use registration::Registration;
pub use request::{AllocationRequest, MemoryClass, MemoryKind};
pub use storage::{Place, Segment, Storage};
