//! Cache prefetching, for the reader.
//!
//! With a thousand streams, each one's state has left the processor's cache by the time its next
//! event comes. Asking for it before a system call lets it load while the kernel works.

const CACHE_LINE: usize = 64;

/// Starts loading `value` into the cache. It has no other effect.
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    let lead = start.addr() % CACHE_LINE;
    for offset in (0..lead + size_of_val(value)).step_by(CACHE_LINE) {
        prefetch_line(start.wrapping_sub(lead).wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn prefetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: a prefetch is a hint that reads nothing and cannot fault, and every x86-64 processor
    // has it.
    unsafe { _mm_prefetch(address.cast(), _MM_HINT_T0) }
}

/// Stable Rust has no prefetch for other processors.
#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const u8) {}
