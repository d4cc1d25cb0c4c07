//! Moving bytes: the choice of a route, and one file for each.

mod conflict;
mod cpu;
mod engine;
mod gather;
mod lane;
mod mapped;
mod order;
mod resources;
pub mod route;
mod shader;
pub mod shape;
mod staged;
mod stock;
mod work;

pub use gather::{Rows, Spot};
pub use lane::Lane;
pub use order::{End, Input, Order};
pub use resources::Resources;
pub use stock::Claim;
pub use work::{Launch, Transfer, Work};
