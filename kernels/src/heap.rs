//! The host's allocator.

/// Gives the heap's free pages back to the system. glibc keeps them, so a process that has unloaded a model would look
/// as large as one that has it.
#[allow(unsafe_code)]
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and moves no allocation.
    unsafe {
        libc::malloc_trim(0);
    }
}
