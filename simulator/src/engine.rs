//! The model of one pod: continuous batching, in steps that take a fixed time and a little more for each token.

use std::time::Duration;

use crate::trace::Request;

/// The engine's default `--max-num-batched-tokens` on a GPU.
const MAX_STEP_TOKENS: u32 = 2048;

#[derive(Clone, Copy, Debug)]
pub struct EngineModel {
    /// The most sequences that run at once.
    pub slots: usize,
    /// What a step takes however few tokens it computes.
    pub step_time: Duration,
    /// What each token adds to its step.
    pub token_time: Duration,
}

/// A request, and how far it has come.
pub struct Sequence {
    pub arrival: Duration,
    /// For a slot, at first and after each hand-over.
    pub waited: Duration,
    /// Its prompt and its reply so far.
    known_tokens: u32,
    prompt_tokens_left: u32,
    reply_tokens_left: u32,
    has_first_token: bool,
    /// How many of its tokens the current step computes.
    scheduled_tokens: u32,
}

impl From<Request> for Sequence {
    fn from(request: Request) -> Self {
        Self {
            arrival: request.arrival,
            waited: Duration::ZERO,
            known_tokens: request.prompt_tokens + request.cached_tokens,
            prompt_tokens_left: request.prompt_tokens,
            reply_tokens_left: request.generated_tokens.max(1),
            has_first_token: false,
            scheduled_tokens: 0,
        }
    }
}

#[derive(Default)]
pub struct Engine {
    sequences: Vec<Sequence>,
    /// Of the step that is under way.
    step_duration: Option<Duration>,
}

/// What one step made.
#[derive(Default)]
pub struct StepOutput {
    pub duration: Duration,
    /// The arrival of each request that now has its first token.
    pub first_token_arrivals: Vec<Duration>,
    /// Tokens other than a reply's first.
    pub later_tokens: u64,
    pub finished: u64,
}

impl Engine {
    pub fn requests(&self) -> usize {
        self.sequences.len()
    }

    /// It joins the next step.
    pub fn admit(&mut self, sequence: Sequence) {
        self.sequences.push(sequence);
    }

    /// Gives up every sequence in the middle of its step. The next engine computes all their tokens again.
    pub fn hand_over(&mut self) -> Vec<Sequence> {
        for sequence in &mut self.sequences {
            sequence.prompt_tokens_left = sequence.known_tokens;
            sequence.scheduled_tokens = 0;
        }
        std::mem::take(&mut self.sequences)
    }

    /// How long the step will take, unless one is under way or there is nothing to do.
    pub fn begin_step(&mut self, model: &EngineModel) -> Option<Duration> {
        if self.step_duration.is_some() || self.sequences.is_empty() {
            return None;
        }
        let mut tokens = 0;
        for sequence in &mut self.sequences {
            sequence.scheduled_tokens = sequence.prompt_tokens_left.max(1).min(MAX_STEP_TOKENS - tokens);
            tokens += sequence.scheduled_tokens;
        }
        self.step_duration = Some(model.step_time + model.token_time * tokens);
        self.step_duration
    }

    pub fn end_step(&mut self) -> StepOutput {
        let mut output =
            StepOutput { duration: self.step_duration.take().unwrap_or_default(), ..StepOutput::default() };
        for sequence in &mut self.sequences {
            let computed = std::mem::take(&mut sequence.scheduled_tokens);
            sequence.prompt_tokens_left = sequence.prompt_tokens_left.saturating_sub(computed);
            if computed == 0 || sequence.prompt_tokens_left > 0 {
                continue;
            }
            if sequence.has_first_token {
                output.later_tokens += 1;
            } else {
                sequence.has_first_token = true;
                output.first_token_arrivals.push(sequence.arrival);
            }
            sequence.known_tokens += 1;
            sequence.reply_tokens_left -= 1;
            if sequence.reply_tokens_left == 0 {
                output.finished += 1;
            }
        }
        if output.finished > 0 {
            self.sequences.retain(|sequence| sequence.reply_tokens_left > 0);
        }
        output
    }
}
