//! The model test at length, on one context, with the process measured between rounds.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::model::{Budget, World};
use crate::support::MIB;
use crate::usage::{Usage, keep_malloc_from_hoarding};

const ROUNDS: u32 = 20;
const WARM_UP_ROUNDS: u32 = 5;
/// One block in this many is over 1 MiB.
const LARGE_ODDS: usize = 100;
/// Tables and command buffers keep the size of the busiest moment, which may come late.
const HEAP_SLACK: usize = 4 * MIB;
const RESIDENT_SLACK: usize = 32 * MIB;

#[derive(clap::Args)]
pub struct Options {
    /// For all threads together
    #[arg(long, default_value_t = 10_000_000)]
    operations: u64,
    /// Run for this long instead
    #[arg(long, conflicts_with = "operations")]
    seconds: Option<u32>,
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u64).range(1..))]
    threads: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Options {
    fn budget(&self) -> Budget {
        match self.seconds {
            Some(seconds) => {
                Budget::Until(Instant::now() + Duration::from_secs(seconds.into()) / ROUNDS)
            }
            None => Budget::Operations(self.operations.div_ceil(self.threads * u64::from(ROUNDS))),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    keep_malloc_from_hoarding();
    let world = World::new(0, LARGE_ODDS)?;
    let device = world.context.properties(0)?;
    println!(
        "{} threads on {} ({}), listed twice",
        options.threads,
        device.name(),
        device.driver()
    );
    println!("round  seconds  operations  threads  descriptors  heap MiB  resident MiB  pools MiB");
    let start = Instant::now();
    let (mut warm, mut warm_pools, mut growths) = (Usage::default(), 0, Vec::new());
    for round in 1..=ROUNDS {
        let seed = options
            .seed
            .wrapping_mul(ROUNDS.into())
            .wrapping_add(round.into());
        world.round(seed, options.threads, options.budget())?;
        let is_warm = round > WARM_UP_ROUNDS;
        if !is_warm {
            // Threads of destroyed streams that are still ending would raise the baseline.
            std::thread::sleep(Duration::from_millis(100));
        }
        world.context.trim(0)?;
        let stats = world.context.stats()?;
        let pools = (stats.bytes_reserved + stats.staging_reserved) as usize;
        let now = if is_warm {
            warm.settled()?
        } else {
            Usage::now()?
        };
        let [heap, resident, held] = [now.heap, now.resident, pools].map(|n| n as f64 / MIB as f64);
        println!(
            "{round:5}  {:7.1}  {:10}  {:7}  {:11}  {heap:8.1}  {resident:12.1}  {held:9.1}",
            start.elapsed().as_secs_f64(),
            world.operations(),
            now.threads,
            now.descriptors,
        );
        if !is_warm {
            (warm, warm_pools) = (warm.max(now), warm_pools.max(pools));
            continue;
        }
        let has_grown = !now.has_no_more_handles_than(&warm)
            || now.heap > warm.heap + HEAP_SLACK
            || now.resident > warm.resident + RESIDENT_SLACK
            || pools > warm_pools + RESIDENT_SLACK;
        growths.extend(has_grown.then_some(round));
    }
    println!("{}", world.summary()?);
    ensure!(
        growths.is_empty(),
        "the rounds {growths:?} hold more than the warm-up did"
    );
    println!("every byte was right, and memory, threads and descriptors stayed flat");
    Ok(())
}
