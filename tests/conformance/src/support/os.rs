//! What tests ask of the operating system.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::time::Duration;

use super::{Mapping, Outcome, Ptr};
use crate::harness::{Stop, is_alone, judge};

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

fn succeeded<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

pub fn page_size() -> usize {
    // SAFETY: the call takes a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn file_holding(bytes: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Ok(file)
}

fn map_shared(file: File, size: usize) -> io::Result<Mapping> {
    file.set_len(size as u64)?;
    Mapping::of_file(file, size, READ_WRITE, libc::MAP_SHARED)
}

/// A writable shared mapping of a temporary file.
pub fn file_mapping(size: usize) -> io::Result<Mapping> {
    map_shared(tempfile::tempfile()?, size)
}

/// Shared memory that the size of /dev/shm does not bound.
pub fn memfd_mapping(size: usize) -> io::Result<Mapping> {
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = unsafe {
        let fd = libc::memfd_create(c"vkferry-conformance".as_ptr(), libc::MFD_CLOEXEC);
        File::from_raw_fd(succeeded(fd)?)
    };
    map_shared(file, size)
}

/// An attached System V segment.
pub struct SystemV(pub Ptr);

impl SystemV {
    pub fn new(size: usize) -> io::Result<Self> {
        // SAFETY: the segment is new, the kernel picks its address, and it goes when it is detached.
        let address = unsafe {
            let id = succeeded(libc::shmget(libc::IPC_PRIVATE, size, 0o600))?;
            let address = libc::shmat(id, std::ptr::null(), 0);
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            address
        };
        succeeded(address as isize)?;
        Ok(Self(address.into()))
    }
}

impl Drop for SystemV {
    fn drop(&mut self) {
        // SAFETY: `new` attached this address.
        unsafe { libc::shmdt(self.0.raw()) };
    }
}

/// Changes the protection of whole pages of a mapping.
pub fn protect(mapping: &Mapping, offset: usize, size: usize, protection: i32) -> io::Result<()> {
    assert!(offset + size <= mapping.size());
    // SAFETY: the pages are the mapping's, and the test then touches them only as they allow.
    succeeded(unsafe { libc::mprotect(mapping.at(offset).raw(), size, protection) }).map(drop)
}

/// Puts new, zeroed pages at the mapping's address.
pub fn replace_pages(mapping: &Mapping) -> io::Result<()> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    let (start, size) = (mapping.ptr().raw(), mapping.size());
    // SAFETY: the range is the mapping's own.
    succeeded(unsafe { libc::mmap(start, size, READ_WRITE, flags, -1, 0) } as isize).map(drop)
}

/// Unmaps the mapping's second page. Another thread could be given it, so the test is isolated.
pub fn punch_hole(mapping: &Mapping) -> io::Result<Ptr> {
    assert!(is_alone() && mapping.size() >= 3 * page_size());
    let hole = mapping.at(page_size());
    // SAFETY: the page is the mapping's, and the test no longer touches it.
    succeeded(unsafe { libc::munmap(hole.raw(), page_size()) }).map(|_| hole)
}

pub fn thread_id() -> i32 {
    // SAFETY: the call takes nothing.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

fn is_in_state(thread: i32, state: char) -> bool {
    let stat = fs::read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with(state))
}

pub fn is_asleep(thread: i32) -> bool {
    is_in_state(thread, 'S')
}

pub fn threads() -> io::Result<usize> {
    Ok(fs::read_dir("/proc/self/task")?.count())
}

pub fn descriptors() -> io::Result<usize> {
    Ok(fs::read_dir("/proc/self/fd")?.count())
}

/// A line such as "VmRSS: 12 kB" of a file in /proc, in bytes.
fn proc_bytes(path: &str, key: &str) -> io::Result<usize> {
    let text = fs::read_to_string(path)?;
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    let kib = value.and_then(|value| value.split_whitespace().next()?.parse::<usize>().ok());
    Ok(kib.ok_or(io::ErrorKind::InvalidData)? * 1024)
}

pub fn resident_bytes() -> io::Result<usize> {
    proc_bytes("/proc/self/status", "VmRSS:")
}

/// Runs `work` while the process may map only `room` more bytes.
pub fn with_address_space<T>(room: usize, work: impl FnOnce() -> T) -> io::Result<T> {
    assert!(is_alone());
    let mut before = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the output is a live rlimit.
    succeeded(unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut before) })?;
    // SAFETY: the input is a live rlimit.
    let set = |limit| succeeded(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) });
    let rlim_cur = (proc_bytes("/proc/self/status", "VmSize:")? + room) as libc::rlim_t;
    set(libc::rlimit { rlim_cur, ..before })?;
    let result = work();
    set(before).map(|_| result)
}

/// A limit of this process's control group, or usize::MAX.
pub fn cgroup_limit(name: &str) -> usize {
    let text = fs::read_to_string(format!("/sys/fs/cgroup/{name}")).unwrap_or_default();
    text.trim().parse().unwrap_or(usize::MAX)
}

/// Skips the test unless it would take at most half of the memory that is available.
pub fn need_host_memory(bytes: usize) -> Outcome {
    let available = proc_bytes("/proc/meminfo", "MemAvailable:")?.min(cgroup_limit("memory.max"));
    need!(
        bytes <= available / 2,
        "it needs {} MiB, over half of the {} MiB of host memory available",
        bytes >> 20,
        available >> 20
    );
    Ok(())
}

/// The threads whose name starts with one of these.
pub fn threads_named(names: &[&str]) -> io::Result<Vec<i32>> {
    let is_named = |thread: &i32| {
        let name = fs::read_to_string(format!("/proc/self/task/{thread}/comm"));
        name.is_ok_and(|name| names.iter().any(|start| name.starts_with(start)))
    };
    let threads = fs::read_dir("/proc/self/task")?.flatten();
    Ok(threads
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(is_named)
        .collect())
}

/// What a thread of this process has used.
pub fn cpu_time(thread: i32) -> Duration {
    // This is how Linux numbers a thread's clock.
    let clock = !thread << 3 | 6;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the output is a live timespec.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn is_mapped(file_name: &str) -> io::Result<bool> {
    Ok(fs::read_to_string("/proc/self/maps")?.contains(file_name))
}

/// Sets a variable until it is dropped.
#[must_use = "dropping it restores the variable"]
pub struct Variable(&'static str, Option<std::ffi::OsString>);

impl Variable {
    pub fn set(name: &'static str, value: impl Into<std::ffi::OsString>) -> Self {
        let before = Self(name, std::env::var_os(name));
        Self::put(name, Some(value.into()));
        before
    }

    /// Removes all that steers the choice of the default device.
    pub fn unset_device_choice() -> Vec<Self> {
        let unset = |name| {
            let before = Self(name, std::env::var_os(name));
            Self::put(name, None);
            before
        };
        let names = vkferry_client::DEVICE_MASKS.into_iter();
        names.chain(["VKFERRY_DEVICE"]).map(unset).collect()
    }

    fn put(name: &str, value: Option<std::ffi::OsString>) {
        assert!(is_alone());
        // SAFETY: the test is alone in its process, and no context is being made.
        unsafe {
            match value {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
}

impl Drop for Variable {
    fn drop(&mut self) {
        Self::put(self.0, self.1.take());
    }
}

/// Ends the process at once, with a status that tells whether `test` passed.
pub fn exit_with(test: impl FnOnce() -> Outcome) -> ! {
    let outcome = judge(test);
    if let Err(Stop::Failed(text) | Stop::Skipped(text)) = &outcome {
        eprintln!("{text}");
    }
    // SAFETY: the call takes a number.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

/// Ends the main thread, which is the caller. Another then runs `test`, as [`exit_with`] does.
pub fn after_main_thread(test: impl FnOnce() -> Outcome + Send + 'static) -> ! {
    let main = thread_id();
    assert!(is_alone() && main as u32 == std::process::id());
    std::thread::spawn(move || {
        crate::harness::follow_parent();
        while !is_in_state(main, 'Z') {
            std::thread::yield_now();
        }
        exit_with(test)
    });
    // SAFETY: the other thread borrows nothing. pthread_exit would unwind, which Rust forbids.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
    unreachable!("the thread has ended")
}

/// Runs `test` in a forked child, and waits for it to pass.
#[track_caller]
pub fn in_fork(test: impl FnOnce() -> Outcome) -> io::Result<()> {
    assert!(is_alone());
    // SAFETY: the test is alone in its process, and the C library's allocator survives a fork.
    let child = succeeded(unsafe { libc::fork() })?;
    if child == 0 {
        crate::harness::follow_parent();
        exit_with(test);
    }
    let mut status = 0;
    // SAFETY: the output is a live integer.
    succeeded(unsafe { libc::waitpid(child, &mut status, 0) })?;
    assert_eq!(status, 0, "the wait status of the forked child");
    Ok(())
}

/// Closes a descriptor that the library handed over.
pub fn close(fd: i32) -> io::Result<()> {
    // SAFETY: the descriptor is the caller's, and nothing else owns it.
    succeeded(unsafe { libc::close(fd) }).map(drop)
}

/// Whether the page at this address is mapped, with any protection.
pub fn is_address_taken(ptr: Ptr) -> bool {
    let page = Ptr(ptr.0 / page_size() * page_size());
    // SAFETY: the call only looks the page up, and writes one byte.
    unsafe { libc::mincore(page.raw(), 1, &mut 0) == 0 }
}
