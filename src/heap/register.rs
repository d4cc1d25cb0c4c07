//! Registering the caller's own memory, and undoing that with work pending.

use std::ops::Range;
use std::sync::Arc;

use super::Heap;
use crate::error::{Result, invalid, unsupported};
use crate::log::log;
use crate::memory::{Lookup, MemoryKind, Registration};

impl Heap {
    /// # Safety
    /// The range stays mapped until `unregister` has returned for it, or the heap is dropped.
    pub unsafe fn register(
        &self,
        range: Range<u64>,
        read_only: bool,
        require_pinned: bool,
    ) -> Result<()> {
        let (pointer, size) = (range.start, range.end - range.start);
        let registration = match self.map.find(pointer, size, false)? {
            Lookup::Allocated(found) if found.chunk.class.kind == MemoryKind::Device => {
                return Err(invalid!(
                    "{pointer:#x} is device memory, which cannot be registered"
                ));
            }
            Lookup::Allocated(_) => Registration::of_allocation(range, read_only),
            Lookup::Foreign(_) => {
                let (factory, neighbour) = (&self.resources.factory, self.map.neighbour_of(&range));
                // SAFETY: by this function's contract.
                unsafe { Registration::pin(factory, range, read_only, neighbour.as_deref()) }?
            }
        };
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
        self.map.register(Arc::new(registration))?;
        self.streams.forget_lookups();
        Ok(())
    }

    /// Undoes the latest registration at `pointer`, and waits for the work that may use it.
    pub fn unregister(&self, pointer: u64) -> Result<()> {
        let registration = self.map.unregister(pointer)?;
        // A loss is reported only once nothing touches the memory, so it ends the wait as well.
        let _ = self.streams.users_of(&registration.keys()).wait();
        Ok(())
    }
}
