//! The steps that change or check a block's bytes. Each updates the model once its call is accepted.

use std::ops::Range;

use anyhow::{Result, ensure};
use vkferry_client::*;

use super::DEVICES;
use super::block::Block;
use super::worker::{OWN_STREAMS, Worker};
use crate::support::{KIB, Mix, same_bytes};

/// Lavapipe runs kernels slowly.
const LARGEST_LAUNCH: usize = 32 * KIB;

/// `height` rows of `width` bytes.
#[derive(Clone, Copy)]
struct Rows {
    start: usize,
    pitch: usize,
    width: usize,
    height: usize,
}

impl Rows {
    fn each(self) -> impl Iterator<Item = Range<usize>> {
        let starts = (self.start..).step_by(self.pitch).take(self.height);
        starts.map(move |start| start..start + self.width)
    }

    fn span(self) -> Range<usize> {
        self.start..self.start + (self.height - 1) * self.pitch + self.width
    }
}

impl Worker<'_> {
    /// Slots past the worker's own are the world's constants.
    fn source(&self, slot: usize) -> &Block {
        let constant = || &self.world.constants[slot - self.blocks.len()];
        self.blocks.get(slot).unwrap_or_else(constant)
    }

    fn take_source(&mut self) -> Result<usize> {
        match self.rng.below(5) {
            0 => Ok(self.blocks.len() + self.rng.below(self.world.constants.len())),
            _ => self.take_slot(),
        }
    }

    /// Two ranges of one length, which do not overlap.
    fn pair(&mut self, dst: usize, src: usize, most: usize) -> [Range<usize>; 2] {
        let sizes = [dst, src].map(|slot| self.source(slot).size());
        if dst != src {
            let length = self.length(sizes[0].min(sizes[1]).min(most));
            return sizes.map(|size| self.place(size, length));
        }
        let cut = self.rng.between(1, sizes[0] - 1);
        let length = self.length(cut.min(sizes[0] - cut).min(most));
        let (low, high) = (self.place(cut, length), self.place(sizes[0] - cut, length));
        let mut ranges = [low, cut + high.start..cut + high.end];
        ranges.rotate_left(self.rng.below(2));
        ranges
    }

    fn row(&self, dst: usize, src: usize, [to, from]: &[Range<usize>; 2]) -> (Ptr, Ptr, usize) {
        let (dst, src) = (self.source(dst).ptr, self.source(src).ptr);
        (dst + to.start, src + from.start, to.len())
    }

    fn copied(&mut self, by: &'static str, dst: usize, src: usize, [to, from]: [Range<usize>; 2]) {
        let bytes = self.source(src).expected[from].to_vec();
        (self.blocks[dst].written(by, self.current, to)).copy_from_slice(&bytes);
    }

    pub fn copy(&mut self) -> Result<()> {
        let (dst, src) = (self.take_slot()?, self.take_source()?);
        self.copy_between(dst, src)
    }

    pub fn copy_between(&mut self, dst: usize, src: usize) -> Result<()> {
        let ranges = self.pair(dst, src, usize::MAX);
        let (to, from, size) = self.row(dst, src, &ranges);
        self.stream().copy(to, from, size)?;
        self.copied("copy", dst, src, ranges);
        Ok(())
    }

    pub fn copy_blocking(&mut self) -> Result<()> {
        // The shared streams are never non-blocking, so the copy comes after this one.
        self.current = OWN_STREAMS + self.rng.below(DEVICES);
        let (dst, src) = (self.take_slot()?, self.take_source()?);
        let ranges = self.pair(dst, src, usize::MAX);
        let (to, from, size) = self.row(dst, src, &ranges);
        self.world.context.copy(to, from, size)?;
        self.copied("blocking copy", dst, src, ranges);
        Ok(())
    }

    pub fn copy_batch(&mut self) -> Result<()> {
        let slots = [self.take_slot()?, self.take_slot()?, self.take_source()?];
        let (mut rows, mut copies) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.between(1, 12) {
            let (dst, src) = (self.rng.pick(&slots[..2]), self.rng.pick(&slots));
            let ranges = self.pair(dst, src, 16 * KIB);
            let (to, from, size) = self.row(dst, src, &ranges);
            copies.push(VkfCopy {
                dst: to.raw(),
                src: from.raw(),
                size,
            });
            rows.push((dst, src, ranges));
        }
        self.stream().copy_batch(&copies)?;
        for (dst, src, ranges) in rows {
            self.copied("batch", dst, src, ranges);
        }
        Ok(())
    }

    pub fn set(&mut self) -> Result<()> {
        let slot = self.take_slot()?;
        self.set_in(slot)
    }

    pub fn set_in(&mut self, slot: usize) -> Result<()> {
        let mut part = self.part_of(slot);
        let period = self.rng.pick(&[1, 1, 1, 2, 3, 4, 12, 16]).min(part.len());
        part.end -= part.len() % period;
        let pattern = seeded_bytes(self.rng.next_u64(), period);
        let dst = self.blocks[slot].ptr + part.start;
        match pattern[..] {
            [value] => self.stream().set(dst, value, part.len())?,
            _ => self.stream().set_pattern(dst, &pattern, part.len())?,
        }
        let repeated = pattern.repeat(part.len() / period);
        (self.blocks[slot].written("set", self.current, part)).copy_from_slice(&repeated);
        Ok(())
    }

    /// Rows of the same shape in blocks of these sizes.
    fn rows<const N: usize>(&mut self, sizes: [usize; N]) -> [Rows; N] {
        let smallest = sizes.into_iter().min().expect("there is a block");
        let height = self.length(smallest.min(40));
        let width = self.length(smallest / height);
        sizes.map(|size| {
            let pitch = self.rng.between(width, size / height);
            let start = self.place(size, pitch * height).start;
            Rows {
                start,
                pitch,
                width,
                height,
            }
        })
    }

    pub fn copy_pitched(&mut self) -> Result<()> {
        let (dst, src) = (self.take_slot()?, self.take_source()?);
        if dst == src {
            return self.copy_between(dst, src);
        }
        let [to, from] = self.rows([dst, src].map(|slot| self.source(slot).size()));
        let side = |slot, rows: Rows| (self.source(slot).ptr + rows.start, rows.pitch);
        (self.stream()).copy_2d(side(dst, to), side(src, from), to.width, to.height)?;
        self.blocks[dst].written("pitched copy", self.current, to.span());
        for (to, from) in to.each().zip(from.each()) {
            let bytes = self.source(src).expected[from].to_vec();
            self.blocks[dst].expected[to].copy_from_slice(&bytes);
        }
        Ok(())
    }

    pub fn set_pitched(&mut self) -> Result<()> {
        let slot = self.take_slot()?;
        let ([rows], value) = (
            self.rows([self.blocks[slot].size()]),
            self.rng.next_u64() as u8,
        );
        let dst = (self.blocks[slot].ptr + rows.start, rows.pitch);
        self.stream().set_2d(dst, value, rows.width, rows.height)?;
        let block = &mut self.blocks[slot];
        block.written("pitched set", self.current, rows.span());
        rows.each().for_each(|row| block.expected[row].fill(value));
        Ok(())
    }

    pub fn launch(&mut self) -> Result<()> {
        let (dst, src) = (self.take_slot()?, self.take_source()?);
        self.launch_between(dst, src)
    }

    pub fn launch_between(&mut self, dst: usize, src: usize) -> Result<()> {
        let device = self.stream().device()? as usize;
        if dst == src
            || [dst, src]
                .iter()
                .any(|&slot| !self.source(slot).is_reached_by[device])
        {
            return self.copy_between(dst, src);
        }
        let in_words =
            |part: Range<usize>| part.start / 4 * 4..part.start / 4 * 4 + part.len() / 4 * 4;
        let ranges = self.pair(dst, src, LARGEST_LAUNCH).map(in_words);
        let (to, from, size) = self.row(dst, src, &ranges);
        let mix = &self.world.mixes[self.rng.below(2)];
        mix.launch(self.stream(), to, from, size)?;
        let [to, from] = ranges;
        let bytes = self.source(src).expected[from].to_vec();
        Mix::on_host(self.blocks[dst].written("launch", self.current, to), &bytes);
        Ok(())
    }

    pub fn prefetch(&mut self) -> Result<()> {
        let slot = self.take_source()?;
        let [part, _] = self.pair(slot, slot, usize::MAX);
        let location = self.rng.below(DEVICES + 1) as i32 + VKF_LOCATION_HOST;
        Ok((self.stream()).prefetch(self.source(slot).ptr + part.start, part.len(), location)?)
    }

    /// Acquires part of a block for the host, and gives the work of checking and replacing it.
    fn visit(&mut self, slot: usize) -> Result<impl FnOnce() -> Result<()> + use<>> {
        let part = self.part_of(slot);
        let accesses = [VKF_ACCESS_READ, VKF_ACCESS_READ_WRITE, VKF_ACCESS_OVERWRITE];
        let (access, ptr) = (self.rng.pick(&accesses), self.blocks[slot].ptr + part.start);
        self.stream().acquire_host(ptr, part.len(), access)?;
        let block = &mut self.blocks[slot];
        let before =
            (access != VKF_ACCESS_OVERWRITE).then(|| block.expected[part.clone()].to_vec());
        let place = (part.clone(), block.history.clone());
        let after = (access != VKF_ACCESS_READ).then(|| {
            let bytes = block.written("host", self.current, part);
            fill_seeded(bytes, self.rng.next_u64());
            bytes.to_vec()
        });
        self.count_checked(before.as_ref().map_or(0, Vec::len));
        Ok(move || {
            if let Some(before) = before {
                same_bytes(place, &ptr.read(before.len()), &before)?;
            }
            after.inspect(|after| ptr.write(after));
            Ok(())
        })
    }

    pub fn write_in_callback(&mut self) -> Result<()> {
        let slot = self.take_slot()?;
        // A pageable block's next use need not wait for the callback.
        if matches!(
            self.blocks[slot].kind,
            VKF_MEMORY_DEVICE | VKF_MEMORY_PAGEABLE
        ) {
            return self.set_in(slot);
        }
        let visit = self.visit(slot)?;
        // The library orders uses of managed memory, but a callback is not one.
        self.blocks[slot].needs_events = true;
        self.callback(visit)
    }

    pub fn touch(&mut self) -> Result<()> {
        let slot = self.take_slot()?;
        if self.blocks[slot].kind == VKF_MEMORY_DEVICE {
            return self.read();
        }
        let visit = self.visit(slot)?;
        self.stream().synchronize()?;
        visit()
    }

    pub fn read(&mut self) -> Result<()> {
        let slot = self.take_slot()?;
        let part = self.part_of(slot);
        let block = &self.blocks[slot];
        let got = self.stream().read(block.ptr + part.start, part.len())?;
        self.count_checked(part.len());
        same_bytes((&part, &block.history), &got, &block.expected[part.clone()])
    }

    /// Calls that must neither wait nor disturb anything.
    pub fn look_around(&mut self) -> Result<()> {
        let (context, block) = (
            &self.world.context,
            &self.blocks[self.rng.below(self.blocks.len())],
        );
        let info = context.query(block.ptr + self.rng.below(block.size()))?;
        ensure!(
            info.kind == block.kind,
            "{:?} is now {info:?}",
            block.history
        );
        context.mem_info(0)?;
        self.event.query()?;
        self.stream().query()?;
        if self.rng.below(8) == 0 {
            context.trim(0)?;
        }
        Ok(())
    }
}
