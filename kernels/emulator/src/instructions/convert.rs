//! Conversions between types, between a value and its halves, and between address spaces.

use super::Decoded;
use super::float::canonical;
use super::operands::{Operands, elements};
use crate::ptx::{Operand, width_of};
use crate::registers::row_of;
use crate::warp::{Action, vectorised};

/// Where shared memory appears among generic addresses. Global addresses are generic as they are.
const SHARED_WINDOW: u64 = 1 << 32;

/// The type of a value that may lie in a wider register.
#[derive(Clone, Copy)]
pub struct Element {
    pub width: u32,
    signed: bool,
}

impl Element {
    pub fn named(name: &str) -> Option<Self> {
        width_of(name).filter(|&width| width >= 8).map(|width| Self { width, signed: name.starts_with('s') })
    }

    fn integer(name: &str) -> Option<Self> {
        Self::named(name).filter(|_| name.starts_with(['s', 'u']))
    }

    /// Takes the value from the low bits and extends it to 64.
    #[inline(always)]
    pub fn extend(self, bits: u64) -> u64 {
        let sign = u64::from(self.signed) << (self.width - 1);
        (bits & u64::MAX >> (64 - self.width) ^ sign).wrapping_sub(sign)
    }
}

/// To the nearest, and from a tie to the even one.
#[inline(always)]
pub fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() { 0x7fff } else { ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16 }
}

pub fn decode(opcode: &[&str], operands: &mut Operands) -> Decoded {
    Some(match *opcode {
        ["cvta", "global", "u64"] | ["cvta", "to", "global", "u64"] => operands.unary(|address: u64| address),
        ["cvta", "shared", "u64"] => operands.unary(|address: u64| address.wrapping_add(SHARED_WINDOW)),
        ["cvta", "to", "shared", "u64"] => operands.unary(|address: u64| address.wrapping_sub(SHARED_WINDOW)),
        ["mov", "b32"] => halves(operands, 16),
        ["mov", "b64"] => halves(operands, 32),
        ["cvt", "rn", "bf16", "f32"] => operands.unary(to_bf16),
        ["cvt", "rn", "bf16x2", "f32"] => {
            operands.binary(|high: f32, low: f32| u32::from(to_bf16(high)) << 16 | u32::from(to_bf16(low)))
        }
        ["cvt", "f32", "bf16"] => operands.unary(|bits: u16| u32::from(bits) << 16),
        ["cvt", "sat", "f32", "f32"] => operands.unary(|a: f32| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        ["cvt", "rn", "f32", "s32"] => operands.unary(|a: i32| a as f32),
        ["cvt", "rn", "f32", "u32"] => operands.unary(|a: u32| a as f32),
        ["cvt", "rn", "f32", "s64"] => operands.unary(|a: i64| a as f32),
        ["cvt", "rn", "f32", "u64"] => operands.unary(|a: u64| a as f32),
        ["cvt", rounding, to, "f32"] => {
            let round = match rounding {
                "rni" => f32::round_ties_even,
                "rzi" => f32::trunc,
                "rmi" => f32::floor,
                "rpi" => f32::ceil,
                _ => return None,
            };
            // Like PTX, `as` saturates and turns NaN into zero.
            match to {
                "f32" => operands.unary(move |a| canonical(round(a))),
                "s32" => operands.unary(move |a| round(a) as i32),
                "u32" => operands.unary(move |a| round(a) as u32),
                _ => return None,
            }
        }
        ["cvt", to, from] => resize(operands, Element::integer(to)?, Element::integer(from)?),
        _ => return None,
    })
}

fn resize(operands: &mut Operands, to: Element, from: Element) -> Result<Action, String> {
    let [out, source] = operands.exactly()?;
    let out = operands.scope.any_destination(out, to.width)?;
    let source = operands.scope.any_source(source, from.width)?;
    Ok(Action::Run(vectorised(
        #[inline(always)]
        move |warp, lanes| {
            let values = warp.registers.read_any(source);
            warp.registers.write_any(out, lanes, row_of(|lane| to.extend(from.extend(values[lane]))));
            Ok(())
        },
    )))
}

/// `mov whole, {low, high}` and its reverse.
fn halves(operands: &mut Operands, half_width: u32) -> Result<Action, String> {
    let [out, source] = operands.exactly()?;
    let scope = &mut *operands.scope;
    let half_mask = (1 << half_width) - 1;
    if let Operand::Vector(_) = source {
        let whole = scope.any_destination(out, 2 * half_width)?;
        let parts = elements(source, 2)?;
        let low = scope.any_source(&parts[0], half_width)?;
        let high = scope.any_source(&parts[1], half_width)?;
        return Ok(Action::Run(Box::new(move |warp, lanes| {
            let low = warp.registers.read_any(low);
            let high = warp.registers.read_any(high);
            warp.registers.write_any(whole, lanes, row_of(|lane| high[lane] << half_width | low[lane] & half_mask));
            Ok(())
        })));
    }
    let whole = scope.any_source(source, 2 * half_width)?;
    let mut parts = Vec::new();
    for (part, shift) in elements(out, 2)?.iter().zip([0, half_width]) {
        if !matches!(part, Operand::Name("_")) {
            parts.push((scope.any_destination(part, half_width)?, shift));
        }
    }
    Ok(Action::Run(Box::new(move |warp, lanes| {
        let whole = warp.registers.read_any(whole);
        for &(part, shift) in &parts {
            warp.registers.write_any(part, lanes, row_of(|lane| whole[lane] >> shift & half_mask));
        }
        Ok(())
    })))
}
