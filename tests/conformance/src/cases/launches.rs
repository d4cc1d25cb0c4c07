//! Rule 23: kernels.

use crate::support::kernels::{
    AFFINE, Affine, CONSTANTS, DESCRIPTOR, ECHO, put_address, with_inserted,
};
use crate::support::*;

#[apply(per_kind!)]
fn a_kernel_reads_and_writes_in_place_or_is_told_why_not(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (region, stream) = (gpu.region(kind, 100_000)?, gpu.mirrored()?);
    if gpu.kernels_reach(&region)? {
        stream.stir(region.at(4), 99_000, 1)?;
        stream.map(region.at(50_004), region.at(12), 40_000, Affine::stir(2))?;
    } else {
        let cause = if kind == Pageable {
            "pageable"
        } else {
            "staged"
        };
        invalid!(stream.stir(&region, 4, 1), cause, hex(&region));
        invalid!(gpu.device_address(0, &region, 4), cause, hex(&region));
        invalid!(gpu.native_buffer(0, &region, 4), cause, hex(&region));
    }
    Ok(stream.check([&region])?)
}

#[apply(case!)]
fn a_range_that_runs_out_of_its_registration_is_refused() -> Outcome {
    let gpu = gpu()?;
    let (memory, stream) = (gpu.region(Pageable, 4096)?, gpu.mirrored()?);
    let _registration = gpu.register(&memory, 100, 0)?;
    assert!(stream.stir(&memory, 104, 1).is_err());
    assert!(gpu.device_address(0, &memory, 101).is_err());
    Ok(stream.check([&memory])?)
}

/// Launches echo.comp behind a gate, spoils the caller's arrays, and gives what the kernel wrote.
fn echo(gpu: &Gpu, kernel: &Kernel, groups: [u32; 3], rest: &[u32]) -> Result<Vec<u32>> {
    let (out, stream) = (gpu.alloc(VKF_MEMORY_MANAGED, 34 * 4)?, gpu.stream()?);
    out.ptr().fill(0, out.size());
    let mut args = [&[0, 0], rest].concat();
    let mut ranges = vec![range(&out, out.size(), VKF_ACCESS_READ_WRITE, 0)];
    let gate = Gate::hold(&stream)?;
    stream.launch(kernel, groups, bytes_of(&args), &ranges)?;
    assert_eq!(args[..2], [0, 0], "the caller's arguments were changed");
    args.fill(!0);
    ranges.fill(VkfRange::default());
    gate.release();
    Ok(spirv_words(&stream.read(&out, out.size())?))
}

#[apply(case!)]
fn arguments_are_copied_at_the_call_and_the_rest_is_zero() -> Outcome {
    let gpu = gpu()?;
    let (kernel, rest) = (gpu.kernel(ECHO)?, Vec::from_iter(101..131));
    assert_eq!(echo(&gpu, &kernel, [1; 3], &rest)?[..30], rest);
    assert_eq!(
        echo(&gpu, &kernel, [1; 3], &[5])?[..30],
        [&[5][..], &[0; 29]].concat()
    );
    Ok(())
}

#[apply(case!)]
fn every_group_runs_once_and_a_count_of_zero_runs_none() -> Outcome {
    let gpu = gpu()?;
    let kernel = gpu.kernel(ECHO)?;
    assert_eq!(echo(&gpu, &kernel, [7, 5, 3], &[])?[30..], [7, 5, 3, 105]);
    for axis in 0..3 {
        let mut groups = [2; 3];
        groups[axis] = 0;
        assert_eq!(echo(&gpu, &kernel, groups, &[1])?, [0; 34]);
        if let Some(over) = gpu.device.max_group_count[axis].checked_add(1) {
            groups[axis] = over;
            invalid!(echo(&gpu, &kernel, groups, &[]), over);
        }
    }
    Ok(())
}

/// An empty launch must not count as having overwritten its ranges.
#[apply(case!)]
fn a_launch_of_no_groups_loses_no_managed_bytes() -> Outcome {
    let gpu = gpu()?;
    let (managed, stream) = (gpu.region(Managed, 4096)?, gpu.mirrored()?);
    let ranges = [range(&managed, 4096, VKF_ACCESS_OVERWRITE, VKF_NO_ARG)];
    stream.launch(gpu.affine()?, [0, 1, 1], &[], &ranges)?;
    Ok(stream.check([&managed])?)
}

#[apply(case!)]
fn an_address_replaces_eight_aligned_bytes_that_hold_zero_or_the_pointer() -> Outcome {
    let gpu = gpu()?;
    let (kernel, stream) = (gpu.kernel(ECHO)?, gpu.stream()?);
    let (out, named) = (
        gpu.alloc(VKF_MEMORY_HOST, 34 * 4)?,
        gpu.alloc(VKF_MEMORY_DEVICE, 100)?,
    );
    let launch = |args: &[u32], others: &[VkfRange]| {
        let ranges = [&[range(&out, out.size(), VKF_ACCESS_READ_WRITE, 0)], others].concat();
        stream.launch(&kernel, [1; 3], bytes_of(args), &ranges)
    };
    let at = |offset| range(named.at(3), 97, VKF_ACCESS_READ, offset);
    let mut args = [0; 32];
    put_address(&mut args, 4, named.at(3).0 as u64);
    launch(
        &args,
        &[
            at(8),
            at(16),
            range(Ptr::NULL, 0, VKF_ACCESS_READ, 24),
            at(120),
        ],
    )?;
    let mut expected = [0; 30];
    for word in [0, 2, 28] {
        put_address(&mut expected, word, gpu.device_address(0, named.at(3), 97)?);
    }
    assert_eq!(spirv_words(&stream.read(&out, 120)?), expected);

    args[10] = 1;
    for offset in [36, 40, 128, u32::MAX - 7] {
        invalid!(launch(&args, &[at(offset)]), offset);
    }
    invalid!(launch(&args[..15], &[at(56)]), 56);
    invalid!(launch(&args, &[at(56), at(56)]), 56);
    let too_long = vec![0; gpu.device.max_args_size as usize / 4 + 1];
    invalid!(launch(&too_long, &[]), too_long.len() * 4);
    Ok(())
}

#[apply(case!)]
fn memory_that_is_not_listed_is_still_used_in_order() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for size in ROUTE_SIZES {
        step!("{size} bytes");
        let [host, dst, src] = gpu.regions([Host, Device, Device], size)?;
        let mut args = Affine::COPY.args(size);
        put_address(&mut args, 0, gpu.device_address(0, &dst, size)?);
        put_address(&mut args, 2, gpu.device_address(0, &src, size)?);
        let gate = Gate::hold(&stream)?;
        stream.copy(&src, &host, size)?;
        stream.launch(gpu.affine()?, Affine::groups(size), bytes_of(&args), &[])?;
        dst.at(0).expect_copy(src.at(0), size);
        stream.set(&src, 0, size)?;
        stream.copy(host.at(1), &dst, size - 1)?;
        gate.release();
        stream.check([&host, &dst, &src])?;
    }
    Ok(())
}

#[apply(case!)]
fn specialisation_constants_take_their_values_or_their_defaults() -> Outcome {
    let gpu = gpu()?;
    let run = |builder: KernelBuilder| {
        Result::Ok(echo(&gpu, &builder.build(&gpu)?, [1; 3], &[])?[..4].to_vec())
    };
    let plain = Kernel::builder(CONSTANTS);
    assert_eq!(run(plain.clone())?, [7, 0.5f32.to_bits(), 0, 1]);
    let values = [99, 2.5f32.to_bits(), 1, 24];
    let with = |builder: KernelBuilder, id: u32| {
        builder.constant(id, id % 2 * 4, values[id as usize].into())
    };
    assert_eq!(
        run((0..4).fold(plain.clone(), with).constant(77, 8, 1))?,
        values
    );
    for size in [3, 8] {
        invalid!(plain.clone().constant(0, size, 1).build(&gpu), size);
    }
    let too_wide = gpu.device.max_group_size[0] + 1;
    refused!(
        plain.constant(3, 4, too_wide.into()).build(&gpu),
        VKF_ERROR_UNSUPPORTED,
        too_wide
    );
    Ok(())
}

#[apply(case!)]
fn the_entry_point_is_found_by_its_name() -> Outcome {
    let gpu = gpu()?;
    let mut renamed = ECHO.to_vec();
    let name = renamed
        .windows(5)
        .position(|bytes| bytes == b"main\0")
        .expect("it has an entry point");
    renamed[name..name + 4].copy_from_slice(b"echo");
    invalid!(gpu.kernel(&renamed), "main", "echo");
    invalid!(
        Kernel::builder(ECHO).entry_point("absent").build(&gpu),
        "absent"
    );
    let kernel = Kernel::builder(&renamed).entry_point("echo").build(&gpu)?;
    // The module is copied at the call.
    renamed.fill(0);
    assert_eq!(echo(&gpu, &kernel, [1; 3], &[5])?[0], 5);
    Ok(())
}

#[apply(case!)]
fn a_module_that_is_cut_short_or_is_not_spirv_is_refused() -> Outcome {
    let gpu = gpu()?;
    for size in 0..AFFINE.len() {
        step!("the first {size} bytes");
        invalid!(gpu.kernel(&AFFINE[..size]));
    }
    step!("GLSL");
    invalid!(
        gpu.kernel(&b"#version 460\nvoid main() {}\n".repeat(4)),
        "SPIR-V"
    );
    let desc = sized!(VkfKernelDesc { spirv_size: 100 });
    invalid!(kernels::try_descriptor(&gpu, &desc));
    Ok(())
}

#[apply(case!)]
fn a_module_that_needs_what_the_device_lacks_is_refused_with_the_cause() -> Outcome {
    const OP_CAPABILITY: u16 = 17;
    const RAY_QUERY: u32 = 4472;
    let gpu = gpu()?;
    refused!(gpu.kernel(DESCRIPTOR), VKF_ERROR_UNSUPPORTED, "descriptor");
    let needing = |capability| {
        with_inserted(
            AFFINE,
            OP_CAPABILITY,
            &[2 << 16 | u32::from(OP_CAPABILITY), capability],
        )
    };
    refused!(
        gpu.kernel(&needing(RAY_QUERY)),
        VKF_ERROR_UNSUPPORTED,
        "RayQuery"
    );
    for (flag, capability, name) in [
        (VKF_DEVICE_FLOAT64, 10, "Float64"),
        (VKF_DEVICE_INT64, 11, "Int64"),
    ] {
        match gpu.kernel(&needing(capability)) {
            kernel if gpu.has(flag) => kernel?.destroy()?,
            kernel => refused!(kernel, VKF_ERROR_UNSUPPORTED, name),
        }
    }
    Ok(())
}
