//! Linear layers whose weights came quantized. They stay so, and are widened in registers.
//!
//! `integer` multiplies integer and FP4 codes by inputs that `activations` rounds to 16 bits. `fp8` takes them in `f32`.

mod activations;
mod fp8;
mod integer;
mod weights;

use std::marker::PhantomData;

pub use self::activations::Int16Activations;
use self::fp8::Fp8Operands;
use self::integer::{Codes, Fp4Codes, Int4Codes, Int8Codes, IntegerOperands};
pub use self::weights::QuantizedWeights;
use super::buffer::Buffer;
use super::linear::{LinearLayer, Rows, linear};
use super::workers::Workers;
use crate::Encoding;

/// One pass of a layer.
pub struct QuantizedLinear<'a> {
    pub workers: &'a Workers,
    pub input: &'a Buffer,
    pub rows: Rows<'a>,
    pub weights: &'a QuantizedWeights,
    pub layer: LinearLayer<'a>,
}

impl QuantizedLinear<'_> {
    /// `activations` is scratch space.
    pub fn run(self, activations: &mut Int16Activations, out: &mut Buffer) {
        let Self { workers, input, rows, weights, layer } = self;
        match weights.format.encoding {
            Encoding::Fp8 => linear(workers, Fp8Operands { input, weights }, rows, layer, out),
            Encoding::Int4 => self.run_in_integers::<Int4Codes>(activations, out),
            Encoding::Int8 => self.run_in_integers::<Int8Codes>(activations, out),
            Encoding::Mxfp4 | Encoding::Nvfp4 => self.run_in_integers::<Fp4Codes>(activations, out),
        }
    }

    fn run_in_integers<C: Codes>(self, activations: &mut Int16Activations, out: &mut Buffer) {
        let Self { workers, input, rows, weights, layer } = self;
        let rows = activations.quantize::<C>(workers, input, rows, weights);
        linear(workers, IntegerOperands { input: activations, weights, codes: PhantomData::<C> }, rows, layer, out);
    }
}
