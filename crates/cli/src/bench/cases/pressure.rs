//! What calls cost after a long history, beside other threads, and on a full device.

use anyhow::{Result, ensure};
use vkferry_client::{self as client, *};

use super::{Case, Target};
use crate::bench::kernels::{Kernel::Add, SOURCES};
use crate::bench::measure::{Contender, Effort, Round, Sample, on_threads};
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::bench::{data, host};
use crate::outcome::same_bytes;
use crate::units::{self, KIB, MIB};

const THREADS: usize = 8;
/// The bytes of a row, and those from one row to the next.
const ROW: (usize, usize) = (200, 256);
/// The bytes of a row of a square tile, and how many tiles lie side by side.
const TILES: (usize, usize) = (16, 16);
const FEW_STREAMS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Written {
    Whole,
    RowByRow,
    Pitched,
    Tiles,
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let (rows, calls) = (scale.count(100_000), scale.kernel_work(5000));
    let (replicas, streams) = (scale.count(16_000), scale.count(1000));
    let [rows_text, replicas_text, streams_text] = [rows, replicas, streams].map(units::count);
    let threads_target = match host::cpus() > THREADS {
        true => Target::AtLeast(4.0),
        false => Target::None,
    };
    let after = |name, how: &str, written| {
        let work =
            format!("Enqueue a launch on managed memory written {how}, against written whole");
        Case::new(name, work, Target::AtMost(2.0), move |rig| {
            launch_after(rig, rows, written)
        })
    };
    vec![
        after(
            "managed-pieces",
            &format!("in {rows_text} pieces"),
            Written::RowByRow,
        ),
        after(
            "managed-pitched",
            &format!("as {rows_text} pitched rows"),
            Written::Pitched,
        ),
        after(
            "managed-tiles",
            &format!("in {rows_text} tiles"),
            Written::Tiles,
        ),
        Case::new(
            "managed-threads",
            format!(
                "Enqueue time per launch on {THREADS} threads with their own managed arrays, against one"
            ),
            threads_target,
            move |rig| threads(rig, calls),
        ),
        Case::new(
            "evict-beside-held",
            format!(
                "Evict for a prefetch while a callback holds the oldest {replicas_text} replicas, against none"
            ),
            Target::AtMost(2.0),
            move |rig| evict_beside_held(rig, replicas),
        ),
        Case::new(
            "pending-free-memory",
            format!(
                "Heap for pending frees with {streams_text} busy streams, against {FEW_STREAMS}"
            ),
            Target::AtMost(2.0),
            move |rig| pending_frees(rig, streams),
        ),
    ]
}

/// Launches that each add 1 to a word of managed memory, and read some more.
struct Counter<'a> {
    kernel: &'a Kernel,
    stream: Stream,
    memory: Buffer,
    launches: u32,
}

impl<'a> Counter<'a> {
    fn new(context: &Context, kernel: &'a Kernel) -> Result<Self> {
        let memory = context.alloc(VKF_MEMORY_MANAGED, MIB)?;
        memory.ptr().fill(0, MIB);
        let (stream, launches) = (context.stream()?, 0);
        Ok(Self {
            kernel,
            stream,
            memory,
            launches,
        })
    }

    fn enqueue(&self, count: usize, read: Option<&Buffer>) -> client::Result {
        let read = read.map(|read| range(read, read.size(), VKF_ACCESS_READ, VKF_NO_ARG));
        let ranges: Vec<_> = [range(&self.memory, MIB, VKF_ACCESS_READ_WRITE, 0)]
            .into_iter()
            .chain(read)
            .collect();
        let args = [0, 0, Add.count(4)];
        (0..count).try_for_each(|_| {
            self.stream
                .launch(self.kernel, [1; 3], bytes_of(&args), &ranges)
        })
    }

    fn finish(&mut self, count: usize, checked: bool) -> Result<()> {
        self.launches += count as u32;
        self.stream.synchronize()?;
        match checked {
            true => same_bytes(
                &self.stream.read(&self.memory, 4)?,
                &self.launches.to_ne_bytes(),
                0,
            ),
            false => Ok(()),
        }
    }
}

fn launch_after(rig: &Rig, rows: usize, written: Written) -> Result<Measured> {
    rig.need_replicas()?;
    let (context, (width, pitch), calls) = (&rig.context, ROW, rig.scale.kernel_work(500));
    let (kernel, size) = (context.kernel(SOURCES[0].spirv)?, rows * pitch);
    let source = context.alloc(VKF_MEMORY_HOST, size)?;
    data::fill_pattern(source.ptr(), size);
    let prepare = |written| -> Result<(Round, f64)> {
        let (array, mut counter) = (
            context.alloc(VKF_MEMORY_MANAGED, size)?,
            Counter::new(context, &kernel)?,
        );
        let stream = &counter.stream;
        match written {
            Written::Whole => stream.copy(&array, &source, size)?,
            Written::Pitched => {
                stream.copy_2d((array.ptr(), pitch), (source.ptr(), pitch), width, rows)?
            }
            Written::Tiles => {
                let (side, across) = TILES;
                for index in 0..rows.next_multiple_of(side) {
                    let top = index / across * side;
                    let at = top * pitch + index % across * side;
                    let [dst, src] = [&array, &source].map(|memory| (memory.at(at), pitch));
                    stream.copy_2d(dst, src, side, side.min(rows - top))?;
                }
            }
            Written::RowByRow => (0..size)
                .step_by(pitch)
                .try_for_each(|at| stream.copy(array.at(at), source.at(at), width))?,
        }
        counter.enqueue(1, None)?;
        counter.finish(1, false)?;
        let first = Sample::timed(
            || counter.enqueue(1, Some(&array)),
            || counter.stream.synchronize(),
        )?;
        counter.finish(1, false)?;
        let round = move |checked| {
            let sample = Sample::timed(
                || counter.enqueue(calls, Some(&array)),
                || client::Result::Ok(()),
            )?;
            counter.finish(calls, checked)?;
            if checked {
                let bytes = counter.stream.read(&array, size)?;
                (0..size).step_by(pitch).try_for_each(|at| {
                    same_bytes(&bytes[at..][..width], data::pattern(at, width), at)
                })?;
            }
            Ok(sample.per_call(calls))
        };
        Ok((Box::new(round), first.per_call(1).value))
    };
    let ((in_rows, first), (whole, _)) = (prepare(written)?, prepare(Written::Whole)?);
    let measured = rig.compare(
        Effort::Normal,
        Contender::new("in rows", Ok(in_rows)),
        Contender::new("whole", Ok(whole)),
    )?;
    Ok(measured.noting(format!(
        "the first launch, which fetches any gaps, took {}",
        units::time(first)
    )))
}

fn threads(rig: &Rig, calls: usize) -> Result<Measured> {
    let kernel = rig.context.kernel(SOURCES[0].spirv)?;
    let contender = |label: String, count: usize| -> Result<Contender> {
        let counters = (0..count).map(|_| Counter::new(&rig.context, &kernel));
        let mut counters = counters.collect::<Result<Vec<_>>>()?;
        Ok(Contender::of(label, move |checked| {
            let sample = on_threads(count, |index| Ok(counters[index].enqueue(calls, None)?))?;
            counters
                .iter_mut()
                .try_for_each(|counter| counter.finish(calls, checked))?;
            Ok(sample.per_call(count * calls))
        }))
    };
    rig.compare(
        Effort::Normal,
        contender(format!("{THREADS} threads"), THREADS)?,
        contender("1 thread".into(), 1)?,
    )
}

fn evict_beside_held(rig: &Rig, replicas: usize) -> Result<Measured> {
    const SIZE: usize = 4 * KIB;
    rig.need_replicas()?;
    let cycled = rig.scale.count(4000);
    let contender = |label: &str, held: usize| -> Result<Contender> {
        let context = rig.limited_context((held + cycled / 2) * SIZE)?;
        let arrays =
            (0..held + cycled).map(|_| context.alloc_raw(0, VKF_MEMORY_MANAGED, SIZE, 0, 0));
        let arrays = arrays.collect::<client::Result<Vec<_>>>()?;
        let (behind, running) = (context.stream()?, context.stream()?);
        let gate = Gate::hold(&behind)?;
        arrays[..held]
            .iter()
            .try_for_each(|&array| behind.prefetch(array, SIZE, 0))?;
        // They drop in this order, and destroying the context waits for the callback.
        let owned = (gate, running, context);
        Ok(Contender::of(label, move |_| {
            let (_, running, context) = &owned;
            let before = context.device_stats(0)?.bytes_evicted;
            let prefetch = || {
                arrays[held..]
                    .iter()
                    .try_for_each(|&array| running.prefetch(array, SIZE, 0))
            };
            let sample = Sample::timed(prefetch, || running.synchronize())?;
            let evicted = (context.device_stats(0)?.bytes_evicted - before) as usize / SIZE;
            ensure!(
                evicted >= cycled / 2,
                "only {evicted} of {cycled} prefetches evicted"
            );
            Ok(sample.per_call(cycled))
        }))
    };
    rig.compare(
        Effort::Normal,
        contender("held", replicas)?,
        contender("none held", 0)?,
    )
}

fn pending_frees(rig: &Rig, streams: usize) -> Result<Measured> {
    const FREES: usize = 4000;
    let growth = |count: usize| -> Result<f64> {
        let context = rig.new_context(1, None)?;
        let blocks = (0..FREES).map(|_| context.alloc_raw(0, VKF_MEMORY_DEVICE, 256, 0, 0));
        let blocks = blocks.collect::<client::Result<Vec<_>>>()?;
        let (held, event) = (context.stream()?, context.event()?);
        let streams = (0..count)
            .map(|_| context.stream())
            .collect::<client::Result<Vec<_>>>()?;
        let _gate = Gate::hold(&held)?;
        event.record(&held)?;
        streams
            .iter()
            .try_for_each(|stream| stream.wait_event(&event))?;
        let before = host::settled_heap()?;
        blocks
            .into_iter()
            .try_for_each(|block| context.free(block))?;
        Ok(host::settled_heap()? - before)
    };
    let label = |count| format!("{} streams", units::count(count));
    let (many, few) = (growth(streams)?, growth(FEW_STREAMS)?);
    let measured = Measured::memory((&label(streams), many), (&label(FEW_STREAMS), few));
    Ok(measured.noting(format!("{:.0} B a free", many / FREES as f64)))
}
