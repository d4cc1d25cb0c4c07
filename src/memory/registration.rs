//! The caller's own memory, pinned in parts where the driver allows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vkferry_abi::*;

use super::{PageCheck, Storage, StorageFactory};
use crate::error::{Error, Result, invalid, unsupported};
use crate::invariants::Rank;
use crate::os::areas::Area;
use crate::os::{self, mapping::HUGE_PAGE, probe};
use crate::sync::{Mutex, OnceCell};
use crate::vulkan::{Buffer, Device, DeviceView, ImportNeed};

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
    /// An import of all parts as one.
    whole: LateImports,
    /// Written before the streams' enqueue locks are taken, and read under one, which orders both.
    is_registered: AtomicBool,
    /// Whether a later registration has found other pages in the range.
    is_replaced: AtomicBool,
    /// The library's own memory in the range, of any context. It stays mapped even if it is freed.
    /// This is the last field, since imports must go before the pages under them.
    pub kept: Vec<Arc<Storage>>,
}

/// Pages of a registration that are imported together. Without storage, they are staged.
pub struct RegisteredPart {
    pub pages: Range<u64>,
    pub writable: bool,
    /// As in `Place`, for its first byte.
    key: u64,
    /// What a copy must check before it reads, and before it writes.
    checks: [PageCheck; 2],
    pub storage: Option<Arc<Storage>>,
    /// Empty, unless it may be staged only because imports are costly.
    late: LateImports,
}

/// For each device, an import that is made when a kernel first needs it. Empty if none may be.
#[derive(Default)]
struct LateImports(Box<[OnceCell<Buffer>]>);

impl LateImports {
    fn new(devices: usize) -> Self {
        Self(
            (0..devices)
                .map(|_| OnceCell::new(Rank::LateImport))
                .collect(),
        )
    }
}

impl RegisteredPart {
    pub(super) fn check_before(&self, write: bool) -> PageCheck {
        self.checks[usize::from(write)]
    }
}

impl Registration {
    /// Pins the `areas` of a range. It never shares an earlier registration's imports, since the
    /// caller may have mapped other pages there since.
    ///
    /// # Safety
    /// The range stays mapped for as long as work may use the registration.
    pub unsafe fn pin(
        factory: &StorageFactory,
        range: Range<u64>,
        areas: Vec<Area>,
        read_only: bool,
        need: ImportNeed,
    ) -> Result<Self> {
        let whole = LateImports::new(factory.devices.len());
        let pages = os::pages_of(&range);
        // Pinning only some parts would slow every submission down, and spare little staging.
        let afforded = |device: &Arc<Device>| {
            device
                .adapter
                .check_import_cost(pages.end - pages.start, need)
        };
        let afforded: Vec<_> = factory.devices.iter().map(afforded).collect();
        let parts = Arc::new(split(areas, part_size(factory, range.end - range.start)));
        let pinned = Arc::new(Mutex::new(Rank::JobResults, Vec::new()));
        let (devices, work, results) = (factory.devices.clone(), parts.clone(), pinned.clone());
        factory
            .workers
            .for_each(factory.workers.limit(), parts.len() as u64, move |index| {
                // SAFETY: by this function's contract.
                let result = unsafe { pin_area(&devices, &afforded, &work[index as usize], need) };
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
            is_replaced: AtomicBool::new(false),
            kept: Vec::new(),
        })
    }

    /// For memory that the library has allocated, and so has pinned already.
    pub fn of_allocation(range: Range<u64>, read_only: bool) -> Self {
        let part = RegisteredPart {
            pages: range.clone(),
            writable: true,
            key: range.start,
            checks: [PageCheck::None; 2],
            storage: None,
            late: LateImports::default(),
        };
        Self {
            range,
            read_only,
            parts: vec![part],
            refusal: None,
            whole: LateImports::default(),
            is_registered: AtomicBool::new(true),
            is_replaced: AtomicBool::new(false),
            kept: Vec::new(),
        }
    }

    /// Takes note of an earlier registration that overlaps this new one. Private pages that have
    /// taken the place of private pages look the same.
    pub(super) fn overlay(&mut self, earlier: &Self) {
        let page_at = |registration: &Self, address| {
            let part = registration.part_at(address);
            (part.key + (address - part.pages.start), part.writable)
        };
        let (first, end) = (
            self.range.start.max(earlier.range.start),
            self.range.end.min(earlier.range.end),
        );
        if [first, end - 1]
            .into_iter()
            .any(|address| page_at(self, address) != page_at(earlier, address))
        {
            earlier.is_replaced.store(true, Relaxed);
        }
        // Memory that has been freed since is found only here.
        for storage in &earlier.kept {
            if !self.kept.iter().any(|known| Arc::ptr_eq(known, storage)) {
                self.kept.push(storage.clone());
            }
        }
    }

    pub(super) fn is_registered(&self) -> bool {
        self.is_registered.load(Relaxed)
    }

    pub(super) fn mark_unregistered(&self) {
        self.is_registered.store(false, Relaxed);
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
        if self.is_replaced.load(Relaxed) {
            return Err(invalid!(
                "other pages have been mapped into the registration at {:#x}; unregister it, and register its range again",
                self.range.start
            ));
        }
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
        let can_import_late = |part: &RegisteredPart| {
            !part.late.0.is_empty() && device.adapter.traits.has_costly_imports
        };
        let first = self.part_at(range.start);
        let (late, pages) = if range.end <= first.pages.end {
            if let Some(view) = view_of(first) {
                return Ok(view.advanced(range.start - first.pages.start));
            }
            (
                can_import_late(first).then_some(&first.late),
                first.pages.clone(),
            )
        } else {
            let can_pin =
                (self.parts.iter()).all(|part| view_of(part).is_some() || can_import_late(part));
            (can_pin.then_some(&self.whole), os::pages_of(&self.range))
        };
        let imported = late
            .and_then(|late| late.0.get(device.position))
            .ok_or_else(staged)?;
        // SAFETY: only `pin` makes late imports possible. Its caller keeps the pages mapped while
        // work may use them, and a launch checks that they are still registered before it is
        // enqueued.
        let import = || unsafe {
            Buffer::import(
                device,
                pages.start,
                pages.end - pages.start,
                ImportNeed::Required,
            )
        };
        match imported.get_or_try_init(import) {
            Ok(buffer) => Ok(buffer.view().advanced(range.start - pages.start)),
            // Other drivers say that they lack memory whatever the cause.
            Err(error) if error.is_out_of_memory() && device.adapter.traits.overcommits => Err(error.about(format_args!(
                "cannot pin the registered memory at {:#x} for kernels (vkf_mem_trim may make room)",
                range.start
            ))),
            Err(error) => Err(invalid!(
                "device {} cannot reach the {} registered bytes at {:#x} as one piece: {error}",
                device.position,
                range.end - range.start,
                range.start
            )),
        }
    }
}

/// Enough parts to keep the workers busy, each within every driver's limit. A kernel that crosses
/// parts has their pages imported again, so costly imports are as few as can be.
fn part_size(factory: &StorageFactory, size: u64) -> u64 {
    let limits = factory.devices.iter().flat_map(|device| {
        [
            device.adapter.max_allocation_size,
            device.adapter.traits.max_import_size,
        ]
    });
    let is_costly = |device: &Arc<Device>| device.adapter.traits.has_costly_imports;
    let share = match factory.devices.iter().any(is_costly) {
        true => size + 2 * os::page_size(),
        false => size
            .div_ceil(factory.workers.limit())
            .clamp(MIN_PART, MAX_PART),
    };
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

/// Pins an area for every device that takes it, and tells why one did not. `afforded` tells of each
/// device whether the whole registration is within its bound on imports.
///
/// # Safety
/// As for `Buffer::import`.
unsafe fn pin_area(
    devices: &[Arc<Device>],
    afforded: &[Result<()>],
    area: &Area,
    need: ImportNeed,
) -> (RegisteredPart, Option<Error>) {
    let (start, size) = (area.range.start, area.range.end - area.range.start);
    let mut storage = Storage::on_host(start, size);
    if let Some(file) = &area.shared {
        // Every mapping of the file gets the same keys. The top bit keeps them apart from pointers.
        storage.key = (1 << 63) + (file.identity >> 46 << 44) + file.offset % (1 << 44);
    }
    // Drivers refuse these, and a refusal can harm later requests, so they are not asked.
    let unfit = area.why_unfit();
    // Shared pages have been checked, which faults them in.
    let (mut refusal, mut is_faulted_in, mut late) =
        (None, area.shared.is_some(), LateImports::default());
    for (device, afforded) in devices.iter().zip(afforded) {
        let traits = &device.adapter.traits;
        let imported = match unfit {
            Some(reason) => Err(unsupported!("{reason}")),
            None if !device.has(VKF_DEVICE_HOST_IMPORT) => {
                Err(unsupported!("host import is absent or disabled"))
            }
            None if area.shared.is_some() && !traits.imports_shared_memory => Err(unsupported!(
                "{} cannot pin shared memory",
                device.adapter.name
            )),
            None if !device.has_room_to_import() => {
                Err(unsupported!("the driver allows too few allocations"))
            }
            None => afforded
                .clone()
                .and_then(|()| {
                    if !device.adapter.is_software() && !std::mem::replace(&mut is_faulted_in, true)
                    {
                        probe::populate(&area.range, true);
                    }
                    // SAFETY: by this function's contract.
                    unsafe { Buffer::import(device, start, size, need) }
                })
                .inspect_err(|_| {
                    if traits.has_costly_imports {
                        late = LateImports::new(devices.len());
                    }
                }),
        };
        match imported {
            Ok(buffer) => storage.attach(buffer, 0),
            Err(error) => refusal = Some(error),
        }
    }
    // A file on disk gets its blocks when they are written. Others got their pages just now.
    let checks = match area.has_file && refusal.is_some() {
        false => [PageCheck::None; 2],
        true if unfit.is_some() => [PageCheck::Last, PageCheck::All],
        true => [PageCheck::Last; 2],
    };
    let part = RegisteredPart {
        pages: area.range.clone(),
        writable: area.writable,
        key: storage.key,
        checks,
        storage: storage.first_buffer().is_some().then(|| Arc::new(storage)),
        late,
    };
    (part, refusal)
}
