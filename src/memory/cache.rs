//! A stream's latest look-ups, so that repeating one takes no lock that other streams share.
//!
//! Whoever takes something out of the address map, or registers memory, then clears every cache.
//! A free need not: each look-up asks the chunk's `Occupancy` whether the allocation is live.

use std::sync::Arc;

use super::{AddressMap, Chunk, MemoryKind, Place};

const CAPACITY: usize = 24;

/// The chunks and registered segments that one stream has used lately.
#[derive(Default)]
pub struct LookupCache {
    /// The start and size of each entry, kept apart so that a search reads little.
    extents: Vec<(u64, u64)>,
    entries: Vec<CacheEntry>,
    next_victim: usize,
}

/// One chunk or registered segment, as the stream's device reaches its first byte.
struct CacheEntry {
    place: Place,
    writable: bool,
    /// Whether it is neither managed nor another device's.
    is_direct: bool,
    /// `None` for registered memory.
    chunk: Option<Arc<Chunk>>,
}

impl LookupCache {
    pub fn clear(&mut self) {
        self.extents.clear();
        self.entries.clear();
    }

    /// Where `device` finds a range, if it is live, one segment, and neither pageable, managed nor
    /// another device's.
    #[inline(always)]
    pub fn locate(
        &mut self,
        map: &AddressMap,
        device: usize,
        pointer: u64,
        size: u64,
        write: bool,
    ) -> Option<Place> {
        let at = self.position(map, device, pointer)?;
        let (entry, (start, length)) = (&self.entries[at], self.extents[at]);
        let offset = pointer - start;
        let end = match &entry.chunk {
            Some(chunk) => chunk
                .occupancy
                .find(offset)
                .map(|(offset, size)| offset + size)?,
            None => length,
        };
        (size <= end - offset && entry.is_direct && (entry.writable || !write))
            .then(|| entry.place.advanced(offset))
    }

    #[inline]
    pub fn chunk(&mut self, map: &AddressMap, device: usize, pointer: u64) -> Option<&Arc<Chunk>> {
        let at = self.position(map, device, pointer)?;
        self.entries[at].chunk.as_ref()
    }

    #[inline(always)]
    fn position(&mut self, map: &AddressMap, device: usize, pointer: u64) -> Option<usize> {
        let known = self
            .extents
            .iter()
            .position(|&(start, size)| pointer.wrapping_sub(start) < size);
        known.or_else(|| self.insert(map, device, pointer))
    }

    #[inline(never)]
    fn insert(&mut self, map: &AddressMap, device: usize, pointer: u64) -> Option<usize> {
        let (extent, place, writable, chunk) = match map.chunk_at(pointer) {
            Some(chunk) => (
                (chunk.storage.pointer, chunk.storage.size),
                chunk.storage.place(device),
                map.is_writable(&chunk),
                Some(chunk),
            ),
            None => {
                let (segment, writable) = map.registered_at(pointer)?;
                (
                    (segment.pointer, segment.size),
                    segment.place(device),
                    writable,
                    None,
                )
            }
        };
        let is_managed = chunk
            .as_ref()
            .is_some_and(|chunk| chunk.class.kind == MemoryKind::Managed);
        let is_direct = !is_managed && place.owner.is_none_or(|owner| usize::from(owner) == device);
        let entry = CacheEntry {
            place,
            writable,
            is_direct,
            chunk,
        };
        if self.entries.len() < CAPACITY {
            self.extents.push(extent);
            self.entries.push(entry);
            return Some(self.entries.len() - 1);
        }
        self.next_victim = (self.next_victim + 1) % CAPACITY;
        (
            self.extents[self.next_victim],
            self.entries[self.next_victim],
        ) = (extent, entry);
        Some(self.next_victim)
    }
}
