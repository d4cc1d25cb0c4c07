//! New host memory: the library's own pages, which devices import, or else the driver's.

use std::sync::Arc;

use vkferry_abi::*;

use super::{MemoryClass, Storage, StorageFactory};
use crate::error::{Error, Result, out_of_memory};
use crate::log::log;
use crate::os::mapping::{Contents, HUGE_PAGE, Mapping};
use crate::os::probe;
use crate::vulkan::{Buffer, Device, ImportNeed, Placement};

/// The host's copy of a managed allocation above the driver's limit is imported in such parts.
const MAX_HOST_PART: u64 = 1 << 30;
const FAULT_PIECE: u64 = 16 << 20;

impl StorageFactory {
    /// Host memory that kernels reach on the class's device, and on every other that imports.
    pub(super) fn host(&self, class: MemoryClass, size: u64, alignment: u64) -> Result<Storage> {
        check_host_size(&self.devices[class.device], size)?;
        self.as_one_buffer(class, size, alignment, ImportNeed::Required)
    }

    fn as_one_buffer(
        &self,
        class: MemoryClass,
        size: u64,
        alignment: u64,
        need: ImportNeed,
    ) -> Result<Storage> {
        let home = &self.devices[class.device];
        match class.importable {
            true => self.imported_pages(home, size, need),
            false => self.pinned(home, Placement::Host, size, alignment, need),
        }
    }

    pub fn bounce_buffer(&self, home: usize, size: u64) -> Result<Storage> {
        let home = &self.devices[home];
        self.pinned(home, Placement::Staging, size, 256, ImportNeed::Optional)
    }

    /// The host's copy of managed memory. It is only slower if no device reaches it, so as a
    /// `last_resort` it is plain pages.
    pub(super) fn host_copy(
        &self,
        class: MemoryClass,
        size: u64,
        alignment: u64,
        last_resort: bool,
    ) -> Result<Storage> {
        let home = &self.devices[class.device];
        // Unified devices have one copy between them only if they all reach this one.
        let need = match self
            .devices
            .iter()
            .all(|device| device.has(VKF_DEVICE_UNIFIED))
        {
            true => ImportNeed::Required,
            false => ImportNeed::Optional,
        };
        let fits = check_host_size(home, size);
        // A kernel can work in place only on memory that is one buffer.
        let whole = (fits.clone()).and_then(|()| self.as_one_buffer(class, size, alignment, need));
        let may_fit_later =
            |error: &Error| error.is_out_of_memory() && fits.is_ok() && !last_resort;
        if whole.as_ref().err().is_none_or(may_fit_later) {
            return whole;
        }
        let (mut storage, need) = (own_pages(size)?, ImportNeed::Optional);
        let step = MAX_HOST_PART.min(home.adapter.max_allocation_size) / HUGE_PAGE * HUGE_PAGE;
        // Kernels cannot use parts, so those must not take the room that replicas need.
        let is_worthwhile = (1..size).contains(&step) && !home.adapter.imports_take_device_memory();
        if is_worthwhile && fits.is_ok() && home.check_import(step, need).is_ok() {
            self.fault_in(home, &storage);
            for offset in (0..size).step_by(step as usize) {
                let mut part = Storage::on_host(storage.pointer + offset, step.min(size - offset));
                // SAFETY: `storage` owns the pages, and drops its parts before them.
                unsafe { self.import_everywhere(&mut part, 0, need) };
                storage.parts.push(Arc::new(part));
            }
        }
        Ok(storage)
    }

    /// Memory that `home` reaches. `need` is how much the other devices need to reach it too.
    fn pinned(
        &self,
        home: &Arc<Device>,
        placement: Placement,
        size: u64,
        alignment: u64,
        need: ImportNeed,
    ) -> Result<Storage> {
        let imports_too = |other: &Arc<Device>| {
            other.position != home.position && other.has(VKF_DEVICE_HOST_IMPORT)
        };
        // The library's pages are huge ones, and suit O_DIRECT and RDMA.
        let prefers_own =
            !home.adapter.traits.has_costly_imports || self.devices.iter().any(imports_too);
        if home.has(VKF_DEVICE_HOST_IMPORT) && prefers_own {
            match self.imported_pages(home, size, need) {
                Ok(storage) => return Ok(storage),
                Err(error) => log!(Debug, "host memory comes from the driver, since {error}"),
            }
        }
        match self.mapped_by_driver(home, placement, size, alignment) {
            // The driver may have the memory, and refuse it only because of an earlier import.
            Err(error) if error.is_out_of_memory() && home.adapter.traits.refusal_spreads => self
                .mapped_by_driver(home, Placement::Staging, size, alignment)
                .or(Err(error)),
            made => made,
        }
    }

    fn imported_pages(&self, home: &Arc<Device>, size: u64, need: ImportNeed) -> Result<Storage> {
        home.check_import(size, need)?;
        let mut storage = own_pages(size)?;
        self.fault_in(home, &storage);
        // SAFETY: the storage owns the pages, and drops its buffers before them.
        let buffer = unsafe { Buffer::import(home, storage.pointer, size, need) }?;
        storage.attach(buffer, 0);
        self.import_elsewhere(&mut storage, 0, need);
        Ok(storage)
    }

    /// Faults pages in on the workers, since a GPU's driver would do that on one thread when it
    /// imports them. A software driver does not need them yet.
    pub(super) fn fault_in(&self, device: &Device, storage: &Storage) {
        let (start, end) = (storage.pointer, storage.pointer + storage.size);
        if !device.adapter.is_software() {
            let _ = self.workers.for_each(
                self.workers.limit(),
                storage.size.div_ceil(FAULT_PIECE),
                move |piece| {
                    let from = start + piece * FAULT_PIECE;
                    probe::populate(&(from..end.min(from + FAULT_PIECE)), true);
                    Ok(())
                },
            );
        }
    }

    /// Imports storage into the devices that do not reach it yet; those that refuse will stage. It
    /// owns its pages, which begin `lead` bytes before it.
    pub(super) fn import_elsewhere(&self, storage: &mut Storage, lead: u64, need: ImportNeed) {
        let start = storage.pointer - lead;
        assert!(storage.mappings.iter().any(|pages| pages.start() == start));
        // SAFETY: the storage owns the pages, and drops its buffers before them.
        unsafe { self.import_everywhere(storage, lead, need) };
    }

    /// As `import_elsewhere`, for pages that the storage need not own.
    ///
    /// # Safety
    /// They stay mapped for as long as the storage exists.
    unsafe fn import_everywhere(&self, storage: &mut Storage, lead: u64, need: ImportNeed) {
        let (start, size) = (storage.pointer - lead, storage.size + lead);
        for device in &self.devices {
            if storage.view(device.position).is_none()
                // SAFETY: by this function's contract.
                && let Ok(buffer) = unsafe { Buffer::import(device, start, size, need) }
            {
                storage.attach(buffer, lead);
            }
        }
    }
}

pub(super) fn check_host_size(device: &Device, size: u64) -> Result<()> {
    match device.adapter.memory.host_size() {
        heap if size > heap => Err(out_of_memory!(
            "{} can use only {heap} bytes of host memory",
            device.adapter.name
        )),
        _ => Ok(()),
    }
}

fn own_pages(size: u64) -> Result<Storage> {
    let pages = Mapping::anywhere(size, 0, Contents::Private)?;
    let mut storage = Storage::on_host(pages.start(), size);
    storage.mappings.push(pages);
    Ok(storage)
}
