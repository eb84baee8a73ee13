//! Granite: Llama's layout, with factors on the embedding, the scores, each sublayer's output and the logits.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::{Family, llama};
use crate::model::ModelConfig;
use crate::model::config::EmbeddingScale;
use crate::model::config_json::{Positive, read_keys};
use crate::model::operations::OperationSpec;

pub const FAMILY: Family = Family {
    architectures: &["GraniteForCausalLM"],
    model_types: &["granite"],
    may_have_text_config: false,
    defaults: llama::defaults,
    describe,
};

#[derive(Deserialize)]
struct GraniteKeys {
    embedding_multiplier: Option<f32>,
    /// In place of 1 / sqrt(head size).
    attention_multiplier: Option<Positive>,
    residual_multiplier: Option<f32>,
    /// The logits are divided by it.
    logits_scaling: Option<Positive>,
}

fn describe(json: &Value) -> Result<ModelConfig> {
    with_factors(llama::describe(json)?, json)
}

pub fn with_factors(mut model: ModelConfig, json: &Value) -> Result<ModelConfig> {
    let keys: GraniteKeys = read_keys(json)?;
    for layer in &mut model.layers {
        if let OperationSpec::Attention(attention) = &mut layer.mixer.operation {
            attention.scale = keys.attention_multiplier.map_or(1.0, |factor| factor.0);
        }
        layer.mixer.scale = keys.residual_multiplier.unwrap_or(1.0);
        layer.feed_forward.scale = layer.mixer.scale;
    }
    model.embedding_scale = EmbeddingScale::Exact(keys.embedding_multiplier.unwrap_or(1.0));
    // The logits are linear in the final norm's weights.
    model.final_norm.scale = keys.logits_scaling.map_or(1.0, |divisor| divisor.0.recip());
    Ok(model)
}
