//! What a program must leave in memory, and rounds that check it.

use anyhow::{Context, Result};
use vkferry_client::{Mapping, Ptr};

use crate::bench::backend::{Backend, Memcpy};
use crate::bench::data::{self, view};
use crate::bench::measure::Round;
use crate::bench::program::{Buffers, Program};
use crate::bench::side::{Memory, Side};
use crate::outcome::same_bytes;

/// The memory that a program writes, in host memory.
pub struct Image {
    pub device: Mapping,
    pub pinned: Mapping,
    pub pageable: Mapping,
}

impl Image {
    /// As a checked round begins: the pattern on the device, and zeros on the host.
    pub fn before(program: &Program) -> Result<Self> {
        let device = Mapping::anonymous(program.device_size)?;
        data::fill_pattern(device.ptr(), program.device_size);
        let target = || Mapping::anonymous(program.target_size.max(1));
        Ok(Self {
            device,
            pinned: target()?,
            pageable: target()?,
        })
    }

    /// As the CPU leaves it when it makes the calls one by one. `source` holds the pattern.
    pub fn after(program: &Program, source: Ptr) -> Result<Self> {
        let image = Self::before(program)?;
        Memcpy.prepare(program, image.buffers(source))?()?;
        Ok(image)
    }

    pub fn buffers(&self, source: Ptr) -> Buffers {
        Buffers {
            device: self.device.ptr(),
            pinned_source: source,
            pinned_target: self.pinned.ptr(),
            pageable_source: source,
            pageable_target: self.pageable.ptr(),
        }
    }
}

pub fn round<'a>(side: &'a Side, program: &'a Program, expected: &'a Image) -> Result<Round<'a>> {
    let (device_size, target_size) = (program.device_size, program.target_size);
    let buffers = Buffers {
        device: side.target(Memory::Device, device_size)?,
        pinned_source: side.source(Memory::Pinned, program.source_size)?,
        pinned_target: side.target(Memory::Pinned, target_size)?,
        pageable_source: side.source(Memory::Pageable, program.source_size)?,
        pageable_target: side.target(Memory::Pageable, target_size)?,
    };
    let mut run = side.backend.prepare(program, buffers)?;
    let compare = |got, expected: &Mapping, size, what| {
        same_bytes(view(got, size), view(expected.ptr(), size), 0).context(what)
    };
    Ok(Box::new(move |checked| {
        if !checked {
            return run();
        }
        let (pinned, pageable) = (buffers.pinned_target, buffers.pageable_target);
        side.upload_pattern(buffers.device, device_size)?;
        side.clear(Memory::Pinned, pinned, target_size)?;
        side.clear(Memory::Pageable, pageable, target_size)?;
        let sample = run()?;
        compare(pinned, &expected.pinned, target_size, "pinned memory")?;
        compare(pageable, &expected.pageable, target_size, "pageable memory")?;
        // Last, since it overwrites the pinned target.
        let device = side.read_back(buffers.device, device_size)?;
        compare(device, &expected.device, device_size, "device memory")?;
        Ok(sample)
    }))
}
