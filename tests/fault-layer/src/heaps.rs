//! Which allocations the imitated driver grants.

use std::collections::HashMap;
use std::ops::Range;

use ash::vk::{self, MemoryPropertyFlags as Memory};

use crate::budget::Usage;
use crate::profile::{Profile, Refusal};

const FULL: vk::Result = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub type_index: u32,
    pub memory_type: vk::MemoryType,
    pub size: u64,
    /// Where an import starts.
    pub host_pointer: Option<u64>,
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

    fn is_import(&self) -> bool {
        self.host_pointer.is_some()
    }

    fn is_in_host_memory(&self) -> bool {
        self.is_import() || !self.has(Memory::DEVICE_LOCAL) || self.has(Memory::HOST_CACHED)
    }

    /// Its heap, and how many bytes it takes of that.
    fn charge(&self, profile: &Profile) -> (usize, u64) {
        let is_free = self.is_import() && profile.refusal == Refusal::PerDevice;
        let heap = self.memory_type.heap_index as usize;
        (heap, if is_free { 0 } else { self.size })
    }
}

/// The allocations of one device.
#[derive(Default)]
pub struct Heaps {
    live: HashMap<vk::DeviceMemory, Allocation>,
    used: [u64; vk::MAX_MEMORY_HEAPS],
    /// Host allocations of this size or more fail, until an import made since is freed.
    poison: Option<(u64, Vec<vk::DeviceMemory>)>,
}

impl Heaps {
    pub fn admit(
        &self,
        profile: &Profile,
        usage: &Usage,
        wanted: &Allocation,
    ) -> Result<(), vk::Result> {
        if (profile.max_allocations).is_some_and(|most| self.live.len() >= most as usize) {
            return Err(vk::Result::ERROR_TOO_MANY_OBJECTS);
        }
        let (heap, charge) = wanted.charge(profile);
        let overflows = |memory: vk::PhysicalDeviceMemoryProperties| {
            let used = match profile.refusal {
                Refusal::PerDevice => self.used[heap].saturating_add(usage.occupied[heap]),
                Refusal::AtAllocation => usage.total(heap),
                Refusal::AtSubmit => return false,
            };
            charge > memory.memory_heaps[heap].size.saturating_sub(used)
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

    pub fn insert(
        &mut self,
        profile: &Profile,
        usage: &mut Usage,
        handle: vk::DeviceMemory,
        allocation: Allocation,
    ) {
        let (heap, charge) = allocation.charge(profile);
        self.used[heap] += charge;
        usage.own[heap] += charge;
        if let Some((_, cures)) = &mut self.poison
            && allocation.is_import()
        {
            cures.push(handle);
        }
        self.live.insert(handle, allocation);
    }

    pub fn remove(
        &mut self,
        profile: &Profile,
        usage: &mut Usage,
        handle: vk::DeviceMemory,
    ) -> Option<Allocation> {
        let allocation = self.live.remove(&handle)?;
        let (heap, charge) = allocation.charge(profile);
        self.used[heap] -= charge;
        usage.own[heap] -= charge;
        self.poison.take_if(|(_, cures)| cures.contains(&handle));
        Some(allocation)
    }

    pub fn get(&self, handle: vk::DeviceMemory) -> Option<Allocation> {
        self.live.get(&handle).copied()
    }

    pub fn imports(&self) -> impl Iterator<Item = Range<u64>> {
        let pages = |found: &Allocation| found.host_pointer.map(|start| start..start + found.size);
        self.live.values().filter_map(pages)
    }
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    fn on(words: &str, type_index: u32, size: u64) -> (Profile, Usage, Allocation) {
        let profile = Profile::parse(words);
        let allocation = Allocation {
            type_index,
            memory_type: profile.memory.unwrap().memory_types[type_index as usize],
            size,
            host_pointer: None,
        };
        (profile, Usage::NONE, allocation)
    }

    #[test]
    fn a_full_window_refuses_until_something_is_freed() {
        let (profile, mut usage, half) = on("small_bar", 4, 128 << 20);
        let mut heaps = Heaps::default();
        for handle in [1, 2].map(Handle::from_raw) {
            heaps.admit(&profile, &usage, &half).unwrap();
            heaps.insert(&profile, &mut usage, handle, half);
        }
        assert_eq!(heaps.admit(&profile, &usage, &half), Err(FULL));
        heaps.remove(&profile, &mut usage, Handle::from_raw(1));
        heaps.admit(&profile, &usage, &half).unwrap();
    }

    #[test]
    fn the_imports_of_another_device_fill_only_heaps_that_are_shared() {
        let after_imports = |words, type_index| {
            let (profile, mut usage, mut import) = on(words, type_index, 3 << 30);
            import.host_pointer = Some(4096);
            let mut other = Heaps::default();
            for handle in [1, 2].map(Handle::from_raw) {
                other.insert(&profile, &mut usage, handle, import);
            }
            let answer = Heaps::default().admit(&profile, &usage, &import);
            (usage.own[1] >> 30, answer)
        };
        assert_eq!(after_imports("discrete", 3), (0, Ok(())));
        assert_eq!(after_imports("anv_arc", 1), (6, Err(FULL)));
        assert_eq!(after_imports("radv", 5), (6, Ok(())));
    }

    #[test]
    fn poison_lasts_until_a_smaller_import_is_freed() {
        let (profile, mut usage, host) = on("discrete,poisoning", 3, 8192);
        let mut small_import = host;
        (small_import.size, small_import.host_pointer) = (4096, Some(4096));
        let mut heaps = Heaps::default();
        assert_eq!(heaps.refuse_import(&profile, 8192), FULL);
        heaps.admit(&profile, &usage, &small_import).unwrap();
        heaps.insert(&profile, &mut usage, Handle::from_raw(1), small_import);
        assert_eq!(heaps.admit(&profile, &usage, &host), Err(FULL));
        heaps.remove(&profile, &mut usage, Handle::from_raw(1));
        heaps.admit(&profile, &usage, &host).unwrap();
    }
}
