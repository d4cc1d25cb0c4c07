//! What is noted when the library is loaded. Looking a symbol up later would take the dynamic
//! linker's lock, whose holder may be a plugin's constructor or destructor that waits for this
//! thread.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::cpus::CpuSet;

/// The process as it was then.
pub(super) struct AtLoad {
    /// The main thread's.
    pub cpus: Option<CpuSet>,
    /// The address of the C library's `exit`.
    pub exit: usize,
    pub py_is_initialized: Option<extern "C" fn() -> c_int>,
}

pub(super) static AT_LOAD: OnceLock<AtLoad> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: the names are C strings, and Python's function has this type on any thread.
    AT_LOAD.get_or_init(|| unsafe {
        let c_library = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let exit = libc::dlsym(c_library, c"exit".as_ptr());
        let python = libc::dlsym(libc::RTLD_DEFAULT, c"Py_IsInitialized".as_ptr());
        // A missing symbol is no error of the host's.
        libc::dlerror();
        AtLoad {
            cpus: CpuSet::of_thread(std::process::id()),
            exit: exit.addr(),
            py_is_initialized: std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(
                python,
            ),
        }
    });
}
