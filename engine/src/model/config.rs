//! A model as a list of layer descriptions, which say nothing of its family or of how its weights are stored.

use std::sync::Arc;

use anyhow::{Result, ensure};
use inflight_kernels::{AttentionShape, Cpu, DeltaNetShape, Encoding, KernelSet, KvDtype, KvLayout};
use serde_json::{Map, Value};

use super::checkpoint::Quantization;
use super::operations::{AttentionSpec, ExpertsSpec, OperationSpec};
use super::tensor_spec::{LinearSpec, NormSpec};
use super::unsupported::unsupported;
use super::{families, overrides};

pub struct ModelConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub max_positions: usize,
    pub embedding: LinearSpec,
    pub embedding_scale: EmbeddingScale,
    pub layers: Vec<LayerSpec>,
    pub final_norm: NormSpec,
    /// `None` when it is tied to the embedding.
    pub lm_head: Option<LinearSpec>,
    /// When it is tied, the name under which a checkpoint may have it nonetheless.
    pub tied_lm_head: Option<LinearSpec>,
    pub logit_softcap: Option<f32>,
    /// False if it is served for embeddings.
    pub has_logits: bool,
    /// Pieces of the names that published checkpoints have, each with the piece that the descriptions have in its place.
    pub renames: &'static [(&'static str, &'static str)],
    pub quantization: Option<Arc<Quantization>>,
    /// Not the model's own, but chosen by a flag.
    pub kv_dtype: KvDtype,
}

#[derive(Clone, Copy)]
pub enum EmbeddingScale {
    Exact(f32),
    /// To the type in which the embedding is stored.
    Rounded(f32),
}

pub struct LayerSpec {
    /// Attention, or a recurrent layer in its place.
    pub mixer: SublayerSpec,
    pub feed_forward: SublayerSpec,
    pub per_layer_input: Option<SublayerSpec>,
    /// A tensor of one number, by which the layer ends in multiplying the residual stream.
    pub output_scale: Option<String>,
}

/// `residual += scale * output_norm(operation(input_norm(residual)))`.
pub struct SublayerSpec {
    pub input_norm: Option<NormSpec>,
    pub operation: OperationSpec,
    pub output_norm: Option<NormSpec>,
    pub scale: f32,
}

impl SublayerSpec {
    pub fn new(input_norm: NormSpec, operation: OperationSpec) -> Self {
        Self { input_norm: Some(input_norm), operation, output_norm: None, scale: 1.0 }
    }
}

impl LayerSpec {
    pub fn sublayers(&self) -> impl Iterator<Item = &SublayerSpec> {
        [&self.mixer, &self.feed_forward].into_iter().chain(&self.per_layer_input)
    }
}

impl ModelConfig {
    /// Reads `config.json`, with the keys of `--hf-overrides`. Whatever would change the model's arithmetic and is not
    /// implemented is refused by name.
    pub fn from_json(saved: Map<String, Value>, overrides: &Map<String, Value>) -> Result<Self> {
        let family = families::find(&overrides::apply(saved.clone(), overrides))?;
        let mut json = if family.may_have_text_config {
            overrides::apply(overrides::lift_text_config(saved), &overrides::lift_text_config(overrides.clone()))
        } else {
            overrides::apply(saved, overrides)
        };
        family.fill_in_defaults(&mut json);
        let quantization = Quantization::from_json(&json)?.map(Arc::new);
        let config = Self { quantization, ..(family.describe)(&json)? };
        ensure!(config.attention_layers().next().is_some(), "none of its layers is attention");
        Ok(config)
    }

    pub fn without_logits(self) -> Self {
        Self { has_logits: false, lm_head: None, logit_softcap: None, ..self }
    }

    pub fn operations(&self) -> impl Iterator<Item = &OperationSpec> {
        self.layers.iter().flat_map(LayerSpec::sublayers).map(|sublayer| &sublayer.operation)
    }

    pub fn attention_layers(&self) -> impl Iterator<Item = &AttentionSpec> {
        self.operations().filter_map(OperationSpec::attention)
    }

    /// Of the attention layers that have keys and values of their own, in order.
    pub fn kv_layout(&self) -> KvLayout {
        let owners = self.attention_layers().filter(|attention| attention.shares_cache_of.is_none());
        KvLayout::new(&owners.map(|attention| attention.shape).collect::<Vec<AttentionShape>>())
            .with_dtype(self.kv_dtype)
    }

    /// Of each recurrent layer, in order.
    pub fn state_shapes(&self) -> impl Iterator<Item = DeltaNetShape> {
        self.operations().filter_map(OperationSpec::state_shape)
    }

    /// One sequence's state in every recurrent layer.
    pub fn state_bytes(&self) -> usize {
        self.state_shapes().map(|shape| (shape.matrix_numbers() + shape.history_numbers()) * size_of::<f32>()).sum()
    }

    /// What a GPU needs for this model, if its weights get this `rounding` at load.
    pub fn kernel_sets(&self, rounding: Option<Encoding>) -> Vec<KernelSet> {
        let stored = self.quantization.iter().flat_map(|quantization| quantization.format.encodings());
        let encodings = Vec::from_iter(stored.chain(rounding));
        let mut wanted = vec![KernelSet::Common];
        for sublayer in self.layers.iter().flat_map(LayerSpec::sublayers) {
            if sublayer.output_norm.is_some() || self.logit_softcap.is_some() {
                wanted.push(KernelSet::Extras);
            }
            wanted.extend(sublayer.operation.kernel_sets());
        }
        wanted.extend(encodings.iter().copied().map(KernelSet::Quantized));
        if self.operations().any(|operation| operation.experts().is_some()) {
            wanted.extend(encodings.iter().copied().map(KernelSet::QuantizedExperts));
        }
        let mut distinct = Vec::new();
        for set in wanted {
            if !distinct.contains(&set) {
                distinct.push(set);
            }
        }
        distinct
    }

    pub fn ensure_cpu_has_kernels(&self) -> Result<()> {
        Cpu::ensure_is_supported(&self.kv_layout(), self.state_shapes()).map_err(unsupported)
    }

    /// The `quant_method` of a quantized checkpoint.
    pub fn stored_method(&self) -> Option<&'static str> {
        self.quantization.as_ref().map(|quantization| quantization.method)
    }

    /// The numbers in the layers' matrices, if each layer uses as many experts as `experts_used` says.
    pub fn layer_weights(&self, experts_used: impl Fn(&ExpertsSpec) -> usize) -> usize {
        let dense = self.operations().flat_map(OperationSpec::matrices).map(LinearSpec::num_weights);
        let of_experts = |spec: &ExpertsSpec| spec.matrices.weights_of_one_expert().saturating_mul(experts_used(spec));
        dense.chain(self.operations().filter_map(OperationSpec::experts).map(of_experts)).fold(0, usize::saturating_add)
    }
}
