//! Llama 2 and 3.

use anyhow::Result;
use inflight_kernels::AttentionShape;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Family;
use super::layout::{self, Layer, each_layer};
use crate::model::ModelConfig;
use crate::model::config_json::{CommonKeys, read_keys};
use crate::model::operations::OperationSpec;

pub const FAMILY: Family = Family {
    architectures: &["LlamaForCausalLM"],
    model_types: &["llama"],
    may_have_text_config: false,
    defaults,
    describe,
};

pub fn defaults() -> Value {
    json!({
        "vocab_size": 32_000,
        "hidden_size": 4096,
        "intermediate_size": 11_008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
    })
}

#[derive(Deserialize)]
struct AttentionKeys {
    attention_bias: Option<bool>,
}

#[derive(Deserialize)]
struct MlpKeys {
    mlp_bias: Option<bool>,
}

pub fn describe(json: &Value) -> Result<ModelConfig> {
    let keys: MlpKeys = read_keys(json)?;
    describe_with(json, |layer| {
        let mut mlp = layer.mlp(layer.common.activation()?);
        mlp.set_bias(keys.mlp_bias.unwrap_or(false));
        Ok(mlp.into())
    })
}

pub fn describe_with(json: &Value, feed_forward: impl Fn(Layer) -> Result<OperationSpec>) -> Result<ModelConfig> {
    let common = CommonKeys::read(json)?;
    let keys: AttentionKeys = read_keys(json)?;
    let heads = common.heads()?;
    let rope = common.rope(heads.dim)?;

    let mut layers = Vec::new();
    for (layer, window) in each_layer(&common, common.windows(None)?) {
        let mut attention = layer.attention(AttentionShape { heads, window }, &rope);
        attention.set_bias(keys.attention_bias.unwrap_or(false));
        layers.push(layer.of(attention, feed_forward(layer)?));
    }
    Ok(layout::model(&common, layers))
}
