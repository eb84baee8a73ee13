//! `config.json`, as transformers 4 and 5 write it. Whatever would change the model's arithmetic and is not
//! implemented is refused by name.

use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use inflight_kernels::{BLOCK_TOKENS, Heads, Rope};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::rope::RopeParameters;

/// Kernels count positions in 32 bits.
const MAX_POSITIONS: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

const FAMILIES: [(&str, &str, Family); 4] = [
    ("LlamaForCausalLM", "llama", Family::Llama),
    ("MistralForCausalLM", "mistral", Family::Mistral),
    ("Qwen2ForCausalLM", "qwen2", Family::Qwen2),
    ("Qwen3ForCausalLM", "qwen3", Family::Qwen3),
];

#[derive(Deserialize)]
struct Saved {
    vocab_size: NonZeroUsize,
    hidden_size: NonZeroUsize,
    intermediate_size: NonZeroUsize,
    num_hidden_layers: NonZeroUsize,
    num_attention_heads: NonZeroUsize,
    num_key_value_heads: Option<NonZeroUsize>,
    head_dim: Option<NonZeroUsize>,
    max_position_embeddings: NonZeroUsize,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    sliding_window: Option<NonZeroUsize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    layer_types: Option<Vec<String>>,
    rope_theta: Option<f32>,
    rope_scaling: Option<RopeParameters>,
    rope_parameters: Option<RopeParameters>,
    partial_rotary_factor: Option<f32>,
}

pub struct ModelConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub heads: Heads,
    /// For each layer, its sliding window if it has one.
    pub windows: Vec<Option<usize>>,
    pub max_positions: usize,
    pub norm_epsilon: f32,
    pub rope: Rope<Vec<f32>>,
    pub tied_embeddings: bool,
    pub qkv_bias: bool,
    pub attention_output_bias: bool,
    pub mlp_bias: bool,
    pub qk_norm: bool,
}

impl ModelConfig {
    pub fn from_json(json: Value) -> Result<Self> {
        let family = family(&json)?;
        if let Some(quantization) = json.get("quantization_config").filter(|config| !config.is_null()) {
            bail!(
                "its weights are quantized with {}; use the bf16, f16 or f32 checkpoint",
                quantization["quant_method"]
            );
        }
        let saved: Saved = serde_path_to_error::deserialize(json)?;
        let sizes = [saved.vocab_size, saved.hidden_size, saved.intermediate_size, saved.num_attention_heads];
        let is_sane = sizes.into_iter().chain(saved.head_dim).all(|size| size.get() <= 1 << 20);
        ensure!(is_sane && saved.num_hidden_layers.get() <= 1 << 10, "one of its sizes is larger than any model's");
        let activation = saved.hidden_act.as_deref().unwrap_or("silu");
        ensure!(matches!(activation, "silu" | "swish"), "the activation {activation} is not supported; only silu is");

        let query = saved.num_attention_heads.get();
        let usual_dim = if family == Family::Qwen3 { 128 } else { saved.hidden_size.get() / query };
        let heads = Heads {
            query,
            kv: saved.num_key_value_heads.map_or(query, usize::from),
            dim: saved.head_dim.map_or(usual_dim, usize::from),
        };
        ensure!(query.is_multiple_of(heads.kv), "{query} attention heads cannot share {} key heads evenly", heads.kv);
        ensure!(heads.dim > 0 && heads.dim.is_multiple_of(2), "a head size of {} cannot be rotated", heads.dim);

        let mut rope = saved.rope_scaling.clone().or(saved.rope_parameters.clone()).unwrap_or_default();
        rope.rope_theta = saved.rope_theta.or(rope.rope_theta);
        rope.partial_rotary_factor = rope.partial_rotary_factor.or(saved.partial_rotary_factor);
        let trained_positions = saved.max_position_embeddings.get();
        let attention_bias = matches!(family, Family::Llama | Family::Qwen3) && saved.attention_bias.unwrap_or(false);
        Ok(Self {
            vocab_size: saved.vocab_size.get(),
            hidden_size: saved.hidden_size.get(),
            intermediate_size: saved.intermediate_size.get(),
            heads,
            windows: windows(family, &saved)?,
            max_positions: rope.max_positions(trained_positions).min(MAX_POSITIONS),
            norm_epsilon: saved.rms_norm_eps.unwrap_or(1e-6),
            rope: rope.rope(heads.dim, trained_positions)?,
            tied_embeddings: saved.tie_word_embeddings.unwrap_or(false),
            qkv_bias: attention_bias || family == Family::Qwen2,
            attention_output_bias: attention_bias,
            mlp_bias: family == Family::Llama && saved.mlp_bias.unwrap_or(false),
            qk_norm: family == Family::Qwen3,
        })
    }

    /// One block of every layer: keys and values, two bytes a number.
    pub fn kv_block_bytes(&self) -> usize {
        self.windows.len() * BLOCK_TOKENS * self.heads.kv_width() * 2 * 2
    }

    /// The numbers in all layers' matrices.
    pub fn layer_weights(&self) -> usize {
        let outputs = self.heads.qkv_width() + self.heads.query_width() + 3 * self.intermediate_size;
        self.windows.len() * outputs * self.hidden_size
    }

    /// Every matrix, at two bytes a number.
    pub fn weight_bytes(&self) -> usize {
        2 * (self.layer_weights() + self.vocab_size * self.hidden_size * if self.tied_embeddings { 1 } else { 2 })
    }
}

/// `saved` with the fields of `overrides`. RoPE has three spellings, so the two may not use the same.
pub fn overridden(mut saved: Map<String, Value>, overrides: Map<String, Value>) -> Value {
    let theta = |config: &Map<String, Value>| {
        let nested =
            ["rope_scaling", "rope_parameters"].into_iter().filter_map(|field| config.get(field)?.get("rope_theta"));
        nested.chain(config.get("rope_theta")).find(|theta| !theta.is_null()).cloned()
    };
    let theta = theta(&overrides).or(theta(&saved));
    if overrides.contains_key("rope_scaling") || overrides.contains_key("rope_parameters") {
        saved.retain(|field, _| field != "rope_scaling" && field != "rope_parameters");
    }
    saved.extend(overrides.into_iter().chain(theta.map(|theta| ("rope_theta".into(), theta))));
    saved.into()
}

fn family(json: &Value) -> Result<Family> {
    let Some(named) = json["architectures"][0].as_str().or(json["model_type"].as_str()) else {
        bail!("it names no architecture");
    };
    match FAMILIES.iter().find(|(class, model_type, _)| named == *class || named == *model_type) {
        Some(&(.., family)) => Ok(family),
        None => bail!("the architecture {named} is not supported; these are: {}", FAMILIES.map(|row| row.0).join(", ")),
    }
}

fn windows(family: Family, saved: &Saved) -> Result<Vec<Option<usize>>> {
    let is_qwen = matches!(family, Family::Qwen2 | Family::Qwen3);
    let slides = family == Family::Mistral || (is_qwen && saved.use_sliding_window.unwrap_or(false));
    let window = saved.sliding_window.filter(|_| slides).map(usize::from);
    let first_sliding = if is_qwen { saved.max_window_layers.unwrap_or(28) } else { 0 };
    let layer = |index: usize| match saved.layer_types.as_ref().and_then(|types| types.get(index)).map(String::as_str) {
        None => Ok(window.filter(|_| index >= first_sliding)),
        Some("sliding_attention") => Ok(window),
        Some("full_attention") => Ok(None),
        Some(other) => bail!("the layer type {other} is not supported"),
    };
    (0..saved.num_hidden_layers.get()).map(layer).collect()
}
