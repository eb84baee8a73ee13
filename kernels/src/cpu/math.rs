//! Element-wise arithmetic without branches or calls, so that loops over it become vector code.

use super::simd::{LANES, Simd};

/// Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
const ROUND: f32 = 12_582_912.0;

/// `e^x` to about 2e-7. Below -60 it is exactly 0, which keeps subnormal numbers out of later products.
#[inline(always)]
pub fn exp(simd: impl Simd, x: f32) -> f32 {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

    let bounded = if x > 88.0 { 88.0 } else { x };
    let shifted = simd.fma(bounded, std::f32::consts::LOG2_E, ROUND);
    let power = shifted - ROUND;
    let rest = simd.fma(power, -LN_2_LOW, simd.fma(power, -LN_2_HIGH, bounded));
    let mut series = 1.0 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = simd.fma(series, rest, coefficient);
    }
    let scaled = f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23));
    if x < -60.0 { 0.0 } else { scaled }
}

/// [`exp`] of an `x` up to 0, to about 1e-4. That is enough for a result that is then rounded to bf16.
#[inline(always)]
pub fn rough_exp(simd: impl Simd, x: f32) -> f32 {
    let shifted = simd.fma(x, std::f32::consts::LOG2_E, ROUND);
    let rest = simd.fma(x, std::f32::consts::LOG2_E, ROUND - shifted);
    // Fitted to 2^rest from -0.5 to 0.5.
    let mut series = 0.055_008_93;
    for coefficient in [0.242_210_96, 0.693_282_9, 1.0] {
        series = simd.fma(series, rest, coefficient);
    }
    let scaled = f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23));
    if x < -60.0 { 0.0 } else { scaled }
}

/// `x` times the normal distribution's integral up to `x`, to about 2e-7 of `x`. The tail of that integral is formula
/// 26.2.17 of Abramowitz and Stegun.
#[inline(always)]
pub fn gelu(simd: impl Simd, x: f32) -> f32 {
    const DENSITY_AT_ZERO: f32 = 0.398_942_3;

    let t = 1.0 / simd.fma(0.231_641_9, x.abs(), 1.0);
    let mut series = 1.330_274_4;
    for coefficient in [-1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53] {
        series = simd.fma(series, t, coefficient);
    }
    let tail = DENSITY_AT_ZERO * exp(simd, -0.5 * x * x) * series * t;
    x * if x > 0.0 { 1.0 - tail } else { tail }
}

/// Folds element `i` into lane `i % WIDTH`. `start` must be neutral for `fold`, since it also pads the last chunk.
///
/// The order is fixed, so a sum is the same to the bit when whole chunks of zeros come before or after the values.
#[inline(always)]
fn fold_lanes<const WIDTH: usize>(values: &[f32], start: f32, fold: impl Fn(f32, f32) -> f32) -> [f32; WIDTH] {
    let mut lanes = [start; WIDTH];
    let (chunks, tail) = values.as_chunks::<WIDTH>();
    for chunk in chunks {
        for lane in 0..WIDTH {
            lanes[lane] = fold(lanes[lane], chunk[lane]);
        }
    }
    // Indexing the lanes by the tail's length would keep them in memory throughout, and not in registers.
    if !tail.is_empty() {
        let mut chunk = [start; WIDTH];
        chunk[..tail.len()].copy_from_slice(tail);
        for lane in 0..WIDTH {
            lanes[lane] = fold(lanes[lane], chunk[lane]);
        }
    }
    lanes
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    fold_lanes::<LANES>(values, 0.0, |sum, value| sum + value).iter().sum()
}

/// The sum of the values that are at least `threshold`. It is for long rows, so it keeps several registers busy.
#[inline(always)]
pub fn sum_at_least(values: &[f32], threshold: f32) -> f32 {
    sum(&fold_lanes::<{ 4 * LANES }>(values, 0.0, |sum, value| sum + if value >= threshold { value } else { 0.0 }))
}

#[inline(always)]
pub fn sum_of_squares(values: &[f32]) -> f32 {
    fold_lanes::<LANES>(values, 0.0, |sum, value| sum + value * value).iter().sum()
}

/// The largest value; NaNs are passed over.
#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    let larger = |largest: f32, value: f32| if value > largest { value } else { largest };
    let mut lanes = fold_lanes::<LANES>(values, f32::NEG_INFINITY, larger);
    // By halves, which takes four steps and not sixteen.
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = larger(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// [`max`] for long rows, except that a NaN counts as infinity. So the result is finite only if no value is NaN.
#[inline(always)]
pub fn max_with_nan_as_infinity(values: &[f32]) -> f32 {
    max(&fold_lanes::<{ 4 * LANES }>(values, f32::NEG_INFINITY, |largest, value| {
        // A comparison with NaN is false. On x86 this line is a single instruction.
        let value = if value < f32::INFINITY { value } else { f32::INFINITY };
        if value > largest { value } else { largest }
    }))
}

/// The largest absolute value, or NaN if any value is NaN.
#[inline(always)]
pub fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())))
}

/// The nearest integer. `value` must be within ±127.
#[inline(always)]
pub fn round_to_byte(value: f32) -> i8 {
    (value + ROUND).to_bits() as i8
}

/// Replaces each `x` with `e^((x - highest) * scale)`.
#[inline(always)]
pub fn exponentiate(simd: impl Simd, values: &mut [f32], highest: f32, scale: f32) {
    for value in values {
        *value = exp(simd, (*value - highest) * scale);
    }
}

/// The nearest integer, which must fit.
#[inline(always)]
pub fn round_to_i16(value: f32) -> i16 {
    (value + ROUND).to_bits() as i16
}

#[cfg(test)]
mod tests {
    use super::super::portable::Portable;
    use super::*;

    #[test]
    fn exp_is_within_a_few_units_in_the_last_place() {
        for step in -6000..8700 {
            let x = step as f32 / 100.0;
            let error = f64::from(exp(Portable, x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 4e-7, "exp({x}) is off by {error}");
        }
    }

    #[test]
    fn rough_exp_is_well_within_the_precision_of_bf16() {
        for step in -6000..=0 {
            let x = step as f32 / 100.0;
            let error = f64::from(rough_exp(Portable, x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 1.5e-4, "rough_exp({x}) is off by {error}");
        }
        assert_eq!(rough_exp(Portable, f32::NEG_INFINITY), 0.0);
    }

    /// The NaN that x86 makes from `0 * inf` has its sign bit set.
    #[test]
    fn a_nan_of_either_sign_counts_as_infinity_wherever_it_is() {
        let finite: Vec<f32> = (0..150).map(|index| index as f32).collect();
        assert_eq!(max_with_nan_as_infinity(&finite), 149.0);
        for index in 0..finite.len() {
            for nan in [f32::NAN, -f32::NAN] {
                let mut values = finite.clone();
                values[index] = nan;
                assert_eq!(max_with_nan_as_infinity(&values), f32::INFINITY);
            }
        }
    }

    #[test]
    fn a_masked_score_weighs_exactly_nothing() {
        assert_eq!(exp(Portable, f32::NEG_INFINITY), 0.0);
    }
}
