//! Contiguous memory, and the ways to reach it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::budget::BudgetCharge;
use crate::os::mapping::Mapping;
use crate::vulkan::{Buffer, DeviceView};

/// A byte, as the CPU and one device reach it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    /// The device in whose own memory it lies. `None` if it is as near to the CPU as any.
    pub owner: Option<u8>,
    /// 0 if the CPU cannot reach it.
    pub cpu: u64,
    /// Equal for all names of one byte, and for no other byte. Conflicts are found with it.
    pub key: u64,
    pub view: Option<DeviceView>,
}

impl Place {
    /// Memory that only the CPU reaches.
    pub fn unpinned(address: u64) -> Self {
        Self {
            owner: None,
            cpu: address,
            key: address,
            view: None,
        }
    }

    pub fn of_buffer(buffer: &Buffer) -> Self {
        Self {
            view: Some(buffer.view()),
            ..Self::unpinned(buffer.mapped().unwrap_or(0))
        }
    }

    #[inline]
    pub fn advanced(self, bytes: u64) -> Self {
        Self {
            owner: self.owner,
            cpu: if self.cpu == 0 { 0 } else { self.cpu + bytes },
            key: self.key + bytes,
            view: self.view.map(|view| view.advanced(bytes)),
        }
    }
}

#[derive(Default)]
pub struct Storage {
    /// What the caller knows the first byte as.
    pub pointer: u64,
    pub size: u64,
    /// As in `Place`.
    pub owner: Option<u8>,
    pub(super) cpu: u64,
    pub key: u64,
    views: SmallVec<[Option<DeviceView>; 2]>,
    // Fields drop in this order, and imports must go before the pages under them.
    buffers: Vec<Buffer>,
    pub(super) mappings: Vec<Mapping>,
    pub(super) charge: Option<BudgetCharge>,
}

impl Storage {
    pub(super) fn on_host(pointer: u64, size: u64) -> Self {
        Self {
            pointer,
            size,
            cpu: pointer,
            key: pointer,
            ..Self::default()
        }
    }

    /// Adds a buffer whose byte `lead` is this storage's first.
    pub(super) fn attach(&mut self, buffer: Buffer, lead: u64) {
        let device = buffer.device();
        self.views.resize(self.views.len().max(device + 1), None);
        self.views[device] = Some(buffer.view().advanced(lead));
        self.buffers.push(buffer);
    }

    pub fn view(&self, device: usize) -> Option<DeviceView> {
        self.views.get(device).copied().flatten()
    }

    pub fn is_reached_by_all(&self, devices: usize) -> bool {
        (0..devices).all(|device| self.view(device).is_some())
    }

    /// How much it counts against its device's limit.
    pub fn charged(&self) -> u64 {
        self.charge.as_ref().map_or(0, |_| self.size)
    }

    pub fn first_buffer(&self) -> Option<&Buffer> {
        self.buffers.first()
    }

    pub fn place(&self, device: usize) -> Place {
        Place {
            owner: self.owner,
            cpu: self.cpu,
            key: self.key,
            view: self.view(device),
        }
    }
}

/// A run of bytes that are all reached in the same way.
#[derive(Clone)]
pub struct Segment {
    pub pointer: u64,
    pub size: u64,
    /// `None` for pageable and staged memory.
    pub storage: Option<Arc<Storage>>,
    pub pageable: bool,
}

impl Segment {
    pub fn within(storage: &Arc<Storage>, pointer: u64, size: u64) -> Self {
        Self {
            pointer,
            size,
            storage: Some(storage.clone()),
            pageable: false,
        }
    }

    pub fn owner(&self) -> Option<u8> {
        self.storage.as_ref()?.owner
    }

    /// The places of both sides of a copy, each as the device that will touch it reaches it.
    pub fn copy_places(&self, other: &Self) -> (Place, Place) {
        let place = |this: &Self, other: &Self| {
            this.place(this.owner().or(other.owner()).map_or(0, usize::from))
        };
        (place(self, other), place(other, self))
    }

    pub fn place(&self, device: usize) -> Place {
        match &self.storage {
            Some(storage) => storage
                .place(device)
                .advanced(self.pointer - storage.pointer),
            None => Place::unpinned(self.pointer),
        }
    }
}
