//! Drivers that refuse to pin the caller's memory.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use vkferry_client::*;

use crate::faults;
use crate::support::*;

const SIZE: usize = 2 * MIB;

pub fn another_process_writes_registered_shared_memory() -> Result<()> {
    let (segment, context) = (Mapping::shared(SIZE)?, Context::new()?);
    let (stream, device) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, SIZE)?);
    context.register_raw(&segment, SIZE, 0)?;
    let is_importable = !std::env::var("FAULT_PROFILE")?.contains("import");
    ensure!(
        context.is_pinned(&segment)? == is_importable,
        "the pinned flag is wrong"
    );

    let gate = Gate::hold(&stream)?;
    stream.copy(&device, &segment, SIZE)?;
    let file = segment
        .file()
        .context("shared memory has a file")?
        .try_clone()?;
    let mut writer = Command::new("cat")
        .stdin(Stdio::piped())
        .stdout(file)
        .spawn()?;
    let bytes = seeded_bytes(1, SIZE);
    writer
        .stdin
        .take()
        .context("it is piped")?
        .write_all(&bytes)?;
    ensure!(writer.wait()?.success(), "the writer failed");
    gate.release();
    same_bytes("the later bytes", &stream.read(&device, SIZE)?, &bytes)
}

/// The heap is not poisoned: memory of this size can be allocated, and imported.
fn host_memory_still_works(context: &Context, size: usize) -> Result<()> {
    let (private, host) = (
        Mapping::anonymous(size)?,
        context.alloc(VKF_MEMORY_HOST, size)?,
    );
    let _pinned = context.register(&private, size, VKF_REGISTER_REQUIRE_PINNED)?;
    upload_from(context, host.ptr(), MIB)?;
    upload_from(context, private.ptr(), MIB)
}

fn live_memory() -> [i64; 2] {
    ["VkBuffer", "VkDeviceMemory"].map(|kind| faults::counter("live", kind))
}

pub fn an_import_that_fails_at_any_step_is_staged_and_leaks_nothing() -> Result<()> {
    let steps = [
        "vkCreateBuffer",
        "vkGetMemoryHostPointerPropertiesEXT",
        "import",
        "vkBindBufferMemory",
    ];
    for step in steps {
        let (memory, context) = (Mapping::anonymous(SIZE)?, Context::new()?);
        let before = live_memory();
        let register = |flags| {
            faults::command(&format!("fail {step} 1 once"));
            context.register_raw(&memory, SIZE, flags)
        };
        fails_with(VKF_ERROR_UNSUPPORTED, register(VKF_REGISTER_REQUIRE_PINNED)).context(step)?;
        register(0).context(step)?;
        ensure!(
            !context.is_pinned(&memory)?,
            "{step}: it claims to be pinned"
        );
        ensure!(
            live_memory() == before,
            "{step}: {:?} are live, not {before:?}",
            live_memory()
        );

        // The first copy makes the bounce buffers, which are imports too.
        let (stream, device) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, SIZE)?);
        upload_from(&context, memory.ptr(), SIZE).context(step)?;
        let imports = faults::counter("calls", "import");
        for _ in 0..20 {
            stream.copy(&device, &memory, SIZE)?;
            stream.synchronize()?;
        }
        let more = faults::counter("calls", "import") - imports;
        ensure!(more < 10, "{step}: 20 copies made {more} imports");
        host_memory_still_works(&context, SIZE).context(step)?;
    }
    Ok(())
}

pub fn a_registration_whose_third_piece_fails_still_succeeds() -> Result<()> {
    let context = Context::new()?;
    let piece = context.properties(0)?.max_allocation_size as usize;
    let memory = Mapping::anonymous(3 * piece + SIZE)?;
    faults::command("fail import 3 once");
    let registration = context.register(&memory, memory.size(), 0)?;
    ensure!(
        faults::counter("injected", "import") == 1,
        "there was no third piece"
    );
    for seam in 1..=3 {
        upload_from(&context, memory.at(seam * piece - MIB), SIZE)?;
    }
    host_memory_still_works(&context, piece)?;
    registration.unregister()?;
    Ok(context.synchronize()?)
}

pub fn a_refused_import_does_not_poison_later_ones() -> Result<()> {
    let context = Context::new()?;
    for size in [64 * KIB, SIZE, 32 * MIB] {
        let (segment, refusals) = (Mapping::shared(size)?, faults::counter("refused", "import"));
        let _staged = context.register(&segment, size, 0)?;
        ensure!(
            size > 64 * KIB || faults::counter("refused", "import") > refusals,
            "nothing was refused"
        );
        upload_from(&context, segment.ptr(), size.min(SIZE))?;
        host_memory_still_works(&context, size.max(SIZE))?;
    }
    Ok(())
}
