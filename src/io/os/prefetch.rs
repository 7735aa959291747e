//! Hints to the CPU's cache.

const LINE_LEN: usize = 64;

/// Starts bringing `bytes` into the cache, without waiting for them or faulting their pages in.
#[inline]
pub(crate) fn prefetch(bytes: &[u8]) {
    // The last byte may lie in one line more than the length suggests.
    bytes.iter().step_by(LINE_LEN).chain(bytes.last()).for_each(|byte| prefetch_line(byte));
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and the instruction is harmless at any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_address: *const u8) {}
