//! The scales that a checkpoint has for an FP8 KV cache.

use anyhow::{Result, ensure};
use inflight_kernels::CacheScales;

use super::Weights;

/// The names under an attention module that compressed-tensors, Model Optimizer and older tools give them.
const KEY_SCALES: [&str; 4] = ["k_scale", "k_proj.k_scale", "k_proj.output_scale", "kv_scale"];
const VALUE_SCALES: [&str; 4] = ["v_scale", "v_proj.v_scale", "v_proj.output_scale", "kv_scale"];

impl Weights {
    /// Those that it lacks are 1.
    pub(in crate::model) fn cache_scales(&self, attention: &str) -> Result<CacheScales> {
        Ok(CacheScales {
            key: self.cache_scale(attention, KEY_SCALES)?,
            value: self.cache_scale(attention, VALUE_SCALES)?,
        })
    }

    /// Of scales for each head, the largest suits them all.
    fn cache_scale(&self, attention: &str, names: [&str; 4]) -> Result<f32> {
        let mut names = names.into_iter().map(|name| format!("{attention}.{name}"));
        let Some(name) = names.find(|name| self.tensors.is_stored(name)) else { return Ok(1.0) };
        let scales = self.values(&name, self.tensors.shape(&name)?)?;
        let is_usable = !scales.is_empty() && scales.iter().all(|&scale| scale.is_normal() && scale > 0.0);
        ensure!(is_usable, "tensor {name} has a scale that is not a positive number");
        Ok(scales.into_iter().fold(0.0, f32::max))
    }
}
