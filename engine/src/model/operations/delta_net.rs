//! Gated DeltaNet, which keeps a state of fixed size for each sequence in place of keys and values.

use inflight_kernels::{Activation, Backend, DeltaNetParams, DeltaNetShape, Norm, Result};

use super::{ForwardContext, Operation};
use crate::model::linear::Linear;
use crate::model::loader::Loader;
use crate::model::scratch::BufferId;
use crate::model::tensor_spec::{LinearSpec, NormSpec};

pub struct DeltaNetSpec {
    pub shape: DeltaNetShape,
    pub qkv: LinearSpec,
    /// The tensor of the convolution, with each column's taps in a row.
    pub convolution: String,
    /// Its outputs are `b` for each value head, and then `a`.
    pub gates: LinearSpec,
    /// These two tensors have a number for each value head.
    pub log_decay_rates: String,
    pub decay_biases: String,
    /// Each head's result is normalised, and then scaled by the SiLU of these outputs.
    pub head_norm: NormSpec,
    pub output_gate: LinearSpec,
    pub output: LinearSpec,
}

pub struct DeltaNet<B: Backend> {
    /// Into [`ForwardContext::states`].
    state_index: usize,
    params: DeltaNetParams<B::Vector>,
    to_qkv: Linear<B>,
    qkv: BufferId,
    convolved: BufferId,
    to_gates: Linear<B>,
    gates: BufferId,
    recalled: BufferId,
    head_norm: Norm<B::Vector>,
    to_output_gates: Linear<B>,
    output_gates: BufferId,
    to_output: Linear<B>,
}

impl DeltaNetSpec {
    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> anyhow::Result<DeltaNet<B>> {
        let shape = self.shape;
        loader.num_states += 1;
        Ok(DeltaNet {
            state_index: loader.num_states - 1,
            params: self.load_params(loader)?,
            to_qkv: loader.linear(&self.qkv)?,
            qkv: loader.buffer(shape.qkv_width()),
            convolved: loader.f32_buffer(shape.qkv_width()),
            to_gates: loader.unrounded_linear(&self.gates)?,
            gates: loader.f32_buffer(2 * shape.value_heads),
            recalled: loader.buffer(shape.value_width()),
            head_norm: loader.norm(&self.head_norm)?,
            to_output_gates: loader.linear(&self.output_gate)?,
            output_gates: loader.buffer(shape.value_width()),
            to_output: loader.linear(&self.output)?,
        })
    }

    fn load_params<B: Backend>(&self, loader: &Loader<B>) -> anyhow::Result<DeltaNetParams<B::Vector>> {
        let DeltaNetShape { taps, value_heads, .. } = self.shape;
        let by_column = loader.weights.values(&self.convolution, &[self.shape.qkv_width(), 1, taps])?;
        let by_tap: Vec<f32> = (0..taps).flat_map(|tap| by_column[tap..].iter().step_by(taps)).copied().collect();
        let rates: Vec<f32> =
            loader.weights.values(&self.log_decay_rates, &[value_heads])?.into_iter().map(f32::exp).collect();
        Ok(DeltaNetParams {
            convolution: loader.backend.vector(&by_tap)?,
            decay_rates: loader.backend.vector(&rates)?,
            decay_biases: loader.vector(&self.decay_biases, value_heads)?,
        })
    }
}

impl<B: Backend> Operation<B> for DeltaNet<B> {
    fn forward(&mut self, context: &mut ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        let ForwardContext { device, scratch, .. } = *context;
        let (qkv, convolved) = (&mut *scratch.get(self.qkv), &mut *scratch.get(self.convolved));
        let (gates, recalled) = (&mut *scratch.get(self.gates), &mut *scratch.get(self.recalled));
        let output_gates = &mut *scratch.get(self.output_gates);
        context.linear(input, &self.to_qkv, qkv)?;
        device.convolve(qkv, &self.params, &mut context.states[self.state_index], convolved)?;
        context.linear(input, &self.to_gates, gates)?;
        device.delta_rule(convolved, gates, &self.params, &mut context.states[self.state_index], recalled)?;

        device.normalise(&self.head_norm, recalled)?;
        context.linear(input, &self.to_output_gates, output_gates)?;
        device.gate(output_gates, Activation::Silu, recalled)?;
        context.linear(recalled, &self.to_output, out)
    }
}
