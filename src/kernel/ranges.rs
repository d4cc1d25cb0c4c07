//! The ranges that a launch lists: finding their device addresses, and enqueueing work with them.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use vkferry_abi::VkfRange;

use super::arguments::Arguments;
use crate::error::{Result, invalid, out_of_memory};
use crate::managed::{Access, ManagedGuard, ManagedMemory, ReplicaNeed};
use crate::memory::{AddressMap, DeviceRange};
use crate::schedule::Work;
use crate::stream::{Stream, WaitUntil};
use crate::transfer::demand::MemoryUse;

/// The memory of a launch's ranges, if it was asked for.
type RangeUses = Option<Vec<MemoryUse>>;

/// The stream that a launch goes to, and the memory of that stream's context.
#[derive(Clone, Copy)]
pub struct LaunchTarget<'a> {
    pub stream: &'a Arc<Stream>,
    pub map: &'a AddressMap,
    pub managed: &'a ManagedMemory,
}

/// The ranges of one launch, each looked up once and found within the device's reach.
pub struct LaunchRanges<'a> {
    target: LaunchTarget<'a>,
    listed: &'a [VkfRange],
    resolved: SmallVec<[(DeviceRange, Access); 4]>,
}

impl LaunchTarget<'_> {
    fn resolve(&self, index: usize, range: &VkfRange) -> Result<(DeviceRange, Access)> {
        let device = &self.stream.resources.devices[self.stream.device].device;
        let (pointer, size) = (range.ptr as u64, range.size as u64);
        let resolved = Access::from_abi(range.access).and_then(|access| {
            let range = DeviceRange::resolve(self.map, device, pointer, size, access.writes())?;
            Ok((range, access))
        });
        resolved.map_err(|error| error.about(format_args!("range {index}")))
    }
}

impl<'a> LaunchRanges<'a> {
    pub fn resolve(target: LaunchTarget<'a>, listed: &'a [VkfRange]) -> Result<Self> {
        let mut resolved = SmallVec::with_capacity(listed.len());
        for (index, range) in listed.iter().enumerate() {
            resolved.push(target.resolve(index, range)?);
        }
        Ok(Self {
            target,
            listed,
            resolved,
        })
    }

    /// Enqueues the work that `make` builds from the arguments, once those have the addresses, and
    /// from the ranges' memory if `lists_uses`.
    pub fn enqueue(
        mut self,
        mut arguments: Arguments,
        lists_uses: bool,
        make: impl FnOnce(Arguments, RangeUses) -> Work,
    ) -> Result<()> {
        let LaunchTarget {
            stream, managed, ..
        } = self.target;
        stream.resources.devices[stream.device].reserve_commands()?;
        let allocations = self.resolved.iter().filter_map(|(range, _)| match range {
            DeviceRange::Managed(allocation) => Some(allocation.base),
            DeviceRange::Fixed(..) => None,
        });
        let allocations: Vec<_> = allocations.collect();
        let guard = if allocations.is_empty() {
            let mut guard = stream.enter()?;
            let uses = self.set_addresses(&mut arguments, lists_uses, None)?;
            guard.push_work(make(arguments, uses));
            guard
        } else {
            let need = ReplicaNeed::UnlessHeld;
            let mut guard = managed.begin(stream, stream.device, allocations, need)?;
            let uses = self.set_addresses(&mut arguments, lists_uses, Some(&mut guard))?;
            guard.commit("launch", |guard| {
                guard.push_work(make(arguments, uses));
                Ok(())
            })?
        };
        guard.end_call(WaitUntil::Enqueued)
    }

    /// Puts each range's device address into the arguments, and lists the managed ones on
    /// `managed`. The stream is locked, so any free of a range that is live now will wait for this
    /// launch.
    fn set_addresses(
        &mut self,
        arguments: &mut Arguments,
        lists_uses: bool,
        mut managed: Option<&mut ManagedGuard>,
    ) -> Result<RangeUses> {
        let mut uses = lists_uses.then(|| Vec::with_capacity(self.listed.len()));
        let device = self.target.stream.device;
        let ranges = std::iter::zip(self.listed, self.resolved.drain(..)).enumerate();
        for (index, (listed, (mut range, access))) in ranges {
            // Only a race with a free or an unregistration takes a second look-up. That refuses the
            // range, unless another registration covers it.
            if !range.is_live() {
                range = self.target.resolve(index, listed)?.0;
            }
            let (pointer, size) = (listed.ptr as u64, listed.size as u64);
            let use_of = |keys: Range<u64>| {
                let writes = access.writes();
                (!keys.is_empty()).then_some(MemoryUse { keys, writes })
            };
            let view = match (range, &mut managed) {
                (DeviceRange::Fixed(view, backing), _) => {
                    if let Some(uses) = &mut uses {
                        backing
                            .list_keys(pointer..pointer + size, |keys| uses.extend(use_of(keys)));
                    }
                    view
                }
                (DeviceRange::Managed(allocation), Some(managed)) => {
                    let segment = managed.use_range(allocation.base, pointer, size, access);
                    let place = segment.place(device);
                    if let Some(uses) = &mut uses {
                        uses.extend(use_of(place.key..place.key + size));
                    }
                    place.view.ok_or_else(|| {
                        out_of_memory!(
                            "range {index}: device {device} has no room for {} managed bytes while a stream callback holds up earlier work",
                            allocation.size
                        )
                    })?
                }
                (DeviceRange::Managed(_), None) => {
                    return Err(invalid!(
                        "range {index}: {pointer:#x} was freed during the call"
                    ));
                }
            };
            arguments.set_address(listed, view.address);
        }
        Ok(uses)
    }
}
