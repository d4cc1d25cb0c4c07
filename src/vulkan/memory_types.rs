//! The choice of memory types. Pure.

use ash::vk::{self, MemoryPropertyFlags as Property};
use vkferry_abi::*;

const MAPPABLE: Property =
    Property::from_raw(Property::HOST_VISIBLE.as_raw() | Property::HOST_COHERENT.as_raw());

/// Where a buffer's memory should lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// The device's own; mapped if that costs nothing.
    Device,
    /// The device's own, and not meant to be mapped.
    DeviceOnly,
    /// The device's own, and mapped.
    Upload,
    /// Mapped; cached and outside the device if possible.
    Host,
}

/// A physical device's memory types and heaps.
pub struct MemoryTypes {
    /// The index, properties and heap of each ordinary type.
    types: Vec<(u32, Property, usize)>,
    heaps: Vec<vk::MemoryHeap>,
    device_heap: usize,
}

impl MemoryTypes {
    pub(super) fn new(properties: &vk::PhysicalDeviceMemoryProperties) -> Self {
        let ordinary = MAPPABLE | Property::DEVICE_LOCAL | Property::HOST_CACHED;
        let types: Vec<_> = (0..)
            .zip(properties.memory_types_as_slice())
            .filter(|(_, kind)| ordinary.contains(kind.property_flags))
            .map(|(index, kind)| (index, kind.property_flags, kind.heap_index as usize))
            .collect();
        let heaps = properties.memory_heaps_as_slice().to_vec();
        let best = types.iter().max_by_key(|(_, flags, heap)| {
            (flags.contains(Property::DEVICE_LOCAL), heaps[*heap].size)
        });
        Self {
            device_heap: best.map_or(0, |kind| kind.2),
            types,
            heaps,
        }
    }

    pub(super) fn device_heap(&self) -> usize {
        self.device_heap
    }

    pub fn device_size(&self) -> u64 {
        self.heaps[self.device_heap].size
    }

    /// The size of the largest heap that host memory can come from.
    pub fn host_size(&self) -> u64 {
        let mappable = self.types.iter().filter(|kind| kind.1.contains(MAPPABLE));
        mappable
            .map(|kind| self.heaps[kind.2].size)
            .max()
            .unwrap_or(0)
    }

    pub fn heaps(&self) -> impl Iterator<Item = VkfHeap> {
        self.heaps.iter().enumerate().map(|(index, heap)| {
            let local = heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
            VkfHeap {
                size: heap.size,
                flags: (u32::from(local) * VKF_HEAP_DEVICE_LOCAL)
                    | (u32::from(self.heap_offers(index, MAPPABLE)) * VKF_HEAP_HOST_VISIBLE),
                reserved: 0,
            }
        })
    }

    fn heap_offers(&self, heap: usize, wanted: Property) -> bool {
        self.types
            .iter()
            .any(|kind| kind.2 == heap && kind.1.contains(wanted))
    }

    pub(super) fn is_all_mapped(&self) -> bool {
        self.heap_offers(self.device_heap, MAPPABLE | Property::DEVICE_LOCAL)
    }

    /// Uncached memory does not count, since the CPU reads it far slower than a copy engine does.
    pub(super) fn is_unified(&self) -> bool {
        self.heap_offers(
            self.device_heap,
            MAPPABLE | Property::DEVICE_LOCAL | Property::HOST_CACHED,
        )
    }

    pub(super) fn is_mappable(&self, index: u32) -> bool {
        self.types
            .iter()
            .any(|kind| kind.0 == index && kind.1.contains(MAPPABLE))
    }

    /// The types among `allowed` that can hold `size` bytes, best first.
    pub(super) fn candidates(&self, placement: Placement, allowed: u32, size: u64) -> Vec<u32> {
        let rank = |flags: Property, heap: usize| {
            let (local, mapped) = (
                flags.contains(Property::DEVICE_LOCAL),
                flags.contains(MAPPABLE),
            );
            let uncached = !flags.contains(Property::HOST_CACHED);
            let own = local && heap == self.device_heap;
            match placement {
                Placement::Device => own.then_some((!mapped, uncached)),
                Placement::DeviceOnly => {
                    own.then_some((flags.contains(Property::HOST_VISIBLE), false))
                }
                Placement::Upload => (local && mapped).then_some((!own, uncached)),
                Placement::Host => mapped.then_some((uncached, local)),
            }
        };
        let mut ranked: Vec<_> = (self.types.iter())
            .filter(|(index, _, heap)| allowed >> index & 1 != 0 && size <= self.heaps[*heap].size)
            .filter_map(|&(index, flags, heap)| Some((rank(flags, heap)?, index)))
            .collect();
        ranked.sort();
        ranked.into_iter().map(|(_, index)| index).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A card with 8 GiB, of which it maps 256 MiB, and whose uncached host type comes first.
    fn small_window_card() -> MemoryTypes {
        let heap = |size| vk::MemoryHeap::default().size(size);
        let kind = |flags, heap| {
            vk::MemoryType::default()
                .property_flags(flags)
                .heap_index(heap)
        };
        MemoryTypes::new(
            &vk::PhysicalDeviceMemoryProperties::default()
                .memory_heaps(&[heap(8 << 30), heap(32 << 30), heap(256 << 20)])
                .memory_types(&[
                    kind(Property::DEVICE_LOCAL, 0),
                    kind(MAPPABLE, 1),
                    kind(MAPPABLE | Property::DEVICE_LOCAL, 2),
                    kind(MAPPABLE | Property::HOST_CACHED, 1),
                    kind(Property::DEVICE_LOCAL | Property::DEVICE_COHERENT_AMD, 0),
                ]),
        )
    }

    #[test]
    fn host_memory_is_cached_if_it_can_be() {
        assert_eq!(
            small_window_card().candidates(Placement::Host, !0, 1),
            [3, 1, 2]
        );
        assert_eq!(
            small_window_card().candidates(Placement::Host, 0b11, 1),
            [1]
        );
    }

    #[test]
    fn a_small_window_serves_only_upload_memory_that_fits() {
        let card = small_window_card();
        assert!(!card.is_all_mapped() && !card.is_unified());
        assert_eq!(card.candidates(Placement::Device, !0, 1), [0]);
        assert_eq!(card.candidates(Placement::Upload, !0, 1), [2]);
        assert!(card.candidates(Placement::Upload, !0, 512 << 20).is_empty());
    }
}
