//! A device's properties and attributes.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use vkferry_abi::*;

use crate::error::{Result, c_string, call, known, required};
use crate::runtime::{Runtime, runtime};
use crate::types::*;

/// The oldest that CUDA 13 compiles for, whose limits the other nominal values follow.
const NOMINAL_CAPABILITY: (c_int, c_int) = (7, 5);
const NOMINAL_REGISTERS: c_int = 65536;
const NOMINAL_BLOCKS: c_int = 16;
/// That of every allocation.
const ALIGNMENT: usize = 256;

/// The domain, bus and device of an address such as "0000:c3:00.0". The first and last part may be
/// left out.
fn parse_pci(address: &str) -> Option<[c_int; 3]> {
    let without_function = address.split('.').next()?;
    let mut parts = without_function
        .rsplit(':')
        .map(|part| c_int::from_str_radix(part, 16).ok());
    let (device, bus, domain) = (
        parts.next()??,
        parts.next()??,
        parts.next().unwrap_or(Some(0))?,
    );
    parts.next().is_none().then_some([domain, bus, device])
}

fn pci_of(device: &VkfDeviceProperties) -> Option<[c_int; 3]> {
    let bytes = device.pci_address.map(|byte| byte as u8);
    parse_pci(CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?)
}

fn describe(device: &VkfDeviceProperties) -> cudaDeviceProp {
    let int = |value: u32| c_int::try_from(value).unwrap_or(c_int::MAX);
    let has = |flag: u32| c_int::from(device.flags & flag != 0);
    let [pciDomainID, pciBusID, pciDeviceID] = pci_of(device).unwrap_or_default();
    let (shared, threads) = (
        device.max_shared_memory as usize,
        int(device.max_group_invocations),
    );
    cudaDeviceProp {
        name: device.name,
        uuid: CUuuid_st {
            bytes: device.uuid.map(|byte| byte as c_char),
        },
        totalGlobalMem: device.memory_size as usize,
        totalConstMem: device.max_args_size as usize,
        sharedMemPerBlock: shared,
        sharedMemPerBlockOptin: shared,
        sharedMemPerMultiprocessor: shared,
        memPitch: c_int::MAX as usize,
        textureAlignment: ALIGNMENT,
        major: NOMINAL_CAPABILITY.0,
        minor: NOMINAL_CAPABILITY.1,
        // Grids are sized by it, so it must not be 0 where the driver does not tell.
        multiProcessorCount: int(device.multiprocessor_count.max(1)),
        warpSize: int(device.subgroup_size.min(32)),
        regsPerBlock: NOMINAL_REGISTERS,
        regsPerMultiprocessor: NOMINAL_REGISTERS,
        maxThreadsPerBlock: threads,
        maxThreadsPerMultiProcessor: threads,
        maxBlocksPerMultiProcessor: NOMINAL_BLOCKS,
        maxThreadsDim: device.max_group_size.map(int),
        maxGridSize: device.max_group_count.map(int),
        pciDomainID,
        pciBusID,
        pciDeviceID,
        integrated: has(VKF_DEVICE_UNIFIED),
        asyncEngineCount: 2 * has(VKF_DEVICE_COPY_ENGINES),
        concurrentKernels: 1,
        unifiedAddressing: 1,
        canMapHostMemory: 1,
        hostRegisterSupported: 1,
        hostRegisterReadOnlySupported: 1,
        canUseHostPointerForRegisteredMem: 0,
        managedMemory: 1,
        concurrentManagedAccess: 1,
        directManagedMemAccessFromHost: 1,
        pageableMemoryAccess: 0,
        memoryPoolsSupported: 1,
        streamPrioritiesSupported: 0,
        cooperativeLaunch: 0,
        reserved: [0; 136],
    }
}

fn attribute_of(device: &cudaDeviceProp, attribute: cudaDeviceAttr) -> c_int {
    use cudaDeviceAttr::*;
    match attribute {
        cudaDevAttrMaxThreadsPerBlock => device.maxThreadsPerBlock,
        cudaDevAttrMaxBlockDimX => device.maxThreadsDim[0],
        cudaDevAttrMaxBlockDimY => device.maxThreadsDim[1],
        cudaDevAttrMaxBlockDimZ => device.maxThreadsDim[2],
        cudaDevAttrMaxGridDimX => device.maxGridSize[0],
        cudaDevAttrMaxGridDimY => device.maxGridSize[1],
        cudaDevAttrMaxGridDimZ => device.maxGridSize[2],
        cudaDevAttrMaxSharedMemoryPerBlock => device.sharedMemPerBlock as c_int,
        cudaDevAttrTotalConstantMemory => device.totalConstMem as c_int,
        cudaDevAttrWarpSize => device.warpSize,
        cudaDevAttrMaxPitch => device.memPitch as c_int,
        cudaDevAttrMaxRegistersPerBlock => device.regsPerBlock,
        cudaDevAttrTextureAlignment => device.textureAlignment as c_int,
        cudaDevAttrGpuOverlap => device.asyncEngineCount.min(1),
        cudaDevAttrMultiProcessorCount => device.multiProcessorCount,
        cudaDevAttrIntegrated => device.integrated,
        cudaDevAttrCanMapHostMemory => device.canMapHostMemory,
        cudaDevAttrComputeMode => cudaComputeMode::cudaComputeModeDefault as c_int,
        cudaDevAttrConcurrentKernels => device.concurrentKernels,
        cudaDevAttrPciBusId => device.pciBusID,
        cudaDevAttrPciDeviceId => device.pciDeviceID,
        cudaDevAttrMaxThreadsPerMultiProcessor => device.maxThreadsPerMultiProcessor,
        cudaDevAttrAsyncEngineCount => device.asyncEngineCount,
        cudaDevAttrUnifiedAddressing => device.unifiedAddressing,
        cudaDevAttrPciDomainId => device.pciDomainID,
        cudaDevAttrComputeCapabilityMajor => device.major,
        cudaDevAttrComputeCapabilityMinor => device.minor,
        cudaDevAttrStreamPrioritiesSupported => device.streamPrioritiesSupported,
        cudaDevAttrMaxSharedMemoryPerMultiprocessor => device.sharedMemPerMultiprocessor as c_int,
        cudaDevAttrMaxRegistersPerMultiprocessor => device.regsPerMultiprocessor,
        cudaDevAttrManagedMemory => device.managedMemory,
        cudaDevAttrPageableMemoryAccess => device.pageableMemoryAccess,
        cudaDevAttrConcurrentManagedAccess => device.concurrentManagedAccess,
        cudaDevAttrCanUseHostPointerForRegisteredMem => device.canUseHostPointerForRegisteredMem,
        cudaDevAttrCooperativeLaunch => device.cooperativeLaunch,
        cudaDevAttrMaxSharedMemoryPerBlockOptin => device.sharedMemPerBlockOptin as c_int,
        cudaDevAttrHostRegisterSupported => device.hostRegisterSupported,
        cudaDevAttrDirectManagedMemAccessFromHost => device.directManagedMemAccessFromHost,
        cudaDevAttrMaxBlocksPerMultiprocessor => device.maxBlocksPerMultiProcessor,
        cudaDevAttrHostRegisterReadOnlySupported => device.hostRegisterReadOnlySupported,
        cudaDevAttrMemoryPoolsSupported => device.memoryPoolsSupported,
    }
}

impl Runtime {
    pub fn describe(&self, device: c_int) -> Result<cudaDeviceProp> {
        Ok(describe(&self.device(device)?.properties))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaGetDeviceProperties(
    properties: Option<&mut cudaDeviceProp>,
    device: c_int,
) -> cudaError_t {
    call(|| {
        let properties = required(properties, "properties")?;
        *properties = runtime()?.describe(device)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaDeviceGetAttribute(
    value: Option<&mut c_int>,
    attribute: MaybeUninit<cudaDeviceAttr>,
    device: c_int,
) -> cudaError_t {
    call(|| {
        let (value, device) = (required(value, "value")?, runtime()?.describe(device)?);
        *value = attribute_of(&device, known(attribute, "cudaDeviceAttr")?);
        Ok(())
    })
}

/// As "0000:C3:00.0", which takes 13 bytes. It is all zeros if the driver does not tell.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_cudaDeviceGetPCIBusId(
    text: *mut c_char,
    size: c_int,
    device: c_int,
) -> cudaError_t {
    call(|| {
        let [domain, bus, slot] =
            pci_of(&runtime()?.device(device)?.properties).unwrap_or_default();
        let address = format!("{domain:04X}:{bus:02X}:{slot:02X}.0\0");
        if text.is_null() || size < address.len() as c_int {
            return Err(invalid!(
                "the address takes {} bytes, and has {size} at {text:p}",
                address.len()
            ));
        }
        // SAFETY: the caller passes `size` bytes.
        unsafe { text.copy_from(address.as_ptr().cast(), address.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkf_cudaDeviceGetByPCIBusId(
    device: Option<&mut c_int>,
    text: *const c_char,
) -> cudaError_t {
    call(|| {
        let device = required(device, "device")?;
        // SAFETY: the caller passes NULL or a C string.
        let text = unsafe { c_string(text, "text") }?;
        let address = text.to_str().ok().and_then(parse_pci);
        let address = address.ok_or_else(|| invalid!("{text:?} is not a PCI address"))?;
        let mut addresses =
            (runtime()?.devices.iter()).map(|one| pci_of(&one.properties).unwrap_or_default());
        let found = addresses.position(|other| other == address);
        *device = found
            .ok_or_else(|| failure!(cudaErrorInvalidDevice, "no device is at {text:?}"))?
            as c_int;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn vkf_cudaMemGetInfo(
    free: Option<&mut usize>,
    total: Option<&mut usize>,
) -> cudaError_t {
    call(|| {
        let (runtime, mut bytes) = (runtime()?, (0, 0));
        vkf!(runtime.mem_info(
            runtime.context,
            runtime.current_device(),
            &mut bytes.0,
            &mut bytes.1
        ))?;
        for (out, bytes) in [(free, bytes.0), (total, bytes.1)] {
            out.into_iter().for_each(|out| *out = bytes as usize);
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pci_address_may_lack_its_domain_or_function() {
        for text in ["0000:c3:01.0", "00000000:C3:01.0", "0:c3:1", "c3:01.0"] {
            assert_eq!(parse_pci(text), Some([0, 0xc3, 1]), "{text}");
        }
        for text in ["", "c3", "0:0:c3:01.0", "x:c3:01.0"] {
            assert_eq!(parse_pci(text), None, "{text}");
        }
    }
}
