//! The drivers that the layer imitates.

use std::sync::LazyLock;

use ash::vk::{self, MemoryHeapFlags, MemoryPropertyFlags as Memory, QueueFlags};

use crate::violation;

const MIB: u64 = 1 << 20;
const VISIBLE: Memory =
    Memory::from_raw(Memory::HOST_VISIBLE.as_raw() | Memory::HOST_COHERENT.as_raw());

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Import {
    #[default]
    Works,
    Absent,
    Refused,
    /// Only private, writable, anonymous memory, as on amdgpu.
    PrivateOnly,
}

#[derive(Default)]
pub struct Profile {
    pub import: Import,
    /// A refused import makes later host allocations of that size fail, as on NVIDIA.
    pub poisons: bool,
    /// Claims to be a GPU, so that the library takes the paths that it keeps for hardware.
    pub is_hardware: bool,
    pub memory: Option<vk::PhysicalDeviceMemoryProperties>,
    pub max_allocations: Option<u32>,
    pub max_allocation_size: Option<u64>,
    /// Each family's abilities and number of queues. Empty: the driver's own.
    pub families: Vec<(QueueFlags, u32)>,
}

/// `FAULT_PROFILE` is a list of the words in [`Profile::add`], with commas between them.
pub static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    let mut profile = Profile::default();
    let words = std::env::var("FAULT_PROFILE").unwrap_or_default();
    words
        .split_terminator(',')
        .for_each(|word| profile.add(word));
    profile
});

impl Profile {
    pub fn add(&mut self, word: &str) {
        let shared = Memory::DEVICE_LOCAL | VISIBLE;
        match word {
            "plain" => {}
            "no_import" => self.import = Import::Absent,
            "refused_import" => self.import = Import::Refused,
            "private_import" => self.import = Import::PrivateOnly,
            "hardware" => self.is_hardware = true,
            "poisoning" => self.poisons = true,
            "few_allocations" => self.max_allocations = Some(4096),
            "small_allocations" => self.max_allocation_size = Some(128 * MIB),
            "uncached_only" => self.memory = Some(board(&[shared])),
            "uncached_first" => self.memory = Some(board(&[shared, shared | Memory::HOST_CACHED])),
            "small_bar" => self.memory = Some(card(Some(256 * MIB))),
            "discrete" => {
                self.memory = Some(card(None));
                let compute = QueueFlags::COMPUTE | QueueFlags::TRANSFER;
                self.families = vec![
                    (QueueFlags::GRAPHICS | compute, 16),
                    (QueueFlags::TRANSFER, 2),
                    (compute, 8),
                ];
            }
            _ => violation(format!("FAULT_PROFILE has the unknown word {word:?}")),
        }
    }
}

/// One heap that the host and the device share.
fn board(types: &[Memory]) -> vk::PhysicalDeviceMemoryProperties {
    let types: Vec<_> = types.iter().map(|&flags| (flags, 0)).collect();
    describe(&[(MemoryHeapFlags::DEVICE_LOCAL, 2048 * MIB)], &types)
}

/// A card of which the host can map all memory, or only a window.
fn card(window: Option<u64>) -> vk::PhysicalDeviceMemoryProperties {
    let mut heaps = vec![
        (MemoryHeapFlags::DEVICE_LOCAL, 2048 * MIB),
        (MemoryHeapFlags::empty(), 8192 * MIB),
    ];
    heaps.extend(window.map(|size| (MemoryHeapFlags::DEVICE_LOCAL, size)));
    let types = [
        (Memory::empty(), 1),
        (Memory::DEVICE_LOCAL, 0),
        (VISIBLE, 1),
        (VISIBLE | Memory::HOST_CACHED, 1),
        (VISIBLE | Memory::DEVICE_LOCAL, window.map_or(0, |_| 2)),
    ];
    describe(&heaps, &types)
}

fn describe(
    heaps: &[(MemoryHeapFlags, u64)],
    types: &[(Memory, u32)],
) -> vk::PhysicalDeviceMemoryProperties {
    let heap = |&(flags, size)| vk::MemoryHeap { size, flags };
    let memory_type = |&(property_flags, heap_index)| vk::MemoryType {
        property_flags,
        heap_index,
    };
    vk::PhysicalDeviceMemoryProperties::default()
        .memory_heaps(&heaps.iter().map(heap).collect::<Vec<_>>())
        .memory_types(&types.iter().map(memory_type).collect::<Vec<_>>())
}
