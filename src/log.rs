//! The process's log: stderr under `VKFERRY_LOG`, and the caller's callback.

use std::ffi::{CStr, CString};
use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use vkferry_abi::*;

use crate::error::{Result, invalid};
use crate::invariants::Rank;
use crate::sync::RwLock;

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

/// The caller's log callback.
type Sink = Box<dyn Fn(Level, &CStr) + Send + Sync>;

static STDERR_LEVEL: AtomicU32 = AtomicU32::new(0);
static SINK_LEVEL: AtomicU32 = AtomicU32::new(0);
static SINK: RwLock<Option<(Level, Sink)>> = RwLock::new(Rank::Log, None);

pub fn set_stderr_level(level: Option<Level>) {
    STDERR_LEVEL.store(level.map_or(0, |level| level as u32), Relaxed);
}

pub fn set_sink(sink: Option<(Level, Sink)>) {
    let mut current = SINK.write();
    SINK_LEVEL.store(sink.as_ref().map_or(0, |sink| sink.0 as u32), Relaxed);
    *current = sink;
}

pub fn write(level: Level, message: fmt::Arguments) {
    if level as u32 <= STDERR_LEVEL.load(Relaxed) {
        // One write keeps the lines of several threads apart. A closed stderr is no failure.
        let line = format!("vkferry {}: {message}\n", level.name());
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
    if level as u32 <= SINK_LEVEL.load(Relaxed)
        && let Some((wanted, sink)) = &*SINK.read()
        && level as u32 <= *wanted as u32
        && let Ok(line) = CString::new(message.to_string().replace('\0', " "))
    {
        sink(level, &line);
    }
}

macro_rules! log {
    ($level:ident, $($text:tt)+) => {
        $crate::log::write($crate::log::Level::$level, format_args!($($text)+))
    };
}
pub(crate) use log;
