//! What the operating system says about processors, their time and memory.

use std::fs;
use std::mem::MaybeUninit;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use libloading::os::unix::Library;
use vkferry_client::Mapping;

use crate::outcome::skip;
use crate::units;

/// How many CPUs this process may use.
pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The CPU time of all this process's threads so far, those that have ended included.
fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it only writes the struct. Linux always has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The process's CPU time, once its threads have gone to sleep. The clock lags for a running thread
/// by up to a tick of the scheduler, and a thread that still spins belongs to the work before.
pub fn settled_cpu_time() -> Duration {
    const LONGEST_TICK: Duration = Duration::from_millis(10);
    let mut time = cpu_time();
    for _ in 0..20 {
        thread::sleep(LONGEST_TICK);
        let before = std::mem::replace(&mut time, cpu_time());
        if time - before < LONGEST_TICK / 4 {
            break;
        }
    }
    time
}

/// The bytes that this process could still take, within its control group's limit.
pub fn available_memory() -> usize {
    let number = |text: &str| text.split_whitespace().next()?.parse::<usize>().ok();
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let system = read("/proc/meminfo")
        .split_once("MemAvailable:")
        .and_then(|(_, rest)| Some(number(rest)? * 1024));
    let group = number(&read("/sys/fs/cgroup/memory.max"));
    system.into_iter().chain(group).min().unwrap_or(usize::MAX)
}

/// A new POSIX shared-memory segment. Touching one that is too large would end the process.
pub fn shared_segment(size: usize) -> Result<Mapping> {
    let mut status = MaybeUninit::<libc::statvfs>::zeroed();
    // SAFETY: the path is a C string, and the struct is all integers, so it is valid filled or not.
    let status = unsafe {
        libc::statvfs(c"/dev/shm".as_ptr(), status.as_mut_ptr());
        status.assume_init()
    };
    let room = (status.f_bavail as usize * status.f_frsize as usize).min(available_memory() / 2);
    if size > room {
        let (size, room) = (units::size(size), units::size(room));
        return skip(format!(
            "it needs {size} of shared memory, and there is room for {room}"
        ));
    }
    Mapping::shared(size).context("cannot make a shared-memory segment")
}

/// The bytes that `malloc` has handed out in the whole process, the library's bookkeeping included.
pub fn heap_in_use() -> Result<f64> {
    const MAPPED_BYTES: usize = 4;
    const ARENA_BYTES: usize = 7;
    #[repr(C)]
    struct Mallinfo2([usize; 10]);
    // Looked up at run time, so that the command also starts on an older C library.
    // SAFETY: this is the function's type, and it only reads the allocator's counters.
    let counters = unsafe {
        let function = Library::this().get::<unsafe extern "C" fn() -> Mallinfo2>(b"mallinfo2\0");
        function.map(|function| function())
    };
    match counters {
        Ok(Mallinfo2(fields)) => Ok((fields[MAPPED_BYTES] + fields[ARENA_BYTES]) as f64),
        Err(_) => skip("measuring the heap needs glibc 2.33 or later"),
    }
}

/// As [`heap_in_use`], once it stands still: the threads of destroyed streams end in their own time.
pub fn settled_heap() -> Result<f64> {
    let mut heap = heap_in_use()?;
    for _ in 0..50 {
        thread::sleep(Duration::from_millis(20));
        if std::mem::replace(&mut heap, heap_in_use()?) == heap {
            break;
        }
    }
    Ok(heap)
}
