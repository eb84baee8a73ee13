//! A submitted call: gathers its sequences' events into one reply, or into a stream of chunks.

use std::sync::Arc;

use futures::Stream;
use serde_json::Value;

use super::Api;
use super::error::ApiError;
use super::params::StreamOptions;
use super::reply::{Draft, Envelope, Route};
use crate::runner::Generation;

pub struct Call {
    api: Arc<Api>,
    envelope: Envelope,
    generation: Generation,
    drafts: Vec<Draft>,
    num_open: usize,
}

impl Call {
    pub fn new(api: Arc<Api>, envelope: Envelope, generation: Generation, drafts: Vec<Draft>) -> Self {
        Self { api, envelope, generation, num_open: drafts.len(), drafts }
    }

    pub async fn whole<R: Route>(mut self) -> Result<Value, ApiError> {
        while self.advance().await?.is_some() {}
        let choices = (0..self.drafts.len()).map(|index| self.choice::<R>(index, false)).collect();
        let mut reply = self.envelope.wrap(R::OBJECT, choices);
        reply["usage"] = self.envelope.usage(&self.drafts);
        if !R::PROMPT_IN_CHOICE {
            reply["prompt_logprobs"] = self.drafts[0].prompt_logprobs(&self.api.engine.tokenizer).into();
        }
        reply["metrics"] = self.envelope.metrics(&self.drafts).into();
        Ok(reply)
    }

    /// A chunk for each token. An error is the last item.
    pub fn chunks<R: Route>(mut self, options: StreamOptions) -> impl Stream<Item = Result<Value, ApiError>> {
        let forced = self.api.options.enable_force_include_usage;
        let final_usage = forced || options.include_usage.unwrap_or(false);
        let running_usage = forced || (final_usage && options.continuous_usage_stats.unwrap_or(false));
        async_stream::try_stream! {
            let mut opened = vec![false; self.drafts.len()];
            while let Some(index) = self.advance().await? {
                // Sent with the first token and not before, since clients time the first chunk.
                let is_first = !std::mem::replace(&mut opened[index], true);
                if let Some(opening) = is_first.then(|| R::opening(index)).flatten() {
                    yield self.chunk::<R>(vec![opening], running_usage, false);
                }
                let choice = self.choice::<R>(index, true);
                yield self.chunk::<R>(vec![choice], running_usage, self.num_open == 0 && !final_usage);
            }
            if final_usage {
                yield self.chunk::<R>(Vec::new(), true, true);
            }
        }
    }

    /// Adds the next token to its choice and returns that choice's index, or `None` when all are finished.
    async fn advance(&mut self) -> Result<Option<usize>, ApiError> {
        if self.num_open == 0 {
            return Ok(None);
        }
        let event = tokio::select! {
            biased;
            event = self.generation.next() => event.ok_or_else(|| ApiError::internal("the engine has stopped"))?,
            () = self.api.cut_off.cancelled() => {
                return Err(ApiError::unavailable("this server shut down before the reply was complete"));
            }
        };
        let draft = &mut self.drafts[event.index];
        draft.push(event.output.map_err(ApiError::internal)?);
        self.num_open -= usize::from(draft.is_finished());
        Ok(Some(event.index))
    }

    fn choice<R: Route>(&mut self, index: usize, streamed: bool) -> Value {
        self.drafts[index].take::<R>(index, streamed, &self.envelope, &self.api.engine.tokenizer)
    }

    fn chunk<R: Route>(&self, choices: Vec<Value>, with_usage: bool, is_last: bool) -> Value {
        let mut chunk = self.envelope.wrap(R::CHUNK_OBJECT, choices);
        if with_usage {
            chunk["usage"] = self.envelope.usage(&self.drafts);
        }
        if is_last && let Some(metrics) = self.envelope.metrics(&self.drafts) {
            chunk["metrics"] = metrics;
        }
        chunk
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        for choices in self.drafts.chunks(self.envelope.choices_per_prompt) {
            let longest = choices.iter().map(|draft| draft.num_tokens).max().unwrap_or(0);
            self.api.engine.metrics.calls.record_prompt_answered(choices.len(), longest);
        }
    }
}
