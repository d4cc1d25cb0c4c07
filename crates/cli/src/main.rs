//! The `vkferry` command. It reaches the library only through the C table, as any client does.

mod bench;
mod digest;
mod environment;
mod info;
mod outcome;
mod selftest;
mod units;

use std::io;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Inspect, test and time vkferry, a GPU memory backend on Vulkan.
#[derive(Parser)]
#[command(
    name = "vkferry",
    version,
    after_help = "VKFERRY_DEVICE picks a device: its index, part of its name, or its UUID."
)]
struct Arguments {
    /// The libvkferry.so to load [default: $VKFERRY_LIBRARY, else the one beside this program or in ../lib]
    #[arg(long, global = true, value_name = "FILE")]
    library: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the devices, their heaps, and which routes work or why not
    Info {
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Check the driver in seconds, and print what a bug report needs
    Selftest {
        /// Also write one file to send with a bug report: the output, every device, the system and the logs
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
    },
    /// Time the library beside CUDA, or beside memcpy where there is no CUDA
    Bench(bench::Options),
}

/// Gives whether everything that was checked passed.
fn run(arguments: Arguments) -> Result<bool> {
    if let Some(library) = arguments.library {
        // To dlopen, a bare file name is not one in the current folder.
        environment::set(
            "VKFERRY_LIBRARY",
            Some(path::absolute(library)?.as_os_str()),
        );
    }
    // The self-test loads the library itself, so that its report can tell of a failure to.
    if !matches!(arguments.command, Command::Selftest { .. }) {
        vkferry_client::load()?;
    }
    match arguments.command {
        Command::Info { json } => info::run(json).map(|()| true),
        Command::Selftest { report } => selftest::run(report.as_deref()),
        Command::Bench(options) => bench::run(&options),
    }
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
            // A reader such as `head` has simply seen enough.
            if kind != Some(io::ErrorKind::BrokenPipe) {
                eprintln!("vkferry: {error:#}");
            }
            ExitCode::FAILURE
        }
    }
}
