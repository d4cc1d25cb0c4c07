//! The address map: what a context knows about each pointer.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use smallvec::SmallVec;
use vkferry_abi::*;

use super::{Class, Kind, Occupancy, Registration, Storage, Stretch};
use crate::error::{Error, Result, failure, invalid, out_of_memory};
use crate::os::areas;
use crate::sync::RwLock;

/// The device and managed chunks of every context in the process, as start and end.
static EXCLUSIVE: std::sync::RwLock<BTreeMap<u64, u64>> = std::sync::RwLock::new(BTreeMap::new());

/// A slab, or one large allocation.
pub struct Chunk {
    pub class: Class,
    /// Its index in the pool of its class.
    pub index: usize,
    pub storage: Arc<Storage>,
    /// Device memory at the same addresses, for managed memory.
    pub twin: Option<Arc<Storage>>,
    pub occupancy: Occupancy,
}

/// A live allocation.
pub struct Allocation {
    pub chunk: Arc<Chunk>,
    pub base: u64,
    pub size: u64,
}

pub type Stretches = SmallVec<[Stretch; 1]>;

pub enum Found {
    Allocated(Allocation),
    /// The caller's own memory, registered or not.
    Foreign(Stretches),
}

/// The registrations that hold a byte, earliest first.
#[derive(Clone, Default)]
struct Cover(SmallVec<[Arc<Registration>; 1]>);

impl Cover {
    fn is_read_only(&self) -> bool {
        self.0.iter().any(|registration| registration.read_only)
    }
}

impl PartialEq for Cover {
    fn eq(&self, other: &Self) -> bool {
        self.0
            .iter()
            .map(Arc::as_ptr)
            .eq(other.0.iter().map(Arc::as_ptr))
    }
}

impl Eq for Cover {}

#[derive(Default)]
pub struct AddressMap {
    regions: RwLock<Regions>,
    inspector: areas::Inspector,
}

#[derive(Default)]
struct Regions {
    chunks: BTreeMap<u64, Arc<Chunk>>,
    covers: RangeMap<u64, Cover>,
    registrations: u32,
}

impl Chunk {
    pub fn range(&self) -> Range<u64> {
        self.storage.pointer..self.storage.pointer + self.storage.size
    }

    fn is_exclusive(&self) -> bool {
        matches!(self.class.kind, Kind::Device | Kind::Managed)
    }

    pub fn allocation_at(self: &Arc<Self>, pointer: u64) -> Result<Allocation> {
        let start = self.storage.pointer;
        let (offset, size) = self.occupancy.find(pointer - start).ok_or_else(|| {
            invalid!(
                "{pointer:#x} is in no live allocation: it points at {} memory that was freed, or past the end of an allocation",
                self.class.kind.name()
            )
        })?;
        Ok(Allocation {
            chunk: self.clone(),
            base: start + offset,
            size,
        })
    }
}

impl Allocation {
    pub fn is_managed(&self) -> bool {
        self.chunk.class.kind == Kind::Managed
    }

    fn holding(self, pointer: u64, size: u64) -> Result<Self> {
        if size <= self.base + self.size - pointer {
            return Ok(self);
        }
        Err(failure!(
            VKF_ERROR_OUT_OF_RANGE,
            "{size} bytes at offset {} run past the end of the {}-byte {} allocation at {:#x}",
            pointer - self.base,
            self.size,
            self.chunk.class.kind.name(),
            self.base
        ))
    }
}

fn exclusive() -> std::sync::RwLockWriteGuard<'static, BTreeMap<u64, u64>> {
    EXCLUSIVE
        .write()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn check_not_exclusive(range: &Range<u64>) -> Result<()> {
    let all = EXCLUSIVE
        .read()
        .unwrap_or_else(std::sync::PoisonError::into_inner);
    match all
        .range(..range.end)
        .next_back()
        .filter(|(_, end)| **end > range.start)
    {
        Some((start, _)) => Err(invalid!(
            "{:#x} is in the device or managed memory of another context",
            range.start.max(*start)
        )),
        None => Ok(()),
    }
}

fn read_only_error(address: u64) -> Error {
    invalid!("the memory at {address:#x} is registered or mapped read-only")
}

impl Regions {
    fn chunk_at(&self, pointer: u64) -> Option<&Arc<Chunk>> {
        let (_, chunk) = self.chunks.range(..=pointer).next_back()?;
        chunk.range().contains(&pointer).then_some(chunk)
    }

    /// The range of `size` bytes at `pointer`, which is in no chunk, if no later byte is either.
    fn foreign_range(&self, pointer: u64, size: u64) -> Result<Range<u64>> {
        let range = areas::user_range(pointer, size)?;
        match self.chunks.range(range.clone()).next() {
            Some((start, _)) => Err(invalid!(
                "the {size} bytes at {pointer:#x} run into the library's memory at {start:#x}"
            )),
            None => check_not_exclusive(&range).map(|()| range),
        }
    }

    /// The first byte of a range that is registered read-only.
    fn first_read_only(&self, range: Range<u64>) -> Option<u64> {
        let mut parts = self.covers.overlapping(&range);
        parts
            .find(|(_, cover)| cover.is_read_only())
            .map(|(part, _)| part.start.max(range.start))
    }

    /// The whole registered stretch around `pointer`, and whether it may be written.
    fn registered_at(&self, pointer: u64) -> Option<(Stretch, bool)> {
        let (covered, cover) = self.covers.get_key_value(&pointer)?;
        let piece = cover.0.last()?.piece_at(pointer);
        let start = covered.start.max(piece.pages.start);
        let stretch = Stretch {
            pointer: start,
            size: covered.end.min(piece.pages.end) - start,
            storage: piece.storage.clone(),
            pageable: false,
        };
        Some((stretch, piece.writable && !cover.is_read_only()))
    }

    fn stretches(&self, range: &Range<u64>, write: bool) -> Result<Stretches> {
        let (mut stretches, mut pointer) = (Stretches::new(), range.start);
        while pointer < range.end {
            let (end, storage, pageable) = match self.registered_at(pointer) {
                Some((_, false)) if write => return Err(read_only_error(pointer)),
                Some((stretch, _)) => (stretch.pointer + stretch.size, stretch.storage, false),
                None => {
                    let next = self.covers.overlapping(pointer..range.end).next();
                    (
                        next.map_or(range.end, |(covered, _)| covered.start),
                        None,
                        true,
                    )
                }
            };
            let size = end.min(range.end) - pointer;
            stretches.push(Stretch {
                pointer,
                size,
                storage,
                pageable,
            });
            pointer += size;
        }
        Ok(stretches)
    }

    fn change_covers(&mut self, range: &Range<u64>, change: impl Fn(&mut Cover)) {
        let covered = self.covers.overlapping(range).map(|(part, cover)| {
            (
                part.start.max(range.start)..part.end.min(range.end),
                cover.clone(),
            )
        });
        let gaps = self.covers.gaps(range).map(|gap| (gap, Cover::default()));
        for (part, mut cover) in covered.chain(gaps).collect::<Vec<_>>() {
            change(&mut cover);
            match cover.0.is_empty() {
                true => self.covers.remove(part),
                false => self.covers.insert(part, cover),
            }
        }
    }
}

impl AddressMap {
    pub fn insert(&self, chunk: Arc<Chunk>) {
        if chunk.is_exclusive() {
            exclusive().insert(chunk.range().start, chunk.range().end);
        }
        self.regions
            .write()
            .chunks
            .insert(chunk.range().start, chunk);
    }

    pub fn remove(&self, chunk: &Chunk) {
        self.regions.write().chunks.remove(&chunk.range().start);
        if chunk.is_exclusive() {
            exclusive().remove(&chunk.range().start);
        }
    }

    pub fn chunk_at(&self, pointer: u64) -> Option<Arc<Chunk>> {
        self.regions.read().chunk_at(pointer).cloned()
    }

    /// Whether no part of a chunk is registered read-only.
    pub(super) fn is_writable(&self, chunk: &Chunk) -> bool {
        self.regions.read().first_read_only(chunk.range()).is_none()
    }

    /// As `Regions::registered_at`, for a stretch that has nothing of the library's in it.
    pub(super) fn registered_at(&self, pointer: u64) -> Option<(Stretch, bool)> {
        let regions = self.regions.read();
        let (stretch, writable) = regions.registered_at(pointer)?;
        let last = stretch.pointer + stretch.size - 1;
        let before = regions.chunks.range(..=last).next_back();
        before
            .is_none_or(|(_, chunk)| chunk.range().end <= stretch.pointer)
            .then_some((stretch, writable))
    }

    /// Tells what a range is, without asking whether its pageable bytes are mapped. `size` is not 0.
    pub fn find(&self, pointer: u64, size: u64, write: bool) -> Result<Found> {
        let regions = self.regions.read();
        match regions.chunk_at(pointer) {
            Some(chunk) => {
                let allocation = chunk.allocation_at(pointer)?.holding(pointer, size)?;
                match write
                    .then(|| regions.first_read_only(pointer..pointer + size))
                    .flatten()
                {
                    Some(address) => Err(read_only_error(address)),
                    None => Ok(Found::Allocated(allocation)),
                }
            }
            None => Ok(Found::Foreign(
                regions.stretches(&regions.foreign_range(pointer, size)?, write)?,
            )),
        }
    }

    /// As `find`, for a range that will be touched.
    pub fn resolve(&self, pointer: u64, size: u64, write: bool) -> Result<Found> {
        let found = self.find(pointer, size, write)?;
        if let Found::Foreign(stretches) = &found {
            for stretch in stretches.iter().filter(|stretch| stretch.pageable) {
                self.inspector
                    .check_access(&(stretch.pointer..stretch.pointer + stretch.size), write)?;
            }
        }
        Ok(found)
    }

    /// The registrations that hold all of a range, latest first.
    pub fn registrations_over(&self, range: &Range<u64>) -> Vec<Arc<Registration>> {
        let regions = self.regions.read();
        let at_start = regions
            .covers
            .get(&range.start)
            .into_iter()
            .flat_map(|cover| &cover.0);
        at_start
            .filter(|registration| registration.range.end >= range.end)
            .rev()
            .cloned()
            .collect()
    }

    /// A pinned registration of the same pages as a range, if one is found quickly.
    pub fn neighbour_of(&self, range: &Range<u64>) -> Option<Arc<Registration>> {
        const TRIES: usize = 16;
        let (regions, pages) = (self.regions.read(), crate::os::pages_of(range));
        let near = regions
            .covers
            .overlapping(&pages)
            .flat_map(|(_, cover)| &cover.0);
        near.take(TRIES)
            .find(|registration| registration.pins_exactly(&pages))
            .cloned()
    }

    pub fn register(&self, registration: Arc<Registration>) -> Result<()> {
        let mut regions = self.regions.write();
        if regions.registrations == VKF_MAX_REGISTRATIONS {
            return Err(out_of_memory!(
                "the context has {VKF_MAX_REGISTRATIONS} registrations, which is the most (VKF_MAX_REGISTRATIONS)"
            ));
        }
        regions.registrations += 1;
        regions.change_covers(&registration.range, |cover| {
            cover.0.push(registration.clone())
        });
        Ok(())
    }

    /// Removes the latest registration that starts at `pointer`.
    pub fn unregister(&self, pointer: u64) -> Result<Arc<Registration>> {
        let mut regions = self.regions.write();
        let here = regions
            .covers
            .get(&pointer)
            .map_or(&[][..], |cover| &cover.0);
        let Some(latest) = here
            .iter()
            .rfind(|known| known.range.start == pointer)
            .cloned()
        else {
            return Err(match here.last() {
                Some(around) => invalid!(
                    "{pointer:#x} is inside a registration, which starts at {:#x}",
                    around.range.start
                ),
                None => invalid!("{pointer:#x} is not registered"),
            });
        };
        regions.registrations -= 1;
        regions.change_covers(&latest.range, |cover| {
            cover.0.retain(|known| !Arc::ptr_eq(known, &latest))
        });
        Ok(latest)
    }

    pub fn registration_count(&self) -> u32 {
        self.regions.read().registrations
    }
}

impl Drop for AddressMap {
    fn drop(&mut self) {
        let mut all = exclusive();
        for chunk in self
            .regions
            .read()
            .chunks
            .values()
            .filter(|chunk| chunk.is_exclusive())
        {
            all.remove(&chunk.range().start);
        }
    }
}
