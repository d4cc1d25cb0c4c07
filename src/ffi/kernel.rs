//! `VkfKernel`.

use std::ffi::c_void;

use vkferry_abi::*;

use super::guard::{self, call, call_release};
use super::handles::{CONTEXTS, KERNELS, STREAMS};
use super::pointers::{self, Out, check_flags, check_reserved};
use crate::error::invalid;
use crate::kernel::{Arguments, Kernel, KernelSource};
use crate::vulkan::GroupShape;

const MAX_CONSTANTS: u32 = 4096;

/// Compiles a kernel for every device of the context. SPIR-V takes its arguments in push constants
/// and its memory by buffer device address. PTX needs VKF_CONTEXT_PTX and VKF_DEVICE_PTX.
/// VKF_ERROR_INVALID_ARGUMENT for a module that is malformed or lacks the entry point;
/// VKF_ERROR_UNSUPPORTED for one that binds descriptors or needs what a device lacks. Beyond these
/// checks, kernels are trusted code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_kernel_create(
    context: *mut VkfContext,
    desc: *const VkfKernelDesc,
    out: *mut *mut VkfKernel,
) -> VkfStatus {
    call(|| {
        let context = CONTEXTS.get(context)?;
        // SAFETY: the caller passes NULL or valid pointers, also inside the descriptor.
        let (out, source, flags) = unsafe {
            let desc = pointers::read_struct(desc)?;
            check_reserved(desc.reserved, "VkfKernelDesc")?;
            check_flags(
                desc.flags,
                VKF_KERNEL_ONLY_RANGES | VKF_KERNEL_FOREIGN_POINTERS,
                "kernel",
            )?;
            let source = KernelSource {
                module: pointers::array(
                    desc.spirv.cast::<u8>(),
                    desc.spirv_size,
                    VKF_MAX_MODULE_SIZE,
                    "SPIR-V bytes",
                )?,
                entry_point: pointers::text(desc.entry_point),
                constants: pointers::array(
                    desc.constants,
                    desc.constant_count,
                    MAX_CONSTANTS,
                    "constants",
                )?,
                name: pointers::text(desc.name),
            };
            (Out::new(out, "out")?, source, desc.flags)
        };
        // SAFETY: the caller vouches for its kernels.
        let kernel = unsafe { Kernel::new(&context.resources, &source, flags) }?;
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
                    VKF_MAX_ARGS_SIZE,
                    "argument bytes",
                )?,
                pointers::array(ranges, range_count as usize, VKF_MAX_RANGES, "ranges")?,
            )
        };
        stream.join()?;
        kernel.launch(
            stream.launch_target(),
            [groups_x, groups_y, groups_z],
            args,
            ranges,
        )
    })
}

/// Enqueues a launch with arguments by value, as cudaLaunchKernel does. Each is a member of the
/// kernel's push constants, or a parameter of PTX. Pointers in them, inside structs too, become
/// device addresses; NULL stays NULL, and one past the end is allowed. Managed memory that they
/// point into is used whole, unless `ranges` has a range in it. With VKF_KERNEL_ONLY_RANGES, a
/// pointer that no range covers uses its whole allocation. The first call with a new group_size or
/// shared_size may compile. Waiting and errors are as for vkf_kernel_launch, and a wrong arg_count,
/// a pointer that the device cannot reach or a group_size that the module cannot take is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_kernel_call(
    stream: *mut VkfStream,
    kernel: *mut VkfKernel,
    call: *const VkfCall,
) -> VkfStatus {
    guard::call(|| {
        let (stream, kernel) = (STREAMS.get(stream)?, KERNELS.get(kernel)?);
        // SAFETY: the caller passes NULL or valid pointers, to as many values and ranges as it says.
        let (call, values, ranges) = unsafe {
            let call = pointers::read_struct(call)?;
            let (values, ranges) = (call.arg_count as usize, call.range_count as usize);
            (
                call,
                pointers::array(call.args, values, VKF_MAX_ARGS_SIZE, "arguments")?,
                pointers::array(call.ranges, ranges, VKF_MAX_RANGES, "ranges")?,
            )
        };
        let arguments = Arguments::from_values(kernel.signature(), values, |value, size| {
            // SAFETY: each value has the bytes of the kernel's parameter.
            (!value.is_null()).then(|| unsafe { std::slice::from_raw_parts(value.cast(), size) })
        })?;
        let shape = GroupShape {
            size: call.group_size,
            shared_size: call.shared_size,
        };
        stream.join()?;
        kernel.call(
            stream.launch_target(),
            call.groups,
            shape,
            arguments,
            ranges,
        )
    })
}

/// Gives the number of the kernel's arguments, and describes the first `capacity` of them. `info` may
/// be NULL if `capacity` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_kernel_arg_info(
    kernel: *mut VkfKernel,
    info: *mut VkfArgInfo,
    capacity: u32,
    count: *mut u32,
) -> VkfStatus {
    call(|| {
        let kernel = KERNELS.get(kernel)?;
        // SAFETY: the caller passes NULL or a valid pointer.
        let count = unsafe { Out::new(count, "count") }?;
        if info.is_null() && capacity > 0 {
            return Err(invalid!("info is NULL, but its capacity is {capacity}"));
        }
        let parameters = &kernel.signature().parameters;
        for (index, parameter) in parameters.iter().take(capacity as usize).enumerate() {
            let (size, kind) = (parameter.size, parameter.kind);
            // SAFETY: the caller passes room for `capacity` of them.
            unsafe { Out::new(info.add(index), "info") }?.put(VkfArgInfo { size, kind })?;
        }
        count.put(parameters.len() as u32)
    })
}
