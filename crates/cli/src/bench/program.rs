//! The work of a pipeline row as a list of calls, so that every side makes the very same ones.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

use anyhow::Result;
use vkferry_client::Ptr;

use super::backend::{Backend, Direction};
use super::kernels::Kernel;
use super::measure::{Sample, on_threads};
use super::side::Memory;

/// Long enough for the device to have begun a background launch.
const HEAD_START: Duration = Duration::from_millis(2);

/// Bytes of a program's device buffer.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub offset: usize,
    pub size: usize,
}

impl Range {
    pub fn part(self, offset: usize, size: usize) -> Self {
        let offset = self.offset + offset;
        Self { offset, size }
    }
}

/// An upload from a host source, or a download into a host target.
#[derive(Clone, Copy)]
pub struct HostCopy {
    pub direction: Direction,
    /// Pinned or pageable.
    pub memory: Memory,
    pub host_offset: usize,
    pub range: Range,
}

/// What a call asks of its stream. Events are numbered from 0.
#[derive(Clone, Copy)]
pub enum Op {
    Copy(HostCopy),
    /// `vkf_mem_copy` or `cuMemcpy`, which take no stream.
    BlockingCopy(HostCopy),
    Set(Range, u8),
    Launch(Kernel, Range),
    Record(usize),
    WaitEvent(usize),
    /// A host function that runs [`Buffers::consume`] on this offset.
    Callback(usize),
    Synchronize,
}

impl Op {
    pub fn pageable_copy(&self) -> Option<HostCopy> {
        match *self {
            Self::Copy(copy) | Self::BlockingCopy(copy) if copy.memory == Memory::Pageable => {
                Some(copy)
            }
            _ => None,
        }
    }

    /// Whether the caller may wait for the device.
    pub fn waits(&self) -> bool {
        matches!(self, Self::BlockingCopy(_) | Self::Synchronize) || self.pageable_copy().is_some()
    }
}

/// One call of an API. Streams are numbered from 0.
#[derive(Clone, Copy)]
pub struct Call {
    pub stream: usize,
    pub op: Op,
}

/// Where one side keeps a program's data. The sources hold the pattern.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub device: Ptr,
    pub pinned_source: Ptr,
    pub pinned_target: Ptr,
    pub pageable_source: Ptr,
    pub pageable_target: Ptr,
}

impl Buffers {
    pub fn at(&self, range: Range) -> Ptr {
        self.device + range.offset
    }

    /// The destination and the source.
    pub fn ends(&self, copy: HostCopy) -> (Ptr, Ptr) {
        let (source, target) = match copy.memory {
            Memory::Pageable => (self.pageable_source, self.pageable_target),
            _ => (self.pinned_source, self.pinned_target),
        };
        match copy.direction {
            Direction::Up => (self.at(copy.range), source + copy.host_offset),
            _ => (target + copy.host_offset, self.at(copy.range)),
        }
    }

    /// Copies a downloaded word to the pageable target, where the check finds what a callback saw.
    pub fn consume(&self, offset: usize) {
        (self.pageable_target + offset).write(&(self.pinned_target + offset).read(4));
    }
}

/// The calls of one round, and what they need.
#[derive(Default)]
pub struct Program {
    /// The calls of each thread. Threads share no stream, no event and nothing that they write.
    pub threads: Vec<Vec<Call>>,
    /// A launch that is running while the threads do, and is not timed.
    pub background: Option<Call>,
    /// Whether it is only launches, each on a range of its own, with `VKF_KERNEL_ONLY_RANGES`.
    pub only_ranges: bool,
    pub streams: usize,
    pub events: usize,
    pub device_size: usize,
    /// Of each host source.
    pub source_size: usize,
    /// Of each host target.
    pub target_size: usize,
}

impl Program {
    pub fn copies_pageable(&self) -> bool {
        let mut calls = self.threads.iter().flatten();
        calls.any(|call| call.op.pageable_copy().is_some())
    }

    /// Runs a round, in which `make` makes each call on `backend`.
    pub fn run(
        &self,
        backend: &dyn Backend,
        make: impl Fn(Call) -> Result<()> + Sync,
    ) -> Result<Sample> {
        if let Some(launch) = self.background {
            make(launch)?;
            give_head_start();
        }
        let make_all = |calls: &[Call]| calls.iter().try_for_each(|&call| make(call));
        let sample = match &self.threads[..] {
            [calls] => {
                let first_wait = calls.iter().position(|call| call.op.waits());
                let (enqueues, rest) = calls.split_at(first_wait.unwrap_or(calls.len()));
                let sample = Sample::timed(|| make_all(enqueues), || make_all(rest))?;
                // Where waits come between the calls, no part of the time is only enqueueing.
                match rest.iter().all(|call| matches!(call.op, Op::Synchronize)) {
                    true => sample,
                    false => Sample::of(sample.value),
                }
            }
            threads => on_threads(threads.len(), |index| {
                backend.enter_thread()?;
                make_all(&threads[index])
            })?,
        };
        if let Some(Call { stream, .. }) = self.background {
            let op = Op::Synchronize;
            make(Call { stream, op })?;
        }
        Ok(sample)
    }
}

/// Lets a background launch begin. It spins, since a core that has slept is slow at first.
pub fn give_head_start() {
    let start = Instant::now();
    while start.elapsed() < HEAD_START {
        spin_loop();
    }
}
