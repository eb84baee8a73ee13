//! Keys and values, laid out as the panels that attention multiplies.
//!
//! In each block, each head has first its keys: one panel with a lane for each token, and a line for each dimension.
//! Then come its values: a panel for every [`LANES`] dimensions, with a line for each token. In bf16 a line has two
//! dimensions of the keys, or two tokens of the values.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::formats::{Bf16Pairs, F16, Fp8, Input, PanelFormat};
use super::memory::{CACHE_LINE, MappedSlice, SharedSlice};
use super::prefetch::prefetch_line;
use super::simd::{Fp8Line, LANES, Line, Simd};
use super::tile::{map_inline, set_lane};
use crate::kv_layout::LayerPlace;
use crate::minifloat::to_e4m3;
use crate::{BLOCK_TOKENS, CacheScales, Error, KvDtype, KvLayout, Result};

const _: () = assert!(BLOCK_TOKENS == LANES);

pub type CacheLine<F> = [<F as PanelFormat>::Number; LANES];

/// A number format that the cache can have.
pub trait CacheFormat: PanelFormat + Sized {
    /// The lines that [`LANES`] dimensions of a block's keys take, or of its values.
    const LINES: usize = LANES / Self::Input::NUMBERS;

    /// Both write [`LANES`] dimensions of one token to those lines.
    fn store_key(simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [CacheLine<Self>]);
    fn store_value(simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [CacheLine<Self>]);
}

impl CacheFormat for F16 {
    #[inline(always)]
    fn store_key(simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [Line]) {
        set_lane(lines, token, saturate_to_f16(simd, numbers));
    }

    #[inline(always)]
    fn store_value(simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [Line]) {
        lines[token] = saturate_to_f16(simd, numbers);
    }
}

/// A masked position has the weight 0, and 0 times infinity would be NaN.
#[inline(always)]
fn saturate(numbers: [f32; LANES], largest: f32) -> [f32; LANES] {
    map_inline(numbers, |number| number.clamp(-largest, largest))
}

#[inline(always)]
fn saturate_to_f16(simd: impl Simd, numbers: [f32; LANES]) -> Line {
    simd.narrow_f16(&saturate(numbers, half::f16::MAX.to_f32_const()))
}

impl CacheFormat for Fp8 {
    #[inline(always)]
    fn store_key(_simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [Fp8Line]) {
        set_lane(lines, token, map_inline(numbers, to_e4m3));
    }

    #[inline(always)]
    fn store_value(_simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [Fp8Line]) {
        lines[token] = map_inline(numbers, to_e4m3);
    }
}

impl CacheFormat for Bf16Pairs {
    #[inline(always)]
    fn store_key(simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [CacheLine<Self>]) {
        set_lane(lines, token, simd.narrow_bf16(&numbers).as_chunks().0.iter().copied());
    }

    /// The first token of a pair clears the second, which attention reads though it may be another request's NaN.
    #[inline(always)]
    fn store_value(simd: impl Simd, numbers: [f32; LANES], token: usize, lines: &mut [CacheLine<Self>]) {
        let line = simd.narrow_bf16(&saturate(numbers, half::bf16::MAX.to_f32_const()));
        for (pair, bits) in lines[token / 2].iter_mut().zip(line) {
            *pair = if token.is_multiple_of(2) { [bits, 0] } else { [pair[0], bits] };
        }
    }
}

/// Names a [`CacheFormat`].
#[derive(Clone, Copy)]
pub enum KvFormat {
    F16,
    Bf16,
    Fp8,
}

pub struct KvCache {
    pub format: KvFormat,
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
    pub fn new(layout: &KvLayout, num_pages: usize, is_bf16: bool) -> Result<Self> {
        ensure_layout_is_supported(layout)?;
        let tensors =
            (0..layout.num_tensors).map(|_| MappedSlice::new(num_pages * layout.row_numbers * layout.dtype.size()));
        let format = match layout.dtype {
            KvDtype::Half if is_bf16 => KvFormat::Bf16,
            KvDtype::Half => KvFormat::F16,
            KvDtype::Fp8 => KvFormat::Fp8,
        };
        Ok(Self { format, layout: layout.clone(), tensors: tensors.collect::<Result<_>>()? })
    }

    /// `F` must be the cache's format, here and in [`KvCache::share`].
    pub fn layer<F: CacheFormat>(&self, index: usize) -> LayerCache<F, &[CacheLine<F>]> {
        let place = self.layout.layers[index];
        let lines = cast_slice(&self.tensors[place.tensor]);
        LayerCache { place, row_numbers: self.layout.row_numbers, lines, format: PhantomData }
    }

    /// Lends a layer to the tasks that write it.
    pub fn share<F: CacheFormat>(&mut self, index: usize) -> LayerCache<F, SharedSlice<'_, CacheLine<F>>> {
        let place = self.layout.layers[index];
        let lines = SharedSlice::new(cast_slice_mut(&mut self.tensors[place.tensor]));
        LayerCache { place, row_numbers: self.layout.row_numbers, lines, format: PhantomData }
    }
}

/// One layer, and the tensor in which it lies.
pub struct LayerCache<F, Lines> {
    pub place: LayerPlace,
    row_numbers: usize,
    lines: Lines,
    format: PhantomData<F>,
}

impl<F: CacheFormat, Lines> LayerCache<F, Lines> {
    #[inline(always)]
    pub fn dim(&self) -> usize {
        self.place.shape.heads.dim
    }

    /// The values take as many.
    #[inline(always)]
    pub fn key_lines(&self) -> usize {
        self.dim() / F::Input::NUMBERS
    }

    #[inline(always)]
    fn line_range(&self, page: u32, head: usize) -> Range<usize> {
        let first_number = page as usize * self.row_numbers + self.place.offset;
        let start = first_number / (LANES * F::Input::NUMBERS) + head * 2 * self.key_lines();
        start..start + 2 * self.key_lines()
    }
}

impl<F: CacheFormat> LayerCache<F, &[CacheLine<F>]> {
    #[inline(always)]
    pub fn keys(&self, page: u32, head: usize) -> &[CacheLine<F>] {
        &self.lines[self.line_range(page, head)][..self.key_lines()]
    }

    /// A panel of [`CacheFormat::LINES`] for every [`LANES`] dimensions.
    #[inline(always)]
    pub fn values(&self, page: u32, head: usize) -> &[CacheLine<F>] {
        &self.lines[self.line_range(page, head)][self.key_lines()..]
    }
}

/// One token's place in a block.
#[derive(Clone, Copy)]
pub struct TokenPlace {
    pub page: u32,
    pub token: usize,
}

impl<F: CacheFormat> LayerCache<F, SharedSlice<'_, CacheLine<F>>> {
    /// Storing a key touches every line of its block's keys, and those have left the cache since the last step.
    #[inline(always)]
    pub fn prefetch_keys(&self, page: u32) {
        for head in 0..self.place.shape.heads.kv {
            let keys = self.line_range(page, head).take(self.key_lines());
            for line in keys.step_by(CACHE_LINE / size_of::<CacheLine<F>>()) {
                prefetch_line(self.lines.address_of(line));
            }
        }
    }

    /// A block's tokens must be stored in order.
    ///
    /// # Safety
    /// No other task may use this page.
    #[inline(always)]
    pub unsafe fn store(
        &self,
        simd: impl Simd,
        TokenPlace { page, token }: TokenPlace,
        head: usize,
        [key, value]: [&[f32]; 2],
        scales: CacheScales,
    ) {
        // SAFETY: these lines lie in the caller's page.
        let head_lines = unsafe { self.lines.part(self.line_range(page, head)) };
        let (keys, values) = head_lines.split_at_mut(self.key_lines());
        let (key_factor, value_factor) = (scales.key.recip(), scales.value.recip());
        for (lines, &numbers) in keys.chunks_exact_mut(F::LINES).zip(key.as_chunks().0) {
            F::store_key(simd, map_inline(numbers, |number| number * key_factor), token, lines);
        }
        for (lines, &numbers) in values.chunks_exact_mut(F::LINES).zip(value.as_chunks().0) {
            F::store_value(simd, map_inline(numbers, |number| number * value_factor), token, lines);
        }
    }
}
