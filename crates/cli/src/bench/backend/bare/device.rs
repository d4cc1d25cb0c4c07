//! A `VkDevice` beside the library's, with its queues and its shaders.

use std::ffi::CStr;
use std::sync::Mutex;

use anyhow::{Context, Result};
use ash::vk::{self, Handle};
use vkferry_client::{VkfNativeDevice, spirv_words};

use super::lock;
use crate::bench::kernels::SOURCES;
use crate::outcome::skip;

const COPY_SHADER: &[u8] = include_bytes!("../../../shaders/copy.spv");
const IMPORT: &CStr = ash::ext::external_memory_host::NAME;

#[derive(Clone, Copy)]
pub enum Engine {
    Compute,
    /// The same queue as `Compute` where its family has only one.
    SecondCompute,
    /// Any number; it wraps around the queues that there are.
    Transfer(usize),
}

pub struct Device {
    pub raw: ash::Device,
    pub import: ash::ext::external_memory_host::Device,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub most_groups: u32,
    /// The compute family, then the transfer family if there is one.
    pub families: Vec<u32>,
    /// By position in `families`.
    queues: Mutex<Vec<Vec<vk::Queue>>>,
    pub layout: vk::PipelineLayout,
    pub copy_pipeline: vk::Pipeline,
    /// In the order of [`SOURCES`].
    pub kernel_pipelines: Vec<vk::Pipeline>,
}

impl Device {
    pub fn new(native: &VkfNativeDevice) -> Result<Self> {
        let instance = borrow_instance(native)?;
        let physical = vk::PhysicalDevice::from_raw(native.physical_device as u64);
        // SAFETY: the physical device is this instance's.
        let (extensions, all_families, memory, properties) = unsafe {
            (
                instance.enumerate_device_extension_properties(physical)?,
                instance.get_physical_device_queue_family_properties(physical),
                instance.get_physical_device_memory_properties(physical),
                instance.get_physical_device_properties(physical),
            )
        };
        if !extensions
            .iter()
            .any(|e| e.extension_name_as_c_str() == Ok(IMPORT))
        {
            return skip("the driver cannot import host memory");
        }
        let transfer = all_families.iter().zip(0..).find(|(family, _)| {
            family.queue_flags & !vk::QueueFlags::SPARSE_BINDING == vk::QueueFlags::TRANSFER
        });
        let compute = all_families[native.queue_family as usize];
        let mut wanted = vec![(native.queue_family, compute.queue_count.min(2))];
        wanted.extend(transfer.map(|(family, index)| (index, family.queue_count.min(2))));

        let raw = create_device(&instance, physical, &wanted)?;
        let queues_of = |&(family, count): &(u32, u32)| {
            // SAFETY: the device was made with these queues.
            let queue = |index| unsafe { raw.get_device_queue(family, index) };
            (0..count).map(queue).collect()
        };
        let mut device = Self {
            import: ash::ext::external_memory_host::Device::new(&instance, &raw),
            memory,
            most_groups: properties.limits.max_compute_work_group_count[0],
            families: wanted.iter().map(|&(family, _)| family).collect(),
            queues: Mutex::new(wanted.iter().map(queues_of).collect()),
            layout: vk::PipelineLayout::null(),
            copy_pipeline: vk::Pipeline::null(),
            kernel_pipelines: Vec::new(),
            raw,
        };
        device.compile_shaders()?;
        Ok(device)
    }

    fn compile_shaders(&mut self) -> Result<()> {
        let arguments = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(24)];
        let layout = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&arguments);
        // SAFETY: the description outlives the call.
        self.layout = unsafe { self.raw.create_pipeline_layout(&layout, None) }?;
        self.copy_pipeline = self.compile(COPY_SHADER)?;
        for source in &SOURCES {
            self.kernel_pipelines.push(self.compile(source.spirv)?);
        }
        Ok(())
    }

    fn compile(&self, spirv: &[u8]) -> Result<vk::Pipeline> {
        let words = spirv_words(spirv);
        let module = vk::ShaderModuleCreateInfo::default().code(&words);
        // SAFETY: the descriptions outlive the calls, and the module outlives the compilation.
        unsafe {
            let module = self.raw.create_shader_module(&module, None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let pipeline = vk::ComputePipelineCreateInfo::default()
                .stage(stage)
                .layout(self.layout);
            let made =
                self.raw
                    .create_compute_pipelines(vk::PipelineCache::null(), &[pipeline], None);
            self.raw.destroy_shader_module(module, None);
            Ok(made.map_err(|(_, error)| error)?[0])
        }
    }

    /// The engine's position in `families`.
    pub fn family_of(&self, engine: Engine) -> usize {
        match engine {
            Engine::Compute | Engine::SecondCompute => 0,
            Engine::Transfer(_) => self.families.len() - 1,
        }
    }

    pub fn submit(&self, engine: Engine, commands: vk::CommandBuffer) -> Result<()> {
        let queues = lock(&self.queues);
        let family = &queues[self.family_of(engine)];
        let queue = match engine {
            Engine::Compute => family[0],
            Engine::SecondCompute => family[family.len() - 1],
            Engine::Transfer(index) => family[index % family.len()],
        };
        let commands = [commands];
        let submit = vk::SubmitInfo::default().command_buffers(&commands);
        // SAFETY: the lock gives us the queue, and the commands were recorded for its family.
        Ok(unsafe { self.raw.queue_submit(queue, &[submit], vk::Fence::null()) }?)
    }

    pub fn wait_idle(&self) -> Result<()> {
        let _queues = lock(&self.queues);
        // SAFETY: the lock gives us every queue.
        Ok(unsafe { self.raw.device_wait_idle() }?)
    }
}

fn borrow_instance(native: &VkfNativeDevice) -> Result<ash::Instance> {
    let entry = native
        .get_instance_proc_addr
        .context("no vkGetInstanceProcAddr")?;
    // SAFETY: the header says to cast the function to this type, and that the instance is live.
    unsafe {
        let get_instance_proc_addr =
            std::mem::transmute::<unsafe extern "C" fn(), vk::PFN_vkGetInstanceProcAddr>(entry);
        let instance = vk::Instance::from_raw(native.instance as u64);
        Ok(ash::Instance::load(
            &ash::StaticFn {
                get_instance_proc_addr,
            },
            instance,
        ))
    }
}

/// `queues` holds families, each with a count of up to two.
fn create_device(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    queues: &[(u32, u32)],
) -> Result<ash::Device> {
    let priorities = [1.0; 2];
    let describe = |&(family, count): &(u32, u32)| {
        vk::DeviceQueueCreateInfo::default()
            .queue_family_index(family)
            .queue_priorities(&priorities[..count as usize])
    };
    let queues: Vec<_> = queues.iter().map(describe).collect();
    let extensions = [IMPORT.as_ptr()];
    let mut features = vk::PhysicalDeviceVulkan12Features::default().buffer_device_address(true);
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&extensions)
        .push_next(&mut features);
    // SAFETY: the description outlives the call, and asks only for what the device has.
    Ok(unsafe { instance.create_device(physical, &info, None) }?)
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: buffers and submitters hold the device, so they and their work are gone.
        unsafe {
            for &pipeline in self.kernel_pipelines.iter().chain([&self.copy_pipeline]) {
                self.raw.destroy_pipeline(pipeline, None);
            }
            self.raw.destroy_pipeline_layout(self.layout, None);
            self.raw.destroy_device(None);
        }
    }
}
