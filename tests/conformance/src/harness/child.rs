//! Running one test or program in a process of its own.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::{Outcome, Stop, options};

const SKIPPED: u8 = 77;

/// What a child wrote.
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Runs the named test or program with these variables added. It must exit with status 0.
pub fn run_child(name: &str, variables: &[(&str, &str)]) -> Outcome<Printed> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["--program", name])
        .args(options().quick.then_some("--quick"))
        .args(options().long.then_some("--long"))
        .env("VKFERRY_LIBRARY", vkferry_client::library_path()?)
        .env_remove("VKFERRY_LOG")
        .env_remove("VKFERRY_TRACE")
        .envs(variables.iter().copied());
    let output = command.arg0(name).output()?;
    // Vulkan's layers report on stdout, and whoever runs the suite must see that.
    std::io::stdout().write_all(&output.stdout)?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.code() {
        Some(0) => Ok(Printed { stdout, stderr }),
        Some(code) if code == i32::from(SKIPPED) => Err(Stop::Skipped(
            stderr.lines().last().unwrap_or_default().into(),
        )),
        _ => Err(Stop::Failed(format!(
            "{name} ended with {}\n{stderr}",
            output.status
        ))),
    }
}

/// Makes this process end with its parent, so that a hung child does not outlive the run.
pub fn follow_parent() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
}

/// The child's side of [`run_child`].
pub fn report(outcome: Outcome) -> ExitCode {
    let (text, code) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Stop::Skipped(reason)) => (reason, SKIPPED),
        Err(Stop::Failed(cause)) => (cause, 1),
    };
    eprintln!("{text}");
    code.into()
}
