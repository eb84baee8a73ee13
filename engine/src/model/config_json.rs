//! The keys of `config.json` that families share, as transformers 4 and 5 write them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Result, ensure};
use inflight_kernels::{Activation, Heads, Routing};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::rope::{RopeParameters, RopeSpec};
use super::tensor_spec::NormSpec;
use super::unsupported::{refuse_unless, unsupported};

/// Kernels count positions in 32 bits.
const MAX_POSITIONS: usize = 1 << 30;
/// Beyond any real model, and low enough that a product of sizes does not overflow.
const MAX_SIZE: usize = 1 << 20;
pub const MAX_LAYERS: usize = 1 << 10;
const TOO_LARGE: &str = "one of its sizes is larger than any model's";

/// Reads the keys that `T` names. An error names the key at fault.
pub fn read_keys<T: DeserializeOwned>(json: &Value) -> Result<T> {
    Ok(serde_path_to_error::deserialize(json)?)
}

/// A width or a count, from 1 to [`MAX_SIZE`].
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "NonZeroUsize")]
pub struct Size(pub usize);

impl TryFrom<NonZeroUsize> for Size {
    type Error = &'static str;

    fn try_from(size: NonZeroUsize) -> Result<Self, Self::Error> {
        if size.get() <= MAX_SIZE { Ok(Self(size.get())) } else { Err(TOO_LARGE) }
    }
}

/// A factor that is finite and above 0.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f32")]
pub struct Positive(pub f32);

impl TryFrom<f32> for Positive {
    type Error = &'static str;

    fn try_from(factor: f32) -> Result<Self, Self::Error> {
        if factor > 0.0 && factor.is_finite() { Ok(Self(factor)) } else { Err("expected a number above 0") }
    }
}

#[derive(Deserialize)]
pub struct CommonKeys {
    pub vocab_size: Size,
    pub hidden_size: Size,
    pub intermediate_size: Size,
    pub num_hidden_layers: Size,
    num_attention_heads: Size,
    num_key_value_heads: Option<Size>,
    head_dim: Option<Size>,
    max_position_embeddings: NonZeroUsize,
    original_max_position_embeddings: Option<NonZeroUsize>,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    pub tie_word_embeddings: Option<bool>,
    layer_types: Option<Vec<String>>,
    pub rope_theta: Option<f32>,
    pub rope_scaling: Option<RopeParameters>,
    pub rope_parameters: Option<RopeParameters>,
    partial_rotary_factor: Option<f32>,
    /// Not a key. A family sets it to 1 if its norms multiply by 1 + weight.
    #[serde(skip)]
    pub norm_offset: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LayerType {
    Full,
    Sliding,
    /// Linear attention, as transformers calls it.
    Recurrent,
}

/// A family's own keys say how long the window is and which layers have it, unless `layer_types` lists those.
#[derive(Clone, Copy)]
pub struct SlidingWindow {
    pub tokens: usize,
    pub first_layer: usize,
}

impl CommonKeys {
    pub fn read(json: &Value) -> Result<Self> {
        refuse_unless(json, "per_layer_config", &[json!({})])?;
        Self::read_beside_per_layer_config(json)
    }

    /// For a family that reads `per_layer_config` itself.
    pub fn read_beside_per_layer_config(json: &Value) -> Result<Self> {
        refuse_unless(json, "is_causal", &[true.into()])?;
        let keys: Self = read_keys(json)?;
        ensure!(keys.num_hidden_layers.0 <= MAX_LAYERS, "num_hidden_layers: {TOO_LARGE}");
        Ok(keys)
    }

    pub fn activation(&self) -> Result<Activation> {
        activation_named(self.hidden_act.as_deref().unwrap_or("silu"))
    }

    /// Without a `head_dim`, the query heads divide the hidden size between them.
    pub fn heads(&self) -> Result<Heads> {
        self.heads_with_default_dim(self.hidden_size.0 / self.num_attention_heads.0)
    }

    pub fn heads_with_default_dim(&self, default_dim: usize) -> Result<Heads> {
        let query = self.num_attention_heads.0;
        let kv = self.num_key_value_heads.map_or(query, |size| size.0);
        checked_heads(Heads { query, kv, dim: self.head_dim.map_or(default_dim, |size| size.0) })
    }

    /// Each layer's, which must be full attention or `other`. `is_other` tells of a layer that `layer_types` does not list.
    pub fn layer_types(&self, other: LayerType, is_other: impl Fn(usize) -> bool) -> Result<Vec<LayerType>> {
        let listed = self.layer_types.as_deref().unwrap_or_default();
        let mut types = Vec::new();
        for index in 0..self.num_hidden_layers.0 {
            types.push(match (listed.get(index).map(String::as_str), other) {
                (Some("full_attention"), _) => LayerType::Full,
                (Some("sliding_attention"), LayerType::Sliding) | (Some("linear_attention"), LayerType::Recurrent) => {
                    other
                }
                (Some(name), _) => return Err(unsupported(format!("the layer type {name} is not supported"))),
                (None, _) if is_other(index) => other,
                (None, _) => LayerType::Full,
            });
        }
        Ok(types)
    }

    /// For each layer, its window if it has one.
    pub fn windows(&self, sliding: Option<SlidingWindow>) -> Result<Vec<Option<usize>>> {
        let slides = |index: usize| sliding.is_some_and(|window| index >= window.first_layer);
        let window_of = |layer_type| sliding.filter(|_| layer_type == LayerType::Sliding).map(|window| window.tokens);
        Ok(self.layer_types(LayerType::Sliding, slides)?.into_iter().map(window_of).collect())
    }

    pub fn norm(&self, module: String, width: usize) -> NormSpec {
        NormSpec {
            tensor: Some(format!("{module}.weight")),
            offset: self.norm_offset,
            ..self.norm_without_weight(width)
        }
    }

    pub fn norm_without_weight(&self, width: usize) -> NormSpec {
        NormSpec { tensor: None, width, epsilon: self.rms_norm_eps.unwrap_or(1e-6), offset: 0.0, scale: 1.0 }
    }

    /// For a family that rotates whole heads.
    pub fn rope(&self, head_dim: usize) -> Result<Arc<RopeSpec>> {
        let parameters = self.merged_rope_parameters();
        parameters.ensure_is_not_partial()?;
        self.rope_from(&parameters, head_dim)
    }

    pub fn rope_from(&self, parameters: &RopeParameters, head_dim: usize) -> Result<Arc<RopeSpec>> {
        Ok(Arc::new(parameters.rope(head_dim, self.max_position_embeddings.get())?))
    }

    pub fn max_positions(&self) -> usize {
        self.merged_rope_parameters().max_positions(self.max_position_embeddings.get()).min(MAX_POSITIONS)
    }

    /// For a family whose `max_position_embeddings` includes its RoPE's scaling.
    pub fn max_position_embeddings(&self) -> usize {
        self.max_position_embeddings.get().min(MAX_POSITIONS)
    }

    /// transformers 4 saves some of RoPE's parameters at the top level.
    pub fn merged_rope_parameters(&self) -> RopeParameters {
        let mut parameters = self.rope_scaling.clone().or(self.rope_parameters.clone()).unwrap_or_default();
        parameters.rope_theta = self.rope_theta.or(parameters.rope_theta);
        parameters.partial_rotary_factor = parameters.partial_rotary_factor.or(self.partial_rotary_factor);
        if let Some(original) = self.original_max_position_embeddings.filter(|_| parameters.rope_type() != "linear") {
            parameters.original_max_position_embeddings = Some(original.get());
        }
        parameters
    }
}

pub fn checked_heads(heads: Heads) -> Result<Heads> {
    let Heads { query, kv, dim } = heads;
    ensure!(query.is_multiple_of(kv), "{query} attention heads cannot share {kv} key heads evenly");
    ensure!(dim > 0 && dim.is_multiple_of(2), "a head size of {dim} cannot be rotated");
    Ok(heads)
}

pub fn activation_named(name: &str) -> Result<Activation> {
    match name {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::GeluTanh),
        _ => Err(unsupported(format!("the activation {name} is not supported; silu and gelu_pytorch_tanh are"))),
    }
}

#[derive(Deserialize)]
struct RoutingKeys {
    /// transformers takes either of these for the other.
    num_experts: Option<Size>,
    num_local_experts: Option<Size>,
    num_experts_per_tok: Size,
}

pub fn routing(json: &Value, default_num_experts: usize) -> Result<Routing> {
    let keys: RoutingKeys = read_keys(json)?;
    let num_experts = keys.num_experts.or(keys.num_local_experts).map_or(default_num_experts, |size| size.0);
    checked_routing(Routing { num_experts, top_k: keys.num_experts_per_tok.0 })
}

pub fn checked_routing(routing: Routing) -> Result<Routing> {
    let Routing { num_experts, top_k } = routing;
    ensure!(top_k <= num_experts, "a token cannot go to {top_k} of {num_experts} experts");
    Ok(routing)
}
