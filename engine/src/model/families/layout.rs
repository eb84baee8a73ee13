//! The parts that families start from: Llama's modules under Llama's names, with no biases.

use std::sync::Arc;

use inflight_kernels::{Activation, AttentionShape, Routing};

use crate::model::config::{EmbeddingScale, LayerSpec, ModelConfig, SublayerSpec};
use crate::model::config_json::CommonKeys;
use crate::model::operations::{AttentionSpec, ExpertsSpec, MlpSpec, OperationSpec};
use crate::model::rope::RopeSpec;
use crate::model::tensor_spec::{ExpertMatricesSpec, LinearSpec, NormSpec};

/// Describes the parts of one layer.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub common: &'a CommonKeys,
    pub index: usize,
}

impl Layer<'_> {
    /// The full name of one of its modules or tensors.
    pub fn name(self, name: &str) -> String {
        format!("model.layers.{}.{name}", self.index)
    }

    /// Of the residual stream.
    pub fn norm(self, module: &str) -> NormSpec {
        self.common.norm(self.name(module), self.hidden_size())
    }

    /// A projection from the residual stream.
    pub fn projection(self, module: &str, outputs: usize) -> LinearSpec {
        LinearSpec::new(self.name(module), self.hidden_size(), outputs)
    }

    /// Several, stacked.
    pub fn projections<const N: usize>(self, modules: [(&str, usize); N]) -> LinearSpec {
        LinearSpec::stacked(self.hidden_size(), modules.map(|(module, outputs)| (self.name(module), outputs)))
    }

    /// A projection back to the residual stream.
    pub fn output_projection(self, module: &str, inputs: usize) -> LinearSpec {
        LinearSpec::new(self.name(module), inputs, self.hidden_size())
    }

    pub fn attention(self, shape: AttentionShape, rope: &Arc<RopeSpec>) -> AttentionSpec {
        let heads = shape.heads;
        AttentionSpec {
            shape,
            shares_cache_of: None,
            qkv: self.projections([
                ("self_attn.q_proj", heads.query_width()),
                ("self_attn.k_proj", heads.kv_width()),
                ("self_attn.v_proj", heads.kv_width()),
            ]),
            query_norm: None,
            key_norm: None,
            value_norm: None,
            rope: Arc::clone(rope),
            scale: (heads.dim as f32).sqrt().recip(),
            sinks: None,
            output_gate: None,
            output: self.output_projection("self_attn.o_proj", heads.query_width()),
        }
    }

    /// With a norm on each query and key head.
    pub fn normed_attention(self, shape: AttentionShape, rope: &Arc<RopeSpec>) -> AttentionSpec {
        let head_norm = |module: &str| Some(self.common.norm(self.name(module), shape.heads.dim));
        AttentionSpec {
            query_norm: head_norm("self_attn.q_norm"),
            key_norm: head_norm("self_attn.k_norm"),
            ..self.attention(shape, rope)
        }
    }

    /// The layer's usual one.
    pub fn mlp(self, activation: Activation) -> MlpSpec {
        self.mlp_at("mlp", self.common.intermediate_size.0, activation)
    }

    pub fn mlp_at(self, module: &str, size: usize, activation: Activation) -> MlpSpec {
        MlpSpec {
            gate_up: self.projections([(&format!("{module}.gate_proj"), size), (&format!("{module}.up_proj"), size)]),
            activation,
            down: self.output_projection(&format!("{module}.down_proj"), size),
        }
    }

    /// `router` and `experts` are modules. The weights of a token's experts sum to 1.
    pub fn experts(
        self,
        router: &str,
        experts: &str,
        routing: Routing,
        size: usize,
        activation: Activation,
    ) -> ExpertsSpec {
        ExpertsSpec {
            router: self.projection(router, routing.num_experts),
            top_k: routing.top_k,
            renormalises: true,
            expert_scales: None,
            matrices: ExpertMatricesSpec {
                module: self.name(experts),
                num_experts: routing.num_experts,
                hidden_size: self.hidden_size(),
                intermediate_size: size,
                has_bias: false,
                is_transposed_and_interleaved: false,
            },
            activation,
        }
    }

    /// Each of the two reads the residual stream through its norm.
    pub fn of(self, mixer: impl Into<OperationSpec>, feed_forward: impl Into<OperationSpec>) -> LayerSpec {
        LayerSpec {
            mixer: SublayerSpec::new(self.norm("input_layernorm"), mixer.into()),
            feed_forward: SublayerSpec::new(self.norm("post_attention_layernorm"), feed_forward.into()),
            per_layer_input: None,
            output_scale: None,
        }
    }

    fn hidden_size(self) -> usize {
        self.common.hidden_size.0
    }
}

/// Pairs each layer with what a family knows of it, such as its window.
pub fn each_layer<T>(common: &CommonKeys, of_layers: Vec<T>) -> impl Iterator<Item = (Layer<'_>, T)> {
    of_layers.into_iter().enumerate().map(move |(index, own)| (Layer { common, index }, own))
}

pub fn model(common: &CommonKeys, layers: Vec<LayerSpec>) -> ModelConfig {
    let (vocab_size, hidden_size) = (common.vocab_size.0, common.hidden_size.0);
    let row_per_token = |module: &str| LinearSpec::new(module.to_owned(), hidden_size, vocab_size);
    let is_tied = common.tie_word_embeddings.unwrap_or(false);
    ModelConfig {
        vocab_size,
        hidden_size,
        max_positions: common.max_positions(),
        embedding: row_per_token("model.embed_tokens"),
        embedding_scale: EmbeddingScale::Exact(1.0),
        layers,
        final_norm: common.norm("model.norm".to_owned(), hidden_size),
        lm_head: if is_tied { None } else { Some(row_per_token("lm_head")) },
        tied_lm_head: is_tied.then(|| row_per_token("lm_head")),
        logit_softcap: None,
        has_logits: true,
        renames: &[],
        quantization: None,
        kv_dtype: Default::default(),
    }
}
