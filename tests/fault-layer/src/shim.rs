//! `mmap` and `pthread_create`, for a process that has this library in `LD_PRELOAD`. Only vkferry's
//! own calls are counted and failed: what a driver does without memory or threads is not under test.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use libc::{off_t, pthread_attr_t, pthread_t};
use rangemap::RangeSet;

use crate::pages::page_size;
use crate::{ledger, lock};

static MAPPED: LazyLock<Mutex<RangeSet<usize>>> = LazyLock::new(Mutex::default);

/// The name of the file that holds this code.
fn file_of(code: *const c_void) -> &'static [u8] {
    // SAFETY: dladdr takes any address, and the file stays loaded while its code is on the stack.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(code, &mut info) == 0 {
            return b"";
        }
        let path = CStr::from_ptr(info.dli_fname).to_bytes();
        path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
    }
}

fn is_called_by_vkferry() -> bool {
    let mut frames = [std::ptr::null_mut(); 6];
    // SAFETY: the length is the array's.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let mut files = frames[..depth as usize].iter().map(|&code| file_of(code));
    let this_file = files.next();
    files
        .find(|&file| Some(file) != this_file)
        .is_some_and(|file| file.starts_with(b"libvkferry.so"))
}

fn track(start: *mut c_void, size: usize, change: fn(&mut RangeSet<usize>, Range<usize>)) {
    let page = page_size() as usize;
    let mut mapped = lock(&MAPPED);
    change(
        &mut mapped,
        start.addr()..start.addr() + size.next_multiple_of(page),
    );
    let bytes: usize = mapped.iter().map(Range::len).sum();
    ledger::set("live", "mapped_bytes", bytes as i64);
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mmap(
    address: *mut c_void,
    size: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    let is_under_test = is_called_by_vkferry();
    if is_under_test && ledger::is_due("mmap") {
        // SAFETY: this is the calling thread's errno.
        unsafe { *libc::__errno_location() = libc::ENOMEM };
        return libc::MAP_FAILED;
    }
    // SAFETY: the caller's own call, under the name that is not replaced here.
    let start = unsafe { libc::mmap64(address, size, protection, flags, fd, offset) };
    if is_under_test && start != libc::MAP_FAILED {
        track(start, size, RangeSet::insert);
    }
    start
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn munmap(start: *mut c_void, size: usize) -> c_int {
    // First, since another thread may be given this address as soon as it is free.
    if size > 0 {
        track(start, size, RangeSet::remove);
    }
    // SAFETY: the caller's own call.
    unsafe { libc::syscall(libc::SYS_munmap, start, size) as c_int }
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(
        *mut pthread_t,
        *const pthread_attr_t,
        *const c_void,
        *mut c_void,
    ) -> c_int;
    if is_called_by_vkferry() && ledger::is_due("pthread_create") {
        return libc::EAGAIN;
    }
    // SAFETY: the next definition is the C library's, which has this type.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        std::mem::transmute::<*mut c_void, Create>(next)(thread, attributes, start, argument)
    }
}
