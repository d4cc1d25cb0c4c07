//! Moving bytes: the choice of a route, and one file for each.

mod conflict;
mod copy_op;
mod cpu;
mod engine;
mod gather;
mod lease;
mod mapped;
mod resources;
pub mod route;
mod shader;
pub mod shape;
mod staged;
mod submitter;
mod work;

pub use copy_op::{CopyOp, CopySource, Endpoint};
pub use gather::{GatherTable, Spot};
pub use lease::LeaseReservation;
pub use resources::ContextResources;
pub use submitter::Submitter;
pub use work::{Launch, Transfer, Work};
