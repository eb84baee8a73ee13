//! For tests that compare the replies of two runners.

use std::num::NonZeroUsize;

use inflight_engine::kv::CacheShape;
use inflight_engine::model::{CacheSize, Decoder, DecoderLimits, Executor, ModelConfig, Weights};
use inflight_engine::runner::Limits;
use inflight_kernels::{Batch, Choice, Cpu, Picks};
use serde_json::{Value, json};

use super::{END, Server, merged};

/// A random model on the CPU, whose results are the same in any batch. So replies can be compared to the last bit.
pub struct RandomModel {
    decoder: Decoder<Cpu>,
    is_asynchronous: bool,
}

impl RandomModel {
    pub async fn serve(family: &Value, limits: Limits, is_asynchronous: bool) -> Server {
        let config = json!({
            "vocab_size": 258, "hidden_size": 64, "intermediate_size": 64,
            "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256,
        });
        let config =
            ModelConfig::from_json(serde_json::from_value(merged(&config, family)).unwrap(), &Default::default())
                .unwrap();
        let sizes = DecoderLimits {
            max_rows: 64,
            max_scored_rows: 128,
            max_sequences: limits.max_num_seqs,
            max_positions: limits.max_model_len,
            lora: None,
        };
        let (cpu, weights) = (Cpu::new(NonZeroUsize::MIN), Weights::random(&config));
        let num_states = if config.state_bytes() > 0 { limits.max_num_seqs + 4 } else { 0 };
        let size = CacheSize { num_blocks: limits.num_blocks, num_states };
        let decoder = Decoder::load(cpu, &config, &weights, sizes, |_| Ok(size)).unwrap();
        Server::with_model(Self { decoder, is_asynchronous }, limits).await
    }
}

impl Executor for RandomModel {
    fn is_asynchronous(&self) -> bool {
        self.is_asynchronous
    }

    fn cache_shape(&self) -> CacheShape {
        self.decoder.cache_shape()
    }

    fn start_forward(&mut self, batch: &Batch) -> anyhow::Result<()> {
        self.decoder.start_forward(batch)
    }

    fn start_pick(&mut self, choices: &[Choice]) -> anyhow::Result<()> {
        self.decoder.start_pick(choices)
    }

    fn finish_pick(&mut self) -> anyhow::Result<Picks> {
        self.decoder.finish_pick()
    }
}

/// Every way for a token to depend on the one before, and for a reply to end. All prompts begin alike.
pub fn requests() -> Vec<Value> {
    let letters = json!({"97": 20, "98": 20, "99": 20, "100": 20});
    let kinds = [
        json!({"max_tokens": 1}),
        json!({"max_tokens": 2, "n": 3}),
        json!({"temperature": 0, "frequency_penalty": 0.5, "presence_penalty": 0.3, "repetition_penalty": 1.3}),
        json!({"logit_bias": letters, "frequency_penalty": 1.0, "top_k": 3}),
        json!({"logit_bias": letters, "stop": ["abc", "dd"]}),
        json!({"logit_bias": letters, "stop_token_ids": [100], "min_tokens": 5}),
        json!({"logit_bias": {END.to_string(): 4}}),
        json!({"structured_outputs": {"regex": "(ab|cd){3,9}x[0-9]{4}"}}),
        json!({"structured_outputs": {"choice": ["yes", "no", "it depends"]}}),
        json!({"echo": true, "max_tokens": 3}),
    ];
    let mut requests = Vec::new();
    for (seed, kind) in kinds.iter().cycle().take(3 * kinds.len()).enumerate() {
        let prompt = format!("A prompt that every request shares{}", ".".repeat(seed));
        requests.push(merged(&json!({"prompt": prompt, "seed": seed, "max_tokens": 40, "logprobs": 2}), kind));
    }
    requests
}
