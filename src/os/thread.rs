//! Threads: starting them, what they inherit, their signals, and cancellation.

use std::ffi::{c_int, c_void};

use super::cpus::CpuSet;

#[cfg(not(all(test, feature = "shuttle")))]
pub use start::{JoinHandle, spawn};

/// What C programs expect, whose callbacks run on the library's threads.
const STACK_SIZE: usize = 8 << 20;

/// Keeps `pthread_cancel` from acting on this thread until it is dropped. Cancelling unwinds, which
/// neither drivers nor `contain` survive.
pub struct Uncancellable(c_int);

#[allow(unused_doc_comments)]
/// cbindgen:ignore
unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

impl Uncancellable {
    #[inline]
    pub fn new() -> Self {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        let mut previous = 0;
        // SAFETY: the output is live.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
        Self(previous)
    }
}

impl Drop for Uncancellable {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the state is one that the thread had, and the output is live.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub struct SignalMask(libc::sigset_t);

impl SignalMask {
    pub fn of_this_thread() -> Self {
        Self::change(libc::SIG_BLOCK, None)
    }

    /// Gives the calling thread this mask until the result is dropped.
    pub fn apply(&self) -> impl Drop + use<> {
        Self::change(libc::SIG_SETMASK, Some(&self.0)).restored_on_drop()
    }

    /// Blocks all but the signals that a thread's own faults raise, until the result is dropped.
    fn block_asynchronous() -> impl Drop {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        // SAFETY: the set is plain data.
        let blocked = unsafe {
            let mut blocked = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            for fault in [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS] {
                libc::sigdelset(&mut blocked, fault);
            }
            blocked
        };
        Self::change(libc::SIG_BLOCK, Some(&blocked)).restored_on_drop()
    }

    fn restored_on_drop(self) -> impl Drop {
        scopeguard::guard(self, |previous| {
            Self::change(libc::SIG_SETMASK, Some(&previous.0));
        })
    }

    /// Gives the previous mask.
    fn change(how: c_int, set: Option<&libc::sigset_t>) -> Self {
        // SAFETY: both sets are plain data, and without the first nothing changes.
        unsafe {
            let mut previous = std::mem::zeroed();
            libc::pthread_sigmask(how, set.map_or(std::ptr::null(), |set| set), &mut previous);
            Self(previous)
        }
    }
}

/// Runs code that may start threads, be it the library's or a driver's. They inherit blocked
/// signals and the process's CPUs, which the calling thread has meanwhile.
pub fn starting_threads<T>(body: impl FnOnce() -> T) -> T {
    let _signals = SignalMask::block_asynchronous();
    let all = CpuSet::of_process();
    let _cpus = CpuSet::of_thread(0).filter(|own| *own != all).map(|own| {
        all.apply();
        scopeguard::guard(own, |own| own.apply())
    });
    body()
}

/// Drivers start threads with the default stack. If the host's thread-local data leaves little of
/// that, it is made larger, for good.
pub fn fit_default_stack() {
    unsafe extern "C" {
        fn pthread_getattr_default_np(attributes: *mut libc::pthread_attr_t) -> c_int;
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> c_int;
    }
    let (data, mut size) = (thread_local_size(), 0);
    // SAFETY: the attributes are used only once they are filled.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if pthread_getattr_default_np(&mut attributes) == 0 {
            libc::pthread_attr_getstacksize(&attributes, &mut size);
            if data > size / 2 && size < data + STACK_SIZE {
                libc::pthread_attr_setstacksize(&mut attributes, data + STACK_SIZE);
                pthread_setattr_default_np(&attributes);
            }
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
}

/// The thread-local data of all loaded files, which the C library takes out of a thread's stack.
fn thread_local_size() -> usize {
    unsafe extern "C" fn add(file: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes a loaded file, and passes on the pointer below.
        let (file, sum) = unsafe { (&*file, &mut *sum.cast::<usize>()) };
        for index in 0..usize::from(file.dlpi_phnum) {
            // SAFETY: the file has that many headers.
            let header = unsafe { &*file.dlpi_phdr.add(index) };
            if header.p_type == libc::PT_TLS {
                *sum += (header.p_memsz + header.p_align) as usize;
            }
        }
        0
    }
    let mut sum = 0_usize;
    // SAFETY: `add` takes its last argument for a `usize`.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}

/// The standard library's threads catch all unwinding, and so abort at a callback's `pthread_exit`.
#[cfg(not(all(test, feature = "shuttle")))]
mod start {
    use std::ffi::{CStr, c_int, c_void};
    use std::io;

    use super::{STACK_SIZE, Uncancellable, starting_threads, thread_local_size};
    use crate::error::{Result, out_of_memory};
    use crate::thread_state::Running;

    /// A thread's name and body.
    type ThreadStart = (&'static CStr, Box<dyn FnOnce() + Send>);

    /// A thread, which is detached if this is dropped.
    pub struct JoinHandle(libc::pthread_t);

    impl JoinHandle {
        pub fn join(self) {
            // SAFETY: the thread is neither joined nor detached yet, and will not be again.
            unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) };
            std::mem::forget(self);
        }
    }

    impl Drop for JoinHandle {
        fn drop(&mut self) {
            // SAFETY: the thread is neither joined nor detached yet.
            unsafe { libc::pthread_detach(self.0) };
        }
    }

    #[allow(unused_doc_comments)]
    /// cbindgen:ignore
    unsafe extern "C" {
        fn pthread_create(
            thread: *mut libc::pthread_t,
            attributes: *const libc::pthread_attr_t,
            start: unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void,
            argument: *mut c_void,
        ) -> c_int;
    }

    /// Starts a thread. Its body must `contain` whatever can panic, but not the host's callbacks.
    pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle> {
        let start: *mut ThreadStart = Box::into_raw(Box::new((name, Box::new(body))));
        // SAFETY: the attributes are set up before use. The thread owns `start`, if there is one.
        unsafe {
            let (mut thread, mut attributes) = (0, std::mem::zeroed());
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, STACK_SIZE + thread_local_size());
            let error =
                starting_threads(|| pthread_create(&mut thread, &attributes, run, start.cast()));
            libc::pthread_attr_destroy(&mut attributes);
            if error != 0 {
                drop(Box::from_raw(start));
                let error = io::Error::from_raw_os_error(error);
                return Err(out_of_memory!(
                    "cannot start a thread: {error}; see the limits on processes and address space (ulimit -u, -v)"
                ));
            }
            Ok(JoinHandle(thread))
        }
    }

    /// # Safety
    /// `start` is a `ThreadStart` in a box that nothing else owns.
    unsafe extern "C-unwind" fn run(start: *mut c_void) -> *mut c_void {
        // For good, since the thread's last destructors are the library's too.
        std::mem::forget(Uncancellable::new());
        let _running = Running::LibraryThread.enter();
        // SAFETY: by this function's contract.
        let (name, body) = *unsafe { Box::from_raw(start.cast::<ThreadStart>()) };
        // SAFETY: the name is a C string.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
        body();
        std::ptr::null_mut()
    }
}
