//! One query's softmax, over scores that come a chunk at a time.

use crate::cpu::formats::Input;
use crate::cpu::math::{exp, max, rough_exp};
use crate::cpu::simd::{LANES, Simd};

/// A weight is `e^((score - highest) * scale)`.
#[derive(Clone, Copy)]
pub struct RunningSoftmax {
    pub highest: f32,
    /// Of the weights so far. A position always adds to the same lane.
    totals: [f32; LANES],
}

impl RunningSoftmax {
    /// `highest` is finite, or a chunk that is all masked would give `-inf - -inf`.
    pub const EMPTY: Self = Self { highest: f32::MIN, totals: [0.0; LANES] };

    /// Writes a weight for each score. Returns the factor for all that was summed with the earlier weights.
    #[inline(always)]
    pub fn add<I: Input>(&mut self, simd: impl Simd, scores: &[f32], scale: f32, weights: &mut [I]) -> f32 {
        let highest = max(scores).max(self.highest);
        let factor = exp(simd, (self.highest - highest) * scale);
        let mut totals = self.totals;
        for total in &mut totals {
            *total *= factor;
        }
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
        *self = Self { highest, totals };
        factor
    }

    #[inline(always)]
    pub fn total(&self) -> f32 {
        self.totals.iter().sum()
    }
}
