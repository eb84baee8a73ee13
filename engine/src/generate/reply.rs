//! A submitted request: follows all its choices until they have ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use inflight_serving::ApiError;

use super::choice::ChoiceReader;
use super::{Generator, TokenEvents, Usage};
use crate::runner::{Event, Generation};

/// Dropping it cancels what has not ended.
pub struct Reply {
    /// Those of the request's schemas that the reply is not held to.
    pub unenforced_keywords: BTreeSet<String>,
    generator: Arc<Generator>,
    generation: Generation,
    choices: Vec<ChoiceReader>,
    choices_per_prompt: usize,
    num_open_choices: usize,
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
        choices: Vec<ChoiceReader>,
        choices_per_prompt: usize,
        prompt_tokens: usize,
        unenforced_keywords: BTreeSet<String>,
    ) -> Self {
        Self {
            unenforced_keywords,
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

    /// `None` once every choice has ended. Nothing follows an error.
    pub async fn next(&mut self) -> Result<Option<TokenEvents>, ApiError> {
        if self.num_open_choices == 0 {
            return Ok(None);
        }
        let Event { index, output } = self.generator.frontend.wait_for_runner(self.generation.next()).await?;
        let output = output?;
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
        Ok(Some(TokenEvents { choice: index, events, usage: self.usage(), is_last: self.num_open_choices == 0 }))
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
        for choices in self.choices.chunks(self.choices_per_prompt) {
            let longest = choices.iter().map(|choice| choice.num_tokens).max().unwrap_or(0);
            self.generator.engine.status.metrics.calls.record_prompt_answered(choices.len(), longest);
        }
    }
}
