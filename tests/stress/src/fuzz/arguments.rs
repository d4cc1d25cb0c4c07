//! Arguments that are mostly right. A wrong one is of a sort that the library promises to refuse:
//! no pointer leads to memory that the fuzzer does not own.

use std::ffi::c_void;
use std::ptr::{null, null_mut, without_provenance_mut};

use anyhow::{Result, ensure};
use vkferry_client::*;

use crate::support::{KIB, MIB};

pub const ARENA_SIZE: usize = 256 * KIB;
/// Wider than any pitch in [`EDGES`] that stays within the address space.
const GUARD_SIZE: usize = 8 << 30;
const EDGES: [usize; 10] = [
    0,
    1,
    MIB + 1,
    1 << 31,
    (1 << 32) + 1,
    1 << 48,
    1 << 63,
    usize::MAX / 3 + 1,
    usize::MAX - 255,
    usize::MAX,
];
/// Room for the largest struct, and for bytes past it.
const SCRATCH_WORDS: usize = 160;
const UNWRITTEN: u8 = 0xcd;

#[derive(Clone, Copy)]
pub enum Sort {
    Context,
    Stream,
    Event,
    Kernel,
}

/// Memory that is passed to one call.
struct Scratch {
    words: Box<[u64; SCRATCH_WORDS]>,
    before: Vec<u8>,
    /// How many of its bytes a successful call may change.
    writable: usize,
}

pub struct Arguments {
    pub rng: Rng,
    /// By [`Sort`].
    pub live: [Vec<usize>; 4],
    pub dead: Vec<usize>,
    pub allocations: Vec<(Ptr, usize)>,
    pub freed: Vec<Ptr>,
    /// Another context's device memory.
    pub foreign_memory: Ptr,
    /// Pageable memory, and then addresses that cannot be touched.
    arena: Mapping,
    scratches: Vec<Scratch>,
    /// Whether the call that is being built must be refused.
    pub has_bad_handle: bool,
}

impl Arguments {
    pub fn new(seed: u64, foreign_memory: Ptr) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE;
        let zeros = std::fs::File::open("/dev/zero")?;
        let arena = Mapping::of_file(zeros, ARENA_SIZE + GUARD_SIZE, libc::PROT_NONE, flags)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: this is the start of the new mapping.
        let opened = unsafe { libc::mprotect(arena.ptr().raw(), ARENA_SIZE, protection) };
        ensure!(opened == 0, std::io::Error::last_os_error());
        Ok(Self {
            rng: Rng::new(seed),
            live: Default::default(),
            dead: Vec::new(),
            allocations: Vec::new(),
            freed: Vec::new(),
            foreign_memory,
            arena,
            scratches: Vec::new(),
            has_bad_handle: false,
        })
    }

    pub fn is_wrong(&mut self) -> bool {
        self.rng.below(12) == 0
    }

    pub fn handle<T>(&mut self, sort: Sort) -> *mut T {
        match &self.live[sort as usize][..] {
            live @ [_, ..] if self.rng.below(12) > 0 => without_provenance_mut(self.rng.pick(live)),
            _ => self.bad_handle(sort),
        }
    }

    pub fn bad_handle<T>(&mut self, sort: Sort) -> *mut T {
        self.has_bad_handle = true;
        let other_sort = &self.live[(sort as usize + self.rng.between(1, 3)) % 4];
        let address = match self.rng.below(4) {
            0 if !self.dead.is_empty() => self.rng.pick(&self.dead),
            1 if !other_sort.is_empty() => self.rng.pick(other_sort),
            2 => self.rng.next_u64() as usize,
            _ => self.rng.pick(&[0, usize::MAX, self.arena.ptr().0]),
        };
        without_provenance_mut(address)
    }

    /// Up to `usual`, or at an edge.
    pub fn size(&mut self, usual: usize) -> usize {
        if self.is_wrong() {
            return self.rng.pick(&EDGES);
        }
        let most = usual >> self.rng.below(usual.ilog2() as usize + 1);
        self.rng.between(0, most)
    }

    /// Either small, or more than any machine has.
    pub fn allocation_size(&mut self, usual: usize) -> usize {
        Some(self.size(usual))
            .filter(|size| !(2 * MIB..1 << 48).contains(size))
            .unwrap_or(usual)
    }

    /// The length of an array that holds `held` items: no more than that, or above `limit`.
    pub fn count(&mut self, held: usize, limit: u32) -> usize {
        match self.is_wrong() {
            true => self.rng.pick(&[limit as usize + 1, u32::MAX as usize]),
            false => self.rng.between(0, held),
        }
    }

    /// An enumeration, a set of flags or an index.
    pub fn number(&mut self, usual: std::ops::RangeInclusive<u32>) -> u32 {
        match self.is_wrong() {
            true => self.rng.pick(&[
                usual.end() + 1,
                32,
                1 << 16,
                1 << 31,
                u32::MAX - 1,
                u32::MAX,
            ]),
            false => {
                self.rng
                    .between(*usual.start() as usize, *usual.end() as usize) as u32
            }
        }
    }

    pub fn device(&mut self) -> i32 {
        self.number(0..=1) as i32
    }

    pub fn pageable(&mut self) -> *mut c_void {
        let (start, inside) = (self.arena.ptr(), self.rng.below(ARENA_SIZE / KIB) * KIB);
        let wrong = [
            Ptr::NULL,
            Ptr(1),
            start + ARENA_SIZE,
            Ptr(1 << 60),
            Ptr(usize::MAX),
        ];
        let choices = [start, start + 1, start + inside];
        (if self.is_wrong() {
            self.rng.pick(&wrong)
        } else {
            self.rng.pick(&choices)
        })
        .raw()
    }

    pub fn pointer(&mut self) -> *mut c_void {
        if self.allocations.is_empty() || self.rng.below(4) == 0 {
            return self.pageable();
        }
        if self.rng.below(40) == 0 {
            return self.foreign_memory.raw();
        }
        let (start, size) = self.rng.pick(&self.allocations);
        let inside = self.rng.below(size);
        (start + self.rng.pick(&[0, 0, inside, size - 1])).raw()
    }

    /// A freed address may since have been mapped by anyone, so it is only for calls that touch nothing.
    pub fn pointer_or_freed(&mut self) -> *mut c_void {
        match !self.freed.is_empty() && self.is_wrong() {
            true => self.rng.pick(&self.freed).raw(),
            false => self.pointer(),
        }
    }

    fn scratch(&mut self, filler: u8, start: &[u8], writable: usize) -> *mut c_void {
        let mut words = Box::new([u64::from_ne_bytes([filler; 8]); SCRATCH_WORDS]);
        let ptr = Ptr::of_mut(&mut words[..]);
        ptr.write(start);
        let before = ptr.read(size_of_val(&*words));
        self.scratches.push(Scratch {
            words,
            before,
            writable,
        });
        ptr.raw()
    }

    /// A copy of `items`, with zeros after it, or NULL. `T` has no padding.
    pub fn array<T>(&mut self, items: &[T]) -> *const T {
        match self.rng.below(30) {
            0 => null(),
            _ => self
                .scratch(0, &Ptr::of(items).read(size_of_val(items)), 0)
                .cast(),
        }
    }

    fn struct_size<T>(&mut self) -> u32 {
        let size = size_of::<T>() as u32;
        match self.rng.below(6) {
            0 => self.rng.pick(&[
                0,
                3,
                4,
                8,
                size - 8,
                size - 1,
                size + 1,
                size + 8,
                size + 64,
            ]),
            _ => size,
        }
    }

    /// A descriptor whose first field is its size.
    pub fn descriptor<T>(&mut self, value: T) -> *const T {
        let mut bytes = Ptr::of(std::slice::from_ref(&value)).read(size_of::<T>());
        bytes[..4].copy_from_slice(&self.struct_size::<T>().to_ne_bytes());
        let filler = self.rng.pick(&[0, 1]);
        match self.rng.below(30) {
            0 => null(),
            _ => self.scratch(filler, &bytes, 0).cast(),
        }
    }

    pub fn output<T>(&mut self) -> *mut T {
        match self.rng.below(30) {
            0 => null_mut(),
            _ => self.scratch(UNWRITTEN, &[], size_of::<T>()).cast(),
        }
    }

    pub fn sized_output<T>(&mut self) -> *mut T {
        let size = self.struct_size::<T>();
        let writable = size_of::<T>().min(size as usize);
        match self.rng.below(30) {
            0 => null_mut(),
            _ => self
                .scratch(UNWRITTEN, &size.to_ne_bytes(), writable)
                .cast(),
        }
    }

    /// Checks that the call wrote only what it may, and gives the first word of its first output.
    pub fn finish_call(&mut self, is_accepted: bool) -> Result<Option<usize>> {
        let scratches = std::mem::take(&mut self.scratches);
        for scratch in &scratches {
            let now = Ptr::of(&scratch.words[..]).read(scratch.before.len());
            let kept = if is_accepted { scratch.writable } else { 0 };
            let changed = first_difference(&now[kept..], &scratch.before[kept..]);
            ensure!(
                changed.is_none(),
                "an argument changed past its first {kept} bytes"
            );
        }
        let output = scratches.iter().find(|scratch| scratch.writable > 0);
        Ok(output.map(|scratch| scratch.words[0] as usize))
    }
}
