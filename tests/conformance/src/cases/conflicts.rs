//! Rule 6 inside a run of work that the library would like to do all at once.
//!
//! Each run is enqueued behind a gate, so that the library sees all of it before any starts.

use crate::support::kernels::Affine;
use crate::support::*;

const CELL: usize = 2 * KIB;
const CELLS: usize = 128;

/// Runs `first` on every cell and then `second` on every cell, backwards. The two calls for one
/// cell conflict and no others do, so only that one kind of hazard can split the run. Run at once,
/// the late firsts would lose the race to the early seconds.
fn check_hazard(
    first: impl Fn(&Mirrored, [At; 3]) -> Result,
    second: impl Fn(&Mirrored, [At; 3]) -> Result,
) -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    let layouts = [
        [Device; 3],
        [Device, Host, Host],
        [Host, Device, Device],
        [Managed, Host, Device],
    ];
    for kinds in layouts {
        for round in 0..by_effort(2, 4, 40) {
            step!("{kinds:?}, round {round}");
            let regions = gpu.regions(kinds, CELL * CELLS)?;
            let cell = |index: usize| regions.each_ref().map(|region| region.at(index * CELL));
            let gate = Gate::hold(&stream)?;
            // Odd rounds go down through memory, to meet a conflict check from its other side.
            let mut order: Vec<_> = (0..CELLS).collect();
            order.sort_by_key(|&index| if round % 2 == 0 { index } else { CELLS - index });
            order
                .iter()
                .try_for_each(|&index| first(&stream, cell(index)))?;
            order
                .iter()
                .rev()
                .try_for_each(|&index| second(&stream, cell(index)))?;
            gate.release();
            stream.check(&regions)?;
        }
    }
    Ok(())
}

/// The last byte of a cell.
fn last(cell: At) -> At {
    cell.region.at(cell.offset + CELL - 1)
}

#[apply(case!)]
fn a_small_copy_reads_what_an_earlier_one_wrote() -> Outcome {
    check_hazard(
        |stream, [x, a, _]| stream.copy(x, a, CELL),
        |stream, [x, _, b]| stream.copy(b, x, CELL),
    )
}

#[apply(case!)]
fn a_small_copy_does_not_overwrite_what_an_earlier_one_reads() -> Outcome {
    check_hazard(
        |stream, [x, a, _]| stream.copy(a, x, CELL),
        |stream, [x, _, b]| stream.copy(x, b, CELL),
    )
}

#[apply(case!)]
fn the_later_of_two_small_writes_wins() -> Outcome {
    check_hazard(
        |stream, [x, a, _]| stream.copy(x, a, CELL),
        |stream, [x, _, b]| stream.copy(x, b, CELL),
    )
}

#[apply(case!)]
fn one_shared_byte_is_a_conflict() -> Outcome {
    check_hazard(
        |stream, [x, a, _]| stream.copy(x, a, CELL),
        |stream, [x, _, b]| stream.copy(b, last(x), 1),
    )?;
    check_hazard(
        |stream, [x, a, _]| stream.copy(a, x, CELL),
        |stream, [x, ..]| stream.set(last(x), 7, 1),
    )
}

#[apply(case!)]
fn small_sets_are_ordered_against_small_copies() -> Outcome {
    check_hazard(
        |stream, [x, ..]| stream.set(x, 1, 512),
        |stream, [x, _, b]| stream.copy(b, x, CELL),
    )?;
    check_hazard(
        |stream, [x, a, _]| stream.copy(x, a, CELL),
        |stream, [x, ..]| stream.set(x, 2, 512),
    )
}

#[apply(case!)]
fn a_chain_of_small_copies_carries_bytes_to_its_end() -> Outcome {
    let gpu = gpu()?;
    let links = by_effort(300, 2000, 20_000);
    let (regions, stream) = (
        gpu.regions([Device, Device, Host], links * 40)?,
        gpu.mirrored()?,
    );
    let link = |index: usize| regions[index % 3].at(index * 40 + index % 4);
    let gate = Gate::hold(&stream)?;
    (1..links).try_for_each(|index| stream.copy(link(index), link(index - 1), 33))?;
    gate.release();
    Ok(stream.check(&regions)?)
}

/// One page of memory under two names is still one page.
#[apply(case!)]
fn overlapping_registrations_of_the_same_bytes_conflict() -> Outcome {
    let gpu = gpu()?;
    let size = CELL * CELLS;
    let ([host, before, after], stream) = (
        gpu.regions([Pageable, Device, Device], size)?,
        gpu.mirrored()?,
    );
    let _whole = gpu.register(&host, size, 0)?;
    let cells = || (0..size).step_by(CELL);
    let gate = Gate::hold(&stream)?;
    cells().try_for_each(|at| stream.copy(host.at(at), before.at(at), CELL))?;
    gpu.register_raw(host.at(CELL), size - CELL, 0)?;
    cells()
        .rev()
        .try_for_each(|at| stream.copy(after.at(at), host.at(at), CELL))?;
    gate.release();
    gpu.unregister(host.at(CELL))?;
    Ok(stream.check([&after])?)
}

#[apply(case!)]
fn kernels_are_ordered_against_copies_and_each_other() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    for size in ROUTE_SIZES {
        step!("{size} bytes");
        let [host, a, b] = gpu.regions([Host, Device, Device], size)?;
        let gate = Gate::hold(&stream)?;
        for round in 0..by_effort(2, 6, 30) {
            stream.copy(&a, &host, size)?;
            stream.stir(&a, size, round)?;
            stream.map(&b, &a, size, Affine::stir(7))?;
            stream.set(&a, round as u8, size / 2)?;
            stream.copy(b.at(size / 2), a.at(size / 4), size / 2)?;
            stream.stir(&b, size, 9)?;
            stream.copy(&host, &b, size)?;
        }
        gate.release();
        stream.check([&host, &a, &b])?;
    }
    Ok(())
}

#[apply(case!)]
fn random_overlapping_work_of_all_routes_keeps_its_order() -> Outcome {
    let gpu = gpu()?;
    let stream = gpu.mirrored()?;
    let regions = gpu.regions(
        [Device, Device, Host, Managed, Registered, File, Pageable],
        10 * MIB,
    )?;
    let all = regions.each_ref();
    for seed in 0..by_effort(2, 4, 90) {
        step!("seed {seed}");
        let mut rng = Rng::new(seed);
        let gate = Gate::hold(&stream)?;
        stream.random_work(&all[..rng.between(2, 6)], &mut rng, 200)?;
        gate.release();
        stream.random_work(&all, &mut rng, 100)?;
        stream.check(all)?;
    }
    Ok(())
}

/// Shared memory that is mapped twice has two addresses for each byte.
#[apply(case!)]
fn two_mappings_of_the_same_shared_memory_conflict() -> Outcome {
    let gpu = gpu()?;
    let (size, stream) = (CELL * CELLS, gpu.stream()?);
    let cells = || (0..size).step_by(CELL);
    // A read-only mapping is staged, so the CPU reads by one name what the device wrote by the other.
    let pairs = [
        (Mapping::shared(size)?, os::READ_WRITE),
        (Mapping::shared(size)?, libc::PROT_READ),
        (os::file_mapping(size)?, os::READ_WRITE),
    ];
    for (first, protection) in pairs {
        let second = first.map_again()?;
        os::protect(&second, 0, size, protection)?;
        let _registrations = [
            gpu.register(&first, size, 0)?,
            gpu.register(&second, size, 0)?,
        ];
        for round in 0..by_effort(8, 16, 80) {
            step!("{first:?} and protection {protection}, round {round}");
            let [before, after] = gpu.regions([Device; 2], size)?;
            let gate = Gate::hold(&stream)?;
            cells().try_for_each(|at| stream.copy(first.at(at), before.at(at), CELL))?;
            cells()
                .rev()
                .try_for_each(|at| stream.copy(after.at(at), second.at(at), CELL))?;
            gate.release();
            before.at(0).check(&stream.read(&after, size)?);
        }
    }
    Ok(())
}
