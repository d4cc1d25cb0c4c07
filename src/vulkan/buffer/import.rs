//! Buffers over the process's own pages.

use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType};
use vkferry_abi::VKF_DEVICE_HOST_IMPORT;

use super::{Buffer, check_size};
use crate::error::{Result, unsupported};
use crate::os;
use crate::os::mapping::{Contents, Mapping};
use crate::vulkan::heap_usage::Purpose;
use crate::vulkan::{Device, ImportNeed, Placement};

impl Buffer {
    /// Pins whole pages.
    ///
    /// # Safety
    /// They are mapped, and stay so for as long as work may use the buffer.
    pub unsafe fn import(
        device: &Arc<Device>,
        start: u64,
        size: u64,
        need: ImportNeed,
    ) -> Result<Self> {
        let alignment = device.adapter.import_alignment;
        if !(start | size).is_multiple_of(alignment) {
            return Err(unsupported!(
                "the driver imports only multiples of {alignment} bytes"
            ));
        }
        device.check_import(size, need)?;
        // SAFETY: by this function's contract, and the range is aligned.
        unsafe { Self::try_import(device, start, size, need) }
            .inspect_err(|_| recover_from_refusal(device))
    }

    /// # Safety
    /// As for `import`, and the range has the driver's alignment.
    unsafe fn try_import(
        device: &Arc<Device>,
        start: u64,
        size: u64,
        need: ImportNeed,
    ) -> Result<Self> {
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
            .candidates(Placement::Staging, allowed, size);
        let Some(&kind) = kinds.first().filter(|_| needs.size <= size) else {
            return Err(unsupported!(
                "no coherent memory type can import these {size} bytes"
            ));
        };
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default()
            .handle_type(HOST)
            .host_pointer(start as *mut c_void);
        let info = vk::MemoryAllocateInfo::default().push_next(&mut import);
        buffer.add_memory(info, kind, size, Purpose::Import(need))?;
        buffer.mapped = Some(start);
        buffer.bind()
    }
}

impl Device {
    /// Whether `Buffer::import` would ask the driver for this many bytes.
    pub fn check_import(&self, size: u64, need: ImportNeed) -> Result<()> {
        let (adapter, most) = (self.adapter, self.adapter.traits.max_import_size);
        if !self.has(VKF_DEVICE_HOST_IMPORT) {
            return Err(unsupported!("host import is absent or disabled"));
        }
        if size > most {
            return Err(unsupported!(
                "{} pins at most {most} bytes as one piece",
                adapter.name
            ));
        }
        adapter.check_import_cost(size, need)?;
        check_size(self, size, true)
    }
}

/// Makes and frees a small import, which ends what `DriverTraits::refusal_spreads` describes.
fn recover_from_refusal(device: &Arc<Device>) {
    if !device.adapter.traits.refusal_spreads {
        return;
    }
    let size = device.adapter.import_alignment.max(os::page_size());
    if let Ok(page) = Mapping::anywhere(size, 0, Contents::Private) {
        // SAFETY: the mapping starts on a huge page, and outlives the import.
        drop(unsafe { Buffer::try_import(device, page.start(), size, ImportNeed::Required) });
    }
}
