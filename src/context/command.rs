//! A copy or set as the caller states it, and its way to orders.

use smallvec::smallvec;

use super::queue::WaitUntil;
use crate::error::{Result, invalid};
use crate::memory::{AddressMap, Allocation, Lookup, Segment, Segments};
use crate::stream::{EnqueueGuard, forbid_in_callback};
use crate::transfer::route::SMALL;
use crate::transfer::shape::{Pattern, Pitched, Volume};
use crate::transfer::{CopyOp, CopySource, Endpoint};

#[derive(Clone, Copy)]
pub enum Command {
    Copy {
        dst: Pitched,
        src: Pitched,
        volume: Volume,
    },
    Set {
        dst: Pitched,
        pattern: Pattern,
        volume: Volume,
    },
}

/// One side of a command that has been looked up.
pub struct ResolvedSide {
    pub at: Pitched,
    /// For managed memory, the host's copy until the caller picks another.
    pub segments: Segments,
    pub allocation: Option<Allocation>,
    is_all_pageable: bool,
}

/// A command that has work to do, and whose pointers are good.
pub struct Resolved {
    pub dst: ResolvedSide,
    pub src: Option<ResolvedSide>,
    pattern: Pattern,
    pub volume: Volume,
}

/// What a command may do within its call.
#[derive(Clone, Copy)]
pub struct EnqueueOptions {
    /// Read a small pageable source.
    pub captures: bool,
    /// Do all its work, if the stream is idle.
    pub runs_at_once: bool,
}

impl Command {
    pub fn copy(dst: u64, src: u64, size: u64) -> Self {
        Self::Copy {
            dst: Pitched::linear(dst),
            src: Pitched::linear(src),
            volume: Volume::linear(size),
        }
    }

    pub fn set(dst: u64, pattern: Pattern, size: u64) -> Self {
        let (dst, volume) = (Pitched::linear(dst), Volume::linear(size));
        Self::Set {
            dst,
            pattern,
            volume,
        }
    }

    /// `None` if there is nothing to do.
    pub(super) fn resolve(&self, map: &AddressMap) -> Result<Option<Resolved>> {
        let (mut dst, mut src, pattern, volume) = match *self {
            Self::Copy { dst, src, volume } => (dst, Some(src), Pattern::byte(0), volume),
            Self::Set {
                dst,
                pattern,
                volume,
            } => (dst, None, pattern, volume),
        };
        if volume.is_empty() {
            return Ok(None);
        }
        let volume = match &mut src {
            Some(src) => volume.simplified(&mut [&mut dst.pitch, &mut src.pitch]),
            None => volume.simplified(&mut [&mut dst.pitch]),
        };
        if src.is_some_and(|src| volume.coincides(dst, src)) {
            return map
                .find(dst.pointer, volume.extent(dst.pitch), false)
                .map(|_| None);
        }
        let dst = ResolvedSide::resolve(map, dst, volume, true)
            .map_err(|error| error.about("the destination"))?;
        let src = src.map(|src| {
            ResolvedSide::resolve(map, src, volume, false)
                .map_err(|error| error.about("the source"))
        });
        let src = src.transpose()?;
        if let Some(src) = src.as_ref().filter(|src| volume.overlaps(dst.at, src.at)) {
            let (bytes, dst, src) = (volume.bytes(), dst.at.pointer, src.at.pointer);
            return Err(invalid!(
                "the sides of a copy of {bytes} bytes from {src:#x} to {dst:#x} overlap"
            ));
        }
        Ok(Some(Resolved {
            dst,
            src,
            pattern,
            volume,
        }))
    }
}

impl ResolvedSide {
    fn resolve(map: &AddressMap, at: Pitched, volume: Volume, write: bool) -> Result<Self> {
        let size = volume.extent(at.pitch);
        let (mut segments, allocation) = match map.resolve(at.pointer, size, write)? {
            Lookup::Allocated(found) => (
                smallvec![Segment::within(&found.chunk.storage, at.pointer, size)],
                Some(found),
            ),
            Lookup::Foreign(segments) => (segments, None),
        };
        let is_all_pageable = segments.iter().all(|segment| segment.pageable);
        // Rows are not split between stretches: the CPU reaches them all.
        if segments.len() > 1 && !volume.is_linear() {
            let pageable = segments.iter().any(|segment| segment.pageable);
            segments = smallvec![Segment {
                pointer: at.pointer,
                size,
                storage: None,
                pageable
            }];
        }
        Ok(Self {
            at,
            segments,
            allocation,
            is_all_pageable,
        })
    }

    pub fn managed(&self) -> Option<&Allocation> {
        self.allocation
            .as_ref()
            .filter(|allocation| allocation.is_managed())
    }

    fn has_pageable(&self) -> bool {
        self.segments.iter().any(|segment| segment.pageable)
    }
}

impl Resolved {
    pub fn sides(&self) -> impl Iterator<Item = &ResolvedSide> {
        std::iter::once(&self.dst).chain(&self.src)
    }

    pub fn has_managed(&self) -> bool {
        self.sides().any(|side| side.managed().is_some())
    }

    fn is_captured(&self, options: EnqueueOptions) -> bool {
        options.captures
            && self.volume.bytes() <= SMALL
            && self.src.as_ref().is_some_and(|src| src.is_all_pageable)
            && !self.dst.has_pageable()
    }

    /// How long the call must wait for the command. A callback's must not.
    pub fn wait_until(&self, options: EnqueueOptions) -> Result<WaitUntil> {
        if !self.sides().any(ResolvedSide::has_pageable) || self.is_captured(options) {
            return Ok(WaitUntil::No);
        }
        forbid_in_callback("a copy or set with pageable memory")?;
        let is_whole = self.sides().all(|side| side.segments.len() == 1);
        Ok(if is_whole {
            WaitUntil::UntilIssued
        } else {
            WaitUntil::UntilDone
        })
    }

    /// Enqueues an order for each part that lies in one stretch on both sides.
    pub fn push(&self, guard: &mut EnqueueGuard, options: EnqueueOptions) -> Result<()> {
        if self.sides().all(|side| side.segments.len() == 1) {
            let src = self.src.as_ref().map(|src| &src.segments[0]);
            let op = self.op(&self.dst.segments[0], src, 0, self.volume, options);
            return if options.runs_at_once {
                guard.run_or_push(&op)
            } else {
                guard.push(&op)
            };
        }
        guard.all_or_none(|guard| {
            let mut offset = 0;
            while offset < self.volume.width {
                let (dst, src) = (
                    rest_at(&self.dst, offset),
                    self.src.as_ref().map(|src| rest_at(src, offset)),
                );
                let size = src.as_ref().map_or(dst.size, |src| src.size.min(dst.size));
                guard.push(&self.op(&dst, src.as_ref(), offset, Volume::linear(size), options))?;
                offset += size;
            }
            Ok(())
        })
    }

    fn op(
        &self,
        dst: &Segment,
        src: Option<&Segment>,
        offset: u64,
        volume: Volume,
        options: EnqueueOptions,
    ) -> CopyOp {
        let (place, from) = dst.copy_places(src.unwrap_or(dst));
        let src = match self.src.as_ref().map(|side| Endpoint {
            place: from,
            pitch: side.at.pitch,
        }) {
            Some(end) if self.is_captured(options) => CopySource::Capture(end),
            Some(end) => CopySource::Memory(end),
            None => CopySource::Pattern(self.pattern.advanced(offset)),
        };
        let dst = Endpoint {
            place,
            pitch: self.dst.at.pitch,
        };
        CopyOp {
            dst,
            src,
            volume,
            cause: None,
        }
    }
}

/// What is left of the stretch that holds a side's byte `offset`.
fn rest_at(side: &ResolvedSide, offset: u64) -> Segment {
    let pointer = side.segments[0].pointer + offset;
    let segment = &side.segments[side
        .segments
        .partition_point(|segment| segment.pointer + segment.size <= pointer)];
    Segment {
        pointer,
        size: segment.pointer + segment.size - pointer,
        ..segment.clone()
    }
}
