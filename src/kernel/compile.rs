//! Compiling a module for each device, and again for each shape of workgroup that needs it.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use vkferry_abi::{VKF_DEVICE_PTX, VkfConstant};

use super::inspect::{self, Abilities, CheckedModule};
use super::limits::GroupLimits;
use super::ptx::{self, PtxKernel};
use super::signature::Signature;
use crate::error::{Result, invalid, unsupported};
use crate::invariants::Rank;
use crate::log::log;
use crate::reserve;
use crate::schedule::{DeviceKernel, KernelCode};
use crate::sync::RwLock;
use crate::vulkan::{ArgumentPassing, CudaFunction, Device, GroupShape, Pipeline};

/// The most that a kernel keeps on one device. Past that, the oldest is dropped.
const MAX_VARIANTS: usize = 64;
/// Sizes of shared memory often follow the data. Rounding them up keeps the variants few.
const SHARED_GRANULE: u32 = 1024;

/// What a kernel is made from.
pub struct KernelSource<'a> {
    /// SPIR-V or PTX.
    pub module: &'a [u8],
    pub entry_point: Option<&'a CStr>,
    pub constants: &'a [VkfConstant],
    pub name: Option<&'a CStr>,
}

/// What is kept of a `KernelSource`, to compile variants from.
enum KeptSource {
    Spirv(SpirvKernel),
    Ptx(PtxKernel),
}

/// An entry point of a SPIR-V module, with the caller's constants.
struct SpirvKernel {
    module: Vec<u8>,
    entry_point: CString,
    constants: Vec<VkfConstant>,
    /// What the checks have found with those constants alone.
    checked: CheckedModule,
}

/// An entry point, and what each device's driver has made of it.
pub struct CompiledKernel {
    pub signature: Signature,
    source: KeptSource,
    name: Arc<str>,
    /// By device.
    variants: Vec<Variants>,
}

/// What one device has of a kernel.
struct Variants {
    /// For the module as it is.
    plain: Arc<DeviceKernel>,
    /// Oldest first.
    shaped: RwLock<VecDeque<(GroupShape, Arc<DeviceKernel>)>>,
}

fn limits_of(device: &Device) -> GroupLimits {
    GroupLimits {
        max_size: device.adapter.max_group_size,
        max_invocations: device.adapter.max_group_invocations,
        max_shared_memory: device.adapter.max_shared_memory,
    }
}

fn abilities_of(device: &Device) -> Abilities {
    Abilities {
        spirv_version: device.spirv.version,
        capabilities: device.spirv.capabilities.clone(),
        extensions: device.spirv.extensions.clone(),
        atomics: device.spirv.atomics.clone(),
        limits: limits_of(device),
        push_size: device.adapter.push_size,
    }
}

/// The checks keep a copy of the module, and tables of its instructions or tokens.
fn check_room(module: &[u8]) -> Result<()> {
    reserve::check_room(module.len().saturating_mul(16), "to check the module")
}

impl CompiledKernel {
    /// # Safety
    /// The module is trusted beyond what is checked here: it is valid, and its launches touch only
    /// memory that is theirs to touch.
    pub unsafe fn new(devices: &[Arc<Device>], given: &KernelSource) -> Result<Self> {
        check_room(given.module)?;
        let (source, signature, entry_point) = if ptx::is_ptx(given.module) {
            devices
                .iter()
                .try_for_each(|device| check_takes_ptx(device))?;
            let kernel = PtxKernel::read(given.module, given.entry_point)?;
            let (signature, name) = (kernel.signature.clone(), kernel.name.clone());
            (KeptSource::Ptx(kernel), signature, name)
        } else {
            let kernel = SpirvKernel::read(given, &devices[0])?;
            let (signature, name) = (kernel.checked.signature.clone(), kernel.entry_point.clone());
            (KeptSource::Spirv(kernel), signature, name)
        };
        let mut kernel = Self {
            signature,
            source,
            name: given.name.unwrap_or(&entry_point).to_string_lossy().into(),
            variants: Vec::new(),
        };
        for device in devices {
            let plain = kernel.compile(device, GroupShape::default())?;
            let shaped = RwLock::new(Rank::KernelVariants, VecDeque::new());
            kernel.variants.push(Variants { plain, shaped });
        }
        Ok(kernel)
    }

    /// The code that takes a call's shape, and the shape to launch it with. The first call that
    /// needs a variant compiles it.
    pub fn for_shape(
        &self,
        device: &Arc<Device>,
        mut shape: GroupShape,
    ) -> Result<(Arc<DeviceKernel>, GroupShape)> {
        let variant = match &self.source {
            KeptSource::Spirv(kernel) => kernel.variant_for(shape, &limits_of(device))?,
            KeptSource::Ptx(kernel) => {
                shape.size = kernel.check_shape(shape, &limits_of(device))?;
                let size = [kernel.thread_bound_for(shape.size), 0, 0];
                GroupShape {
                    size,
                    shared_size: 0,
                }
            }
        };
        let variants = &self.variants[device.position];
        if variant == GroupShape::default() {
            return Ok((variants.plain.clone(), shape));
        }
        let shaped = variants.shaped.read();
        if let Some((_, known)) = shaped.iter().find(|(known, _)| *known == variant) {
            return Ok((known.clone(), shape));
        }
        drop(shaped);
        // Threads that race here each compile it, so that no other call waits for a compiler.
        let compiled = self.compile(device, variant)?;
        log!(Debug, "{} was compiled again for {variant:?}", self.name);
        let mut shaped = variants.shaped.write();
        let _oldest = (shaped.len() == MAX_VARIANTS).then(|| shaped.pop_front());
        shaped.push_back((variant, compiled.clone()));
        drop(shaped);
        Ok((compiled, shape))
    }

    /// Zeros in `variant` leave the module as it is. For PTX, its first size is a bound on threads.
    fn compile(&self, device: &Arc<Device>, variant: GroupShape) -> Result<Arc<DeviceKernel>> {
        let (code, args_size) = match &self.source {
            KeptSource::Spirv(kernel) => kernel.compile(device, variant)?,
            KeptSource::Ptx(kernel) => {
                limits_of(device).check_shared_memory(kernel.shared_size)?;
                let text = kernel.text_for(variant.size[0])?;
                // SAFETY: by the contract of `new`.
                let function = unsafe { CudaFunction::new(device, &text, &kernel.name) }?;
                (KernelCode::Cuda(function), kernel.signature.size)
            }
        };
        Ok(DeviceKernel::new(
            code,
            device.position,
            args_size,
            self.name.clone(),
        ))
    }
}

fn check_takes_ptx(device: &Device) -> Result<()> {
    let cause = if device.takes_ptx {
        return Ok(());
    } else if device.has(VKF_DEVICE_PTX) {
        "its context was made without VKF_CONTEXT_PTX"
    } else if device.adapter.flags() & VKF_DEVICE_PTX != 0 {
        "VKFERRY_DISABLE has ptx, CUDA's part of the driver is missing, or CUDA_VISIBLE_DEVICES hides the card from it"
    } else {
        "only NVIDIA's own driver runs PTX, through VK_NVX_binary_import; compile the kernel to SPIR-V with Slang"
    };
    Err(unsupported!(
        "the kernel is PTX, which device {} ({}) cannot run: {cause}",
        device.position,
        device.adapter.name
    ))
}

impl SpirvKernel {
    fn read(given: &KernelSource, device: &Device) -> Result<Self> {
        let entry_point = given.entry_point.unwrap_or(c"main");
        let (_, checked) = inspect::check(
            given.module,
            entry_point,
            given.constants,
            &abilities_of(device),
        )?;
        Ok(Self {
            module: given.module.into(),
            entry_point: entry_point.into(),
            constants: given.constants.into(),
            checked,
        })
    }

    /// What of a shape the module does not have already.
    fn variant_for(&self, shape: GroupShape, limits: &GroupLimits) -> Result<GroupShape> {
        let mut variant = GroupShape::default();
        if shape.size.map(|axis| Some(axis.into())) != self.checked.group_size {
            variant.size = shape.size;
        }
        if shape.shared_size > 0 {
            let exact = shape.shared_size;
            limits.check_shared_memory(exact.into())?;
            // The array at its default size is counted twice here, which only rounds less often.
            let rounded = exact.next_multiple_of(SHARED_GRANULE);
            let fits =
                u64::from(rounded) + self.checked.shared_size <= limits.max_shared_memory.into();
            variant.shared_size = match self.checked.has_sized_shared_memory {
                true if fits => rounded,
                true => exact,
                false => 0,
            };
        }
        Ok(variant)
    }

    /// Also gives the bytes of arguments that the code may read.
    fn compile(&self, device: &Arc<Device>, variant: GroupShape) -> Result<(KernelCode, u32)> {
        check_room(&self.module)?;
        let constants = self.checked.constants_for(variant, &self.constants);
        let (words, checked) = inspect::check(
            &self.module,
            &self.entry_point,
            &constants,
            &abilities_of(device),
        )?;
        checked.check_has_size(variant.size)?;
        if checked.signature != self.checked.signature {
            return Err(invalid!(
                "the layout of the kernel's arguments depends on the group_size or the shared_size"
            ));
        }
        let passing = checked.passing;
        // SAFETY: it has passed the checks for this device, and is trusted beyond them by the
        // contract of `CompiledKernel::new`.
        let pipeline =
            unsafe { Pipeline::new(device, &words, &self.entry_point, &constants, passing) }?;
        Ok(match passing {
            ArgumentPassing::PushConstants => {
                (KernelCode::Pushed(pipeline), device.adapter.push_size)
            }
            ArgumentPassing::UniformBuffer => {
                (KernelCode::Buffered(pipeline), checked.signature.size)
            }
        })
    }
}
