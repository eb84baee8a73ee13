//! GraniteMoE: Granite, with a mixture of experts in every layer.

use anyhow::Result;
use serde_json::Value;

use super::{Family, granite, llama};
use crate::model::ModelConfig;
use crate::model::config_json::routing;

pub const FAMILY: Family = Family {
    architectures: &["GraniteMoeForCausalLM"],
    model_types: &["granitemoe"],
    may_have_text_config: false,
    defaults,
    describe,
};

fn defaults() -> Value {
    let mut defaults = llama::defaults();
    defaults["num_experts_per_tok"] = 2.into();
    defaults
}

const DEFAULT_NUM_EXPERTS: usize = 8;
const RENAMES: &[(&str, &str)] = &[
    (".input_linear.weight", ".experts.gate_up_proj"),
    (".output_linear.weight", ".experts.down_proj"),
    (".router.layer.", ".router."),
];

fn describe(json: &Value) -> Result<ModelConfig> {
    let routing = routing(json, DEFAULT_NUM_EXPERTS)?;
    let model = llama::describe_with(json, |layer| {
        let (size, activation) = (layer.common.intermediate_size.0, layer.common.activation()?);
        Ok(layer.experts("block_sparse_moe.router", "block_sparse_moe.experts", routing, size, activation).into())
    })?;
    granite::with_factors(ModelConfig { renames: RENAMES, ..model }, json)
}
