//! Moving managed memory on request.

use vkferry_abi::*;

use super::eviction::Need;
use super::migration::RangeUse;
use super::queue::WaitUntil;
use super::{Context, StreamHandle};
use crate::error::{Result, invalid};
use crate::managed::{Access, Location};
use crate::memory::{Allocation, Lookup, MemoryKind};

impl Context {
    /// The managed allocation that a range lies in, if it does.
    fn managed_at(&self, pointer: u64, size: u64) -> Result<Option<Allocation>> {
        Ok(self
            .allocation_at(pointer, size)?
            .filter(Allocation::is_managed))
    }

    fn allocation_at(&self, pointer: u64, size: u64) -> Result<Option<Allocation>> {
        match (size > 0)
            .then(|| self.heap.map.find(pointer, size, false))
            .transpose()?
        {
            Some(Lookup::Allocated(allocation)) => Ok(Some(allocation)),
            _ => Ok(None),
        }
    }

    pub fn prefetch(
        &self,
        queue: &StreamHandle,
        pointer: u64,
        size: u64,
        location: i32,
    ) -> Result<()> {
        let device = (location != VKF_LOCATION_HOST)
            .then(|| self.device(location).map(|device| device.position));
        let device = device
            .transpose()
            .map_err(|error| error.about(format_args!("the location {location}")))?;
        self.unless_lost(|| match self.managed_at(pointer, size)? {
            Some(allocation) => self.bring(queue, allocation.base, (pointer, size), device, None),
            None => Ok(()),
        })
    }

    pub fn acquire_host(
        &self,
        queue: &StreamHandle,
        pointer: u64,
        size: u64,
        access: Access,
    ) -> Result<()> {
        self.unless_lost(|| {
            match self
                .allocation_at(pointer, size)?
                .map(|found| (found.base, found.chunk.class.kind))
            {
                Some((base, MemoryKind::Managed)) => {
                    self.bring(queue, base, (pointer, size), None, Some(access))
                }
                Some((_, MemoryKind::Device)) => Err(invalid!(
                    "{pointer:#x} is device memory, which the host cannot acquire; copy it instead"
                )),
                _ => Ok(()),
            }
        })
    }

    /// Makes a range valid on a device or the host, and grants the host `access` to it.
    fn bring(
        &self,
        queue: &StreamHandle,
        base: u64,
        (pointer, size): (u64, u64),
        device: Option<usize>,
        access: Option<Access>,
    ) -> Result<()> {
        drop(queue.stream.enter()?);
        let mut table = match device {
            Some(device) => self.admit(device, &mut vec![base], Need::Required)?,
            None => self.managed.lock(),
        };
        let mut guard = queue.stream.lock()?;
        let Some(allocation) = self.managed_at(pointer, size)? else {
            return Ok(());
        };
        let location = device.map_or(Location::Host, |device| {
            table.get(allocation.base).location_for(device)
        });
        let uses = [RangeUse::new(
            &allocation,
            pointer,
            size,
            access.unwrap_or(Access::Read),
            location,
        )];
        table.prepare(
            &mut guard,
            &uses,
            if access.is_some() {
                "acquire"
            } else {
                "prefetch"
            },
        )?;
        if device.is_none() {
            table.commit(&uses, &guard.record());
        }
        drop(table);
        self.leave(guard, WaitUntil::No)
    }

    pub fn residency(&self, pointer: u64, size: u64) -> Result<VkfResidency> {
        let table = self.managed.lock();
        let Some(allocation) = self.managed_at(pointer, size)? else {
            return Err(invalid!(
                "the {size} bytes at {pointer:#x} are not a range of managed memory"
            ));
        };
        let (managed, offset) = (table.get(allocation.base), pointer - allocation.base);
        let range = offset..offset + size;
        let holders = managed.validity.holders(&range);
        let on_host = holders.contains(Location::Host);
        Ok(VkfResidency {
            struct_size: 0,
            on_host: on_host.into(),
            devices: holders.devices() | if on_host { managed.host_sharers } else { 0 },
            uniform_size: managed.validity.uniform_size(&range) as usize,
        })
    }
}
