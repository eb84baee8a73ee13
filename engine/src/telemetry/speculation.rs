//! vLLM's counters of speculative decoding.

use prometheus::{IntCounter, Result};

use super::family::Family;

pub struct SpeculationMetrics {
    drafts: IntCounter,
    draft_tokens: IntCounter,
    accepted: IntCounter,
    accepted_by_position: Vec<IntCounter>,
}

impl SpeculationMetrics {
    pub fn new(engine: &Family, max_draft_tokens: usize) -> Result<Self> {
        let at = |position: usize| {
            let help = "Accepted draft tokens, by their place in the draft.";
            engine.with("position", position).counter("vllm:spec_decode_num_accepted_tokens_per_pos_total", help)
        };
        Ok(Self {
            drafts: engine.counter("vllm:spec_decode_num_drafts_total", "Drafts that a step has checked.")?,
            draft_tokens: engine.counter("vllm:spec_decode_num_draft_tokens_total", "Tokens in checked drafts.")?,
            accepted: engine.counter("vllm:spec_decode_num_accepted_tokens_total", "Accepted draft tokens.")?,
            accepted_by_position: (0..max_draft_tokens).map(at).collect::<Result<_>>()?,
        })
    }

    pub fn record_draft(&self, num_tokens: usize) {
        self.drafts.inc();
        self.draft_tokens.inc_by(num_tokens as u64);
    }

    pub fn record_accepted(&self, position: usize) {
        self.accepted.inc();
        self.accepted_by_position[position].inc();
    }
}
