//! The process's context, which the first call makes, and the way to vkferry's table.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use vkferry_abi::*;
use vkferry_client::{Properties, sized};

use crate::error::{Result, recode};
use crate::records::{Handles, MemoryRecords};
use crate::types::*;

const FILE_NAMES: [&str; 2] = ["libvkferry.so.1", "libvkferry.so"];

/// Null, or a runtime that is never freed, since other threads may be using one that is replaced.
static CURRENT: AtomicPtr<Runtime> = AtomicPtr::new(null_mut());
/// Held while `CURRENT` changes.
static CHANGING: Mutex<()> = Mutex::new(());
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Calls a slot of a runtime's table, and turns a failure into CUDA's code.
macro_rules! vkf {
    ($runtime:ident.$slot:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: vkferry checks handles and memory. Descriptors and outputs are Rust values or the
        // caller's, who vouches for them as CUDA requires.
        $runtime.check(unsafe { ($runtime.api.$slot)($($argument),*) })
    };
}

/// As `vkf!`, for a slot whose last argument is an output, which starts as `$initial`.
macro_rules! vkf_get {
    ($runtime:ident.$slot:ident($($argument:expr),*), $initial:expr) => {{
        let mut out = $initial;
        vkf!($runtime.$slot($($argument,)* &mut out)).map(|()| out)
    }};
}

/// One device of the context.
pub struct Device {
    pub properties: VkfDeviceProperties,
    pub null_stream: *mut VkfStream,
    /// Those of `cudaSetDeviceFlags`.
    pub flags: AtomicU32,
}

/// A context of all visible devices, and what CUDA's calls have made in it.
pub struct Runtime {
    pub api: &'static VkfApi,
    pub context: *mut VkfContext,
    pub devices: Vec<Device>,
    pub memory: Mutex<MemoryRecords>,
    pub handles: Mutex<Handles>,
}

// SAFETY: the raw pointers are vkferry's handles, which any thread may use.
unsafe impl Sync for Runtime {}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub fn running() -> Option<&'static Runtime> {
    // SAFETY: as `CURRENT` says.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

#[inline]
pub fn runtime() -> Result<&'static Runtime> {
    running().map_or_else(start, Ok)
}

#[cold]
fn start() -> Result<&'static Runtime> {
    /// The child must take no lock, since a thread that it lacks may hold that.
    extern "C" fn in_forked_child() {
        IS_FORKED.store(true, Relaxed);
        CURRENT.store(null_mut(), Release);
    }
    static PREPARED: Once = Once::new();
    if IS_FORKED.load(Relaxed) {
        return Err(failure!(
            cudaErrorInitializationError,
            "this process was forked from one that had used the runtime; fork before the first call, or exec"
        ));
    }
    PREPARED.call_once(|| {
        // The library has a Rust runtime of its own, so this is not the host's hook.
        std::panic::set_hook(Box::new(|_| ()));
        // SAFETY: the library stays mapped, and the handler only stores.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    });
    let _changing = lock(&CHANGING);
    if let Some(runtime) = running() {
        return Ok(runtime);
    }
    let path = library_path();
    let (library, api) = vkferry_client::open(&path)
        .map_err(|error| failure!(cudaErrorInitializationError, "{error}"))?;
    std::mem::forget(library);
    let runtime = Box::leak(Box::new(Runtime::new(api)?));
    CURRENT.store(runtime, Release);
    Ok(runtime)
}

/// The loaded file that holds an address, if any does.
fn file_at(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: dladdr takes any address, and gives a C string if it succeeds.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0)
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// The copy that the program links comes first, since only that knows the program's handles. Then
/// come the file that `VKFERRY_LIBRARY` names, the one beside this library, and the loader's.
fn library_path() -> PathBuf {
    // SAFETY: the name is a C string.
    let linked = file_at(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"vkf_get_api".as_ptr()) });
    let named = std::env::var_os("VKFERRY_LIBRARY").filter(|path| !path.is_empty());
    let own = file_at(library_path as *const _);
    let mut beside = (own.iter()).flat_map(|own| FILE_NAMES.map(|name| own.with_file_name(name)));
    (linked.or(named.map(PathBuf::from)))
        .or_else(|| beside.find(|path| path.is_file()))
        .unwrap_or_else(|| FILE_NAMES[0].into())
}

pub fn code_of(status: VkfStatus) -> cudaError {
    match status {
        VKF_OK => cudaSuccess,
        VKF_NOT_READY => cudaErrorNotReady,
        VKF_ERROR_INVALID_ARGUMENT | VKF_ERROR_OUT_OF_RANGE => cudaErrorInvalidValue,
        VKF_ERROR_INVALID_HANDLE => cudaErrorInvalidResourceHandle,
        VKF_ERROR_OUT_OF_MEMORY => cudaErrorMemoryAllocation,
        VKF_ERROR_NO_DEVICE => cudaErrorNoDevice,
        VKF_ERROR_UNSUPPORTED => cudaErrorNotSupported,
        VKF_ERROR_DEVICE_LOST => cudaErrorLaunchFailure,
        VKF_ERROR_FORKED => cudaErrorInitializationError,
        VKF_ERROR_WOULD_BLOCK => cudaErrorNotPermitted,
        _ => cudaErrorUnknown,
    }
}

impl Runtime {
    fn new(api: &'static VkfApi) -> Result<Self> {
        let mut runtime = Self {
            api,
            context: null_mut(),
            devices: Vec::new(),
            memory: Mutex::default(),
            handles: Mutex::default(),
        };
        let desc = sized!(VkfContextDesc {
            flags: VKF_CONTEXT_ALL_DEVICES | VKF_CONTEXT_PTX
        });
        let context = vkf_get!(runtime.context_create(&desc), null_mut());
        runtime.context =
            context.map_err(recode(cudaErrorInvalidValue, cudaErrorInitializationError))?;
        let added = runtime.add_devices();
        if added.is_err() {
            vkf!(runtime.context_destroy(runtime.context)).ok();
        }
        added.map(|()| runtime)
    }

    fn add_devices(&mut self) -> Result {
        let context = self.context;
        for device in 0..vkf_get!(self.context_device_count(context), 0)? as c_int {
            let empty = Properties::blank();
            self.devices.push(Device {
                properties: vkf_get!(self.context_device_properties(context, device), empty)?,
                null_stream: vkf_get!(
                    self.stream_create(context, device, VKF_STREAM_LEGACY),
                    null_mut()
                )?,
                flags: AtomicU32::new(0),
            });
            lock(&self.memory).add_device()?;
        }
        Ok(())
    }

    /// Destroys the context, unless another thread has. The next call makes another.
    pub fn end(&'static self) -> Result {
        if !running().is_some_and(|current| std::ptr::eq(current, self)) {
            return Ok(());
        }
        // Callbacks that are still to run may make calls, so the runtime stays until they have.
        match vkf!(self.context_destroy(self.context)) {
            Ok(()) => CURRENT.store(null_mut(), Release),
            Err(cudaErrorInvalidResourceHandle) => {}
            Err(code) => return Err(code),
        }
        drop(std::mem::take(&mut *lock(&self.memory)));
        drop(std::mem::take(&mut *lock(&self.handles)));
        crate::stream::forget_per_thread_streams();
        crate::owners::forget_owners();
        Ok(())
    }

    #[inline]
    pub fn check(&self, status: VkfStatus) -> Result {
        match status {
            VKF_OK => Ok(()),
            status => Err(self.explain(status)),
        }
    }

    #[cold]
    fn explain(&self, status: VkfStatus) -> cudaError {
        if status > VKF_OK {
            return code_of(status);
        }
        // SAFETY: the C string lasts until this thread's next failure in vkferry.
        let sentence = unsafe { CStr::from_ptr((self.api.last_error)()) }.to_string_lossy();
        match status == VKF_ERROR_DEVICE_LOST && sentence.contains(EXIT_CAUSE) {
            true => failure!(cudaErrorCudartUnloading, "{sentence}"),
            false => failure!(code_of(status), "{sentence}"),
        }
    }

    #[inline]
    pub fn device(&self, number: c_int) -> Result<&Device> {
        self.devices.get(number as usize).ok_or_else(|| {
            let count = self.devices.len();
            failure!(
                cudaErrorInvalidDevice,
                "there is no device {number}; the process has {count}"
            )
        })
    }
}
