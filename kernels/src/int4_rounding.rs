//! Rounds weights to 4 bits: each group of them gets a scale, and each weight the nearest of 16 levels.
//!
//! The plain way puts a group's largest weight on the lowest level. Here a few scales near that one are tried, and the
//! one with the least error is kept. Large weights' errors count for more, which costs a model less accuracy.

use crate::QuantizedFormat;

pub const INT4_GROUP: usize = QuantizedFormat::ROUNDED_INT4.group_size.unwrap();
/// Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
const ROUND: f32 = 12_582_912.0;

pub struct Int4Levels {
    /// By code, rising.
    pub levels: [i8; 16],
    /// What a group's largest weight may be scaled to.
    candidates: [f32; 5],
    /// For each `i8`, by its bits: the nearest level's code.
    nearest: [u8; 256],
}

/// The codes and the scale of one group.
pub struct RoundedGroup {
    pub codes: [u8; INT4_GROUP],
    pub scale: f32,
}

impl Int4Levels {
    /// Those of [`crate::Encoding::Int4`], times [`Self::EVEN_STEP`].
    pub const EVEN: Self = Self::new(
        [-128, -112, -96, -80, -64, -48, -32, -16, 0, 16, 32, 48, 64, 80, 96, 112],
        [-128.0, -112.0, -118.0, -123.0, -136.0],
    );
    const EVEN_STEP: f32 = 16.0;
    /// Closer together near zero, where most weights are. They were fitted by Lloyd's algorithm to groups drawn from
    /// Student's t with 10 degrees of freedom.
    pub const BELL_SHAPED: Self = Self::new(
        [-127, -108, -80, -61, -46, -33, -21, -11, 0, 11, 22, 33, 45, 60, 77, 101],
        [-127.0, -104.0, -112.0, -120.0, -136.0],
    );

    const fn new(levels: [i8; 16], candidates: [f32; 5]) -> Self {
        let mut nearest = [0; 256];
        let (mut value, mut code) = (i8::MIN as i32, 0);
        while value <= i8::MAX as i32 {
            if code < 15 && 2 * value > levels[code] as i32 + levels[code + 1] as i32 {
                code += 1;
            }
            nearest[value as u8 as usize] = code as u8;
            value += 1;
        }
        Self { levels, candidates, nearest }
    }

    /// A weight that is not finite makes the scale so too, and is thus not hidden.
    #[inline(always)]
    pub fn round(&self, values: &[f32; INT4_GROUP]) -> RoundedGroup {
        let largest = signed_largest(values);
        let mut best = RoundedGroup { codes: [self.nearest[0]; INT4_GROUP], scale: largest };
        if !largest.is_normal() {
            return best;
        }
        // Within ±1, so that no product below overflows or vanishes.
        let values = values.map(|value| value / largest);
        let typical = (dot(&values, &values) / INT4_GROUP as f32).sqrt();
        let importance = values.map(|value| typical + value.abs());
        let mut most_explained = 0.0;
        for factor in self.candidates {
            let mut codes = [0; INT4_GROUP];
            let (mut levels, mut weighted) = ([0.0; INT4_GROUP], [0.0; INT4_GROUP]);
            for index in 0..INT4_GROUP {
                let byte = ((values[index] * factor).clamp(-128.0, 127.0) + ROUND).to_bits() as u8;
                codes[index] = self.nearest[usize::from(byte)];
                levels[index] = self.levels[usize::from(codes[index] & 15)].into();
                weighted[index] = importance[index] * levels[index];
            }
            // By least squares. The more of the weights' squares it explains, the less is left as error.
            let product = dot(&weighted, &values);
            let scale = product / dot(&weighted, &levels);
            if scale * product > most_explained {
                most_explained = scale * product;
                best = RoundedGroup { codes, scale: scale * largest };
            }
        }
        best
    }
}

/// To [`QuantizedFormat::ROUNDED_INT4`]. Returns the row's scale.
pub fn round_row_to_int4(values: &[f32], codes: &mut [u8], group_scales: &mut [f32]) -> f32 {
    let groups = values.as_chunks().0.iter().zip(codes.as_chunks_mut::<{ INT4_GROUP / 2 }>().0);
    for ((values, codes), scale) in groups.zip(group_scales.iter_mut()) {
        let rounded = Int4Levels::EVEN.round(values);
        for (code, pair) in codes.iter_mut().zip(rounded.codes.as_chunks::<2>().0) {
            *code = pair[0] | pair[1] << 4;
        }
        *scale = rounded.scale * Int4Levels::EVEN_STEP;
    }
    factor_out_row_scale(group_scales)
}

/// Leaves the groups' scales within ±1, where 16 bits can hold them.
pub fn factor_out_row_scale(group_scales: &mut [f32]) -> f32 {
    let row_scale = signed_largest(group_scales).abs();
    for scale in group_scales {
        *scale /= row_scale.max(1e-30);
    }
    row_scale
}

/// Magnitudes have the order of their bits, with NaN above all.
#[inline(always)]
fn signed_largest(values: &[f32]) -> f32 {
    let bits = values.iter().fold(0, |largest, value| value.to_bits().rotate_left(1).max(largest));
    f32::from_bits(bits.rotate_right(1))
}

/// Sums in several lanes let the compiler use vectors.
#[inline(always)]
fn dot(a: &[f32; INT4_GROUP], b: &[f32; INT4_GROUP]) -> f32 {
    let mut sums = [0.0; 8];
    for index in 0..INT4_GROUP {
        sums[index % 8] += a[index] * b[index];
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::QuantizedMatrix;

    fn rounded(values: &[f32]) -> Vec<f32> {
        let (mut codes, mut group_scales) = (vec![0; values.len() / 2], vec![0.0; values.len() / INT4_GROUP]);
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
        let steps = Vec::from_iter((0..INT4_GROUP).map(|index| (index % 16) as f32 - 8.0));
        let mut values = Vec::new();
        for scale in [0.5, -0.125, 0.0] {
            values.extend(steps.iter().map(|step| step * scale));
        }
        assert!(rounded(&values).iter().zip(&values).all(|(rounded, value)| (rounded - value).abs() < 1e-6));
        values[40] = f32::NAN;
        assert!(rounded(&values).iter().all(|value| value.is_nan()));
    }

    #[test]
    fn the_error_is_less_than_that_of_the_plain_way() {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut bell_shaped = || (0..6).map(|_| generator.random_range(-1.0..1.0f32)).sum::<f32>();
        let values = Vec::from_iter((0..200 * INT4_GROUP).map(|_| bell_shaped()));
        let mut plain = Vec::new();
        for group in values.chunks(INT4_GROUP) {
            let step = signed_largest(group) / -8.0;
            plain.extend(group.iter().map(|value| (value / step).round().min(7.0) * step));
        }
        let error = |rounded: &[f32]| values.iter().zip(rounded).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        assert!(error(&rounded(&values)) < 0.95 * error(&plain));

        let mut on_uneven_levels = Vec::new();
        for group in values.as_chunks().0 {
            let RoundedGroup { codes, scale } = Int4Levels::BELL_SHAPED.round(group);
            on_uneven_levels
                .extend(codes.map(|code| scale * f32::from(Int4Levels::BELL_SHAPED.levels[usize::from(code)])));
        }
        assert!(error(&on_uneven_levels) < 0.9 * error(&plain));
    }
}
