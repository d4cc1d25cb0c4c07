//! Rule 30: CUDA kernels as they are. The tests of calls run them too.

use crate::support::kernels::{Affine, CUDA};
use crate::support::*;

fn ptx_gpu() -> Outcome<Lease> {
    let gpu = gpu()?;
    need!(gpu.has(VKF_DEVICE_PTX), "the device takes no PTX");
    Ok(gpu)
}

fn entry(gpu: &Gpu, name: &str) -> Result<Kernel> {
    Kernel::builder(CUDA).entry_point(name).build(gpu)
}

#[apply(case!)]
fn a_device_takes_ptx_as_its_flag_says_or_tells_why_not() -> Outcome {
    let gpu = gpu()?;
    if gpu.has(VKF_DEVICE_PTX) {
        let stream = gpu.stream()?;
        stream.call(&entry(&gpu, "empty")?, Grid::linear(1, 1), &[], &[])?;
        return Ok(stream.synchronize()?);
    }
    let is_disabled = gpu.device.disabled_flags & VKF_DEVICE_PTX != 0;
    let cause = if is_disabled {
        "VKFERRY_DISABLE"
    } else {
        "NVIDIA"
    };
    refused!(
        entry(&gpu, "empty"),
        VKF_ERROR_UNSUPPORTED,
        "PTX",
        gpu.device.name(),
        cause
    );
    Ok(())
}

#[apply(isolated!)]
fn only_a_context_that_asks_for_ptx_takes_it_or_starts_cuda() -> Outcome {
    let plain = Gpu::fresh()?;
    need!(plain.has(VKF_DEVICE_PTX), "the device takes no PTX");
    refused!(
        entry(&plain, "empty"),
        VKF_ERROR_UNSUPPORTED,
        "VKF_CONTEXT_PTX"
    );
    assert!(!os::is_mapped("libcuda.so")?);
    let asking = Gpu::build(&Context::builder().flags(VKF_CONTEXT_PTX))?;
    assert!(os::is_mapped("libcuda.so")?);
    Ok(entry(&asking, "empty").map(drop)?)
}

#[apply(isolated!)]
fn a_card_that_is_hidden_from_cuda_opens_without_ptx() -> Outcome {
    need!(
        default_device()?.has(VKF_DEVICE_PTX),
        "the device takes no PTX"
    );
    let _mask = os::Variable::set("CUDA_VISIBLE_DEVICES", "");
    let gpu = Gpu::build(&Context::builder().flags(VKF_CONTEXT_PTX))?;
    assert!(!gpu.has(VKF_DEVICE_PTX));
    refused!(
        entry(&gpu, "empty"),
        VKF_ERROR_UNSUPPORTED,
        "CUDA_VISIBLE_DEVICES"
    );
    Ok(())
}

#[apply(case!)]
fn cuda_kernels_take_turns_with_shaders_and_copies_on_the_same_bytes() -> Outcome {
    let gpu = ptx_gpu()?;
    let (kernel, stream) = (entry(&gpu, "affine")?, gpu.mirrored()?);
    gpu.warm_up()?;
    for size in ROUTE_SIZES.repeat(2) {
        step!("{size} bytes");
        let regions @ [host, device, managed] = &gpu.regions([Host, Device, Managed], size)?;
        let gate = Gate::hold(&stream)?;
        for salt in 0..10 {
            stream.copy(device, host, size)?;
            for (dst, src) in [(managed, device), (device, managed), (managed, device)] {
                let affine = Affine::stir(salt);
                affine.call(&stream, &kernel, [dst.ptr, src.ptr], size, &[])?;
                dst.at(0)
                    .expect(&affine.of_bytes(&src.at(0).expected(size)));
                stream.stir(dst, size, 7)?;
            }
            stream.copy(host, managed, size)?;
        }
        gate.release();
        stream.check(regions)?;
    }
    Ok(())
}

#[apply(case!)]
fn numbers_stay_numbers_even_if_they_have_the_bits_of_a_pointer() -> Outcome {
    let gpu = ptx_gpu()?;
    let (kernel, stream) = (entry(&gpu, "numbers")?, gpu.stream()?);
    let dst = gpu.alloc(VKF_MEMORY_DEVICE, 48)?;
    let (pointer, bits) = (dst.ptr(), dst.ptr().0 as u64);
    let given = [bits; 2];
    let args = [
        arg(&pointer),
        arg(&given),
        arg(&-3_i8),
        arg(&5_000_000_000_u64),
    ];
    stream.set(&dst, 0, 48)?;
    stream.call(&kernel, Grid::linear(1, 32), &args, &[])?;
    let (low, high) = (f64::from(bits as u32), (bits >> 32) as f64);
    let expected = [low, high, f64::from_bits(bits), -3.0, 5e9, 8.0 * 17.0];
    assert_eq!(
        stream.read(&dst, 48)?,
        expected.map(f64::to_ne_bytes).concat()
    );
    invalid!(
        stream.call(&kernel, Grid::linear(1, 64), &args, &[]),
        64,
        "launch bounds",
        32
    );
    invalid!(stream.launch(&kernel, [1; 3], &[], &[]), "vkf_kernel_call");
    Ok(())
}

#[apply(case!)]
fn a_kernel_with_many_registers_runs_in_the_largest_workgroup() -> Outcome {
    let gpu = ptx_gpu()?;
    let (kernel, stream) = (entry(&gpu, "crowded")?, gpu.mirrored()?);
    let memory = gpu.region(Device, 1024 * 96 * 4)?;
    for threads in [256, 300, 1024] {
        stream.call(&kernel, Grid::linear(1, threads), &[arg(&memory.ptr)], &[])?;
        let mut words = spirv_words(&memory.at(0).expected(threads as usize * 96 * 4));
        words.chunks_mut(96).for_each(<[u32]>::reverse);
        memory.at(0).expect(bytes_of(&words));
    }
    Ok(stream.check([&memory])?)
}

#[apply(case!)]
fn ptx_that_cannot_run_is_refused_with_the_cause() -> Outcome {
    let gpu = ptx_gpu()?;
    invalid!(entry(&gpu, "prints"), "mangled", "_Z6printsi");
    refused!(entry(&gpu, "_Z6printsi"), VKF_ERROR_UNSUPPORTED, "printf");
    let text = String::from_utf8_lossy(CUDA);
    for (good, bad) in [
        ("ret;", "retire;"),
        (".version 9.0", ".version 99.0"),
        ("sm_75", "sm_990"),
    ] {
        let changed = text.replace(good, bad);
        assert_ne!(changed, text);
        invalid!(
            Kernel::builder(changed.as_bytes())
                .entry_point("affine")
                .build(&gpu),
            "ptxas"
        );
    }
    Ok(())
}
