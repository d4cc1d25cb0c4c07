//! vkferry, a GPU memory backend on Vulkan. Its interface is `include/vkferry.h`.
//!
//! docs/architecture.md is the map, and `invariants` has the order of locks and the argument for
//! why queued work's memory stays valid. Imports point down this list:
//!
//! - `ffi`: the C boundary. It converts and calls, and decides nothing.
//! - `context`: checks a call's arguments and hands it on.
//! - `kernel`: modules, their arguments, and launches.
//! - `managed`: all of managed memory, behind one type.
//! - `heap`: allocating, freeing and registering in stream order.
//! - `stream`: what the caller enqueues: streams, events, callbacks and commands. The scheduler.
//! - `schedule`: planning the streams' work, and submitting it.
//! - `transfer`: the choice of a route, and the routes.
//! - `memory`: the address map, pools, registrations and storage.
//! - `vulkan`: the only code that names ash.
//! - `os`: the only code that names libc.
//!
//! The other modules are small services that any layer may use.

mod context;
mod error;
mod ffi;
mod health;
mod heap;
mod invariants;
mod kernel;
mod log;
mod managed;
mod memory;
mod os;
mod reserve;
mod schedule;
mod settings;
mod stream;
mod sync;
#[cfg(test)]
mod testing;
mod thread_state;
mod trace;
mod transfer;
mod vulkan;
mod workers;
