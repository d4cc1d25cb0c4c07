//! The cost of ten times the usual number of things, as a ratio within one run.

use std::time::Instant;

use anyhow::{Result, ensure};
use vkferry_client::*;

use crate::support::{KIB, same_bytes};
use crate::usage::Usage;

/// Tenfold, with room for a logarithm and for caches that no longer hold everything.
const LARGEST_RATIO: f64 = 15.0;
const REPEATS: usize = 5;
const SIZE: usize = KIB;

/// Makes and uses `count` things, calls `at_peak`, and releases them.
type Load = fn(&Context, usize, at_peak: &mut dyn FnMut() -> Result<()>) -> Result<()>;

const LOADS: [(&str, usize, Load); 3] = [
    ("allocations", 10_000, allocations),
    ("registrations", 500, registrations),
    ("streams", 36, streams),
];

pub fn run() -> Result<()> {
    println!("{:13}  {:>7}  {:>9}  {:>8}", "", "count", "ms", "KiB");
    let mut too_steep = Vec::new();
    for (name, usual, load) in LOADS {
        let (small, large) = (cost(load, usual)?, cost(load, 10 * usual)?);
        let ratios = [0, 1].map(|column| large[column] / small[column]);
        for (count, [ms, kib]) in [(usual, small), (10 * usual, large)] {
            println!("{name:13}  {count:7}  {ms:9.1}  {kib:8.0}");
        }
        println!(
            "{:13}  {:>7}  {:9.1}  {:8.1}",
            "", "ratio", ratios[0], ratios[1]
        );
        too_steep.extend(
            ratios
                .iter()
                .any(|&ratio| ratio > LARGEST_RATIO)
                .then_some(name),
        );
    }
    ensure!(
        too_steep.is_empty(),
        "{too_steep:?} grow more than {LARGEST_RATIO}-fold"
    );
    Ok(())
}

/// The medians of the milliseconds, and of the KiB that resident memory grows by.
fn cost(load: Load, count: usize) -> Result<[f64; 2]> {
    let mut columns = [Vec::new(), Vec::new()];
    let context = Context::new()?;
    // The first use compiles shaders.
    load(&context, 2, &mut || Ok(()))?;
    for _ in 0..REPEATS {
        context.trim(0)?;
        let (before, start) = (Usage::now()?, Instant::now());
        let mut measuring = Default::default();
        load(&context, count, &mut || {
            let pause = Instant::now();
            columns[1]
                .push(Usage::now()?.resident.saturating_sub(before.resident) as f64 / KIB as f64);
            measuring = pause.elapsed();
            Ok(())
        })?;
        columns[0].push((start.elapsed() - measuring).as_secs_f64() * 1e3);
    }
    Ok(columns.map(|mut column| {
        column.sort_by(f64::total_cmp);
        column[REPEATS / 2]
    }))
}

fn allocations(
    context: &Context,
    count: usize,
    at_peak: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let (stream, mut buffers) = (context.stream()?, Vec::new());
    for _ in 0..count {
        buffers.push(context.alloc(VKF_MEMORY_DEVICE, SIZE)?);
        stream.set(&buffers[buffers.len() - 1], 1, SIZE)?;
    }
    same_bytes("the first", &stream.read(&buffers[0], SIZE)?, &[1; SIZE])?;
    at_peak()
}

fn registrations(
    context: &Context,
    count: usize,
    at_peak: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let (stream, device) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, SIZE)?);
    let (memory, mut registered) = (Mapping::anonymous(count * 8 * KIB)?, Vec::new());
    stream.set(&device, 1, SIZE)?;
    for start in (0..count).map(|index| memory.at(index * 8 * KIB)) {
        registered.push(context.register(start, SIZE, 0)?);
        stream.copy(start, &device, SIZE)?;
    }
    stream.synchronize()?;
    same_bytes("the first", &memory.bytes()[..SIZE], &[1; SIZE])?;
    at_peak()
}

fn streams(context: &Context, count: usize, at_peak: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    let (device, mut streams) = (context.alloc(VKF_MEMORY_DEVICE, count * SIZE)?, Vec::new());
    for index in 0..count {
        streams.push(context.stream()?);
        streams[index].set(device.at(index * SIZE), 1, SIZE)?;
    }
    same_bytes(
        "all",
        &context.read(&device, count * SIZE)?,
        &vec![1; count * SIZE],
    )?;
    at_peak()
}
