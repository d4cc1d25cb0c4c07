//! Moving bytes: the choice of a route, and the routes.
//!
//! Imports point down this list:
//!
//! - `single`: a copy or set that does not share a dispatch, and which route's file runs it.
//! - `gather`, `staged`, `host`, `engine`: the routes. `staged` serves the peer route too.
//! - `resources`: what a context's streams share to run their work.
//! - `gather_table`, `batch`, `lease`, `pipelines`, `mapped`, `cpu`: the parts of those. `pipelines`
//!   is the shader route too.
//! - `copy_op`: a copy or set whose memory is known to be valid.
//! - `demand`, `route`, `conflict`, `shape`: the decisions and the geometry. Pure.

mod batch;
mod conflict;
mod copy_op;
mod cpu;
pub mod demand;
mod engine;
pub mod gather;
mod gather_table;
mod host;
mod lease;
mod mapped;
mod pipelines;
mod resources;
pub mod route;
pub mod shape;
mod single;
mod staged;

pub use batch::CommandBatch;
pub(crate) use batch::SCRATCH_ROOM;
pub use copy_op::{CopyOp, CopySource, Endpoint};
pub use gather_table::GatherTable;
pub use lease::{Lease, LeaseReservation};
pub use resources::{ContextResources, DeviceResources};
pub use single::SingleCopy;
