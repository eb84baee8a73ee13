//! One decoder layer's weights, found under transformers' names and moved to the device.

use anyhow::Result;
use inflight_kernels::{Backend, Norm, QkNorm};

use super::{ModelConfig, Weights};

pub struct Layer<B: Backend> {
    pub attention_norm: Norm<B::Vector>,
    pub qkv: B::Matrix,
    pub qk_norm: Option<QkNorm<B::Vector>>,
    pub attention_output: B::Matrix,
    pub mlp_norm: Norm<B::Vector>,
    pub gate_up: B::Matrix,
    pub down: B::Matrix,
}

pub struct Loader<'a, B> {
    pub backend: &'a B,
    pub config: &'a ModelConfig,
    pub weights: &'a Weights,
}

impl<B: Backend> Loader<'_, B> {
    pub fn layer(&self, index: usize) -> Result<Layer<B>> {
        let ModelConfig { hidden_size: hidden, intermediate_size: inner, heads, .. } = *self.config;
        let name = |module: &str| format!("model.layers.{index}.{module}");
        let qkv = [
            (name("self_attn.q_proj"), heads.query_width()),
            (name("self_attn.k_proj"), heads.kv_width()),
            (name("self_attn.v_proj"), heads.kv_width()),
        ];
        let output = [(name("self_attn.o_proj"), hidden)];
        let gate_up = [(name("mlp.gate_proj"), inner), (name("mlp.up_proj"), inner)];
        let qk_norm = || -> Result<_> {
            let head_norm = |module: &str| self.norm(&name(module), heads.dim);
            Ok(QkNorm { query: head_norm("self_attn.q_norm")?, key: head_norm("self_attn.k_norm")? })
        };
        Ok(Layer {
            attention_norm: self.norm(&name("input_layernorm"), hidden)?,
            qkv: self.matrix(&qkv, hidden, self.config.qkv_bias)?,
            qk_norm: self.config.qk_norm.then(qk_norm).transpose()?,
            attention_output: self.matrix(&output, heads.query_width(), self.config.attention_output_bias)?,
            mlp_norm: self.norm(&name("post_attention_layernorm"), hidden)?,
            gate_up: self.matrix(&gate_up, hidden, self.config.mlp_bias)?,
            down: self.matrix(&[(name("mlp.down_proj"), hidden)], inner, self.config.mlp_bias)?,
        })
    }

    /// A matrix with a row for each token of the vocabulary.
    pub fn token_table(&self, module: &str) -> Result<B::Matrix> {
        self.matrix(&[(module.to_owned(), self.config.vocab_size)], self.config.hidden_size, false)
    }

    pub fn norm(&self, module: &str, width: usize) -> Result<Norm<B::Vector>> {
        let weight: Vec<f32> = self.weights.tensor(&format!("{module}.weight"), &[width])?.values().collect();
        Ok(Norm { weight: self.backend.vector(&weight)?, epsilon: self.config.norm_epsilon })
    }

    /// Stacks modules that share an input, each given with its number of outputs, so that one pass serves them all.
    fn matrix(&self, modules: &[(String, usize)], inputs: usize, has_bias: bool) -> Result<B::Matrix> {
        let (mut parts, mut bias) = (Vec::new(), Vec::new());
        for (module, outputs) in modules {
            parts.push(self.weights.tensor(&format!("{module}.weight"), &[*outputs, inputs])?);
            if has_bias {
                bias.extend(self.weights.tensor(&format!("{module}.bias"), &[*outputs])?.values());
            }
        }
        Ok(self.backend.matrix(&parts, has_bias.then_some(&bias))?)
    }
}
