//! The CPUs of the process, as opposed to those of a thread that is bound to a core.

use std::sync::LazyLock;

use super::at_load::AT_LOAD;

const WORDS: usize = size_of::<libc::cpu_set_t>() / 8;
/// With its hyperthread.
const CPUS_PER_CORE: u32 = 2;

/// The CPUs of all threads before a driver has started any, since drivers widen the sets of their
/// own. The main thread counts as it was when the library was loaded, too.
static AT_FIRST_USE: LazyLock<CpuSet> = LazyLock::new(|| {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let ids = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok());
    let at_load = AT_LOAD.get().and_then(|at_load| at_load.cpus);
    let sets = ids.filter_map(CpuSet::of_thread).chain(at_load);
    sets.fold(CpuSet::default(), CpuSet::union)
});

/// A `cpu_set_t`.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct CpuSet([u64; WORDS]);

impl CpuSet {
    /// Thread 0 is the calling one.
    pub fn of_thread(id: u32) -> Option<Self> {
        let mut set = Self::default();
        // SAFETY: the size is the array's.
        let result =
            unsafe { libc::sched_getaffinity(id as _, WORDS * 8, set.0.as_mut_ptr().cast()) };
        (result == 0).then_some(set)
    }

    /// The main thread's, as for `taskset`, unless that is bound to a core.
    pub fn of_process() -> Self {
        let (first, main) = (
            *AT_FIRST_USE,
            Self::of_thread(std::process::id()).unwrap_or_default(),
        );
        match main.count() > CPUS_PER_CORE {
            true => main,
            false => main.union(first),
        }
    }

    /// Binds the calling thread. The kernel refuses an empty set, and then nothing changes.
    pub fn apply(&self) {
        // SAFETY: the size is the array's.
        unsafe { libc::sched_setaffinity(0, WORDS * 8, self.0.as_ptr().cast()) };
    }

    fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] | other.0[at]))
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }
}
