//! The calls that allocate, free, register, move and describe memory.

use std::sync::Arc;

use vkferry_abi::*;

use super::Context;
use crate::error::{Result, invalid};
use crate::heap::Shortage;
use crate::managed::Access;
use crate::memory::{AllocationRequest, DeviceRange, MemoryKind};
use crate::os::thread::Uncancellable;
use crate::reserve;
use crate::stream::{Stream, forbid_in_callback};
use crate::vulkan::DeviceView;

impl Context {
    /// `stream` is the one that the allocation is ordered on, if any. The thread may be
    /// cancellable.
    #[inline]
    pub fn allocate(
        &self,
        request: &AllocationRequest,
        stream: Option<&Arc<Stream>>,
    ) -> Result<u64> {
        let evict = |shortage: &mut Shortage| self.managed.evict_any(shortage);
        let stream = stream.map(|stream| stream.id);
        self.resources.unless_lost(|| match request.class.kind {
            _ if request.size == 0 => Ok(0),
            MemoryKind::Managed => {
                let _uncancellable = Uncancellable::new();
                self.managed.allocate(request, stream.is_some())
            }
            _ => self.heap.allocate(request, stream, &evict),
        })
    }

    /// `stream` is the one that the free is ordered on, if any. The thread may be cancellable.
    #[inline]
    pub fn free(&self, pointer: u64, stream: Option<&Arc<Stream>>) -> Result<()> {
        reserve::check_not_exhausted("to keep track of another free")?;
        if let Some(stream) = stream
            && self.heap.try_free_cached(stream, pointer)?
        {
            return Ok(());
        }
        if pointer == 0 {
            return Ok(());
        }
        let _uncancellable = Uncancellable::new();
        let chunk = self.heap.chunk_to_free(pointer)?;
        match chunk.class.kind {
            MemoryKind::Managed => self.managed.free(chunk, pointer, stream),
            _ => self.heap.free(chunk, pointer, stream),
        }
    }

    /// A device's free and total bytes.
    pub fn memory_info(&self, device: i32) -> Result<(u64, u64)> {
        Ok(self.heap.memory_info(self.device(device)?.position))
    }

    pub fn reset_peaks(&self, device: i32) -> Result<()> {
        self.heap.reset_peaks(self.device(device)?.position);
        Ok(())
    }

    pub fn set_release_threshold(&self, device: i32, bytes: u64) -> Result<()> {
        let device = self.device(device)?.position;
        self.resources.check()?;
        self.heap.set_release_threshold(device, bytes);
        Ok(())
    }

    pub fn trim(&self, keep: u64) -> Result<()> {
        self.resources.check()?;
        self.heap.trim(keep);
        if keep == 0 {
            self.resources.trim();
        }
        Ok(())
    }

    /// # Safety
    /// The range stays mapped until it is unregistered, or the context is destroyed.
    pub unsafe fn register(
        &self,
        pointer: u64,
        size: u64,
        read_only: bool,
        require_pinned: bool,
    ) -> Result<()> {
        if size == 0 {
            return Err(invalid!("the range at {pointer:#x} has size 0"));
        }
        self.resources.check()?;
        // SAFETY: by this function's contract.
        unsafe { self.heap.register(pointer, size, read_only, require_pinned) }
    }

    pub fn unregister(&self, pointer: u64) -> Result<()> {
        forbid_in_callback("unregistering")?;
        self.heap.unregister(pointer)
    }

    pub fn prefetch(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        location: i32,
    ) -> Result<()> {
        let device = (location != VKF_LOCATION_HOST)
            .then(|| self.device(location).map(|device| device.position))
            .transpose()
            .map_err(|error| error.about(format_args!("the location {location}")))?;
        self.resources
            .unless_lost(|| self.managed.prefetch(stream, pointer, size, device))
    }

    pub fn acquire_host(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        access: Access,
    ) -> Result<()> {
        self.resources.unless_lost(|| {
            let allocation = self.heap.map.allocation_of(pointer, size)?;
            match allocation.map(|allocation| allocation.chunk.class.kind) {
                Some(MemoryKind::Managed) => {
                    self.managed.acquire_host(stream, pointer, size, access)
                }
                Some(MemoryKind::Device) => Err(invalid!(
                    "{pointer:#x} is device memory, which the host cannot acquire; copy it instead"
                )),
                _ => Ok(()),
            }
        })
    }

    pub fn residency(&self, pointer: u64, size: u64) -> Result<VkfResidency> {
        self.managed.residency(pointer, size)
    }

    /// How a device reaches a range from now on.
    pub fn device_view(&self, device: i32, pointer: u64, size: u64) -> Result<DeviceView> {
        let (device, map) = (self.device(device)?, &self.heap.map);
        self.resources.unless_lost(|| {
            match DeviceRange::resolve(map, device, pointer, size, false)? {
                DeviceRange::Fixed(view, _) => Ok(view),
                DeviceRange::Managed(base) => {
                    self.managed.fixed_view(device.position, base, pointer)
                }
            }
        })
    }

    pub fn query(&self, pointer: u64) -> Result<VkfPointerInfo> {
        self.heap.map.describe(pointer, self.device_count())
    }

    pub fn export(&self, pointer: u64) -> Result<VkfExport> {
        let chunk = self.heap.map.chunk_at(pointer);
        let Some(chunk) = chunk.filter(|chunk| chunk.class.exportable) else {
            return Err(invalid!(
                "{pointer:#x} was not allocated with VKF_ALLOC_EXPORTABLE"
            ));
        };
        let allocation = chunk.allocation_at(pointer)?;
        self.resources.unless_lost(|| allocation.export(pointer))
    }
}
