//! Libraries, their kernels, and launches.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::fmt::{self, Display};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use vkferry_abi::*;
use vkferry_client::sized;

use crate::error::{Result, array, c_string, call, known, recode, required};
use crate::module::Module;
use crate::records::{Handles, Library, new_handle};
use crate::runtime::{Runtime, lock, runtime};
use crate::stream::call_on;
use crate::types::*;

/// Lists a module's kernels in an error.
struct EntryPoints<'a>(&'a Module);

impl Display for EntryPoints<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (self.0.entry_points()).try_for_each(|name| write!(formatter, " {}", name.escape_ascii()))
    }
}

fn not_loaded(library: cudaLibrary_t) -> cudaError {
    failure!(
        cudaErrorInvalidResourceHandle,
        "{library:p} is not a loaded library"
    )
}

impl Handles {
    fn library(&mut self, library: cudaLibrary_t) -> Result<&mut Library> {
        self.libraries
            .get_mut(&library.addr())
            .ok_or_else(|| not_loaded(library))
    }
}

impl Runtime {
    fn compile(&self, module: &Module, name: &CStr) -> Result<*mut VkfKernel> {
        if !module.entry_points().any(|known| known == name.to_bytes()) {
            return Err(failure!(
                cudaErrorSymbolNotFound,
                "the library has no kernel {name:?}, but:{}",
                EntryPoints(module)
            ));
        }
        let desc = sized!(VkfKernelDesc {
            spirv: module.bytes.as_ptr().cast(),
            spirv_size: module.bytes.len(),
            entry_point: name.as_ptr(),
            flags: VKF_KERNEL_FOREIGN_POINTERS,
        });
        let malformed = if module.is_ptx {
            cudaErrorInvalidPtx
        } else {
            cudaErrorInvalidKernelImage
        };
        vkf_get!(self.kernel_create(self.context, &desc), null_mut())
            .map_err(recode(cudaErrorInvalidValue, malformed))
            .map_err(recode(
                cudaErrorNotSupported,
                cudaErrorNoKernelImageForDevice,
            ))
    }
}

/// `code` is SPIR-V, or on NVIDIA PTX that ends in a zero. It is copied. The options are hints,
/// which change nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_cudaLibraryLoadData(
    out: Option<&mut cudaLibrary_t>,
    code: *const c_void,
    jit_options: *mut MaybeUninit<cudaJitOption>,
    _jit_values: *mut *mut c_void,
    jit_count: c_uint,
    options: *mut MaybeUninit<cudaLibraryOption>,
    _values: *mut *mut c_void,
    count: c_uint,
) -> cudaError_t {
    call(|| {
        let (out, runtime) = (required(out, "out")?, runtime()?);
        let code = required(std::ptr::NonNull::new(code.cast_mut()), "code")?.cast::<u8>();
        // SAFETY: the caller passes arrays of these lengths.
        let (jit_options, options) = unsafe {
            (
                array(jit_options, jit_count as usize, "jit_options")?,
                array(options, count as usize, "options")?,
            )
        };
        jit_options
            .iter()
            .try_for_each(|&option| known(option, "cudaJitOption").map(drop))?;
        options
            .iter()
            .try_for_each(|&option| known(option, "cudaLibraryOption").map(drop))?;
        // SAFETY: the caller passes a whole module, and no byte past its end is asked for.
        let module = Arc::new(Module::read(|at| unsafe { code.add(at).read() })?);
        let (handle, libraries) = (new_handle(), &mut lock(&runtime.handles).libraries);
        libraries.try_reserve(1)?;
        libraries.insert(
            handle,
            Library {
                module,
                kernels: HashMap::new(),
            },
        );
        *out = handle as _;
        Ok(())
    })
}

/// The first call for a name compiles the kernel, for all devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_cudaLibraryGetKernel(
    out: Option<&mut cudaKernel_t>,
    library: cudaLibrary_t,
    name: *const c_char,
) -> cudaError_t {
    call(|| {
        let (out, runtime) = (required(out, "out")?, runtime()?);
        // SAFETY: the caller passes NULL or a C string.
        let name = unsafe { c_string(name, "name") }?;
        let (known, module) = (lock(&runtime.handles).library(library))
            .map(|library| (library.kernels.get(name).copied(), library.module.clone()))?;
        if let Some(kernel) = known {
            *out = kernel as _;
            return Ok(());
        }
        let made = runtime.compile(&module, name)?;
        // Another thread may have made it too, or have unloaded the library.
        let kept = lock(&runtime.handles).library(library).and_then(|library| {
            library.kernels.try_reserve(1)?;
            Ok(*library.kernels.entry(name.into()).or_insert(made.addr()))
        });
        if kept != Ok(made.addr()) {
            vkf!(runtime.kernel_destroy(made))?;
        }
        *out = kept? as _;
        Ok(())
    })
}

/// Pending launches still run.
#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaLibraryUnload(library: cudaLibrary_t) -> cudaError_t {
    call(|| {
        let runtime = runtime()?;
        let removed = lock(&runtime.handles).libraries.remove(&library.addr());
        let mut kernels = removed
            .ok_or_else(|| not_loaded(library))?
            .kernels
            .into_values();
        kernels.try_for_each(|kernel| vkf!(runtime.kernel_destroy(kernel as _)))
    })
}

/// `kernel` is from cudaLibraryGetKernel, and runs on the stream's device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_cudaLaunchKernel(
    kernel: *const c_void,
    grid: dim3,
    block: dim3,
    args: *mut *mut c_void,
    shared_size: usize,
    stream: cudaStream_t,
) -> cudaError_t {
    call_on(stream, |runtime, stream| {
        let kernel = kernel.cast_mut().cast::<VkfKernel>();
        if kernel.is_null() {
            return Err(failure!(
                cudaErrorInvalidDeviceFunction,
                "the kernel is NULL"
            ));
        }
        let [groups, group_size] = [grid, block].map(|size| [size.x, size.y, size.z]);
        if groups.contains(&0) || group_size.contains(&0) {
            return Err(failure!(
                cudaErrorInvalidValue,
                "the grid {groups:?} or the block {group_size:?} is empty"
            ));
        }
        let call = sized!(VkfCall {
            arg_count: vkf_get!(runtime.kernel_arg_info(kernel, null_mut(), 0), 0)?,
            args,
            groups,
            group_size,
            shared_size: shared_size.try_into().unwrap_or(u32::MAX),
        });
        vkf!(runtime.kernel_call(stream, kernel, &call))
            .map_err(recode(cudaErrorNotSupported, cudaErrorInvalidValue))
    })
}
