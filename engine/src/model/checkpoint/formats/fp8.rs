//! `fp8`: E4M3 weights, with one scale for the tensor or one for each block.

use anyhow::Result;
use inflight_kernels::{Encoding, QuantizedMatrix};
use safetensors::Dtype;
use serde::Deserialize;
use serde_json::Value;

use super::scales::{Granularity, fp8_matrix};
use super::{Format, Module, refuse_other_words};
use crate::model::config_json::read_keys;

#[derive(Deserialize)]
struct Keys {
    weight_block_size: Option<[usize; 2]>,
}

struct Fp8(Granularity);

pub fn read_config(json: &Value) -> Result<Box<dyn Format>> {
    refuse_other_words(json, "fmt", &["e4m3"])?;
    let keys: Keys = read_keys(json)?;
    Ok(Box::new(Fp8(match keys.weight_block_size {
        Some([rows, columns]) => Granularity::block("weight_block_size", rows, columns)?,
        None => Granularity::Tensor,
    })))
}

impl Format for Fp8 {
    fn encodings(&self) -> Vec<Encoding> {
        vec![Encoding::Fp8]
    }

    fn decode<'a>(&self, module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>> {
        if !module.has_as("weight", Dtype::F8_E4M3) {
            return Ok(None);
        }
        // Both multiply the weights, whatever the name says.
        let [usual, other] = match self.0 {
            Granularity::Block { .. } => ["weight_scale_inv", "weight_scale"],
            Granularity::Tensor | Granularity::Channel => ["weight_scale", "weight_scale_inv"],
        };
        fp8_matrix(module, self.0, if module.has(other) { other } else { usual }).map(Some)
    }
}
