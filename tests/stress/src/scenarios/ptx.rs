//! What the library hands to a driver that takes PTX. The layer runs none of it.

use anyhow::{Result, ensure};
use vkferry_client::{self as client, *};

use crate::faults;
use crate::support::*;

const PTX: &[u8] = include_bytes!("../../../conformance/kernels/cuda.ptx");

fn ptx_context() -> client::Result<Context> {
    Context::builder().flags(VKF_CONTEXT_PTX).build()
}

/// It takes a pointer and a count.
fn reverse(context: &Context) -> client::Result<Kernel> {
    Kernel::builder(PTX).entry_point("reverse").build(context)
}

fn call(stream: &Stream, kernel: &Kernel, words: Ptr, threads: u32) -> client::Result {
    let grid = Grid {
        shared_size: 4 * threads,
        ..Grid::linear(3, threads)
    };
    stream.call(kernel, grid, &[arg(&words), arg(&threads)], &[])
}

fn require_live(count: i64) -> Result<()> {
    let live = ["VkCuModuleNVX", "VkCuFunctionNVX"].map(|kind| faults::counter("live", kind));
    ensure!(live == [count; 2], "{live:?} are live, not {count}");
    Ok(())
}

pub fn a_launch_gets_its_shape_and_device_addresses_between_barriers() -> Result<()> {
    let context = ptx_context()?;
    let (kernel, stream) = (reverse(&context)?, context.stream()?);
    for kind in [VKF_MEMORY_DEVICE, VKF_MEMORY_HOST] {
        let memory = context.alloc(kind, 64 * KIB)?;
        let address = context.device_address(0, memory.at(64), 4)?;
        for threads in [32, 300, 512, 1024] {
            stream.set(&memory, 1, memory.size())?;
            call(&stream, &kernel, memory.at(64), threads)?;
            stream.set(&memory, 2, memory.size())?;
            stream.synchronize()?;
            let names = [
                "first_argument",
                "bytes",
                "groups",
                "group_size",
                "shared_size",
            ];
            let seen = names.map(|name| faults::counter("launch", name) as u64);
            let expected = [address, 12, 3, threads.into(), (4 * threads).into()];
            ensure!(seen == expected, "{names:?} are {seen:?}, not {expected:?}");
        }
    }
    // The module as it is, and with bounds of 512 and 1,024 threads.
    require_live(3)
}

pub fn a_destroyed_kernel_lasts_until_its_launch_is_done() -> Result<()> {
    let context = ptx_context()?;
    let (kernel, stream) = (reverse(&context)?, context.stream()?);
    let memory = context.alloc(VKF_MEMORY_DEVICE, KIB)?;
    faults::command("stall");
    call(&stream, &kernel, memory.ptr(), 32)?;
    while faults::counter("launch", "groups") == 0 {
        std::thread::yield_now();
    }
    drop(kernel);
    let kept = require_live(1);
    faults::command("resume");
    stream.synchronize()?;
    context.destroy()?;
    kept.and(require_live(0))
}

pub fn a_failed_compilation_leaks_nothing_and_can_be_repeated() -> Result<()> {
    let context = ptx_context()?;
    let (stream, memory) = (
        context.stream()?,
        context.alloc(VKF_MEMORY_DEVICE, 16 * KIB)?,
    );
    let kernel = reverse(&context)?;
    for site in ["vkCreateCuModuleNVX", "vkCreateCuFunctionNVX"] {
        faults::command(&format!("fail {site} 1 onward"));
        fails_with(VKF_ERROR_OUT_OF_MEMORY, reverse(&context).map(drop))?;
        fails_with(
            VKF_ERROR_OUT_OF_MEMORY,
            call(&stream, &kernel, memory.ptr(), 512),
        )?;
        require_live(1)?;
    }
    faults::command("disarm");
    call(&stream, &kernel, memory.ptr(), 512)?;
    stream.synchronize()?;
    require_live(2)
}

pub fn cuda_is_started_only_for_a_context_that_asks() -> Result<()> {
    let (plain, starts) = (Context::new()?, || faults::counter("cuda", "starts"));
    let error = fails_with(VKF_ERROR_UNSUPPORTED, reverse(&plain).map(drop))?;
    ensure!(
        error.message.contains("VKF_CONTEXT_PTX"),
        "{error:?} lacks the cause"
    );
    ensure!(starts() == 0, "CUDA was started unasked");
    reverse(&ptx_context()?)?;
    ensure!(starts() > 0, "CUDA was not started");
    Ok(())
}

pub fn ptx_is_turned_on_only_for_a_card_that_cuda_has() -> Result<()> {
    for (mask, takes_ptx) in [("", false), ("1", false), ("1,0", true)] {
        set_variable("CUDA_VISIBLE_DEVICES", Some(mask));
        let device = ptx_context()?.properties(0)?;
        ensure!(
            device.has(VKF_DEVICE_PTX) == takes_ptx,
            "under the mask {mask:?}"
        );
    }
    Ok(())
}

pub fn a_device_that_does_not_open_with_ptx_opens_without() -> Result<()> {
    faults::command("fail vkCreateDevice 1 once");
    let context = ptx_context()?;
    let device = context.properties(0)?;
    ensure!(
        device.disabled_flags & VKF_DEVICE_PTX != 0,
        "PTX is not among the disabled flags"
    );
    let error = fails_with(VKF_ERROR_UNSUPPORTED, reverse(&context).map(drop))?;
    ensure!(
        error.message.contains("CUDA's part"),
        "{error:?} lacks the cause"
    );
    upload_from(&context, context.alloc(VKF_MEMORY_HOST, MIB)?.ptr(), MIB)
}
