//! The CPU's copies, by address.

/// # Safety
/// Both ranges are mapped, and the destination is writable.
#[inline]
pub unsafe fn copy(dst: u64, src: u64, size: u64) {
    // Two mappings of one file can overlap unseen, so this is a memmove.
    // SAFETY: by this function's contract.
    unsafe { std::ptr::copy(src as *const u8, dst as *mut u8, size as usize) }
}

/// Repeats `pattern`, the last time perhaps in part. It never reads the destination.
///
/// # Safety
/// The range is mapped and writable.
pub unsafe fn fill(dst: u64, pattern: &[u8], size: u64) {
    if let [value] = *pattern {
        // SAFETY: by this function's contract.
        return unsafe { std::ptr::write_bytes(dst as *mut u8, value, size as usize) };
    }
    let mut block = [0; 1024];
    let whole = block.len() / pattern.len() * pattern.len();
    let block = &mut block[..whole.min(size as usize)];
    for (byte, value) in block.iter_mut().zip(pattern.iter().cycle()) {
        *byte = *value;
    }
    for at in (0..size).step_by(whole) {
        // SAFETY: by this function's contract; the length fits both sides.
        unsafe {
            copy(
                dst + at,
                block.as_ptr() as u64,
                (size - at).min(whole as u64),
            )
        };
    }
}

/// The offsets from the first byte in which two ranges differ to past the last, if they do.
///
/// # Safety
/// Both ranges are mapped.
pub unsafe fn difference(a: u64, b: u64, size: u64) -> Option<std::ops::Range<u64>> {
    // SAFETY: by this function's contract.
    let [a, b] =
        [a, b].map(|at| unsafe { std::slice::from_raw_parts(at as *const u8, size as usize) });
    let mut differing = (0..size).filter(|&at| a[at as usize] != b[at as usize]);
    let first = (a != b).then(|| differing.next())??;
    Some(first..differing.next_back().unwrap_or(first) + 1)
}

/// Pushes this thread's writes out of the CPU's write-combining buffers.
#[inline]
pub fn flush_writes() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

/// The most that `copy_from_uncached` takes.
pub(crate) const MAX_STREAMED: u64 = 4096;

/// As `copy`, from write-combined memory, of which ordinary loads fetch a little at a time.
///
/// # Safety
/// As for `copy`, and `size` is at most `MAX_STREAMED`.
pub unsafe fn copy_from_uncached(dst: u64, src: u64, size: u64) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: by this function's contract, and the CPU has the instructions.
        return unsafe { stream_lines(dst, src, size) };
    }
    // SAFETY: by this function's contract.
    unsafe { copy(dst, src, size) }
}

/// Streaming loads fetch whole lines, and several at once.
///
/// # Safety
/// As for `copy_from_uncached`.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn stream_lines(dst: u64, src: u64, size: u64) {
    use std::arch::x86_64::{__m256i, _mm_mfence, _mm256_stream_load_si256};
    const VECTOR: u64 = size_of::<__m256i>() as u64;
    let mut landed = [const { std::mem::MaybeUninit::<__m256i>::uninit() };
        (MAX_STREAMED / VECTOR) as usize + 1];
    let lead = src % VECTOR;
    // The fence empties the CPU's streaming buffers of what an earlier read left in them.
    _mm_mfence();
    for (index, place) in (0..(lead + size).div_ceil(VECTOR)).zip(&mut landed) {
        // SAFETY: an aligned vector that holds a byte of the source lies in that byte's page.
        place.write(unsafe {
            _mm256_stream_load_si256((src - lead + index * VECTOR) as *const __m256i)
        });
    }
    // SAFETY: these bytes of `landed` were just written.
    unsafe { copy(dst, landed.as_ptr() as u64 + lead, size) };
}
