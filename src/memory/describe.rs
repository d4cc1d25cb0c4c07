//! What the caller is told about a pointer.

use std::ffi::c_void;

use vkferry_abi::*;

use super::map::{AddressMap, Allocation};
use super::request::MemoryKind;
use crate::error::Result;
use crate::os::areas;

fn pointer_info(kind: u32, device: i32, is_pinned: bool, base: u64, size: u64) -> VkfPointerInfo {
    VkfPointerInfo {
        struct_size: 0,
        kind,
        device,
        flags: if is_pinned { VKF_POINTER_PINNED } else { 0 },
        base: base as *mut c_void,
        size: size as usize,
    }
}

impl AddressMap {
    /// Memory counts as pinned if all of the context's `device_count` devices reach it.
    pub fn describe(&self, pointer: u64, device_count: usize) -> Result<VkfPointerInfo> {
        // What is neither a host pointer nor some context's is pageable, as far as anyone can tell.
        if (areas::user_range(pointer, 1).is_ok() || self.is_of_any_context(pointer))
            && let Some(Allocation { chunk, base, size }) = self.allocation_of(pointer, 1)?
        {
            let (kind, device) = (chunk.class.kind, chunk.class.device as i32);
            let is_pinned = matches!(kind, MemoryKind::Host | MemoryKind::Upload)
                && chunk.storage.is_reached_by_all(device_count);
            return Ok(pointer_info(kind as u32, device, is_pinned, base, size));
        }
        let registrations = self.registrations_over(&(pointer..pointer));
        let (kind, is_pinned, range) = match registrations.first() {
            Some(latest) => (
                VKF_MEMORY_REGISTERED,
                latest.refusal.is_none(),
                latest.range.clone(),
            ),
            None => (VKF_MEMORY_PAGEABLE, false, 0..0),
        };
        let (base, size) = (range.start, range.end - range.start);
        Ok(pointer_info(kind, VKF_LOCATION_HOST, is_pinned, base, size))
    }
}

impl Allocation {
    /// A new descriptor for an exportable allocation, and where `pointer` lies in its memory.
    pub fn export(&self, pointer: u64) -> Result<VkfExport> {
        let storage = &self.chunk.storage;
        let (buffer, view) = storage
            .first_buffer()
            .zip(storage.view(self.chunk.class.device))
            .expect("device memory has a buffer on its device");
        let (fd, memory_size) = buffer.export()?;
        Ok(VkfExport {
            struct_size: 0,
            fd,
            memory_size,
            offset: view.offset + (pointer - storage.pointer),
        })
    }
}
