//! What `VKFERRY_TRACE` costs, in time and in memory.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use tempfile::NamedTempFile;

use super::transfer::{PINNED_UP, Transfer};
use super::{Case, Target};
use crate::bench::host;
use crate::bench::measure::{Contender, Effort};
use crate::bench::plan::Plan;
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::units::{self, MIB};

const COPY: usize = 256;
const ROUNDS: usize = 100;

pub fn cases(scale: Scale) -> Vec<Case> {
    let count = scale.count(10_000);
    vec![
        Case::new(
            "trace-cost",
            format!(
                "{} uploads of 256 B with a trace, against without",
                units::count(count)
            ),
            Target::None,
            move |rig| cost(rig, &Plan::scattered(count, COPY)),
        ),
        Case::new(
            "trace-memory",
            format!(
                "Heap added by tracing {} operations, against 64 MiB",
                units::count(ROUNDS * count)
            ),
            Target::AtMost(1.0),
            move |rig| memory(rig, &Plan::scattered(count, COPY)),
        ),
    ]
}

fn trace_file() -> Result<NamedTempFile> {
    NamedTempFile::new().context("cannot make a trace file; set TMPDIR to a writable folder")
}

fn cost(rig: &Rig, plan: &Plan) -> Result<Measured> {
    let file = trace_file()?;
    let side = rig.ferry(&rig.new_context(1, Some(file.path()))?)?;
    let contender = |label, side| {
        Contender::new(
            label,
            Transfer::new(side, PINNED_UP, plan).map(Transfer::round),
        )
    };
    let mut measured = rig.compare(
        Effort::Normal,
        contender("traced", &side),
        contender("not traced", &rig.ours),
    )?;
    // The counters are those of the other context.
    measured.traffic = None;
    Ok(measured.moving(plan.bytes()))
}

/// How far the heap rises from before a context is made, while it runs all the rounds.
fn peak_heap(rig: &Rig, plan: &Plan, trace: Option<&Path>) -> Result<f64> {
    let before = host::settled_heap()?;
    let side = rig.ferry(&rig.new_context(1, trace)?)?;
    let (transfer, stream) = (Transfer::new(&side, PINNED_UP, plan)?, side.stream(0));
    let mut peak = before;
    for _ in 0..ROUNDS {
        transfer.enqueue(stream)?;
        peak = peak.max(host::heap_in_use()?);
        stream.synchronize()?;
        peak = peak.max(host::heap_in_use()?);
    }
    transfer.run(true)?;
    Ok(peak - before)
}

fn memory(rig: &Rig, plan: &Plan) -> Result<Measured> {
    let file = trace_file()?;
    // The context has a cost of its own, which on a software driver includes its buffers.
    let heap = peak_heap(rig, plan, Some(file.path()))? - peak_heap(rig, plan, None)?;
    let (events, operations) = (count_events(file.path())?, ROUNDS * plan.pieces.len());
    ensure!(
        events >= operations,
        "the trace has {events} events for {operations} operations"
    );
    let file_size = units::size(file.as_file().metadata()?.len() as usize);
    let measured = Measured::memory(("heap", heap), ("allowed", (64 * MIB) as f64));
    Ok(measured.noting(format!("the file has {file_size}")))
}

fn count_events(trace: &Path) -> Result<usize> {
    let events: Vec<IgnoredAny> = serde_json::from_reader(BufReader::new(File::open(trace)?))
        .context("the trace is not a JSON array")?;
    Ok(events.len())
}
