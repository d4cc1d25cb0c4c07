//! Kernels: the checks of their modules and of their arguments. Pure.

mod arguments;
pub mod inspect;

use std::ffi::CStr;

use vkferry_abi::VkfConstant;

pub use arguments::Arguments;

/// What a kernel is made from.
pub struct KernelSource<'a> {
    pub spirv: &'a [u8],
    pub entry_point: &'a CStr,
    pub constants: &'a [VkfConstant],
    pub name: Option<&'a CStr>,
}
