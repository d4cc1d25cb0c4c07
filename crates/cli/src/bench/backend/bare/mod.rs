//! Bare Vulkan as a contender: the limit that the library's routes can reach on this driver.
//!
//! It has a `VkDevice` of its own and keeps none of the library's promises. A stream runs one
//! operation at a time, and its end is a word that the GPU writes and the host polls. A
//! pipeline does not use these streams: `program` merges its work onto one queue.

mod buffer;
mod command;
mod device;
mod program;
mod submitter;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result};
use ash::vk;
use rayon::prelude::*;
use vkferry_client::{Context, Ptr};

use self::buffer::Buffer;
use self::command::Command;
use self::device::{Device, Engine};
use self::program::BareProgram;
use self::submitter::Submitter;
use super::{Backend, Direction, Kind, Queue, Runner};
use crate::bench::program::{Buffers, Program};
use crate::units::MIB;

/// This stream uploads with a narrow shader. The others take turns at the copy engines.
pub const SHADER_UPLOAD_STREAM: usize = 2;
const UPLOAD_GROUPS: u32 = 64;

#[derive(Clone)]
pub struct Bare {
    /// By host pointer, or by device address for device memory.
    buffers: Arc<Mutex<BTreeMap<Ptr, Buffer>>>,
    device: Arc<Device>,
}

/// A byte of a buffer.
#[derive(Clone, Copy)]
struct Place {
    buffer: vk::Buffer,
    offset: u64,
    address: u64,
}

impl Place {
    fn of(buffer: &Buffer, offset: u64) -> Self {
        Self {
            buffer: buffer.raw,
            offset,
            address: buffer.address + offset,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Bare {
    /// The context lends its instance, and must outlive this.
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            buffers: Arc::default(),
            device: Arc::new(Device::new(&context.native_device(0)?)?),
        })
    }

    fn keep(&self, buffer: Buffer) -> Ptr {
        let ptr = buffer.host.unwrap_or(Ptr(buffer.address as usize));
        lock(&self.buffers).insert(ptr, buffer);
        ptr
    }

    fn place(&self, ptr: Ptr) -> Result<Place> {
        let buffers = lock(&self.buffers);
        let (base, buffer) = buffers
            .range(..=ptr)
            .next_back()
            .context("unknown memory")?;
        Ok(Place::of(buffer, (ptr.0 - base.0) as u64))
    }
}

impl Backend for Bare {
    fn name(&self) -> &'static str {
        "bare Vulkan"
    }

    fn stream(&self, index: usize) -> Result<Box<dyn Queue>> {
        Ok(Box::new(BareQueue {
            submitter: Mutex::new(Submitter::new(&self.device)?),
            bare: self.clone(),
            index,
        }))
    }

    fn alloc(&self, kind: Kind, size: usize) -> Result<Ptr> {
        Ok(self.keep(match kind {
            Kind::Pinned => Buffer::pinned(&self.device, size)?,
            _ => Buffer::on_device(&self.device, size)?,
        }))
    }

    fn free(&self, _kind: Kind, ptr: Ptr) -> Result<()> {
        self.unregister(ptr)
    }

    fn register(&self, ptr: Ptr, size: usize, _must_pin: bool) -> Result<()> {
        // The driver would take the page faults one at a time.
        (0..size)
            .into_par_iter()
            .step_by(16 * MIB)
            .for_each(|start| {
                let size = (size - start).min(16 * MIB);
                // SAFETY: this only faults in mapped pages. Where it is refused, the import does that.
                unsafe { libc::madvise((ptr + start).raw(), size, libc::MADV_POPULATE_WRITE) };
            });
        self.keep(Buffer::imported(&self.device, ptr, size)?);
        Ok(())
    }

    fn unregister(&self, ptr: Ptr) -> Result<()> {
        self.device.wait_idle()?;
        lock(&self.buffers).remove(&ptr);
        Ok(())
    }

    fn prepare<'a>(&'a self, program: &'a Program, buffers: Buffers) -> Result<Runner<'a>> {
        let mut program = BareProgram::new(self, program, buffers)?;
        Ok(Box::new(move || program.run()))
    }
}

struct BareQueue {
    submitter: Mutex<Submitter>,
    bare: Bare,
    index: usize,
}

impl Queue for BareQueue {
    fn copy(&self, direction: Direction, dst: Ptr, src: Ptr, size: usize) -> Result<()> {
        let (dst, src) = (self.bare.place(dst)?, self.bare.place(src)?);
        let mut submitter = lock(&self.submitter);
        submitter.wait()?;
        let by_shader = |groups| [Command::copy(&self.bare.device, dst, src, size, groups)];
        match direction {
            Direction::Within => submitter.submit(Engine::Compute, &by_shader(u32::MAX)),
            Direction::Up if self.index == SHADER_UPLOAD_STREAM => {
                submitter.submit(Engine::Compute, &by_shader(UPLOAD_GROUPS))
            }
            _ if size < MIB => submitter.copy(Engine::Compute, dst, src, size),
            _ => submitter.copy(Engine::Transfer(self.index), dst, src, size),
        }
    }

    fn set(&self, dst: Ptr, value: u8, size: usize) -> Result<()> {
        let (dst, mut submitter) = (self.bare.place(dst)?, lock(&self.submitter));
        submitter.wait()?;
        submitter.submit(Engine::Compute, &[Command::Fill { dst, value, size }])
    }

    fn synchronize(&self) -> Result<()> {
        lock(&self.submitter).wait()
    }
}
