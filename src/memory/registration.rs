//! The caller's own memory, pinned in parts where the driver allows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vkferry_abi::*;

use super::{Storage, StorageFactory};
use crate::error::{Error, Result, invalid, unsupported};
use crate::invariants::Rank;
use crate::os::areas::{self, Area};
use crate::os::{self, mapping::HUGE_PAGE};
use crate::sync::{Mutex, OnceCell};
use crate::vulkan::{Buffer, Device, DeviceView};

const MIN_PART: u64 = 64 << 20;
const MAX_PART: u64 = 1 << 30;

/// One `vkf_host_register` call's range, and the imports that pin it.
pub struct Registration {
    pub range: Range<u64>,
    pub read_only: bool,
    /// Whole pages, in order and without gaps.
    parts: Vec<RegisteredPart>,
    /// Why a part is staged for some device, if one is.
    pub refusal: Option<Error>,
    /// For each device, an import of all parts as one, made when a kernel first needs it.
    whole: Vec<OnceCell<Result<Buffer>>>,
    /// Written before the streams' enqueue locks are taken, and read under one, which orders both.
    is_registered: AtomicBool,
}

/// Pages of a registration that are imported together. Without storage, they are staged.
#[derive(Clone)]
pub struct RegisteredPart {
    pub pages: Range<u64>,
    pub writable: bool,
    pub storage: Option<Arc<Storage>>,
}

impl Registration {
    /// `neighbour` is a live registration of the same pages, whose imports serve again.
    ///
    /// # Safety
    /// The range stays mapped for as long as work may use the registration.
    pub unsafe fn pin(
        factory: &StorageFactory,
        range: Range<u64>,
        read_only: bool,
        neighbour: Option<&Self>,
    ) -> Result<Self> {
        let areas = areas::areas(&range)?;
        let whole = factory
            .devices
            .iter()
            .map(|_| OnceCell::new(Rank::WholeImport))
            .collect();
        if let Some(neighbour) = neighbour.filter(|_| areas.iter().all(|area| area.writable)) {
            return Ok(Self {
                range,
                read_only,
                parts: neighbour.parts.clone(),
                refusal: None,
                whole,
                is_registered: AtomicBool::new(true),
            });
        }
        let parts = Arc::new(split(areas, part_size(factory, range.end - range.start)));
        let pinned = Arc::new(Mutex::new(Rank::JobResults, Vec::new()));
        let (devices, work, results) = (factory.devices.clone(), parts.clone(), pinned.clone());
        factory
            .workers
            .for_each(factory.workers.limit(), parts.len() as u64, move |index| {
                // SAFETY: by this function's contract.
                let result = unsafe { pin_area(&devices, &work[index as usize]) };
                results.lock().push(result);
                Ok(())
            })?;
        let mut pinned = std::mem::take(&mut *pinned.lock());
        pinned.sort_by_key(|(part, _)| part.pages.start);
        Ok(Self {
            range,
            read_only,
            refusal: pinned.iter().find_map(|(_, refusal)| refusal.clone()),
            parts: pinned.into_iter().map(|(part, _)| part).collect(),
            whole,
            is_registered: AtomicBool::new(true),
        })
    }

    /// For memory that the library has allocated, and so has pinned already.
    pub fn of_allocation(range: Range<u64>, read_only: bool) -> Self {
        let part = RegisteredPart {
            pages: range.clone(),
            writable: true,
            storage: None,
        };
        Self {
            range,
            read_only,
            parts: vec![part],
            refusal: None,
            whole: Vec::new(),
            is_registered: AtomicBool::new(true),
        }
    }

    pub(super) fn is_registered(&self) -> bool {
        self.is_registered.load(Relaxed)
    }

    pub(super) fn mark_unregistered(&self) {
        self.is_registered.store(false, Relaxed);
    }

    pub(super) fn pins_exactly(&self, pages: &Range<u64>) -> bool {
        os::pages_of(&self.range) == *pages
            && self.refusal.is_none()
            && self.parts.iter().all(|part| part.storage.is_some())
    }

    pub(super) fn part_at(&self, address: u64) -> &RegisteredPart {
        &self.parts[self.parts.partition_point(|part| part.pages.end <= address)]
    }

    /// The keys, as in `Place`, that pending work may have for its bytes. They are in no order.
    pub fn keys(&self) -> Vec<Range<u64>> {
        self.keys_of(self.range.clone()).collect()
    }

    /// As `keys`, for some of its bytes.
    pub(super) fn keys_of(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = range;
        let aliases = self.parts.iter().filter_map(move |part| {
            let storage = part
                .storage
                .as_ref()
                .filter(|storage| storage.key != storage.pointer)?;
            let key = |address: u64| storage.key + (address - storage.pointer);
            let (start, end) = (start.max(part.pages.start), end.min(part.pages.end));
            (start < end).then(|| key(start)..key(end))
        });
        aliases.chain([range])
    }

    /// How a device reaches some of the range as one piece.
    pub fn view(&self, device: &Arc<Device>, range: &Range<u64>) -> Result<DeviceView> {
        let staged = || {
            let cause = self
                .refusal
                .as_ref()
                .map_or("it was not pinned", Error::message);
            invalid!(
                "the registered memory at {:#x} is staged ({cause}), so kernels cannot reach it",
                range.start
            )
        };
        let view_of = |part: &RegisteredPart| part.storage.as_ref()?.view(device.position);
        let first = self.part_at(range.start);
        if range.end <= first.pages.end {
            return Ok(view_of(first)
                .ok_or_else(staged)?
                .advanced(range.start - first.pages.start));
        }
        if !self.parts.iter().all(|part| view_of(part).is_some()) {
            return Err(staged());
        }
        let pages = os::pages_of(&self.range);
        // SAFETY: only `pin` makes parts with views. Its caller keeps the pages mapped while work
        // may use them, and a launch checks that they are still registered before it is enqueued.
        let import = || unsafe { Buffer::import(device, pages.start, pages.end - pages.start) };
        match self.whole[device.position].get_or_init(import) {
            Ok(buffer) => Ok(buffer.view().advanced(range.start - pages.start)),
            Err(error) => Err(invalid!(
                "device {} cannot reach the {} registered bytes at {:#x} as one piece: {error}",
                device.position,
                range.end - range.start,
                range.start
            )),
        }
    }
}

/// Enough parts to keep the workers busy, each within every driver's limit.
fn part_size(factory: &StorageFactory, size: u64) -> u64 {
    let limits = factory
        .devices
        .iter()
        .map(|device| device.adapter.max_allocation_size);
    let share = size
        .div_ceil(factory.workers.limit())
        .clamp(MIN_PART, MAX_PART);
    (limits.fold(share.next_multiple_of(HUGE_PAGE), u64::min) / os::page_size()).max(1)
        * os::page_size()
}

fn split(areas: Vec<Area>, part_size: u64) -> Vec<Area> {
    let parts_of = |area: Area| {
        area.range
            .clone()
            .step_by(part_size as usize)
            .map(move |start| {
                let mut part = area.clone();
                part.range = start..area.range.end.min(start + part_size);
                if let Some(file) = &mut part.shared {
                    file.offset = file.offset.wrapping_add(start - area.range.start);
                }
                part
            })
    };
    areas.into_iter().flat_map(parts_of).collect()
}

/// Pins an area for every device that takes it, and tells why one did not.
///
/// # Safety
/// As for `Buffer::import`.
unsafe fn pin_area(devices: &[Arc<Device>], area: &Area) -> (RegisteredPart, Option<Error>) {
    let (start, size) = (area.range.start, area.range.end - area.range.start);
    let mut storage = Storage::on_host(start, size);
    if let Some(file) = &area.shared {
        // Every mapping of the file gets the same keys. The top bit keeps them apart from pointers.
        storage.key = (1 << 63) + (file.identity >> 46 << 44) + file.offset % (1 << 44);
    }
    // Drivers refuse these, and a refusal can harm later requests, so they are not asked.
    let unfit = match &area.shared {
        _ if !area.writable => Some("it is mapped read-only"),
        Some(file) if !file.is_in_memory() => Some("it is a shared mapping of a file on disk"),
        _ => None,
    };
    let (mut refusal, mut is_faulted_in) = (None, false);
    for device in devices {
        let imported = match unfit {
            Some(reason) => Err(unsupported!("{reason}")),
            None if !device.has(VKF_DEVICE_HOST_IMPORT) => {
                Err(unsupported!("host import is absent or disabled"))
            }
            None if !device.has_room_to_import() => {
                Err(unsupported!("the driver allows too few allocations"))
            }
            None => {
                if !device.adapter.is_software() && !std::mem::replace(&mut is_faulted_in, true) {
                    // A read maps shared memory writable too, and takes fewer faults.
                    areas::populate(&area.range, area.shared.is_none());
                }
                // SAFETY: by this function's contract.
                unsafe { Buffer::import(device, start, size) }
            }
        };
        match imported {
            Ok(buffer) => storage.attach(buffer, 0),
            Err(error) => refusal = Some(error),
        }
    }
    let part = RegisteredPart {
        pages: area.range.clone(),
        writable: area.writable,
        storage: storage.first_buffer().is_some().then(|| Arc::new(storage)),
    };
    (part, refusal)
}
