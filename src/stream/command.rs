//! The general path of a copy or set: a `Command` is resolved, and pushed as one or more `CopyOp`s.

use smallvec::smallvec;

use super::{EnqueueGuard, EnqueueOptions, WaitUntil, forbid_in_callback};
use crate::error::{Result, invalid};
use crate::memory::{AccessChecker, AddressMap, Allocation, Lookup, PageCheck, Segment, Segments};
use crate::transfer::route::SMALL;
use crate::transfer::shape::{Pattern, Pitched, Volume};
use crate::transfer::{CopyOp, CopySource, Endpoint};

/// A copy or set as the caller states it. Its geometry is checked, but not yet its pointers.
#[derive(Clone, Copy)]
pub struct Command {
    dst: Pitched,
    /// `None` for a set.
    src: Option<Pitched>,
    /// What a set repeats.
    pattern: Pattern,
    volume: Volume,
}

/// One side of a command that has been looked up.
pub struct ResolvedSide {
    pub at: Pitched,
    /// The memory from its first byte to its last. For managed memory this is the host's copy,
    /// until `managed/` puts another in its place.
    pub segments: Segments,
    allocation: Option<Allocation>,
    is_all_pageable: bool,
}

/// A command that has work to do, and whose pointers are good.
pub struct ResolvedCommand {
    pub dst: ResolvedSide,
    pub src: Option<ResolvedSide>,
    pattern: Pattern,
    pub volume: Volume,
}

impl Command {
    /// # Safety
    /// The command is used only within the current call. For that long, any pageable bytes that it
    /// names may be read, or as its destination written. `resolve` checks all other memory.
    #[inline]
    pub unsafe fn copy(dst: Pitched, src: Pitched, volume: Volume) -> Self {
        Self {
            dst,
            src: Some(src),
            pattern: Pattern::byte(0),
            volume,
        }
    }

    /// # Safety
    /// As for `copy`.
    #[inline]
    pub unsafe fn linear_copy(dst: u64, src: u64, size: u64) -> Self {
        let [dst, src] = [dst, src].map(Pitched::linear);
        // SAFETY: by this function's contract.
        unsafe { Self::copy(dst, src, Volume::linear(size)) }
    }

    /// # Safety
    /// As for `copy`.
    pub unsafe fn set(dst: Pitched, pattern: Pattern, volume: Volume) -> Self {
        Self {
            dst,
            src: None,
            pattern,
            volume,
        }
    }

    /// # Safety
    /// As for `copy`.
    pub unsafe fn linear_set(dst: u64, pattern: Pattern, size: u64) -> Self {
        // SAFETY: by this function's contract.
        unsafe { Self::set(Pitched::linear(dst), pattern, Volume::linear(size)) }
    }

    /// The destination, source and size, if it is a linear copy.
    #[inline]
    pub fn as_linear_copy(&self) -> Option<(u64, u64, u64)> {
        let src = self.src.filter(|_| self.volume.is_linear())?;
        Some((self.dst.pointer, src.pointer, self.volume.width))
    }

    /// Looks both sides up; `ResolvedCommand::check_access` does the rest of the checks. `None` if
    /// there is nothing to do.
    pub fn resolve(&self, map: &AddressMap) -> Result<Option<ResolvedCommand>> {
        let Self {
            mut dst,
            mut src,
            pattern,
            volume,
        } = *self;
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
        Ok(Some(ResolvedCommand {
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
        let (segments, allocation) = match map.find(at.pointer, size, write)? {
            Lookup::Allocated(found) => (
                smallvec![Segment::within(&found.chunk.storage, at.pointer, size)],
                Some(found),
            ),
            Lookup::Foreign(segments) => (segments, None),
        };
        let is_all_pageable = segments.iter().all(|segment| segment.pageable);
        Ok(Self {
            at,
            segments: Self::joined_if_pitched(segments, volume),
            allocation,
            is_all_pageable,
        })
    }

    /// A pitched side that spans several segments is treated as unpinned as a whole, which spares
    /// splitting its rows: the CPU reaches every segment.
    pub fn joined_if_pitched(segments: Segments, volume: Volume) -> Segments {
        if segments.len() == 1 || volume.is_linear() {
            return segments;
        }
        smallvec![Segment {
            pointer: segments[0].pointer,
            size: segments.iter().map(|segment| segment.size).sum(),
            storage: None,
            pageable: segments.iter().any(|segment| segment.pageable),
            check: segments
                .iter()
                .fold(PageCheck::None, |most, segment| most.max(segment.check)),
        }]
    }

    pub fn managed(&self) -> Option<&Allocation> {
        self.allocation
            .as_ref()
            .filter(|allocation| allocation.is_managed())
    }

    /// The device in whose own memory it lies.
    pub fn owner(&self) -> Option<usize> {
        self.segments[0].owner().map(usize::from)
    }

    fn check_access(&self, checker: &AccessChecker, volume: Volume, write: bool) -> Result<()> {
        for segment in self
            .segments
            .iter()
            .filter(|segment| segment.check != PageCheck::None)
        {
            let mut range = segment.pointer..segment.pointer + segment.size;
            if segment.check == PageCheck::Last {
                range.start = range.end - 1;
            }
            if volume.is_linear() || segment.check == PageCheck::Last {
                checker.check(&range, std::iter::once(range.clone()), write)?;
            } else {
                let rows = volume.rows(self.at.pitch).map(|row| range.start + row);
                checker.check(&range, rows.map(|row| row..row + volume.width), write)?;
            }
        }
        Ok(())
    }

    fn has_pageable(&self) -> bool {
        self.segments.iter().any(|segment| segment.pageable)
    }
}

impl ResolvedCommand {
    pub fn sides(&self) -> impl Iterator<Item = &ResolvedSide> {
        std::iter::once(&self.dst).chain(&self.src)
    }

    /// Checks that touching the caller's own memory will raise no signal.
    pub fn check_access(&self, checker: &AccessChecker) -> Result<()> {
        (self.dst.check_access(checker, self.volume, true))
            .map_err(|error| error.about("the destination"))?;
        let src = self
            .src
            .as_ref()
            .map_or(Ok(()), |src| src.check_access(checker, self.volume, false));
        src.map_err(|error| error.about("the source"))
    }

    /// Whether `check_access` may fault in many pages.
    pub fn has_long_check(&self) -> bool {
        const MANY: u64 = 1 << 20;
        let mut segments = self.sides().flat_map(|side| &side.segments);
        segments.any(|segment| segment.check == PageCheck::All && segment.size > MANY)
    }

    pub fn has_managed(&self) -> bool {
        self.sides().any(|side| side.managed().is_some())
    }

    fn is_captured(&self, options: EnqueueOptions) -> bool {
        options.may_capture
            && self.volume.bytes() <= SMALL
            && self.src.as_ref().is_some_and(|src| src.is_all_pageable)
            && !self.dst.has_pageable()
    }

    /// How many bytes it captures.
    pub fn captured_bytes(&self, options: EnqueueOptions) -> u64 {
        match self.is_captured(options) {
            true => self.volume.bytes(),
            false => 0,
        }
    }

    /// The device at which it acts if it has no stream: that of its managed memory, or else of its
    /// device memory.
    pub fn home_device(&self) -> usize {
        let managed = self.sides().find_map(ResolvedSide::managed);
        let home = managed.map(|allocation| allocation.chunk.class.device);
        home.or_else(|| self.sides().find_map(ResolvedSide::owner))
            .unwrap_or(0)
    }

    /// How long the call must wait, so that no pageable byte is touched after it returns. It fails
    /// in a callback, which must not wait.
    pub fn wait_until(&self, options: EnqueueOptions) -> Result<WaitUntil> {
        if !self.sides().any(ResolvedSide::has_pageable) || self.is_captured(options) {
            return Ok(WaitUntil::Enqueued);
        }
        forbid_in_callback("a copy or set with pageable memory")?;
        Ok(WaitUntil::Done)
    }

    fn is_one_op(&self) -> bool {
        self.sides().all(|side| side.segments.len() == 1)
    }

    /// Enqueues an op for each part that lies in one segment on both sides.
    ///
    /// # Safety
    /// It was resolved while `guard` was held, and checked. A managed side has a recorded use, and
    /// the call waits as long as `wait_until` says. `crate::invariants` tells why that is enough.
    pub unsafe fn push(&self, guard: &mut EnqueueGuard, options: EnqueueOptions) -> Result<()> {
        let before = guard.last();
        // SAFETY: by this function's contract.
        unsafe { self.push_ops(guard, options) }?;
        if self.is_captured(options) && guard.last() > before {
            guard.count_capture(self.volume.bytes());
        }
        Ok(())
    }

    /// # Safety
    /// As for `push`.
    unsafe fn push_ops(&self, guard: &mut EnqueueGuard, options: EnqueueOptions) -> Result<()> {
        let op_at = |offset, dst: &Segment, src: Option<&Segment>, volume| {
            let (dst, src) = self.endpoints(offset, dst, src, options);
            // SAFETY: the volume lies in these segments, which are valid by this function's
            // contract.
            unsafe { CopyOp::new(dst, src, volume) }
        };
        if self.is_one_op() {
            let src = self.src.as_ref().map(|src| &src.segments[0]);
            return guard.run_or_push(&op_at(0, &self.dst.segments[0], src, self.volume), options);
        }
        // Only a linear side has several segments.
        guard.all_or_none(|guard| {
            let mut offset = 0;
            while offset < self.volume.width {
                let dst = rest_at(&self.dst, offset);
                let src = self.src.as_ref().map(|src| rest_at(src, offset));
                let size = src.as_ref().map_or(dst.size, |src| src.size.min(dst.size));
                guard.push(&op_at(offset, &dst, src.as_ref(), Volume::linear(size)))?;
                offset += size;
            }
            Ok(())
        })
    }

    /// The sides of the op that starts `offset` bytes into the command, at these segments.
    fn endpoints(
        &self,
        offset: u64,
        dst: &Segment,
        src: Option<&Segment>,
        options: EnqueueOptions,
    ) -> (Endpoint, CopySource) {
        let endpoint = |place, side: &ResolvedSide| Endpoint {
            place,
            pitch: side.at.pitch,
        };
        let (to, from) = dst.copy_places(src.unwrap_or(dst));
        let src = match &self.src {
            Some(src) if self.is_captured(options) => CopySource::Capture(endpoint(from, src)),
            Some(src) => CopySource::Memory(endpoint(from, src)),
            None => CopySource::Pattern(self.pattern.advanced(offset)),
        };
        (endpoint(to, &self.dst), src)
    }
}

/// What is left of the segment that holds a side's byte `offset`.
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
