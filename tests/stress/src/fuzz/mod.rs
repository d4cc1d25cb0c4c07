//! Seeded fuzzing of the library's inputs. SPIR-V is fuzzed beside its checks, in src/kernel.

mod arguments;
mod calls;
mod environment;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// Sequences of calls with bad handles, pointers, sizes, flags and struct sizes
    Calls,
    /// The VKFERRY_* variables
    Environment,
}

#[derive(clap::Args)]
pub struct Options {
    target: Target,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run, counting up
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Go on with further seeds until this time is over
    #[arg(long, default_value_t = 0)]
    seconds: u64,
    /// Print each case before it runs, to find the one that crashes
    #[arg(long)]
    verbose: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(options.seconds);
    let run_seed = match options.target {
        Target::Calls => calls::run,
        Target::Environment => environment::run,
    };
    let (mut seeds, mut tally) = (0, Tally::default());
    while seeds < options.seeds || Instant::now() < end {
        let seed = options.seed.wrapping_add(seeds);
        // On a line of its own, so that it outlasts a crash.
        println!("seed {seed}");
        run_seed(seed, options.verbose, &mut tally).with_context(|| format!("seed {seed}"))?;
        seeds += 1;
    }
    println!(
        "{} cases were accepted and {} refused",
        tally.accepted, tally.refused
    );
    Ok(())
}

#[derive(Default)]
struct Tally {
    accepted: u64,
    refused: u64,
}

impl Tally {
    fn count(&mut self, is_accepted: bool) {
        *(if is_accepted {
            &mut self.accepted
        } else {
            &mut self.refused
        }) += 1;
    }
}
