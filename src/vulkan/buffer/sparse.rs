//! Sparse buffers, which have their addresses before they have memory.

use std::sync::Arc;

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType};
use vkferry_abi::VKF_DEVICE_SPARSE;

use super::{Buffer, first_granted, too_large};
use crate::error::Result;
use crate::os::mapping::HUGE_PAGE;
use crate::vulkan::{Device, Placement};

const SPARSE_BLOCK: u64 = 2 << 30;

impl Buffer {
    /// One range of addresses over several allocations.
    pub fn sparse(device: &Arc<Device>, size: u64) -> Result<Self> {
        if size > device.adapter.max_sparse_size {
            return Err(too_large(device, size));
        }
        let (mut buffer, needs) = Self::without_memory(device, size)?;
        // Blocks that start on huge page boundaries can be mapped with huge pages.
        let lead = buffer.address.wrapping_neg() % HUGE_PAGE / needs.alignment * needs.alignment;
        let block =
            (SPARSE_BLOCK.min(device.adapter.max_allocation_size) / HUGE_PAGE).max(1) * HUGE_PAGE;
        let (mut binds, mut offset) = (Vec::new(), 0);
        while offset < needs.size {
            let size = if offset < lead { lead } else { block }.min(needs.size - offset);
            let memory = first_granted(
                device,
                Placement::DeviceOnly,
                &needs.size(size),
                |kind, purpose| {
                    buffer.add_memory(vk::MemoryAllocateInfo::default(), kind, size, purpose)
                },
            )?;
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

    /// A buffer whose only use is to keep the driver from giving its addresses to others. It has up
    /// to `size` bytes, and takes no memory if the driver allows.
    pub fn obstacle(device: &Arc<Device>, placement: Placement, size: u64) -> Result<Self> {
        let size = size.min(device.adapter.max_allocation_size);
        match device.has_free_obstacles() {
            true => Self::without_memory(device, size).map(|(buffer, _)| buffer),
            false => Self::allocate(device, placement, size),
        }
    }

    fn without_memory(device: &Arc<Device>, size: u64) -> Result<(Self, vk::MemoryRequirements)> {
        let flags = vk::BufferCreateFlags::SPARSE_BINDING;
        let (mut buffer, needs) = Self::unbound(device, size, flags, HandleType::empty())?;
        buffer.address = buffer.query_address();
        Ok((buffer, needs))
    }
}

impl Device {
    /// Whether a `Buffer::obstacle` takes only addresses.
    pub fn has_free_obstacles(&self) -> bool {
        self.adapter.traits.sparse_shares_addresses
            && self.disabled & VKF_DEVICE_SPARSE == 0
            && self.adapter.features.core.sparse_binding != 0
    }
}
