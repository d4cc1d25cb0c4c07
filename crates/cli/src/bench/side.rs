//! A backend with the streams and buffers that the rows share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use vkferry_client::{Mapping, Ptr};

use super::backend::{Backend, Direction, Kind, Queue};
use super::data;
use super::plan::Plan;

pub const STREAMS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Device,
    Pinned,
    Pageable,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// Holds the pattern, and is never written again.
    Source,
    Target,
}

/// Pageable buffers by role and size. All sides use the same pages.
pub type PageableBuffers = Arc<Mutex<HashMap<(Role, usize), Mapping>>>;

/// Memory of a backend, freed when dropped.
pub struct Allocation {
    backend: Arc<dyn Backend>,
    kind: Kind,
    ptr: Ptr,
}

impl Allocation {
    pub fn at(&self, offset: usize) -> Ptr {
        self.ptr + offset
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A backend that cannot free also fails its next call, which is reported.
        self.backend.free(self.kind, self.ptr).ok();
    }
}

/// A registration with a backend, undone when dropped.
pub struct Registered<'a>(&'a dyn Backend, Option<Ptr>);

impl Registered<'_> {
    pub fn undo(&mut self) -> Result<()> {
        self.1.take().map_or(Ok(()), |ptr| self.0.unregister(ptr))
    }
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.undo().ok();
    }
}

pub struct Side {
    streams: Vec<Box<dyn Queue>>,
    buffers: Mutex<HashMap<(Memory, Role, usize), Allocation>>,
    pageable: PageableBuffers,
    large: usize,
    pub backend: Arc<dyn Backend>,
}

impl Side {
    pub fn new(backend: Arc<dyn Backend>, pageable: PageableBuffers, large: usize) -> Result<Self> {
        let streams = (0..STREAMS).map(|index| backend.stream(index));
        Ok(Self {
            streams: streams.collect::<Result<_>>()?,
            buffers: Mutex::default(),
            pageable,
            large,
            backend,
        })
    }

    pub fn stream(&self, index: usize) -> &dyn Queue {
        self.streams[index].as_ref()
    }

    /// Waits for the first `count` streams.
    pub fn synchronize(&self, count: usize) -> Result<()> {
        self.streams[..count]
            .iter()
            .try_for_each(|stream| stream.synchronize())
    }

    pub fn alloc(&self, kind: Kind, size: usize) -> Result<Allocation> {
        Ok(Allocation {
            ptr: self.backend.alloc(kind, size)?,
            backend: self.backend.clone(),
            kind,
        })
    }

    pub fn register(&self, memory: &Mapping, must_pin: bool) -> Result<Registered<'_>> {
        self.backend
            .register(memory.ptr(), memory.size(), must_pin)?;
        Ok(Registered(self.backend.as_ref(), Some(memory.ptr())))
    }

    /// At least `size` bytes of the pattern.
    pub fn source(&self, memory: Memory, size: usize) -> Result<Ptr> {
        self.buffer(memory, Role::Source, size)
    }

    /// At least `size` bytes to write. Equal sizes give the same buffer.
    pub fn target(&self, memory: Memory, size: usize) -> Result<Ptr> {
        self.buffer(memory, Role::Target, size)
    }

    /// Buffers are made when first used, in two sizes, so that a run of small rows starts quickly.
    fn buffer(&self, memory: Memory, role: Role, size: usize) -> Result<Ptr> {
        ensure!(size <= self.large, "{size} bytes do not fit in a buffer");
        let small = self.large / 8;
        let size = if size <= small { small } else { self.large };
        let kind = match memory {
            Memory::Device => Kind::Device,
            Memory::Pinned => Kind::Pinned,
            Memory::Pageable => return self.pageable_buffer(role, size),
        };
        let buffers = || self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = buffers().get(&(memory, role, size)) {
            return Ok(buffer.ptr);
        }
        let buffer = self.alloc(kind, size)?;
        let ptr = buffer.ptr;
        match (role, memory) {
            (Role::Target, _) => {}
            (Role::Source, Memory::Device) => self.upload_pattern(ptr, size)?,
            (Role::Source, _) => data::fill_pattern(ptr, size),
        }
        buffers().insert((memory, role, size), buffer);
        Ok(ptr)
    }

    fn pageable_buffer(&self, role: Role, size: usize) -> Result<Ptr> {
        let mut buffers = self.pageable.lock().unwrap_or_else(PoisonError::into_inner);
        match buffers.entry((role, size)) {
            Entry::Occupied(entry) => Ok(entry.get().ptr()),
            Entry::Vacant(entry) => {
                let ptr = entry.insert(Mapping::anonymous(size)?).ptr();
                data::fill_pattern(ptr, size);
                Ok(ptr)
            }
        }
    }

    pub fn copy_and_wait(
        &self,
        direction: Direction,
        dst: Ptr,
        src: Ptr,
        size: usize,
    ) -> Result<()> {
        self.stream(0).copy(direction, dst, src, size)?;
        self.synchronize(1)
    }

    pub fn upload_pattern(&self, device: Ptr, size: usize) -> Result<()> {
        self.copy_and_wait(
            Direction::Up,
            device,
            self.source(Memory::Pinned, size)?,
            size,
        )
    }

    pub fn clear(&self, memory: Memory, ptr: Ptr, size: usize) -> Result<()> {
        if memory != Memory::Device {
            data::fill_value(ptr, 0, size);
            return Ok(());
        }
        self.stream(0).set(ptr, 0, size)?;
        self.synchronize(1)
    }

    /// Downloads into the pinned target of that size, and gives it.
    pub fn read_back(&self, device: Ptr, size: usize) -> Result<Ptr> {
        let host = self.target(Memory::Pinned, size)?;
        // What an earlier check left there must not pass for this one.
        data::fill_value(host, 0xff, size);
        self.copy_and_wait(Direction::Down, host, device, size)?;
        Ok(host)
    }

    pub fn check(&self, memory: Memory, ptr: Ptr, plan: &Plan) -> Result<()> {
        match memory {
            Memory::Device => data::check_plan(self.read_back(ptr, plan.span)?, plan),
            _ => data::check_plan(ptr, plan),
        }
    }
}
