//! Per-layer embeddings: each layer gets a small input of its own for the token, which the residual stream gates.

use std::f32::consts::FRAC_1_SQRT_2;

use inflight_kernels::{Activation, Backend, Norm, Result, Update};

use super::{ForwardContext, Operation};
use crate::model::config::EmbeddingScale;
use crate::model::linear::Linear;
use crate::model::loader::{Embedding, Loader};
use crate::model::scratch::BufferId;
use crate::model::tensor_spec::{LinearSpec, NormSpec};

/// `output(activation(gate(stream)) * (embedding + projection_norm(projection(main embedding))) / sqrt(2))`.
pub struct PerLayerInputSpec {
    pub embedding: LinearSpec,
    pub embedding_scale: EmbeddingScale,
    pub projection: LinearSpec,
    pub projection_norm: NormSpec,
    pub gate: LinearSpec,
    pub activation: Activation,
    pub output: LinearSpec,
}

pub struct PerLayerInput<B: Backend> {
    projection: Linear<B>,
    projected: BufferId,
    projection_norm: Norm<B::Vector>,
    to_gates: Linear<B>,
    gates: BufferId,
    activation: Activation,
    own_input: BufferId,
    to_output: Linear<B>,
    embedding: Embedding<B>,
    own_embedded: BufferId,
}

impl PerLayerInputSpec {
    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> anyhow::Result<PerLayerInput<B>> {
        let width = self.embedding.inputs;
        Ok(PerLayerInput {
            projection: loader.linear(&self.projection)?,
            projected: loader.buffer(width),
            projection_norm: loader.norm(&self.projection_norm)?,
            to_gates: loader.linear(&self.gate)?,
            gates: loader.buffer(width),
            activation: self.activation,
            own_input: loader.buffer(width),
            to_output: loader.linear(&self.output)?,
            embedding: loader.embedding(&self.embedding, self.embedding_scale)?,
            own_embedded: loader.f32_buffer(width),
        })
    }
}

impl<B: Backend> Operation<B> for PerLayerInput<B> {
    fn forward(&mut self, context: &mut ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        let ForwardContext { device, scratch, .. } = *context;
        let (own_embedded, projected) = (&mut *scratch.get(self.own_embedded), &mut *scratch.get(self.projected));
        let (own_input, gates) = (&mut *scratch.get(self.own_input), &mut *scratch.get(self.gates));
        device.embed(&self.embedding.table, self.embedding.scale, own_embedded)?;
        context.linear(context.embedded.expect("the decoder keeps it for this"), &self.projection, projected)?;
        device.normalise(&self.projection_norm, projected)?;
        let update = Update { values: &*projected, scale: 1.0, sum_scale: FRAC_1_SQRT_2 };
        device.add_norm(own_embedded, Some(update), None, own_input)?;

        context.linear(input, &self.to_gates, gates)?;
        device.gate(gates, self.activation, own_input)?;
        context.linear(own_input, &self.to_output, out)
    }
}
