//! The features and extensions to enable: all that kernels can use, and what the caller wants.

use std::ffi::{CStr, CString};
use std::mem::offset_of;
use std::ptr::null_mut;

use ash::vk::{self, StructureType as Type};
use vkferry_abi::VKF_DEVICE_PTX;

use super::Adapter;
use super::instance::Instance;
use crate::error::{Result, invalid, unsupported};

/// The features of Vulkan 1.1.
type V11 = vk::PhysicalDeviceVulkan11Features<'static>;
/// The features of Vulkan 1.2.
type V12 = vk::PhysicalDeviceVulkan12Features<'static>;
/// The features of Vulkan 1.3.
type V13 = vk::PhysicalDeviceVulkan13Features<'static>;
/// The features of `VK_EXT_shader_atomic_float`.
type AtomicFloat = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>;

const HEADER_SIZE: usize = size_of::<vk::BaseOutStructure>();
/// The extension and its feature struct, which are newer than ash.
const MAINTENANCE_8: (&CStr, Type) = (c"VK_KHR_maintenance8", Type::from_raw(1_000_574_000));
/// More switches than any feature struct has.
const MAX_SWITCHES: usize = 1024;
/// Marks a switch that the driver did not write.
const UNWRITTEN: u32 = u32::MAX;

/// What the caller asks for beyond the defaults.
#[derive(Default)]
pub struct RequestedFeatures {
    pub extensions: Vec<CString>,
    /// Never a default, since starting CUDA fixes its mask and keeps forked children from using it.
    pub ptx: bool,
    features: Vec<(Type, Vec<bool>)>,
}

impl RequestedFeatures {
    /// Whether a device that is opened with these takes PTX.
    pub(super) fn enables_ptx(&self, adapter: &Adapter, disabled: u32) -> bool {
        self.ptx && adapter.flags() & !disabled & VKF_DEVICE_PTX != 0
    }

    /// Takes the bytes of a `VkPhysicalDevice*Features` struct.
    pub fn add_features(&mut self, bytes: &[u8]) -> Result<()> {
        let (words, rest) = bytes.as_chunks::<4>();
        if bytes.len() <= HEADER_SIZE || !rest.is_empty() {
            return Err(invalid!(
                "{} bytes are not the size of a Vulkan feature struct",
                bytes.len()
            ));
        }
        let switches = words[HEADER_SIZE / 4..].iter().map(|word| *word != [0; 4]);
        self.features.push((
            Type::from_raw(i32::from_ne_bytes(words[0])),
            switches.collect(),
        ));
        Ok(())
    }
}

/// Any feature struct: a header and its switches.
#[repr(C)]
pub(super) struct AnyFeatures {
    header: vk::BaseOutStructure<'static>,
    switches: [u32; MAX_SWITCHES],
}

impl AnyFeatures {
    fn new(s_type: Type, value: u32) -> Self {
        Self {
            header: vk::BaseOutStructure {
                s_type,
                ..Default::default()
            },
            switches: [value; MAX_SWITCHES],
        }
    }

    fn supported(adapter: &Adapter, s_type: Type) -> Self {
        let mut answer = Self::new(s_type, UNWRITTEN);
        let mut head = vk::PhysicalDeviceFeatures2 {
            p_next: (&raw mut answer).cast(),
            ..Default::default()
        };
        let query = match s_type {
            Type::PHYSICAL_DEVICE_FEATURES_2 => (&raw mut answer).cast(),
            _ => &raw mut head,
        };
        let function = adapter.instance.raw.fp_v1_1().get_physical_device_features2;
        // SAFETY: `answer` is larger than any feature struct, and drivers skip unknown types.
        unsafe { function(adapter.physical, query) };
        answer
    }
}

/// The feature structs that the library knows. None is chained.
#[derive(Clone, Copy, Default)]
pub(super) struct Features {
    pub core: vk::PhysicalDeviceFeatures,
    pub v11: V11,
    pub v12: V12,
    pub v13: V13,
    pub atomic_float: AtomicFloat,
}

/// The features and extensions of one device.
pub(super) struct EnabledFeatures {
    pub features: Features,
    pub extensions: Vec<CString>,
    others: Vec<AnyFeatures>,
}

/// A struct of `$default` with these fields taken from `$from`.
macro_rules! only {
    ($from:expr, $default:ty: $($field:ident),+ $(,)?) => {{
        let mut taken = <$default>::default();
        $(taken.$field = $from.$field;)+
        taken
    }};
}

impl Features {
    pub fn supported(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        version: u32,
        has_extension: &impl Fn(&CStr) -> bool,
    ) -> Self {
        let mut all = Self::default();
        let mut chain = all.chain(version, has_extension(ash::ext::shader_atomic_float::NAME));
        // SAFETY: the chain has only structs that the device knows.
        unsafe {
            instance
                .raw
                .get_physical_device_features2(physical, &mut chain)
        };
        all.core = chain.features;
        (all.v11.p_next, all.v12.p_next) = (null_mut(), null_mut());
        (all.v13.p_next, all.atomic_float.p_next) = (null_mut(), null_mut());
        all
    }

    pub fn meet_the_floor(&self) -> bool {
        self.v12.timeline_semaphore != 0 && self.v12.buffer_device_address != 0
    }

    fn chain(&mut self, version: u32, atomic_float: bool) -> vk::PhysicalDeviceFeatures2<'_> {
        let head = vk::PhysicalDeviceFeatures2::default().features(self.core);
        let mut chain = head.push_next(&mut self.v11).push_next(&mut self.v12);
        if version >= vk::API_VERSION_1_3 {
            chain = chain.push_next(&mut self.v13);
        }
        if atomic_float {
            chain = chain.push_next(&mut self.atomic_float);
        }
        chain
    }

    fn for_compute(&self) -> Self {
        Self {
            core: only!(self.core, vk::PhysicalDeviceFeatures:
                shader_float64, shader_int64, shader_int16, sparse_binding),
            v11: only!(self.v11, V11:
                storage_buffer16_bit_access, uniform_and_storage_buffer16_bit_access,
                storage_push_constant16, variable_pointers_storage_buffer, variable_pointers),
            v12: only!(self.v12, V12:
                storage_buffer8_bit_access, uniform_and_storage_buffer8_bit_access,
                storage_push_constant8, shader_buffer_int64_atomics, shader_shared_int64_atomics,
                shader_float16, shader_int8, scalar_block_layout, uniform_buffer_standard_layout,
                shader_subgroup_extended_types, timeline_semaphore, buffer_device_address,
                vulkan_memory_model, vulkan_memory_model_device_scope,
                vulkan_memory_model_availability_visibility_chains, subgroup_broadcast_dynamic_id),
            v13: only!(self.v13, V13:
                shader_zero_initialize_workgroup_memory, shader_integer_dot_product, maintenance4),
            atomic_float: self.atomic_float,
        }
    }

    /// Where the switches of a struct lie here. Vulkan forbids a promoted struct beside the one
    /// of its version, which has the same switches in the same order.
    fn switches_of(&mut self, s_type: Type) -> Option<*mut u32> {
        macro_rules! places {
            ($($field:ident.$first:ident: $($s_type:ident)|+,)+) => {
                match s_type {
                    $($(Type::$s_type)|+ => offset_of!(Self, $field.$first),)+
                    _ => return None,
                }
            };
        }
        let offset = places! {
            core.robust_buffer_access: PHYSICAL_DEVICE_FEATURES_2,
            v11.storage_buffer16_bit_access: PHYSICAL_DEVICE_VULKAN_1_1_FEATURES | PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
            v11.multiview: PHYSICAL_DEVICE_MULTIVIEW_FEATURES,
            v11.variable_pointers_storage_buffer: PHYSICAL_DEVICE_VARIABLE_POINTERS_FEATURES,
            v11.protected_memory: PHYSICAL_DEVICE_PROTECTED_MEMORY_FEATURES,
            v11.sampler_ycbcr_conversion: PHYSICAL_DEVICE_SAMPLER_YCBCR_CONVERSION_FEATURES,
            v11.shader_draw_parameters: PHYSICAL_DEVICE_SHADER_DRAW_PARAMETERS_FEATURES,
            v12.sampler_mirror_clamp_to_edge: PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
            v12.storage_buffer8_bit_access: PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES,
            v12.shader_buffer_int64_atomics: PHYSICAL_DEVICE_SHADER_ATOMIC_INT64_FEATURES,
            v12.shader_float16: PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES,
            v12.shader_input_attachment_array_dynamic_indexing: PHYSICAL_DEVICE_DESCRIPTOR_INDEXING_FEATURES,
            v12.scalar_block_layout: PHYSICAL_DEVICE_SCALAR_BLOCK_LAYOUT_FEATURES,
            v12.imageless_framebuffer: PHYSICAL_DEVICE_IMAGELESS_FRAMEBUFFER_FEATURES,
            v12.uniform_buffer_standard_layout: PHYSICAL_DEVICE_UNIFORM_BUFFER_STANDARD_LAYOUT_FEATURES,
            v12.shader_subgroup_extended_types: PHYSICAL_DEVICE_SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES,
            v12.separate_depth_stencil_layouts: PHYSICAL_DEVICE_SEPARATE_DEPTH_STENCIL_LAYOUTS_FEATURES,
            v12.host_query_reset: PHYSICAL_DEVICE_HOST_QUERY_RESET_FEATURES,
            v12.timeline_semaphore: PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES,
            v12.buffer_device_address: PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES,
            v12.vulkan_memory_model: PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
            v13.robust_image_access: PHYSICAL_DEVICE_VULKAN_1_3_FEATURES | PHYSICAL_DEVICE_IMAGE_ROBUSTNESS_FEATURES,
            v13.inline_uniform_block: PHYSICAL_DEVICE_INLINE_UNIFORM_BLOCK_FEATURES,
            v13.pipeline_creation_cache_control: PHYSICAL_DEVICE_PIPELINE_CREATION_CACHE_CONTROL_FEATURES,
            v13.private_data: PHYSICAL_DEVICE_PRIVATE_DATA_FEATURES,
            v13.shader_demote_to_helper_invocation: PHYSICAL_DEVICE_SHADER_DEMOTE_TO_HELPER_INVOCATION_FEATURES,
            v13.shader_terminate_invocation: PHYSICAL_DEVICE_SHADER_TERMINATE_INVOCATION_FEATURES,
            v13.subgroup_size_control: PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
            v13.synchronization2: PHYSICAL_DEVICE_SYNCHRONIZATION_2_FEATURES,
            v13.texture_compression_astc_hdr: PHYSICAL_DEVICE_TEXTURE_COMPRESSION_ASTC_HDR_FEATURES,
            v13.shader_zero_initialize_workgroup_memory: PHYSICAL_DEVICE_ZERO_INITIALIZE_WORKGROUP_MEMORY_FEATURES,
            v13.dynamic_rendering: PHYSICAL_DEVICE_DYNAMIC_RENDERING_FEATURES,
            v13.shader_integer_dot_product: PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
            v13.maintenance4: PHYSICAL_DEVICE_MAINTENANCE_4_FEATURES,
            atomic_float.shader_buffer_float32_atomics: PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT,
        };
        Some((&raw mut *self).cast::<u8>().wrapping_add(offset).cast())
    }
}

impl EnabledFeatures {
    /// `disabled` has the `VKF_DEVICE_*` bits that are turned off.
    pub fn choose(adapter: &Adapter, disabled: u32, wanted: &RequestedFeatures) -> Result<Self> {
        let defaults = [
            ash::ext::external_memory_host::NAME,
            ash::ext::memory_budget::NAME,
            ash::ext::shader_atomic_float::NAME,
            ash::khr::external_memory_fd::NAME,
            ash::khr::shader_non_semantic_info::NAME,
        ];
        let defaults = defaults
            .into_iter()
            .filter(|name| adapter.has_extension(name));
        let mut enabled = Self {
            features: adapter.features.for_compute(),
            extensions: defaults.map(CStr::to_owned).collect(),
            others: Vec::new(),
        };
        if wanted.enables_ptx(adapter, disabled) {
            enabled
                .extensions
                .push(ash::nvx::binary_import::NAME.into());
        }
        // Without it, `%` of a negative number is undefined.
        if adapter.has_extension(MAINTENANCE_8.0) {
            enabled.extensions.push(MAINTENANCE_8.0.into());
            enabled.add(adapter, MAINTENANCE_8.1, &[true])?;
        }
        if adapter.needs_placed_maps(disabled) {
            let names = [
                ash::khr::map_memory2::NAME,
                ash::ext::map_memory_placed::NAME,
            ];
            enabled.extensions.extend(names.map(CStr::to_owned));
            // memoryMapPlaced and memoryUnmapReserve.
            let s_type = Type::PHYSICAL_DEVICE_MAP_MEMORY_PLACED_FEATURES_EXT;
            enabled.add(adapter, s_type, &[true, false, true])?;
        }
        for name in &wanted.extensions {
            if !adapter.has_extension(name) {
                return Err(unsupported!(
                    "{} lacks the extension {name:?}",
                    adapter.name
                ));
            }
            if !enabled.extensions.contains(name) {
                enabled.extensions.push(name.clone());
            }
        }
        for (s_type, switches) in &wanted.features {
            enabled.add(adapter, *s_type, switches)?;
        }
        Ok(enabled)
    }

    fn add(&mut self, adapter: &Adapter, s_type: Type, switches: &[bool]) -> Result<()> {
        let supported = AnyFeatures::supported(adapter, s_type).switches;
        // What follows the written switches is padding.
        let count = supported
            .iter()
            .take_while(|&&value| value != UNWRITTEN)
            .count();
        if count == 0 {
            return Err(unsupported!(
                "{} does not know the features {s_type:?}",
                adapter.name
            ));
        }
        let place = self.place_of(adapter, s_type);
        for index in (0..count.min(switches.len())).filter(|&index| switches[index]) {
            if supported[index] == 0 {
                return Err(unsupported!(
                    "{} lacks feature {index} (from 0) of {s_type:?}",
                    adapter.name
                ));
            }
            // SAFETY: the struct has `count` switches, and they all lie at `place`.
            unsafe { place.add(index).write(vk::TRUE) };
        }
        Ok(())
    }

    fn place_of(&mut self, adapter: &Adapter, s_type: Type) -> *mut u32 {
        let v13 = (&raw const self.features.v13).addr();
        let is_chained = |place: &*mut u32| {
            adapter.usable_version >= vk::API_VERSION_1_3
                || !(v13..v13 + size_of::<V13>()).contains(&place.addr())
        };
        if let Some(place) = self.features.switches_of(s_type).filter(is_chained) {
            return place;
        }
        let known = self
            .others
            .iter()
            .position(|other| other.header.s_type == s_type);
        let index = known.unwrap_or_else(|| {
            self.others.push(AnyFeatures::new(s_type, vk::FALSE));
            self.others.len() - 1
        });
        self.others[index].switches.as_mut_ptr()
    }

    pub fn has_extension(&self, name: &CStr) -> bool {
        self.extensions.iter().any(|known| **known == *name)
    }

    /// The switches of a struct that only the caller turns on. All are off if it has not.
    pub fn requested<T: vk::ExtendsPhysicalDeviceFeatures2 + vk::TaggedStructure + Default>(
        &self,
    ) -> T {
        const { assert!(size_of::<T>() <= size_of::<AnyFeatures>()) };
        let mut others = self.others.iter();
        match others.find(|other| other.header.s_type == T::STRUCTURE_TYPE) {
            // SAFETY: a feature struct is a header and switches, as `AnyFeatures` is.
            Some(found) => unsafe { (&raw const *found).cast::<T>().read() },
            None => T::default(),
        }
    }

    /// Calls `create` with every struct chained.
    pub fn with_chain<T>(
        &mut self,
        version: u32,
        create: impl FnOnce(&mut vk::PhysicalDeviceFeatures2) -> T,
    ) -> T {
        let mut features = self.features;
        let mut chain = features.chain(
            version,
            self.has_extension(ash::ext::shader_atomic_float::NAME),
        );
        for other in &mut self.others {
            other.header.p_next = chain.p_next.cast();
            chain.p_next = (&raw mut *other).cast();
        }
        create(&mut chain)
    }
}
