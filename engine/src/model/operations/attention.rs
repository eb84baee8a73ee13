//! Attention over the KV cache.

use std::sync::Arc;

use anyhow::Context;
use inflight_kernels::{Activation, AttentionParams, AttentionShape, Backend, Result, Rope};

use super::{ForwardContext, Operation};
use crate::model::linear::Linear;
use crate::model::loader::Loader;
use crate::model::rope::RopeSpec;
use crate::model::scratch::BufferId;
use crate::model::tensor_spec::{LinearSpec, NormSpec};

pub struct AttentionSpec {
    pub shape: AttentionShape,
    /// The earlier layer whose keys and values it reads, if it has none of its own. That has the same shape.
    pub shares_cache_of: Option<usize>,
    /// Its outputs are the queries, and then the keys and the values if it has them.
    pub qkv: LinearSpec,
    /// These three apply to each head, before it is rotated.
    pub query_norm: Option<NormSpec>,
    pub key_norm: Option<NormSpec>,
    pub value_norm: Option<NormSpec>,
    pub rope: Arc<RopeSpec>,
    /// Multiplies the scores.
    pub scale: f32,
    /// The tensor with a sink for each query head.
    pub sinks: Option<String>,
    /// The sigmoid of its outputs scales what attention gives, before `output`.
    pub output_gate: Option<LinearSpec>,
    pub output: LinearSpec,
}

pub struct Attention<B: Backend> {
    to_qkv: Linear<B>,
    qkv: BufferId,
    params: AttentionParams<B::Vector>,
    attended: BufferId,
    output_gate: Option<(Linear<B>, BufferId)>,
    to_output: Linear<B>,
}

impl AttentionSpec {
    /// Of every projection.
    pub fn set_bias(&mut self, has_bias: bool) {
        for projection in [&mut self.qkv, &mut self.output].into_iter().chain(&mut self.output_gate) {
            projection.has_bias = has_bias;
        }
    }

    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> anyhow::Result<Attention<B>> {
        let heads = self.shape.heads;
        if self.shares_cache_of.is_none() {
            loader.cache_owners.push(loader.layer);
        }
        let owner = self.shares_cache_of.unwrap_or(loader.layer);
        let rope = self.rope.for_context(loader.max_positions);
        let params = AttentionParams {
            cache_layer: loader.cache_owners.binary_search(&owner).ok().context("a shared cache has no owner")?,
            cache_scales: loader.cache_scales(owner)?,
            query_norm: loader.optional_norm(&self.query_norm)?,
            key_norm: loader.optional_norm(&self.key_norm)?,
            value_norm: loader.optional_norm(&self.value_norm)?,
            rope: Rope { frequencies: loader.backend.vector(&rope.frequencies)?, magnitude: rope.magnitude },
            scale: self.scale,
            sinks: self.sinks.as_ref().map(|tensor| loader.vector(tensor, heads.query)).transpose()?,
        };
        Ok(Attention {
            to_qkv: loader.linear(&self.qkv)?,
            qkv: loader.buffer(self.qkv.outputs()),
            params,
            attended: loader.buffer(heads.query_width()),
            output_gate: match &self.output_gate {
                Some(gate) => Some((loader.linear(gate)?, loader.buffer(heads.query_width()))),
                None => None,
            },
            to_output: loader.linear(&self.output)?,
        })
    }
}

impl<B: Backend> Operation<B> for Attention<B> {
    fn forward(&mut self, context: &mut ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        let ForwardContext { device, scratch, .. } = *context;
        let (qkv, attended) = (&mut *scratch.get(self.qkv), &mut *scratch.get(self.attended));
        context.linear(input, &self.to_qkv, qkv)?;
        device.rope_and_store(qkv, &self.params, context.kv_cache)?;
        device.attention(qkv, &self.params, context.kv_cache, attended)?;
        if let Some((to_gates, gates)) = &self.output_gate {
            let gates = &mut *scratch.get(*gates);
            context.linear(input, to_gates, gates)?;
            device.gate(gates, Activation::Sigmoid, attended)?;
        }
        context.linear(attended, &self.to_output, out)
    }
}
