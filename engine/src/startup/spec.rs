//! Reads what a model is, and refuses it if it does not suit the flags or the device. That needs no weights.

use anyhow::{Result, ensure};
use inflight_flags::{KvCacheDtype, Quantization, WantedTask};
use inflight_kernels::KvDtype;
use serde_json::{Map, Value};

use super::precision;
use crate::model::{ModelFolder, ModelSpec, Network, ensure_gpu_has};

#[derive(Clone)]
pub struct SpecReader {
    pub overrides: Map<String, Value>,
    pub task: WantedTask,
    pub quantization: Quantization,
    pub kv_cache_dtype: KvCacheDtype,
    pub needs_adapters: bool,
    pub speculates: bool,
    pub is_on_gpu: bool,
}

impl SpecReader {
    pub fn read(&self, folder: &ModelFolder) -> Result<ModelSpec> {
        let mut spec = ModelSpec::read(folder, &self.overrides, self.task)?;
        let is_pooling = matches!(spec, ModelSpec::Pooling(..));
        ensure!(!(is_pooling && self.needs_adapters), "a model that embeds or ranks takes no adapters (--enable-lora)");
        ensure!(
            !(is_pooling && self.speculates),
            "a model that embeds or ranks generates no tokens: remove --speculative-config"
        );
        match &mut spec {
            ModelSpec::Generating(config) | ModelSpec::Pooling(Network::Decoder(config), _) => {
                precision::ensure_flag_suits(self.quantization, config.stored_method())?;
                ensure!(
                    !self.speculates || config.state_bytes() == 0,
                    "this model has recurrent layers, whose state cannot take back a wrong guess: remove --speculative-config"
                );
                if self.is_on_gpu {
                    ensure_gpu_has(&config.kernel_sets(None))
                } else {
                    config.ensure_cpu_has_kernels()
                }?;
                config.kv_dtype = if self.kv_cache_dtype == KvCacheDtype::Fp8 { KvDtype::Fp8 } else { KvDtype::Half };
            }
            ModelSpec::Pooling(Network::Encoder(config), _) => {
                precision::ensure_flag_suits(self.quantization, None)?;
                if self.is_on_gpu {
                    ensure_gpu_has(&config.kernel_sets(None))?;
                }
            }
        }
        Ok(spec)
    }
}
