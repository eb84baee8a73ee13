//! The softmax over one chunk of keys, and how the results of chunks are merged.

use std::ops::Range;

use crate::cpu::formats::Input;
use crate::cpu::math::{exp, rough_exp};
use crate::cpu::simd::{LANES, Simd};

/// One query's, over some of its keys. A weight is `e^((score - highest) * scale)`.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub highest: f32,
    /// Of the weights. A position always adds to the same lane.
    totals: [f32; LANES],
}

impl Softmax {
    /// `highest` is finite, or scores that are all masked would give `-inf - -inf`.
    pub const EMPTY: Self = Self { highest: f32::MIN, totals: [0.0; LANES] };

    /// Writes a weight for each score.
    #[inline(always)]
    pub fn of<I: Input>(simd: impl Simd, scores: &[f32], highest: f32, scale: f32, weights: &mut [I]) -> Self {
        let highest = highest.max(Self::EMPTY.highest);
        let mut totals = [0.0; LANES];
        for (scores, weights) in scores.as_chunks::<LANES>().0.iter().zip(weights.chunks_exact_mut(LANES / I::NUMBERS))
        {
            let mut lanes = [0.0; LANES];
            for lane in 0..LANES {
                let exponent = (scores[lane] - highest) * scale;
                lanes[lane] = if I::IS_BF16 { rough_exp(simd, exponent) } else { exp(simd, exponent) };
                totals[lane] += lanes[lane];
            }
            I::narrow(simd, &lanes, weights);
        }
        Self { highest, totals }
    }

    #[inline(always)]
    pub fn total(&self) -> f32 {
        self.totals.iter().sum()
    }
}

/// What some queries make of some of their keys, before the division by the weights' total.
#[derive(Clone, Default)]
pub struct PartialResults {
    pub softmaxes: Vec<Softmax>,
    /// A row for each query: the values, times their weights.
    pub value_sums: Vec<[f32; LANES]>,
}

impl PartialResults {
    /// To those of no keys, which change nothing in a merge.
    #[inline(always)]
    pub fn reset(&mut self, num_queries: usize, dim: usize) {
        self.softmaxes.clear();
        self.softmaxes.resize(num_queries, Softmax::EMPTY);
        self.value_sums.clear();
        self.value_sums.resize(num_queries * dim / LANES, [0.0; LANES]);
    }

    /// Adds `later`, whose first query is number `queries.start` here.
    #[inline(always)]
    pub fn merge(&mut self, simd: impl Simd, queries: Range<usize>, later: &Self, dim: usize, scale: f32) {
        let num_panels = dim / LANES;
        for (index, query) in queries.enumerate() {
            let (own, other) = (&mut self.softmaxes[query], &later.softmaxes[index]);
            let highest = own.highest.max(other.highest);
            let factors = [exp(simd, (own.highest - highest) * scale), exp(simd, (other.highest - highest) * scale)];
            *own = Softmax { highest, totals: weighted_sum(simd, [&own.totals, &other.totals], factors) };
            let sums = &mut self.value_sums[query * num_panels..][..num_panels];
            for (own, other) in sums.iter_mut().zip(&later.value_sums[index * num_panels..]) {
                *own = weighted_sum(simd, [own, other], factors);
            }
        }
    }
}

#[inline(always)]
fn weighted_sum(simd: impl Simd, terms: [&[f32; LANES]; 2], factors: [f32; 2]) -> [f32; LANES] {
    let first = simd.multiply_add(simd.load(terms[0]), simd.splat(factors[0]), simd.splat(0.0));
    simd.store(simd.multiply_add(simd.load(terms[1]), simd.splat(factors[1]), first))
}
