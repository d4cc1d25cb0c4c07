//! The list of tests. Each runs one or more child processes under the fault layer.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use libtest_mimic::{Arguments, Trial};

use crate::driver::Layer;
use crate::scenarios::{SCENARIOS, Scenario};
use crate::sweep::sweep;

/// The drivers under which the conformance suite runs. Between them they have every word.
const DRIVERS: [&str; 13] = [
    "discrete,validated",
    "discrete,hardware",
    "discrete,small_bar,no_import",
    "discrete,refused_import",
    "discrete,private_import,poisoning",
    "discrete,few_allocations,small_allocations",
    "uncached_only,no_import",
    "uncached_first",
    "radv",
    "radv_apu",
    "anv",
    "anv_arc",
    "nvk",
];

/// Which sites of the workload, under which profile, and at how many values of N each.
type Sweep = (&'static str, fn(&str) -> bool, &'static str, usize);

const SWEEPS: [Sweep; 10] = [
    ("a_failing_vulkan_call", is_vulkan, "discrete,preloaded", 4),
    (
        "a_failing_vulkan_call",
        is_vulkan,
        "discrete,no_import,preloaded",
        1,
    ),
    ("a_failing_vulkan_call", is_vulkan, "preloaded", 1),
    ("a_failing_vulkan_call", is_vulkan, "radv,preloaded", 1),
    ("a_failing_vulkan_call", is_vulkan, "nvk,preloaded", 1),
    ("a_lost_device", is_loss, "discrete,preloaded", 10),
    ("a_lost_device", is_loss, "discrete,hardware,preloaded", 4),
    ("a_lost_device", is_loss, "preloaded", 2),
    (
        "a_failing_mmap_or_thread",
        is_system,
        "discrete,preloaded",
        12,
    ),
    (
        "a_failing_heap_allocation",
        is_heap,
        "discrete,preloaded",
        24,
    ),
];

fn is_heap(site: &str) -> bool {
    site == "malloc"
}

fn is_loss(site: &str) -> bool {
    site.starts_with("loss")
}

fn is_system(site: &str) -> bool {
    ["mmap", "pthread_create"].contains(&site)
}

fn is_vulkan(site: &str) -> bool {
    !is_loss(site) && !is_system(site) && !is_heap(site)
}

/// A profile, and the model's options under it.
const MODELS: [(&str, &str); 10] = [
    ("discrete", "--threads 6"),
    ("discrete,validated", "--threads 4"),
    ("discrete,no_import,small_bar", "--threads 4"),
    ("discrete", "--threads 4 --limit 24"),
    ("plain", "--threads 6"),
    ("discrete,preloaded", "--threads 4 --refusals"),
    ("discrete,hardware", "--threads 4"),
    ("discrete", "--threads 4 --limit 6"),
    ("radv", "--threads 4"),
    ("radv_apu", "--threads 4"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Sweep every N, and run the whole conformance suite and more seeds
    #[arg(long)]
    long: bool,
    /// Print how long each test took, and what it covered
    #[arg(long)]
    times: bool,
    #[command(flatten)]
    libtest: Arguments,
}

struct Suite {
    layer: Arc<Layer>,
    trials: Vec<Trial>,
    shows_times: bool,
    seconds: u32,
}

impl Suite {
    /// `test` gives a text whose last line says what it covered.
    fn add(&mut self, name: String, test: impl FnOnce(&Layer) -> Result<String> + Send + 'static) {
        let (layer, shows_times) = (self.layer.clone(), self.shows_times);
        self.trials.push(Trial::test(name.clone(), move || {
            let start = Instant::now();
            let text = test(&layer).map_err(|error| format!("{error:#}"))?;
            if shows_times {
                let covered = text.trim_end().lines().last().unwrap_or_default();
                eprintln!("{:7.1} s {name} {covered}", start.elapsed().as_secs_f64());
            }
            Ok(())
        }));
    }

    fn add_program(&mut self, name: &str, profile: &'static str, words: String) {
        let seconds = self.seconds;
        self.add(format!("{name}[{profile}]"), move |layer| {
            layer.run(profile, &words, seconds)
        });
    }

    fn add_scenario(&mut self, scenario: &'static Scenario, profile: &'static str) {
        let (words, seconds) = (
            format!("vkferry-stress scenario {}", scenario.name),
            self.seconds,
        );
        self.add(
            format!("{}[{profile}]", scenario.name),
            move |layer| match (layer.run(profile, &words, seconds), scenario.complaint) {
                (Err(error), Some(text)) if error.to_string().contains(text) => Ok(String::new()),
                (Ok(_), Some(text)) => bail!("nobody said {text:?}"),
                (outcome, _) => outcome,
            },
        );
    }
}

pub fn run(options: Options) -> Result<()> {
    let Options { long, .. } = options;
    let mut suite = Suite {
        layer: Arc::new(Layer::install()?),
        trials: Vec::new(),
        shows_times: options.times,
        seconds: if long { 1800 } else { 180 },
    };
    for (name, is_wanted, profile, samples) in SWEEPS {
        let name = format!("sweep::{name}_ends_in_right_bytes_or_a_clean_error[{profile}]");
        suite.add(name, move |layer| {
            sweep(layer, profile, is_wanted, (!long).then_some(samples))
        });
    }
    for profile in DRIVERS {
        let words = format!("vkferry-conformance{}", if long { "" } else { " --quick" });
        suite.add_program("conformance", profile, words);
    }
    let (operations, seeds) = if long { (200_000, 50) } else { (12_000, 2) };
    for (seed, (profile, options)) in (1..).zip(MODELS) {
        let words =
            format!("vkferry-stress model --seed {seed} --operations {operations} {options}");
        suite.add_program(
            &format!("model::seed_{seed}_matches_every_byte"),
            profile,
            words,
        );
    }
    let soak = format!(
        "vkferry-stress soak --threads 4 --operations {}",
        3 * operations
    );
    suite.add_program("soak::a_short_one_stays_flat", "discrete", soak);
    for (target, profile) in [
        ("calls", "discrete,validated"),
        ("calls", "plain"),
        ("environment", "plain"),
    ] {
        let words = format!("vkferry-stress fuzz {target} --seeds {seeds}");
        suite.add_program(&format!("fuzz::{target}"), profile, words);
    }
    for scenario in SCENARIOS {
        for profile in scenario.profiles {
            suite.add_scenario(scenario, profile);
        }
    }
    let conclusion = libtest_mimic::run(&options.libtest, suite.trials);
    ensure!(!conclusion.has_failed(), "some tests failed");
    Ok(())
}
