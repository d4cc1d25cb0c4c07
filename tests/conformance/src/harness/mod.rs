//! The command line, and running each test under a watchdog.

#[macro_use]
mod outcome;
#[macro_use]
mod registry;
mod child;

use std::process::ExitCode;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use libtest_mimic::{Arguments, Completion, Trial};
use vkferry_client as client;

pub use child::{follow_parent, run_child};
pub use outcome::{Outcome, Stop, judge, set_step};
use registry::Case;
pub use registry::{Body, Entry, Mode};

/// More would mostly wait for each other in the driver.
const MAX_THREADS: usize = 6;

#[derive(Parser)]
#[command(
    about = "Tests the library that VKFERRY_LIBRARY names, on the device that VKFERRY_DEVICE names",
    long_about = None,
    args_override_self = true
)]
pub struct Options {
    /// Run a subset, with fewer sizes and rounds
    #[arg(long, overrides_with = "long")]
    pub quick: bool,
    /// Run more rounds and seeds
    #[arg(long)]
    pub long: bool,
    /// Run every test in a process of its own, so that a crash names its test
    #[arg(long)]
    isolate: bool,
    /// Fail a test that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u64,
    /// Print how long each test took
    #[arg(long)]
    times: bool,
    /// Run this one test or program on the main thread, with no watchdog
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    #[command(flatten)]
    libtest: Arguments,
}

pub fn options() -> &'static Options {
    static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);
    &OPTIONS
}

/// Picks a count by the options: `--quick`, neither, or `--long`.
pub fn by_effort<T>(quick: T, usual: T, long: T) -> T {
    match options() {
        Options { quick: true, .. } => quick,
        Options { long: true, .. } => long,
        _ => usual,
    }
}

/// Whether this process runs just one test, which may then change it.
pub fn is_alone() -> bool {
    options().program.is_some()
}

pub fn main() -> ExitCode {
    outcome::capture_panics();
    match &options().program {
        Some(name) => run_program(name),
        None => run_suite(),
    }
}

fn run_program(name: &str) -> ExitCode {
    follow_parent();
    let outcome = match registry::cases().into_iter().find(|case| case.name == name) {
        Some(case) => judge(case.run),
        None => Err(Stop::Failed(format!("no test is named {name}; see --list"))),
    };
    crate::support::destroy_idle_contexts();
    child::report(outcome)
}

pub fn is_validated() -> bool {
    std::env::var("VK_INSTANCE_LAYERS")
        .is_ok_and(|layers| layers.contains("VK_LAYER_KHRONOS_validation"))
}

/// Vulkan's validation layer can crash if one thread makes or destroys a VkDevice while another uses
/// one, so under it the tests take turns.
fn default_threads() -> usize {
    match is_validated() {
        true => 1,
        false => thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS)),
    }
}

fn run_suite() -> ExitCode {
    let mut arguments = options().libtest.clone();
    arguments.test_threads.get_or_insert_with(default_threads);
    if !arguments.list
        && let Err(error) = describe_device()
    {
        eprintln!("vkferry-conformance: {error}");
        return ExitCode::FAILURE;
    }
    let mut cases = registry::cases();
    cases.retain(|case| case.mode != Mode::Program);
    cases.retain(|case| case.mode == Mode::Quick || !options().quick);
    // Long tests start first, so that none runs alone at the end.
    cases.sort_by_key(|case| case.mode == Mode::Quick);
    let conclusion = libtest_mimic::run(&arguments, cases.into_iter().map(trial).collect());
    if conclusion.has_failed() {
        // SAFETY: the call takes a number. It runs no exit handler, which a hung test could block.
        unsafe { libc::_exit(101) };
    }
    crate::support::destroy_idle_contexts();
    ExitCode::SUCCESS
}

fn describe_device() -> client::Result {
    let device = crate::support::gpu()?.device;
    println!(
        "vkferry {} on {} ({}), VKFERRY_DISABLE={}",
        client::version()?,
        device.name(),
        device.driver(),
        std::env::var("VKFERRY_DISABLE").unwrap_or_default()
    );
    Ok(())
}

fn trial(case: Case) -> Trial {
    Trial::ignorable_test(case.name.clone(), || match watch(case) {
        Ok(()) => Ok(Completion::Completed),
        Err(Stop::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
        Err(Stop::Failed(cause)) => Err(cause.into()),
    })
}

/// Runs a test on a new thread, which is left behind if it hangs.
fn watch(Case { name, mode, run }: Case) -> Outcome {
    let (done, ending) = mpsc::channel();
    let start = Instant::now();
    let child_name = (mode == Mode::Isolated || options().isolate).then(|| name.clone());
    thread::Builder::new().name(name.clone()).spawn(move || {
        done.send(match child_name {
            Some(name) => run_child(&name, &[]).map(drop),
            None => judge(run),
        })
    })?;
    let seconds = options().timeout;
    let outcome = ending.recv_timeout(Duration::from_secs(seconds));
    if options().times {
        eprintln!("{:8.3} s {name}", start.elapsed().as_secs_f64());
    }
    let hang = || Stop::Failed(format!("it hangs: it has not ended after {seconds} s"));
    outcome.unwrap_or_else(|_| Err(hang())).inspect_err(|stop| {
        // Now as well as in the summary, which a crash would lose.
        if let Stop::Failed(cause) = stop {
            eprintln!("{name} failed: {cause}");
        }
    })
}
