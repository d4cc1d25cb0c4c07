//! The C boundary: it converts arguments and calls the context, and decides nothing.
//!
//! Comments on exported functions become the header's.

// The header's preamble states what every pointer argument must satisfy, once.
#![allow(clippy::missing_safety_doc)]
// The argument lists are the C ABI's.
#![allow(clippy::too_many_arguments)]

mod context;
mod copy;
mod event;
mod exit;
mod guard;
mod handles;
mod kernel;
mod library;
mod memory;
mod native;
mod pointers;
mod properties;
mod stream;
mod table;
