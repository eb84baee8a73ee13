//! All that decides a sequence's next token and its text.
//!
//! Until the sequence ends, this is a function of the request and the tokens so far. So a new one that is given those
//! tokens through [`ReplyState::push`], and asked for no choice on the way, goes on exactly as the first would have.

use std::sync::Arc;
use std::time::Instant;

use inflight_kernels::{Choice, TokenMask};

use super::reply_text::ReplyText;
use super::{Request, StopCause, StopConditions};
use crate::constraint::{MaskStatus, Masks};
use crate::parsers::{Parts, Progress};
use crate::sampler::Sampler;
use crate::stats::FinishReason;
use crate::text::{IncrementalDecoder, Tokenizer};

pub struct ReplyState {
    num_tokens: usize,
    sampler: Sampler,
    masks: Option<Masks>,
    markers: Arc<[u32]>,
    stop: StopConditions,
    decoder: IncrementalDecoder,
    text: ReplyText,
}

/// How to pick a sequence's next token, or why it cannot be picked now.
pub enum NextChoice {
    Ready(Choice),
    MaskIsLate,
    GrammarFailed(String),
}

/// Why a token is its sequence's last.
pub struct Stopped {
    pub reason: FinishReason,
    pub cause: Option<StopCause>,
}

impl ReplyState {
    pub fn new(request: &Request, tokenizer: Arc<Tokenizer>) -> Self {
        Self {
            num_tokens: 0,
            sampler: Sampler::new(request.sampling.clone(), request.prompt_edits.clone()),
            masks: request.guide.clone().map(Masks::new),
            markers: Arc::clone(&request.markers),
            stop: request.stop.clone(),
            decoder: IncrementalDecoder::new(tokenizer, &request.prompt, request.skip_special_tokens),
            text: ReplyText::new(request.parser.clone(), &request.stop),
        }
    }

    /// Comes before the first choice. It starts a thread if there is a grammar.
    pub fn start_masks(&mut self) {
        if let Some(masks) = &mut self.masks {
            masks.start();
        }
    }

    /// A mask is waited for until `deadline`.
    pub fn next_choice(&mut self, deadline: Instant) -> NextChoice {
        let mut allowed = None;
        if let Some(masks) = &mut self.masks {
            match masks.next(deadline) {
                MaskStatus::Ready(mask) => allowed = Some(mask),
                MaskStatus::Late => return NextChoice::MaskIsLate,
                MaskStatus::Failed(cause) => return NextChoice::GrammarFailed(cause),
            }
        }
        NextChoice::Ready(self.choice_at(self.num_tokens, &self.sampler, allowed))
    }

    /// Not while its grammar is too slow for that, since the whole step would wait.
    pub fn can_look_ahead(&self) -> bool {
        self.masks.as_ref().is_none_or(Masks::can_look_ahead)
    }

    /// Starts on the masks for [`Self::choices_after`], if there is a grammar.
    pub fn look_ahead(&self, draft: &[u32]) {
        if let Some(masks) = &self.masks {
            masks.look_ahead(draft);
        }
    }

    /// After [`Self::next_choice`]: the choice that it would give after each token of `draft`, were that the next one.
    /// There are fewer where a grammar rules the draft out, ends, or is late.
    pub fn choices_after(&mut self, draft: &[u32], deadline: Instant) -> Vec<Choice> {
        if draft.is_empty() {
            return Vec::new();
        }
        let masks = match &mut self.masks {
            Some(masks) => masks.after_draft(deadline).into_iter().map(Some).collect(),
            None => vec![None; draft.len()],
        };
        let mut sampler = self.sampler.clone();
        let mut choices = Vec::new();
        for (&token, allowed) in draft.iter().zip(masks) {
            sampler.record(token);
            choices.push(self.choice_at(self.num_tokens + choices.len() + 1, &sampler, allowed));
        }
        choices
    }

    /// `sampler` has recorded `num_tokens`.
    fn choice_at(&self, num_tokens: usize, sampler: &Sampler, allowed: Option<TokenMask>) -> Choice {
        let mut banned = Vec::new();
        if num_tokens < self.stop.min_tokens {
            banned.extend(self.stop.end_tokens.iter().chain(&*self.stop.tokens));
        }
        let choice = sampler.next_choice(&banned);
        // A request has a grammar or a list of allowed tokens, and never both.
        Choice { allowed: allowed.or(choice.allowed), ..choice }
    }

    /// Returns what `token` releases, and whether it ends the sequence.
    pub fn push(&mut self, token: u32) -> (Parts, Option<Stopped>) {
        let mut stopped = self.stopped_by(token);
        self.num_tokens += 1;
        self.sampler.record(token);
        if let Some(masks) = &mut self.masks {
            masks.advance(token);
        }

        let mut piece = String::new();
        if stopped.is_none() || self.stop.include_stop {
            piece = self.decoder.push(token);
        }
        if stopped.is_none() && self.markers.contains(&token) {
            piece += &self.decoder.if_skipped(token);
        }
        let may_stop = self.num_tokens > self.stop.min_tokens;
        if stopped.is_none()
            && may_stop
            && piece.is_empty()
            && let Some(string) = self.stop_string_naming(token)
        {
            stopped = Some(Stopped { reason: FinishReason::Stop, cause: Some(StopCause::Text(string)) });
            if self.stop.include_stop {
                piece = self.decoder.if_skipped(token);
            }
        }
        if stopped.is_none() && self.num_tokens >= self.stop.max_tokens {
            stopped = Some(Stopped { reason: FinishReason::Length, cause: None });
        }
        if stopped.is_some() {
            piece += &self.decoder.flush();
        }

        let progress = match stopped {
            None => Progress::GoesOn,
            Some(Stopped { reason: FinishReason::Length, .. }) => Progress::CutShort,
            Some(_) => Progress::Ended,
        };
        let (parts, stop_string) = self.text.push(&piece, may_stop, progress);
        if let Some(string) = stop_string {
            stopped = Some(Stopped { reason: FinishReason::Stop, cause: Some(StopCause::Text(string)) });
        }
        (parts, stopped)
    }

    /// Whether the latest choice could give only an end token.
    pub fn is_at_grammar_end(&self) -> bool {
        self.masks.as_ref().is_some_and(Masks::is_at_end)
    }

    /// Before a token that was picked elsewhere, where [`Self::is_at_grammar_end`] held.
    pub fn set_at_grammar_end(&mut self) {
        if let Some(masks) = &mut self.masks {
            masks.set_at_end();
        }
    }

    pub fn has_chosen_calls(&self) -> bool {
        self.text.has_chosen_calls()
    }

    /// A special token that is left out of the text can still be a stop string.
    fn stop_string_naming(&self, token: u32) -> Option<String> {
        if self.stop.strings.is_empty() {
            return None;
        }
        self.stop.strings.naming(&self.decoder.if_skipped(token)).cloned()
    }

    /// Whether the token itself stops the sequence, whatever its text.
    fn stopped_by(&self, token: u32) -> Option<Stopped> {
        if self.is_at_grammar_end() || self.stop.end_tokens.contains(&token) {
            Some(Stopped { reason: FinishReason::Stop, cause: None })
        } else if self.stop.tokens.contains(&token) {
            Some(Stopped { reason: FinishReason::Stop, cause: Some(StopCause::Token(token)) })
        } else {
            None
        }
    }
}
