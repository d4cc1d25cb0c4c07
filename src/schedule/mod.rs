//! The work that a stream hands to its device, and how each kind of it is recorded.

mod work;

pub use work::{Launch, NativeCommands, Work};
