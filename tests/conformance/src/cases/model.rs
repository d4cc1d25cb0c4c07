//! Random uses of managed memory on three devices and six streams, against a model of each byte.

use std::ops::Range;
use std::sync::mpsc::Receiver;

use crate::support::kernels::Affine;
use crate::support::*;

const STREAMS: usize = 6;
/// The uses of a step fall into this many bytes of each allocation, so that they overlap often.
const AREA: usize = 8 * KIB;
const MAX_REACH: usize = 88 * KIB;
const MAX_USE: usize = 3 * KIB;

/// Where each byte is valid, as a bit for each location, and the least that must have moved.
struct Validity {
    places: Vec<Vec<u8>>,
    migrated: usize,
}

#[derive(Clone, Debug)]
struct Span {
    allocation: usize,
    bytes: Range<usize>,
}

impl Span {
    fn meets(&self, other: &Self) -> bool {
        self.allocation == other.allocation
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

const fn bit(location: i32) -> u8 {
    1 << (location + 1)
}

impl Validity {
    fn of(&mut self, span: &Span) -> &mut [u8] {
        &mut self.places[span.allocation][span.bytes.clone()]
    }

    /// The locations that hold the whole span.
    fn holders(&mut self, span: &Span) -> u8 {
        self.of(span).iter().fold(!0, |all, places| all & places)
    }

    fn access(&mut self, span: &Span, location: i32, access: u32) {
        let here = bit(location);
        if access != VKF_ACCESS_OVERWRITE {
            self.migrated += self
                .of(span)
                .iter()
                .filter(|&places| places & here == 0)
                .count();
        }
        for places in self.of(span) {
            *places = if access == VKF_ACCESS_READ {
                *places | here
            } else {
                here
            };
        }
    }
}

#[derive(Debug)]
enum Step {
    Launch {
        dst: Span,
        src: Span,
    },
    Stir(Span),
    Fill(Span),
    Copy {
        dst: Span,
        src: Span,
    },
    Upload(Span),
    Download(Span),
    Set(Span),
    /// The rows of a pitched copy, each its destination and its source.
    Rows(Vec<(Span, Span)>),
    Prefetch(Span, i32),
    /// An acquisition, and a callback that uses it.
    Host(Span, u32),
}

impl Step {
    /// `origin` is where the area starts.
    fn random(rng: &mut Rng, allocations: usize, origin: usize) -> Self {
        let choice = rng.below(11);
        if choice == 10 {
            return Self::random_rows(rng, allocations, origin);
        }
        // Kernels take whole words; all else takes any byte.
        let unit = if choice < 3 { 4 } else { 1 };
        let most = rng.pick(&[16, 256, MAX_USE]);
        let size = rng.between(1, most / unit) * unit;
        let mut span = || {
            let start = origin + rng.below((AREA - size) / unit) * unit;
            Span {
                allocation: rng.below(allocations),
                bytes: start..start + size,
            }
        };
        let (dst, src) = (span(), span());
        match choice {
            0 if !dst.meets(&src) => Self::Launch { dst, src },
            0 | 1 => Self::Stir(dst),
            2 => Self::Fill(dst),
            3 if !dst.meets(&src) => Self::Copy { dst, src },
            3 | 4 => Self::Upload(dst),
            5 => Self::Download(src),
            6 => Self::Set(dst),
            7 => Self::Prefetch(dst, rng.below(4) as i32 - 1),
            _ => Self::Host(
                dst,
                rng.pick(&[VKF_ACCESS_READ, VKF_ACCESS_READ_WRITE, VKF_ACCESS_OVERWRITE]),
            ),
        }
    }

    fn random_rows(rng: &mut Rng, allocations: usize, origin: usize) -> Self {
        let (width, height, first) = (
            rng.between(1, 48),
            rng.between(2, 60),
            rng.below(allocations),
        );
        let [dst, src] = [first, (first + 1) % allocations].map(|allocation| {
            let pitch = rng.pick(&[48, 64, 64, 96, 101]);
            let start = origin + rng.below(AREA - height * pitch);
            (0..height).map(move |row| Span {
                allocation,
                bytes: start + row * pitch..start + row * pitch + width,
            })
        });
        Self::Rows(dst.zip(src).collect())
    }

    /// What it does to managed memory, in order, on a stream of this device.
    fn accesses(&self, device: i32) -> Vec<(&Span, i32, u32)> {
        match self {
            Self::Launch { dst, src } | Self::Copy { dst, src } => {
                vec![
                    (src, device, VKF_ACCESS_READ),
                    (dst, device, VKF_ACCESS_OVERWRITE),
                ]
            }
            Self::Rows(rows) => (rows.iter())
                .flat_map(|(dst, src)| {
                    [
                        (src, device, VKF_ACCESS_READ),
                        (dst, device, VKF_ACCESS_OVERWRITE),
                    ]
                })
                .collect(),
            Self::Stir(span) => vec![(span, device, VKF_ACCESS_READ_WRITE)],
            Self::Fill(span) | Self::Upload(span) | Self::Set(span) => {
                vec![(span, device, VKF_ACCESS_OVERWRITE)]
            }
            Self::Download(span) => vec![(span, device, VKF_ACCESS_READ)],
            Self::Prefetch(span, location) => vec![(span, *location, VKF_ACCESS_READ)],
            Self::Host(span, access) => vec![(span, VKF_LOCATION_HOST, *access)],
        }
    }
}

struct Run<'g> {
    gpu: &'g Gpu,
    managed: Vec<Region>,
    source: Region,
    /// Each download gets a place of its own here.
    sink: Region,
    validity: Validity,
    /// A callback's hold on a range ends at its event, for which other streams must wait.
    touches: Vec<(Span, Event)>,
    /// Whether each callback saw the bytes that it should.
    verdicts: Vec<(usize, Receiver<bool>)>,
}

impl Run<'_> {
    fn enqueue(&mut self, stream: &Mirrored, step: &Step, serial: usize) -> Result {
        let accesses = step.accesses(stream.device()?);
        for (touched, done) in &self.touches {
            if accesses.iter().any(|(span, ..)| span.meets(touched)) {
                stream.wait_event(done)?;
            }
        }
        let at = |span: &Span| self.managed[span.allocation].at(span.bytes.start);
        let (size, salt) = (accesses[0].0.bytes.len(), serial as u32);
        let launch = |dst, src, affine: Affine| {
            stream.map(at(dst), at(src), size, affine.mostly_only_ranges(serial))
        };
        match step {
            Step::Launch { dst, src } => launch(dst, src, Affine::stir(salt))?,
            Step::Stir(span) => launch(span, span, Affine::stir(salt))?,
            Step::Fill(span) => launch(span, span, Affine::constant(salt))?,
            Step::Copy { dst, src } => stream.copy(at(dst), at(src), size)?,
            Step::Upload(span) => stream.copy(at(span), self.source.at(serial % AREA), size)?,
            Step::Download(span) => stream.copy(self.sink.at(serial * MAX_USE), at(span), size)?,
            Step::Set(span) => stream.set(at(span), salt as u8, size)?,
            Step::Rows(rows) => {
                let side = |first: &Span, second: &Span| {
                    (at(first).into(), second.bytes.start - first.bytes.start)
                };
                stream.copy_2d(
                    side(&rows[0].0, &rows[1].0),
                    side(&rows[0].1, &rows[1].1),
                    size,
                    rows.len(),
                )?;
                rows.iter()
                    .for_each(|(dst, src)| at(dst).expect_copy(at(src), size));
            }
            Step::Prefetch(span, location) => stream.prefetch(at(span), size, *location)?,
            Step::Host(span, access) => {
                self.verdicts.push((
                    serial,
                    touch_on_host(stream, at(span), size, *access, serial)?,
                ));
                self.touches.push((span.clone(), mark(self.gpu, stream)?));
            }
        }
        for (span, location, access) in accesses {
            let reads_in_place =
                matches!(step, Step::Download(_)) && self.validity.holders(span) != 0;
            if !reads_in_place {
                self.validity.access(span, location, access);
            }
        }
        Ok(())
    }

    fn check_residency(&mut self, step: &Step) -> Result {
        for (span, ..) in step.accesses(0) {
            let at = self.managed[span.allocation].at(span.bytes.start);
            let told = self.gpu.residency(at, span.bytes.len())?;
            assert_eq!(
                (told.devices << 1) as u8 | told.on_host as u8,
                self.validity.holders(span)
            );
            let places = self.validity.of(span);
            assert_eq!(
                told.uniform_size,
                places
                    .iter()
                    .take_while(|&&other| other == places[0])
                    .count()
            );
        }
        Ok(())
    }
}

fn touch_on_host(
    stream: &Stream,
    at: At,
    size: usize,
    access: u32,
    seed: usize,
) -> Result<Receiver<bool>> {
    stream.acquire_host(at, size, access)?;
    let expected = (access != VKF_ACCESS_OVERWRITE).then(|| at.expected(size));
    let written = (access != VKF_ACCESS_READ).then(|| seeded_bytes(seed as u64, size));
    written.iter().for_each(|bytes| at.expect(bytes));
    let ptr = Ptr::from(at);
    in_callback(stream, move || {
        let right = expected.is_none_or(|bytes| ptr.read(size) == bytes);
        written.iter().for_each(|bytes| ptr.write(bytes));
        right
    })
}

/// `tight` says that the allocations do not all fit on a device.
fn run(gpu: &Gpu, seed: u64, allocations: usize, size: usize, tight: bool) -> Outcome {
    let steps = by_effort(200, 500, 2000);
    let exact = !tight && gpu.placement()? == Placement::Replicated;
    // The area slides back and forth over this many bytes.
    let reach = (size - AREA).min(MAX_REACH);
    let make = |index: usize| gpu.region_on(index as i32 % 3, Managed, size);
    let mut run = Run {
        gpu,
        managed: (0..allocations).map(make).collect::<Outcome<_>>()?,
        source: gpu.region(Registered, AREA + MAX_USE)?,
        sink: gpu.region(Host, steps * MAX_USE)?,
        validity: Validity {
            places: vec![vec![bit(VKF_LOCATION_HOST); reach + AREA]; allocations],
            migrated: 0,
        },
        touches: Vec::new(),
        verdicts: Vec::new(),
    };
    let streams: Vec<_> = (0..STREAMS)
        .map(|index| gpu.mirrored_on(index as i32 % 3))
        .collect::<Result<_>>()?;
    let (mut rng, before) = (Rng::new(seed), gpu.stats()?.bytes_migrated);
    let mut gates: [Option<Gate>; STREAMS] = Default::default();
    for serial in 0..steps {
        let origin = (serial * KIB / 2 % (2 * reach + 4))
            .abs_diff(reach)
            .min(reach)
            & !3;
        let (index, step) = (
            rng.below(STREAMS),
            Step::random(&mut rng, allocations, origin),
        );
        step!("seed {seed}, step {serial} on stream {index}: {step:?}");
        match rng.below(40) {
            0 | 1 => gates[index] = Some(Gate::hold(&streams[index])?),
            2..=5 => gates[index] = None,
            _ => {}
        }
        match run.enqueue(&streams[index], &step, serial) {
            // Eviction does not wait for work that is behind a callback.
            Err(error) if tight && error.status == VKF_ERROR_OUT_OF_MEMORY => {
                gates = Default::default();
                gpu.synchronize()?;
                run.touches.clear();
                run.enqueue(&streams[index], &step, serial)?;
            }
            result => result?,
        }
        if exact {
            run.check_residency(&step)?;
        }
    }
    step!("seed {seed}, at the end");
    drop(gates);
    gpu.synchronize()?;
    for (serial, verdict) in &run.verdicts {
        assert!(
            verdict.try_recv()?,
            "the host saw wrong bytes at step {serial}"
        );
    }
    if exact {
        assert_eq!(
            (gpu.stats()?.bytes_migrated - before) as usize,
            run.validity.migrated
        );
    }
    Ok(streams[0].check(run.managed.iter().chain([&run.sink]))?)
}

#[apply(case!)]
fn random_uses_match_the_model_and_move_its_minimum() -> Outcome {
    let gpu = gpus(3)?;
    (0..by_effort(2, 5, 50)).try_for_each(|seed| run(&gpu, seed, 3, AREA, false))
}

#[apply(case!)]
fn random_uses_match_the_model_under_a_tight_limit() -> Outcome {
    let gpu = limited_gpus(3)?;
    let evicted = gpu.device_stats(0)?.bytes_evicted;
    (0..by_effort(1, 3, 20)).try_for_each(|seed| run(&gpu, 100 + seed, 6, LIMIT / 4 + 1, true))?;
    assert!(
        gpu.device_stats(0)?.bytes_evicted > evicted || gpu.placement()? != Placement::Replicated
    );
    Ok(())
}

#[apply(case!)]
fn random_uses_of_arrays_larger_than_a_device_match_the_model() -> Outcome {
    const ROOM: usize = 48 * KIB;
    let devices = [default_device()?.index; 3];
    let gpu = Gpu::build(
        &Context::builder()
            .devices(&devices)
            .memory_limit(ROOM as u64),
    )?;
    (0..by_effort(2, 5, 50)).try_for_each(|seed| run(&gpu, 200 + seed, 3, 2 * ROOM, true))?;
    for device in 0..3 {
        let stats = gpu.device_stats(device)?;
        assert!(stats.bytes_written_back > 0 || gpu.placement()? != Placement::Replicated);
        assert_at_most("device memory", stats.peak_bytes_reserved, ROOM);
    }
    Ok(())
}
