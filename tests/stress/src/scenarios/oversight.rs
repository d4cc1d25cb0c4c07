//! Mistakes made on purpose, to show that the fault layer and validation are watching.

use std::ffi::c_void;
use std::mem::transmute;

use anyhow::{Result, bail, ensure};
use ash::vk::{self, Handle};
use vkferry_client::*;

use crate::support::*;

fn vulkan_device(context: &Context) -> Result<ash::Device> {
    let native = context.native_device(0)?;
    // SAFETY: these are the context's live objects, and the header gives the function's type.
    unsafe {
        let functions = ash::StaticFn {
            get_instance_proc_addr: transmute::<
                Option<unsafe extern "C" fn()>,
                vk::PFN_vkGetInstanceProcAddr,
            >(native.get_instance_proc_addr),
        };
        let instance = ash::Instance::load(&functions, Handle::from_raw(native.instance as u64));
        Ok(ash::Device::load(
            instance.fp_v1_0(),
            Handle::from_raw(native.device as u64),
        ))
    }
}

/// Fills a word with 1 and then with 2, and gives what it holds. Between the fills is a barrier
/// from and to this stage, if there is one.
fn fill_twice(barrier: Option<vk::PipelineStageFlags>) -> Result<u8> {
    type Job = (ash::Device, VkfNativeBuffer, Option<vk::PipelineStageFlags>);
    unsafe extern "C" fn record(user: *mut c_void, commands: *mut c_void) {
        let memory = [vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)];
        // SAFETY: `user` is the job below, and the library is recording `commands`.
        unsafe {
            let (device, target, barrier) = &*user.cast::<Job>();
            let (commands, buffer) = (
                Handle::from_raw(commands as u64),
                Handle::from_raw(target.buffer),
            );
            device.cmd_fill_buffer(commands, buffer, target.offset, 4, 0x0101_0101);
            if let Some(stage) = *barrier {
                let flags = vk::DependencyFlags::empty();
                device.cmd_pipeline_barrier(commands, stage, stage, flags, &memory, &[], &[]);
            }
            device.cmd_fill_buffer(commands, buffer, target.offset, 4, 0x0202_0202);
        }
    }
    let context = Context::new()?;
    let (stream, memory) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, 4)?);
    let mut job: Job = (
        vulkan_device(&context)?,
        context.native_buffer(0, &memory, 4)?,
        barrier,
    );
    let (user, no_ranges) = ((&raw mut job).cast(), std::ptr::null());
    // SAFETY: the callback runs before the call returns, while `job` lives.
    check(unsafe { (api().native_record)(stream.raw(), Some(record), user, no_ranges, 0) })?;
    Ok(stream.read(&memory, 4)?[0])
}

pub fn a_missing_barrier_gives_wrong_bytes() -> Result<()> {
    let with = fill_twice(Some(vk::PipelineStageFlags::TRANSFER))?;
    let without = fill_twice(None)?;
    ensure!(
        (with, without) == (2, 1),
        "fill {with} wins with a barrier, and fill {without} without"
    );
    Ok(())
}

/// Two launches of a `VKF_KERNEL_ONLY_RANGES` kernel write a word that neither lists. That they
/// swap shows that the library puts no barrier between them, and that each keeps its arguments.
pub fn launches_that_hide_their_conflict_lose_their_order() -> Result<()> {
    let context = Context::new()?;
    let (stream, mix) = (context.stream()?, Mix::only_ranges(&context)?);
    let words = context.alloc(VKF_MEMORY_DEVICE, 12)?;
    let hidden = context.device_address(0, &words, 4)?;
    let args = [hidden as u32, (hidden >> 32) as u32, 0, 0, 1];
    let result_of = |sources: [u32; 2]| {
        let mut word = [0; 4];
        sources
            .iter()
            .for_each(|source| Mix::on_host(&mut word, &source.to_ne_bytes()));
        word
    };
    // The library submits a kernel's launches one by one until it knows that they are short.
    for _ in 0..200 {
        stream.write(&words, bytes_of(&[0u32, 10, 20]))?;
        let gate = Gate::hold(&stream)?;
        for offset in [4, 8] {
            let source = range(words.at(offset), 4, VKF_ACCESS_READ, 8);
            stream.launch(&mix.0, [1; 3], bytes_of(&args), &[source])?;
        }
        gate.release();
        stream.synchronize()?;
        let got = stream.read(&words, 4)?;
        if got == result_of([20, 10]) {
            return Ok(());
        }
        ensure!(got == result_of([10, 20]), "no order gives {got:?}");
    }
    bail!("the launches always ran in order")
}

pub fn the_layer_sees_a_narrow_barrier() -> Result<()> {
    fill_twice(Some(vk::PipelineStageFlags::COMPUTE_SHADER)).map(drop)
}

pub fn the_layer_sees_a_wait_before_its_signal() -> Result<()> {
    let context = Context::new()?;
    let device = vulkan_device(&context)?;
    let family = context.native_device(0)?.queue_family;
    let mut timeline =
        vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
    let mut values = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&[1]);
    // SAFETY: the device is live, and a context with no work does not use its queues.
    unsafe {
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        let waits = [device.create_semaphore(&info, None)?];
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&[vk::PipelineStageFlags::ALL_COMMANDS])
            .push_next(&mut values);
        device.queue_submit(
            device.get_device_queue(family, 0),
            &[info],
            vk::Fence::null(),
        )?;
    }
    Ok(())
}

pub fn the_layer_sees_a_leaked_object() -> Result<()> {
    let context = Context::new()?;
    // SAFETY: the device is live.
    unsafe { vulkan_device(&context)?.create_fence(&vk::FenceCreateInfo::default(), None) }?;
    Ok(context.destroy()?)
}

/// Beneath the fault layer, validation would see only lavapipe's one family, which can dispatch.
pub fn validation_sees_the_imitated_queue_families() -> Result<()> {
    const TRANSFER_FAMILY: u32 = 1;
    let context = Context::new()?;
    let device = vulkan_device(&context)?;
    let pool = vk::CommandPoolCreateInfo::default().queue_family_index(TRANSFER_FAMILY);
    // SAFETY: the device is live, and the faulty command is never submitted.
    unsafe {
        let pool = device.create_command_pool(&pool, None)?;
        let one = vk::CommandBufferAllocateInfo::default()
            .command_pool(pool)
            .command_buffer_count(1);
        let commands = device.allocate_command_buffers(&one)?[0];
        device.begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default())?;
        device.cmd_dispatch(commands, 1, 1, 1);
        device.destroy_command_pool(pool, None);
    }
    Ok(())
}

/// Breaks the rule that registered memory stays mapped.
pub fn the_layer_loses_a_device_whose_import_is_unmapped() -> Result<()> {
    let (context, pages) = (Context::new()?, Mapping::anonymous(MIB)?);
    let device = context.alloc(VKF_MEMORY_DEVICE, MIB)?;
    context.set(&device, 1, MIB)?;
    context.register_raw(&pages, MIB, VKF_REGISTER_REQUIRE_PINNED)?;
    drop(pages);
    fails_with(VKF_ERROR_DEVICE_LOST, context.set(&device, 2, MIB)).map(drop)
}

/// The heaps were large enough when the memory was granted.
pub fn the_layer_reports_a_lack_of_memory_at_the_submit() -> Result<()> {
    let context = Context::new()?;
    let device = context.alloc(VKF_MEMORY_DEVICE, 64 * MIB)?;
    context.set(&device, 1, MIB)?;
    for (index, heap) in context.properties(0)?.heaps().iter().enumerate() {
        crate::faults::command(&format!("occupy {index} {}", heap.size));
    }
    fails_with(VKF_ERROR_DEVICE_LOST, context.set(&device, 2, MIB)).map(drop)
}
