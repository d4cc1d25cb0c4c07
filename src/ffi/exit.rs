//! The exit of a process that has live contexts.
//!
//! Drivers and layers have exit handlers of their own, after which no thread may call them. Some
//! are registered at the first use of a function, and so run before the library's. Pending work is
//! therefore awaited even earlier, when the main thread's locals are destroyed. A context that is
//! idle by then stays usable for static destructors, and any other is halted.
//!
//! A signal handler may call `exit` on a thread that holds any lock, that of `malloc` included. So
//! nothing here blocks on one or allocates, and every wait has a deadline.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::handles::CONTEXTS;
use crate::error::contain;
use crate::os::process;
use crate::os::thread::Uncancellable;
use crate::stream::ON_LONG_WAIT;
use crate::thread_state::Running;
use crate::{log, sync};

/// How long pending work is awaited: once when the main thread's locals go, and again at `atexit`.
const GRACE: Duration = Duration::from_secs(1);
const GRACE_FOR_CALLBACKS: Duration = Duration::from_millis(100);
/// How long a library thread is awaited that is inside the driver, such as in its compiler.
const GRACE_FOR_DRIVER: Duration = Duration::from_secs(5);

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static HAS_AWAITED_WORK: AtomicBool = AtomicBool::new(false);
static WATCHES_MAIN_THREAD: AtomicBool = AtomicBool::new(false);

/// A local of the main thread, whose destructor runs before any exit handler.
struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        finish_pending_work(false);
    }
}

thread_local! {
    static MAIN_THREAD: MainThread = const { MainThread };
}

/// Whether the contexts have been halted. A forked child gets its own error instead.
#[inline]
pub fn has_begun() -> bool {
    HAS_BEGUN.load(Relaxed) && !process::is_forked()
}

/// Whether the library has seen the process begin to exit.
pub fn is_known() -> bool {
    HAS_AWAITED_WORK.load(Relaxed)
}

/// Called once a device exists, so that the handler runs before those that its driver has by then.
pub fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| process::at_exit(at_exit));
    ON_LONG_WAIT.get_or_init(|| on_long_wait);
    // It fails only once the thread's locals are gone.
    if process::is_main_thread() && MAIN_THREAD.try_with(|_| ()).is_ok() {
        WATCHES_MAIN_THREAD.store(true, Relaxed);
    }
}

/// Whether the process is exiting, as far as this thread can tell. It may be slow.
fn is_under_way() -> bool {
    is_known() || process::is_inside_exit()
}

/// Waits while `log::is_running`, and gives true. During exit it soon gives up, and gives false.
pub fn await_log_callbacks(or_current: bool) -> bool {
    let have_returned = || (!log::is_running(or_current)).then_some(());
    while sync::retry_until(Instant::now() + GRACE_FOR_CALLBACKS, have_returned).is_none() {
        if is_under_way() {
            return false;
        }
    }
    true
}

/// Some of the host's destructors run before any of the library's: its younger thread-locals, and
/// when another thread exits, its younger statics. Work that they enqueue later may take its time,
/// unless a callback holds it up.
fn on_long_wait(is_held: bool) {
    let is_awaited = is_known() || (WATCHES_MAIN_THREAD.load(Relaxed) && process::is_main_thread());
    if (is_held || !is_awaited) && is_under_way() {
        finish_pending_work(false);
    }
}

extern "C" fn at_exit() {
    finish_pending_work(true);
    HAS_BEGUN.store(true, Relaxed);
}

/// Halts the contexts whose work does not end in time, or if `halts_all` every one.
fn finish_pending_work(halts_all: bool) {
    // A forked child has none of the threads.
    if process::is_forked() {
        return;
    }
    let (start, _uncancellable) = (Instant::now(), Uncancellable::new());
    HAS_AWAITED_WORK.store(true, Relaxed);
    // Threads may be waiting for a lock that this one holds.
    let is_interrupted = Running::now().is_library();
    let last_moment = start
        + if is_interrupted {
            GRACE
        } else {
            GRACE_FOR_DRIVER
        };
    let finish = || {
        CONTEXTS.visit_all(|context| context.resources.end_preparation(last_moment));
        let (start, deadline) = (Instant::now(), last_moment.min(Instant::now() + GRACE));
        CONTEXTS.visit_all(|context| {
            let is_done = || context.drain_until(start, deadline, GRACE_FOR_CALLBACKS);
            if !context.is_halted() && (!is_done() || halts_all) {
                context.halt(last_moment);
            }
        });
        Ok(())
    };
    let _ = contain(finish);
}
