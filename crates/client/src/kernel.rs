//! Kernels and launches.

use std::ptr::{null, null_mut};

use vkferry_abi::*;

use crate::context::owner;
use crate::error::{Result, c_string, call, check, fetch};
use crate::{Context, Ptr, Stream, sized};

/// Owns a kernel.
pub struct Kernel {
    api: &'static VkfApi,
    raw: *mut VkfKernel,
}

owner!(Kernel, VkfKernel, kernel_destroy);

/// The fields of a `VkfKernelDesc`.
#[derive(Clone, Debug, Default)]
pub struct KernelBuilder {
    words: Vec<u32>,
    size: usize,
    entry_point: Option<String>,
    name: Option<String>,
    constants: Vec<VkfConstant>,
    flags: u64,
}

impl Kernel {
    /// `spirv` is a module's bytes at any alignment, as `include_bytes!` gives them.
    pub fn builder(spirv: &[u8]) -> KernelBuilder {
        KernelBuilder {
            words: spirv_words(spirv),
            size: spirv.len(),
            ..KernelBuilder::default()
        }
    }
}

impl KernelBuilder {
    pub fn entry_point(mut self, name: &str) -> Self {
        self.entry_point = Some(name.into());
        self
    }

    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets a specialisation constant of `size` bytes.
    pub fn constant(mut self, id: u32, size: u32, value: u64) -> Self {
        self.constants.push(VkfConstant { id, size, value });
        self
    }

    pub fn flags(mut self, flags: u64) -> Self {
        self.flags = flags;
        self
    }

    pub fn build(&self, context: &Context) -> Result<Kernel> {
        let entry_point = self.entry_point.as_deref().map(c_string).transpose()?;
        let name = self.name.as_deref().map(c_string).transpose()?;
        let desc = sized!(VkfKernelDesc {
            spirv: self.words.as_ptr(),
            spirv_size: self.size,
            entry_point: entry_point.as_ref().map_or(null(), |text| text.as_ptr()),
            constants: self.constants.as_ptr(),
            constant_count: self.constants.len(),
            name: name.as_ref().map_or(null(), |text| text.as_ptr()),
            flags: self.flags,
        });
        let api = context.api;
        fetch!(api, kernel_create(context.raw, &desc), null_mut()).map(|raw| Kernel { api, raw })
    }
}

impl Context {
    /// The entry point "main" of a module, with no constants set.
    pub fn kernel(&self, spirv: &[u8]) -> Result<Kernel> {
        Kernel::builder(spirv).build(self)
    }
}

impl Stream {
    /// [`bytes_of`](crate::bytes_of) turns an array of words into `args`.
    #[inline]
    pub fn launch(
        &self,
        kernel: &Kernel,
        groups: [u32; 3],
        args: &[u8],
        ranges: &[VkfRange],
    ) -> Result {
        let [x, y, z] = groups;
        let (bytes, count) = (args.as_ptr().cast(), ranges.len() as u32);
        check(call!(
            self.api,
            kernel_launch(
                self.raw,
                kernel.raw,
                x,
                y,
                z,
                bytes,
                args.len(),
                ranges.as_ptr(),
                count
            )
        ))
    }
}

/// A range of a launch. `arg_offset` is a byte offset into the arguments, or `VKF_NO_ARG`.
#[inline]
pub fn range(ptr: impl Into<Ptr>, size: usize, access: u32, arg_offset: u32) -> VkfRange {
    VkfRange {
        ptr: ptr.into().raw(),
        size,
        access,
        arg_offset,
    }
}

/// A module's bytes as aligned words; a last partial word is padded with zeros.
pub fn spirv_words(spirv: &[u8]) -> Vec<u32> {
    let word = |bytes: &[u8]| {
        let mut whole = [0; 4];
        whole[..bytes.len()].copy_from_slice(bytes);
        u32::from_ne_bytes(whole)
    };
    spirv.chunks(4).map(word).collect()
}
