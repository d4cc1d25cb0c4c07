//! Tests vkferry under hostile drivers, injected faults, random programs and load, through the C
//! table alone. docs/testing.md says how to use it.
//!
//! `suite` lists the tests, and `driver` runs each as a child process under the fault layer. A child
//! is this program again, running `scenarios`, `sweep`, `model` or `fuzz`.

mod driver;
mod faults;
mod fuzz;
mod model;
mod scale;
mod scenarios;
mod soak;
mod stand_in;
mod suite;
mod support;
mod sweep;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

/// Stresses the library that VKFERRY_LIBRARY names, on the device that VKFERRY_DEVICE names
#[derive(Parser)]
enum Task {
    /// Run the tests that use the fault layer; they need lavapipe and the validation layers
    Test(suite::Options),
    /// Run a program under the fault layer
    With {
        /// Such as "discrete,no_import"; see docs/testing.md
        profile: String,
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Test a real driver that has no hardware; scripts/checks/drivers runs this
    StandIn(stand_in::Options),
    /// Run random programs for long, and check that memory, threads and descriptors stay flat
    Soak(soak::Options),
    /// Compare the cost of ten times as many allocations, registrations and streams
    Scale,
    /// Run random programs on several threads against a model of every byte
    Model(model::Options),
    /// Make random calls with bad arguments, or set random environment variables
    Fuzz(fuzz::Options),
    /// Run one named scenario in this process
    Scenario { name: String },
    /// Run a workload over every route in this process, with one fault
    Workload(sweep::Fault),
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Test(options) => suite::run(options),
        Task::With {
            profile,
            program,
            arguments,
        } => {
            let layer = driver::Layer::install()?;
            let status = layer.command(&profile, program).args(arguments).status()?;
            ensure!(status.success(), "the program ended with {status}");
            Ok(())
        }
        Task::StandIn(options) => stand_in::run(options),
        Task::Soak(options) => soak::run(&options),
        Task::Scale => scale::run(),
        Task::Model(options) => model::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Scenario { name } => scenarios::run(&name),
        Task::Workload(fault) => sweep::run_once(&fault),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vkferry-stress: {error:#}");
            ExitCode::FAILURE
        }
    }
}
