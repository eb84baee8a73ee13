//! Keys and values in f16 or FP8, laid out as the panels that attention multiplies.
//!
//! Each head has `2 * dim` lines in each block. The first `dim` are the keys: one panel with a lane for
//! each token. The rest are the values: a panel for every [`LANES`] dimensions, with a line for each token.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::memory::{MappedSlice, SharedSlice};
use super::simd::{Fp8Line, LANES, Line, Simd};
use super::tile::{F16, Fp8, PanelFormat, map_inline};
use crate::kv_layout::LayerPlace;
use crate::minifloat::to_e4m3;
use crate::{BLOCK_TOKENS, CacheScales, Error, KvDtype, KvLayout, Result};

const _: () = assert!(BLOCK_TOKENS == LANES);

/// A number format that the cache can have.
pub trait CacheFormat: PanelFormat {
    /// What is too large saturates. A masked position has the weight 0, and 0 times infinity would be NaN.
    fn narrow(simd: impl Simd, numbers: [f32; LANES]) -> CacheLine<Self>;
}

pub type CacheLine<F> = [<F as PanelFormat>::Number; LANES];

impl CacheFormat for F16 {
    #[inline(always)]
    fn narrow(simd: impl Simd, numbers: [f32; LANES]) -> Line {
        let largest = half::f16::MAX.to_f32_const();
        simd.narrow_f16(&map_inline(numbers, |number| number.clamp(-largest, largest)))
    }
}

impl CacheFormat for Fp8 {
    #[inline(always)]
    fn narrow(_simd: impl Simd, numbers: [f32; LANES]) -> Fp8Line {
        let mut line = [0; LANES];
        for (code, number) in line.iter_mut().zip(numbers) {
            *code = to_e4m3(number);
        }
        line
    }
}

pub struct KvCache {
    layout: KvLayout,
    tensors: Vec<MappedSlice<u8>>,
}

pub fn ensure_layout_is_supported(layout: &KvLayout) -> Result<()> {
    for dim in layout.layers.iter().map(|layer| layer.shape.heads.dim) {
        if !dim.is_multiple_of(LANES) {
            let reason = format!("attention heads have {dim} dimensions; the CPU takes multiples of {LANES}");
            return Err(Error::Unsupported(reason));
        }
    }
    Ok(())
}

impl KvCache {
    pub fn new(layout: &KvLayout, num_pages: usize) -> Result<Self> {
        ensure_layout_is_supported(layout)?;
        let tensors =
            (0..layout.num_tensors).map(|_| MappedSlice::new(num_pages * layout.row_numbers * layout.dtype.size()));
        Ok(Self { layout: layout.clone(), tensors: tensors.collect::<Result<_>>()? })
    }

    pub fn dtype(&self) -> KvDtype {
        self.layout.dtype
    }

    /// `F` must be the cache's format, here and in [`KvCache::share`].
    pub fn layer<F: CacheFormat>(&self, index: usize) -> LayerCache<&[CacheLine<F>]> {
        let place = self.layout.layers[index];
        LayerCache { place, row_numbers: self.layout.row_numbers, lines: cast_slice(&self.tensors[place.tensor]) }
    }

    /// Lends a layer to the tasks that write it.
    pub fn share<F: CacheFormat>(&mut self, index: usize) -> LayerCache<SharedSlice<'_, CacheLine<F>>> {
        let place = self.layout.layers[index];
        let lines = SharedSlice::new(cast_slice_mut(&mut self.tensors[place.tensor]));
        LayerCache { place, row_numbers: self.layout.row_numbers, lines }
    }
}

/// One layer, and the tensor in which it lies.
pub struct LayerCache<Lines> {
    pub place: LayerPlace,
    row_numbers: usize,
    lines: Lines,
}

impl<Lines> LayerCache<Lines> {
    #[inline(always)]
    pub fn dim(&self) -> usize {
        self.place.shape.heads.dim
    }

    #[inline(always)]
    fn line_range(&self, page: u32, head: usize) -> Range<usize> {
        let start = (page as usize * self.row_numbers + self.place.offset) / LANES + head * 2 * self.dim();
        start..start + 2 * self.dim()
    }
}

impl<L> LayerCache<&[L]> {
    #[inline(always)]
    pub fn keys(&self, page: u32, head: usize) -> &[L] {
        &self.lines[self.line_range(page, head)][..self.dim()]
    }

    /// The panel of dimensions `panel * LANES..`.
    #[inline(always)]
    pub fn values(&self, page: u32, head: usize, panel: usize) -> &[L] {
        &self.lines[self.line_range(page, head)][self.dim() + panel * BLOCK_TOKENS..][..BLOCK_TOKENS]
    }
}

/// One token's place in a block.
#[derive(Clone, Copy)]
pub struct TokenPlace {
    pub page: u32,
    pub token: usize,
}

impl<N: Copy> LayerCache<SharedSlice<'_, [N; LANES]>> {
    /// # Safety
    /// No other task may use this page.
    #[inline(always)]
    pub unsafe fn store<F: CacheFormat<Number = N>>(
        &self,
        simd: impl Simd,
        TokenPlace { page, token }: TokenPlace,
        head: usize,
        [key, value]: [&[f32]; 2],
        scales: CacheScales,
    ) {
        // SAFETY: these lines lie in the caller's page.
        let head_lines = unsafe { self.lines.part(self.line_range(page, head)) };
        let (keys, values) = head_lines.split_at_mut(self.dim());
        let (key_factor, value_factor) = (scales.key.recip(), scales.value.recip());
        for (lines, &numbers) in keys.chunks_exact_mut(LANES).zip(key.as_chunks().0) {
            for (line, bits) in lines.iter_mut().zip(F::narrow(simd, map_inline(numbers, |number| number * key_factor)))
            {
                line[token] = bits;
            }
        }
        for (panel, &numbers) in values.chunks_exact_mut(BLOCK_TOKENS).zip(value.as_chunks().0) {
            panel[token] = F::narrow(simd, map_inline(numbers, |number| number * value_factor));
        }
    }
}
