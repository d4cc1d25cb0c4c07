//! Questions about pointers, and registration.

use std::ffi::c_void;
use std::sync::Arc;

use vkferry_abi::*;

use super::Context;
use super::eviction::Need;
use crate::error::{Result, invalid, unsupported};
use crate::log::log;
use crate::memory::{Allocation, Lookup, MemoryKind, Registration, Storage};
use crate::os::areas;
use crate::stream::forbid_in_callback;
use crate::vulkan::DeviceView;

/// How a device's kernels reach a range.
pub enum Reach {
    Direct(DeviceView),
    /// Through whichever copy the device has.
    Managed(Allocation),
}

impl Context {
    /// An empty range may point anywhere, also just past its allocation.
    pub(super) fn reach(
        &self,
        device: usize,
        pointer: u64,
        size: u64,
        write: bool,
    ) -> Result<Reach> {
        if size > 0 {
            return self.reach_bytes(device, pointer, size, write);
        }
        let before = || match self.reach_bytes(device, pointer.wrapping_sub(1), 1, false)? {
            Reach::Direct(view) => Ok(Reach::Direct(view.advanced(1))),
            managed => Ok(managed),
        };
        match pointer {
            0 => Ok(Reach::Direct(DeviceView::default())),
            _ => self
                .reach_bytes(device, pointer, 1, false)
                .or_else(|error| before().map_err(|_: crate::error::Error| error)),
        }
    }

    fn reach_bytes(&self, device: usize, pointer: u64, size: u64, write: bool) -> Result<Reach> {
        match self.heap.map.find(pointer, size, write)? {
            Lookup::Allocated(allocation) if allocation.is_managed() => {
                Ok(Reach::Managed(allocation))
            }
            Lookup::Allocated(Allocation { chunk, .. }) => match chunk.storage.view(device) {
                Some(view) => Ok(Reach::Direct(
                    view.advanced(pointer - chunk.storage.pointer),
                )),
                None => Err(invalid!(
                    "{pointer:#x} is {} memory of device {}, which kernels on device {device} cannot reach",
                    chunk.class.kind.name(),
                    chunk.class.device
                )),
            },
            Lookup::Foreign(segments) => {
                if let Some(pageable) = segments.iter().find(|segment| segment.pageable) {
                    return Err(invalid!(
                        "{:#x} is pageable memory, which kernels cannot reach; register it first",
                        pageable.pointer
                    ));
                }
                let (range, device) = (
                    pointer..pointer + size,
                    &self.resources.devices[device].device,
                );
                let mut view = Err(invalid!(
                    "the {size} bytes at {pointer:#x} are in several registrations, so kernels cannot reach them as one piece"
                ));
                for registration in self.heap.map.registrations_over(&range) {
                    view = view.or_else(|_| registration.view(device, &range));
                }
                view.map(Reach::Direct)
            }
        }
    }

    /// How a device reaches a range from now on.
    pub fn expose(&self, device: i32, pointer: u64, size: u64) -> Result<DeviceView> {
        let device = self.device(device)?.position;
        self.unless_lost(|| {
            let base = match self.reach(device, pointer, size, false)? {
                Reach::Direct(view) => return Ok(view),
                Reach::Managed(allocation) => allocation.base,
            };
            let mut table = self.admit(device, &mut vec![base], Need::Required)?;
            let freed = || invalid!("{pointer:#x} was freed during the call");
            let managed = table.find(base).ok_or_else(freed)?;
            let segment = managed.segment(
                managed.location_for(device),
                &(pointer - base..pointer - base),
            );
            table.pin(base, device);
            segment.place(device).view.ok_or_else(freed)
        })
    }

    pub fn query(&self, pointer: u64) -> Result<VkfPointerInfo> {
        let describe = |kind, device, is_pinned: bool, base: u64, size: u64| VkfPointerInfo {
            struct_size: 0,
            kind,
            device,
            flags: if is_pinned { VKF_POINTER_PINNED } else { 0 },
            base: base as *mut c_void,
            size: size as usize,
        };
        let is_pinned = |storage: &Storage| storage.is_reached_by_all(self.device_count());
        let found = areas::user_range(pointer, 1)
            .ok()
            .map(|_| self.heap.map.find(pointer, 1, false))
            .transpose()?;
        if let Some(Lookup::Allocated(Allocation { chunk, base, size })) = found {
            let class = chunk.class;
            let is_pinned = matches!(class.kind, MemoryKind::Host | MemoryKind::Upload)
                && is_pinned(&chunk.storage);
            return Ok(describe(
                class.kind as u32,
                class.device as i32,
                is_pinned,
                base,
                size,
            ));
        }
        Ok(
            match self
                .heap
                .map
                .registrations_over(&(pointer..pointer))
                .first()
            {
                Some(latest) => {
                    let (start, end) = (latest.range.start, latest.range.end);
                    describe(
                        VKF_MEMORY_REGISTERED,
                        VKF_LOCATION_HOST,
                        latest.refusal.is_none(),
                        start,
                        end - start,
                    )
                }
                None => describe(VKF_MEMORY_PAGEABLE, VKF_LOCATION_HOST, false, 0, 0),
            },
        )
    }

    pub fn export(&self, pointer: u64) -> Result<VkfExport> {
        let chunk = self
            .heap
            .map
            .chunk_at(pointer)
            .filter(|chunk| chunk.class.exportable);
        let not_exportable =
            || invalid!("{pointer:#x} was not allocated with VKF_ALLOC_EXPORTABLE");
        let chunk = chunk
            .ok_or_else(not_exportable)?
            .allocation_at(pointer)?
            .chunk;
        let storage = &chunk.storage;
        let (buffer, view) = storage
            .first_buffer()
            .zip(storage.view(chunk.class.device))
            .ok_or_else(not_exportable)?;
        let (fd, memory_size) = self.unless_lost(|| buffer.export())?;
        Ok(VkfExport {
            struct_size: 0,
            fd,
            memory_size,
            offset: view.offset + (pointer - storage.pointer),
        })
    }

    pub fn register(
        &self,
        pointer: u64,
        size: u64,
        read_only: bool,
        require_pinned: bool,
    ) -> Result<()> {
        if size == 0 {
            return Err(invalid!("the range at {pointer:#x} has size 0"));
        }
        let range = areas::user_range(pointer, size)?;
        self.resources.check()?;
        let registration = match self.heap.map.find(pointer, size, false)? {
            Lookup::Allocated(found) if found.chunk.class.kind == MemoryKind::Device => {
                return Err(invalid!(
                    "{pointer:#x} is device memory, which cannot be registered"
                ));
            }
            Lookup::Allocated(_) => Registration::of_allocation(range, read_only),
            Lookup::Foreign(_) => {
                let neighbour = self.heap.map.neighbour_of(&range);
                Registration::pin(
                    &self.resources.factory,
                    range,
                    read_only,
                    neighbour.as_deref(),
                )?
            }
        };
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
        self.heap.map.register(Arc::new(registration))?;
        self.streams.forget_lookups();
        Ok(())
    }

    pub fn unregister(&self, pointer: u64) -> Result<()> {
        forbid_in_callback("unregistering")?;
        let registration = self.heap.map.unregister(pointer)?;
        // A loss is reported only once nothing touches the memory, so it ends the wait as well.
        let _ = self.streams.users_of(&registration.keys()).wait();
        Ok(())
    }
}
