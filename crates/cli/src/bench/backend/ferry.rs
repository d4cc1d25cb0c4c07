//! vkferry as a contender.

use std::sync::{Arc, OnceLock};

use anyhow::{Error, Result, ensure};
use vkferry_client::{self as client, *};

use super::ferry_program::FerryProgram;
use super::{Backend, Batch, Direction, Kind, Queue, Runner, Volume};
use crate::bench::program::{Buffers, Program};
use crate::digest::{self, Digest};
use crate::outcome::Skip;
use crate::units::MIB;

pub struct Ferry(pub Arc<Context>);

/// For calls that a healthy driver may be unable to serve.
fn skip_if_unsupported(error: client::Error) -> Error {
    match error.status {
        VKF_ERROR_UNSUPPORTED => Skip(error.message).into(),
        _ => error.into(),
    }
}

impl Ferry {
    fn alloc_pool(&self, size: usize, flags: u32) -> Result<Ptr> {
        let pool = self
            .0
            .alloc_with(0, VKF_MEMORY_DEVICE, size, 2 * MIB, flags);
        let pool = pool.map_err(skip_if_unsupported)?;
        let (ptr, address) = (pool.ptr(), self.0.device_address(0, &pool, size)? as usize);
        ensure!(
            ptr.0.is_multiple_of(2 * MIB),
            "{ptr:?} is not aligned to 2 MiB"
        );
        ensure!(
            flags == 0 || address == ptr.0,
            "{ptr:?} has the device address {address:#x}"
        );
        Ok(pool.into_raw())
    }
}

impl Backend for Ferry {
    fn name(&self) -> &'static str {
        "vkferry"
    }

    fn stream(&self, _index: usize) -> Result<Box<dyn Queue>> {
        Ok(Box::new(FerryQueue {
            stream: self.0.stream_on(0, VKF_STREAM_NON_BLOCKING)?,
            digest: OnceLock::new(),
            context: self.0.clone(),
        }))
    }

    fn alloc(&self, kind: Kind, size: usize) -> Result<Ptr> {
        match kind {
            Kind::Device => Ok(self.0.alloc(VKF_MEMORY_DEVICE, size)?.into_raw()),
            Kind::Pinned => Ok(self.0.alloc(VKF_MEMORY_HOST, size)?.into_raw()),
            Kind::Pool => self.alloc_pool(size, 0),
            Kind::SameAddressPool => self.alloc_pool(size, VKF_ALLOC_SAME_ADDRESS),
        }
    }

    fn free(&self, _kind: Kind, ptr: Ptr) -> Result<()> {
        Ok(self.0.free(ptr)?)
    }

    fn register(&self, ptr: Ptr, size: usize, must_pin: bool) -> Result<()> {
        let flags = if must_pin {
            VKF_REGISTER_REQUIRE_PINNED
        } else {
            0
        };
        self.0
            .register_raw(ptr, size, flags)
            .map_err(skip_if_unsupported)
    }

    fn unregister(&self, ptr: Ptr) -> Result<()> {
        Ok(self.0.unregister(ptr)?)
    }

    fn prepare<'a>(&'a self, program: &'a Program, buffers: Buffers) -> Result<Runner<'a>> {
        let objects = FerryProgram::new(&self.0, program, buffers)?;
        Ok(Box::new(move || {
            program.run(self, |call| Ok(objects.make(call)?))
        }))
    }

    fn trim(&self) -> Result<()> {
        self.0.synchronize()?;
        Ok(self.0.trim(0)?)
    }
}

struct FerryQueue {
    stream: Stream,
    digest: OnceLock<client::Result<Kernel>>,
    context: Arc<Context>,
}

impl Queue for FerryQueue {
    fn copy(&self, _direction: Direction, dst: Ptr, src: Ptr, size: usize) -> Result<()> {
        Ok(self.stream.copy(dst, src, size)?)
    }

    fn set(&self, dst: Ptr, value: u8, size: usize) -> Result<()> {
        Ok(self.stream.set(dst, value, size)?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn upload_batch(&self, batch: &Batch) -> Result<()> {
        Ok(self.stream.copy_batch(&batch.rows)?)
    }

    fn upload_volume(&self, volume: &Volume) -> Result<()> {
        Ok(self.stream.copy_3d(&sized!(VkfCopy3D {
            dst: volume.dst.raw(),
            dst_row_pitch: volume.dst_pitch,
            dst_slice_pitch: volume.dst_pitch * volume.height,
            src: volume.src.raw(),
            width: volume.width,
            height: volume.height,
            depth: volume.depth,
        }))?)
    }

    fn launch(&self, digest: &Digest) -> Result<()> {
        let kernel = self
            .digest
            .get_or_init(|| self.context.kernel(digest::SPIRV));
        Ok(digest.launch(&self.stream, kernel.as_ref().map_err(Clone::clone)?)?)
    }

    fn alloc(&self, size: usize) -> Result<Ptr> {
        Ok(self.stream.alloc(VKF_MEMORY_DEVICE, size)?)
    }

    fn free(&self, ptr: Ptr) -> Result<()> {
        Ok(self.stream.free(ptr)?)
    }
}
