//! How full the heaps are over all devices, and the budgets that each driver derives from that.

use std::sync::Mutex;

use ash::vk::{self, MAX_MEMORY_HEAPS};

use crate::profile::{HOST_HEAP, MIB};

pub static USAGE: Mutex<Usage> = Mutex::new(Usage::NONE);

/// Whose way of computing `heapBudget`.
#[derive(Clone, Copy, PartialEq)]
pub enum Formula {
    /// What others leave of the heap. Local memory that has spilled lowers the host heap's.
    Radv,
    /// The two heaps are one pool, and two thirds of what is free in it count as local.
    RadvApu,
    /// The usage, and 90% of what is free.
    Anv,
    /// 90% of what others leave, so the usage can exceed it.
    Nvk,
}

/// Bytes in each heap, by the type that was asked for.
pub struct Usage {
    pub own: [u64; MAX_MEMORY_HEAPS],
    /// What other processes hold.
    pub occupied: [u64; MAX_MEMORY_HEAPS],
}

impl Usage {
    pub const NONE: Self = Self {
        own: [0; MAX_MEMORY_HEAPS],
        occupied: [0; MAX_MEMORY_HEAPS],
    };

    pub fn total(&self, heap: usize) -> u64 {
        self.own[heap].saturating_add(self.occupied[heap])
    }

    /// The bytes that do not fit in the local heaps.
    fn spilled(&self, heaps: &[vk::MemoryHeap]) -> u64 {
        let local = (0..heaps.len()).filter(|&heap| heaps[heap].flags != HOST_HEAP);
        (local.map(|heap| self.total(heap).saturating_sub(heaps[heap].size))).sum()
    }

    /// What is free in all heaps together, unless they are overfull.
    fn pooled_room(&self, heaps: &[vk::MemoryHeap]) -> Option<u64> {
        let size: u64 = heaps.iter().map(|heap| heap.size).sum();
        (0..heaps.len()).try_fold(size, |room, heap| room.checked_sub(self.total(heap)))
    }

    /// Whether the kernel finds a place for everything, as it must at a submit.
    pub fn fits(&self, formula: Formula, heaps: &[vk::MemoryHeap]) -> bool {
        match heaps.iter().position(|heap| heap.flags == HOST_HEAP) {
            Some(host) if formula != Formula::RadvApu => {
                self.total(host).saturating_add(self.spilled(heaps)) <= heaps[host].size
            }
            _ => self.pooled_room(heaps).is_some(),
        }
    }

    pub fn budget(&self, formula: Formula, heaps: &[vk::MemoryHeap], heap: usize) -> u64 {
        let (size, own) = (heaps[heap].size, self.own[heap]);
        let is_host = heaps[heap].flags == HOST_HEAP;
        let free = size.saturating_sub(self.total(heap));
        let budget = match formula {
            Formula::Radv if is_host => own + free.saturating_sub(self.spilled(heaps)),
            Formula::Radv => own + free,
            Formula::RadvApu => {
                let room = self.pooled_room(heaps).unwrap_or(0);
                let local = (0..heaps.len()).filter(|&heap| heaps[heap].flags != HOST_HEAP);
                let unused = local.map(|heap| heaps[heap].size.saturating_sub(self.own[heap]));
                let local_room = (room * 2 / 3).min(unused.sum());
                own + if is_host {
                    room - local_room
                } else {
                    local_room
                }
            }
            Formula::Anv => (own + free * 9 / 10) / MIB * MIB,
            Formula::Nvk => (own + free) * 9 / 10 / MIB * MIB,
        };
        budget.min(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::LOCAL_HEAP;

    /// A local heap of 200 MiB and a host heap of 100. Gives their budgets, and whether all fits.
    fn state(formula: Formula, own: [u64; 2], occupied: [u64; 2]) -> ([u64; 2], bool) {
        let heaps = [(LOCAL_HEAP, 200 * MIB), (HOST_HEAP, 100 * MIB)]
            .map(|(flags, size)| vk::MemoryHeap { size, flags });
        let mut usage = Usage::NONE;
        usage.own[..2].copy_from_slice(&own.map(|size| size * MIB));
        usage.occupied[..2].copy_from_slice(&occupied.map(|size| size * MIB));
        let budgets = [0, 1].map(|heap| usage.budget(formula, &heaps, heap) / MIB);
        (budgets, usage.fits(formula, &heaps))
    }

    #[test]
    fn a_card_spills_local_memory_into_the_host_heap_and_never_back() {
        assert_eq!(state(Formula::Radv, [50, 10], [30, 0]), ([170, 100], true));
        assert_eq!(state(Formula::Radv, [240, 60], [0, 0]), ([200, 60], true));
        assert!(!state(Formula::Radv, [240, 60], [1, 0]).1);
        assert!(!state(Formula::Radv, [0, 101], [0, 0]).1);
    }

    #[test]
    fn an_apu_has_one_pool() {
        assert_eq!(state(Formula::RadvApu, [0, 0], [0, 30]), ([180, 90], true));
        assert_eq!(
            state(Formula::RadvApu, [0, 150], [0, 0]),
            ([100, 100], true)
        );
        assert!(!state(Formula::RadvApu, [100, 150], [51, 0]).1);
    }

    #[test]
    fn anv_keeps_a_margin_of_what_is_free_and_nvk_of_the_usage_too() {
        assert_eq!(state(Formula::Anv, [190, 0], [0, 50]).0, [199, 45]);
        assert_eq!(state(Formula::Nvk, [190, 0], [0, 50]).0, [180, 45]);
    }
}
