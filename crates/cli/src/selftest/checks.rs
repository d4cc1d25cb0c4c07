//! The self-test's checks. Together they take every route, and each compares every byte.

use std::fmt;

use anyhow::{Context as _, Result, ensure};
use vkferry_client::*;

use crate::digest::{self, Digest};
use crate::info::MEMORY_KINDS;
use crate::outcome::{same_bytes, skip};
use crate::units::{KIB, MIB};

/// It gets a new default context, and may put another in its place.
pub type Check = fn(&mut Context) -> Result<()>;

/// Above every threshold between routes, and a multiple of nothing.
const BULK: usize = 9 * MIB + 5;

/// Comes first, since its failure with [`RunsNoWork`] would explain that of all [`WITH_WORK`].
pub const PROBE: (&str, Check) = ("the device runs work", runs_work);

/// These mean something even on a device that runs no work.
pub const WITHOUT_WORK: [(&str, Check); 2] = [
    ("allocating each kind", allocations),
    ("compiling a kernel", |context| {
        Ok(context.kernel(digest::SPIRV)?.destroy()?)
    }),
];

pub const WITH_WORK: [(&str, Check); 15] = [
    ("one small upload", |context| {
        round_trip(context, VKF_MEMORY_DEVICE, 4 * KIB)
    }),
    ("bulk copies", |context| {
        round_trip(context, VKF_MEMORY_DEVICE, BULK)
    }),
    ("upload memory", |context| {
        round_trip(context, VKF_MEMORY_UPLOAD, BULK)
    }),
    ("many small copies", many_small_copies),
    ("pageable memory", pageable_memory),
    ("registered shared memory", registered_memory),
    ("sets and patterns", sets),
    ("pitched copies", pitched_copies),
    ("kernels", |context| kernel(context, VKF_MEMORY_DEVICE, 0)),
    ("same address", |context| {
        kernel(context, VKF_MEMORY_HOST, VKF_ALLOC_SAME_ADDRESS)
    }),
    ("same address, device", |context| {
        kernel(context, VKF_MEMORY_DEVICE, VKF_ALLOC_SAME_ADDRESS)
    }),
    ("managed memory", |context| {
        kernel(context, VKF_MEMORY_MANAGED, 0)
    }),
    ("order across streams", order),
    ("timestamps", timestamps),
    ("two devices", two_devices),
];

/// The error of a device that accepts work and does none of it.
#[derive(Debug)]
pub struct RunsNoWork;

impl fmt::Display for RunsNoWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the driver accepts work, but the device does none of it")
    }
}

impl std::error::Error for RunsNoWork {}

fn pinned(context: &Context, bytes: &[u8]) -> Result<Buffer> {
    let buffer = context.alloc(VKF_MEMORY_HOST, bytes.len())?;
    buffer.ptr().write(bytes);
    Ok(buffer)
}

/// Downloads into cleared pinned memory, and compares.
fn expect(context: &Context, stream: &Stream, ptr: impl Into<Ptr>, expected: &[u8]) -> Result<()> {
    let host = pinned(context, &vec![0; expected.len()])?;
    stream.copy(&host, ptr, expected.len())?;
    stream.synchronize()?;
    same_bytes(&host.ptr().read(expected.len()), expected, 0)
}

/// Any trace of a copy or of a kernel will do. Whether it is right is for the other checks.
fn runs_work(context: &mut Context) -> Result<()> {
    let (blank, stream) = (vec![0; BULK], context.stream()?);
    let (source, result) = (pinned(context, &[1; KIB])?, pinned(context, &blank)?);
    let is_written = || result.ptr().read(BULK) != blank;
    // The CPU does a unified device's copies, so they would prove nothing.
    if !context.properties(0)?.has(VKF_DEVICE_UNIFIED) {
        let device = context.alloc(VKF_MEMORY_DEVICE, BULK)?;
        stream.set(&device, 1, BULK)?;
        stream.copy(&result, &device, BULK)?;
        stream.synchronize()?;
        if is_written() {
            return Ok(());
        }
    }
    let digest = Digest {
        source: source.ptr(),
        result: result.ptr(),
        count: 256,
        stride: 1,
    };
    let kernel = context.kernel(digest::SPIRV)?;
    digest.launch(&stream, &kernel)?;
    match stream.synchronize() {
        // NVK reports a lost device when the timestamps around a kernel are never written.
        Err(error) if error.status == VKF_ERROR_DEVICE_LOST && !is_written() => {}
        waited => waited?,
    }
    ensure!(is_written(), RunsNoWork);
    Ok(())
}

fn allocations(context: &mut Context) -> Result<()> {
    let bytes = seeded_bytes(9, BULK);
    for (kind, name) in MEMORY_KINDS {
        let which = || format!("in {name} memory");
        let memory = context.alloc(kind, BULK).with_context(which)?;
        if kind != VKF_MEMORY_DEVICE {
            memory.ptr().write(&bytes);
            // The end alone, since upload memory is slow to read.
            let last = BULK - 4 * KIB;
            same_bytes(&memory.at(last).read(4 * KIB), &bytes[last..], last).with_context(which)?;
        }
        memory.free().with_context(which)?;
    }
    Ok(())
}

fn round_trip(context: &Context, kind: u32, size: usize) -> Result<()> {
    let (bytes, stream) = (seeded_bytes(1, size), context.stream()?);
    let source = pinned(context, &bytes)?;
    let (first, second) = (
        context.alloc(kind, size)?,
        context.alloc(VKF_MEMORY_DEVICE, size)?,
    );
    stream.copy(&first, &source, size)?;
    stream.copy(&second, &first, size)?;
    expect(context, &stream, &second, &bytes)
}

fn many_small_copies(context: &mut Context) -> Result<()> {
    let (bytes, stream, mut rng) = (seeded_bytes(2, MIB), context.stream()?, Rng::new(2));
    let (source, device) = (
        pinned(context, &bytes)?,
        context.alloc(VKF_MEMORY_DEVICE, MIB)?,
    );
    let mut expected = vec![0; MIB];
    stream.set(&device, 0, MIB)?;
    // They overlap, so their order shows too.
    for _ in 0..500 {
        let size = rng.between(1, 5000);
        let (dst, src) = (rng.below(MIB - size), rng.below(MIB - size));
        stream.copy(device.at(dst), source.at(src), size)?;
        expected[dst..][..size].copy_from_slice(&bytes[src..][..size]);
    }
    expect(context, &stream, &device, &expected)
}

fn pageable_memory(context: &mut Context) -> Result<()> {
    let (bytes, stream) = (seeded_bytes(3, BULK), context.stream()?);
    let device = context.alloc(VKF_MEMORY_DEVICE, BULK)?;
    stream.write(&device, &bytes)?;
    same_bytes(&stream.read(&device, BULK)?, &bytes, 0)
}

fn registered_memory(context: &mut Context) -> Result<()> {
    let (bytes, stream) = (seeded_bytes(4, BULK), context.stream()?);
    let device = context.alloc(VKF_MEMORY_DEVICE, BULK)?;
    let Ok(segment) = Mapping::shared(BULK + 1) else {
        return skip("this process cannot make POSIX shared memory");
    };
    let registration = context.register(segment.at(1), BULK, 0)?;
    // As another process would write it: later, and through a mapping of its own.
    segment.map_again()?.at(1).write(&bytes);
    stream.copy(&device, &registration, BULK)?;
    expect(context, &stream, &device, &bytes).context("in the upload")?;
    stream.set(&device, 7, BULK)?;
    stream.copy(&registration, &device, BULK)?;
    registration.unregister()?;
    same_bytes(&segment.bytes()[1..], &vec![7; BULK], 0).context("in the download")
}

fn sets(context: &mut Context) -> Result<()> {
    let (device, stream) = (context.alloc(VKF_MEMORY_DEVICE, BULK)?, context.stream()?);
    let mut expected = vec![1; BULK];
    stream.set(&device, 1, BULK)?;
    let patterns: [(usize, &[u8], usize); 3] = [
        (3, &[2], 501),
        (1001, &[3, 4, 5], MIB),
        (4 * MIB, b"sixteen bytes...", 999),
    ];
    for (offset, pattern, count) in patterns {
        let size = pattern.len() * count;
        stream.set_pattern(device.at(offset), pattern, size)?;
        expected[offset..][..size].copy_from_slice(&pattern.repeat(count));
    }
    expect(context, &stream, &device, &expected)
}

fn pitched_copies(context: &mut Context) -> Result<()> {
    let (width, rows) = (1001, 300);
    let (bytes, stream) = (seeded_bytes(5, width * rows), context.stream()?);
    let source = pinned(context, &bytes)?;
    let (device, pitch) = context.alloc_pitched(0, VKF_MEMORY_DEVICE, width, rows, 0)?;
    let mut expected = vec![9; device.size()];
    stream.set(&device, 9, device.size())?;
    stream.copy_2d((device.ptr(), pitch), (source.ptr(), width), width, rows)?;
    for (row, bytes) in expected.chunks_mut(pitch).zip(bytes.chunks(width)) {
        row[..width].copy_from_slice(bytes);
    }
    expect(context, &stream, &device, &expected)
}

fn kernel(context: &Context, kind: u32, flags: u32) -> Result<()> {
    let (bytes, stream) = (seeded_bytes(6, MIB), context.stream()?);
    let memory = match context.alloc_with(0, kind, 2 * MIB, 0, flags) {
        Err(error) if flags != 0 && error.status == VKF_ERROR_UNSUPPORTED => {
            return skip(error.message);
        }
        memory => memory?,
    };
    if flags & VKF_ALLOC_SAME_ADDRESS != 0 {
        let (ptr, address) = (memory.ptr(), context.device_address(0, &memory, MIB)?);
        ensure!(
            address == ptr.0 as u64,
            "{ptr:?} has the device address {address:#x}"
        );
    }
    let digest = Digest {
        source: memory.ptr(),
        result: memory.at(MIB),
        count: 80_000,
        stride: 3,
    };
    let (expected, kernel) = (digest.expected(&bytes), context.kernel(digest::SPIRV)?);
    if kind == VKF_MEMORY_DEVICE {
        stream.write(&memory, &bytes)?;
        digest.launch(&stream, &kernel)?;
        return expect(context, &stream, digest.result, &expected);
    }
    memory.ptr().write(&bytes);
    digest.launch(&stream, &kernel)?;
    stream.acquire_host(digest.result, expected.len(), VKF_ACCESS_READ)?;
    stream.synchronize()?;
    same_bytes(&digest.result.read(expected.len()), &expected, 0)
}

fn order(context: &mut Context) -> Result<()> {
    let (held, waiting, free) = (context.stream()?, context.stream()?, context.stream()?);
    let device = || context.alloc(VKF_MEMORY_DEVICE, MIB);
    let (first, second, unrelated, written) = (device()?, device()?, device()?, context.event()?);
    let gate = Gate::hold(&held)?;
    held.set(&first, 1, MIB)?;
    written.record(&held)?;
    waiting.wait_event(&written)?;
    waiting.copy(&second, &first, MIB)?;
    waiting.set(&first, 2, MIB)?;
    free.set(&unrelated, 3, MIB)?;
    expect(context, &free, &unrelated, &vec![3; MIB]).context("beside a held stream")?;
    ensure!(
        !waiting.query()?,
        "a stream ran past the event that it waits for"
    );
    gate.release();
    expect(context, &waiting, &second, &vec![1; MIB])?;
    expect(context, &waiting, &first, &vec![2; MIB])
}

fn timestamps(context: &mut Context) -> Result<()> {
    if !context.properties(0)?.has(VKF_DEVICE_TIMESTAMPS) {
        return skip("the device takes no timestamps");
    }
    let (device, stream) = (context.alloc(VKF_MEMORY_DEVICE, BULK)?, context.stream()?);
    let (start, end) = (
        context.event_with(VKF_EVENT_TIMING)?,
        context.event_with(VKF_EVENT_TIMING)?,
    );
    start.record(&stream)?;
    stream.set(&device, 1, BULK)?;
    end.record(&stream)?;
    end.wait()?;
    let elapsed = end
        .elapsed_since(&start)?
        .context("a complete event has no time")?;
    ensure!(elapsed > 0, "a set of {BULK} bytes took {elapsed} ns");
    Ok(())
}

/// The same card listed twice.
fn two_devices(context: &mut Context) -> Result<()> {
    let index = context.properties(0)?.index;
    *context = Context::builder().devices(&[index, index]).build()?;
    let (bytes, stream) = (seeded_bytes(7, BULK), context.stream_on(1, 0)?);
    let on_device = |device| context.alloc_on(device, VKF_MEMORY_DEVICE, BULK);
    let (first, second) = (on_device(0)?, on_device(1)?);
    context.write(&first, &bytes)?;
    stream.copy(&second, &first, BULK)?;
    expect(context, &stream, &second, &bytes)
}
