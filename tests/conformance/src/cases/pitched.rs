//! Pitched allocation, and 2D and 3D copies and sets.

use crate::support::*;

/// Width, height and depth.
type Extent = [usize; 3];

/// One side of an extent.
#[derive(Clone, Copy, Debug)]
struct Layout {
    offset: usize,
    row_pitch: usize,
    slice_pitch: usize,
}

impl Layout {
    /// With `gap` bytes after each row, and twice that after each slice.
    fn spaced([width, height, _]: Extent, offset: usize, gap: usize) -> Self {
        let row_pitch = width + gap;
        Self {
            offset,
            row_pitch,
            slice_pitch: row_pitch * height + 2 * gap,
        }
    }

    fn rows(self, [_, height, depth]: Extent) -> impl Iterator<Item = usize> {
        (0..height * depth).map(move |row| {
            self.offset + row / height * self.slice_pitch + row % height * self.row_pitch
        })
    }

    /// The last row needs no padding.
    fn end(self, extent: Extent) -> usize {
        self.rows(extent).last().expect("there are rows") + extent[0]
    }
}

/// Each with the offset and gap of the destination and of the source.
fn shapes() -> Vec<(Extent, [usize; 4])> {
    let mut shapes = vec![
        ([1, 50, 1], [1, 2, 0, 0]),
        ([37, 11, 1], [3, 5, 6, 1]),
        ([256, 9, 3], [0, 256, 16, 16]),
        ([13, 7, 5], [2, 0, 7, 4]),
        ([100, 1, 4], [0, 0, 0, 0]),
        ([1001, 40, 3], [5, 23, 1, 0]),
        ([2048, 300, 2], [0, 0, 32, 64]),
    ];
    // These span several bounce buffers: with many rows, and with rows that are longer than one.
    let large = [
        ([3001, 500, 3], [1, 71, 2, 9]),
        ([4 * MIB + 5, 2, 1], [3, 11, 0, 4]),
    ];
    shapes.extend(&large[..by_effort(0, 2, 2)]);
    shapes
}

fn copy_3d(
    dst: Ptr,
    to: Layout,
    src: Ptr,
    from: Layout,
    [width, height, depth]: Extent,
) -> VkfCopy3D {
    sized!(VkfCopy3D {
        dst: (dst + to.offset).raw(),
        dst_row_pitch: to.row_pitch,
        dst_slice_pitch: to.slice_pitch,
        src: (src + from.offset).raw(),
        src_row_pitch: from.row_pitch,
        src_slice_pitch: from.slice_pitch,
        width,
        height,
        depth,
    })
}

/// Copies by the 2D call where that can express it.
fn copy(
    stream: &Mirrored,
    dst: &Region,
    to: Layout,
    src: &Region,
    from: Layout,
    extent: Extent,
) -> Result {
    match extent {
        [width, height, 1] => {
            let sides = [(dst, to), (src, from)]
                .map(|(region, side)| (region.ptr + side.offset, side.row_pitch));
            stream.copy_2d(sides[0], sides[1], width, height)?
        }
        _ => stream.copy_3d(&copy_3d(dst.ptr, to, src.ptr, from, extent))?,
    }
    for (to, from) in to.rows(extent).zip(from.rows(extent)) {
        dst.at(to).expect_copy(src.at(from), extent[0]);
    }
    Ok(())
}

/// Copies each shape from `src` to `dst`, and checks the gaps too.
fn copy_every_shape(stream: &Mirrored, dst: &Region, src: &Region) -> Result {
    for (extent, [dst_offset, dst_gap, src_offset, src_gap]) in shapes() {
        step!("{extent:?} from {:?} to {:?}", src.kind, dst.kind);
        let (to, from) = (
            Layout::spaced(extent, dst_offset, dst_gap),
            Layout::spaced(extent, src_offset, src_gap),
        );
        copy(stream, dst, to, src, from, extent)?;
        stream.check_part(dst.at(0), to.end(extent) + 64)?;
    }
    Ok(())
}

fn room() -> usize {
    by_effort(2 * MIB, 9 * MIB, 9 * MIB)
}

#[apply(per_kind!)]
fn pitched_copies_move_the_rows_and_leave_the_gaps_from(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (src, stream) = (gpu.region(kind, room())?, gpu.mirrored()?);
    for dst_kind in Kind::ALL {
        copy_every_shape(&stream, &gpu.region(dst_kind, room())?, &src)?;
    }
    Ok(())
}

#[apply(case!)]
fn pitched_copies_cross_devices() -> Outcome {
    let gpu = gpus(3)?;
    let (dst, src) = (
        gpu.region_on(1, Device, room())?,
        gpu.region_on(2, Device, room())?,
    );
    Ok(copy_every_shape(&gpu.mirrored()?, &dst, &src)?)
}

#[apply(per_kind!)]
fn pitched_sets_restart_the_pattern_in_each_row_of(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let (dst, stream) = (gpu.region(kind, room())?, gpu.mirrored()?);
    for (extent @ [width, height, depth], [offset, gap, ..]) in shapes() {
        let to @ Layout {
            row_pitch,
            slice_pitch,
            ..
        } = Layout::spaced(extent, offset, gap);
        let longest = (1..=16).rfind(|length| width % length == 0).unwrap_or(1);
        for length in [0, longest] {
            step!("{extent:?} with a pattern_size of {length}");
            let mut set = sized!(VkfSet3D {
                pattern_size: length as u32,
                dst: (dst.ptr + offset).raw(),
                row_pitch,
                slice_pitch,
                width,
                height,
                depth
            });
            fill_seeded(&mut set.pattern, (width + length) as u64);
            if depth == 1 && length == 0 {
                stream.set_2d((dst.ptr + offset, row_pitch), set.pattern[0], width, height)?;
            } else {
                stream.set_3d(&set)?;
            }
            let row = set.pattern[..length.max(1)].repeat(width / length.max(1));
            to.rows(extent).for_each(|start| dst.at(start).expect(&row));
            stream.check_part(dst.at(0), to.end(extent) + 64)?;
        }
    }
    Ok(())
}

#[apply(case!)]
fn a_pitch_of_zero_means_dense() -> Outcome {
    let gpu = gpu()?;
    let ([dst, src], stream) = (gpu.regions([Device, Host], 400)?, gpu.mirrored()?);
    let dense = Layout {
        offset: 0,
        row_pitch: 0,
        slice_pitch: 0,
    };
    stream.copy_3d(&copy_3d(dst.ptr, dense, src.ptr, dense, [10, 5, 4]))?;
    stream.copy_2d((dst.ptr + 200, 0), (src.ptr + 200, 0), 10, 10)?;
    dst.at(0).expect_copy(src.at(0), 300);
    stream.set_2d((dst.ptr + 300, 0), 1, 7, 3)?;
    stream.set_3d(&sized!(VkfSet3D {
        pattern: [1; 16],
        dst: (dst.ptr + 321).raw(),
        width: 3,
        height: 3,
        depth: 3
    }))?;
    dst.at(300).expect(&[1; 48]);
    Ok(stream.check([&dst])?)
}

#[apply(case!)]
fn a_pitched_copy_is_ordered_against_its_neighbours() -> Outcome {
    let gpu = gpu()?;
    let extent = [100, 200, 2];
    let (spaced, dense) = (Layout::spaced(extent, 0, 28), Layout::spaced(extent, 0, 0));
    let size = spaced.end(extent);
    let ([a, b, host], stream) = (gpu.regions([Device, Device, Host], size)?, gpu.mirrored()?);
    let gate = Gate::hold(&stream)?;
    for round in 0..5 {
        stream.copy(a.at(size - 100), host.at(round), 100)?;
        copy(&stream, &b, dense, &a, spaced, extent)?;
        stream.set(a.at(size - 50), 0, 50)?;
        copy(&stream, &host, spaced, &b, dense, extent)?;
        stream.copy(&a, host.at(size - 100), 100)?;
    }
    gate.release();
    Ok(stream.check([&a, &b, &host])?)
}

#[apply(case!)]
fn registered_rows_with_pageable_gaps_are_read_in_stream_order() -> Outcome {
    let gpu = gpu()?;
    let extent = [64, 3, 1];
    let (spaced, dense) = (Layout::spaced(extent, 0, 64), Layout::spaced(extent, 0, 0));
    let ([rows, device], stream) = (gpu.regions([Pageable, Device], 4096)?, gpu.mirrored()?);
    let register = |row| gpu.register(rows.at(row), 64, 0);
    let _registrations: Vec<_> = spaced.rows(extent).map(register).collect::<Result<_>>()?;
    let gate = Gate::hold(&stream)?;
    for (row, value) in spaced.rows(extent).zip(1..) {
        stream.set(rows.at(row), value, 64)?;
    }
    release_when_blocked(gate, || {
        copy(&stream, &device, dense, &rows, spaced, extent)
    })
    .0?;
    Ok(stream.check([&device, &rows])?)
}

#[apply(per_allocated_kind!)]
fn an_extent_may_end_with_its_last_row_but_not_a_byte_later(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    let extent = [30, 4, 3];
    let fits = Layout::spaced(extent, 0, 10);
    let late = Layout { offset: 1, ..fits };
    let ([dst, src], stream) = (gpu.regions([kind; 2], fits.end(extent))?, gpu.mirrored()?);
    refused!(
        copy(&stream, &dst, late, &src, fits, extent),
        VKF_ERROR_OUT_OF_RANGE
    );
    refused!(
        copy(&stream, &dst, fits, &src, late, extent),
        VKF_ERROR_OUT_OF_RANGE
    );
    refused!(
        stream.set_2d((dst.ptr, dst.size - 9), 0, 10, 2),
        VKF_ERROR_OUT_OF_RANGE
    );
    stream.check([&dst])?;
    copy(&stream, &dst, fits, &src, fits, extent)?;
    Ok(stream.check([&dst])?)
}

#[apply(case!)]
fn a_short_pitch_or_an_extent_that_overflows_is_refused_whole() -> Outcome {
    let gpu = gpu()?;
    let ([dst, src], stream) = (gpu.regions([Device, Host], 4096)?, gpu.mirrored()?);
    let (to, from, huge) = (dst.ptr, src.ptr, usize::MAX / 2 + 1);
    invalid!(stream.copy_2d((to, 29), (from, 40), 30, 4), 29, 30);
    invalid!(stream.copy_2d((to, 40), (from, 29), 30, 4), 29, 30);
    invalid!(stream.set_2d((to, 29), 0, 30, 4), 29, 30);
    let good = Layout::spaced([30, 4, 2], 0, 10);
    let short = Layout {
        slice_pitch: 149,
        ..good
    };
    invalid!(
        stream.copy_3d(&copy_3d(to, short, from, good, [30, 4, 2])),
        149
    );
    invalid!(
        stream.copy_3d(&copy_3d(to, good, from, short, [30, 4, 2])),
        149
    );
    let set = sized!(VkfSet3D {
        dst: to.raw(),
        row_pitch: 40,
        width: 34,
        height: 4,
        depth: 2
    });
    invalid!(
        stream.set_3d(&VkfSet3D {
            slice_pitch: 149,
            ..set
        }),
        149
    );
    invalid!(
        stream.set_3d(&VkfSet3D {
            pattern_size: 4,
            ..set
        }),
        4,
        34
    );
    invalid!(
        stream.set_3d(&VkfSet3D {
            pattern_size: 17,
            ..set
        }),
        17
    );
    invalid!(stream.copy_2d((to + 5, 40), (to, 40), 30, 4), "overlap");

    // Each product wraps to a small number.
    let wrapping = Layout {
        slice_pitch: huge,
        ..good
    };
    for result in [
        stream.copy_2d((to, huge), (from, 40), 30, 3),
        stream.copy_2d((to, 32), (from, 32), 32, (1 << 59) + 1),
        stream.set_2d((to, huge), 0, 30, 3),
        stream.copy_3d(&copy_3d(to, good, from, wrapping, [30, 4, 3])),
        stream.set_3d(&VkfSet3D {
            slice_pitch: huge,
            depth: 3,
            ..set
        }),
    ] {
        let status = result.as_ref().err().map(|error| error.status);
        assert!(
            matches!(
                status,
                Some(VKF_ERROR_INVALID_ARGUMENT | VKF_ERROR_OUT_OF_RANGE)
            ),
            "{result:?}"
        );
    }
    Ok(stream.check([&dst, &src])?)
}

#[apply(case!)]
fn a_pitched_write_leaves_the_gaps_of_managed_memory_where_they_are_valid() -> Outcome {
    let gpu = gpu()?;
    let extent = [64, 20, 1];
    let (spaced, dense) = (Layout::spaced(extent, 0, 64), Layout::spaced(extent, 0, 0));
    let ([managed, device], stream) = (gpu.regions([Managed, Device], 4096)?, gpu.mirrored()?);
    gpu.migrates(64 * 20, || {
        copy(&stream, &device, dense, &managed, spaced, extent)
    })?;
    gpu.migrates(0, || {
        copy(
            &stream,
            &managed,
            Layout {
                offset: 64,
                ..spaced
            },
            &device,
            dense,
            extent,
        )
    })?;
    Ok(gpu.migrates(64 * 20, || stream.check([&managed]))?)
}

#[apply(case!)]
fn the_gaps_between_many_rows_of_managed_memory_move_in_a_few_operations() -> Outcome {
    let gpu = gpu()?;
    let operations = || {
        routes()
            .map(|(route, _)| Ok(gpu.route_stats(route)?.operations))
            .sum::<Result<u64>>()
    };
    // How many copies the slices of a volume are cut into depends on its address.
    for (extent, gap, most) in [
        ([200, 1080, 1], 56, 40),
        ([3, 5000, 1], 2, 40),
        ([24, 50, 40], 8, 64),
    ] {
        step!("{extent:?}");
        let (spaced, dense) = (
            Layout::spaced(extent, 12, gap),
            Layout::spaced(extent, 0, 0),
        );
        let size = spaced.end(extent).next_multiple_of(4);
        let ([managed, host], stream) = (gpu.regions([Managed, Host], size)?, gpu.mirrored()?);
        let (before, bytes) = (operations()?, extent.iter().product::<usize>());
        copy(&stream, &managed, spaced, &host, dense, extent)?;
        gpu.migrates(size - bytes, || stream.prefetch(&managed, size, 0))?;
        gpu.migrates(bytes, || stream.check([&managed]))?;
        assert_at_most("operations", operations()? - before, most);
    }
    step!("rows that were written one by one");
    let (managed, stream) = (gpu.region(Managed, 256_000)?, gpu.mirrored()?);
    (0..1000).try_for_each(|row| stream.set(managed.at(row * 256), row as u8, 200))?;
    stream.synchronize()?;
    let before = operations()?;
    gpu.migrates(56_000, || stream.prefetch(&managed, managed.size, 0))?;
    gpu.migrates(200_000, || stream.check([&managed]))?;
    assert_at_most("operations", operations()? - before, 50);
    Ok(())
}

/// Rule 19.
#[apply(case!)]
fn interleaved_rows_of_managed_memory_do_not_depend_on_each_other() -> Outcome {
    let gpu = gpu()?;
    let (extent, [managed, host]) = ([40, 300, 1], gpu.regions([Managed, Host], 30_000)?);
    let (held, running) = (gpu.mirrored()?, gpu.mirrored()?);
    let rows_at = |offset| Layout::spaced(extent, offset, 60);
    let gate = Gate::hold(&held)?;
    copy(&held, &managed, rows_at(0), &host, rows_at(1), extent)?;
    copy(&running, &managed, rows_at(40), &host, rows_at(2), extent)?;
    running.synchronize()?;
    copy(&running, &managed, rows_at(39), &host, rows_at(3), extent)?;
    waits_for(gate, || running.synchronize())?;
    Ok(running.check([&managed])?)
}

#[apply(per_allocated_kind!)]
fn each_row_of_a_pitched_allocation_starts_on_256_bytes(kind: Kind) -> Outcome {
    let gpu = gpu()?;
    for width in [1, 256, 257, 1000] {
        let (buffer, pitch) = gpu.alloc_pitched(0, kind.code(), width, 7, 0)?;
        assert!(pitch >= width && pitch % 256 == 0 && buffer.ptr().0 % 256 == 0);
        gpu.set(&buffer, 5, 7 * pitch)?;
        assert_filled(&gpu.read(buffer.at(6 * pitch), width)?, 5);
    }
    for (width, rows) in [(0, 7), (7, 0)] {
        assert_eq!(
            gpu.alloc_pitched(0, kind.code(), width, rows, 0)?.0.ptr(),
            Ptr::NULL
        );
    }
    for (width, rows) in [(usize::MAX, 1), (256, (1 << 56) + 1)] {
        assert!(gpu.alloc_pitched(0, kind.code(), width, rows, 0).is_err());
    }
    assert_eq!(gpu.stats()?.bytes_in_use, 0);
    Ok(())
}
