//! A linear layer's weights on the GPU.

use super::device::{Address, Allocation, Device, NULL};
use super::launch::Argument::{self, Pointer};
use super::launch::CHUNK;
use super::quantized::QuantizedWeights;
use super::tensors::Vector;
use super::weights::{Conversion, WeightUploader};
use crate::{Error, HostMatrix, Result};

/// Experts lie one after the other, and `outputs` counts them all.
pub struct Matrix {
    pub weights: Weights,
    bias: Option<Vector>,
    pub inputs: usize,
    pub outputs: usize,
}

pub enum Weights {
    /// A row for each output.
    Bf16(Allocation),
    Quantized(Box<QuantizedWeights>),
}

impl Matrix {
    pub fn upload(
        device: &Device,
        uploader: &mut WeightUploader,
        parts: &[HostMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let (inputs, outputs) = (parts[0].columns, parts.iter().map(|part| part.rows().len()).sum());
        assert!(parts.iter().all(|part| part.columns == inputs));
        if !inputs.is_multiple_of(CHUNK) {
            return Err(Error::Unsupported(format!("a layer has {inputs} inputs; the GPU takes multiples of {CHUNK}")));
        }
        let parts: Vec<_> = parts.iter().map(|part| (part.bytes, Conversion::ToBf16(part.dtype))).collect();
        Self::new(device, Weights::Bf16(uploader.upload(device, &parts)?), [outputs, inputs], bias)
    }

    pub fn new(device: &Device, weights: Weights, [outputs, inputs]: [usize; 2], bias: Option<&[f32]>) -> Result<Self> {
        Ok(Self { weights, bias: bias.map(|bias| Vector::upload(device, bias)).transpose()?, inputs, outputs })
    }

    /// What the kernels for its format take in place of the weights.
    pub fn arguments(&self) -> Vec<Argument> {
        match &self.weights {
            Weights::Bf16(memory) => vec![Pointer(memory.address)],
            Weights::Quantized(weights) => weights.arguments(),
        }
    }

    pub fn bias(&self) -> Address {
        self.bias.as_ref().map_or(NULL, |bias| bias.of_len(self.outputs))
    }
}
