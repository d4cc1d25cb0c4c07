//! What a device offers for memory whose pointers are its device addresses.

use std::sync::Arc;

use vkferry_abi::*;

use super::{Adapter, Buffer, Device, Placement, RequestedFeatures};
use crate::error::Result;
use crate::health::Health;
use crate::os::areas::is_in_upper_half;

/// How host memory comes to lie at its device address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostAliasing {
    /// A software device's addresses are the host's own.
    Identity,
    /// Shared pages are imported, and mapped a second time.
    Import,
    /// The driver maps its memory where it is told to.
    PlacedMap,
}

impl Adapter {
    /// `None` if there is no way. `disabled` has the `VKF_DEVICE_*` bits that are turned off.
    pub fn host_aliasing(&'static self, disabled: u32) -> Option<HostAliasing> {
        match () {
            () if self.is_software() => Some(HostAliasing::Identity),
            () if self.has_upper_half_addresses() => None,
            () if self.needs_placed_maps(disabled) => Some(HostAliasing::PlacedMap),
            () => (self.imports_shared_memory(disabled)).then_some(HostAliasing::Import),
        }
    }

    /// `VkfDeviceProperties.same_address_kinds`.
    pub fn same_address_kinds(&'static self, disabled: u32) -> u32 {
        let on_host = self.host_aliasing(disabled).is_some();
        let kinds = [
            (VKF_MEMORY_DEVICE, true),
            (VKF_MEMORY_HOST, on_host),
            (VKF_MEMORY_UPLOAD, on_host),
            // Its host copy can be ordinary pages, at the addresses of a replica.
            (VKF_MEMORY_MANAGED, !self.has_upper_half_addresses()),
        ];
        kinds
            .map(|(kind, works)| u32::from(works) << kind)
            .iter()
            .sum()
    }

    fn imports_shared_memory(&self, disabled: u32) -> bool {
        self.flags() & !disabled & VKF_DEVICE_HOST_IMPORT != 0 && self.traits.imports_shared_memory
    }

    pub(super) fn needs_placed_maps(&self, disabled: u32) -> bool {
        self.has_placed_maps && !self.is_software() && !self.imports_shared_memory(disabled)
    }

    /// Vulkan does not tell, so this looks at a buffer, once. While it cannot, it assumes so.
    pub fn has_upper_half_addresses(&'static self) -> bool {
        let probe = || -> Result<bool> {
            let health = Arc::new(Health::new());
            let device = Device::open(self, 0, 0, &RequestedFeatures::default(), health)?;
            let buffer = Buffer::allocate(&device, Placement::Staging, 4096)?;
            Ok(is_in_upper_half(buffer.view().address))
        };
        self.traits.may_use_upper_half
            && (self.uses_upper_half.get().copied()).unwrap_or_else(|| {
                probe().map_or(true, |found| *self.uses_upper_half.get_or_init(|| found))
            })
    }
}
