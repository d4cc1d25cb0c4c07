//! The process's log: stderr under `VKFERRY_LOG`, and the caller's callback.
//!
//! Code logs under any lock. So a line for the callback waits with its thread until that holds
//! none: the end of the call, or of a library thread's piece of work.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::fmt;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use vkferry_abi::*;

use crate::error::{Result, invalid};
use crate::invariants::Rank;
use crate::os::thread::Uncancellable;
use crate::reserve;
use crate::sync::Mutex;
use crate::thread_state::Running;

/// A `VKF_LOG_*` level.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum Level {
    Error = VKF_LOG_ERROR,
    Warning = VKF_LOG_WARNING,
    Info = VKF_LOG_INFO,
    Debug = VKF_LOG_DEBUG,
}

impl Level {
    pub fn from_abi(level: u32) -> Result<Self> {
        let all = [Self::Error, Self::Warning, Self::Info, Self::Debug];
        all.into_iter()
            .find(|known| *known as u32 == level)
            .ok_or_else(|| invalid!("{level} is not a VKF_LOG_* level"))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
            Self::Debug => "debug",
        }
    }
}

/// The caller's log callback. Each of its running calls holds a reference.
pub type Sink = Arc<dyn Fn(Level, &CStr) + Send + Sync>;

/// The log callback, and earlier ones that may still be running.
struct Sinks {
    current: Option<(Level, Sink)>,
    replaced: Vec<Sink>,
}

/// Lines for the callback. Without a destructor, they can be kept in a thread's last moments too.
type Lines = ManuallyDrop<Vec<(Level, CString)>>;

static STDERR_LEVEL: AtomicU32 = AtomicU32::new(0);
static SINK_LEVEL: AtomicU32 = AtomicU32::new(0);
static SINKS: Mutex<Sinks> = Mutex::new(
    Rank::Log,
    Sinks {
        current: None,
        replaced: Vec::new(),
    },
);

thread_local! {
    static LINES: Cell<Lines> = const { Cell::new(Lines::new(Vec::new())) };
    static HAS_LINES: Cell<bool> = const { Cell::new(false) };
    static IS_DELIVERING: Cell<bool> = const { Cell::new(false) };
}

pub fn set_stderr_level(level: Option<Level>) {
    STDERR_LEVEL.store(level.map_or(0, |level| level as u32), Relaxed);
}

pub fn set_sink(sink: Option<(Level, Sink)>) {
    let mut sinks = SINKS.lock();
    SINK_LEVEL.store(sink.as_ref().map_or(0, |sink| sink.0 as u32), Relaxed);
    let previous = std::mem::replace(&mut sinks.current, sink);
    sinks
        .replaced
        .extend(previous.map(|(_, previous)| previous));
}

/// Whether another thread is inside a callback that has been replaced, or if `or_current` inside
/// any.
pub fn is_running(or_current: bool) -> bool {
    let mut sinks = SINKS.lock();
    sinks
        .replaced
        .retain_mut(|sink| Arc::get_mut(sink).is_none());
    let current = sinks
        .current
        .iter()
        .filter(|_| or_current)
        .map(|(_, sink)| sink);
    let calls = sinks
        .replaced
        .iter()
        .chain(current)
        .map(|sink| Arc::strong_count(sink) - 1);
    calls.sum::<usize>() > usize::from(IS_DELIVERING.get())
}

pub fn write(level: Level, message: fmt::Arguments) {
    if level as u32 <= STDERR_LEVEL.load(Relaxed) {
        // One write keeps the lines of several threads apart. A closed stderr is no failure.
        let line = format!("vkferry {}: {message}\n", level.name());
        let _uncancellable = Uncancellable::new();
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
    if level as u32 <= SINK_LEVEL.load(Relaxed)
        && let Ok(line) = CString::new(message.to_string().replace('\0', " "))
    {
        let mut lines = LINES.take();
        if lines.is_empty() || !reserve::is_short() {
            lines.push((level, line));
        }
        LINES.set(lines);
        HAS_LINES.set(true);
    }
}

#[inline]
pub fn has_lines() -> bool {
    HAS_LINES.get()
}

/// Gives this thread's lines to the callback. The thread holds no lock, and is not inside
/// `contain`.
#[inline]
pub fn deliver() {
    if has_lines() {
        deliver_lines();
    }
}

#[cold]
#[inline(never)]
fn deliver_lines() {
    // The callback's own exit handlers may call the library, and log.
    if IS_DELIVERING.replace(true) {
        return;
    }
    scopeguard::defer!(IS_DELIVERING.set(false));
    HAS_LINES.set(false);
    for (level, line) in ManuallyDrop::into_inner(LINES.take()) {
        let sink = SINKS.lock().current.clone();
        if let Some((_, sink)) = sink.filter(|(wanted, _)| level as u32 <= *wanted as u32) {
            let _restored = (Running::Callback.enter(), Uncancellable::new());
            sink(level, &line);
        }
    }
}

macro_rules! log {
    ($level:ident, $($text:tt)+) => {
        $crate::log::write($crate::log::Level::$level, format_args!($($text)+))
    };
}
pub(crate) use log;
