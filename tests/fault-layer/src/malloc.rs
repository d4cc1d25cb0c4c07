//! The C heap, for a process that has this library in `LD_PRELOAD`. Only vkferry's own requests are
//! counted and failed, and only once `watch` has been called.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ledger;

/// The first address of vkferry's code, and its size.
static CODE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
}

/// Finds vkferry, which must have been loaded.
pub fn watch() {
    unsafe extern "C" fn note(file: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes a loaded file.
        let (file, name, headers) = unsafe {
            let file = &*file;
            let headers = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
            (file, CStr::from_ptr(file.dlpi_name), headers)
        };
        if name.to_bytes().ends_with(b"libvkferry.so")
            && let Some(code) = headers
                .iter()
                .find(|header| header.p_flags & libc::PF_X != 0)
        {
            CODE[0].store((file.dlpi_addr + code.p_vaddr) as usize, Relaxed);
            CODE[1].store(code.p_memsz as usize, Relaxed);
        }
        0
    }
    // SAFETY: `note` ignores its last argument.
    unsafe { libc::dl_iterate_phdr(Some(note), null_mut()) };
}

fn unless_due(caller: usize, request: impl FnOnce() -> *mut c_void) -> *mut c_void {
    let is_under_test = caller.wrapping_sub(CODE[0].load(Relaxed)) < CODE[1].load(Relaxed);
    match is_under_test && ledger::is_due("malloc") {
        true => null_mut(),
        false => request(),
    }
}

/// Exports a function whose body also gets the return address. A backtrace would take too long,
/// since a driver's compiler allocates millions of times.
macro_rules! interpose {
    ($name:ident, |$a:pat_param, $b:pat_param, $c:pat_param, $caller:ident| $body:expr) => {
        /// # Safety
        /// As for the C library's.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            unsafe extern "C" fn body($a: usize, $b: usize, $c: usize, $caller: usize) -> usize {
                // SAFETY: the caller's own request.
                unsafe { ($body) as usize }
            }
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym body);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x3, x30", "b {}", sym body);
        }
    };
}

interpose!(malloc, |size, _, _, caller| unless_due(caller, || {
    __libc_malloc(size)
}));
interpose!(calloc, |count, size, _, caller| unless_due(caller, || {
    __libc_calloc(count, size)
}));
interpose!(realloc, |block, size, _, caller| unless_due(caller, || {
    __libc_realloc(block as _, size)
}));
interpose!(posix_memalign, |out, alignment, size, caller| {
    match unless_due(caller, || __libc_memalign(alignment, size)) {
        block if block.is_null() => libc::ENOMEM,
        block => {
            (out as *mut *mut c_void).write(block);
            0
        }
    }
});
