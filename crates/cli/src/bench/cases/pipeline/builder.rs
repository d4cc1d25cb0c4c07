//! Writing a program call by call, and giving each call its memory.

use std::collections::HashMap;

use crate::bench::backend::Direction;
use crate::bench::program::{Call, HostCopy, Op, Program, Range};
use crate::bench::side::Memory;
use crate::units::KIB;

const DEVICE_ALIGNMENT: usize = 256;
const HOST_ALIGNMENT: usize = 64;
/// Small downloads each keep their own result in this much room, so that all are checked.
const LEAST_RING_SIZE: usize = 64 * KIB;

/// The host memory that one stream's downloads, all of one size, fill in turn.
struct Ring {
    offset: usize,
    size: usize,
    used: usize,
}

/// A program that is being written. Calls go to its newest thread.
pub struct Builder {
    pub program: Program,
    source_limit: usize,
    next_source: usize,
    rings: HashMap<usize, Ring>,
}

impl Builder {
    /// Uploads read new bytes until `source_limit`, so that no cache of the device holds them.
    pub fn new(source_limit: usize) -> Self {
        Self {
            program: Program::default(),
            source_limit,
            next_source: 0,
            rings: HashMap::new(),
        }
    }

    pub fn start_thread(&mut self) {
        self.program.threads.push(Vec::new());
    }

    pub fn call(&mut self, stream: usize, op: Op) {
        if self.program.threads.is_empty() {
            self.start_thread();
        }
        self.program.streams = self.program.streams.max(stream + 1);
        let newest = self.program.threads.len() - 1;
        self.program.threads[newest].push(Call { stream, op });
    }

    /// Waits for each stream so far.
    pub fn synchronize_all(&mut self) {
        (0..self.program.streams).for_each(|stream| self.call(stream, Op::Synchronize));
    }

    pub fn event(&mut self) -> usize {
        self.program.events += 1;
        self.program.events - 1
    }

    pub fn device_range(&mut self, size: usize) -> Range {
        let offset = self.program.device_size;
        self.program.device_size += size.next_multiple_of(DEVICE_ALIGNMENT);
        Range { offset, size }
    }

    pub fn upload(&mut self, memory: Memory, range: Range) -> HostCopy {
        // A program that copies pageable memory mostly reuses a few arrays, which the CPU caches.
        let limit = match memory {
            Memory::Pageable => 3 * range.size,
            _ => self.source_limit,
        };
        let fits = self.next_source + range.size <= limit;
        let host_offset = if fits { self.next_source } else { 0 };
        self.next_source = host_offset + range.size.next_multiple_of(HOST_ALIGNMENT);
        self.program.source_size = self.program.source_size.max(self.next_source);
        HostCopy {
            direction: Direction::Up,
            memory,
            host_offset,
            range,
        }
    }

    pub fn download(&mut self, stream: usize, memory: Memory, range: Range) -> HostCopy {
        let slot = range.size.next_multiple_of(HOST_ALIGNMENT);
        let ring = self.rings.entry(stream).or_insert_with(|| {
            let (offset, size) = (
                self.program.target_size,
                slot * (LEAST_RING_SIZE / slot).max(2),
            );
            self.program.target_size += size;
            Ring {
                offset,
                size,
                used: 0,
            }
        });
        let host_offset = ring.offset + ring.used;
        ring.used = (ring.used + slot) % ring.size;
        HostCopy {
            direction: Direction::Down,
            memory,
            host_offset,
            range,
        }
    }

    pub fn enqueue_upload(&mut self, stream: usize, range: Range) {
        let copy = self.upload(Memory::Pinned, range);
        self.call(stream, Op::Copy(copy));
    }

    /// Gives the offset in the target.
    pub fn enqueue_download(&mut self, stream: usize, memory: Memory, range: Range) -> usize {
        let copy = self.download(stream, memory, range);
        self.call(stream, Op::Copy(copy));
        copy.host_offset
    }
}
