//! The architectures that can be served, one file each.
//!
//! A family's file maps `config.json` and transformers' module names to a [`ModelConfig`]. It computes nothing, and
//! knows no backend and no weight format. Most take their parts from `layout`, and change what differs. `bert` has
//! the encoders, which have a description of their own.

pub mod bert;
mod gemma3;
mod gemma4;
mod gemma4_unified;
mod gpt_oss;
mod granite;
mod granite_moe;
mod layout;
mod llama;
mod mistral;
mod mixtral;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;

use anyhow::{Result, bail};
use serde_json::Value;

use super::ModelConfig;
use super::unsupported::unsupported;

pub struct Family {
    /// The classes that `architectures` names in `config.json`.
    architectures: &'static [&'static str],
    /// For a config without `architectures`.
    model_types: &'static [&'static str],
    /// Whether it is published as part of a model that also sees or hears.
    pub may_have_text_config: bool,
    /// What transformers takes for a key that `config.json` leaves out. Null is not the same as left out.
    defaults: fn() -> Value,
    pub describe: fn(&Value) -> Result<ModelConfig>,
}

impl Family {
    pub fn fill_in_defaults(&self, json: &mut Value) {
        let (Some(keys), Value::Object(defaults)) = (json.as_object_mut(), (self.defaults)()) else { return };
        for (key, value) in defaults {
            keys.entry(key).or_insert(value);
        }
    }

    fn is_named(&self, name: &str) -> bool {
        // A model that was saved for embeddings has no head.
        let class = name.strip_suffix("Model").map_or(name.to_owned(), |start| format!("{start}ForCausalLM"));
        // The first checkpoints of Llama have `LLaMAForCausalLM`.
        self.architectures.iter().any(|own| own.eq_ignore_ascii_case(&class)) || self.model_types.contains(&name)
    }
}

const FAMILIES: &[Family] = &[
    gemma3::FAMILY,
    gemma4::FAMILY,
    gemma4_unified::FAMILY,
    gpt_oss::FAMILY,
    granite::FAMILY,
    granite_moe::FAMILY,
    llama::FAMILY,
    mistral::FAMILY,
    mixtral::FAMILY,
    phi3::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    qwen3_5::FAMILY,
    qwen3_5_moe::FAMILY,
    qwen3_moe::FAMILY,
];

pub fn find(json: &Value) -> Result<&'static Family> {
    let Some(name) = json["architectures"][0].as_str().or(json["model_type"].as_str()) else {
        bail!("it names no architecture");
    };
    let Some(family) = FAMILIES.iter().find(|family| family.is_named(name)) else {
        let supported: Vec<&str> =
            FAMILIES.iter().map(|family| family.architectures[0]).chain(bert::ARCHITECTURES).collect();
        return Err(unsupported(format!(
            "the architecture {name} is not supported; these are: {}",
            supported.join(", ")
        )));
    };
    Ok(family)
}
