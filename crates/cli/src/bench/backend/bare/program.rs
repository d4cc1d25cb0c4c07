//! A program on bare Vulkan: its waves on one queue, with copies by shader, from one thread.

use std::time::Instant;

use anyhow::{Result, bail};
use vkferry_client::Ptr;

use super::buffer::Buffer;
use super::command::Command;
use super::device::Engine;
use super::submitter::Submitter;
use super::{Bare, Place};
use crate::bench::backend::Direction;
use crate::bench::data::view;
use crate::bench::measure::Sample;
use crate::bench::program::{Buffers, HostCopy, Op, Program, give_head_start};
use crate::bench::side::Memory;
use crate::bench::waves::{self, Batch};
use crate::units::KIB;

/// A submission ends after about this many commands, so that the device starts while more are
/// recorded.
const SUBMISSION: usize = 256;
/// An upload and a download of this many workgroups each fit on a large card at once.
const COPY_GROUPS: u32 = 256;

/// What happens between two waits of the host.
#[derive(Default)]
struct Step {
    submissions: Vec<Vec<Command>>,
    /// A copy of pageable memory waits, so a thread has at most one in a step.
    staged: Option<HostCopy>,
}

/// A program as commands, with what submits them.
pub struct BareProgram<'a> {
    // The submitters come first, since dropping one waits for the work that uses `staging`.
    submitter: Submitter,
    background: Option<(Submitter, Command)>,
    steps: Vec<Step>,
    /// Pinned memory through which pageable copies go.
    staging: Buffer,
    bare: &'a Bare,
    buffers: Buffers,
}

impl<'a> BareProgram<'a> {
    pub fn new(bare: &'a Bare, program: &Program, buffers: Buffers) -> Result<Self> {
        let staging_size = if program.copies_pageable() {
            program.device_size
        } else {
            1
        };
        let mut this = Self {
            submitter: Submitter::new(&bare.device)?,
            background: None,
            steps: Vec::new(),
            staging: Buffer::pinned(&bare.device, staging_size.next_multiple_of(64 * KIB))?,
            bare,
            buffers,
        };
        if let Some(launch) = program.background {
            this.background = Some((Submitter::new(&bare.device)?, this.command(launch.op)?));
        }
        let steps = waves::plan(program)
            .into_iter()
            .map(|batch| this.step(&batch));
        this.steps = steps.collect::<Result<_>>()?;
        Ok(this)
    }

    fn step(&self, batch: &Batch) -> Result<Step> {
        let mut step = Step {
            staged: batch.iter().flatten().find_map(Op::pageable_copy),
            ..Step::default()
        };
        let mut previous = Vec::new();
        for ops in batch.iter().flat_map(|wave| wave.chunks(SUBMISSION)) {
            let wave = ops.iter().map(|&op| self.command(op));
            let wave = wave.collect::<Result<Vec<_>>>()?;
            match step.submissions.last_mut() {
                Some(open) if open.len() < SUBMISSION => {
                    open.push(Command::barrier(&previous, &wave));
                    open.extend(&wave);
                }
                // The submitter ends each submission with a barrier.
                _ => step.submissions.push(wave.clone()),
            }
            previous = wave;
        }
        Ok(step)
    }

    fn command(&self, op: Op) -> Result<Command> {
        let device = &self.bare.device;
        let on_device = |range| self.bare.place(self.buffers.at(range));
        Ok(match op {
            Op::Copy(copy) | Op::BlockingCopy(copy) => {
                let (dst, src) = self.buffers.ends(copy);
                let (dst, src) = match copy.direction {
                    Direction::Up => (on_device(copy.range)?, self.on_host(copy, src)?),
                    _ => (self.on_host(copy, dst)?, on_device(copy.range)?),
                };
                Command::copy(device, dst, src, copy.range.size, COPY_GROUPS)
            }
            Op::Set(range, value) => Command::Fill {
                dst: on_device(range)?,
                value,
                size: range.size,
            },
            Op::Launch(kernel, range) => {
                Command::launch(device, kernel, on_device(range)?, range.size)
            }
            _ => bail!("bare Vulkan runs only copies, sets and launches"),
        })
    }

    fn on_host(&self, copy: HostCopy, ptr: Ptr) -> Result<Place> {
        match copy.memory {
            Memory::Pageable => Ok(Place::of(&self.staging, 0)),
            _ => self.bare.place(ptr),
        }
    }

    pub fn run(&mut self) -> Result<Sample> {
        if let Some((submitter, launch)) = &mut self.background {
            submitter.submit(Engine::SecondCompute, &[*launch])?;
            give_head_start();
        }
        let start = Instant::now();
        for step in &self.steps {
            let stage = |direction| {
                let copy = step.staged.filter(|copy| copy.direction == direction);
                if let Some((copy, staging)) = copy.zip(self.staging.host) {
                    let (dst, src) = self.buffers.ends(copy);
                    match direction {
                        Direction::Up => staging.write(view(src, copy.range.size)),
                        _ => dst.write(view(staging, copy.range.size)),
                    }
                }
            };
            stage(Direction::Up);
            for commands in &step.submissions {
                self.submitter.submit(Engine::Compute, commands)?;
            }
            self.submitter.wait()?;
            stage(Direction::Down);
        }
        let sample = Sample::of(start.elapsed().as_secs_f64());
        if let Some((submitter, _)) = &self.background {
            submitter.wait()?;
        }
        Ok(sample)
    }
}
