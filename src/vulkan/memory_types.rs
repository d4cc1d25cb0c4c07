//! The choice of memory types. Pure.

use ash::vk::{self, MemoryPropertyFlags as Property};
use vkferry_abi::*;

const MAPPABLE: Property =
    Property::from_raw(Property::HOST_VISIBLE.as_raw() | Property::HOST_COHERENT.as_raw());
const CACHED: Property = Property::from_raw(MAPPABLE.as_raw() | Property::HOST_CACHED.as_raw());

/// Where a buffer's memory should lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// The device's own; mapped if that costs nothing.
    Device,
    /// The device's own, and not meant to be mapped.
    DeviceOnly,
    /// The device's own, and mapped.
    Upload,
    /// Mapped, and cached if any such memory is; outside the device if possible.
    Host,
    /// As `Host`, but any mapped memory will do when that is full. It is for the library's own
    /// buffers, and as a last resort.
    Staging,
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

    pub(super) fn largest_heap(&self) -> u64 {
        self.heaps.iter().map(|heap| heap.size).max().unwrap_or(0)
    }

    pub(super) fn heap_size(&self, heap: usize) -> u64 {
        self.heaps[heap].size
    }

    pub(super) fn heap_name(&self, heap: usize) -> &'static str {
        match self.heaps[heap]
            .flags
            .contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
        {
            true => "device-local",
            false => "host",
        }
    }

    /// For a type that `candidates` has given.
    pub(super) fn heap_of(&self, index: u32) -> usize {
        let kind = self.types.iter().find(|kind| kind.0 == index);
        kind.expect("it is an ordinary type").2
    }

    /// The heap that host memory comes from first.
    pub(super) fn host_heap(&self) -> Option<usize> {
        let best = self.candidates(Placement::Host, !0, 0).first().copied();
        best.map(|index| self.heap_of(index))
    }

    /// The size of the largest heap that host memory can come from.
    pub fn host_size(&self) -> u64 {
        let kinds = self.candidates(Placement::Host, !0, 0).into_iter();
        let sizes = kinds.map(|index| self.heap_size(self.heap_of(index)));
        sizes.max().unwrap_or(0)
    }

    pub fn heaps(&self) -> impl Iterator<Item = VkfHeap> {
        self.heaps.iter().enumerate().map(|(index, heap)| {
            let local = heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
            VkfHeap {
                size: heap.size,
                flags: (u32::from(local) * VKF_HEAP_DEVICE_LOCAL)
                    | (u32::from(self.heap_offers(index, MAPPABLE)) * VKF_HEAP_HOST_VISIBLE)
                    | (u32::from(self.heap_offers(index, CACHED)) * VKF_HEAP_HOST_CACHED),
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

    /// Whether the device's memory is the host's. An integrated GPU's is, however its driver divides
    /// it into heaps.
    pub(super) fn is_unified(&self, kind: vk::PhysicalDeviceType) -> bool {
        match kind {
            vk::PhysicalDeviceType::INTEGRATED_GPU => true,
            vk::PhysicalDeviceType::DISCRETE_GPU => false,
            _ => self.is_all_cached(),
        }
    }

    /// Whether the CPU can have all of the device's own memory in its caches.
    pub(super) fn is_all_cached(&self) -> bool {
        self.heap_offers(self.device_heap, CACHED | Property::DEVICE_LOCAL)
    }

    pub(super) fn is_mappable(&self, index: u32) -> bool {
        self.types
            .iter()
            .any(|kind| kind.0 == index && kind.1.contains(MAPPABLE))
    }

    /// The types among `allowed` that can hold `size` bytes, best first.
    pub(super) fn candidates(&self, placement: Placement, allowed: u32, size: u64) -> Vec<u32> {
        let is_allowed = |index: u32| allowed >> index & 1 != 0;
        let has_cached =
            (self.types.iter()).any(|kind| is_allowed(kind.0) && kind.1.contains(CACHED));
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
                Placement::Host if uncached && has_cached => None,
                Placement::Host | Placement::Staging => mapped.then_some((uncached, local)),
            }
        };
        let mut ranked: Vec<_> = (self.types.iter())
            .filter(|(index, _, heap)| is_allowed(*index) && size <= self.heaps[*heap].size)
            .filter_map(|&(index, flags, heap)| Some((rank(flags, heap)?, index)))
            .collect();
        ranked.sort();
        ranked.into_iter().map(|(_, index)| index).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(heaps: &[u64], types: &[(Property, u32)]) -> MemoryTypes {
        let heap = |&size| vk::MemoryHeap::default().size(size);
        let kind = |&(flags, heap)| {
            vk::MemoryType::default()
                .property_flags(flags)
                .heap_index(heap)
        };
        MemoryTypes::new(
            &vk::PhysicalDeviceMemoryProperties::default()
                .memory_heaps(&Vec::from_iter(heaps.iter().map(heap)))
                .memory_types(&Vec::from_iter(types.iter().map(kind))),
        )
    }

    /// A card with 8 GiB, of which it maps 256 MiB, and whose uncached host type comes first.
    fn small_window_card() -> MemoryTypes {
        let types = [
            (Property::DEVICE_LOCAL, 0),
            (MAPPABLE, 1),
            (MAPPABLE | Property::DEVICE_LOCAL, 2),
            (CACHED, 1),
            (Property::DEVICE_LOCAL | Property::DEVICE_COHERENT_AMD, 0),
        ];
        described(&[8 << 30, 32 << 30, 256 << 20], &types)
    }

    #[test]
    fn host_memory_is_cached_if_it_can_be() {
        let card = small_window_card();
        assert_eq!(card.candidates(Placement::Host, !0, 1), [3]);
        assert_eq!(card.candidates(Placement::Host, 0b11, 1), [1]);
        assert_eq!(card.candidates(Placement::Staging, !0, 1), [3, 1, 2]);
    }

    #[test]
    fn an_integrated_gpu_is_unified_whatever_its_types() {
        use vk::PhysicalDeviceType as Kind;
        let local = Property::DEVICE_LOCAL;
        let renoir = [
            (local, 1),
            (MAPPABLE, 0),
            (local | MAPPABLE, 1),
            (CACHED, 0),
        ];
        let incoherent = local | Property::HOST_VISIBLE | Property::HOST_CACHED;
        let meteor_lake = [(local | MAPPABLE, 0), (incoherent, 0)];
        let tiger_lake = [(local, 0), (local | MAPPABLE, 0), (local | CACHED, 0)];
        for (memory, is_cached) in [
            (described(&[1 << 30, 2 << 30], &renoir), false),
            (described(&[8 << 30], &meteor_lake), false),
            (described(&[8 << 30], &tiger_lake), true),
        ] {
            let kinds = [Kind::INTEGRATED_GPU, Kind::DISCRETE_GPU, Kind::VIRTUAL_GPU];
            assert_eq!(
                kinds.map(|kind| memory.is_unified(kind)),
                [true, false, is_cached]
            );
            assert_eq!(memory.is_all_cached(), is_cached);
            assert_eq!(memory.host_heap(), Some(0));
        }
    }

    #[test]
    fn a_small_window_serves_only_upload_memory_that_fits() {
        let card = small_window_card();
        assert!(!card.is_all_mapped() && !card.is_all_cached());
        assert_eq!(card.candidates(Placement::Device, !0, 1), [0]);
        assert_eq!(card.candidates(Placement::Upload, !0, 1), [2]);
        assert!(card.candidates(Placement::Upload, !0, 512 << 20).is_empty());
    }
}
