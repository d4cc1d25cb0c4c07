//! A `VkBuffer` with memory of its own: the device's, or the host's by import.

use std::sync::Arc;

use anyhow::{Context, Result};
use ash::vk;
use vkferry_client::{Mapping, Ptr};

use super::device::Device;
use crate::bench::data;
use crate::outcome::Skip;

const HOST_MEMORY: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

pub struct Buffer {
    device: Arc<Device>,
    pub raw: vk::Buffer,
    memory: vk::DeviceMemory,
    pub address: u64,
    pub host: Option<Ptr>,
    owned_pages: Option<Mapping>,
}

impl Buffer {
    pub fn on_device(device: &Arc<Device>, size: usize) -> Result<Self> {
        Self::new(device, size, None)
    }

    /// Huge pages, imported, as the library's host memory is.
    pub fn pinned(device: &Arc<Device>, size: usize) -> Result<Self> {
        let pages = Mapping::anonymous(size)?;
        // SAFETY: this is only advice, about our own mapping.
        unsafe { libc::madvise(pages.ptr().raw(), size, libc::MADV_HUGEPAGE) };
        data::fill_value(pages.ptr(), 0, size);
        let mut buffer = Self::imported(device, pages.ptr(), size)?;
        buffer.owned_pages = Some(pages);
        Ok(buffer)
    }

    /// The memory is whole pages, and outlives the buffer.
    pub fn imported(device: &Arc<Device>, ptr: Ptr, size: usize) -> Result<Self> {
        Self::new(device, size, Some(ptr))
            .map_err(|error| Skip(format!("the driver refuses the import ({error})")).into())
    }

    fn new(device: &Arc<Device>, size: usize, host: Option<Ptr>) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let usage = Usage::TRANSFER_SRC | Usage::TRANSFER_DST | Usage::STORAGE_BUFFER;
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST_MEMORY);
        let mut info = vk::BufferCreateInfo::default()
            .size(size as u64)
            .usage(usage | Usage::SHADER_DEVICE_ADDRESS);
        if device.families.len() > 1 {
            info = info
                .sharing_mode(vk::SharingMode::CONCURRENT)
                .queue_family_indices(&device.families);
        }
        if host.is_some() {
            info = info.push_next(&mut external);
        }
        let mut buffer = Self {
            // SAFETY: the description outlives the call.
            raw: unsafe { device.raw.create_buffer(&info, None) }?,
            device: device.clone(),
            memory: vk::DeviceMemory::null(),
            address: 0,
            host,
            owned_pages: None,
        };
        buffer.memory = buffer.allocate()?;
        let query = vk::BufferDeviceAddressInfo::default().buffer(buffer.raw);
        // SAFETY: the memory was allocated for this buffer, with device addresses.
        buffer.address = unsafe {
            device
                .raw
                .bind_buffer_memory(buffer.raw, buffer.memory, 0)?;
            device.raw.get_buffer_device_address(&query)
        };
        Ok(buffer)
    }

    fn allocate(&self) -> Result<vk::DeviceMemory> {
        use vk::MemoryPropertyFlags as Flags;
        // SAFETY: the buffer is this device's.
        let needs = unsafe { self.device.raw.get_buffer_memory_requirements(self.raw) };
        let mut flags =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST_MEMORY);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .push_next(&mut flags);
        let info = match self.host {
            None => info
                .memory_type_index(self.first_type(needs.memory_type_bits, Flags::DEVICE_LOCAL)?),
            Some(ptr) => {
                let allowed = needs.memory_type_bits & self.importable_types(ptr)?;
                let cached = self.first_type(allowed, Flags::HOST_COHERENT | Flags::HOST_CACHED);
                let index = cached.or_else(|_| self.first_type(allowed, Flags::HOST_COHERENT))?;
                import.p_host_pointer = ptr.raw();
                info.memory_type_index(index).push_next(&mut import)
            }
        };
        // SAFETY: the description outlives the call, and imported pages outlive the buffer.
        Ok(unsafe { self.device.raw.allocate_memory(&info, None) }?)
    }

    fn importable_types(&self, ptr: Ptr) -> Result<u32> {
        let query = self
            .device
            .import
            .fp()
            .get_memory_host_pointer_properties_ext;
        let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
        // SAFETY: the extension is enabled, and the pointer is to mapped pages.
        unsafe {
            query(
                self.device.raw.handle(),
                HOST_MEMORY,
                ptr.raw(),
                &mut properties,
            )
        }
        .result()?;
        Ok(properties.memory_type_bits)
    }

    fn first_type(&self, allowed: u32, wanted: vk::MemoryPropertyFlags) -> Result<u32> {
        let types = self.device.memory.memory_types_as_slice();
        (0..types.len() as u32)
            .find(|&i| allowed >> i & 1 == 1 && types[i as usize].property_flags.contains(wanted))
            .with_context(|| format!("no memory type is {wanted:?}"))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: owners wait for the device before they drop a buffer. The pages go after this.
        unsafe {
            self.device.raw.destroy_buffer(self.raw, None);
            self.device.raw.free_memory(self.memory, None);
        }
    }
}
