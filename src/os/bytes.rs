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
