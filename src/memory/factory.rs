//! New storage of each kind, from the driver and the system.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use vkferry_abi::*;

use super::budget::Budget;
use super::{MemoryClass, MemoryKind, Storage};
use crate::error::{Result, out_of_memory, unsupported};
use crate::log::log;
use crate::os::mapping::{Contents, HUGE_PAGE, Mapping, SharedMemory};
use crate::os::{self, areas};
use crate::vulkan::{Buffer, Device, Placement};
use crate::workers::Workers;

const ADDRESS_ATTEMPTS: u32 = 24;
/// The largest buffer that is kept only to make the driver offer other addresses.
const MAX_OBSTACLE: u64 = 1 << 30;
/// The host's copy of a managed allocation above the driver's limit is imported in such parts.
const MAX_HOST_PART: u64 = 1 << 30;
const FAULT_PIECE: u64 = 16 << 20;
/// Tells the keys of a same-address replica from those of the host memory at its addresses.
const REPLICA_KEY: u64 = 1 << 62;

/// Gets new storage for a context's devices, within their budgets.
pub struct StorageFactory {
    pub devices: Vec<Arc<Device>>,
    pub budgets: Vec<Arc<Budget>>,
    pub workers: Workers,
    /// The lowest alignment that a driver's address has had. Requests above it are padded.
    natural_alignment: AtomicU64,
}

impl StorageFactory {
    pub fn new(devices: Vec<Arc<Device>>, limit: Option<u64>, workers: Workers) -> Self {
        let budget = |device: &Arc<Device>| {
            let size = device.adapter.memory.device_size();
            Budget::new(device.position, limit.map_or(size, |limit| limit.min(size)))
        };
        Self {
            budgets: devices.iter().map(budget).collect(),
            devices,
            workers,
            natural_alignment: AtomicU64::new(HUGE_PAGE),
        }
    }

    /// The most bytes that can be contiguous on a device.
    pub fn max_contiguous(&self, device: usize) -> u64 {
        let (has_sparse, adapter) = (
            self.devices[device].has(VKF_DEVICE_SPARSE),
            self.devices[device].adapter,
        );
        let joined = if has_sparse {
            adapter.sparse_address_space
        } else {
            0
        };
        adapter
            .max_allocation_size
            .max(joined)
            .min(adapter.max_buffer_size)
    }

    pub fn has_software_device(&self) -> bool {
        self.devices
            .iter()
            .any(|device| device.adapter.is_software())
    }

    /// Storage for a pool. Managed memory with the same address on both sides may come with its
    /// replica, as in `Chunk`. Device memory that `is_transient`, as large stream-ordered blocks
    /// and windows are, is left unmapped, which makes it three times as quick to get.
    pub fn make(
        &self,
        class: MemoryClass,
        size: u64,
        alignment: u64,
        is_transient: bool,
    ) -> Result<(Storage, Option<Storage>)> {
        let device = &self.devices[class.device];
        // A software device's addresses are the host's own, so nothing else can be mapped at them.
        let is_apart = !device.has(VKF_DEVICE_UNIFIED) && !device.adapter.is_software();
        let storage = match class.kind {
            MemoryKind::Device => self.on_device(class, size, alignment, is_transient),
            MemoryKind::Managed if class.same_address && is_apart => {
                return self
                    .with_replica(class.device, size, alignment)
                    .map(|(host, replica)| (host, Some(replica)));
            }
            _ if class.same_address => self.host_at_device_address(device, size, alignment),
            MemoryKind::Host => self.host(class.device, size, alignment),
            MemoryKind::Upload => self
                .upload(device, size, alignment)
                .or_else(|_| self.host(class.device, size, alignment)),
            MemoryKind::Managed => self.host_copy(device, size, alignment),
        };
        Ok((storage?, None))
    }

    /// Host memory that `home` reaches, and every other device that can import it.
    pub fn host(&self, home: usize, size: u64, alignment: u64) -> Result<Storage> {
        let device = &self.devices[home];
        check_host_size(device, size)?;
        if device.has(VKF_DEVICE_HOST_IMPORT) {
            match self.imported_pages(device, size) {
                Ok(storage) => return Ok(storage),
                Err(error) => log!(Debug, "host memory comes from the driver, since {error}"),
            }
        }
        self.mapped_by_driver(device, Placement::Host, size, alignment)
    }

    /// The host's copy of managed memory. It is only slower if no device reaches it.
    fn host_copy(&self, home: &Arc<Device>, size: u64, alignment: u64) -> Result<Storage> {
        // A kernel can work in place only on memory that is one buffer.
        if let Ok(storage) = self.host(home.position, size, alignment) {
            return Ok(storage);
        }
        let mut storage = own_pages(size)?;
        let step = MAX_HOST_PART.min(home.adapter.max_allocation_size) / HUGE_PAGE * HUGE_PAGE;
        let can_pin = home.has(VKF_DEVICE_HOST_IMPORT) && check_host_size(home, size).is_ok();
        if can_pin && (1..size).contains(&step) {
            self.fault_in(home, &storage);
            for offset in (0..size).step_by(step as usize) {
                let mut part = Storage::on_host(storage.pointer + offset, step.min(size - offset));
                // SAFETY: `storage` owns the pages, and drops its parts before them.
                unsafe { self.import_everywhere(&mut part, 0) };
                storage.parts.push(Arc::new(part));
            }
        }
        Ok(storage)
    }

    fn imported_pages(&self, home: &Arc<Device>, size: u64) -> Result<Storage> {
        let mut storage = own_pages(size)?;
        self.fault_in(home, &storage);
        // SAFETY: the storage owns the pages, and drops its buffers before them.
        let buffer = unsafe { Buffer::import(home, storage.pointer, size) }?;
        storage.attach(buffer, 0);
        self.import_elsewhere(&mut storage, 0);
        Ok(storage)
    }

    /// Faults pages in on the workers, since a GPU's driver would do that on one thread when it
    /// imports them. A software driver does not need them yet.
    fn fault_in(&self, device: &Device, storage: &Storage) {
        let (start, end) = (storage.pointer, storage.pointer + storage.size);
        if !device.adapter.is_software() {
            let _ = self.workers.for_each(
                self.workers.limit(),
                storage.size.div_ceil(FAULT_PIECE),
                move |piece| {
                    let from = start + piece * FAULT_PIECE;
                    areas::populate(&(from..end.min(from + FAULT_PIECE)), true);
                    Ok(())
                },
            );
        }
    }

    /// Imports storage into the devices that do not reach it yet; those that refuse will stage. It
    /// owns its pages, which begin `lead` bytes before it.
    fn import_elsewhere(&self, storage: &mut Storage, lead: u64) {
        let start = storage.pointer - lead;
        assert!(storage.mappings.iter().any(|pages| pages.start() == start));
        // SAFETY: the storage owns the pages, and drops its buffers before them.
        unsafe { self.import_everywhere(storage, lead) };
    }

    /// As `import_elsewhere`, for pages that the storage need not own.
    ///
    /// # Safety
    /// They stay mapped for as long as work may use it.
    unsafe fn import_everywhere(&self, storage: &mut Storage, lead: u64) {
        let (start, size) = (storage.pointer - lead, storage.size + lead);
        for device in &self.devices {
            if device.has(VKF_DEVICE_HOST_IMPORT)
                && storage.view(device.position).is_none()
                // SAFETY: by this function's contract.
                && let Ok(buffer) = unsafe { Buffer::import(device, start, size) }
            {
                storage.attach(buffer, lead);
            }
        }
    }

    fn mapped_by_driver(
        &self,
        device: &Arc<Device>,
        placement: Placement,
        size: u64,
        alignment: u64,
    ) -> Result<Storage> {
        let cpu = |buffer: &Buffer| buffer.mapped().unwrap_or(0);
        let (buffer, lead) = self.aligned(size, alignment, cpu, |size| {
            Buffer::allocate(device, placement, size)
        })?;
        let mut storage = Storage::on_host(cpu(&buffer) + lead, size);
        storage.attach(buffer, lead);
        Ok(storage)
    }

    fn upload(&self, device: &Arc<Device>, size: u64, alignment: u64) -> Result<Storage> {
        if device.has(VKF_DEVICE_UNIFIED) || device.disabled & VKF_DEVICE_MAPPED != 0 {
            return Err(unsupported!("upload memory is host memory here"));
        }
        let charge = self.budgets[device.position].charge(size)?;
        let mut storage = self.mapped_by_driver(device, Placement::Upload, size, alignment)?;
        (storage.owner, storage.charge) = (Some(device.position as u8), Some(charge));
        Ok(storage)
    }

    fn on_device(
        &self,
        class: MemoryClass,
        size: u64,
        alignment: u64,
        is_transient: bool,
    ) -> Result<Storage> {
        let device = &self.devices[class.device];
        let charge = self.budgets[class.device].charge(size)?;
        // Mapped memory tends to get low device addresses, which the host has often taken.
        let wants_mapping = device.has(VKF_DEVICE_MAPPED) && !class.same_address && !is_transient;
        let placement = if wants_mapping || device.has(VKF_DEVICE_UNIFIED) {
            Placement::Device
        } else {
            Placement::DeviceOnly
        };
        let make = || self.device_buffer(class, placement, size, alignment);
        let (buffer, lead, reservation) = if !class.same_address {
            let (buffer, lead) = make()?;
            // The pointer gets the device address's offset into a huge page, so that both are
            // equally aligned.
            let reservation = Mapping::anywhere(
                size,
                (buffer.view().address + lead) % HUGE_PAGE,
                Contents::Nothing,
            )?;
            (buffer, lead, Some(reservation))
        } else if device.adapter.is_software() {
            make().map(|(buffer, lead)| (buffer, lead, None))?
        } else {
            let map_at = |address| Mapping::at(address, size, Contents::Nothing);
            let (buffer, lead, reservation) =
                at_free_address(device, Placement::DeviceOnly, size, make, map_at)?;
            (buffer, lead, Some(reservation))
        };
        let pointer = reservation
            .as_ref()
            .map_or(buffer.view().address + lead, Mapping::start);
        let mut storage = device_storage(device, pointer, size, buffer, lead);
        storage.mappings.extend(reservation);
        storage.charge = Some(charge);
        Ok(storage)
    }

    fn device_buffer(
        &self,
        class: MemoryClass,
        placement: Placement,
        size: u64,
        alignment: u64,
    ) -> Result<(Buffer, u64)> {
        let device = &self.devices[class.device];
        if class.exportable && !device.has(VKF_DEVICE_EXPORT) {
            return Err(unsupported!("{} cannot export memory", device.adapter.name));
        }
        let make = |size| match size > device.adapter.max_allocation_size {
            _ if class.exportable => Buffer::exportable(device, size),
            true if device.has(VKF_DEVICE_SPARSE) => Buffer::sparse(device, size),
            _ => Buffer::allocate(device, placement, size),
        };
        let is_sparse = size > device.adapter.max_allocation_size;
        let alignment = if is_sparse { HUGE_PAGE } else { alignment };
        self.aligned(size, alignment, |buffer| buffer.view().address, make)
    }

    /// A buffer, and how far into it `size` bytes with an aligned `address` begin.
    fn aligned(
        &self,
        size: u64,
        alignment: u64,
        address: impl Fn(&Buffer) -> u64,
        make: impl Fn(u64) -> Result<Buffer>,
    ) -> Result<(Buffer, u64)> {
        if alignment <= self.natural_alignment.load(Relaxed) {
            let buffer = make(size)?;
            match address(&buffer) {
                address if address.is_multiple_of(alignment) => return Ok((buffer, 0)),
                address => self
                    .natural_alignment
                    .fetch_min(1 << address.trailing_zeros(), Relaxed),
            };
        }
        let buffer = make(size + alignment)?;
        let lead = address(&buffer).wrapping_neg() % alignment;
        Ok((buffer, lead))
    }

    /// The host's copy of same-address managed memory, and its replica.
    fn with_replica(&self, home: usize, size: u64, alignment: u64) -> Result<(Storage, Storage)> {
        let device = &self.devices[home];
        let charge = self.budgets[home].charge(size)?;
        let (class, alignment) = (
            MemoryClass::plain(home, MemoryKind::Device),
            alignment.max(os::page_size()),
        );
        let make = || self.device_buffer(class, Placement::DeviceOnly, size, alignment);
        let map_at = |address| Mapping::at(address, size, Contents::Private);
        let (buffer, lead, pages) =
            at_free_address(device, Placement::DeviceOnly, size, make, map_at)?;

        let mut replica = device_storage(device, pages.start(), size, buffer, lead);
        (replica.key, replica.charge) = (replica.key | REPLICA_KEY, Some(charge));
        let mut host = Storage::on_host(pages.start(), size);
        host.mappings.push(pages);
        self.fault_in(device, &host);
        self.import_elsewhere(&mut host, 0);
        Ok((host, replica))
    }

    fn host_at_device_address(
        &self,
        device: &Arc<Device>,
        size: u64,
        alignment: u64,
    ) -> Result<Storage> {
        if device.has(VKF_DEVICE_HOST_IMPORT) && !device.adapter.is_software() {
            check_host_size(device, size)?;
            match self.aliased_pages(device, size, alignment) {
                Ok(storage) => return Ok(storage),
                Err(error) => log!(
                    Debug,
                    "cannot map host memory at its device address: {error}"
                ),
            }
        }
        let storage = self.host(device.position, size, alignment)?;
        match storage
            .view(device.position)
            .is_some_and(|view| view.address == storage.pointer)
        {
            true => Ok(storage),
            false => Err(unsupported!(
                "{} cannot give host memory the same address on both sides: that needs host import of shared pages",
                device.adapter.name
            )),
        }
    }

    /// Imports shared pages, then maps them a second time at the address that the device gave them.
    fn aliased_pages(&self, device: &Arc<Device>, size: u64, alignment: u64) -> Result<Storage> {
        let padded = size + alignment.next_multiple_of(os::page_size());
        let memory = SharedMemory::new(padded)?;
        let original = Mapping::anywhere(padded, 0, Contents::Shared(&memory))?;
        self.fault_in(device, &Storage::on_host(original.start(), padded));
        let make = || {
            // SAFETY: `original` outlives each import, here and then as a field of the storage.
            let buffer = unsafe { Buffer::import(device, original.start(), padded) }?;
            Ok((buffer, 0))
        };
        let map_at = |address: u64| {
            Mapping::at(address, padded, Contents::Shared(&memory))
                .filter(|_| address.is_multiple_of(os::page_size()))
        };
        let (buffer, _, alias) = at_free_address(device, Placement::Host, padded, make, map_at)?;
        let lead = alias.start().wrapping_neg() % alignment;
        let mut storage = Storage::on_host(alias.start() + lead, size);
        storage.mappings.extend([original, alias]);
        storage.attach(buffer, lead);
        self.import_elsewhere(&mut storage, lead);
        Ok(storage)
    }
}

fn check_host_size(device: &Device, size: u64) -> Result<()> {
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

fn device_storage(device: &Device, pointer: u64, size: u64, buffer: Buffer, lead: u64) -> Storage {
    let cpu = buffer
        .mapped()
        .filter(|_| device.has(VKF_DEVICE_UNIFIED | VKF_DEVICE_MAPPED));
    let mut storage = Storage::on_host(pointer, size);
    storage.cpu = cpu.map_or(0, |cpu| cpu + lead);
    if cpu.is_none() || !device.has(VKF_DEVICE_UNIFIED) {
        storage.owner = Some(device.position as u8);
    }
    storage.attach(buffer, lead);
    storage
}

/// Makes buffers until `map_at` can map one's device address in this process.
fn at_free_address(
    device: &Arc<Device>,
    placement: Placement,
    size: u64,
    make: impl Fn() -> Result<(Buffer, u64)>,
    map_at: impl Fn(u64) -> Option<Mapping>,
) -> Result<(Buffer, u64, Mapping)> {
    // These keep the driver from offering the same addresses again.
    let mut obstacles = Vec::new();
    for attempt in 0..ADDRESS_ATTEMPTS {
        let (buffer, lead) = match make() {
            Err(error) if error.is_out_of_memory() && attempt > 0 => break,
            made => made?,
        };
        let address = buffer.view().address + lead;
        if areas::user_range(address, size).is_err() {
            return Err(unsupported!(
                "{} has device addresses, such as {address:#x}, that no process can map",
                device.adapter.name
            ));
        }
        if let Some(mapping) = map_at(address) {
            return Ok((buffer, lead, mapping));
        }
        obstacles.extend(Some(buffer).filter(|_| size <= MAX_OBSTACLE));
        obstacles.extend(Buffer::allocate(
            device,
            placement,
            (HUGE_PAGE << attempt).min(MAX_OBSTACLE),
        ));
    }
    Err(unsupported!(
        "none of the addresses that {} offered for {size} bytes is free in this process",
        device.adapter.name
    ))
}
