//! What an engine writes down of a reply, so that another can go on with it: a [`Start`], and then [`Entry`]s.
//!
//! A gateway keeps it, and only an engine with the same fingerprint reads it. Its times count from the request's
//! arrival at the first engine, since no two pods share a clock.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use inflight_kernels::{Logprobs, Pick};
use inflight_protocol::Fingerprint;
use inflight_protocol::resuming::Fingerprints;
use inflight_serving::ApiError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frontend::{Arrival, Origin};
use crate::runner::{Output, Past, PastToken};
use crate::stats::TokenStamp;

/// It is part of every fingerprint. Raise it when the types here change, or the way that a seed gives tokens or ids.
pub const JOURNAL_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub fingerprints: Fingerprints,
    /// Of the prompts' tokens.
    pub prompts: Fingerprint,
    pub origin: Origin,
    /// Of the first choice.
    pub seed: u64,
    /// At the gateway, before the first engine.
    pub waited: Duration,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    /// It comes with a choice's first token.
    Prompt {
        choice: usize,
        prompt: PromptEntry,
    },
    Token {
        choice: usize,
        token: TokenEntry,
    },
    /// What follows is another engine's.
    HandOver,
}

#[derive(Serialize, Deserialize)]
struct PromptEntry {
    queued_at: Duration,
    scheduled_at: Duration,
    num_cached_tokens: usize,
    picks: Option<Vec<PickEntry>>,
}

#[derive(Serialize, Deserialize)]
struct TokenEntry {
    pick: PickEntry,
    made_at: Duration,
    num_preemptions: usize,
    num_text_bytes: usize,
    is_last: bool,
    is_grammar_end: bool,
}

#[derive(Serialize, Deserialize)]
struct PickEntry {
    token: u32,
    logprobs: Option<LogprobsEntry>,
}

#[derive(Serialize, Deserialize)]
struct LogprobsEntry {
    picked: f32,
    rank: u32,
    top: Vec<(u32, f32)>,
}

impl From<&Pick> for PickEntry {
    fn from(Pick { token, logprobs }: &Pick) -> Self {
        let logprobs = logprobs.clone().map(|Logprobs { picked, rank, top }| LogprobsEntry { picked, rank, top });
        Self { token: *token, logprobs }
    }
}

impl From<PickEntry> for Pick {
    fn from(PickEntry { token, logprobs }: PickEntry) -> Self {
        Self { token, logprobs: logprobs.map(|LogprobsEntry { picked, rank, top }| Logprobs { picked, rank, top }) }
    }
}

pub struct JournalWriter {
    first_arrival: Instant,
    /// The choices that this engine has made a token for.
    known_choices: HashSet<usize>,
    unsent: Vec<u8>,
}

impl JournalWriter {
    pub fn begin(start: &Start, first_arrival: Instant) -> Self {
        let mut writer = Self { first_arrival, known_choices: HashSet::new(), unsent: Vec::new() };
        writer.write(start);
        writer
    }

    /// For a journal that another engine began.
    pub fn resume(first_arrival: Instant) -> Self {
        let mut writer = Self { first_arrival, known_choices: HashSet::new(), unsent: Vec::new() };
        writer.write(&Entry::HandOver);
        writer
    }

    pub fn add_token(&mut self, choice: usize, output: &Output) {
        let Output { pick, parts, prompt_picks, stamp, ending } = output;
        if self.known_choices.insert(choice) {
            let prompt = PromptEntry {
                queued_at: stamp.queued_at - self.first_arrival,
                scheduled_at: stamp.scheduled_at - self.first_arrival,
                num_cached_tokens: stamp.num_cached_tokens,
                picks: prompt_picks.as_ref().map(|picks| picks.iter().map(PickEntry::from).collect()),
            };
            self.write(&Entry::Prompt { choice, prompt });
        }
        let token = TokenEntry {
            pick: pick.into(),
            made_at: stamp.made_at - self.first_arrival,
            num_preemptions: stamp.num_preemptions,
            num_text_bytes: parts.num_bytes(),
            is_last: ending.is_some(),
            is_grammar_end: ending.as_ref().is_some_and(|ending| ending.is_grammar_end),
        };
        self.write(&Entry::Token { choice, token });
    }

    /// What has been written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsent)
    }

    fn write(&mut self, value: &impl Serialize) {
        postcard::to_io(value, &mut self.unsent).expect("a vector takes any write");
    }
}

/// A journal that has come back from a gateway.
pub struct Journal {
    pub start: Start,
    entries: Vec<Entry>,
}

impl Journal {
    pub fn read(mut bytes: &[u8]) -> Result<Self, ApiError> {
        let start = take(&mut bytes)?;
        let mut entries = Vec::new();
        while !bytes.is_empty() {
            entries.push(take(&mut bytes)?);
        }
        Ok(Self { start, entries })
    }

    /// How the request reached the first engine, by this engine's clock. `arrival` is how it reached this one.
    pub fn first_arrival(&self, arrival: Arrival) -> Result<Arrival, ApiError> {
        // The gateway has timed both. It rounds to milliseconds, which must not put a token in the future.
        let mut age = arrival.waited.saturating_sub(self.start.waited);
        for entry in &self.entries {
            if let Entry::Token { token, .. } = entry {
                age = age.max(token.made_at);
            }
        }
        // The gateway's wait is at most that, so more means damage.
        let is_plausible = age <= Duration::from_millis(u32::MAX.into());
        let time = arrival.time.checked_sub(age).filter(|_| is_plausible).ok_or_else(damaged)?;
        Ok(Arrival { time, waited: self.start.waited, origin: self.start.origin.clone(), ..arrival })
    }

    pub fn into_past(self, first_arrival: Instant, vocab_size: usize) -> Result<Past, ApiError> {
        let mut past = Past::default();
        let mut prompts = HashMap::new();
        for entry in self.entries {
            match entry {
                Entry::Prompt { choice, prompt } => _ = prompts.insert(choice, prompt),
                Entry::Token { token, .. } if token.pick.token as usize >= vocab_size => return Err(damaged()),
                Entry::Token { choice, token } => {
                    let prompt = prompts.get_mut(&choice).ok_or_else(damaged)?;
                    let stamp = TokenStamp {
                        made_at: first_arrival + token.made_at,
                        queued_at: first_arrival + prompt.queued_at.min(token.made_at),
                        scheduled_at: first_arrival + prompt.scheduled_at.min(token.made_at),
                        num_cached_tokens: prompt.num_cached_tokens,
                        num_preemptions: token.num_preemptions,
                        num_hand_overs: past.num_hand_overs,
                    };
                    past.tokens.push(PastToken {
                        index: choice,
                        pick: token.pick.into(),
                        prompt_picks: prompt.picks.take().map(|picks| picks.into_iter().map(Pick::from).collect()),
                        stamp,
                        is_grammar_end: token.is_grammar_end,
                        num_text_bytes: token.num_text_bytes,
                        is_last: token.is_last,
                    });
                }
                Entry::HandOver => past.num_hand_overs += 1,
            }
        }
        past.num_hand_overs += 1;
        Ok(past)
    }
}

fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, ApiError> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| damaged())?;
    *bytes = rest;
    Ok(value)
}

fn damaged() -> ApiError {
    ApiError::status(StatusCode::CONFLICT, "the reply cannot be resumed: its journal is damaged")
}
