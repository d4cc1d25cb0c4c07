//! Fails the Nth call of each fallible function, one process for each N. A run must end in the right
//! bytes or in a clean error, leak nothing, and leave the process able to make a working context.

mod workload;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use vkferry_client::*;

use crate::driver::Layer;
use crate::faults;
use crate::support::{KIB, upload_from};
use crate::usage::Usage;

const SECONDS_PER_RUN: u32 = 60;
/// The most failures that one sweep reports.
const REPORTED: usize = 4;

#[derive(clap::Args)]
pub struct Fault {
    /// A Vulkan function, import, malloc, mmap, pthread_create, loss_at_submit, loss_after_submit
    /// or loss_at_wait. Without it, nothing fails, and the calls are counted
    site: Option<String>,
    #[arg(default_value_t = 1)]
    nth: u64,
    /// Whether later calls fail too, until the caller sees an error
    #[arg(value_parser = ["once", "onward"], default_value = "once")]
    duration: String,
}

pub fn run_once(fault: &Fault) -> Result<()> {
    let arm = |at_instance: bool| {
        let is_of_instance =
            |site: &str| site == "vkCreateInstance" || site.starts_with("vkEnumerate");
        if let Some(site) = fault
            .site
            .as_ref()
            .filter(|site| is_of_instance(site) == at_instance)
        {
            faults::command(&format!("fail {site} {} {}", fault.nth, fault.duration));
        }
    };
    arm(true);
    workload::attempt(device_count)?;
    faults::command("disarm");
    print!("{}", faults::report());

    // A driver starts threads with its first device, and keeps them.
    Context::new()?.destroy()?;
    let (usage, objects) = (Usage::now()?, faults::counters("live"));
    faults::command("forget_calls");
    faults::command("watch_malloc");
    arm(false);
    workload::run()?;
    faults::command("disarm");
    print!("{}", faults::report());

    let context = Context::new()?;
    upload_from(
        &context,
        context.alloc_raw(0, VKF_MEMORY_HOST, KIB, 0, 0)?,
        KIB,
    )?;
    context.destroy()?;
    let (left, objects_left) = (usage.settled()?, faults::counters("live"));
    ensure!(
        left.has_no_more_handles_than(&usage),
        "{left:?} is left, after {usage:?}"
    );
    ensure!(
        objects_left == objects,
        "{objects_left:?} is left, after {objects:?}"
    );
    ensure!(
        faults::counter("live", "VkInstance") == 1,
        "an instance has leaked"
    );
    Ok(())
}

/// Sweeps the sites that `is_wanted` accepts, each at up to `samples` values of N.
pub fn sweep(
    layer: &Layer,
    profile: &str,
    is_wanted: fn(&str) -> bool,
    samples: Option<usize>,
) -> Result<String> {
    let run = |fault: &str| {
        let words = format!("vkferry-stress workload {fault}");
        layer.run(profile, words.trim_end(), SECONDS_PER_RUN)
    };
    let mut sites = faults::counters_in(&run("")?, "calls");
    sites.retain(|site, _| is_wanted(site));
    let (mut injected, mut failures) = (0, Vec::new());
    for (site, &calls) in &sites {
        for (nth, duration) in plan(site, calls as usize, samples) {
            match run(&format!("{site} {nth} {duration}")) {
                // How often the library waits or submits depends on timing, so N may not be reached.
                Ok(printed) => injected += faults::counters_in(&printed, "injected").len(),
                Err(failure) => failures.push(failure.to_string()),
            }
            if failures.len() == REPORTED {
                bail!("{}\nThe sweep stopped here.", failures.join("\n"));
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(injected > 0, "no fault was injected");
    Ok(format!("{injected} faults at {} sites", sites.len()))
}

/// Without `samples`, every N in both ways. Otherwise the first N and others spread evenly.
fn plan(site: &str, calls: usize, samples: Option<usize>) -> BTreeSet<(usize, &'static str)> {
    let durations: &[_] = match site.starts_with("loss") {
        true => &["once"],
        false => &["onward", "once"],
    };
    match samples {
        None => (1..=calls)
            .flat_map(|nth| durations.iter().map(move |&d| (nth, d)))
            .collect(),
        Some(samples) => {
            let spread = (0..samples).map(|index| 1 + index * calls / samples);
            spread.zip(durations.iter().copied().cycle()).collect()
        }
    }
}
