//! `vkferry selftest`: checks the driver in seconds, and prints what a bug report needs.

mod checks;
mod log;
mod output;
mod system;

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use vkferry_client::{Context, Properties, routes};

use self::checks::{Check, PROBE, RunsNoWork, WITH_WORK, WITHOUT_WORK};
use self::output::Output;
use crate::environment;
use crate::info::{FEATURES, Info};
use crate::outcome::{Tally, is_skip};

const PATIENCE: Duration = Duration::from_secs(60);

/// Gives whether no check failed.
pub fn run(report: Option<&Path>) -> Result<bool> {
    let out = Output::new(report)?;
    let passed = test_driver(&out);
    if let Err(error) = &passed {
        out.note(&format!("vkferry: {error:#}"))?;
    }
    if let Some(path) = report {
        out.print(&format!("The report is in {}.", path.display()))?;
    }
    passed
}

fn test_driver(out: &Output) -> Result<bool> {
    let device = describe_machine(out)?;
    let tally = run_checks(out, &device)?;
    out.print("")?;
    for line in log::warnings() {
        out.print(&format!("Log: {line}"))?;
    }
    if !out.has_report() {
        out.print("`vkferry selftest --report FILE` writes one file to send with a bug report.")?;
    }
    out.print(&tally.to_string())?;
    Ok(tally.failed == 0)
}

/// Gives the device that the checks will get.
fn describe_machine(out: &Output) -> Result<Properties> {
    // This comes before the driver is loaded, which may already crash.
    let system = format!("System: {}", system::summary());
    out.note(&format!("{system}\n{}\n", system::cards()))?;
    log::listen(out.share_report()?)?;
    let (mut info, context) = Info::gather()?;
    for other in info.devices.extract_if(.., |device| !device.default) {
        out.note(&format!("\n{other}"))?;
    }
    context?;
    out.print(&format!("{info}\n{system}\n"))?;
    Ok(Context::new()?.properties(0)?)
}

fn run_checks(out: &Output, device: &Properties) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut runs_work = true;
    let first = [PROBE]
        .into_iter()
        .chain(WITHOUT_WORK)
        .map(|check| (check, false));
    for ((name, check), needs_work) in first.chain(WITH_WORK.map(|check| (check, true))) {
        let row = out.start_row(name)?;
        if needs_work && !runs_work {
            tally.skipped += 1;
            row.end("skipped: the device runs no work")?;
            continue;
        }
        match attempt(check) {
            Some(Ok(routes)) => {
                tally.passed += 1;
                row.end(format!("ok  {routes}").trim_end())?;
            }
            Some(Err(error)) if is_skip(&error) => {
                tally.skipped += 1;
                row.end(&format!("skipped: {error:#}"))?;
            }
            Some(Err(error)) => {
                tally.failed += 1;
                row.end(&format!("FAILED: {error:#}"))?;
                match remedy(out, check, device)? {
                    Some(setting) => {
                        out.remark(&format!("It passes with VKFERRY_DISABLE={setting}"))?
                    }
                    None if error.is::<RunsNoWork>() => runs_work = false,
                    None => out.remark("No further word in VKFERRY_DISABLE helps.")?,
                }
            }
            None => {
                tally.failed += 1;
                row.end(&format!(
                    "FAILED: it did not end in {PATIENCE:?}, so the other checks are left out"
                ))?;
                break;
            }
        }
    }
    Ok(tally)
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
fn remedy(out: &Output, check: Check, device: &Properties) -> Result<Option<String>> {
    let switches = FEATURES.iter().filter(|feature| feature.can_be_disabled);
    let off = switches
        .clone()
        .filter(|feature| device.disabled_flags & feature.flag != 0);
    for feature in switches.filter(|feature| device.has(feature.flag)) {
        let words = off.clone().chain([feature]).map(|feature| feature.name);
        let setting = Vec::from_iter(words).join(",");
        let value = Some(setting.as_ref());
        out.note(&format!("Again, with VKFERRY_DISABLE={setting}"))?;
        match environment::with("VKFERRY_DISABLE", value, || attempt(check)) {
            Some(Ok(_)) => return Ok(Some(setting)),
            Some(Err(error)) => out.note(&format!("  {error:#}"))?,
            None => break,
        }
    }
    Ok(None)
}
