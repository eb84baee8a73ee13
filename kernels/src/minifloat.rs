//! Floats of 8 and 4 bits, named by their exponent and mantissa bits.

/// E4M3 has no infinity.
pub const E4M3_MAX: f32 = 448.0;
const E4M3_MIN_NORMAL: f32 = 1.0 / 64.0;
const E4M3_SUBNORMAL_STEP: f32 = 1.0 / 512.0;
/// From f32's exponent bias to E4M3's.
const BIAS_DIFFERENCE: u32 = 127 - 7;
/// The mantissa bits that f32 has beyond E4M3's three.
const DROPPED_BITS: u32 = 20;

const E2M1_MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

pub fn is_e4m3_nan(code: u8) -> bool {
    code & 0x7f == 0x7f
}

pub fn from_e4m3(code: u8) -> f32 {
    let magnitude = match u32::from(code & 0x7f) {
        0x7f => f32::NAN,
        subnormal @ 0..8 => subnormal as f32 * E4M3_SUBNORMAL_STEP,
        normal => f32::from_bits((normal + (BIAS_DIFFERENCE << 3)) << DROPPED_BITS),
    };
    if code & 0x80 == 0 { magnitude } else { -magnitude }
}

/// The nearest code, and from a tie the even one. What is too large saturates, and so does NaN.
///
/// It has no branch that a loop over it could not turn into vector code.
#[inline(always)]
pub fn to_e4m3(value: f32) -> u8 {
    // Next to this number, an f32's last bit is worth one subnormal step.
    const SUBNORMAL_ROUNDER: f32 = E4M3_SUBNORMAL_STEP * (1 << 23) as f32;
    let magnitude = if value.abs() < E4M3_MAX { value.abs() } else { E4M3_MAX };
    let bits = magnitude.to_bits();
    let rounded = (bits + (1 << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS;
    let normal = rounded.wrapping_sub(BIAS_DIFFERENCE << 3);
    let subnormal = (magnitude + SUBNORMAL_ROUNDER).to_bits();
    let code = if magnitude < E4M3_MIN_NORMAL { subnormal } else { normal };
    code as u8 | (value.to_bits() >> 24) as u8 & 0x80
}

/// The low four bits of `code`.
pub const fn from_e2m1(code: u8) -> f32 {
    let magnitude = E2M1_MAGNITUDES[code as usize & 7];
    if code & 8 == 0 { magnitude } else { -magnitude }
}

/// A power of two.
pub fn from_e8m0(code: u8) -> f32 {
    match code {
        0 => f32::MIN_POSITIVE / 2.0,
        0xff => f32::NAN,
        _ => f32::from_bits(u32::from(code) << 23),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_definition(code: u8) -> f32 {
        let (exponent, mantissa) = (i32::from(code >> 3 & 15), f32::from(code & 7) / 8.0);
        let magnitude =
            if exponent == 0 { mantissa * 2f32.powi(-6) } else { (1.0 + mantissa) * 2f32.powi(exponent - 7) };
        if code < 128 { magnitude } else { -magnitude }
    }

    #[test]
    fn every_e4m3_code_means_what_its_fields_say_and_comes_back() {
        for code in (0..=255).filter(|&code| code != 0x7f && code != 0xff) {
            assert_eq!(from_e4m3(code), by_definition(code));
            assert_eq!(to_e4m3(by_definition(code)), code);
        }
        assert!(from_e4m3(0x7f).is_nan() && from_e4m3(0xff).is_nan());
    }

    #[test]
    fn between_two_e4m3_codes_the_nearer_wins_and_from_a_tie_the_even_one() {
        for lower in 0..0x7e {
            let middle = by_definition(lower).midpoint(by_definition(lower + 1));
            let rounded = [middle.next_down(), middle, middle.next_up()].map(to_e4m3);
            assert_eq!(rounded, [lower, lower.next_multiple_of(2), lower + 1]);
        }
        assert_eq!([500.0, f32::INFINITY, -1e9].map(to_e4m3), [0x7e, 0x7e, 0xfe]);
    }
}
