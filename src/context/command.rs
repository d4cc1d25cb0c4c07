//! A copy or set as the caller states it, and its way to orders.

use smallvec::smallvec;

use super::queue::Linger;
use crate::error::{Result, invalid};
use crate::memory::{AddressMap, Allocation, Found, Stretch, Stretches};
use crate::stream::{Entrance, forbid_in_callback};
use crate::transfer::route::SMALL;
use crate::transfer::shape::{Pattern, Pitched, Volume};
use crate::transfer::{End, Input, Order};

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
pub struct Side {
    pub at: Pitched,
    /// For managed memory, the host's copy until the caller picks another.
    pub stretches: Stretches,
    pub allocation: Option<Allocation>,
    is_all_pageable: bool,
}

/// A command that has work to do, and whose pointers are good.
pub struct Resolved {
    pub dst: Side,
    pub src: Option<Side>,
    pattern: Pattern,
    pub volume: Volume,
}

/// What a command may do within its call.
#[derive(Clone, Copy)]
pub struct Manner {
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
        let dst = Side::resolve(map, dst, volume, true)
            .map_err(|error| error.about("the destination"))?;
        let src = src.map(|src| {
            Side::resolve(map, src, volume, false).map_err(|error| error.about("the source"))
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

impl Side {
    fn resolve(map: &AddressMap, at: Pitched, volume: Volume, write: bool) -> Result<Self> {
        let size = volume.extent(at.pitch);
        let (mut stretches, allocation) = match map.resolve(at.pointer, size, write)? {
            Found::Allocated(found) => (
                smallvec![Stretch::within(&found.chunk.storage, at.pointer, size)],
                Some(found),
            ),
            Found::Foreign(stretches) => (stretches, None),
        };
        let is_all_pageable = stretches.iter().all(|stretch| stretch.pageable);
        // Rows are not split between stretches: the CPU reaches them all.
        if stretches.len() > 1 && !volume.is_linear() {
            let pageable = stretches.iter().any(|stretch| stretch.pageable);
            stretches = smallvec![Stretch {
                pointer: at.pointer,
                size,
                storage: None,
                pageable
            }];
        }
        Ok(Self {
            at,
            stretches,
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
        self.stretches.iter().any(|stretch| stretch.pageable)
    }
}

impl Resolved {
    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        std::iter::once(&self.dst).chain(&self.src)
    }

    pub fn has_managed(&self) -> bool {
        self.sides().any(|side| side.managed().is_some())
    }

    fn is_captured(&self, manner: Manner) -> bool {
        manner.captures
            && self.volume.bytes() <= SMALL
            && self.src.as_ref().is_some_and(|src| src.is_all_pageable)
            && !self.dst.has_pageable()
    }

    /// How long the call must wait for the command. A callback's must not.
    pub fn linger(&self, manner: Manner) -> Result<Linger> {
        if !self.sides().any(Side::has_pageable) || self.is_captured(manner) {
            return Ok(Linger::No);
        }
        forbid_in_callback("a copy or set with pageable memory")?;
        let is_whole = self.sides().all(|side| side.stretches.len() == 1);
        Ok(if is_whole {
            Linger::UntilIssued
        } else {
            Linger::UntilDone
        })
    }

    /// Enqueues an order for each part that lies in one stretch on both sides.
    pub fn push(&self, entrance: &mut Entrance, manner: Manner) -> Result<()> {
        if self.sides().all(|side| side.stretches.len() == 1) {
            let src = self.src.as_ref().map(|src| &src.stretches[0]);
            let order = self.order(&self.dst.stretches[0], src, 0, self.volume, manner);
            return if manner.runs_at_once {
                entrance.run_or_push(&order)
            } else {
                entrance.push(&order)
            };
        }
        entrance.all_or_none(|entrance| {
            let mut offset = 0;
            while offset < self.volume.width {
                let (dst, src) = (
                    rest_at(&self.dst, offset),
                    self.src.as_ref().map(|src| rest_at(src, offset)),
                );
                let size = src.as_ref().map_or(dst.size, |src| src.size.min(dst.size));
                entrance.push(&self.order(
                    &dst,
                    src.as_ref(),
                    offset,
                    Volume::linear(size),
                    manner,
                ))?;
                offset += size;
            }
            Ok(())
        })
    }

    fn order(
        &self,
        dst: &Stretch,
        src: Option<&Stretch>,
        offset: u64,
        volume: Volume,
        manner: Manner,
    ) -> Order {
        let (place, from) = dst.facing(src.unwrap_or(dst));
        let src = match self.src.as_ref().map(|side| End {
            place: from,
            pitch: side.at.pitch,
        }) {
            Some(end) if self.is_captured(manner) => Input::Capture(end),
            Some(end) => Input::Memory(end),
            None => Input::Pattern(self.pattern.advanced(offset)),
        };
        let dst = End {
            place,
            pitch: self.dst.at.pitch,
        };
        Order {
            dst,
            src,
            volume,
            cause: None,
        }
    }
}

/// What is left of the stretch that holds a side's byte `offset`.
fn rest_at(side: &Side, offset: u64) -> Stretch {
    let pointer = side.stretches[0].pointer + offset;
    let stretch = &side.stretches[side
        .stretches
        .partition_point(|stretch| stretch.pointer + stretch.size <= pointer)];
    Stretch {
        pointer,
        size: stretch.pointer + stretch.size - pointer,
        ..stretch.clone()
    }
}
