//! The host's allocator.

/// Keeps each thread's heap from holding on to what a model's load has freed. glibc would otherwise raise these two
/// limits to the size of the largest allocations so far, and [`release_free_memory`] leaves the top of a thread's heap alone.
#[allow(unsafe_code)]
pub fn limit_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these set two numbers, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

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
