//! Compiling and launching kernels, and enqueueing the caller's own commands.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use vkferry_abi::{VkfConstant, VkfRange};

use super::arguments::Arguments;
use super::inspect::{self, Abilities};
use super::ranges::{LaunchRanges, LaunchTarget};
use crate::error::{Result, invalid};
use crate::reserve;
use crate::schedule::{DeviceKernel, Launch, NativeCommands, Work};
use crate::transfer::ContextResources;
use crate::vulkan::{Device, DeviceView, Pipeline};

/// What a kernel is made from.
pub struct KernelSource<'a> {
    pub spirv: &'a [u8],
    pub entry_point: &'a CStr,
    pub constants: &'a [VkfConstant],
    pub name: Option<&'a CStr>,
    /// `VKF_KERNEL_ONLY_RANGES`.
    pub touches_only_ranges: bool,
}

/// What a `VkfKernel` stands for: an entry point, compiled for every device of its context.
pub struct Kernel {
    resources: Arc<ContextResources>,
    touches_only_ranges: bool,
    /// By device.
    compiled: Vec<Arc<DeviceKernel>>,
}

fn abilities_of(device: &Device) -> Abilities {
    Abilities {
        spirv_version: device.spirv.version,
        capabilities: device.spirv.capabilities.clone(),
        extensions: device.spirv.extensions.clone(),
        atomics: device.spirv.atomics.clone(),
        max_group_size: device.adapter.max_group_size,
        max_group_invocations: device.adapter.max_group_invocations,
        max_shared_memory: device.adapter.max_shared_memory,
        max_args_size: device.adapter.max_args_size,
    }
}

impl Kernel {
    /// # Safety
    /// The module is trusted beyond what `inspect` checks: it is valid SPIR-V, and its launches
    /// touch only memory that is theirs to touch.
    pub unsafe fn new(resources: &Arc<ContextResources>, source: &KernelSource) -> Result<Self> {
        let &KernelSource {
            spirv,
            entry_point,
            constants,
            name,
            touches_only_ranges,
        } = source;
        // The checks keep a copy of the module, and tables of its instructions.
        reserve::check_room(spirv.len().saturating_mul(8), "to check the module")?;
        let name: Arc<str> = name.unwrap_or(entry_point).to_string_lossy().into();
        let compile = |device: &Arc<Device>| {
            let words = inspect::check(spirv, entry_point, constants, &abilities_of(device))?;
            // SAFETY: it has passed the checks for this device, and is trusted beyond them.
            let pipeline = unsafe { Pipeline::new(device, &words, entry_point, constants) }?;
            Ok(DeviceKernel::new(pipeline, device, name.clone()))
        };
        let devices = &resources.factory.devices;
        Ok(Self {
            compiled: resources.unless_lost(|| devices.iter().map(compile).collect())?,
            touches_only_ranges,
            resources: resources.clone(),
        })
    }

    /// The limit on a stream's device. For a stream of another context, which `launch` then
    /// refuses, it may fall back to device 0.
    pub fn max_args_size(&self, device: usize) -> u32 {
        let devices = &self.resources.factory.devices;
        let device = devices.get(device).unwrap_or(&devices[0]);
        device.adapter.max_args_size
    }

    pub fn launch(
        &self,
        target: LaunchTarget,
        groups: [u32; 3],
        args: &[u8],
        ranges: &[VkfRange],
    ) -> Result<()> {
        if !Arc::ptr_eq(&self.resources, &target.stream.resources) {
            return Err(invalid!("the kernel belongs to another context"));
        }
        let device = target.stream.device;
        let adapter = self.resources.devices[device].device.adapter;
        let limits = adapter.max_group_count;
        if std::iter::zip(groups, limits).any(|(count, limit)| count > limit) {
            return Err(invalid!(
                "the group counts {groups:?} exceed the device's {limits:?}"
            ));
        }
        let arguments = Arguments::new(args, ranges)?;
        self.resources.unless_lost(|| {
            let ranges = LaunchRanges::resolve(target, ranges)?;
            if groups.contains(&0) {
                return Ok(());
            }
            ranges.enqueue(arguments, self.touches_only_ranges, |arguments, uses| {
                let (kernel, args) = (self.compiled[device].clone(), arguments.into_bytes());
                let uses = uses.map(Vec::into_boxed_slice);
                // SAFETY: the counts were checked above.
                Work::Launch(unsafe { Launch::new(kernel, groups, args, uses) })
            })
        })
    }
}

/// A command buffer that the caller is recording, to be enqueued as a launch with some ranges.
pub struct NativeRecording<'a> {
    /// The `VkCommandBuffer`.
    pub raw: *mut c_void,
    /// How the device reaches each range, if that was asked for.
    pub views: Vec<DeviceView>,
    commands: NativeCommands,
    arguments: Arguments,
    ranges: LaunchRanges<'a>,
    resources: &'a ContextResources,
}

impl<'a> NativeRecording<'a> {
    pub fn begin(
        target: LaunchTarget<'a>,
        ranges: &'a [VkfRange],
        needs_views: bool,
    ) -> Result<Self> {
        let arguments = Arguments::new(&[], ranges)?;
        let (resources, device) = (&target.stream.resources, target.stream.device);
        resources.unless_lost(|| {
            let mut ranges = LaunchRanges::resolve(target, ranges)?;
            let views = needs_views
                .then(|| ranges.pin())
                .transpose()?
                .unwrap_or_default();
            let (commands, raw) = NativeCommands::begin(&resources.devices[device].device)?;
            Ok(Self {
                raw,
                views,
                commands,
                arguments,
                ranges,
                resources,
            })
        })
    }

    pub fn enqueue(mut self) -> Result<()> {
        self.resources.unless_lost(|| {
            self.commands.end()?;
            let work = |_, _| Work::Native(Box::new(self.commands));
            self.ranges.enqueue(self.arguments, false, work)
        })
    }
}
