//! Moves weights from the checkpoint to the device, and hands out buffers and places in the caches.

use anyhow::Result;
use inflight_kernels::{Backend, CacheScales, Encoding, KvDtype, Norm, Precision};

use super::checkpoint::{Matrices, Projection, Weights};
use super::config::EmbeddingScale;
use super::linear::{Linear, LoraSlots};
use super::scratch::{BufferId, BufferShape, ScratchPlan};
use super::tensor_spec::{ExpertMatricesSpec, LinearSpec, NormSpec};
use super::unsupported::unsupported;
use super::{DecoderLimits, LoraLimits};

/// Matrices must be loaded in the order in which a step uses them: the CPU prefetches the one that was loaded next.
pub struct Loader<'a, B: Backend> {
    pub backend: &'a B,
    pub weights: &'a Weights,
    pub max_rows: usize,
    pub max_positions: usize,
    kv_dtype: KvDtype,
    lora_limits: Option<LoraLimits>,
    pub lora_slots: LoraSlots<B>,
    pub scratch: ScratchPlan,
    /// The layer that is loading.
    pub layer: usize,
    /// For each layer of the KV cache so far, the model's layer that writes it.
    pub cache_owners: Vec<usize>,
    /// The recurrent layers so far.
    pub num_states: usize,
}

pub struct Embedding<B: Backend> {
    pub table: B::Matrix,
    pub scale: f32,
}

impl<'a, B: Backend> Loader<'a, B> {
    pub fn new(backend: &'a B, weights: &'a Weights, limits: DecoderLimits, kv_dtype: KvDtype) -> Self {
        Self {
            backend,
            weights,
            max_rows: limits.max_rows,
            max_positions: limits.max_positions,
            kv_dtype,
            lora_limits: limits.lora,
            lora_slots: LoraSlots::new(),
            scratch: ScratchPlan::default(),
            layer: 0,
            cache_owners: Vec::new(),
            num_states: 0,
        }
    }

    pub fn linear(&mut self, spec: &LinearSpec) -> Result<Linear<B>> {
        self.linear_of(spec, self.weights.rounding)
    }

    /// For routers and gates, which are small, and whose errors count for much. A CPU in int8 rounds them all the same.
    pub fn unrounded_linear(&mut self, spec: &LinearSpec) -> Result<Linear<B>> {
        self.linear_of(spec, None)
    }

    fn linear_of(&mut self, spec: &LinearSpec, rounding: Option<Encoding>) -> Result<Linear<B>> {
        let parts = self.weights.parts(spec)?;
        let mut lora = None;
        if let Some(limits) = self.lora_limits {
            let shape = limits.shape_for(spec);
            let shrunk = self.f32_buffer(shape.shrunk_width());
            lora = Some((self.lora_slots.add_layer(spec, shape), shrunk));
        }
        Ok(Linear { matrix: parts.round_and_move_to(self.backend, 1, rounding)?, lora })
    }

    pub fn lm_head(&self, spec: &LinearSpec) -> Result<B::Matrix> {
        self.weights.parts(spec)?.move_to(self.backend, 1)
    }

    pub fn expert_matrices(&self, spec: &ExpertMatricesSpec, projection: Projection) -> Result<B::Matrix> {
        let parts = self.weights.expert_parts(spec, projection)?;
        parts.round_and_move_to(self.backend, spec.num_experts, self.weights.rounding)
    }

    pub fn embedding(&self, spec: &LinearSpec, scale: EmbeddingScale) -> Result<Embedding<B>> {
        let parts = self.weights.parts(spec)?;
        let Matrices::Float(matrices) = &parts.matrices else {
            return Err(unsupported(format!("the embedding {} is quantized", spec.parts[0].module)));
        };
        let scale = match scale {
            EmbeddingScale::Exact(scale) => scale,
            EmbeddingScale::Rounded(scale) => matrices[0].dtype.round(scale),
        };
        Ok(Embedding { table: parts.move_to(self.backend, 1)?, scale })
    }

    /// Of the attention in `layer`. A 16-bit cache needs none.
    pub fn cache_scales(&self, layer: usize) -> Result<CacheScales> {
        match self.kv_dtype {
            KvDtype::Half => Ok(CacheScales::ONE),
            KvDtype::Fp8 => self.weights.cache_scales(&format!("model.layers.{layer}.self_attn")),
        }
    }

    pub fn vector(&self, tensor: &str, len: usize) -> Result<B::Vector> {
        Ok(self.backend.vector(&self.weights.values(tensor, &[len])?)?)
    }

    pub fn norm(&self, spec: &NormSpec) -> Result<Norm<B::Vector>> {
        let stored = match &spec.tensor {
            Some(tensor) => self.weights.values(tensor, &[spec.width])?,
            None => vec![1.0; spec.width],
        };
        let weight: Vec<f32> = stored.iter().map(|stored| (stored + spec.offset) * spec.scale).collect();
        Ok(Norm { weight: self.backend.vector(&weight)?, epsilon: spec.epsilon })
    }

    pub fn optional_norm(&self, spec: &Option<NormSpec>) -> Result<Option<Norm<B::Vector>>> {
        spec.as_ref().map(|spec| self.norm(spec)).transpose()
    }

    /// It may be kept in 16 bits.
    pub fn buffer(&mut self, width: usize) -> BufferId {
        self.scratch.take(BufferShape::Tokens { width, precision: Precision::Half })
    }

    pub fn f32_buffer(&mut self, width: usize) -> BufferId {
        self.scratch.take(BufferShape::Tokens { width, precision: Precision::Single })
    }
}
