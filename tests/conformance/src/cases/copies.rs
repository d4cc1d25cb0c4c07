//! Rule 1: copies and sets are exact, between all kinds and at every size and alignment.

use crate::support::*;

/// Bytes on each side of a range, which must not change.
const MARGIN: usize = 64;

fn room() -> usize {
    threshold_sizes().last().expect("there are sizes") + 3 * MARGIN
}

#[apply(per_kind!)]
fn copies_are_exact_around_every_threshold_from(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (src, stream) = (gpu.region(kind, room())?, gpu.mirrored()?);
    let mut rng = Rng::new(1);
    for dst_kind in Kind::ALL {
        let dst = gpu.region(dst_kind, room())?;
        for size in threshold_sizes() {
            // A power of two goes aligned, as the fastest paths want it.
            let unit = if size.is_power_of_two() { 16 } else { 1 };
            let [to, from] = [MARGIN, 0].map(|start| start + rng.below(MARGIN / unit) * unit);
            step!("{size} bytes from offset {from} to {dst_kind:?} at {to}");
            stream.copy(dst.at(to), src.at(from), size)?;
            stream.check_part(dst.at(0), size + 3 * MARGIN)?;
        }
    }
    Ok(stream.check([&src])?)
}

#[apply(per_kind!)]
fn sets_are_exact_around_every_threshold_in(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (dst, stream) = (gpu.region(kind, room())?, gpu.mirrored()?);
    for (size, value) in threshold_sizes()
        .into_iter()
        .zip((1..=255).step_by(2).cycle())
    {
        for misalignment in [0, 1 + size % 15] {
            step!("{size} bytes, {misalignment} past alignment");
            stream.set(
                dst.at(MARGIN + misalignment),
                value - u8::from(misalignment == 0),
                size,
            )?;
            stream.check_part(dst.at(0), size + 3 * MARGIN)?;
        }
    }
    Ok(())
}

/// Lengths that leave every remainder, below and above a workgroup's reach.
fn ragged_lengths() -> Vec<usize> {
    let usual = (1..=33).chain([63, 65, 255, 257, 4095, 4099]);
    by_effort(
        vec![1, 3, 6, 17, 37, 261],
        usual.collect(),
        (1..=300).collect(),
    )
}

/// Every pair of offsets within 16 bytes, for each length, each in a cell of its own.
fn copy_at_every_alignment(dst_kind: Kind, src_kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let cell = |length: usize| (length + 31).next_multiple_of(16);
    let size = ragged_lengths().into_iter().map(cell).sum::<usize>() * 256;
    let ([dst, src], stream) = (gpu.regions([dst_kind, src_kind], size)?, gpu.mirrored()?);
    let mut start = 0;
    for length in ragged_lengths() {
        for pair in 0..256 {
            stream.copy(dst.at(start + pair / 16), src.at(start + pair % 16), length)?;
            start += cell(length);
        }
    }
    Ok(stream.check([&dst, &src])?)
}

#[apply(case!)]
fn uploads_are_exact_at_every_alignment_and_ragged_length() -> Outcome {
    copy_at_every_alignment(Device, Host)
}

#[apply(case!)]
fn pageable_uploads_are_exact_at_every_alignment_and_ragged_length() -> Outcome {
    copy_at_every_alignment(Device, Pageable)
}

#[apply(case!)]
fn downloads_are_exact_at_every_alignment_and_ragged_length() -> Outcome {
    copy_at_every_alignment(Registered, Device)
}

#[apply(case!)]
fn device_copies_are_exact_at_every_alignment_and_ragged_length() -> Outcome {
    copy_at_every_alignment(Device, Device)
}

#[apply(slow!)]
fn bulk_copies_are_exact_at_every_alignment() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for kinds in [[Device, Device], [Device, Host], [Host, Device]] {
        let [dst, src] = gpu.regions(kinds, MIB + 4 * MARGIN)?;
        for (to, from) in (0..16).flat_map(|to| [(to, to), (to, 16 + (to * 5 + 3) % 16)]) {
            step!("{kinds:?}, from offset {from} to {to}");
            stream.copy(
                dst.at(MARGIN + to),
                src.at(from + to * 16 % 128),
                MIB + to * 3,
            )?;
            stream.check([&dst])?;
        }
    }
    Ok(())
}

/// Neighbours share words, so a route that writes whole words would lose bytes.
#[apply(per_kind!)]
fn tiny_neighbouring_copies_and_sets_keep_each_others_bytes_in(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let size = if kind == Pageable {
        300
    } else {
        by_effort(2000, 10_000, 50_000)
    };
    let ([dst, src], stream) = (gpu.regions([kind, Device], size + 8)?, gpu.mirrored()?);
    let (mut rng, mut offset) = (Rng::new(2), 0);
    while offset < size {
        let length = rng.between(1, 7);
        match rng.below(3) {
            0 => stream.set(dst.at(offset), offset as u8, length)?,
            _ => stream.copy(dst.at(offset), src.at(rng.below(size)), length)?,
        }
        offset += length + rng.below(2);
    }
    Ok(stream.check([&dst])?)
}

/// Rule 1: a copy owns its bytes, not the words around them.
#[apply(case!)]
fn two_streams_write_alternate_bytes_of_the_same_words() -> Outcome {
    let gpu = gpu()?;
    let [dst, src] = gpu.regions([Device, Host], 2000)?;
    let streams = [gpu.mirrored()?, gpu.mirrored()?];
    let gates = [Gate::hold(&streams[0])?, Gate::hold(&streams[1])?];
    for offset in 0..dst.size {
        streams[offset % 2].copy(dst.at(offset), src.at(offset), 1)?;
    }
    drop(gates);
    gpu.synchronize()?;
    Ok(streams[0].check([&dst])?)
}

#[apply(per_kind!)]
fn patterns_of_1_to_16_bytes_repeat_from_any_offset_in(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (dst, stream) = (gpu.region(kind, 5 * MIB)?, gpu.mirrored()?);
    for length in 1..=16 {
        let large = by_effort(length == 3, [3, 4, 13, 16].contains(&length), true);
        let sizes = [length, 100, 1000, 70_000]
            .into_iter()
            .chain(large.then_some(4 * MIB + 999));
        for (size, index) in sizes.zip(0..) {
            let (size, offset) = (size / length * length, MARGIN + index * (length + 3) % 16);
            step!("{size} bytes at {offset}, with a pattern of {length}");
            stream.set_pattern(dst.at(offset), &seeded_bytes(size as u64, length), size)?;
            stream.check_part(dst.at(0), size + 3 * MARGIN)?;
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_pattern_is_read_at_the_call_and_must_divide_the_size() -> Outcome {
    let gpu = gpu()?;
    let (dst, stream) = (gpu.region(Device, 340)?, gpu.mirrored()?);
    let gate = Gate::hold(&stream)?;
    let mut pattern = [1, 2, 3];
    stream.set_pattern(dst.at(1), &pattern, 300)?;
    pattern.fill(9);
    invalid!(stream.plain.set_pattern(&dst, &pattern, 100), 3, 100);
    invalid!(stream.plain.set_pattern(&dst, &[9; 17], 340), 17);
    invalid!(stream.plain.set_pattern(&dst, &[], 340), 0);
    gate.release();
    Ok(stream.check([&dst])?)
}

#[apply(per_kind!)]
fn copies_and_sets_without_a_stream_are_exact_from(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (src, stream) = (gpu.region(kind, ROUTE_ROOM)?, gpu.mirrored()?);
    for (dst_kind, size) in Kind::ALL.into_iter().zip(ROUTE_SIZES.into_iter().cycle()) {
        step!("{size} bytes to {dst_kind:?}");
        let dst = gpu.region(dst_kind, size + 8)?;
        gpu.set(src.at(9), dst_kind as u8, size / 2)?;
        src.at(9).expect(&vec![dst_kind as u8; size / 2]);
        gpu.copy(dst.at(3), src.at(5), size)?;
        dst.at(3).expect_copy(src.at(5), size);
        stream.check([&dst])?;
    }
    Ok(())
}
