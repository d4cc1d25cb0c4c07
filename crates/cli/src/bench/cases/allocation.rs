//! Stream-ordered allocation: a mix on one stream, and events as a CMS-like framework has them.

use anyhow::{Context, Result};
use vkferry_client::{Ptr, Rng};

use super::{Case, Target};
use crate::bench::backend::{Direction, Queue};
use crate::bench::data;
use crate::bench::measure::{Effort, Sample, on_threads};
use crate::bench::plan::{shuffled, skewed};
use crate::bench::rig::{Measured, Rig, Subject};
use crate::bench::scale::Scale;
use crate::bench::side::{Memory, STREAMS, Side};
use crate::outcome::same_bytes;
use crate::units::{self, MIB};

const SMALLEST: usize = 256;
const BLOCKS_IN_AN_EVENT: usize = 24;
/// The library's largest slab.
const SLAB: usize = 64 * MIB;
/// How much of each end of a block is read back.
const END: usize = 8;

pub fn cases(scale: Scale) -> Vec<Case> {
    let (pairs, largest) = (scale.count(10_000), scale.sized(16 * MIB));
    let events = scale.count(20);
    let top = scale
        .large
        .min(1 << (scale.device_memory / 64).max(SMALLEST).ilog2());
    let replay = format!(
        "{STREAMS} threads × {events} events × {BLOCKS_IN_AN_EVENT} blocks of 256 B to {}",
        units::size(top)
    );
    let scripts = move || {
        (0..STREAMS)
            .map(|thread| Script::events(thread, events, top))
            .collect::<Vec<_>>()
    };
    vec![
        Case::new(
            "alloc-free",
            format!(
                "{} stream-ordered allocations and frees of 256 B to {}",
                units::count(pairs),
                units::size(largest)
            ),
            Target::OverCuda(4.0),
            move |rig| race(rig, &[Script::mixed(pairs, largest)]),
        ),
        Case::new(
            "replay-alloc",
            format!("Allocation replay: {replay}"),
            Target::None,
            move |rig| race(rig, &scripts()),
        ),
        Case::new(
            "replay-alloc-memory",
            "The most that the pools held in replay-alloc, against 1.25 × the most in use plus 64 MiB",
            Target::AtMost(1.0),
            move |rig| peak_memory(rig, &scripts()),
        ),
    ]
}

#[derive(Clone, Copy)]
enum Step {
    Alloc(usize),
    Free(usize),
    Synchronize,
}

/// One stream's steps, which name blocks by their position in `sizes`.
#[derive(Default)]
struct Script {
    sizes: Vec<usize>,
    steps: Vec<Step>,
}

impl Script {
    fn alloc(&mut self, size: usize) -> usize {
        self.steps.push(Step::Alloc(self.sizes.len()));
        self.sizes.push(size);
        self.sizes.len() - 1
    }

    /// 64 blocks are live, and each new one replaces any of them.
    fn mixed(pairs: usize, largest: usize) -> Self {
        let (mut script, mut rng, mut live) = (Self::default(), Rng::new(4), Vec::new());
        for _ in 0..pairs {
            if live.len() == 64 {
                script
                    .steps
                    .push(Step::Free(live.swap_remove(rng.below(64))));
            }
            live.push(script.alloc(skewed(&mut rng, SMALLEST, largest, 1)));
        }
        script.steps.extend(live.into_iter().map(Step::Free));
        script
    }

    /// Each event takes its blocks, mostly small ones, frees them in any order, and waits.
    fn events(thread: usize, events: usize, largest: usize) -> Self {
        let (mut script, mut rng) = (Self::default(), Rng::new(5 + thread as u64));
        for _ in 0..events {
            let first = script.sizes.len();
            for _ in 0..BLOCKS_IN_AN_EVENT {
                script.alloc(skewed(&mut rng, SMALLEST, largest, 3));
            }
            let order = shuffled(BLOCKS_IN_AN_EVENT, &mut rng);
            script
                .steps
                .extend(order.iter().map(|block| Step::Free(first + block)));
            script.steps.push(Step::Synchronize);
        }
        if thread == 0 {
            script.sizes[0] = largest;
        }
        script
    }

    fn mark(block: usize) -> u8 {
        (block % 255) as u8 + 1
    }

    /// With `ends`, each block is filled with its mark, and its ends are downloaded before its free.
    fn play(&self, stream: &dyn Queue, ends: Option<Ptr>) -> Result<()> {
        let mut blocks = vec![Ptr::NULL; self.sizes.len()];
        for &step in &self.steps {
            match step {
                Step::Alloc(block) => {
                    blocks[block] = stream.alloc(self.sizes[block])?;
                    if ends.is_some() {
                        stream.set(blocks[block], Self::mark(block), self.sizes[block])?;
                    }
                }
                Step::Free(block) => {
                    if let Some(ends) = ends {
                        let (head, tail) =
                            (blocks[block], blocks[block] + (self.sizes[block] - END));
                        stream.copy(Direction::Down, ends + 2 * block * END, head, END)?;
                        stream.copy(Direction::Down, ends + (2 * block + 1) * END, tail, END)?;
                    }
                    stream.free(blocks[block])?;
                }
                Step::Synchronize => stream.synchronize()?,
            }
        }
        Ok(())
    }

    fn ends_size(&self) -> usize {
        self.sizes.len() * 2 * END
    }

    fn check(&self, ends: Ptr) -> Result<()> {
        let marks = (0..self.sizes.len()).flat_map(|block| [Self::mark(block); 2 * END]);
        same_bytes(
            data::view(ends, self.ends_size()),
            &Vec::from_iter(marks),
            0,
        )
        .context("a block lost its mark while it was live")
    }
}

/// Plays each script on a stream of its own. The scripts have equally many blocks.
fn play_all(side: &Side, scripts: &[Script], checked: bool) -> Result<Sample> {
    let each = scripts[0].ends_size();
    let ends = side.target(Memory::Pinned, each * scripts.len())?;
    let ends_of = |index| checked.then_some(ends + index * each);
    let play = |index: usize| scripts[index].play(side.stream(index), ends_of(index));
    if checked {
        data::fill_value(ends, 0, each * scripts.len());
    }
    let sample = match scripts.len() {
        1 => Sample::timed(|| play(0), || side.synchronize(1))?,
        count => on_threads(count, |index| {
            side.backend.enter_thread().and_then(|()| play(index))
        })?,
    };
    for (index, script) in scripts.iter().enumerate() {
        ends_of(index).map_or(Ok(()), |ends| script.check(ends))?;
    }
    Ok(sample)
}

fn race(rig: &Rig, scripts: &[Script]) -> Result<Measured> {
    rig.versus(Subject::Vkferry, Effort::Normal, |side| {
        Ok(Box::new(move |checked| play_all(side, scripts, checked)))
    })
}

fn peak_memory(rig: &Rig, scripts: &[Script]) -> Result<Measured> {
    // In the main context, the shared buffers would count as live and flatter the ratio.
    let context = rig.new_context(1, None)?;
    let side = rig.ferry(&context)?;
    on_threads(scripts.len(), |index| {
        scripts[index].play(side.stream(index), None)
    })?;
    let stats = context.stats()?;
    play_all(&side, scripts, true)?;
    let (live, reserved) = (stats.peak_bytes_in_use, stats.peak_bytes_reserved);
    let allowed = 1.25 * live as f64 + SLAB as f64;
    let measured = Measured::memory(("reserved", reserved as f64), ("allowed", allowed));
    Ok(measured.noting(format!("live peak {}", units::size(live as usize))))
}
