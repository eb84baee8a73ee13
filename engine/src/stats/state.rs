use std::time::{Duration, Instant};

use super::{FinishReason, FinishedRequestStats};

/// How long one token took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenLatency {
    /// From the request's arrival.
    First(Duration),
    /// From the token before.
    Gap(Duration),
}

/// Where a timeline stood when a token was made. From the stamps of all its tokens, another engine can rebuild it.
#[derive(Clone, Copy, Debug)]
pub struct TokenStamp {
    pub made_at: Instant,
    pub queued_at: Instant,
    pub scheduled_at: Instant,
    pub num_cached_tokens: usize,
    pub num_preemptions: usize,
    pub num_hand_overs: usize,
}

#[derive(Debug)]
pub struct RequestStateStats {
    request_id: String,
    num_prompt_tokens: usize,
    max_tokens_param: usize,
    num_cached_tokens: usize,
    num_preemptions: usize,
    num_hand_overs: usize,
    arrival_time: Instant,
    queued_ts: Instant,
    scheduled_ts: Option<Instant>,
    first_token_ts: Option<Instant>,
    first_content_ts: Option<Instant>,
    last_token_ts: Option<Instant>,
    inter_token_latencies: Vec<Duration>,
}

impl RequestStateStats {
    pub fn new(
        request_id: String,
        num_prompt_tokens: usize,
        max_tokens_param: usize,
        arrival_time: Instant,
        queued_ts: Instant,
    ) -> Self {
        Self {
            request_id,
            num_prompt_tokens,
            max_tokens_param,
            num_cached_tokens: 0,
            num_preemptions: 0,
            num_hand_overs: 0,
            arrival_time,
            queued_ts,
            scheduled_ts: None,
            first_token_ts: None,
            first_content_ts: None,
            last_token_ts: None,
            inter_token_latencies: Vec::new(),
        }
    }

    pub fn num_prompt_tokens(&self) -> usize {
        self.num_prompt_tokens
    }

    pub fn num_cached_tokens(&self) -> usize {
        self.num_cached_tokens
    }

    pub fn num_generation_tokens(&self) -> usize {
        self.inter_token_latencies.len() + usize::from(self.first_token_ts.is_some())
    }

    /// Returns whether this is the first time. A return from preemption changes nothing.
    pub fn record_scheduled(&mut self, num_cached_tokens: usize, now: Instant) -> bool {
        let first = self.scheduled_ts.is_none();
        if first {
            self.scheduled_ts = Some(now);
            self.num_cached_tokens = num_cached_tokens;
        }
        first
    }

    /// Its first step could not begin before `time`, since the device was still busy with the one before.
    pub fn delay_scheduled(&mut self, time: Instant) {
        self.scheduled_ts = self.scheduled_ts.map(|scheduled| scheduled.max(time));
    }

    pub fn record_preemption(&mut self) {
        self.num_preemptions += 1;
    }

    pub fn record_token(&mut self, now: Instant) -> TokenLatency {
        match self.last_token_ts.replace(now) {
            None => {
                self.first_token_ts = Some(now);
                TokenLatency::First(now - self.arrival_time)
            }
            Some(previous) => {
                self.inter_token_latencies.push(now - previous);
                TokenLatency::Gap(now - previous)
            }
        }
    }

    /// For a token that was made at `made_at`.
    pub fn stamp(&self, made_at: Instant) -> TokenStamp {
        TokenStamp {
            made_at,
            queued_at: self.queued_ts,
            scheduled_at: self.scheduled_ts.unwrap_or(made_at),
            num_cached_tokens: self.num_cached_tokens,
            num_preemptions: self.num_preemptions,
            num_hand_overs: self.num_hand_overs,
        }
    }

    /// For a token that another engine made. The first one made here then has the whole pause as its gap.
    pub fn record_past_token(&mut self, stamp: TokenStamp) {
        self.queued_ts = stamp.queued_at;
        self.scheduled_ts = Some(stamp.scheduled_at);
        self.num_cached_tokens = stamp.num_cached_tokens.min(self.num_prompt_tokens);
        self.num_preemptions = stamp.num_preemptions;
        self.num_hand_overs = stamp.num_hand_overs;
        self.record_token(stamp.made_at);
    }

    pub fn set_num_hand_overs(&mut self, count: usize) {
        self.num_hand_overs = count;
    }

    /// Notes that the latest token gave the client text.
    pub fn record_content(&mut self) {
        if self.first_content_ts.is_none() {
            self.first_content_ts = self.last_token_ts;
        }
    }

    /// For a call that generates nothing. Its result is timed as a first token would be.
    pub fn finish_pooled(mut self, now: Instant) -> FinishedRequestStats {
        self.record_token(now);
        FinishedRequestStats { num_generation_tokens: 0, decode_time: None, ..self.finish(FinishReason::Stop, now) }
    }

    /// Takes `self`, so no timing can stay behind when the request is dropped.
    pub fn finish(self, finish_reason: FinishReason, now: Instant) -> FinishedRequestStats {
        let between = |from: Option<Instant>, to: Option<Instant>| Some(to? - from?);
        FinishedRequestStats {
            finish_reason,
            num_prompt_tokens: self.num_prompt_tokens,
            num_cached_tokens: self.num_cached_tokens,
            num_generation_tokens: self.num_generation_tokens(),
            num_preemptions: self.num_preemptions,
            num_hand_overs: self.num_hand_overs,
            max_tokens_param: self.max_tokens_param,
            e2e_latency: now - self.arrival_time,
            queued_time: self.scheduled_ts.unwrap_or(now) - self.queued_ts,
            time_to_first_token: between(Some(self.arrival_time), self.first_token_ts),
            prefill_time: between(self.scheduled_ts, self.first_token_ts),
            time_to_first_content: between(self.scheduled_ts, self.first_content_ts),
            decode_time: between(self.first_token_ts, self.last_token_ts),
            inference_time: between(self.scheduled_ts, self.last_token_ts),
            request_id: self.request_id,
            inter_token_latencies: self.inter_token_latencies,
        }
    }
}
