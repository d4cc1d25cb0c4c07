//! vkferry, a GPU memory backend on Vulkan. Its interface is `include/vkferry.h`.
//!
//! Imports point down this list:
//!
//! - `ffi`: the C boundary.
//! - `context`: a set of devices, and every call that needs more than one of the layers below.
//! - `managed`: which bytes are valid where, and what a use must wait for. Pure.
//! - `kernel`: SPIR-V checks and launch arguments. Pure.
//! - `stream`: order, progress and callbacks.
//! - `transfer`: the choice of a route, and the routes.
//! - `memory`: the address map, pools and registration.
//! - `vulkan`: the only code that names ash or gpu-allocator.
//! - `os`: the only code that names libc.
//!
//! The other modules are small services that any layer may use.

mod context;
mod error;
mod ffi;
mod health;
mod kernel;
mod log;
mod managed;
mod memory;
mod os;
mod settings;
mod stream;
mod sync;
#[cfg(test)]
mod testing;
mod trace;
mod transfer;
mod vulkan;
mod workers;
