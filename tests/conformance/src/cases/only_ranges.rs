//! Launches of a `VKF_KERNEL_ONLY_RANGES` kernel may overlap other work, but nobody can tell.
//!
//! Work is enqueued behind a gate, so that the library sees all of it before any starts.

use crate::support::kernels::Affine;
use crate::support::*;

const CELL: usize = KIB;

/// A region of each kind that kernels reach on this device.
fn reached_regions(gpu: &Gpu, size: usize) -> Outcome<Vec<Region>> {
    let mut regions = Vec::new();
    for region in gpu.regions(Kind::KNOWN, size)? {
        if gpu.kernels_reach(&region)? {
            regions.push(region);
        }
    }
    Ok(regions)
}

/// What an operation does to the bytes that it shares with another.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Use {
    LaunchReads,
    LaunchWrites,
    LaunchUpdates,
    /// A kernel without the flag.
    PlainLaunchUpdates,
    CopyReads,
    CopyWrites,
    SetWrites,
}

impl Use {
    const FLAGGED: [Self; 3] = [Self::LaunchReads, Self::LaunchWrites, Self::LaunchUpdates];
    const OTHERS: [Self; 4] = [
        Self::PlainLaunchUpdates,
        Self::CopyReads,
        Self::CopyWrites,
        Self::SetWrites,
    ];

    /// `other` is where what is read goes, or where what is written comes from.
    fn enqueue(self, stream: &Mirrored, [at, other]: [At; 2], size: usize, salt: u32) -> Result {
        let stir = Affine::stir(salt).only_ranges();
        match self {
            Self::LaunchReads => stream.map(other, at, size, stir),
            Self::LaunchWrites => stream.map(at, other, size, stir),
            Self::LaunchUpdates => stream.map(at, at, size, stir),
            Self::PlainLaunchUpdates => stream.stir(at, size, salt),
            Self::CopyReads => stream.copy(other, at, size),
            Self::CopyWrites => stream.copy(at, other, size),
            Self::SetWrites => stream.set(at, salt as u8, size),
        }
    }
}

/// Each pair of uses, on ranges that are the same, share one word at either end, or are adjacent.
/// A launch that conflicts with neither comes between them, so it is not enough to look one back.
fn check_pairs(pairs: &[[Use; 2]]) -> Outcome {
    const SECOND_OFFSETS: [usize; 5] = [CELL, 4, 2 * CELL - 4, 0, 2 * CELL];
    let gpu = gpu()?;
    let (others, stream) = (gpu.region(Device, 3 * CELL)?, gpu.mirrored()?);
    gpu.warm_up()?;
    let mut salt = 0;
    for shared in &reached_regions(&gpu, 3 * CELL)? {
        for &[first, second] in pairs {
            for offset in SECOND_OFFSETS {
                step!(
                    "{:?}: {first:?} at {CELL}, then {second:?} at {offset}",
                    shared.kind
                );
                salt += 2;
                // A migration between the two would order them.
                stream.prefetch(shared, shared.size, 0)?;
                let gate = Gate::hold(&stream)?;
                first.enqueue(&stream, [shared.at(CELL), others.at(0)], CELL, salt)?;
                Use::LaunchUpdates.enqueue(&stream, [others.at(CELL); 2], CELL, salt)?;
                second.enqueue(
                    &stream,
                    [shared.at(offset), others.at(2 * CELL)],
                    CELL,
                    salt + 1,
                )?;
                gate.release();
                stream.check([shared, &others])?;
            }
        }
    }
    Ok(())
}

fn pairs(firsts: &[Use], seconds: &[Use]) -> Vec<[Use; 2]> {
    let with = |&first| seconds.iter().map(move |&second| [first, second]);
    firsts.iter().flat_map(with).collect()
}

#[apply(case!)]
fn a_launch_keeps_its_order_after_another_launch() -> Outcome {
    check_pairs(&pairs(&Use::FLAGGED, &Use::FLAGGED))
}

#[apply(case!)]
fn a_launch_keeps_its_order_after_other_work() -> Outcome {
    check_pairs(&pairs(&Use::OTHERS, &Use::FLAGGED))
}

#[apply(case!)]
fn other_work_keeps_its_order_after_a_launch() -> Outcome {
    check_pairs(&pairs(&Use::FLAGGED, &Use::OTHERS))
}

/// More launches than a short list of ranges holds, each of which conflicts with one much later.
#[apply(case!)]
fn a_launch_keeps_its_order_after_one_that_is_far_behind() -> Outcome {
    let gpu = gpu()?;
    let (device, stream) = (gpu.region(Device, 600 * 256)?, gpu.mirrored()?);
    gpu.warm_up()?;
    for distance in [2, 7, 17, 33, 65, 130, 600] {
        step!("{distance} launches apart");
        let gate = Gate::hold(&stream)?;
        for index in 0..2 * distance {
            let at = device.at(index % distance * 256);
            stream.map(at, at, 256, Affine::stir(index as u32).only_ranges())?;
        }
        gate.release();
        stream.check([&device])?;
    }
    Ok(())
}

/// Shared memory that is mapped twice has two addresses for each byte.
#[apply(case!)]
fn launches_conflict_through_two_mappings_of_the_same_shared_memory() -> Outcome {
    let gpu = gpu()?;
    let first = Mapping::shared(CELL)?;
    let second = first.map_again()?;
    let _registrations = [
        gpu.register(&first, CELL, 0)?,
        gpu.register(&second, CELL, 0)?,
    ];
    need!(
        gpu.is_pinned(&first)? && gpu.is_pinned(&second)?,
        "the driver does not pin shared memory"
    );
    let ([a, b], stream) = (gpu.regions([Device; 2], CELL)?, gpu.stream()?);
    let launch = |dst, src| {
        Affine::COPY
            .only_ranges()
            .launch(&gpu, &stream, dst, src, CELL)
    };
    let in_order = |launches: [(Ptr, Ptr); 2]| {
        let _gate = Gate::hold(&stream)?;
        launches
            .into_iter()
            .try_for_each(|(dst, src)| launch(dst, src))
    };
    gpu.warm_up()?;
    for round in 0..by_effort(4, 16, 80) {
        let [old, new, newer] = [0, 1, 2].map(|age| seeded_bytes(3 * round + age, CELL));
        step!("round {round}, a read after a write");
        stream.write(&a, &old)?;
        in_order([(first.ptr(), a.ptr), (b.ptr, second.ptr())])?;
        assert_same("what was read", &stream.read(&b, CELL)?, &old);
        step!("round {round}, a write after a read");
        stream.write(&a, &new)?;
        in_order([(b.ptr, first.ptr()), (second.ptr(), a.ptr)])?;
        assert_same("what was read", &stream.read(&b, CELL)?, &old);
        step!("round {round}, a write after a write");
        stream.write(&b, &newer)?;
        in_order([(first.ptr(), a.ptr), (second.ptr(), b.ptr)])?;
        stream.synchronize()?;
        assert_same("the shared memory", first.bytes(), &newer);
    }
    Ok(())
}

/// The gate is never released before the call returns.
#[apply(case!)]
fn unregistering_other_memory_does_not_wait_for_a_launch() -> Outcome {
    let gpu = gpu()?;
    let ([other, device], stream) = (gpu.regions([Pageable, Device], CELL)?, gpu.mirrored()?);
    let registration = gpu.register(&other, CELL, 0)?;
    let gate = Gate::hold(&stream)?;
    stream.map(&device, &device, CELL, Affine::stir(1).only_ranges())?;
    registration.unregister()?;
    assert!(!stream.query()?);
    gate.release();
    Ok(stream.check([&device])?)
}

/// Rule 17.
#[apply(case!)]
fn unregistering_listed_memory_waits_for_a_launch() -> Outcome {
    let gpu = gpu()?;
    let ([memory, device], stream) = (gpu.regions([Pageable, Device], CELL)?, gpu.mirrored()?);
    for usage in Use::FLAGGED {
        step!("{usage:?}");
        let registration = gpu.register(&memory, CELL, 0)?;
        need!(
            gpu.is_pinned(&memory)?,
            "the driver does not pin registered memory"
        );
        let gate = Gate::hold(&stream)?;
        usage.enqueue(&stream, [memory.at(0), device.at(0)], CELL, 1)?;
        waits_for(gate, || registration.unregister())?;
        memory.check_in_place(0, CELL);
        memory.scribble(0, CELL);
        stream.check([&device])?;
    }
    Ok(())
}

/// Rule 13.
#[apply(case!)]
fn memory_that_is_freed_after_a_launch_is_not_reused_before_it() -> Outcome {
    let gpu = gpu()?;
    let ([source, result], stream) = (gpu.regions([Device; 2], CELL)?, gpu.stream()?);
    gpu.warm_up()?;
    for round in 0..by_effort(4, 16, 80) {
        step!("round {round}");
        let (stir, fill) = (
            Affine::stir(round).only_ranges(),
            Affine::constant(0).only_ranges(),
        );
        let gate = Gate::hold(&stream)?;
        let first = stream.alloc(VKF_MEMORY_DEVICE, CELL)?;
        stream.copy(first, &source, CELL)?;
        stir.launch(&gpu, &stream, result.ptr, first, CELL)?;
        stream.free(first)?;
        let second = stream.alloc(VKF_MEMORY_DEVICE, CELL)?;
        fill.launch(&gpu, &stream, second, second, CELL)?;
        stream.free(second)?;
        gate.release();
        let expected = stir.of_bytes(&source.at(0).expected(CELL));
        assert_same("the result", &stream.read(&result, CELL)?, &expected);
    }
    Ok(())
}

/// A sequence of random work on memory of its own, which moves between streams by events.
struct Sequence {
    regions: Vec<Region>,
    stream: usize,
    /// The region, offset and size of each range so far.
    ranges: Vec<(usize, usize, usize)>,
}

impl Sequence {
    const SIZE: usize = 16 * KIB;

    /// Most ranges are a recent one, touch it, or reach one unit into it.
    fn place(&mut self, rng: &mut Rng, size: usize, unit: usize) -> (usize, usize) {
        let anywhere = (rng.below(self.regions.len()), rng.below(Self::SIZE));
        let recent = &self.ranges[self.ranges.len().saturating_sub(6)..];
        let (region, offset) = if recent.is_empty() || rng.below(3) == 0 {
            anywhere
        } else {
            let (region, start, length) = rng.pick(recent);
            let before = start.saturating_sub(size);
            let after = start + length;
            let offsets = [
                start,
                before,
                before + unit,
                after,
                after.saturating_sub(unit),
            ];
            (region, rng.pick(&offsets))
        };
        let offset = offset.min(Self::SIZE - size) / unit * unit;
        self.ranges.push((region, offset, size));
        (region, offset)
    }

    fn step(&mut self, stream: &Mirrored, rng: &mut Rng) -> Result {
        let usage = match rng.below(3) {
            0 => rng.pick(&Use::OTHERS),
            _ => rng.pick(&Use::FLAGGED),
        };
        // Kernels take whole words; all else takes any byte.
        let is_launch = usage == Use::PlainLaunchUpdates || Use::FLAGGED.contains(&usage);
        let unit = if is_launch { 4 } else { 1 };
        let most = rng.pick(&[8, 256, 2 * KIB]);
        let size = rng.between(1, most / unit) * unit;
        let places = [(); 2].map(|()| self.place(rng, size, unit));
        let [at, other] = places.map(|(region, offset)| self.regions[region].at(offset));
        let salt = rng.next_u64() as u32;
        match overlap(at.into(), other.into(), size) {
            false => usage.enqueue(stream, [at, other], size, salt),
            true if is_launch => stream.map(at, at, size, Affine::constant(salt).only_ranges()),
            true => stream.set(at, salt as u8, size),
        }
    }
}

/// The rounds are short, so that later writes seldom hide a wrong byte.
fn check_random_work(stream_count: usize) -> Outcome {
    let gpu = gpu()?;
    let streams: Vec<_> = (0..stream_count)
        .map(|_| gpu.mirrored())
        .collect::<Result<_>>()?;
    let mut sequences = Vec::new();
    for stream in 0..stream_count {
        sequences.push(Sequence {
            regions: reached_regions(&gpu, Sequence::SIZE)?,
            stream,
            ranges: Vec::new(),
        });
    }
    gpu.warm_up()?;
    for seed in 0..by_effort(40, 150, 3000) {
        step!("seed {seed}");
        let mut rng = Rng::new(seed);
        let held = streams.iter().filter(|_| rng.below(4) > 0);
        let gates: Vec<_> = held
            .map(|stream| Gate::hold(stream))
            .collect::<Result<_>>()?;
        for _ in 0..30 * stream_count {
            let sequence = &mut sequences[rng.below(stream_count)];
            if rng.below(5) == 0 {
                let done = mark(&gpu, &streams[sequence.stream])?;
                sequence.stream = rng.below(stream_count);
                streams[sequence.stream].wait_event(&done)?;
            }
            sequence.step(&streams[sequence.stream], &mut rng)?;
        }
        drop(gates);
        for sequence in &sequences {
            streams[sequence.stream].check(&sequence.regions)?;
        }
    }
    Ok(())
}

#[apply(case!)]
fn random_launches_copies_and_sets_match_the_model_on_one_stream() -> Outcome {
    check_random_work(1)
}

#[apply(case!)]
fn random_launches_copies_and_sets_match_the_model_on_streams_linked_by_events() -> Outcome {
    check_random_work(3)
}
