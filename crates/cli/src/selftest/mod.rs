//! `vkferry selftest`: checks the driver in seconds, and prints what a bug report needs.

mod checks;

use std::env;
use std::ffi::{CStr, c_char, c_void};
use std::fs;
use std::io::{Write, stdout};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use vkferry_client::{self as client, Context, Properties, VKF_LOG_WARNING, routes};

use self::checks::{CHECKS, Check};
use crate::environment;
use crate::info::{FEATURES, Info};
use crate::outcome::{Tally, is_skip};

const PATIENCE: Duration = Duration::from_secs(60);

/// The library's warnings and errors so far, each once.
static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

unsafe extern "C" fn keep_log_line(_user: *mut c_void, _level: u32, message: *const c_char) {
    // SAFETY: the message is a C string for the length of the call.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy().into();
    let mut log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    if !log.contains(&message) {
        log.push(message);
    }
}

/// Gives whether no check failed.
pub fn run() -> Result<bool> {
    // SAFETY: the callback needs no user data, and does not call the library.
    client::check(unsafe {
        (client::api().log_set_callback)(Some(keep_log_line), std::ptr::null_mut(), VKF_LOG_WARNING)
    })?;
    let (mut info, context) = Info::gather()?;
    context?;
    info.devices.retain(|device| device.default);
    let device = Context::new()?.properties(0)?;
    let out = &mut stdout();
    writeln!(out, "{info}\nSystem: {}\n", system())?;

    let mut tally = Tally::default();
    for (name, check) in CHECKS {
        // The name comes first, so that it shows where a driver crashed.
        write!(out, "{name:<26}")?;
        out.flush()?;
        match attempt(check) {
            Some(Ok(routes)) => {
                tally.passed += 1;
                writeln!(out, "{}", format!("ok  {routes}").trim_end())?;
            }
            Some(Err(error)) if is_skip(&error) => {
                tally.skipped += 1;
                writeln!(out, "skipped: {error:#}")?;
            }
            Some(Err(error)) => {
                tally.failed += 1;
                writeln!(out, "FAILED: {error:#}")?;
                match remedy(check, &device) {
                    Some(setting) => {
                        writeln!(out, "{:26}It passes with VKFERRY_DISABLE={setting}", "")?
                    }
                    None => writeln!(out, "{:26}No further word in VKFERRY_DISABLE helps.", "")?,
                }
            }
            None => {
                tally.failed += 1;
                writeln!(
                    out,
                    "FAILED: it did not end in {PATIENCE:?}, so the other checks are left out"
                )?;
                break;
            }
        }
    }
    writeln!(out)?;
    for line in LOG.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        writeln!(out, "Log: {line}")?;
    }
    if tally.failed > 0 {
        writeln!(out, "Put all of this output in a bug report.")?;
    }
    writeln!(out, "{tally}")?;
    Ok(tally.failed == 0)
}

fn system() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let release = read("/etc/os-release");
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    format!(
        "{}, Linux {}, {}, {} CPUs",
        name.unwrap_or("unknown distribution").trim_matches('"'),
        read("/proc/sys/kernel/osrelease").trim(),
        env::consts::ARCH,
        thread::available_parallelism().map_or(1, usize::from)
    )
}

/// Runs a check on a thread and a context of its own. Gives the routes that it took, or None if it hangs.
fn attempt(check: Check) -> Option<Result<String>> {
    let (sender, receiver) = channel();
    thread::spawn(move || sender.send(on_new_context(check)));
    match receiver.recv_timeout(PATIENCE) {
        Ok(result) => Some(result),
        Err(RecvTimeoutError::Disconnected) => Some(Err(anyhow!("the check panicked"))),
        Err(RecvTimeoutError::Timeout) => None,
    }
}

fn on_new_context(check: Check) -> Result<String> {
    let mut context = Context::new()?;
    check(&mut context)?;
    let mut taken = Vec::new();
    for (route, name) in routes() {
        if context.route_stats(route)?.operations > 0 {
            taken.push(name);
        }
    }
    context.destroy()?;
    Ok(taken.join(", "))
}

/// A value of `VKFERRY_DISABLE`, with one more word than now, under which the check passes.
fn remedy(check: Check, device: &Properties) -> Option<String> {
    let switches = FEATURES.iter().filter(|feature| feature.can_be_disabled);
    let off = switches
        .clone()
        .filter(|feature| device.disabled_flags & feature.flag != 0);
    for feature in switches.filter(|feature| device.has(feature.flag)) {
        let words = off.clone().chain([feature]).map(|feature| feature.name);
        let setting = Vec::from_iter(words).join(",");
        let value = Some(setting.as_ref());
        if environment::with("VKFERRY_DISABLE", value, || attempt(check))?.is_ok() {
            return Some(setting);
        }
    }
    None
}
