//! The C ABI as Rust declarations, shared by the library and its Rust clients.
//!
//! cbindgen copies these declarations and their comments into `include/vkferry.h`.

mod constants;
mod table;
mod types;

pub use constants::*;
pub use table::*;
pub use types::*;
