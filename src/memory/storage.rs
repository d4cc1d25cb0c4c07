//! Contiguous memory, and the ways to reach it.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::Segments;
use super::budget::BudgetCharge;
use super::upper_half::UpperHalfClaim;
use crate::os::mapping::Mapping;
use crate::vulkan::{Buffer, DeviceView};

/// The addresses of one byte: for the CPU, and for one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    /// The device in whose own memory it lies. `None` for host memory, and if the CPU does the
    /// device's copies.
    pub owner: Option<u8>,
    /// Its host address, or 0 if the CPU cannot reach it.
    pub cpu: u64,
    /// A number that identifies the byte itself, for finding conflicts. It is usually its pointer,
    /// but two mappings of one shared file have the same keys.
    pub key: u64,
    /// `None` if the device cannot reach it.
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

/// A contiguous piece of memory, with the Vulkan buffers and the mappings that it owns.
#[derive(Default)]
pub struct Storage {
    /// The caller's pointer to its first byte.
    pub pointer: u64,
    pub size: u64,
    /// This, `cpu` and `key` are as in `Place`, for the first byte.
    pub owner: Option<u8>,
    pub(super) cpu: u64,
    pub key: u64,
    /// By device.
    views: SmallVec<[Option<DeviceView>; 2]>,
    // Fields drop in this order. Addresses must be free when the driver can hand them out again,
    // and imports must go before the pages under them.
    pub(super) claim: Option<UpperHalfClaim>,
    buffers: Vec<Buffer>,
    /// If it is too large for one buffer: its consecutive parts, each with imports of its own.
    pub(super) parts: Vec<Arc<Storage>>,
    pub(super) mappings: Vec<Mapping>,
    pub(super) charge: Option<BudgetCharge>,
}

impl Storage {
    pub fn on_host(pointer: u64, size: u64) -> Self {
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

    /// A range of its pointers, in the pieces that devices reach as one.
    pub fn segments(self: &Arc<Self>, pointer: u64, size: u64) -> Segments {
        if self.parts.is_empty() {
            return smallvec![Segment::within(self, pointer, size)];
        }
        let clipped = |part: &Arc<Self>| {
            let start = pointer.max(part.pointer);
            let end = (pointer + size).min(part.pointer + part.size);
            (start < end).then(|| Segment::within(part, start, end - start))
        };
        self.parts.iter().filter_map(clipped).collect()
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

/// Which pages of a segment a call must check, since touching them could raise a signal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageCheck {
    None,
    /// It is a file's, which may have been cut.
    Last,
    All,
}

/// A run of bytes that are all reached in the same way: within one storage, or only by the CPU.
#[derive(Clone)]
pub struct Segment {
    pub pointer: u64,
    pub size: u64,
    /// `None` for pageable and staged memory.
    pub storage: Option<Arc<Storage>>,
    pub pageable: bool,
    pub check: PageCheck,
}

impl Segment {
    pub fn within(storage: &Arc<Storage>, pointer: u64, size: u64) -> Self {
        Self {
            pointer,
            size,
            storage: Some(storage.clone()),
            pageable: false,
            check: PageCheck::None,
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
