//! `modelopt`, NVIDIA's Model Optimizer: FP8 by tensor or by channel, and NVFP4, also mixed.

use anyhow::Result;
use inflight_kernels::{Encoding, QuantizedMatrix};
use safetensors::Dtype;
use serde_json::{Value, json};

use super::scales::{Granularity, fp8_matrix, nvfp4_matrix};
use super::{Format, Module, word};
use crate::model::unsupported::{refuse_unless, unsupported};

#[derive(Default)]
struct ModelOpt {
    fp8: Option<Granularity>,
    has_nvfp4: bool,
}

pub fn read_config(json: &Value) -> Result<Box<dyn Format>> {
    let mut format = ModelOpt::default();
    match json["quantized_layers"].as_object() {
        Some(layers) if word(json, "quant_algo") == "mixed_precision" => {
            layers.values().try_for_each(|layer| format.allow(layer))?;
        }
        _ => format.allow(json)?,
    }
    Ok(Box::new(format))
}

impl ModelOpt {
    fn allow(&mut self, keys: &Value) -> Result<()> {
        match word(keys, "quant_algo").as_str() {
            "fp8" => self.fp8 = Some(Granularity::Tensor),
            "fp8_per_channel_per_token" => self.fp8 = Some(Granularity::Channel),
            "nvfp4" | "w4a16_nvfp4" => {
                refuse_unless(keys, "group_size", &[json!(16)])?;
                self.has_nvfp4 = true;
            }
            _ => {
                return Err(unsupported(format!(
                    "quant_algo: {:.80} is not supported",
                    keys["quant_algo"].to_string()
                )));
            }
        }
        Ok(())
    }
}

impl Format for ModelOpt {
    fn encodings(&self) -> Vec<Encoding> {
        self.fp8.map(|_| Encoding::Fp8).into_iter().chain(self.has_nvfp4.then_some(Encoding::Nvfp4)).collect()
    }

    fn decode<'a>(&self, module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>> {
        if self.has_nvfp4 && module.has_as("weight", Dtype::U8) {
            return nvfp4_matrix(module, "weight", module.scales("weight_scale_2", &[1])?[0]).map(Some);
        }
        match self.fp8 {
            Some(granularity) if module.has_as("weight", Dtype::F8_E4M3) => {
                fp8_matrix(module, granularity, "weight_scale").map(Some)
            }
            _ => Ok(None),
        }
    }
}
