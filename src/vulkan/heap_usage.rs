//! What the process holds of each of an adapter's heaps, and whether it may take more.
//!
//! A driver that overcommits reports a lack of memory only by losing the device. So the library
//! refuses for it, by its own running count and by the driver's budget.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ash::vk;

use super::Adapter;
use crate::error::{Result, out_of_memory, unsupported};

/// Where imports are costly, optional ones stop here: 16,384 pages for each submission to look up.
const MAX_COSTLY_IMPORTS: u64 = 64 << 20;
/// An import has a cost of its own too, so a smaller one counts as this large.
const MIN_IMPORT_COST: u64 = 256 << 10;
const MAX_HEADROOM: u64 = 256 << 20;

/// Whether there is a way to do without an import.
#[derive(Clone, Copy, PartialEq)]
pub enum ImportNeed {
    /// The memory can be staged instead, or come from the driver.
    Optional,
    Required,
}

/// Who asks for memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Allocation,
    /// The library's own buffers, without which nothing could be copied.
    Staging,
    Import(ImportNeed),
}

/// The running counts of one adapter. All of the process's `VkDevice`s on it share them, as they
/// share the heaps and the cost of imports.
#[derive(Default)]
pub(super) struct HeapUsage {
    taken: [AtomicU64; vk::MAX_MEMORY_HEAPS],
    import_cost: AtomicU64,
}

/// A part of a `HeapUsage`, given back on drop.
pub(super) struct HeapCharge {
    usage: &'static HeapUsage,
    heap: usize,
    size: u64,
    import_cost: u64,
}

/// What the process may have of a heap, and what the driver counts it as having.
#[derive(Clone, Copy)]
struct HeapBudget {
    budget: u64,
    usage: u64,
}

impl HeapBudget {
    /// `taken` is the running count. It has calls that are still in the driver, and the driver's
    /// usage has memory that is not the library's.
    fn spare(self, taken: u64, headroom: u64) -> u64 {
        (self.budget).saturating_sub(self.usage.max(taken).saturating_add(headroom))
    }
}

/// What is kept free of the heap of host memory, for the driver's command buffers and, unless the
/// request is for those, for the library's own buffers.
fn headroom(heap_size: u64, purpose: Purpose) -> u64 {
    let all = (heap_size / 16).min(MAX_HEADROOM);
    match purpose {
        Purpose::Staging => all / 4,
        _ => all,
    }
}

fn import_cost(size: u64) -> u64 {
    size.max(MIN_IMPORT_COST)
}

/// Adds to a count if it `allows` that, and else gives the count. Other threads never see bytes that
/// are refused.
fn add_if(
    count: &AtomicU64,
    bytes: u64,
    allows: impl Fn(u64) -> bool,
) -> std::result::Result<u64, u64> {
    count.fetch_update(Relaxed, Relaxed, |level| {
        allows(level).then_some(level + bytes)
    })
}

fn too_many_imports(adapter: &Adapter) -> crate::error::Error {
    unsupported!(
        "pinned pages slow down every submission to {}, so only {MAX_COSTLY_IMPORTS} bytes are pinned without need",
        adapter.name
    )
}

impl Adapter {
    /// What this process can still allocate of the device's own memory, if the driver tells.
    pub fn free_memory(&self) -> Option<u64> {
        let heap = self.memory.device_heap();
        let taken = self.usage.taken[heap].load(Relaxed);
        let headroom = self.headroom(heap, Purpose::Allocation);
        Some(self.query_budget(heap)?.spare(taken, headroom))
    }

    /// Whether an import of this size would be within the bound on costly ones, as things stand.
    pub fn check_import_cost(&self, size: u64, need: ImportNeed) -> Result<()> {
        let cost = self.usage.import_cost.load(Relaxed) + import_cost(size);
        match self.allows_cost(cost, need) {
            true => Ok(()),
            false => Err(too_many_imports(self)),
        }
    }

    fn allows_cost(&self, cost: u64, need: ImportNeed) -> bool {
        !self.traits.has_costly_imports
            || need == ImportNeed::Required
            || cost <= MAX_COSTLY_IMPORTS
    }

    /// Counts `size` more bytes of a memory type, unless they would not fit.
    pub(super) fn charge(
        &'static self,
        memory_type: u32,
        size: u64,
        purpose: Purpose,
    ) -> Result<HeapCharge> {
        let (usage, heap, traits) = (&self.usage, self.memory.heap_of(memory_type), &self.traits);
        let mut charge = HeapCharge {
            usage,
            heap,
            size: 0,
            import_cost: 0,
        };
        let mut asks_driver = traits.overcommits;
        if let Purpose::Import(need) = purpose {
            let cost = import_cost(size);
            add_if(&usage.import_cost, cost, |earlier| {
                self.allows_cost(earlier + cost, need)
            })
            .map_err(|_| too_many_imports(self))?;
            charge.import_cost = cost;
            asks_driver &= traits.imports_need_budget;
        }
        let whole = HeapBudget {
            budget: self.memory.heap_size(heap),
            usage: 0,
        };
        let budget = asks_driver.then(|| self.query_budget(heap)).flatten();
        let headroom = self.headroom(heap, purpose);
        let spare = |taken| budget.unwrap_or(whole).spare(taken, headroom);
        let fits = |taken| !traits.overcommits || size <= spare(taken);
        add_if(&usage.taken[heap], size, fits).map_err(|taken| {
            out_of_memory!(
                "{} has only {} bytes to spare of the {} in its {} heap",
                self.name,
                spare(taken),
                whole.budget,
                self.memory.heap_name(heap)
            )
        })?;
        charge.size = size;
        Ok(charge)
    }

    /// Whether imports leave less room for the device's own memory.
    pub fn imports_take_device_memory(&self) -> bool {
        self.traits.overcommits && self.memory.host_heap() == Some(self.memory.device_heap())
    }

    fn headroom(&self, heap: usize, purpose: Purpose) -> u64 {
        match self.traits.overcommits && Some(heap) == self.memory.host_heap() {
            true => headroom(self.memory.heap_size(heap), purpose),
            false => 0,
        }
    }

    fn query_budget(&self, heap: usize) -> Option<HeapBudget> {
        if !self.has_extension(ash::ext::memory_budget::NAME) {
            return None;
        }
        let mut answer = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut answer);
        let instance = &self.instance.raw;
        // SAFETY: the device has the extension.
        unsafe { instance.get_physical_device_memory_properties2(self.physical, &mut chain) };
        Some(HeapBudget {
            budget: answer.heap_budget[heap],
            usage: answer.heap_usage[heap],
        })
    }
}

impl Drop for HeapCharge {
    fn drop(&mut self) {
        self.usage.taken[self.heap].fetch_sub(self.size, Relaxed);
        self.usage.import_cost.fetch_sub(self.import_cost, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_higher_of_the_two_counts_holds() {
        let spare = |usage, taken| HeapBudget { budget: 100, usage }.spare(taken, 10);
        assert_eq!([spare(30, 50), spare(50, 30)], [40, 40]);
        // NVK's usage can exceed its budget.
        assert_eq!([spare(120, 0), spare(0, 95)], [0, 0]);
    }

    #[test]
    fn staging_has_room_when_allocations_have_none() {
        for heap in [256 << 20, 1 << 40] {
            let kept = headroom(heap, Purpose::Allocation) - headroom(heap, Purpose::Staging);
            assert!((12 << 20..=192 << 20).contains(&kept), "{kept} of {heap}");
        }
    }
}
