//! A Vulkan layer for vkferry's tests. It sits just above lavapipe, which accepts nearly everything,
//! and makes it behave like the drivers that users have.
//!
//! - [`profile`]: which driver to imitate, from `FAULT_PROFILE`.
//! - [`ledger`] and [`control`]: counts of calls and live objects, and the call that is to fail.
//! - [`barriers`], [`heaps`], [`run`] and [`schedule`]: the decisions, as pure code.
//! - [`hooks`]: the Vulkan functions.
//! - [`shim`]: `mmap` and `pthread_create`, in a process that also preloads this library.
//!
//! `vkferry-stress with PROFILE COMMAND` runs a program under it.

mod barriers;
mod control;
mod heaps;
mod hooks;
mod ledger;
mod profile;
mod run;
mod schedule;
mod shim;

use std::sync::{Mutex, MutexGuard};

/// Ends the process, so that any program run under the layer fails on what a driver would punish.
fn violation(what: impl std::fmt::Display) -> ! {
    eprintln!("fault layer: {what}");
    std::process::abort()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic in a hook aborts")
}
