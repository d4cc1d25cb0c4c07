//! What a device's features and extensions let a SPIR-V module declare.

use std::ffi::CStr;

use ash::vk::{self, SubgroupFeatureFlags as Subgroup};
use spirv::Capability::{self, *};

use super::Adapter;
use super::features::EnabledFeatures;

/// Part of Vulkan 1.2.
const CORE_EXTENSIONS: [&str; 14] = [
    "SPV_KHR_variable_pointers",
    "SPV_KHR_storage_buffer_storage_class",
    "SPV_KHR_16bit_storage",
    "SPV_KHR_8bit_storage",
    "SPV_KHR_float_controls",
    "SPV_KHR_no_integer_wrap_decoration",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_vulkan_memory_model",
    "SPV_KHR_device_group",
    "SPV_EXT_descriptor_indexing",
    "SPV_EXT_physical_storage_buffer",
    "SPV_GOOGLE_decorate_string",
    "SPV_GOOGLE_hlsl_functionality1",
    "SPV_GOOGLE_user_type",
];

/// The operations on atomics that a feature covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AtomicOp {
    Integer,
    /// Loads, stores and exchanges.
    FloatAccess,
    FloatAdd,
    FloatMinMax,
}

/// A kind of atomic instruction. Devices offer each for buffers and for shared memory separately.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AtomicUse {
    pub op: AtomicOp,
    pub bits: u32,
    pub is_shared: bool,
}

/// What a SPIR-V module may declare on one device.
pub struct SpirvSupport {
    pub version: (u8, u8),
    pub capabilities: Vec<Capability>,
    pub extensions: Vec<&'static str>,
    pub atomics: Vec<AtomicUse>,
}

/// A Vulkan extension, the SPIR-V extension that it brings, and the features behind that. Each
/// feature has the capabilities that it allows.
type ByExtension = (
    &'static CStr,
    &'static str,
    Vec<(vk::Bool32, &'static [Capability])>,
);

fn by_extension(enabled: &EnabledFeatures) -> Vec<ByExtension> {
    let clock: vk::PhysicalDeviceShaderClockFeaturesKHR = enabled.requested();
    let matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR = enabled.requested();
    let rays: vk::PhysicalDeviceRayQueryFeaturesKHR = enabled.requested();
    let rotate: vk::PhysicalDeviceShaderSubgroupRotateFeaturesKHR = enabled.requested();
    let reconvergence: vk::PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR =
        enabled.requested();
    let flow: vk::PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR = enabled.requested();
    let layout: vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR = enabled.requested();
    // Atomics have their capabilities from `atomics`.
    let always = || vec![(vk::TRUE, &[][..])];
    vec![
        (
            c"VK_KHR_shader_non_semantic_info",
            "SPV_KHR_non_semantic_info",
            always(),
        ),
        (
            c"VK_EXT_shader_atomic_float",
            "SPV_EXT_shader_atomic_float_add",
            always(),
        ),
        (
            c"VK_EXT_shader_atomic_float2",
            "SPV_EXT_shader_atomic_float16_add",
            always(),
        ),
        (
            c"VK_EXT_shader_atomic_float2",
            "SPV_EXT_shader_atomic_float_min_max",
            always(),
        ),
        (
            c"VK_KHR_shader_clock",
            "SPV_KHR_shader_clock",
            vec![(
                clock.shader_subgroup_clock | clock.shader_device_clock,
                &[ShaderClockKHR],
            )],
        ),
        (
            c"VK_KHR_cooperative_matrix",
            "SPV_KHR_cooperative_matrix",
            vec![(matrix.cooperative_matrix, &[CooperativeMatrixKHR])],
        ),
        (
            c"VK_KHR_ray_query",
            "SPV_KHR_ray_query",
            vec![(rays.ray_query, &[RayQueryKHR])],
        ),
        (
            c"VK_KHR_shader_subgroup_rotate",
            "SPV_KHR_subgroup_rotate",
            vec![(rotate.shader_subgroup_rotate, &[GroupNonUniformRotateKHR])],
        ),
        (
            c"VK_KHR_shader_maximal_reconvergence",
            "SPV_KHR_maximal_reconvergence",
            vec![(reconvergence.shader_maximal_reconvergence, &[])],
        ),
        (
            c"VK_KHR_shader_subgroup_uniform_control_flow",
            "SPV_KHR_subgroup_uniform_control_flow",
            vec![(flow.shader_subgroup_uniform_control_flow, &[])],
        ),
        (
            c"VK_KHR_workgroup_memory_explicit_layout",
            "SPV_KHR_workgroup_memory_explicit_layout",
            vec![
                (
                    layout.workgroup_memory_explicit_layout,
                    &[WorkgroupMemoryExplicitLayoutKHR],
                ),
                (
                    layout.workgroup_memory_explicit_layout8_bit_access,
                    &[WorkgroupMemoryExplicitLayout8BitAccessKHR],
                ),
                (
                    layout.workgroup_memory_explicit_layout16_bit_access,
                    &[WorkgroupMemoryExplicitLayout16BitAccessKHR],
                ),
            ],
        ),
    ]
}

/// Each kind of atomic that is enabled, with the capability that a module declares for it.
#[rustfmt::skip]
fn atomics(enabled: &EnabledFeatures) -> Vec<(AtomicUse, Option<Capability>)> {
    use AtomicOp::*;
    let (v12, one) = (&enabled.features.v12, &enabled.features.atomic_float);
    let two: vk::PhysicalDeviceShaderAtomicFloat2FeaturesEXT = enabled.requested();
    // The features are those for buffers, and for shared memory.
    let table = [
        (Integer, 32, None, [vk::TRUE; 2]),
        (Integer, 64, Some(Int64Atomics), [v12.shader_buffer_int64_atomics, v12.shader_shared_int64_atomics]),
        (FloatAccess, 16, None, [two.shader_buffer_float16_atomics, two.shader_shared_float16_atomics]),
        (FloatAccess, 32, None, [one.shader_buffer_float32_atomics, one.shader_shared_float32_atomics]),
        (FloatAccess, 64, None, [one.shader_buffer_float64_atomics, one.shader_shared_float64_atomics]),
        (FloatAdd, 16, Some(AtomicFloat16AddEXT), [two.shader_buffer_float16_atomic_add, two.shader_shared_float16_atomic_add]),
        (FloatAdd, 32, Some(AtomicFloat32AddEXT), [one.shader_buffer_float32_atomic_add, one.shader_shared_float32_atomic_add]),
        (FloatAdd, 64, Some(AtomicFloat64AddEXT), [one.shader_buffer_float64_atomic_add, one.shader_shared_float64_atomic_add]),
        (FloatMinMax, 16, Some(AtomicFloat16MinMaxEXT), [two.shader_buffer_float16_atomic_min_max, two.shader_shared_float16_atomic_min_max]),
        (FloatMinMax, 32, Some(AtomicFloat32MinMaxEXT), [two.shader_buffer_float32_atomic_min_max, two.shader_shared_float32_atomic_min_max]),
        (FloatMinMax, 64, Some(AtomicFloat64MinMaxEXT), [two.shader_buffer_float64_atomic_min_max, two.shader_shared_float64_atomic_min_max]),
    ];
    let mut offered = Vec::new();
    for (op, bits, capability, features) in table {
        let classes = [false, true].into_iter().filter(|&is_shared| features[usize::from(is_shared)] != 0);
        offered.extend(classes.map(|is_shared| (AtomicUse { op, bits, is_shared }, capability)));
    }
    offered
}

impl SpirvSupport {
    pub(super) fn of(adapter: &Adapter, enabled: &EnabledFeatures) -> Self {
        let features = &enabled.features;
        let (core, v11, v12) = (&features.core, &features.v11, &features.v12);
        let subgroups = |operation| adapter.subgroup_operations.contains(operation).into();
        let dot_product = [
            DotProduct,
            DotProductInputAll,
            DotProductInput4x8Bit,
            DotProductInput4x8BitPacked,
        ];
        let by_feature: [(vk::Bool32, &[Capability]); 25] = [
            (
                vk::TRUE,
                &[Matrix, Shader, DeviceGroup, PhysicalStorageBufferAddresses],
            ),
            (core.shader_float64, &[Float64]),
            (core.shader_int64, &[Int64]),
            (core.shader_int16, &[Int16]),
            (v11.storage_buffer16_bit_access, &[StorageBuffer16BitAccess]),
            (
                v11.uniform_and_storage_buffer16_bit_access,
                &[UniformAndStorageBuffer16BitAccess],
            ),
            (v11.storage_push_constant16, &[StoragePushConstant16]),
            (
                v11.variable_pointers_storage_buffer,
                &[VariablePointersStorageBuffer],
            ),
            (v11.variable_pointers, &[VariablePointers]),
            (v12.storage_buffer8_bit_access, &[StorageBuffer8BitAccess]),
            (
                v12.uniform_and_storage_buffer8_bit_access,
                &[UniformAndStorageBuffer8BitAccess],
            ),
            (v12.storage_push_constant8, &[StoragePushConstant8]),
            (v12.shader_float16, &[Float16]),
            (v12.shader_int8, &[Int8]),
            (v12.vulkan_memory_model, &[VulkanMemoryModel]),
            (
                v12.vulkan_memory_model_device_scope,
                &[VulkanMemoryModelDeviceScope],
            ),
            (features.v13.shader_integer_dot_product, &dot_product),
            (subgroups(Subgroup::BASIC), &[GroupNonUniform]),
            (subgroups(Subgroup::VOTE), &[GroupNonUniformVote]),
            (
                subgroups(Subgroup::ARITHMETIC),
                &[GroupNonUniformArithmetic],
            ),
            (subgroups(Subgroup::BALLOT), &[GroupNonUniformBallot]),
            (subgroups(Subgroup::SHUFFLE), &[GroupNonUniformShuffle]),
            (
                subgroups(Subgroup::SHUFFLE_RELATIVE),
                &[GroupNonUniformShuffleRelative],
            ),
            (subgroups(Subgroup::CLUSTERED), &[GroupNonUniformClustered]),
            (subgroups(Subgroup::QUAD), &[GroupNonUniformQuad]),
        ];
        let offered = by_feature.iter().filter(|(feature, _)| *feature != 0);
        let mut support = Self {
            version: (1, 5),
            capabilities: offered.flat_map(|(_, list)| *list).copied().collect(),
            extensions: CORE_EXTENSIONS.to_vec(),
            atomics: Vec::new(),
        };
        for (atomic, capability) in atomics(enabled) {
            support.atomics.push(atomic);
            support.capabilities.extend(capability);
        }
        support.capabilities.extend(&adapter.float_controls);
        if adapter.usable_version >= vk::API_VERSION_1_3 {
            support.version = (1, 6);
            support
                .extensions
                .extend(["SPV_KHR_integer_dot_product", "SPV_KHR_non_semantic_info"]);
        }
        for (name, extension, features) in by_extension(enabled) {
            let on = features.iter().filter(|(feature, _)| *feature != 0);
            if enabled.has_extension(name) && on.clone().next().is_some() {
                support.extensions.push(extension);
                support.capabilities.extend(on.flat_map(|(_, list)| *list));
            }
        }
        support
    }
}

/// The rounding and denormal modes that a device offers for some width of float.
pub(super) fn float_controls(v12: &vk::PhysicalDeviceVulkan12Properties) -> Vec<Capability> {
    let modes = [
        (
            DenormPreserve,
            v12.shader_denorm_preserve_float32 | v12.shader_denorm_preserve_float64,
        ),
        (
            DenormFlushToZero,
            v12.shader_denorm_flush_to_zero_float32 | v12.shader_denorm_flush_to_zero_float64,
        ),
        (
            RoundingModeRTE,
            v12.shader_rounding_mode_rte_float32 | v12.shader_rounding_mode_rte_float64,
        ),
        (
            RoundingModeRTZ,
            v12.shader_rounding_mode_rtz_float32 | v12.shader_rounding_mode_rtz_float64,
        ),
        (
            SignedZeroInfNanPreserve,
            v12.shader_signed_zero_inf_nan_preserve_float32,
        ),
    ];
    modes
        .into_iter()
        .filter(|mode| mode.1 != 0)
        .map(|mode| mode.0)
        .collect()
}
