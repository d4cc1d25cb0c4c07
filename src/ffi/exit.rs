//! The exit of a process that has live contexts.
//!
//! Drivers and layers have exit handlers of their own, after which no thread may call them. Some
//! are registered at the first use of a function, and so run before the library's. Pending work is
//! therefore awaited even earlier, when the main thread's locals are destroyed. A context that is
//! idle by then stays usable for static destructors, and any other is halted.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::handles::CONTEXTS;
use crate::context::Context;
use crate::error::contain;
use crate::os::process;

/// How long pending work is awaited: once when the main thread's locals go, and again at `atexit`.
const GRACE: Duration = Duration::from_secs(1);
const GRACE_FOR_CALLBACKS: Duration = Duration::from_millis(100);

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// A local of the main thread, whose destructor runs before any exit handler.
struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        finish_pending_work();
    }
}

thread_local! {
    static MAIN_THREAD: MainThread = const { MainThread };
}

/// Whether the contexts have been halted.
#[inline]
pub fn has_begun() -> bool {
    HAS_BEGUN.load(Relaxed)
}

/// Called once a device exists, so that the handler runs before those that its driver has by then.
pub fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| process::at_exit(at_exit));
    if process::is_main_thread() {
        // It fails only once the thread's locals are gone.
        let _ = MAIN_THREAD.try_with(|_| ());
    }
}

extern "C" fn at_exit() {
    finish_pending_work();
    for_each_context(Context::halt);
    HAS_BEGUN.store(true, Relaxed);
}

fn finish_pending_work() {
    let start = Instant::now();
    for_each_context(|context| {
        if !context.drain_until(start + GRACE_FOR_CALLBACKS, start + GRACE) {
            context.halt();
        }
    });
}

/// A forked child has none of the threads, and perhaps locks that they held.
fn for_each_context(action: impl Fn(&Context)) {
    if !process::is_forked() {
        let _ = contain(|| {
            CONTEXTS.all().iter().for_each(|context| action(context));
            Ok(())
        });
    }
}
