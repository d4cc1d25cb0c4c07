//! The programs keep their own order, and their expected bytes are those of the work described.

use vkferry_client::Ptr;

use super::*;
use crate::bench::backend::Memcpy;
use crate::bench::data::{fill_pattern, pattern, view};
use crate::bench::program::Op;
use crate::bench::waves;
use crate::units::GIB;

fn workloads(quick: bool) -> Workloads {
    Workloads(Scale::new(80 * GIB, 80 * GIB, quick, false))
}

fn all(w: Workloads) -> impl Iterator<Item = (&'static str, Workload)> {
    let rows = with_targets(w).into_iter();
    rows.map(|(name, _, workload)| (name, workload))
        .chain(varied(w))
}

fn source(program: &Program) -> Vec<u8> {
    let mut source = vec![0; program.source_size];
    fill_pattern(Ptr::of_mut(&mut source), program.source_size);
    source
}

/// Whether the bytes are still right when each wave runs backwards, as a device may run it.
fn survives_reordering(program: &Program) -> bool {
    let source = source(program);
    let expected = Image::after(program, Ptr::of(&source)).unwrap();
    let image = Image::before(program).unwrap();
    let waves = waves::plan(program).concat();
    let ops = waves.iter().flat_map(|wave| wave.iter().rev().copied());
    for op in ops.chain(program.background.map(|call| call.op)) {
        Memcpy
            .execute(op, &image.buffers(Ptr::of(&source)))
            .unwrap();
    }
    let bytes = |image: Image| {
        [image.device, image.pinned, image.pageable].map(|part| part.ptr().read(part.size()))
    };
    bytes(image) == bytes(expected)
}

#[test]
fn no_program_depends_on_an_order_that_it_does_not_ask_for() {
    for (name, workload) in all(workloads(true)) {
        assert!(survives_reordering(&workload.program), "{name}");
    }
}

#[test]
fn a_program_without_its_waits_for_events_gives_other_bytes() {
    let mut program = workloads(true).linked_streams(200, 4 * KIB).program;
    program.threads[0].retain(|call| !matches!(call.op, Op::WaitEvent(_)));
    assert!(!survives_reordering(&program));
}

#[test]
fn each_download_is_its_upload_plus_one() {
    let program = workloads(false).up_kernel_down(3, 64, 2).program;
    let source = source(&program);
    let image = Image::after(&program, Ptr::of(&source)).unwrap();
    let word = |bytes: &[u8]| u32::from_ne_bytes(bytes.try_into().unwrap());
    // The first stream has the first and the third buffer, and each stream has 64 KiB of results.
    for (from, to) in [(0, 0), (64, 64 * KIB), (128, 64)] {
        let result = word(view(image.pinned.at(to + 60), 4));
        assert_eq!(result, word(pattern(from + 60, 4)).wrapping_add(1));
    }
}

#[test]
fn waves_are_as_wide_as_the_work_allows() {
    let w = workloads(false);
    let widths = |workload: Workload| -> Vec<Vec<usize>> {
        let batches = waves::plan(&workload.program);
        batches
            .iter()
            .map(|batch| batch.iter().map(Vec::len).collect())
            .collect()
    };
    assert_eq!(widths(w.launches_on_separate_ranges(9, true)), [[9]]);
    assert_eq!(widths(w.launches_on_separate_ranges(9, false)), [[1; 9]]);
    assert_eq!(widths(w.alternating_launches(3)), [[1, 1, 1]]);
    assert_eq!(widths(w.narrow_kernels(2, 8, &[1.0])), [[8, 8]]);
    assert_eq!(widths(w.threads(4, 2, false)), [[4; 22]; 2]);
    assert_eq!(widths(w.up_kernel_down(3, MIB, 3)), [[1, 2, 3, 2, 1]]);
}

#[test]
fn every_program_fits_the_small_buffers_at_full_size() {
    let w = workloads(false);
    for (name, Workload { program: p, .. }) in all(w) {
        let most = p.device_size.max(p.source_size).max(p.target_size);
        assert!(most <= w.0.large / 8, "{name} needs {most} bytes");
    }
}
