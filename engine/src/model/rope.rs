//! Rotary frequencies, and the ways in which models stretch them over a longer context.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use inflight_kernels::Rope;
use serde::Deserialize;

/// `rope_scaling` in transformers 4, `rope_parameters` in 5.
#[derive(Clone, Default, Deserialize)]
pub struct RopeParameters {
    rope_type: Option<String>,
    /// The older name of `rope_type`. Many configs have both.
    r#type: Option<String>,
    pub rope_theta: Option<f32>,
    pub partial_rotary_factor: Option<f32>,
    factor: Option<f32>,
    original_max_position_embeddings: Option<usize>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    beta_fast: Option<f32>,
    beta_slow: Option<f32>,
    attention_factor: Option<f32>,
    mscale: Option<f32>,
    truncate: Option<bool>,
}

impl RopeParameters {
    fn kind(&self) -> &str {
        self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default")
    }

    /// Configs with linear or YaRN scaling often still state the context from before it.
    pub fn max_positions(&self, stated: usize) -> usize {
        let stretched = |original: usize| (original as f32 * self.factor.unwrap_or(1.0)) as usize;
        match self.kind() {
            "linear" | "yarn" => stretched(self.original_max_position_embeddings.unwrap_or(stated)).max(stated),
            _ => stated,
        }
    }

    pub fn rope(&self, head_dim: usize, stated_positions: usize) -> Result<Rope<Vec<f32>>> {
        ensure!(self.partial_rotary_factor.unwrap_or(1.0) == 1.0, "partial_rotary_factor is not supported");
        let (kind, theta, dim) = (self.kind(), self.rope_theta.unwrap_or(10_000.0), head_dim as f32);
        let need = |name: &str, value: Option<f32>| {
            value.filter(|value| *value > 0.0).with_context(|| format!("RoPE type {kind} needs a positive {name}"))
        };
        let original = self.original_max_position_embeddings.unwrap_or(stated_positions) as f32;
        let plain = (0..head_dim / 2).map(|pair| theta.powf(2.0 * pair as f32 / dim).recip());

        // Each type says how far each pair moves from its own frequency (0) to that frequency over the factor (1).
        let (stretch, magnitude): (Vec<f32>, f32) = match kind {
            "default" => return Ok(Rope { frequencies: plain.collect(), magnitude: 1.0 }),
            "linear" => (vec![1.0; head_dim / 2], 1.0),
            "llama3" => {
                let few = need("low_freq_factor", self.low_freq_factor)?;
                let many = need("high_freq_factor", self.high_freq_factor)?;
                (plain.clone().map(|frequency| 1.0 - ramp(original * frequency / TAU, few, many)).collect(), 1.0)
            }
            "yarn" => {
                ensure!(self.mscale.is_none(), "YaRN with mscale is not supported");
                let pair_that_turns = |turns: f32| dim * (original / (turns * TAU)).ln() / (2.0 * theta.ln());
                let mut first = pair_that_turns(self.beta_fast.unwrap_or(32.0));
                let mut last = pair_that_turns(self.beta_slow.unwrap_or(1.0));
                if self.truncate.unwrap_or(true) {
                    (first, last) = (first.floor(), last.ceil());
                }
                let stretch = (0..head_dim / 2).map(|pair| ramp(pair as f32, first.max(0.0), last.min(dim - 1.0)));
                let usual_magnitude = 1.0 + 0.1 * need("factor", self.factor)?.max(1.0).ln();
                (stretch.collect(), self.attention_factor.unwrap_or(usual_magnitude))
            }
            _ => bail!("the RoPE type {kind} is not supported; these are: default, linear, llama3, yarn"),
        };
        let factor = need("factor", self.factor)?;
        let frequencies = plain.zip(stretch).map(|(plain, stretch)| plain * (1.0 - stretch) + plain / factor * stretch);
        Ok(Rope { frequencies: frequencies.collect(), magnitude })
    }
}

/// 0 up to `from`, 1 from `to` on, and linear between.
fn ramp(value: f32, from: f32, to: f32) -> f32 {
    ((value - from) / (to - from).max(0.001)).clamp(0.0, 1.0)
}
