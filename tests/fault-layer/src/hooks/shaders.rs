//! Shader modules and pipelines.

use std::collections::HashMap;
use std::hash::Hash;

use ash::vk;

use super::Callbacks;
use super::chain::array;
use super::state::DEVICES;
use crate::job::Shader;
use crate::lock;
use crate::profile::PROFILE;
use crate::unmask::unmask_accesses;

/// A new object can have the handle of one that was destroyed.
fn note<T: Eq + Hash>(known: &mut HashMap<T, Shader>, handle: T, shader: Option<Shader>) {
    match shader {
        Some(shader) => known.insert(handle, shader),
        None => known.remove(&handle),
    };
}

hooks! {
    fn vkCreateShaderModule(
        handle: vk::Device,
        info: *const vk::ShaderModuleCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::ShaderModule,
    ) -> vk::Result {
        may_fail!("vkCreateShaderModule");
        let (device, info) = (DEVICES.get(handle), *info);
        let shader = Shader::recognise(array(info.p_code.cast(), info.code_size as u32));
        let code = array(info.p_code, info.code_size as u32 / 4);
        let rewritten = PROFILE.addresses.and_then(|masked| unmask_accesses(code, masked.mask));
        let info = info.code(rewritten.as_deref().unwrap_or(code));
        let result = (device.next.fp_v1_0().create_shader_module)(handle, &info, callbacks, out);
        if result == vk::Result::SUCCESS {
            note(&mut lock(&device.known_modules), *out, shader);
        }
        device.created("VkShaderModule", 1, result)
    }

    fn vkCreateComputePipelines(
        handle: vk::Device,
        cache: vk::PipelineCache,
        count: u32,
        infos: *const vk::ComputePipelineCreateInfo,
        callbacks: Callbacks,
        out: *mut vk::Pipeline,
    ) -> vk::Result {
        // A pipeline that was not made is null, also after a failure.
        out.write_bytes(0, count as usize);
        may_fail!("vkCreateComputePipelines");
        let device = DEVICES.get(handle);
        let create = device.next.fp_v1_0().create_compute_pipelines;
        let result = create(handle, cache, count, infos, callbacks, out);
        for (info, &pipeline) in array(infos, count).iter().zip(array(out, count)) {
            let shader = lock(&device.known_modules).get(&info.stage.module).copied();
            note(&mut lock(&device.known_pipelines), pipeline, shader);
        }
        device.created("VkPipeline", count, result)
    }
}
