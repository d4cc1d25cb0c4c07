//! Vulkan's rules for mapping memory, with `VK_EXT_map_memory_placed` as Mesa offers it: only a
//! whole allocation can be placed.

use ash::vk::{self, MemoryPropertyFlags as Memory};

use crate::heaps::Allocation;

/// The features that a device has enabled.
#[derive(Clone, Copy, Default)]
pub struct MapFeatures {
    pub placed: bool,
    pub unmap_reserve: bool,
}

pub struct MapRequest {
    pub offset: u64,
    pub size: u64,
    /// Where a placed map is to be; 0 if the call does not say.
    pub place: Option<u64>,
}

impl MapRequest {
    pub fn check(
        &self,
        memory: &Allocation,
        features: MapFeatures,
        page: u64,
    ) -> Result<(), &'static str> {
        if !memory.has(Memory::HOST_VISIBLE) {
            return Err("memory is mapped that is not host-visible");
        }
        let is_whole = self.offset == 0 && [vk::WHOLE_SIZE, memory.size].contains(&self.size);
        match self.place {
            None => Ok(()),
            Some(_) if !features.placed => Err("a placed map lacks the feature memoryMapPlaced"),
            Some(0) => Err("a placed map has no address"),
            Some(at) if at % page != 0 => Err("a placed map's address is not aligned"),
            Some(_) if memory.host_pointer.is_some() => Err("imported host memory is placed"),
            Some(_) if !is_whole => Err("a placed map is of only a part of its memory"),
            Some(_) if !memory.size.is_multiple_of(page) => Err("placed memory is not whole pages"),
            Some(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_pages_of_the_drivers_own_memory_can_be_placed() {
        let is_allowed = |change: fn(&mut MapRequest, &mut Allocation, &mut MapFeatures)| {
            let mut request = MapRequest {
                offset: 0,
                size: vk::WHOLE_SIZE,
                place: Some(4096),
            };
            let mut memory = Allocation {
                type_index: 0,
                memory_type: vk::MemoryType::default().property_flags(Memory::HOST_VISIBLE),
                size: 8192,
                host_pointer: None,
            };
            let mut features = MapFeatures {
                placed: true,
                unmap_reserve: false,
            };
            change(&mut request, &mut memory, &mut features);
            request.check(&memory, features, 4096).is_ok()
        };
        assert!(is_allowed(|_, _, _| {}));
        assert!(is_allowed(|request, _, _| request.size = 8192));
        assert!(is_allowed(|request, _, _| (
            request.offset,
            request.place
        ) = (1, None)));
        assert!(!is_allowed(|request, _, _| request.size = 4096));
        assert!(!is_allowed(|request, _, _| request.offset = 4096));
        assert!(!is_allowed(|request, _, _| request.place = Some(0)));
        assert!(!is_allowed(|request, _, _| request.place = Some(4097)));
        assert!(!is_allowed(|_, memory, _| memory.size = 8000));
        assert!(!is_allowed(|_, memory, _| memory.host_pointer = Some(4096)));
        assert!(!is_allowed(
            |_, memory, _| memory.memory_type = Default::default()
        ));
        assert!(!is_allowed(|_, _, features| features.placed = false));
    }
}
