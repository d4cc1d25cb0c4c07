//! Kernels: the checks of their modules and arguments, which are pure, and their launches.

mod arguments;
mod inspect;
mod launch;
mod ranges;

pub use launch::{Kernel, KernelSource, NativeRecording};
pub use ranges::LaunchTarget;
