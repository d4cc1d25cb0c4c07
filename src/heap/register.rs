//! Registering the caller's own memory, and undoing that with work pending.

use super::Heap;
use crate::error::{Error, Result, invalid, unsupported};
use crate::log::log;
use crate::memory::{Lookup, MemoryKind, Registration, library_memory_in};
use crate::reserve;
use crate::vulkan::ImportNeed;

impl Heap {
    /// # Safety
    /// The range stays mapped until `unregister` has returned for it, or the heap is dropped.
    pub unsafe fn register(
        &self,
        pointer: u64,
        size: u64,
        read_only: bool,
        require_pinned: bool,
    ) -> Result<()> {
        reserve::check("for another registration")?;
        let found = self.map.find(pointer, size, false)?;
        let range = pointer..pointer + size;
        let need = match require_pinned {
            true => ImportNeed::Required,
            false => ImportNeed::Optional,
        };
        let kept = library_memory_in(&range);
        let mut registration = match &found {
            Lookup::Allocated(found) if found.chunk.class.kind == MemoryKind::Device => {
                return Err(invalid!(
                    "{pointer:#x} is device memory, which cannot be registered"
                ));
            }
            Lookup::Allocated(_) => Registration::of_allocation(range, read_only),
            Lookup::Foreign(_) => {
                let (factory, areas) = (
                    &self.resources.factory,
                    self.access.areas_to_register(&range, need)?,
                );
                // SAFETY: by this function's contract.
                let pin = || unsafe {
                    Registration::pin(factory, range.clone(), areas.clone(), read_only, need)
                };
                let mut pinned = pin()?;
                // Other drivers say that they lack memory whatever the cause.
                let means_it =
                    (factory.devices.iter()).any(|device| device.adapter.traits.overcommits);
                let lacks_memory = pinned.refusal.as_ref().is_some_and(Error::is_out_of_memory);
                if require_pinned && lacks_memory && means_it {
                    drop(pinned);
                    self.release_caches(0, |_| true);
                    pinned = pin()?;
                }
                pinned
            }
        };
        registration.kept = kept;
        // An import that failed may have revealed a loss.
        self.resources.check()?;
        if let Some(refusal) = &registration.refusal {
            if require_pinned {
                return Err(unsupported!(
                    "the {size} bytes at {pointer:#x} cannot be pinned: {refusal}"
                ));
            }
            log!(
                Warning,
                "the {size} registered bytes at {pointer:#x} are staged, not pinned: {refusal}"
            );
        }
        self.map.register(registration)?;
        self.streams.forget_lookups();
        Ok(())
    }

    /// Undoes the latest registration at `pointer`, and waits for the work that may use it.
    pub fn unregister(&self, pointer: u64) -> Result<()> {
        let registration = self.map.unregister(pointer)?;
        // A loss is reported only once nothing touches the memory, so it ends the wait as well. But
        // exit does not wait for the devices.
        let waited = self.streams.users_of(&registration.keys()).wait();
        if waited.is_err() && self.resources.health.is_halted() {
            std::mem::forget(registration);
        }
        Ok(())
    }
}
