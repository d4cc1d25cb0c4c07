//! The baseline without CUDA: `memcpy`, `memset` and `malloc` on the calling thread.

use anyhow::{Result, ensure};
use vkferry_client::Ptr;

use super::{Backend, Direction, Kind, Queue, Runner};
use crate::bench::data::view;
use crate::bench::program::{Buffers, Op, Program};
use crate::digest::Digest;
use crate::outcome::skip;

pub struct Memcpy;

impl Memcpy {
    /// Does at once what a stream would do in its turn.
    pub fn execute(&self, op: Op, buffers: &Buffers) -> Result<()> {
        match op {
            Op::Copy(copy) | Op::BlockingCopy(copy) => {
                let (dst, src) = buffers.ends(copy);
                self.copy(copy.direction, dst, src, copy.range.size)?;
            }
            Op::Set(range, value) => self.set(buffers.at(range), value, range.size)?,
            Op::Launch(kernel, range) => {
                let first = buffers.at(range).raw().cast();
                // SAFETY: a range is aligned words of the buffer, which only this thread uses.
                kernel.run_on_cpu(unsafe { std::slice::from_raw_parts_mut(first, range.size / 4) });
            }
            Op::Callback(offset) => buffers.consume(offset),
            Op::Record(_) | Op::WaitEvent(_) | Op::Synchronize => {}
        }
        Ok(())
    }
}

impl Backend for Memcpy {
    fn name(&self) -> &'static str {
        "memcpy"
    }

    fn stream(&self, _index: usize) -> Result<Box<dyn Queue>> {
        Ok(Box::new(Self))
    }

    fn alloc(&self, _kind: Kind, size: usize) -> Result<Ptr> {
        Queue::alloc(self, size)
    }

    fn free(&self, _kind: Kind, ptr: Ptr) -> Result<()> {
        Queue::free(self, ptr)
    }

    fn register(&self, _ptr: Ptr, _size: usize, must_pin: bool) -> Result<()> {
        if must_pin {
            skip("it pins nothing")
        } else {
            Ok(())
        }
    }

    fn unregister(&self, _ptr: Ptr) -> Result<()> {
        Ok(())
    }

    fn prepare<'a>(&'a self, program: &'a Program, buffers: Buffers) -> Result<Runner<'a>> {
        Ok(Box::new(move || {
            program.run(self, |call| self.execute(call.op, &buffers))
        }))
    }
}

impl Queue for Memcpy {
    fn copy(&self, _direction: Direction, dst: Ptr, src: Ptr, size: usize) -> Result<()> {
        dst.write(view(src, size));
        Ok(())
    }

    fn set(&self, dst: Ptr, value: u8, size: usize) -> Result<()> {
        dst.fill(value, size);
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn launch(&self, digest: &Digest) -> Result<()> {
        let source = view(digest.source, digest.source_size());
        digest.result.write(&digest.expected(source));
        Ok(())
    }

    fn alloc(&self, size: usize) -> Result<Ptr> {
        // SAFETY: malloc takes any size.
        let ptr = unsafe { libc::malloc(size) };
        ensure!(!ptr.is_null(), "malloc refused {size} bytes");
        Ok(ptr.into())
    }

    fn free(&self, ptr: Ptr) -> Result<()> {
        // SAFETY: the rows free each pointer from `alloc` once.
        unsafe { libc::free(ptr.raw()) };
        Ok(())
    }
}
