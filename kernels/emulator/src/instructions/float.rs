//! Single-precision arithmetic, and bf16's multiply-add. The approximate functions are computed to full precision.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::Decoded;
use super::convert::to_bf16;
use super::operands::Operands;

/// A GPU makes one NaN, which is positive. An x86 makes a negative one, and a kernel that orders by bits would notice.
#[inline(always)]
pub fn canonical(value: f32) -> f32 {
    if value.is_nan() { f32::from_bits(0x7fff_ffff) } else { value }
}

fn flush_subnormal(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

/// Each half by itself. A product of two bf16 is exact in f32, so this rounds twice only where f32 cannot hold the sum.
#[inline(always)]
fn fma_bf16x2(a: u32, b: u32, addend: u32) -> u32 {
    let half = |shift: u32| {
        let widen = |pair: u32| f32::from_bits(pair >> shift << 16);
        u32::from(to_bf16(widen(a).mul_add(widen(b), widen(addend)))) << shift
    };
    half(0) | half(16)
}

pub fn decode(opcode: &[&str], operands: &mut Operands) -> Decoded {
    if opcode == ["fma", "rn", "bf16x2"] {
        return Some(operands.ternary(fma_bf16x2));
    }
    let [form @ .., "f32"] = opcode else { return None };
    Some(match *form {
        ["add"] | ["add", "rn"] => operands.binary(|a: f32, b: f32| canonical(a + b)),
        ["sub"] | ["sub", "rn"] => operands.binary(|a: f32, b: f32| canonical(a - b)),
        ["mul"] | ["mul", "rn"] => operands.binary(|a: f32, b: f32| canonical(a * b)),
        ["fma", "rn"] => operands.ternary(|a: f32, b, c| canonical(a.mul_add(b, c))),
        ["div", "rn" | "full"] => operands.binary(|a: f32, b: f32| canonical(a / b)),
        // It multiplies by a reciprocal, which is zero for a divisor above 2^126.
        ["div", "approx"] => operands
            .binary(|a: f32, b: f32| canonical(if b.recip().is_subnormal() { a * 0f32.copysign(b) } else { a / b })),
        ["neg"] => operands.unary(|a: f32| -a),
        ["abs"] => operands.unary(f32::abs),
        ["copysign"] => operands.binary(|sign: f32, magnitude: f32| magnitude.copysign(sign)),
        // Equal numbers differ at most in the sign of zero, and there -0 is the lesser.
        ["min"] => {
            operands.binary(
                |a: f32, b: f32| if a == b { f32::from_bits(a.to_bits() | b.to_bits()) } else { canonical(a.min(b)) },
            )
        }
        ["max"] => {
            operands.binary(
                |a: f32, b: f32| if a == b { f32::from_bits(a.to_bits() & b.to_bits()) } else { canonical(a.max(b)) },
            )
        }
        ["setp", test] => {
            let accepted = outcomes(test)?;
            let [less, equal, greater, unordered] =
                [Some(Less), Some(Equal), Some(Greater), None].map(|outcome| accepted.contains(&outcome));
            operands.binary(move |a: f32, b: f32| {
                less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & (a.is_nan() | b.is_nan())
            })
        }
        [name @ ("rcp" | "sqrt"), "rn"] | [name, "approx"] => {
            let function = function(name)?;
            operands.unary(move |a| canonical(function(a)))
        }
        [name, "approx", "ftz"] => {
            let function = function(name)?;
            operands.unary(move |a| canonical(flush_subnormal(function(flush_subnormal(a)))))
        }
        _ => return None,
    })
}

fn function(name: &str) -> Option<fn(f32) -> f32> {
    Some(match name {
        "ex2" => f32::exp2,
        "lg2" => f32::log2,
        "sin" => f32::sin,
        "cos" => f32::cos,
        "rcp" => f32::recip,
        "sqrt" => f32::sqrt,
        "rsqrt" => |a| a.sqrt().recip(),
        _ => return None,
    })
}

/// The outcomes of a comparison that make a test true. None is the outcome with a NaN, which a final `u` accepts.
fn outcomes(test: &str) -> Option<Vec<Option<Ordering>>> {
    let ordered: &[Ordering] = match test.strip_suffix('u').unwrap_or(test) {
        "eq" => &[Equal],
        "ne" => &[Less, Greater],
        "lt" => &[Less],
        "le" => &[Less, Equal],
        "gt" => &[Greater],
        "ge" => &[Greater, Equal],
        _ if test == "num" => &[Less, Equal, Greater],
        _ if test == "nan" => return Some(vec![None]),
        _ => return None,
    };
    let mut accepted: Vec<_> = ordered.iter().copied().map(Some).collect();
    if test.ends_with('u') {
        accepted.push(None);
    }
    Some(accepted)
}
