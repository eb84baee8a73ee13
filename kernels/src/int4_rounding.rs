//! Rounds 16-bit weights to [`QuantizedFormat::ROUNDED_INT4`].
//!
//! The plain way gives a group's largest weight the code -8. Here several steps near that one are tried, and the one
//! with the least squared error is kept.

use crate::{Encoding, QuantizedFormat};

const GROUP: usize = QuantizedFormat::ROUNDED_INT4.group_size.unwrap();
const ZERO: f32 = Encoding::Int4.default_zero() as f32;
/// Where a group's largest weight may fall, in steps from zero. Beyond 8 it is clipped.
const CANDIDATES: [f32; 8] = [8.0, 7.0, 7.3, 7.6, 7.8, 8.2, 8.5, 8.9];
/// Adding 1.5 * 2^23 rounds to an integer, with no call.
const ROUND: f32 = 12_582_912.0;

/// Returns the row's scale. A weight that is not finite makes it so too, and is thus not hidden.
pub fn round_row_to_int4(values: &[f32], codes: &mut [u8], group_scales: &mut [f32]) -> f32 {
    let groups = values.as_chunks::<GROUP>().0.iter().zip(codes.as_chunks_mut::<{ GROUP / 2 }>().0);
    for ((values, codes), scale) in groups.zip(group_scales.iter_mut()) {
        let best = best_rounding(values);
        for (code, pair) in codes.iter_mut().zip(best.integers.as_chunks::<2>().0) {
            *code = (pair[0] + ZERO) as u8 | ((pair[1] + ZERO) as u8) << 4;
        }
        *scale = best.scale;
    }
    let row_scale = largest(group_scales).abs();
    for scale in group_scales {
        *scale /= row_scale.max(1e-30);
    }
    row_scale
}

/// By magnitude, with its sign. Magnitudes have the order of their bits, with NaN above all.
fn largest(values: &[f32]) -> f32 {
    let bits = values.iter().map(|value| value.to_bits().rotate_left(1)).max().unwrap_or(0);
    f32::from_bits(bits.rotate_right(1))
}

struct Rounding {
    integers: [f32; GROUP],
    scale: f32,
    /// The sum of the weights' squares, less that of the errors' squares.
    explained: f32,
}

fn best_rounding(values: &[f32; GROUP]) -> Rounding {
    let largest = largest(values);
    if !largest.is_normal() {
        return Rounding { integers: [0.0; GROUP], scale: largest, explained: 0.0 };
    }
    let mut best = round(values, -CANDIDATES[0] / largest);
    for steps in &CANDIDATES[1..] {
        let candidate = round(values, -steps / largest);
        if candidate.explained > best.explained {
            best = candidate;
        }
    }
    best
}

/// The scale is then fitted to the integers by least squares.
fn round(values: &[f32; GROUP], factor: f32) -> Rounding {
    // Sums in several lanes let the compiler use vectors.
    const LANES: usize = 8;
    let mut integers = [0.0; GROUP];
    let (mut products, mut squares) = ([0.0; LANES], [0.0; LANES]);
    for (values, integers) in values.as_chunks::<LANES>().0.iter().zip(integers.as_chunks_mut::<LANES>().0) {
        for lane in 0..LANES {
            integers[lane] = ((values[lane] * factor).clamp(-ZERO, ZERO - 1.0) + ROUND) - ROUND;
            products[lane] += values[lane] * integers[lane];
            squares[lane] += integers[lane] * integers[lane];
        }
    }
    let product: f32 = products.iter().sum();
    let scale = product / squares.iter().sum::<f32>();
    Rounding { integers, scale, explained: scale * product }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::QuantizedMatrix;

    fn rounded(values: &[f32]) -> Vec<f32> {
        let (mut codes, mut group_scales) = (vec![0; values.len() / 2], vec![0.0; values.len() / GROUP]);
        let row_scale = round_row_to_int4(values, &mut codes, &mut group_scales);
        let matrix = QuantizedMatrix {
            format: QuantizedFormat::ROUNDED_INT4,
            columns: values.len(),
            codes: codes.into(),
            row_scales: vec![row_scale],
            group_scales,
            zeros: Vec::new(),
            input_order: None,
        };
        matrix.values()
    }

    #[test]
    fn weights_that_fit_four_bits_are_kept_and_a_nan_is_not_hidden() {
        let steps = Vec::from_iter((0..GROUP).map(|index| (index % 16) as f32 - 8.0));
        let mut values = Vec::new();
        for scale in [0.5, -0.125, 0.0] {
            values.extend(steps.iter().map(|step| step * scale));
        }
        assert_eq!(rounded(&values), values);
        values[40] = f32::NAN;
        assert!(rounded(&values).iter().all(|value| value.is_nan()));
    }

    #[test]
    fn the_error_is_less_than_that_of_the_plain_way() {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut bell_shaped = || (0..6).map(|_| generator.random_range(-1.0..1.0f32)).sum::<f32>();
        let values = Vec::from_iter((0..200 * GROUP).map(|_| bell_shaped()));
        let mut plain = Vec::new();
        for group in values.chunks(GROUP) {
            let step = largest(group) / -8.0;
            plain.extend(group.iter().map(|value| (value / step).round().min(7.0) * step));
        }
        let error = |rounded: &[f32]| values.iter().zip(rounded).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        assert!(error(&rounded(&values)) < 0.93 * error(&plain));
    }
}
