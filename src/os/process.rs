//! Forks and exit.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::at_load::AT_LOAD;

static FORKED: AtomicBool = AtomicBool::new(false);

/// From now on, `is_forked` holds in the children of this process.
pub fn watch_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler is async-signal-safe, and the library is never unmapped.
    WATCHING.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

#[inline]
pub fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

pub fn is_main_thread() -> bool {
    // SAFETY: neither call has preconditions.
    unsafe { libc::gettid() == libc::getpid() }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unmapped.
    unsafe { libc::atexit(handler) };
}

/// Whether this thread is running exit handlers, which only its stack can tell. It is slow.
pub fn is_inside_exit() -> bool {
    /// `_URC_NO_REASON` and `_URC_NORMAL_STOP`.
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: unsafe extern "C" fn(*mut c_void, &mut bool) -> c_int,
            is_found: &mut bool,
        ) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn visit(frame: *mut c_void, is_found: &mut bool) -> c_int {
        // SAFETY: the unwinder passes a frame.
        let function = unsafe { _Unwind_GetRegionStart(frame) };
        *is_found = AT_LOAD
            .get()
            .is_some_and(|at_load| at_load.exit == function && function != 0);
        if *is_found { STOP } else { GO_ON }
    }
    let mut is_found = false;
    // The bottom of a fibre's stack can crash the unwinder.
    if is_on_own_stack((&raw const is_found).addr()) {
        // SAFETY: it only reads the stack.
        unsafe { _Unwind_Backtrace(visit, &mut is_found) };
    }
    is_found
}

/// Whether an address is on the thread's stack, or on the one for its signal handlers.
fn is_on_own_stack(address: usize) -> bool {
    thread_local! {
        /// Its start and size. For the main thread, finding them reads the list of mappings.
        static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    }
    // SAFETY: both results are plain data, read only once they are filled.
    unsafe {
        let mut for_signals: libc::stack_t = std::mem::zeroed();
        if libc::sigaltstack(std::ptr::null(), &mut for_signals) == 0
            && for_signals.ss_flags & libc::SS_ONSTACK != 0
        {
            return true;
        }
        let mut attributes = std::mem::zeroed();
        if STACK.get().is_none()
            && libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0
        {
            let (mut start, mut size) = (std::ptr::null_mut(), 0);
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
            STACK.set(Some((start.addr(), size)));
        }
    }
    STACK
        .get()
        .is_some_and(|(start, size)| address.wrapping_sub(start) < size)
}
