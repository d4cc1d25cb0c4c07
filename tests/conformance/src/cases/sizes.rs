//! Production sizes, and offsets past 2^32. Most need a real card and a large machine.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::kernels::Affine;
use crate::support::*;

const PROBE: usize = 8 * KIB;

/// Lets one large test run at a time, and skips it unless the device has room.
fn room_for(gpu: &Gpu, device_bytes: usize) -> Outcome<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    need!(
        !gpu.has(VKF_DEVICE_SOFTWARE),
        "a software device has no room for production sizes"
    );
    need!(
        gpu.has(VKF_DEVICE_SPARSE) || device_bytes as u64 <= gpu.device.max_allocation_size,
        "the device has no sparse binding"
    );
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let free = gpu.mem_info(0)?.0 as usize;
    need!(
        device_bytes + 4 * GIB <= free,
        "it needs {} GiB of device memory, and {} are free",
        device_bytes / GIB + 4,
        free / GIB
    );
    Ok(turn)
}

/// Places at both ends of a range, and across each GiB boundary inside it.
fn probes(size: usize) -> Vec<usize> {
    let boundaries = (GIB..size - 2 * PROBE)
        .step_by(GIB)
        .map(|boundary| boundary - PROBE / 2);
    boundaries.chain([0, size - PROBE]).collect()
}

fn stamp(offset: usize) -> Vec<u8> {
    seeded_bytes(offset as u64, PROBE)
}

/// Writes and reads across each boundary by copies, and by a kernel at the start's address.
fn check_contiguous(gpu: &Gpu, block: &Buffer) -> Outcome {
    let (stream, size) = (gpu.stream()?, block.size());
    let base = gpu.device_address(0, block, size)?;
    stream.set(block, 0x33, size)?;
    let change = Affine::stir(1);
    for offset in probes(size) {
        stream.write(block.at(offset), &stamp(offset)[..PROBE - 4])?;
        let mut args = change.args(PROBE);
        [0, 2]
            .into_iter()
            .for_each(|word| kernels::put_address(&mut args, word, base + offset as u64));
        stream.launch(gpu.affine()?, [1; 3], bytes_of(&args), &[])?;
    }
    for offset in probes(size) {
        let expected = change.of_bytes(&[&stamp(offset)[..PROBE - 4], &[0x33; 4]].concat());
        assert_same(
            format_args!("offset {offset}"),
            &stream.read(block.at(offset), PROBE)?,
            &expected,
        );
    }
    Ok(())
}

/// Rule 3.
#[apply(slow!)]
fn an_allocation_above_the_drivers_limit_is_contiguous_or_the_error_says_why() -> Outcome {
    let gpu = gpu()?;
    let largest = gpu.device.max_allocation_size as usize;
    need!(
        largest <= 8 * GIB,
        "the driver allows {largest} bytes in one allocation"
    );
    let size = largest.next_multiple_of(MIB) + 2 * MIB;
    let turn = room_for(&gpu, size);
    match gpu.alloc(VKF_MEMORY_DEVICE, size) {
        Err(error) if turn.is_err() => {
            let known = [VKF_ERROR_OUT_OF_MEMORY, VKF_ERROR_UNSUPPORTED].contains(&error.status);
            assert!(
                known && mentions(&error.message, &size.to_string()),
                "{error:?}"
            );
            Ok(())
        }
        block => check_contiguous(&gpu, &block?),
    }
}

fn check_24_gib(flags: u32) -> Outcome {
    let gpu = gpu()?;
    let _turn = room_for(&gpu, 24 * GIB)?;
    let block = gpu.alloc_with(0, VKF_MEMORY_DEVICE, 24 * GIB, 0, flags)?;
    let address = gpu.device_address(0, &block, 24 * GIB)? as usize;
    assert_eq!(address % (2 * MIB), 0);
    assert!(flags == 0 || address == block.ptr().0);
    check_contiguous(&gpu, &block)?;
    block.free()?;
    Ok(gpu.trim(0)?)
}

#[apply(slow!)]
fn one_allocation_holds_24_gib() -> Outcome {
    check_24_gib(0)
}

#[apply(slow!)]
fn one_same_address_allocation_holds_24_gib() -> Outcome {
    check_24_gib(VKF_ALLOC_SAME_ADDRESS)
}

#[apply(slow!)]
fn copies_and_sets_of_over_4_gib_are_exact_also_at_offsets_past_that() -> Outcome {
    const SIZE: usize = 4 * GIB + 4 * KIB;
    let gpu = gpu()?;
    os::need_host_memory(SIZE)?;
    let _turn = room_for(&gpu, 2 * SIZE + MIB)?;
    let (block, stream) = (gpu.alloc(VKF_MEMORY_DEVICE, 2 * SIZE + MIB)?, gpu.stream()?);
    let (low, high, host) = (block.at(1), block.at(SIZE + 7), Mapping::anonymous(SIZE)?);
    let check = |ptr: Ptr, expected: &dyn Fn(usize) -> Vec<u8>| {
        probes(SIZE).into_iter().try_for_each(|offset| {
            assert_same(
                format_args!("offset {offset}"),
                &stream.read(ptr + offset, PROBE)?,
                &expected(offset),
            );
            Result::Ok(())
        })
    };
    step!("a set");
    stream.set(&block, 1, block.size())?;
    stream.set(high, 2, SIZE)?;
    check(high, &|_| vec![2; PROBE])?;
    step!("within the device");
    probes(SIZE)
        .into_iter()
        .try_for_each(|offset| stream.write(low + offset, &stamp(offset)))?;
    stream.copy(high, low, SIZE)?;
    check(high, &stamp)?;
    step!("a pageable download");
    stream.copy(&host, high, SIZE)?;
    check(host.ptr(), &stamp)?;
    assert_filled(&host.bytes()[3 * GIB + MIB..][..64 * MIB], 1);
    step!("a registered upload");
    let _registration = gpu.register(&host, SIZE, 0)?;
    stream.set(high, 3, SIZE)?;
    stream.copy(high, &host, SIZE)?;
    check(high, &stamp)?;
    assert_eq!(
        [
            stream.read(block.at(SIZE + 6), 1)?,
            stream.read(high + SIZE, 1)?
        ],
        [[1]; 2]
    );
    Ok(())
}

#[apply(slow!)]
fn a_shared_memory_segment_of_16_gib_can_be_registered() -> Outcome {
    const SIZE: usize = 16 * GIB;
    let gpu = gpu()?;
    os::need_host_memory(SIZE)?;
    let _turn = room_for(&gpu, GIB)?;
    let (segment, stream) = (os::memfd_mapping(SIZE)?, gpu.stream()?);
    let (device, _registration) = (
        gpu.alloc(VKF_MEMORY_DEVICE, 4 * MIB)?,
        gpu.register(&segment, SIZE, 0)?,
    );
    for offset in probes(SIZE) {
        step!("offset {offset}");
        segment.at(offset).write(&stamp(offset));
        // A bulk copy that spans the boundary, and a small one back across it.
        let start = offset.clamp(MIB, SIZE - 3 * MIB) - MIB;
        stream.copy(&device, segment.at(start), 4 * MIB)?;
        stream.copy(segment.at(offset + 1), device.at(offset - start), PROBE - 1)?;
        stream.synchronize()?;
        assert_same(
            "the round trip",
            &segment.at(offset + 1).read(PROBE - 1),
            &stamp(offset)[..PROBE - 1],
        );
    }
    Ok(())
}

/// It touches three pages, so it runs anywhere.
#[apply(case!)]
fn rows_more_than_4_gib_apart_are_found() -> Outcome {
    const PITCH: usize = 4 * GIB + 12;
    let gpu = gpu()?;
    let far = os::memfd_mapping(PITCH + 100)?;
    let (device, stream) = (gpu.region(Device, 200)?, gpu.stream()?);
    stream.copy_2d((far.ptr(), PITCH), (device.ptr, 0), 100, 2)?;
    device
        .at(0)
        .check(&[far.ptr().read(100), far.at(PITCH).read(100)].concat());
    stream.set_2d((far.at(1), PITCH), 9, 99, 2)?;
    assert_filled(&far.at(PITCH + 1).read(99), 9);
    Ok(())
}
