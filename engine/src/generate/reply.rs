//! A submitted request: follows all its choices until they have ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use inflight_serving::ApiError;

use super::choice::ChoiceReader;
use super::prepare::PreparedRequest;
use super::resuming::ResumableReply;
use super::{Generator, TokenEvents, Usage};
use crate::runner::{Event, Failure, Generation, Output};

pub enum Next {
    /// It is not new if another engine made it, and the client has had it.
    Token { events: TokenEvents, is_new: bool },
    /// Every choice has ended.
    End,
    /// Every choice has ended or has been stopped for a hand-over.
    HandedOver,
    /// This engine cannot go on, and another can.
    EngineFailed,
}

/// Dropping it cancels what has not ended.
pub struct Reply {
    /// Those of the request's schemas that the reply is not held to.
    pub unenforced_keywords: BTreeSet<String>,
    pub(crate) resumable: Option<ResumableReply>,
    generator: Arc<Generator>,
    generation: Generation,
    choices: Vec<ChoiceReader>,
    choices_per_prompt: usize,
    num_open_choices: usize,
    /// Of the open ones.
    num_handed_over: usize,
    prompt_tokens: usize,
    completion_tokens: usize,
    /// Of the prompts whose first choice has ended.
    cached_tokens: usize,
    num_open_prompts: usize,
}

impl Reply {
    pub(super) fn new(
        generator: Arc<Generator>,
        generation: Generation,
        prepared: PreparedRequest,
        resumable: Option<ResumableReply>,
        unenforced_keywords: BTreeSet<String>,
    ) -> Self {
        let PreparedRequest { choices, choices_per_prompt, prompt_tokens, .. } = prepared;
        Self {
            unenforced_keywords,
            resumable,
            num_handed_over: 0,
            generator,
            generation,
            choices_per_prompt,
            num_open_choices: choices.len(),
            prompt_tokens,
            completion_tokens: 0,
            cached_tokens: 0,
            num_open_prompts: choices.len() / choices_per_prompt,
            choices,
        }
    }

    /// Nothing follows an error.
    pub async fn next(&mut self) -> Result<Next, ApiError> {
        let next = self.next_from_runner().await;
        if let Some(resumable) = &self.resumable
            && next.as_ref().is_err_and(ApiError::is_server_fault)
        {
            // What is left of the reply then stops without a record.
            resumable.hand_over.set();
            return Ok(Next::EngineFailed);
        }
        next
    }

    async fn next_from_runner(&mut self) -> Result<Next, ApiError> {
        while self.num_open_choices > self.num_handed_over {
            let Event { index, output } = self.generator.frontend.wait_for_runner(self.generation.next()).await?;
            match output {
                Ok(output) => return Ok(self.next_token(index, output)),
                Err(Failure::HandedOver) => self.num_handed_over += 1,
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(if self.num_handed_over > 0 { Next::HandedOver } else { Next::End })
    }

    /// What the journal has gained since the last call, if there is one.
    pub fn take_journal(&mut self) -> Vec<u8> {
        self.resumable.as_mut().map(|resumable| resumable.journal.take()).unwrap_or_default()
    }

    fn next_token(&mut self, index: usize, output: Output) -> Next {
        if let Some(resumable) = &mut self.resumable {
            if resumable.num_to_replay > 0 {
                resumable.num_to_replay -= 1;
                return Next::Token { events: self.read(index, output), is_new: false };
            }
            resumable.journal.add_token(index, &output);
        }
        Next::Token { events: self.read(index, output), is_new: true }
    }

    fn read(&mut self, index: usize, output: Output) -> TokenEvents {
        if let Some(ending) = &output.ending {
            self.num_open_choices -= 1;
            if index.is_multiple_of(self.choices_per_prompt) {
                self.num_open_prompts -= 1;
                self.cached_tokens += ending.stats.num_cached_tokens;
            }
        }
        let choice = &mut self.choices[index];
        let tokens_before = choice.num_tokens;
        let events = choice.read(output);
        self.completion_tokens += choice.num_tokens - tokens_before;
        TokenEvents { choice: index, events, usage: self.usage(), is_last: self.num_open_choices == 0 }
    }

    fn usage(&self) -> Usage {
        Usage {
            prompt_tokens: self.prompt_tokens,
            completion_tokens: self.completion_tokens,
            cached_tokens: (self.num_open_prompts == 0).then_some(self.cached_tokens),
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.num_open_choices > 0 && self.resumable.as_ref().is_some_and(|resumable| resumable.hand_over.is_set()) {
            // The next engine will count it.
            return;
        }
        for choices in self.choices.chunks(self.choices_per_prompt) {
            let longest = choices.iter().map(|choice| choice.num_tokens).max().unwrap_or(0);
            self.generator.engine.status.metrics.calls.record_prompt_answered(choices.len(), longest);
        }
    }
}
