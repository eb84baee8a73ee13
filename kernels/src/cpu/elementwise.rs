//! Activations, and the other operations on each element alone.

use super::buffer::Buffer;
use super::math::exp;
use super::rows::{RowOperation, for_each_row};
use super::simd::Simd;
use super::workers::Workers;
use crate::Activation;

/// 2 * sqrt(2 / pi). With it, GELU's `(1 + tanh(x)) / 2` is a sigmoid.
const GELU_SCALE: f32 = 1.595_769_2;

pub fn glu(workers: &Workers, gate_up: &Buffer, activation: Activation, out: &mut Buffer) {
    assert_eq!(gate_up.width, 2 * out.width);
    for_each_row(workers, gate_up.rows, out, Glu { gate_up, activation });
}

pub fn gate(workers: &Workers, gates: &Buffer, activation: Activation, values: &mut Buffer) {
    assert!(gates.width == values.width || gates.width == 1);
    for_each_row(workers, values.rows, values, Gate { gates, activation });
}

pub fn add(workers: &Workers, addend: &Buffer, sum: &mut Buffer) {
    assert_eq!(addend.width, sum.width);
    for_each_row(workers, sum.rows, sum, Add { addend });
}

pub fn softcap(workers: &Workers, cap: f32, logits: &mut Buffer) {
    for_each_row(workers, logits.rows, logits, Softcap { cap });
}

struct Glu<'a> {
    gate_up: &'a Buffer,
    activation: Activation,
}

impl RowOperation for Glu<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, row: usize, out: &mut [f32]) {
        let (gates, values) = self.gate_up.row(row).split_at(out.len());
        let items = values.iter().zip(gates).zip(out).map(|((&value, &gate), out)| (value, gate, out));
        activate(simd, self.activation, items);
    }
}

struct Gate<'a> {
    gates: &'a Buffer,
    activation: Activation,
}

impl RowOperation for Gate<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, row: usize, values: &mut [f32]) {
        match self.gates.row(row) {
            &[gate] => activate(simd, self.activation, values.iter_mut().map(|value| (*value, gate, value))),
            gates => activate(
                simd,
                self.activation,
                values.iter_mut().zip(gates).map(|(value, &gate)| (*value, gate, value)),
            ),
        }
    }
}

/// An item is a value, its gate, and where to write the value scaled by the gate.
/// Each activation has its own loop, so that the loops have no branch.
#[inline(always)]
fn activate<'a>(simd: impl Simd, activation: Activation, items: impl Iterator<Item = (f32, f32, &'a mut f32)>) {
    match activation {
        Activation::Sigmoid => {
            for (value, gate, out) in items {
                *out = times_sigmoid(simd, value, gate);
            }
        }
        Activation::Silu => {
            for (value, gate, out) in items {
                *out = times_sigmoid(simd, gate * value, gate);
            }
        }
        Activation::GeluTanh => {
            for (value, gate, out) in items {
                *out = times_sigmoid(simd, gate * value, GELU_SCALE * (gate + 0.044715 * gate * gate * gate));
            }
        }
        Activation::ClampedSilu { alpha, limit } => {
            for (value, gate, out) in items {
                let gate = gate.clamp(f32::NEG_INFINITY, limit);
                *out = times_sigmoid(simd, gate * (value.clamp(-limit, limit) + 1.0), alpha * gate);
            }
        }
    }
}

/// `factor * sigmoid(x)`.
#[inline(always)]
pub fn times_sigmoid(simd: impl Simd, factor: f32, x: f32) -> f32 {
    factor / (1.0 + exp(simd, -x))
}

struct Add<'a> {
    addend: &'a Buffer,
}

impl RowOperation for Add<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, _simd: S, row: usize, sums: &mut [f32]) {
        for (sum, addend) in sums.iter_mut().zip(self.addend.row(row)) {
            *sum += addend;
        }
    }
}

struct Softcap {
    cap: f32,
}

impl RowOperation for Softcap {
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, _row: usize, logits: &mut [f32]) {
        let cap = self.cap;
        for logit in logits {
            // tanh(x) = 2 * sigmoid(2 * x) - 1.
            let capped = times_sigmoid(simd, 2.0 * cap, *logit * (2.0 / cap)) - cap;
            *logit = if logit.is_finite() { capped } else { *logit };
        }
    }
}
