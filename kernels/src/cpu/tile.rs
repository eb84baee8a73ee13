//! The one multiplication loop, shared by linear layers and both halves of attention.
//!
//! A panel holds [`LANES`] outputs side by side, a line for each input. Lanes are outputs, so no sum crosses lanes,
//! and each output adds its terms first to last whatever the tile's shape.

use super::formats::{Input, PanelFormat};
use super::prefetch::Prefetcher;
use super::simd::{LANES, Simd};

/// The most rows in a tile. The sums of six rows by one panel take 12 of AVX2's 16 registers, and converting the
/// weights to `f32` takes the rest.
pub const TILE_ROWS: usize = 6;

/// Calls `$target.$tile::<$simd, ROWS, PANELS>`, turning the counts `$rows` and `$panels` into constants.
///
/// With [`Simd::WIDE`], `PANELS` is 4 if more than two panels are left, and else 2. Without it, `PANELS` comes from the
/// list of `ROWS:PANELS` below. One or two rows take two panels, since a multiply-add must wait for the one before it
/// on the same sum, and so few sums would leave the processor idle.
macro_rules! with_tile_shape {
    ($simd:ty, $rows:expr, $panels:expr, $target:ident.$tile:ident($($argument:expr),*)) => {
        with_tile_shape!(@rows $simd, $rows, $panels, $target.$tile, ($($argument),*), 1:2 2:2 3:1 4:1 5:1 6:1)
    };
    (@rows $simd:ty, $rows:expr, $panels:expr, $target:ident.$tile:ident, $arguments:tt, $($height:literal:$narrow:literal)*) => {
        match $rows {
            $($height if <$simd>::WIDE && $panels > 2 => $target.$tile::<$simd, $height, 4> $arguments,
            $height if <$simd>::WIDE => $target.$tile::<$simd, $height, 2> $arguments,
            $height => $target.$tile::<$simd, $height, $narrow> $arguments,)*
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_tile_shape;

/// `array::map`, which the compiler may leave as a call. In a tile's loop that call would move every sum to the stack.
#[inline(always)]
pub fn map_inline<T: Copy, U: Copy, const N: usize>(items: [T; N], convert: impl Fn(T) -> U) -> [U; N] {
    let mut converted = [convert(items[0]); N];
    for index in 1..N {
        converted[index] = convert(items[index]);
    }
    converted
}

/// Writes an item to this lane of each line.
#[inline(always)]
pub fn set_lane<T>(lines: &mut [[T; LANES]], lane: usize, items: impl IntoIterator<Item = T>) {
    for (line, item) in lines.iter_mut().zip(items) {
        line[lane] = item;
    }
}

/// `sums[r][p] += rows[r][k] * panels[p][k]` for each `k` below `depth`, in order.
#[inline(always)]
pub fn accumulate<S: Simd, F: PanelFormat, const ROWS: usize, const PANELS: usize>(
    simd: S,
    sums: &mut [[S::Lanes; PANELS]; ROWS],
    rows: [&[F::Input]; ROWS],
    panels: [&[[F::Number; LANES]]; PANELS],
    depth: usize,
    prefetch: &mut impl Prefetcher,
) {
    assert!(rows.iter().all(|row| row.len() >= depth) && panels.iter().all(|panel| panel.len() >= depth));
    macro_rules! multiply_line {
        ($k:expr) => {
            let mut lines = [simd.splat(0.0); PANELS];
            for p in 0..PANELS {
                // SAFETY: `$k` is below `depth`, which was checked against every row and panel.
                lines[p] = F::widen(simd, unsafe { panels[p].get_unchecked($k) });
            }
            for r in 0..ROWS {
                // SAFETY: as above.
                let input = unsafe { rows[r].get_unchecked($k) }.splat(simd);
                for p in 0..PANELS {
                    sums[r][p] = F::Input::multiply_add(simd, input, lines[p], sums[r][p]);
                }
            }
        };
    }
    let line_bytes = LANES * size_of::<F::Number>();
    // Four panels fill the registers. Given two lines at once, the compiler would move the sums to the stack.
    if PANELS == 4 {
        for k in 0..depth {
            prefetch.advance_panels(PANELS, line_bytes);
            multiply_line!(k);
        }
        return;
    }
    for pair in 0..depth / 2 {
        prefetch.advance_panels(PANELS, 2 * line_bytes);
        multiply_line!(2 * pair);
        multiply_line!(2 * pair + 1);
    }
    if depth % 2 == 1 {
        multiply_line!(depth - 1);
    }
}
