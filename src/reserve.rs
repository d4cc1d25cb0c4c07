//! The library's heap: the process's `malloc`, and a reserve for when that fails.
//!
//! Most of Rust's allocations cannot fail. The reserve serves those, so that the call or pass that
//! meets the shortage can end. Calls that would add to the library's records then `check`, and are
//! refused. What can grow by more than the reserve holds goes through `try_grow` or `check_room`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::TryReserveError;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use linked_list_allocator::Heap as FreeList;

use crate::error::{Error, Result, out_of_memory};
use crate::invariants::Rank;
use crate::sync::Mutex;

/// Its pages are not touched until they are needed.
const SIZE: usize = 16 << 20;
/// A shortage is over once this much can be had again.
const HEADROOM: usize = 1 << 20;

static mut BYTES: MaybeUninit<[u8; SIZE]> = MaybeUninit::uninit();
static FREE: Mutex<FreeList> = Mutex::new(Rank::Reserve, FreeList::empty());
/// Whether the reserve has been drawn on since `check` last found room.
static IS_SHORT: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread's allocations may fail.
    static IS_FALLIBLE: Cell<bool> = const { Cell::new(false) };
}

/// The global allocator.
struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

#[inline]
fn is_in_reserve(pointer: *mut u8) -> bool {
    pointer.addr().wrapping_sub((&raw const BYTES).addr()) < SIZE
}

#[cold]
fn draw(layout: Layout) -> *mut u8 {
    if IS_FALLIBLE.get() {
        return std::ptr::null_mut();
    }
    IS_SHORT.store(true, Relaxed);
    let mut free = FREE.lock();
    if free.size() == 0 {
        // SAFETY: this happens once, and nothing else uses the bytes.
        unsafe { free.init((&raw mut BYTES).cast(), SIZE) };
    }
    (free.allocate_first_fit(layout)).map_or(std::ptr::null_mut(), NonNull::as_ptr)
}

// SAFETY: each block comes from one of two allocators, and goes back to the one it came from.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's own request.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { draw(layout) } else { block }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, with this layout, in the allocator that its address tells.
        unsafe {
            match is_in_reserve(block) {
                true => FREE
                    .lock()
                    .deallocate(NonNull::new_unchecked(block), layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `dealloc`. The caller vouches that the size suits the alignment, and a new
        // block does not overlap the old one.
        unsafe {
            if !is_in_reserve(block)
                && let Some(resized) = NonNull::new(System.realloc(block, layout, size))
            {
                return resized.as_ptr();
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cold]
fn shortage(purpose: impl Display) -> Error {
    out_of_memory!("the process has no memory left {purpose}; see its limits (ulimit -v, -d)")
}

/// Runs a collection's `try_reserve`, which then does not draw on the reserve.
pub fn try_grow(
    purpose: impl Display,
    try_reserve: impl FnOnce() -> std::result::Result<(), TryReserveError>,
) -> Result<()> {
    IS_FALLIBLE.set(true);
    let grown = try_reserve();
    IS_FALLIBLE.set(false);
    grown.map_err(|_| shortage(purpose))
}

/// For a call that will allocate about this many bytes, in ways that cannot fail.
#[inline]
pub fn check_room(bytes: usize, purpose: impl Display) -> Result<()> {
    match bytes <= HEADROOM && !is_short() {
        true => Ok(()),
        false => try_room(bytes.max(HEADROOM), &purpose),
    }
}

#[cold]
fn try_room(bytes: usize, purpose: &dyn Display) -> Result<()> {
    let mut room = Vec::<u8>::new();
    try_grow(purpose, || room.try_reserve_exact(bytes))?;
    std::hint::black_box(room);
    IS_SHORT.store(false, Relaxed);
    Ok(())
}

/// For a call that will add a little to the library's records.
#[inline]
pub fn check(purpose: impl Display) -> Result<()> {
    check_room(0, purpose)
}

#[inline]
pub fn is_short() -> bool {
    IS_SHORT.load(Relaxed)
}

/// For work that should go on during a shortage, such as a free. It fails only once half of the
/// reserve is gone.
#[inline]
pub fn check_not_exhausted(purpose: impl Display) -> Result<()> {
    match is_short() && FREE.lock().used() > SIZE / 2 {
        true => check(purpose),
        false => Ok(()),
    }
}

/// Before a list of `count` items that take `size` bytes each gets another, and perhaps doubles.
#[inline]
pub fn check_push(count: usize, size: usize, purpose: impl Display) -> Result<()> {
    match count * size {
        bytes if bytes > SIZE / 8 && count.is_power_of_two() => check_room(bytes, purpose),
        _ => check_not_exhausted(purpose),
    }
}
