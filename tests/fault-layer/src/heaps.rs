//! Which allocations the imitated driver grants.

use std::collections::HashMap;

use ash::vk::{self, MemoryPropertyFlags as Memory};

use crate::profile::Profile;

const FULL: vk::Result = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub memory_type: vk::MemoryType,
    pub size: u64,
    pub is_import: bool,
}

impl Allocation {
    pub fn has(&self, flags: Memory) -> bool {
        self.memory_type.property_flags.contains(flags)
    }

    /// The name under which its bytes are counted.
    pub fn class(&self) -> &'static str {
        match (
            self.has(Memory::HOST_VISIBLE),
            self.has(Memory::HOST_CACHED),
        ) {
            (false, _) => "unmappable",
            (true, false) => "uncached",
            (true, true) => "cached",
        }
    }

    fn is_in_host_memory(&self) -> bool {
        self.is_import || !self.has(Memory::DEVICE_LOCAL) || self.has(Memory::HOST_CACHED)
    }
}

#[derive(Default)]
pub struct Heaps {
    live: HashMap<vk::DeviceMemory, Allocation>,
    used: [u64; vk::MAX_MEMORY_HEAPS],
    /// Host allocations of this size or more fail, until an import made since is freed.
    poison: Option<(u64, Vec<vk::DeviceMemory>)>,
}

impl Heaps {
    pub fn admit(&self, profile: &Profile, wanted: &Allocation) -> Result<(), vk::Result> {
        if (profile.max_allocations).is_some_and(|most| self.live.len() >= most as usize) {
            return Err(vk::Result::ERROR_TOO_MANY_OBJECTS);
        }
        let heap = wanted.memory_type.heap_index as usize;
        let overflows = |memory: vk::PhysicalDeviceMemoryProperties| {
            !wanted.is_import && wanted.size > memory.memory_heaps[heap].size - self.used[heap]
        };
        let is_poisoned = |(size, _): &(u64, _)| wanted.is_in_host_memory() && wanted.size >= *size;
        if (profile.max_allocation_size).is_some_and(|largest| wanted.size > largest)
            || profile.memory.is_some_and(overflows)
            || self.poison.as_ref().is_some_and(is_poisoned)
        {
            return Err(FULL);
        }
        Ok(())
    }

    pub fn refuse_import(&mut self, profile: &Profile, size: u64) -> vk::Result {
        if !profile.poisons {
            return vk::Result::ERROR_INVALID_EXTERNAL_HANDLE;
        }
        self.poison = Some((size, Vec::new()));
        FULL
    }

    pub fn insert(&mut self, handle: vk::DeviceMemory, allocation: Allocation) {
        if !allocation.is_import {
            self.used[allocation.memory_type.heap_index as usize] += allocation.size;
        } else if let Some((_, cures)) = &mut self.poison {
            cures.push(handle);
        }
        self.live.insert(handle, allocation);
    }

    pub fn remove(&mut self, handle: vk::DeviceMemory) -> Option<Allocation> {
        let allocation = self.live.remove(&handle)?;
        if !allocation.is_import {
            self.used[allocation.memory_type.heap_index as usize] -= allocation.size;
        }
        self.poison.take_if(|(_, cures)| cures.contains(&handle));
        Some(allocation)
    }

    pub fn get(&self, handle: vk::DeviceMemory) -> Option<Allocation> {
        self.live.get(&handle).copied()
    }

    pub fn used(&self, heap: usize) -> u64 {
        self.used[heap]
    }
}

/// Whether `/proc/self/maps` shows only private, writable, anonymous memory in the range.
pub fn is_private_anonymous(maps: &str, start: u64, size: u64) -> bool {
    maps.lines().all(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (low, high) = fields[0].split_once('-').expect("a range of addresses");
        let [low, high] = [low, high].map(|hex| u64::from_str_radix(hex, 16).expect("an address"));
        high <= start || low >= start + size || (fields[1] == "rw-p" && fields[4] == "0")
    })
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    fn on(words: &[&str], type_index: usize, size: u64) -> (Profile, Allocation) {
        let mut profile = Profile::default();
        words.iter().for_each(|word| profile.add(word));
        let allocation = Allocation {
            memory_type: profile.memory.unwrap().memory_types[type_index],
            size,
            is_import: false,
        };
        (profile, allocation)
    }

    #[test]
    fn a_full_window_refuses_until_something_is_freed() {
        let (profile, half) = on(&["small_bar"], 4, 128 << 20);
        let mut heaps = Heaps::default();
        for handle in [1, 2].map(Handle::from_raw) {
            heaps.admit(&profile, &half).unwrap();
            heaps.insert(handle, half);
        }
        assert_eq!(heaps.admit(&profile, &half), Err(FULL));
        heaps.remove(Handle::from_raw(1));
        heaps.admit(&profile, &half).unwrap();
    }

    #[test]
    fn poison_lasts_until_a_smaller_import_is_freed() {
        let (profile, host) = on(&["discrete", "poisoning"], 3, 8192);
        let mut small_import = host;
        (small_import.size, small_import.is_import) = (4096, true);
        let mut heaps = Heaps::default();
        assert_eq!(heaps.refuse_import(&profile, 8192), FULL);
        heaps.admit(&profile, &small_import).unwrap();
        heaps.insert(Handle::from_raw(1), small_import);
        assert_eq!(heaps.admit(&profile, &host), Err(FULL));
        heaps.remove(Handle::from_raw(1));
        heaps.admit(&profile, &host).unwrap();
    }

    #[test]
    fn one_shared_page_makes_a_range_not_private() {
        let maps = "1000-3000 rw-p 0 00:00 0 [heap]\n3000-4000 rw-s 0 00:19 7 /dev/shm/a b\n";
        assert!(is_private_anonymous(maps, 0x1000, 0x2000));
        assert!(!is_private_anonymous(maps, 0x2000, 0x2000));
    }
}
