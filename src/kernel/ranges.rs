//! The ranges that a launch lists: finding their device addresses, and enqueueing work with them.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use vkferry_abi::VkfRange;

use super::arguments::Arguments;
use crate::error::{Error, Result, invalid, out_of_memory};
use crate::managed::{
    Access, ManagedGuard, ManagedMemory, ManagedSpan, ManagedSpans, Region, ReplicaNeed, SpanTarget,
};
use crate::memory::{AddressMap, DeviceRange, Place};
use crate::reserve;
use crate::schedule::Work;
use crate::stream::{Stream, WaitUntil};
use crate::transfer::demand::MemoryUse;
use crate::vulkan::DeviceView;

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
    /// The pointer of each managed allocation, in order, and the span of its ranges. A kernel may
    /// get from one range to another by adding to an address, so they share a replica.
    hulls: SmallVec<[(u64, Range<u64>); 4]>,
    /// The same for managed memory, if there are any.
    spans: Option<ManagedSpans<'a>>,
}

fn pointers_of(range: &VkfRange) -> Range<u64> {
    range.ptr as u64..range.ptr as u64 + range.size as u64
}

/// Empty ranges need no memory, and count only if an allocation has no others.
fn merge_hulls(hulls: &mut SmallVec<[(u64, Range<u64>); 4]>) {
    hulls.sort_unstable_by_key(|(base, pointers)| (*base, pointers.is_empty(), pointers.start));
    hulls.dedup_by(|(base, later), (first_base, hull)| {
        if base == first_base && later.start < later.end {
            hull.end = hull.end.max(later.end);
        }
        base == first_base
    });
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
        /// Generously, what a range takes here and in the records of managed memory.
        const BYTES_PER_RANGE: usize = 1024;
        reserve::check_room(listed.len() * BYTES_PER_RANGE, "for the launch's ranges")?;
        let mut resolved = SmallVec::with_capacity(listed.len());
        for (index, range) in listed.iter().enumerate() {
            resolved.push(target.resolve(index, range)?);
        }
        let mut hulls = SmallVec::new();
        for (listed, (range, _)) in listed.iter().zip(&resolved) {
            if let DeviceRange::Managed(base) = *range {
                hulls.push((base, pointers_of(listed)));
            }
        }
        let mut spans = None;
        if !hulls.is_empty() {
            merge_hulls(&mut hulls);
            let on_device = hulls.iter().map(|(base, pointers)| ManagedSpan {
                base: *base,
                pointers: pointers.clone(),
                target: SpanTarget::Device,
            });
            spans = Some(target.managed.find_spans(target.stream.device, on_device)?);
        }
        Ok(Self {
            target,
            listed,
            resolved,
            hulls,
            spans,
        })
    }

    /// Tells how the device reaches each range, and keeps that true until the work is enqueued.
    pub fn pin(&mut self) -> Result<Vec<DeviceView>> {
        let places = self
            .spans
            .as_mut()
            .map(|spans| spans.pin(ReplicaNeed::UnlessHeld));
        let places = places.transpose()?.unwrap_or_default();
        let view_of = |(index, (range, _)): (usize, &(DeviceRange, Access))| match *range {
            DeviceRange::Fixed(view, _) => Ok(view),
            DeviceRange::Managed(base) => {
                let span = self.span_of(base);
                self.view_in_span(index, span, places[span])
            }
        };
        self.resolved.iter().enumerate().map(view_of).collect()
    }

    /// The index of a managed allocation's span.
    fn span_of(&self, base: u64) -> usize {
        self.hulls.partition_point(|hull| hull.0 < base)
    }

    /// `first` is the place of the span. An empty range may lie outside it, and then has the address
    /// from which a kernel gets to the others.
    fn view_in_span(&self, index: usize, span: usize, first: Place) -> Result<DeviceView> {
        let (device, hull) = (self.target.stream.device, &self.hulls[span].1);
        let view = first.view.ok_or_else(|| {
            out_of_memory!(
                "range {index}: device {device} has no room for {} managed bytes while a stream callback holds up earlier work",
                hull.end - hull.start
            )
        })?;
        let offset = (self.listed[index].ptr as u64).wrapping_sub(hull.start);
        Ok(DeviceView {
            buffer: view.buffer,
            offset: view.offset.wrapping_add(offset),
            address: view.address.wrapping_add(offset),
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
        let stream = self.target.stream;
        stream.resources.devices[stream.device].reserve_commands()?;
        // It outlives the guard, since dropping it may lock its allocations.
        let spans = self.spans.take();
        let guard = match &spans {
            None => {
                let mut guard = stream.enter()?;
                let uses = self.set_addresses(&mut arguments, lists_uses, None)?;
                guard.push_work(make(arguments, uses));
                guard
            }
            Some(spans) => {
                let mut guard = spans.begin(stream, ReplicaNeed::UnlessHeld)?;
                let uses = self.set_addresses(&mut arguments, lists_uses, Some(&mut guard))?;
                guard.commit("launch", |guard| {
                    guard.push_work(make(arguments, uses));
                    Ok(())
                })?
            }
        };
        guard.end_call(WaitUntil::Enqueued)
    }

    /// Puts each range's device address into the arguments, and lists the managed ones on
    /// `managed`. The stream is locked, so any free of a range that is live now will wait for this
    /// launch.
    fn set_addresses(
        &self,
        arguments: &mut Arguments,
        lists_uses: bool,
        mut managed: Option<&mut ManagedGuard>,
    ) -> Result<RangeUses> {
        let mut uses = lists_uses.then(|| Vec::with_capacity(self.listed.len()));
        for (index, (listed, (range, access))) in self.listed.iter().zip(&self.resolved).enumerate()
        {
            // Only a race with a free or an unregistration takes a second look-up. That refuses the
            // range, unless another registration covers it.
            let again = (!range.is_live())
                .then(|| self.target.resolve(index, listed))
                .transpose()?;
            let pointers = pointers_of(listed);
            let use_of = |keys: Range<u64>| {
                let writes = access.writes();
                (!keys.is_empty()).then_some(MemoryUse { keys, writes })
            };
            let view = match (again.as_ref().map_or(range, |again| &again.0), &mut managed) {
                (DeviceRange::Fixed(view, backing), _) => {
                    if let Some(uses) = &mut uses {
                        backing.list_keys(pointers, |keys| uses.extend(use_of(keys)));
                    }
                    *view
                }
                (DeviceRange::Managed(base), Some(managed)) if again.is_none() => {
                    let span = self.span_of(*base);
                    let first = managed.place(span);
                    if let Some(uses) = uses.as_mut().filter(|_| listed.size > 0) {
                        let key = first.key + (pointers.start - self.hulls[span].1.start);
                        uses.extend(use_of(key..key + listed.size as u64));
                    }
                    managed.add_use(span, Region::linear(pointers), *access);
                    self.view_in_span(index, span, first)?
                }
                (DeviceRange::Managed(_), _) => return Err(freed_during_call(index, listed)),
            };
            arguments.set_address(listed, view.address);
        }
        Ok(uses)
    }
}

fn freed_during_call(index: usize, range: &VkfRange) -> Error {
    invalid!("range {index}: {:p} was freed during the call", range.ptr)
}
