//! Launching kernels, and the caller's own commands.

use std::ffi::c_void;
use std::sync::Arc;

use vkferry_abi::VkfRange;

use super::eviction::Need;
use super::migration::RangeUse;
use super::pointers::Reach;
use super::queue::WaitUntil;
use super::{Context, StreamHandle};
use crate::error::{Result, invalid, out_of_memory};
use crate::kernel::inspect::{self, Abilities};
use crate::kernel::{Arguments, KernelSource};
use crate::managed::Access;
use crate::transfer::{Launch, Work};
use crate::vulkan::{CommandBuffer, Device, Pipeline};

/// What a `VkfKernel` stands for.
pub struct Kernel {
    context: Arc<Context>,
    name: Arc<str>,
    /// One for each device.
    pipelines: Vec<Arc<Pipeline>>,
}

fn abilities_of(device: &Device) -> Abilities {
    Abilities {
        spirv_version: device.spirv.version,
        capabilities: device.spirv.capabilities.clone(),
        extensions: device.spirv.extensions.clone(),
        max_group_size: device.adapter.max_group_size,
        max_group_invocations: device.adapter.max_group_invocations,
        max_shared_memory: device.adapter.max_shared_memory,
        max_args_size: device.adapter.max_args_size,
    }
}

impl Kernel {
    pub fn new(context: &Arc<Context>, source: &KernelSource) -> Result<Self> {
        let compile = |device: &Arc<Device>| {
            let words = inspect::check(
                source.spirv,
                source.entry_point,
                source.constants,
                &abilities_of(device),
            )?;
            Pipeline::new(device, &words, source.entry_point, source.constants).map(Arc::new)
        };
        Ok(Self {
            pipelines: context.unless_lost(|| {
                context
                    .resources
                    .factory
                    .devices
                    .iter()
                    .map(compile)
                    .collect()
            })?,
            name: source
                .name
                .unwrap_or(source.entry_point)
                .to_string_lossy()
                .into(),
            context: context.clone(),
        })
    }

    /// For a stream's device, which is another context's if the launch is about to be refused.
    pub fn max_args_size(&self, device: usize) -> u32 {
        let devices = &self.context.resources.factory.devices;
        devices
            .get(device)
            .unwrap_or(&devices[0])
            .adapter
            .max_args_size
    }

    pub fn launch(
        &self,
        queue: &StreamHandle,
        groups: [u32; 3],
        args: &[u8],
        ranges: &[VkfRange],
    ) -> Result<()> {
        let (context, device) = (&self.context, queue.device());
        if context.id != queue.context.id {
            return Err(invalid!("the kernel belongs to another context"));
        }
        let limits = context.resources.devices[device]
            .device
            .adapter
            .max_group_count;
        if groups
            .iter()
            .zip(limits)
            .any(|(&count, limit)| count > limit)
        {
            return Err(invalid!(
                "the group counts {groups:?} exceed the device's {limits:?}"
            ));
        }
        let arguments = Arguments::new(args, self.max_args_size(device) as usize, ranges)?;
        context.unless_lost(|| {
            let managed = context.check_ranges(device, ranges)?;
            if groups.contains(&0) {
                return Ok(());
            }
            context.enqueue_using(queue, ranges, managed, arguments, |arguments| {
                Work::Launch(Box::new(Launch {
                    device,
                    pipeline: self.pipelines[device].clone(),
                    name: self.name.clone(),
                    groups,
                    args: arguments.into_bytes(),
                }))
            })
        })
    }
}

impl Context {
    pub fn record_native(
        &self,
        queue: &StreamHandle,
        ranges: &[VkfRange],
        record: impl FnOnce(*mut c_void),
    ) -> Result<()> {
        let (arguments, device) = (Arguments::new(&[], 0, ranges)?, queue.device());
        self.unless_lost(|| {
            let managed = self.check_ranges(device, ranges)?;
            let mut commands = CommandBuffer::new(&self.resources.devices[device].device, true)?;
            commands.begin()?;
            commands.lend(record);
            commands.end()?;
            self.enqueue_using(queue, ranges, managed, arguments, |_| {
                Work::Native(Box::new(commands), device)
            })
        })
    }

    fn reach_of(&self, device: usize, index: usize, range: &VkfRange) -> Result<(Reach, Access)> {
        let found = Access::from_abi(range.access).and_then(|access| {
            Ok((
                self.reach(device, range.ptr as u64, range.size as u64, access.writes())?,
                access,
            ))
        });
        found.map_err(|error| error.about(format_args!("range {index}")))
    }

    /// Gives the managed allocations among the ranges.
    fn check_ranges(&self, device: usize, ranges: &[VkfRange]) -> Result<Vec<u64>> {
        let mut managed = Vec::new();
        for (index, range) in ranges.iter().enumerate() {
            if let (Reach::Managed(allocation), _) = self.reach_of(device, index, range)? {
                managed.push(allocation.base);
            }
        }
        Ok(managed)
    }

    /// Enqueues work for the stream's device that uses these ranges, with their addresses filled in.
    fn enqueue_using(
        &self,
        queue: &StreamHandle,
        ranges: &[VkfRange],
        mut managed: Vec<u64>,
        mut arguments: Arguments,
        work: impl FnOnce(Arguments) -> Work,
    ) -> Result<()> {
        let device = queue.device();
        self.resources.devices[device].reserve_commands()?;
        let mut table = None;
        let mut guard = queue.stream.enter()?;
        if !managed.is_empty() {
            drop(guard);
            table = Some(self.admit(device, &mut managed, Need::UnlessHeld)?);
            guard = queue.stream.lock()?;
        }

        // What was checked before may have been freed since; now it cannot be.
        let mut uses = Vec::new();
        for (index, range) in ranges.iter().enumerate() {
            let (pointer, size) = (range.ptr as u64, range.size as u64);
            let address = match (self.reach_of(device, index, range)?, &table) {
                ((Reach::Direct(view), _), _) => view.address,
                ((Reach::Managed(allocation), access), Some(table)) => {
                    let managed = table.get(allocation.base);
                    let used = RangeUse::new(
                        &allocation,
                        pointer,
                        size,
                        access,
                        managed.location_for(device),
                    );
                    let view = managed.segment(used.location, &used.range).place(device).view.ok_or_else(|| {
                        out_of_memory!(
                            "range {index}: device {device} has no room for {} managed bytes while a stream callback holds up earlier work",
                            managed.size
                        )
                    })?;
                    uses.extend((size > 0).then_some(used));
                    view.address
                }
                _ => {
                    return Err(invalid!(
                        "range {index}: {pointer:#x} was freed during the call"
                    ));
                }
            };
            arguments.set_address(range, address);
        }
        if let Some(table) = &mut table {
            table.prepare(&mut guard, &uses, "launch")?;
        }
        guard.push_work(work(arguments));
        if let Some(mut table) = table {
            table.commit(&uses, &guard.point());
        }
        self.leave(guard, WaitUntil::No)
    }
}
