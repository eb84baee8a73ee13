use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    Length,
    /// The client went away.
    Abort,
    Error,
    /// Another engine goes on with it, and will write its record.
    HandedOver,
}

impl FinishReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Abort => "abort",
            Self::Error => "error",
            Self::HandedOver => "handed_over",
        }
    }
}

/// The record of one sequence. An interval whose end never came is `None`, not 0.
#[derive(Clone, Debug)]
pub struct FinishedRequestStats {
    pub request_id: String,
    pub finish_reason: FinishReason,
    pub num_prompt_tokens: usize,
    pub num_cached_tokens: usize,
    pub num_generation_tokens: usize,
    pub num_preemptions: usize,
    pub num_hand_overs: usize,
    pub max_tokens_param: usize,
    /// Arrival to the end.
    pub e2e_latency: Duration,
    /// Queued to first scheduled, or to the end for a sequence that never was.
    pub queued_time: Duration,
    /// Arrival to first token.
    pub time_to_first_token: Option<Duration>,
    /// First scheduled to first token.
    pub prefill_time: Option<Duration>,
    /// First scheduled to the first token that gave text.
    pub time_to_first_content: Option<Duration>,
    /// First token to last token.
    pub decode_time: Option<Duration>,
    /// First scheduled to last token.
    pub inference_time: Option<Duration>,
    /// Every gap, in order: n - 1 of them for n tokens.
    pub inter_token_latencies: Vec<Duration>,
}

impl FinishedRequestStats {
    pub fn mean_time_per_output_token(&self) -> Option<Duration> {
        self.decode_time?.checked_div(self.inter_token_latencies.len().try_into().ok()?)
    }

    /// By nearest rank, so the result is a gap that happened. 100 gives the worst.
    pub fn inter_token_percentile(&self, percent: usize) -> Option<Duration> {
        let mut gaps = self.inter_token_latencies.clone();
        let index = (gaps.len() * percent).div_ceil(100).checked_sub(1)?;
        let (_, gap, _) = gaps.select_nth_unstable(index);
        Some(*gap)
    }
}
