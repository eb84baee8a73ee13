//! Turns the tokens of one choice into events.

use std::sync::Arc;

use inflight_kernels::Pick;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::conventions::ChatConventions;
use super::{ChoiceEnd, EndReason, ReplyEvent};
use crate::parsers::{CallPart, Parts};
use crate::runner::{Ending, Output};
use crate::stats::FinishReason;

/// A prompt that its reply repeats.
#[derive(Clone)]
pub struct Echo {
    pub text: Arc<str>,
    pub first_token: u32,
    /// `max_tokens` was 0, so the one token that the step made is not wanted.
    pub is_prompt_only: bool,
}

#[derive(Clone)]
pub struct ChoiceReader {
    /// Until the first token.
    echo: Option<Echo>,
    /// If token ids were asked for.
    prompt_ids: Option<Arc<[u32]>>,
    include_reasoning: bool,
    conventions: Arc<ChatConventions>,
    call_ids: Xoshiro256PlusPlus,
    pub num_tokens: usize,
}

impl ChoiceReader {
    pub fn new(
        echo: Option<Echo>,
        include_reasoning: bool,
        conventions: Arc<ChatConventions>,
        call_id_seed: u64,
    ) -> Self {
        let call_ids = Xoshiro256PlusPlus::seed_from_u64(call_id_seed);
        Self { echo, prompt_ids: None, include_reasoning, conventions, call_ids, num_tokens: 0 }
    }

    pub fn return_token_ids(&mut self, prompt: Arc<[u32]>) {
        self.prompt_ids = Some(prompt);
    }

    pub fn read(&mut self, output: Output) -> Vec<ReplyEvent> {
        let Output { pick, parts, prompt_picks, ending, .. } = output;
        let mut events = Vec::new();
        let mut picks = Vec::new();
        let wants_logprobs = pick.logprobs.is_some();
        let mut wants_token = true;
        if let Some(echo) = self.echo.take() {
            events.push(ReplyEvent::Text(echo.text.to_string()));
            if wants_logprobs {
                // Nothing comes before the first token, so it has no score.
                picks.push(Pick { token: echo.first_token, logprobs: None });
                picks.extend(prompt_picks.iter().flatten().cloned());
            }
            wants_token = !echo.is_prompt_only;
        }
        if let Some(prompt) = &self.prompt_ids {
            let prompt = (self.num_tokens == 0).then(|| Arc::clone(prompt));
            events.push(ReplyEvent::TokenIds { prompt, token: wants_token.then_some(pick.token) });
        }
        if wants_token {
            self.num_tokens += 1;
            self.add_parts(parts, &mut events);
            picks.push(pick);
        }

        if wants_logprobs {
            events.push(ReplyEvent::Logprobs(picks));
        }
        if let Some(picks) = prompt_picks {
            events.push(ReplyEvent::PromptLogprobs(picks));
        }
        if let Some(ending) = ending {
            events.push(ReplyEvent::End(Box::new(self.end(*ending))));
        }
        events
    }

    fn add_parts(&mut self, parts: Parts, events: &mut Vec<ReplyEvent>) {
        if self.include_reasoning && !parts.reasoning.is_empty() {
            events.push(ReplyEvent::Reasoning(parts.reasoning));
        }
        if !parts.content.is_empty() {
            events.push(ReplyEvent::Text(parts.content));
        }
        for CallPart { index, name, arguments } in parts.calls {
            if let Some(name) = name {
                let id = self.conventions.new_call_id(&mut self.call_ids);
                events.push(ReplyEvent::CallStart { index, id, name });
            }
            if !arguments.is_empty() {
                events.push(ReplyEvent::CallArguments { index, text: arguments });
            }
        }
    }

    fn end(&self, Ending { stop_cause, has_chosen_calls, stats, .. }: Ending) -> ChoiceEnd {
        let has_stopped = stats.finish_reason == FinishReason::Stop && self.num_tokens > 0;
        let reason = match (has_stopped, has_chosen_calls) {
            (false, _) => EndReason::Length,
            (true, false) => EndReason::Stop,
            (true, true) => EndReason::ToolCalls,
        };
        ChoiceEnd { reason, stop_cause, stats }
    }
}
