//! `VkfKernel`.

use std::ffi::c_void;

use vkferry_abi::*;

use super::guard::{call, call_release};
use super::handles::{CONTEXTS, KERNELS, STREAMS};
use super::pointers::{self, Out, check_flags, check_reserved};
use crate::kernel::{Kernel, KernelSource};

const MAX_CONSTANTS: u32 = 4096;

/// Compiles a kernel for every device of the context. It takes its arguments in push constants and
/// its memory by buffer device address. VKF_ERROR_INVALID_ARGUMENT for a module that is malformed or
/// lacks the entry point; VKF_ERROR_UNSUPPORTED for one that binds descriptors or needs what a
/// device lacks. Beyond these checks, kernels are trusted code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_kernel_create(
    context: *mut VkfContext,
    desc: *const VkfKernelDesc,
    out: *mut *mut VkfKernel,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        // SAFETY: the caller passes NULL or valid pointers, also inside the descriptor.
        let (out, source) = unsafe {
            let desc = pointers::read_struct(desc)?;
            check_reserved(desc.reserved, "VkfKernelDesc")?;
            check_flags(desc.flags, VKF_KERNEL_ONLY_RANGES, "kernel")?;
            let source = KernelSource {
                spirv: pointers::array(
                    desc.spirv.cast::<u8>(),
                    desc.spirv_size,
                    VKF_MAX_MODULE_SIZE,
                    "SPIR-V bytes",
                )?,
                entry_point: pointers::text(desc.entry_point).unwrap_or(c"main"),
                constants: pointers::array(
                    desc.constants,
                    desc.constant_count,
                    MAX_CONSTANTS,
                    "constants",
                )?,
                name: pointers::text(desc.name),
                touches_only_ranges: desc.flags & VKF_KERNEL_ONLY_RANGES != 0,
            };
            (Out::new(out, "out")?, source)
        };
        // SAFETY: the caller vouches for its kernels.
        let kernel = unsafe { Kernel::new(&context.resources, &source) }?;
        out.put(KERNELS.insert_child(&context, kernel)?)
    })
}

/// Destroys the handle without waiting. Pending launches still run.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_kernel_destroy(kernel: *mut VkfKernel) -> VkfStatus {
    call_release(|| KERNELS.remove(kernel).map(drop))
}

/// Enqueues a launch on the stream's device. Arguments and ranges are copied at the call; argument
/// bytes past `args_size` are 0, and a group count of 0 launches nothing. Managed memory must be
/// listed in `ranges`, and with VKF_KERNEL_ONLY_RANGES all memory that the launch touches. It waits
/// only if managed memory lacks room, as vkf_mem_alloc does.
/// VKF_ERROR_INVALID_ARGUMENT for a range that is pageable, staged or another device's;
/// VKF_ERROR_OUT_OF_MEMORY if the spans that it uses of managed allocations cannot fit together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_kernel_launch(
    stream: *mut VkfStream,
    kernel: *mut VkfKernel,
    groups_x: u32,
    groups_y: u32,
    groups_z: u32,
    args: *const c_void,
    args_size: usize,
    ranges: *const VkfRange,
    range_count: u32,
) -> VkfStatus {
    call(|| {
        let (stream, kernel) = (STREAMS.get(stream)?, KERNELS.get(kernel)?);
        // SAFETY: the caller passes as many bytes and ranges as it says.
        let (args, ranges) = unsafe {
            (
                pointers::array(
                    args.cast::<u8>(),
                    args_size,
                    kernel.max_args_size(stream.device),
                    "argument bytes",
                )?,
                pointers::array(ranges, range_count as usize, VKF_MAX_RANGES, "ranges")?,
            )
        };
        kernel.launch(
            stream.launch_target(),
            [groups_x, groups_y, groups_z],
            args,
            ranges,
        )
    })
}
