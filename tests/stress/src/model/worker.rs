//! One thread's program: which step comes next, and the order that the contract leaves to it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use vkferry_client::*;

use super::block::Block;
use super::{Budget, DEVICES, World};
use crate::faults;

pub const OWN_STREAMS: usize = 3;
/// The blocks from here on are pageable.
pub const ORDERED_BLOCKS: usize = 10;
const BLOCKS: usize = ORDERED_BLOCKS + 2;

pub struct Worker<'w> {
    pub world: &'w World,
    pub rng: Rng,
    /// Its own, then the shared ones.
    pub streams: Vec<Arc<Stream>>,
    pub current: usize,
    pub blocks: Vec<Block>,
    pub event: Event,
    /// While it holds a stream, it makes only calls that must not wait.
    pub is_holding: bool,
    operations: u64,
}

enum Waits {
    Never,
    Maybe,
}

impl<'w> Worker<'w> {
    #[allow(clippy::type_complexity)] // The table is its only use.
    const STEPS: [(&'static str, usize, Waits, fn(&mut Self) -> Result<()>); 18] = [
        ("copy", 330, Waits::Never, Self::copy),
        ("set", 100, Waits::Never, Self::set),
        ("pitched copy", 30, Waits::Never, Self::copy_pitched),
        ("pitched set", 20, Waits::Never, Self::set_pitched),
        ("batch", 30, Waits::Never, Self::copy_batch),
        ("launch", 80, Waits::Never, Self::launch),
        ("prefetch", 40, Waits::Never, Self::prefetch),
        ("callback", 30, Waits::Never, Self::write_in_callback),
        ("replace a block", 60, Waits::Never, Self::replace_block),
        ("replace a stream", 3, Waits::Never, Self::replace_stream),
        ("trade", 15, Waits::Never, Self::trade),
        ("look", 5, Waits::Never, Self::look_around),
        ("burst", 20, Waits::Never, Self::burst),
        ("hold", 10, Waits::Maybe, Self::hold),
        ("read", 40, Waits::Maybe, Self::read),
        ("touch", 30, Waits::Maybe, Self::touch),
        ("blocking copy", 2, Waits::Maybe, Self::copy_blocking),
        ("provoke a refusal", 20, Waits::Never, Self::provoke_refusal),
    ];

    pub fn new(world: &'w World, rng: Rng) -> Result<Self> {
        let mut worker = Self {
            world,
            rng,
            streams: Vec::new(),
            current: 0,
            blocks: Vec::new(),
            event: world.context.event()?,
            is_holding: false,
            operations: 0,
        };
        for _ in 0..OWN_STREAMS {
            let stream = worker.new_stream()?;
            worker.streams.push(stream);
        }
        worker.streams.extend(world.streams.iter().cloned());
        for slot in 0..BLOCKS {
            let block = worker.new_block(slot)?;
            worker.blocks.push(block);
        }
        Ok(worker)
    }

    pub fn run(mut self, budget: Budget) -> Result<()> {
        let outcome = self.run_steps(budget).and_then(|()| self.retire_all());
        self.world.operations.fetch_add(self.operations, Relaxed);
        // After a failure, work may still be using the blocks.
        outcome.inspect_err(|_| std::mem::forget(self.blocks))
    }

    fn run_steps(&mut self, budget: Budget) -> Result<()> {
        while match budget {
            Budget::Operations(count) => self.operations < count,
            Budget::Until(end) => Instant::now() < end,
        } {
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        if self.rng.below(8) == 0 {
            self.current = self.rng.below(self.streams.len());
        }
        let is_holding = self.is_holding;
        let steps = Self::STEPS;
        // The last step is only for a world with refusals.
        let allowed = steps[..steps.len() - usize::from(!self.world.has_refusals)].iter();
        let mut allowed = allowed.filter(|step| !is_holding || matches!(step.2, Waits::Never));
        let mut draw = self.rng.below(allowed.clone().map(|step| step.1).sum());
        let chosen =
            allowed.find(|step| draw.checked_sub(step.1).map(|left| draw = left).is_none());
        let (name, _, _, step) = chosen.expect("the draw is below the sum");
        self.operations += 1;
        match step(self) {
            Err(error) if error.downcast_ref().is_some_and(|e| self.world.excuses(e)) => Ok(()),
            outcome => outcome.context(*name),
        }
    }

    /// Empties the caches, so that memory is soon asked for, and has one such request refused.
    fn provoke_refusal(&mut self) -> Result<()> {
        self.world.context.trim(0)?;
        let (site, nth) = (self.rng.pick(&faults::MEMORY_SITES), self.rng.between(1, 3));
        faults::command(&format!("fail {site} {nth} once"));
        Ok(())
    }

    /// Copies, sets and launches between two blocks, back to back, so that they meet in one batch.
    fn burst(&mut self) -> Result<()> {
        let slots = [self.take_slot()?, self.take_slot()?];
        for _ in 0..self.rng.between(2, 40) {
            let (dst, src) = (self.rng.pick(&slots), self.rng.pick(&slots));
            match self.rng.below(6) {
                0 => self.set_in(dst)?,
                1 | 2 => self.launch_between(dst, src)?,
                _ => self.copy_between(dst, src)?,
            }
            self.operations += 1;
        }
        Ok(())
    }

    /// Lets work pile up behind a callback, on this stream and on those that come to depend on it.
    fn hold(&mut self) -> Result<()> {
        let gate = Gate::hold(self.stream())?;
        self.is_holding = true;
        let outcome = (0..self.rng.between(1, 30)).try_for_each(|_| self.step());
        self.is_holding = false;
        gate.release();
        outcome
    }

    pub fn stream(&self) -> &Stream {
        &self.streams[self.current]
    }

    pub fn new_stream(&mut self) -> Result<Arc<Stream>> {
        let device = self.rng.below(DEVICES) as i32;
        let flags = self.rng.pick(&[0, VKF_STREAM_NON_BLOCKING]);
        Ok(Arc::new(self.world.context.stream_on(device, flags)?))
    }

    /// Picks a block, and makes the current stream come after its earlier uses.
    pub fn take_slot(&mut self) -> Result<usize> {
        let slot = self.rng.below(if self.is_holding {
            ORDERED_BLOCKS
        } else {
            BLOCKS
        });
        self.take(slot)?;
        Ok(slot)
    }

    pub fn take(&mut self, slot: usize) -> Result<()> {
        let block = &mut self.blocks[slot];
        let earlier = block.last_stream.replace(self.current);
        let Some(earlier) = earlier.filter(|&other| other != self.current && block.needs_events)
        else {
            return Ok(());
        };
        let earlier = &self.streams[earlier];
        match self.rng.below(if self.is_holding { 30 } else { 32 }) {
            30 => earlier.synchronize()?,
            31 => self
                .event
                .record(earlier)
                .and_then(|()| self.event.wait())?,
            _ => {
                (self.event.record(earlier)).and_then(|()| self.stream().wait_event(&self.event))?
            }
        }
        Ok(())
    }

    /// From 1 to `most`, each power of two about as likely as the next.
    pub fn length(&mut self, most: usize) -> usize {
        let bits = self.rng.between(0, most.ilog2() as usize + 2);
        self.rng.between((1 << bits) / 2 + 1, 1 << bits).min(most)
    }

    /// Somewhere within `size` bytes, and often aligned.
    pub fn place(&mut self, size: usize, length: usize) -> Range<usize> {
        let alignment = self.rng.pick(&[1, 1, 4, 16]);
        let start = self.rng.between(0, size - length) / alignment * alignment;
        start..start + length
    }

    pub fn part_of(&mut self, slot: usize) -> Range<usize> {
        let size = self.blocks[slot].size();
        let length = self.length(size);
        self.place(size, length)
    }

    /// Enqueues `work`, whose failure fails the round.
    pub fn callback(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let findings = self.world.findings.clone();
        findings.callbacks_pending.fetch_add(1, Relaxed);
        Ok(self.stream().callback(move |status| {
            findings.note(match status {
                VKF_OK => work(),
                _ => Err(anyhow!("a callback got {}", status_name(status))),
            });
            findings.callbacks_pending.fetch_sub(1, Relaxed);
        })?)
    }

    pub fn count_checked(&self, bytes: usize) {
        (self.world.findings.bytes_checked).fetch_add(bytes as u64, Relaxed);
    }
}
