//! Threads, forks and exit.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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

/// Starts a thread that takes none of the host's asynchronous signals.
#[cfg(not(all(test, feature = "shuttle")))]
pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> crate::error::Result<std::thread::JoinHandle<()>> {
    /// What C programs expect, since their callbacks run here.
    const STACK_SIZE: usize = 8 << 20;
    const FAULTS: [i32; 6] = [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGTRAP,
        libc::SIGSYS,
    ];
    // SAFETY: both sets are plain data, filled before they are read.
    let previous = unsafe {
        let (mut blocked, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        for signal in FAULTS {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
        previous
    };
    let builder = std::thread::Builder::new().name(name.into());
    let thread = builder.stack_size(STACK_SIZE).spawn(body);
    // SAFETY: `previous` is the mask that this thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    thread.map_err(|error| crate::error::out_of_memory!("cannot start a thread: {error}"))
}
