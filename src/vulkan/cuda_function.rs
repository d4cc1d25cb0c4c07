//! CUDA kernels inside Vulkan, through `VK_NVX_binary_import`.

use std::ffi::{CStr, c_void};
use std::ptr::{null, without_provenance};
use std::sync::Arc;

use ash::vk;

use super::Device;
use super::device::DEVICE_LIST;
use crate::error::{Result, invalid};
use crate::os::thread::starting_threads;

// The keys of `cuLaunchKernel`'s extra options.
const PARAM_BUFFER_POINTER: usize = 1;
const PARAM_BUFFER_SIZE: usize = 2;

/// The size of a launch's workgroups, and the bytes of shared memory that the call adds to each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GroupShape {
    pub size: [u32; 3],
    pub shared_size: u32,
}

/// Makes a call that the driver hands to CUDA.
fn inside_cuda(call: impl FnOnce() -> vk::Result) -> vk::Result {
    let _listing = DEVICE_LIST.lock();
    starting_threads(call)
}

/// A `VkCuFunctionNVX`, with a module of its own.
pub struct CudaFunction {
    device: Arc<Device>,
    module: vk::CuModuleNVX,
    raw: vk::CuFunctionNVX,
}

impl CudaFunction {
    /// # Safety
    /// The PTX is trusted, as any kernel is.
    pub unsafe fn new(device: &Arc<Device>, ptx: &CStr, entry: &CStr) -> Result<Self> {
        assert!(device.takes_ptx);
        let (api, handle) = (device.binary_import.fp(), device.raw.handle());
        let check = |function, result: vk::Result| match result {
            vk::Result::ERROR_INITIALIZATION_FAILED => Err(invalid!(
                "{} cannot compile the PTX; ptxas tells what is wrong with it, unless its .version is too new for the driver or its .target for the card",
                device.adapter.driver
            )),
            _ => device.check(function, result.result()),
        };
        let mut function = Self {
            device: device.clone(),
            module: vk::CuModuleNVX::null(),
            raw: vk::CuFunctionNVX::null(),
        };
        let info = vk::CuModuleCreateInfoNVX::default().data(ptx.to_bytes_with_nul());
        let mut module = vk::CuModuleNVX::null();
        // SAFETY: the extension is on, and the text ends in a zero.
        let create = || unsafe { (api.create_cu_module_nvx)(handle, &info, null(), &mut module) };
        check("vkCreateCuModuleNVX", inside_cuda(create))?;
        function.module = module;
        let info = vk::CuFunctionCreateInfoNVX::default()
            .module(module)
            .name(entry);
        let mut raw = vk::CuFunctionNVX::null();
        // SAFETY: the module was just made.
        let create = || unsafe { (api.create_cu_function_nvx)(handle, &info, null(), &mut raw) };
        check("vkCreateCuFunctionNVX", inside_cuda(create))?;
        function.raw = raw;
        Ok(function)
    }

    /// # Safety
    /// As for `CommandBuffer::launch_cuda`, whose buffer this is.
    pub(super) unsafe fn record(
        &self,
        commands: vk::CommandBuffer,
        args: &[u8],
        [x, y, z]: [u32; 3],
        shape: GroupShape,
    ) {
        let size = args.len();
        let extras: [*const c_void; 5] = [
            without_provenance(PARAM_BUFFER_POINTER),
            args.as_ptr().cast(),
            without_provenance(PARAM_BUFFER_SIZE),
            (&raw const size).cast(),
            null(),
        ];
        let mut info = vk::CuLaunchInfoNVX::default()
            .function(self.raw)
            .grid_dim_x(x)
            .grid_dim_y(y)
            .grid_dim_z(z)
            .block_dim_x(shape.size[0])
            .block_dim_y(shape.size[1])
            .block_dim_z(shape.size[2])
            .shared_mem_bytes(shape.shared_size);
        if size > 0 {
            // The driver takes the whole list, up to its NULL, as one extra.
            (info.extra_count, info.p_extras) = (1, extras.as_ptr());
        }
        let launch = self.device.binary_import.fp().cmd_cu_launch_kernel_nvx;
        // SAFETY: by this function's contract. The driver copies the arguments.
        unsafe { launch(commands, &info) };
    }
}

impl Drop for CudaFunction {
    fn drop(&mut self) {
        let (api, handle) = (self.device.binary_import.fp(), self.device.raw.handle());
        let _listing = DEVICE_LIST.lock();
        // SAFETY: the launches that used it are done, and only what was made is destroyed.
        unsafe {
            if self.raw != vk::CuFunctionNVX::null() {
                (api.destroy_cu_function_nvx)(handle, self.raw, null());
            }
            if self.module != vk::CuModuleNVX::null() {
                (api.destroy_cu_module_nvx)(handle, self.module, null());
            }
        }
    }
}
