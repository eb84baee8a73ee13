//! Fetches what a later tile will read, while this one computes.
//!
//! Each fetch goes out between two multiplications. In bursts they fill the processor's queue of misses, and memory then
//! idles while the tile computes, which costs up to half of its rate.

use super::memory::CACHE_LINE;

/// To the L2 cache. It never faults, so `address` need not be valid.
#[inline(always)]
pub fn prefetch_line(address: *const u8) {
    // SAFETY: a prefetch changes nothing, and every processor of its architecture has this one.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}

pub trait Prefetcher {
    /// Called as a tile multiplies this many bytes of each of its panels.
    fn advance_panels(&mut self, num_panels: usize, bytes: usize);
}

/// For panels that are in the cache already.
pub struct NoPrefetch;

impl Prefetcher for NoPrefetch {
    #[inline(always)]
    fn advance_panels(&mut self, _num_panels: usize, _bytes: usize) {}
}

/// For panels that follow one another in memory, as weights do.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub address: *const u8,
    /// How far to move on for each cache line that is multiplied.
    pub step: usize,
}

impl Prefetch {
    /// For one cache line that is multiplied.
    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch_line(self.address);
        self.address = self.address.wrapping_add(self.step);
    }

    /// [`Self::advance`] for several lines. With a short step it fetches each line once, and not many times.
    #[inline(always)]
    pub fn advance_by(&mut self, num_lines: usize) {
        let end = self.address.wrapping_add(num_lines * self.step);
        while self.address < end {
            prefetch_line(self.address);
            self.address = self.address.wrapping_add(CACHE_LINE);
        }
        self.address = end;
    }
}

impl Prefetcher for Prefetch {
    #[inline(always)]
    fn advance_panels(&mut self, num_panels: usize, bytes: usize) {
        for _ in 0..(num_panels * bytes).div_ceil(CACHE_LINE) {
            self.advance();
        }
    }
}

/// For panels that lie apart, as the KV cache's do. It has a later panel's address for each of the tile's.
pub struct ScatteredPrefetch<const PANELS: usize>(pub [*const u8; PANELS]);

impl<const PANELS: usize> Prefetcher for ScatteredPrefetch<PANELS> {
    #[inline(always)]
    fn advance_panels(&mut self, _num_panels: usize, bytes: usize) {
        for address in &mut self.0 {
            for line in 0..bytes.div_ceil(CACHE_LINE) {
                prefetch_line(address.wrapping_add(line * CACHE_LINE));
            }
            *address = address.wrapping_add(bytes);
        }
    }
}
