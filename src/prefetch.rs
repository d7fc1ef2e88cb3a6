//! With thousands of streams, each one's state has left the processor's cache by the time its next event comes.
//! Asking for all of it at once, before the read, costs one wait in place of a dozen.

/// Starts loading `value` into the cache. It has no other effect.
#[allow(unsafe_code)]
pub fn prefetch<T: ?Sized>(value: &T) {
    const LINE: usize = 64;
    let start = std::ptr::from_ref(value).cast::<i8>();
    for _line in (0..size_of_val(value).next_multiple_of(LINE) + LINE)
        .step_by(LINE)
        .map(|offset| start.wrapping_add(offset))
    {
        // SAFETY: a prefetch is a hint that reads nothing and cannot fault, and every x86-64 processor has it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch(_line, std::arch::x86_64::_MM_HINT_T0);
        }
    }
}
