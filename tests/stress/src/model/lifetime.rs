//! The steps that make, pass on and destroy things, mostly with work still pending.

use std::mem;

use anyhow::Result;
use vkferry_client::*;

use super::block::{Block, STREAM_ORDERED_KINDS};
use super::worker::{ORDERED_BLOCKS, OWN_STREAMS, Worker};
use crate::support::{KIB, MIB, same_bytes};

/// The largest pageable source that is captured without a wait.
const CAPTURED: usize = 64 * KIB;
const MAILBOX_SIZE: usize = 4;

impl Worker<'_> {
    pub fn new_block(&mut self, slot: usize) -> Result<Block> {
        let kind = match self.rng.below(4) {
            _ if slot >= ORDERED_BLOCKS => VKF_MEMORY_PAGEABLE,
            0 => VKF_MEMORY_DEVICE,
            1 => VKF_MEMORY_MANAGED,
            _ => self.rng.pick(&STREAM_ORDERED_KINDS),
        };
        let size = match self.rng.below(self.world.large_odds) {
            0 if !self.is_holding => self.rng.between(MIB, 8 * MIB),
            _ => CAPTURED >> self.rng.below(8),
        };
        let size = size - self.rng.below(size / 4);
        let (context, stream) = (&self.world.context, self.streams[self.current].clone());
        // Host memory is outside the limit.
        let mut kinds = [kind].into_iter();
        let mut block = self.world.insist(|| {
            let kind = kinds.next().unwrap_or(VKF_MEMORY_HOST);
            Block::new(context, &stream, kind, size, &mut self.rng)
        })?;
        block.last_stream = Some(self.current);
        Ok(block)
    }

    /// Enqueues a check of every byte, and lets go of the memory without waiting for that check. If
    /// the library reuses the memory too early, the next owner's bytes show.
    fn retire(&mut self, mut block: Block) -> Result<()> {
        let (context, size) = (&self.world.context, block.size());
        let is_async = self.rng.below(2) == 0;
        let stream = self.stream();
        let copy = match block.kind {
            VKF_MEMORY_MANAGED => None,
            _ => Some(self.world.insist(|| stream.alloc(VKF_MEMORY_HOST, size))?),
        };
        self.world.insist(|| match copy {
            Some(copy) => stream.copy(copy, block.ptr, size),
            None => stream.acquire_host(block.ptr, size, VKF_ACCESS_READ),
        })?;
        let seen = copy.unwrap_or(block.ptr);
        let (history, expected) = (
            mem::take(&mut block.history),
            mem::take(&mut block.expected),
        );
        self.callback(move || same_bytes(history, &seen.read(size), &expected))?;
        self.count_checked(size);
        stream.free(copy.unwrap_or(Ptr::NULL))?;
        match block.kind {
            VKF_MEMORY_PAGEABLE => block.ptr.fill(0, size),
            VKF_MEMORY_REGISTERED => {
                context.unregister(block.ptr)?;
                block.ptr.fill(0, size);
            }
            // Reads of managed memory on other streams need not have come before this one.
            kind if is_async && kind != VKF_MEMORY_MANAGED => stream.free(block.ptr)?,
            _ => context.free(block.ptr)?,
        }
        Ok(())
    }

    pub fn replace_block(&mut self) -> Result<()> {
        let slot = self.take_slot()?;
        if self.is_holding && self.blocks[slot].kind == VKF_MEMORY_REGISTERED {
            return self.set_in(slot);
        }
        let old = mem::take(&mut self.blocks[slot]);
        self.retire(old)?;
        self.blocks[slot] = self.new_block(slot)?;
        Ok(())
    }

    pub fn retire_all(&mut self) -> Result<()> {
        for slot in 0..self.blocks.len() {
            self.take(slot)?;
            let block = mem::take(&mut self.blocks[slot]);
            self.retire(block)?;
        }
        let unclaimed = mem::take(&mut *self.world.mailbox.lock().unwrap());
        for (block, event) in unclaimed {
            self.stream().wait_event(&event)?;
            self.retire(block)?;
        }
        Ok(())
    }

    /// The new stream takes the old one's place in the order.
    pub fn replace_stream(&mut self) -> Result<()> {
        let (index, new) = (self.rng.below(OWN_STREAMS), self.new_stream()?);
        let event = self.world.context.event()?;
        event.record(&self.streams[index])?;
        new.wait_event(&event)?;
        self.streams[index] = new;
        Ok(())
    }

    /// Leaves a block for another worker, and takes the oldest that was left.
    pub fn trade(&mut self) -> Result<()> {
        let slot = self.rng.below(ORDERED_BLOCKS);
        self.take(slot)?;
        let event = self.world.context.event()?;
        event.record(self.stream())?;
        let mut mailbox = self.world.mailbox.lock().unwrap();
        mailbox.push((mem::take(&mut self.blocks[slot]), event));
        let taken = (mailbox.len() > MAILBOX_SIZE).then(|| mailbox.remove(0));
        drop(mailbox);
        self.blocks[slot] = match taken {
            Some((block, event)) => self.stream().wait_event(&event).map(|()| block)?,
            None => self.new_block(slot)?,
        };
        self.blocks[slot].last_stream = Some(self.current);
        Ok(())
    }
}
