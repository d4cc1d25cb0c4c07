//! Whole pipelines: kernels, copies and events together.

mod builder;
mod check;
#[cfg(test)]
mod tests;
mod workloads;

use std::time::Duration;

use anyhow::Result;

use self::check::Image;
use self::workloads::{Workload, Workloads};
use super::{BARE_PREFIX, Case, Target};
use crate::bench::measure::{Contender, Effort};
use crate::bench::program::Program;
use crate::bench::rig::{Measured, Rig, Subject};
use crate::bench::scale::Scale;
use crate::bench::side::Memory::{Pageable, Pinned};
use crate::units::{KIB, MIB};

/// The most CPU time that a row without pageable memory may take, as a multiple of CUDA's.
const MOST_CPU: f64 = 2.0;
/// How long a side repeats its work while its CPU time is counted: many ticks of the scheduler.
const CPU_WINDOW: Duration = Duration::from_millis(50);

/// The `pipeline-*` rows, each with its least speed-up over CUDA.
fn with_targets(w: Workloads) -> Vec<(&'static str, f64, Workload)> {
    vec![
        ("launches", 1.6, w.launches_on_one_range(2000)),
        ("separate", 2.5, w.launches_on_separate_ranges(2000, true)),
        ("wait", 0.5, w.round_trips(500, 1, None)),
        ("read-pinned", 0.5, w.round_trips(500, 1, Some(Pinned))),
        ("read-pageable", 0.55, w.round_trips(500, 1, Some(Pageable))),
        ("set-kernels", 0.7, w.set_kernels_read(200)),
        ("upload-launch", 1.15, w.uploads_between_launches(1000)),
        ("1m-1-stream", 1.0, w.up_kernel_down(60, MIB, 1)),
        ("8m-1-stream", 0.9, w.up_kernel_down(60, 8 * MIB, 1)),
        ("1m-3-streams", 0.6, w.up_kernel_down(60, MIB, 3)),
        ("8m-3-streams", 0.7, w.up_kernel_down(60, 8 * MIB, 3)),
        ("linked", 0.6, w.linked_streams(200, 2 * MIB)),
        ("alternate", 1.5, w.alternating_launches(500)),
        ("narrow-8", 0.8, w.narrow_kernels(20, 8, &[1.0])),
        ("narrow-32", 1.3, w.narrow_kernels(20, 32, &[1.0])),
        ("8-threads", 0.8, w.threads(8, 100, false)),
        ("beside-long", 0.4, w.downloads_beside_long_kernel(16)),
        ("pageable-1m", 1.2, w.blocking_copies(30, MIB)),
    ]
}

/// The `varied-*` rows, which show whether the library is fast only on the rows with targets.
fn varied(w: Workloads) -> Vec<(&'static str, Workload)> {
    const LENGTHS: [f64; 5] = [0.2, 1.0, 4.0, 0.5, 2.0];
    vec![
        ("separate", w.launches_on_separate_ranges(2000, false)),
        ("64k-1-stream", w.up_kernel_down(200, 64 * KIB, 1)),
        ("256k-2-streams", w.up_kernel_down(200, 256 * KIB, 2)),
        ("4m-5-streams", w.up_kernel_down(60, 4 * MIB, 5)),
        ("32m-2-streams", w.up_kernel_down(12, 32 * MIB, 2)),
        ("linked-256k", w.linked_streams(200, 256 * KIB)),
        ("wait-4-streams", w.round_trips(200, 4, None)),
        ("narrow-mixed", w.narrow_kernels(20, 12, &LENGTHS)),
        ("2-threads", w.threads(2, 100, false)),
        ("16-threads", w.threads(16, 25, false)),
        ("callbacks", w.threads(4, 50, true)),
        ("pageable-16k", w.blocking_copies(200, 16 * KIB)),
        ("pageable-256k", w.blocking_copies(100, 256 * KIB)),
        ("pageable-4m", w.blocking_copies(10, 4 * MIB)),
    ]
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let workloads = Workloads(scale);
    let mut cases = Vec::new();
    for (name, least, workload) in with_targets(workloads) {
        let cpu_at_most = (!workload.program.copies_pageable()).then_some(MOST_CPU);
        let (name, target) = (format!("pipeline-{name}"), Target::OverCuda(least));
        cases.push(Case {
            cpu_at_most,
            ..case(name, target, Subject::Vkferry, workload)
        });
    }
    for (name, _, mut workload) in with_targets(workloads) {
        workload.work = format!("Bare Vulkan's limit for pipeline-{name}");
        let name = format!("{BARE_PREFIX}pipeline-{name}");
        cases.push(case(name, Target::None, Subject::BareVulkan, workload));
    }
    for (name, workload) in varied(workloads) {
        let name = format!("varied-{name}");
        cases.push(case(name, Target::None, Subject::Vkferry, workload));
    }
    cases
}

fn case(name: String, target: Target, subject: Subject, workload: Workload) -> Case {
    let Workload { work, program } = workload;
    Case {
        is_pipeline: true,
        ..Case::new(name, work, target, move |rig| {
            measure(rig, subject, &program)
        })
    }
}

fn measure(rig: &Rig, subject: Subject, program: &Program) -> Result<Measured> {
    let expected = Image::after(program, rig.ours.source(Pageable, program.source_size)?)?;
    let cpu_window = match subject {
        Subject::Vkferry if rig.scale.quick => Some(Duration::ZERO),
        Subject::Vkferry => Some(CPU_WINDOW),
        Subject::BareVulkan => None,
    };
    let [ours, theirs] = [rig.subject(subject)?, &rig.baseline].map(|side| {
        let round = check::round(side, program, &expected);
        Contender::new(side.backend.name(), round).counting_cpu(cpu_window)
    });
    rig.compare(Effort::Moderate, ours, theirs)
}
