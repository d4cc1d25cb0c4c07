//! Buffers, each with its own memory: allocated, imported, exportable or sparse.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType, Handle};

use super::{Device, Placement};
use crate::error::{Result, failure, out_of_memory, unsupported};
use crate::log::log;
use crate::os::mapping::{Contents, HUGE_PAGE, Mapping};

pub(super) const USAGE: vk::BufferUsageFlags = vk::BufferUsageFlags::from_raw(
    vk::BufferUsageFlags::STORAGE_BUFFER.as_raw()
        | vk::BufferUsageFlags::UNIFORM_BUFFER.as_raw()
        | vk::BufferUsageFlags::INDIRECT_BUFFER.as_raw()
        | vk::BufferUsageFlags::TRANSFER_SRC.as_raw()
        | vk::BufferUsageFlags::TRANSFER_DST.as_raw()
        | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS.as_raw(),
);
const SPARSE_BLOCK: u64 = 2 << 30;

/// How one device reaches a byte.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeviceView {
    /// The `VkBuffer`.
    pub buffer: u64,
    pub offset: u64,
    /// Its device address, for shaders.
    pub address: u64,
}

impl DeviceView {
    #[inline]
    pub fn advanced(self, bytes: u64) -> Self {
        Self {
            buffer: self.buffer,
            offset: self.offset + bytes,
            address: self.address + bytes,
        }
    }
}

/// A `VkBuffer` and all the memory that is bound to it.
pub struct Buffer {
    device: Arc<Device>,
    raw: vk::Buffer,
    /// Each with its size.
    memory: Vec<(vk::DeviceMemory, u64)>,
    address: u64,
    mapped: Option<u64>,
}

impl Buffer {
    pub fn allocate(device: &Arc<Device>, placement: Placement, size: u64) -> Result<Self> {
        check_size(device, size, placement == Placement::Host)?;
        let (mut buffer, needs) = Self::unbound(
            device,
            size,
            vk::BufferCreateFlags::empty(),
            HandleType::empty(),
        )?;
        let memory = first_granted(device, placement, &needs, |kind| {
            let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(buffer.raw);
            let info = vk::MemoryAllocateInfo::default().push_next(&mut dedicated);
            let memory = allocate_memory(device, info, kind, needs.size)?;
            if device.adapter.memory.is_mappable(kind) {
                buffer.mapped = Some(map_or_free(device, memory)?);
            }
            Ok(memory)
        })?;
        buffer.memory.push((memory, needs.size));
        buffer.bind(memory)
    }

    pub fn exportable(device: &Arc<Device>, size: u64) -> Result<Self> {
        check_size(device, size, false)?;
        let (mut buffer, needs) = Self::unbound(
            device,
            size,
            vk::BufferCreateFlags::empty(),
            HandleType::OPAQUE_FD,
        )?;
        let memory = first_granted(device, Placement::DeviceOnly, &needs, |kind| {
            let mut export =
                vk::ExportMemoryAllocateInfo::default().handle_types(HandleType::OPAQUE_FD);
            let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(buffer.raw);
            let info = vk::MemoryAllocateInfo::default()
                .push_next(&mut export)
                .push_next(&mut dedicated);
            allocate_memory(device, info, kind, needs.size)
        })?;
        buffer.memory.push((memory, needs.size));
        buffer.bind(memory)
    }

    /// One range of addresses over several allocations.
    pub fn sparse(device: &Arc<Device>, size: u64) -> Result<Self> {
        if size
            > device
                .adapter
                .max_buffer_size
                .min(device.adapter.sparse_address_space)
        {
            return Err(too_large(device, size));
        }
        let (mut buffer, needs) = Self::unbound(
            device,
            size,
            vk::BufferCreateFlags::SPARSE_BINDING,
            HandleType::empty(),
        )?;
        buffer.address = buffer.query_address();
        // Blocks that start on huge page boundaries can be mapped with huge pages.
        let lead = buffer.address.wrapping_neg() % HUGE_PAGE / needs.alignment * needs.alignment;
        let block =
            (SPARSE_BLOCK.min(device.adapter.max_allocation_size) / HUGE_PAGE).max(1) * HUGE_PAGE;
        let (mut binds, mut offset) = (Vec::new(), 0);
        while offset < needs.size {
            let size = if offset < lead { lead } else { block }.min(needs.size - offset);
            let memory = first_granted(device, Placement::DeviceOnly, &needs.size(size), |kind| {
                allocate_memory(device, vk::MemoryAllocateInfo::default(), kind, size)
            })?;
            buffer.memory.push((memory, size));
            binds.push(
                vk::SparseMemoryBind::default()
                    .resource_offset(offset)
                    .size(size)
                    .memory(memory),
            );
            offset += size;
        }
        device.bind_sparse(buffer.raw, &binds)?;
        Ok(buffer)
    }

    /// Pins whole pages.
    ///
    /// # Safety
    /// They are mapped, and stay so for as long as work may use the buffer.
    pub unsafe fn import(device: &Arc<Device>, start: u64, size: u64) -> Result<Self> {
        let alignment = device.adapter.import_alignment;
        if !(start | size).is_multiple_of(alignment) {
            return Err(unsupported!(
                "the driver imports only multiples of {alignment} bytes"
            ));
        }
        check_size(device, size, true)?;
        // SAFETY: by this function's contract, and the range is aligned.
        unsafe { Self::try_import(device, start, size) }
            .inspect_err(|_| recover_from_refusal(device))
    }

    /// # Safety
    /// As for `import`, and the range has the driver's alignment.
    unsafe fn try_import(device: &Arc<Device>, start: u64, size: u64) -> Result<Self> {
        const HOST: HandleType = HandleType::HOST_ALLOCATION_EXT;
        let mut allowed = vk::MemoryHostPointerPropertiesEXT::default();
        let query = device
            .host_import
            .fp()
            .get_memory_host_pointer_properties_ext;
        // SAFETY: the device has the extension, and the pointer is aligned and mapped.
        let answer = unsafe {
            query(
                device.raw.handle(),
                HOST,
                start as *const c_void,
                &mut allowed,
            )
        };
        device.check("vkGetMemoryHostPointerPropertiesEXT", answer.result())?;

        let (mut buffer, needs) =
            Self::unbound(device, size, vk::BufferCreateFlags::empty(), HOST)?;
        let allowed = allowed.memory_type_bits & needs.memory_type_bits;
        let kinds = device
            .adapter
            .memory
            .candidates(Placement::Host, allowed, size);
        let Some(&kind) = kinds.first().filter(|_| needs.size <= size) else {
            return Err(unsupported!(
                "no coherent memory type can import these {size} bytes"
            ));
        };
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default()
            .handle_type(HOST)
            .host_pointer(start as *mut c_void);
        let memory = allocate_memory(
            device,
            vk::MemoryAllocateInfo::default().push_next(&mut import),
            kind,
            size,
        )?;
        count_allocation(device, size);
        buffer.memory.push((memory, size));
        buffer.mapped = Some(start);
        buffer.bind(memory)
    }

    fn unbound(
        device: &Arc<Device>,
        size: u64,
        flags: vk::BufferCreateFlags,
        handles: HandleType,
    ) -> Result<(Self, vk::MemoryRequirements)> {
        let families = device.families();
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(handles);
        let mut info = vk::BufferCreateInfo::default()
            .size(size)
            .usage(USAGE)
            .flags(flags);
        if families.len() > 1 {
            info = info
                .sharing_mode(vk::SharingMode::CONCURRENT)
                .queue_family_indices(&families);
        }
        if !handles.is_empty() {
            info = info.push_next(&mut external);
        }
        // SAFETY: `info` is complete, and its size is within the device's limits.
        let raw = device.check("vkCreateBuffer", unsafe {
            device.raw.create_buffer(&info, None)
        })?;
        let buffer = Self {
            device: device.clone(),
            raw,
            memory: Vec::new(),
            address: 0,
            mapped: None,
        };
        // SAFETY: the buffer was just made.
        Ok((buffer, unsafe {
            device.raw.get_buffer_memory_requirements(raw)
        }))
    }

    fn bind(mut self, memory: vk::DeviceMemory) -> Result<Self> {
        // SAFETY: the memory was allocated for this buffer's requirements.
        let bound = unsafe { self.device.raw.bind_buffer_memory(self.raw, memory, 0) };
        self.device.check("vkBindBufferMemory", bound)?;
        self.address = self.query_address();
        Ok(self)
    }

    fn query_address(&self) -> u64 {
        let info = vk::BufferDeviceAddressInfo::default().buffer(self.raw);
        // SAFETY: the buffer has the usage, and is bound or sparse.
        unsafe { self.device.raw.get_buffer_device_address(&info) }
    }

    pub fn device(&self) -> usize {
        self.device.position
    }

    pub fn view(&self) -> DeviceView {
        DeviceView {
            buffer: self.raw.as_raw(),
            offset: 0,
            address: self.address,
        }
    }

    /// Where the CPU reaches the first byte, coherently.
    pub fn mapped(&self) -> Option<u64> {
        self.mapped
    }

    /// A new descriptor for an `exportable` buffer's memory, and that memory's size.
    pub fn export(&self) -> Result<(i32, u64)> {
        let [(memory, size)] = self.memory[..] else {
            return Err(failure!(VKF_ERROR_INTERNAL, "the buffer is not exportable"));
        };
        let info = vk::MemoryGetFdInfoKHR::default()
            .memory(memory)
            .handle_type(HandleType::OPAQUE_FD);
        // SAFETY: the memory was allocated for this kind of handle.
        let fd = unsafe { self.device.export.get_memory_fd(&info) };
        Ok((self.device.check("vkGetMemoryFdKHR", fd)?, size))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let device = &self.device;
        // SAFETY: the work that used the buffer is done.
        unsafe { device.raw.destroy_buffer(self.raw, None) };
        for (memory, _) in self.memory.drain(..) {
            // SAFETY: only the buffer used it.
            unsafe { device.raw.free_memory(memory, None) };
            device.live_allocations.fetch_sub(1, Relaxed);
        }
    }
}

fn too_large(device: &Device, size: u64) -> crate::error::Error {
    unsupported!(
        "{} cannot make {size} bytes contiguous: its largest allocation is {} bytes, and sparse binding is absent, disabled or of no use here",
        device.adapter.name,
        device.adapter.max_allocation_size
    )
}

/// GPU drivers often grant more host memory than their stated limit, so that is worth a try.
fn check_size(device: &Device, size: u64, on_host: bool) -> Result<()> {
    let adapter = device.adapter;
    let limit = match on_host && !adapter.is_software() {
        true => adapter.max_buffer_size,
        false => adapter.max_buffer_size.min(adapter.max_allocation_size),
    };
    if size > limit {
        return Err(too_large(device, size));
    }
    if device.live_allocations.load(Relaxed) >= adapter.max_allocation_count {
        return Err(out_of_memory!(
            "{} allows only {} driver allocations",
            adapter.name,
            adapter.max_allocation_count
        ));
    }
    Ok(())
}

/// Tries each suitable memory type, best first.
fn first_granted<T>(
    device: &Device,
    placement: Placement,
    needs: &vk::MemoryRequirements,
    mut allocate: impl FnMut(u32) -> Result<T>,
) -> Result<T> {
    let mut refusal = out_of_memory!(
        "{} has no heap for {} bytes of this kind",
        device.adapter.name,
        needs.size
    );
    for kind in device
        .adapter
        .memory
        .candidates(placement, needs.memory_type_bits, needs.size)
    {
        match allocate(kind) {
            Ok(memory) => {
                count_allocation(device, needs.size);
                return Ok(memory);
            }
            Err(error) if error.is_out_of_memory() => refusal = error,
            Err(error) => return Err(error),
        }
    }
    Err(refusal)
}

fn allocate_memory(
    device: &Device,
    info: vk::MemoryAllocateInfo,
    kind: u32,
    size: u64,
) -> Result<vk::DeviceMemory> {
    let mut flags =
        vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    flags.p_next = info.p_next;
    let info = vk::MemoryAllocateInfo {
        p_next: (&raw const flags).cast(),
        ..info.allocation_size(size).memory_type_index(kind)
    };
    // SAFETY: the type is the device's, and the chain outlives the call.
    device.check("vkAllocateMemory", unsafe {
        device.raw.allocate_memory(&info, None)
    })
}

/// Maps new memory of a mappable type for as long as it exists.
fn map_or_free(device: &Device, memory: vk::DeviceMemory) -> Result<u64> {
    let flags = vk::MemoryMapFlags::empty();
    // SAFETY: the memory is not yet mapped, and nothing else has it.
    unsafe {
        let mapped = device.raw.map_memory(memory, 0, vk::WHOLE_SIZE, flags);
        let mapped = mapped.inspect_err(|_| device.raw.free_memory(memory, None));
        Ok(device.check("vkMapMemory", mapped)? as u64)
    }
}

fn count_allocation(device: &Device, size: u64) {
    device.allocations.fetch_add(1, Relaxed);
    device.live_allocations.fetch_add(1, Relaxed);
    log!(
        Debug,
        "device {} got {size} bytes from the driver",
        device.position
    );
}

/// After it refuses an import, NVIDIA's driver refuses good requests of that size too, until a
/// smaller import has been made and freed.
fn recover_from_refusal(device: &Arc<Device>) {
    let size = device.adapter.import_alignment.max(crate::os::page_size());
    if let Ok(page) = Mapping::anywhere(size, 0, Contents::Private) {
        // SAFETY: the mapping starts on a huge page, and outlives the import.
        drop(unsafe { Buffer::try_import(device, page.start(), size) });
    }
}
