//! What the runner keeps for one sequence: its timeline, its text, and the way back to its client.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::{Event, Output, Request, StopCause, StopConditions};
use crate::load::SequenceShare;
use crate::sampler::Sampler;
use crate::stats::{FinishReason, RequestStateStats};
use crate::text::{IncrementalDecoder, StopScanner, Tokenizer};

pub struct Sequence {
    pub stats: RequestStateStats,
    pub sampler: Sampler,
    pub share: Arc<SequenceShare>,
    pub client: Client,
    stop: StopConditions,
    decoder: IncrementalDecoder,
    scanner: StopScanner,
}

pub struct Client {
    index: usize,
    events: UnboundedSender<Event>,
}

impl Client {
    pub fn is_gone(&self) -> bool {
        self.events.is_closed()
    }

    pub fn send(&self, output: Result<Output, String>) {
        // A client that has gone is noticed before the next step.
        let _ = self.events.send(Event { index: self.index, output });
    }
}

/// Why a token is its sequence's last.
pub struct Stopped {
    pub reason: FinishReason,
    pub cause: Option<StopCause>,
}

impl Sequence {
    pub fn new(
        request: &Request,
        index: usize,
        tokenizer: Arc<Tokenizer>,
        share: Arc<SequenceShare>,
        events: UnboundedSender<Event>,
        now: Instant,
    ) -> Self {
        let Request { id, arrival_time, prompt, sampling, stop, skip_special_tokens } = request;
        Self {
            stats: RequestStateStats::new(id.clone(), prompt.len(), stop.max_tokens, *arrival_time, now),
            sampler: Sampler::new(sampling.clone()),
            share,
            client: Client { index, events },
            stop: stop.clone(),
            decoder: IncrementalDecoder::new(tokenizer, prompt, *skip_special_tokens),
            scanner: StopScanner::new(Arc::clone(&stop.strings), stop.include_stop),
        }
    }

    /// The text that `token` releases, and whether it ends the sequence. `stats` must have recorded it.
    pub fn read_token(&mut self, token: u32) -> (String, Option<Stopped>) {
        let stop = |cause| Some(Stopped { reason: FinishReason::Stop, cause });
        let mut stopped = if self.stop.end_tokens.contains(&token) {
            stop(None)
        } else if self.stop.tokens.contains(&token) {
            stop(Some(StopCause::Token(token)))
        } else {
            None
        };
        let mut piece =
            if stopped.is_none() || self.stop.include_stop { self.decoder.push(token) } else { String::new() };
        if stopped.is_none() && self.stats.num_generation_tokens() >= self.stop.max_tokens {
            stopped = Some(Stopped { reason: FinishReason::Length, cause: None });
        }
        if stopped.is_some() {
            piece += &self.decoder.flush();
        }

        let (mut text, stop_string) = self.scanner.push(&piece);
        if let Some(string) = stop_string {
            stopped = stop(Some(StopCause::Text(string)));
        } else if stopped.is_some() {
            text += &self.scanner.flush();
        }
        if !text.is_empty() {
            self.stats.record_content();
        }
        (text, stopped)
    }
}
