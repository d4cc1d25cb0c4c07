//! Random programs on several threads, against a model of every byte.
//!
//! A worker owns [`Block`]s of every kind and some streams, and shares other streams and some
//! constant blocks with the rest. It orders its uses only as far as the contract demands, so the
//! library's own ordering, deferred frees and migrations decide whether the bytes come out right.
//! A seed fixes each worker's choices, but not how the threads interleave.

mod block;
mod lifetime;
mod steps;
mod worker;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use vkferry_client::*;

use crate::faults;
use crate::support::{MIB, Mix, on_devices};
use block::Block;
use worker::Worker;

const DEVICES: usize = 2;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 4)]
    threads: u64,
    /// For all threads together
    #[arg(long, default_value_t = 20_000)]
    operations: u64,
    /// Limit each device to this many MiB, and require that replicas are evicted
    #[arg(long, value_name = "MIB", default_value_t = 0)]
    limit: usize,
    /// Have the fault layer refuse memory now and then
    #[arg(long)]
    refusals: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut world = World::new(options.limit * MIB, if options.limit > 0 { 3 } else { 12 })?;
    world.has_refusals = options.refusals;
    let budget = Budget::Operations(options.operations / options.threads);
    world.round(options.seed, options.threads, budget)?;
    let evicted = world.context.device_stats(0)?.bytes_evicted;
    ensure!(options.limit == 0 || evicted > 0, "nothing was evicted");
    if options.refusals {
        let injected = faults::counters("injected");
        ensure!(!injected.is_empty(), "nothing was refused");
        print!("{} refusals, ", injected.values().sum::<i64>());
    }
    println!("{}", world.summary()?);
    Ok(())
}

/// How long each worker goes on.
#[derive(Clone, Copy)]
pub enum Budget {
    Operations(u64),
    Until(Instant),
}

/// What workers and their callbacks find.
#[derive(Default)]
struct Findings {
    callbacks_pending: AtomicU64,
    bytes_checked: AtomicU64,
    failure: Mutex<Option<anyhow::Error>>,
}

impl Findings {
    fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.lock().unwrap().get_or_insert(error);
        }
    }
}

/// What the workers share.
pub struct World {
    /// First, so that it is destroyed before the registered constants are freed.
    pub context: Context,
    streams: Vec<Arc<Stream>>,
    constants: Vec<Block>,
    /// Blocks on their way to another worker, each with the event after its last use.
    mailbox: Mutex<Vec<(Block, Event)>>,
    /// Without `VKF_KERNEL_ONLY_RANGES`, and with it.
    mixes: [Mix; 2],
    findings: Arc<Findings>,
    operations: AtomicU64,
    is_limited: bool,
    has_refusals: bool,
    /// One new block in this many is large enough for the bulk routes.
    large_odds: usize,
}

impl World {
    pub fn new(memory_limit: usize, large_odds: usize) -> Result<Self> {
        let builder = on_devices(DEVICES)?.memory_limit(memory_limit as u64);
        let context = builder.build()?;
        let stream_on = |device| context.stream_on(device as i32, 0).map(Arc::new);
        let streams = (0..DEVICES).map(stream_on).collect::<Result<Vec<_>, _>>()?;
        let mut rng = Rng::new(0);
        let mut constants = Vec::new();
        for kind in block::STREAM_ORDERED_KINDS {
            constants.push(Block::new(&context, &streams[0], kind, 100_000, &mut rng)?);
        }
        streams[0].synchronize()?;
        Ok(Self {
            streams,
            constants,
            mailbox: Mutex::default(),
            mixes: [Mix::new(&context)?, Mix::only_ranges(&context)?],
            findings: Arc::default(),
            operations: AtomicU64::new(0),
            is_limited: memory_limit > 0,
            has_refusals: false,
            large_odds,
            context,
        })
    }

    /// Runs new workers until all have checked and released what they made.
    pub fn round(&self, seed: u64, threads: u64, budget: Budget) -> Result<()> {
        let in_use = self.context.stats()?.bytes_in_use;
        let mut seeds = Rng::new(seed);
        thread::scope(|scope| {
            for index in 0..threads {
                let rng = Rng::new(seeds.next_u64());
                scope.spawn(move || {
                    let outcome = Worker::new(self, rng).and_then(|worker| worker.run(budget));
                    let place = || format!("seed {seed}, worker {index}");
                    self.findings.note(outcome.with_context(place));
                });
            }
        });
        self.findings
            .note(self.context.synchronize().map_err(Into::into));
        if let Some(failure) = self.findings.failure.lock().unwrap().take() {
            bail!(failure);
        }
        let pending = self.findings.callbacks_pending.load(Relaxed);
        ensure!(pending == 0, "{pending} callbacks have not run");
        let now = self.context.stats()?.bytes_in_use;
        ensure!(now == in_use, "{now} bytes are in use, not {in_use}");
        Ok(())
    }

    /// Whether a call may fail like this. It has then changed nothing, so the model still holds.
    fn excuses(&self, error: &Error) -> bool {
        (self.is_limited || self.has_refusals) && error.status == VKF_ERROR_OUT_OF_MEMORY
    }

    /// Repeats a call that a step cannot do without.
    fn insist<T>(&self, mut call: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        let mut attempts = (0..100).map(|_| call());
        let settled =
            attempts.find(|outcome| !outcome.as_ref().is_err_and(|error| self.excuses(error)));
        settled.unwrap_or_else(call)
    }

    pub fn operations(&self) -> u64 {
        self.operations.load(Relaxed)
    }

    pub fn summary(&self) -> Result<String> {
        let checked = self.findings.bytes_checked.load(Relaxed) / MIB as u64;
        let mut text = format!("{} operations, {checked} MiB checked;", self.operations());
        for (route, name) in routes() {
            text += &format!(" {name} {}", self.context.route_stats(route)?.operations);
        }
        Ok(text)
    }
}
