//! The one multiplication loop, shared by linear layers and both halves of attention.
//!
//! A panel holds [`LANES`] outputs side by side, a line for each input. Lanes are outputs, so no sum crosses lanes,
//! and each output adds its terms first to last whatever the tile's shape.

use super::memory::CACHE_LINE;
use super::simd::{Line, Simd};

/// The most rows in a tile: six by one panel takes 12 of AVX2's 16 registers, and widening takes the rest.
pub const TILE_ROWS: usize = 6;

/// The number format of a panel.
pub trait Format: Sync {
    fn widen<S: Simd>(simd: S, line: &Line) -> S::Lanes;
}

pub struct Bf16;
pub struct F16;

impl Format for Bf16 {
    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &Line) -> S::Lanes {
        simd.widen_bf16(line)
    }
}

impl Format for F16 {
    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &Line) -> S::Lanes {
        simd.widen_f16(line)
    }
}

/// Calls `$tile::<.., ROWS, PANELS>` with the shape that suits `$rows`. Few rows take two panels, or the multiplier
/// would wait on too few sums.
macro_rules! with_tile_shape {
    ($rows:expr, $wide:expr, $target:ident.$tile:ident::<$($generic:ty),*>($($argument:expr),*)) => {
        match $rows {
            1 => $target.$tile::<$($generic,)* 1, 2>($($argument),*),
            2 => $target.$tile::<$($generic,)* 2, 2>($($argument),*),
            3 if $wide => $target.$tile::<$($generic,)* 3, 2>($($argument),*),
            4 if $wide => $target.$tile::<$($generic,)* 4, 2>($($argument),*),
            5 if $wide => $target.$tile::<$($generic,)* 5, 2>($($argument),*),
            6 if $wide => $target.$tile::<$($generic,)* 6, 2>($($argument),*),
            3 => $target.$tile::<$($generic,)* 3, 1>($($argument),*),
            4 => $target.$tile::<$($generic,)* 4, 1>($($argument),*),
            5 => $target.$tile::<$($generic,)* 5, 1>($($argument),*),
            6 => $target.$tile::<$($generic,)* 6, 1>($($argument),*),
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_tile_shape;

/// Memory to fetch while a tile computes.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub address: *const u8,
    /// How far to move on for each cache line that is multiplied.
    pub step: usize,
}

impl Prefetch {
    #[inline(always)]
    pub fn keeping_pace(next: &[Line]) -> Self {
        Self { address: next.as_ptr().cast(), step: CACHE_LINE }
    }

    #[inline(always)]
    pub fn advance(&mut self, simd: impl Simd) {
        simd.prefetch(self.address);
        self.address = self.address.wrapping_add(self.step);
    }
}

/// `sums[r][p] += rows[r][k] * panels[p][k]` for each `k` below `depth`, in order.
#[inline(always)]
pub fn accumulate<S: Simd, F: Format, const ROWS: usize, const PANELS: usize>(
    simd: S,
    sums: &mut [[S::Lanes; PANELS]; ROWS],
    rows: [&[f32]; ROWS],
    panels: [&[Line]; PANELS],
    depth: usize,
    prefetch: &mut Prefetch,
) {
    assert!(rows.iter().all(|row| row.len() >= depth) && panels.iter().all(|panel| panel.len() >= depth));
    macro_rules! multiply_line {
        ($k:expr) => {
            for p in 0..PANELS {
                // SAFETY: `$k` is below `depth`, which was checked against every row and panel.
                let line = F::widen(simd, unsafe { panels[p].get_unchecked($k) });
                for r in 0..ROWS {
                    // SAFETY: as above.
                    let input = simd.splat(unsafe { *rows[r].get_unchecked($k) });
                    sums[r][p] = simd.multiply_add(input, line, sums[r][p]);
                }
            }
        };
    }
    for pair in 0..depth / 2 {
        for _ in 0..PANELS {
            prefetch.advance(simd);
        }
        multiply_line!(2 * pair);
        multiply_line!(2 * pair + 1);
    }
    if depth % 2 == 1 {
        multiply_line!(depth - 1);
    }
}
