//! Rule 23: a kernel is accepted just if the features that it needs are on.

use ash::vk;

use crate::support::vulkan::Native;
use crate::support::*;

fn check_float_addition(
    spirv: &[u8],
    feature: fn(vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT) -> vk::Bool32,
) -> Outcome {
    let gpu = gpu()?;
    let native = Native::of(&gpu, 0)?;
    let mut offered = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT::default();
    let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut offered);
    // SAFETY: the physical device is live, and it skips a struct that it does not know.
    unsafe { (native.instance).get_physical_device_features2(native.physical_device, &mut all) };
    if feature(offered) == vk::FALSE {
        refused!(gpu.kernel(spirv), VKF_ERROR_UNSUPPORTED, "which the device");
        return Ok(());
    }
    let (sum, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, 4)?, gpu.stream()?);
    stream.set(&sum, 0, 4)?;
    let ranges = [range(&sum, 4, VKF_ACCESS_READ_WRITE, 0)];
    stream.launch(&gpu.kernel(spirv)?, [1; 3], &[0; 8], &ranges)?;
    assert_eq!(stream.read(&sum, 4)?, 32_f32.to_ne_bytes());
    Ok(())
}

#[apply(case!)]
fn floats_are_added_in_a_buffer_or_the_kernel_is_refused() -> Outcome {
    let spirv = include_bytes!("../../kernels/add_in_buffer.spv");
    check_float_addition(spirv, |offered| offered.shader_buffer_float32_atomic_add)
}

#[apply(case!)]
fn floats_are_added_in_shared_memory_or_the_kernel_is_refused() -> Outcome {
    let spirv = include_bytes!("../../kernels/add_in_shared.spv");
    check_float_addition(spirv, |offered| offered.shader_shared_float32_atomic_add)
}

#[apply(case!)]
fn a_capability_needs_its_feature_as_well_as_its_extension() -> Outcome {
    let spirv = include_bytes!("../../kernels/clock.spv");
    let names = [ash::khr::shader_clock::NAME.as_ptr()];
    let clock = vk::PhysicalDeviceShaderClockFeaturesKHR::default().shader_subgroup_clock(true);
    let features = VkfNativeFeatures {
        data: (&raw const clock).cast(),
        size: size_of_val(&clock),
    };
    let context = |feature_count| {
        Context::from_desc(&sized!(VkfContextDesc {
            extension_count: 1,
            extensions: names.as_ptr(),
            feature_count: feature_count,
            features: &features
        }))
    };
    match context(1) {
        Err(error) if error.status == VKF_ERROR_UNSUPPORTED => {
            return Err(Stop::Skipped(error.message));
        }
        with_both => drop(with_both?.kernel(spirv)?),
    }
    refused!(
        context(0)?.kernel(spirv),
        VKF_ERROR_UNSUPPORTED,
        "ShaderClockKHR",
        "its feature"
    );
    Ok(())
}
