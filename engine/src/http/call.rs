//! A submitted call: gathers its sequences' events into one reply, or into a stream of chunks.

use std::sync::Arc;

use futures::Stream;
use inflight_serving::ApiError;

use super::Api;
use super::json::{Object, Written, write};
use super::params::StreamOptions;
use super::reply::{Draft, Envelope, Route};
use super::state::Workload;
use crate::runner::{Failure, Generation};

pub struct Call {
    api: Arc<Api>,
    envelope: Arc<Envelope>,
    generation: Generation,
    drafts: Vec<Draft>,
    num_open: usize,
}

impl Call {
    pub fn new(api: Arc<Api>, envelope: Envelope, generation: Generation, drafts: Vec<Draft>) -> Self {
        Self { api, envelope: Arc::new(envelope), generation, num_open: drafts.len(), drafts }
    }

    pub async fn whole<R: Route>(mut self) -> Result<Object, ApiError> {
        while self.advance().await?.is_some() {}
        let (mut choices, mut prompt_logprobs) = (Vec::new(), None);
        for index in 0..self.drafts.len() {
            let (choice, of_prompt) = self.choice::<R>(index, false).await?;
            choices.push(choice);
            prompt_logprobs = prompt_logprobs.or(of_prompt);
        }
        let mut reply = self.envelope.wrap(R::OBJECT, &choices).with("usage", self.envelope.usage(&self.drafts));
        if !R::PROMPT_IN_CHOICE {
            reply = reply.with("prompt_logprobs", prompt_logprobs);
        }
        Ok(reply.with("metrics", self.envelope.metrics(&self.drafts)))
    }

    /// A chunk for each token. An error is the last item.
    pub fn chunks<R: Route>(mut self, options: StreamOptions) -> impl Stream<Item = Result<Object, ApiError>> {
        let forced = self.api.options.enable_force_include_usage;
        let final_usage = forced || options.include_usage.unwrap_or(false);
        let running_usage = forced || (final_usage && options.continuous_usage_stats.unwrap_or(false));
        async_stream::try_stream! {
            let mut opened = vec![false; self.drafts.len()];
            while let Some(index) = self.advance().await? {
                // Sent with the first token and not before, since clients time the first chunk.
                let is_first = !std::mem::replace(&mut opened[index], true);
                if let Some(opening) = is_first.then(|| R::opening(index)).flatten() {
                    yield self.chunk::<R>(&[write(opening)], running_usage, false);
                }
                let (choice, _) = self.choice::<R>(index, true).await?;
                yield self.chunk::<R>(&[choice], running_usage, self.num_open == 0 && !final_usage);
            }
            if final_usage {
                yield self.chunk::<R>(&[], true, true);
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
        draft.push(event.output.map_err(|failure| match failure {
            Failure::Model(cause) => ApiError::internal(cause),
            Failure::Constraint(cause) => {
                ApiError::invalid("structured_outputs", format!("the reply's constraint cannot be followed: {cause}"))
            }
        })?);
        self.num_open -= usize::from(draft.is_finished());
        Ok(Some(event.index))
    }

    async fn choice<R: Route>(&mut self, index: usize, streamed: bool) -> Result<(Written, Option<Written>), ApiError> {
        if !self.drafts[index].is_heavy() {
            return Ok(self.drafts[index].take::<R>(index, streamed, &self.envelope, &self.api));
        }
        let (mut draft, envelope) = (std::mem::take(&mut self.drafts[index]), Arc::clone(&self.envelope));
        let work = move |api: &Api| Ok((draft.take::<R>(index, streamed, &envelope, api), draft));
        let (choice, draft) = self.api.off_thread(Workload::Heavy, work).await?;
        self.drafts[index] = draft;
        Ok(choice)
    }

    fn chunk<R: Route>(&self, choices: &[Written], with_usage: bool, is_last: bool) -> Object {
        let mut chunk = self.envelope.wrap(R::CHUNK_OBJECT, choices);
        if with_usage {
            chunk = chunk.with("usage", self.envelope.usage(&self.drafts));
        }
        if is_last && let Some(metrics) = self.envelope.metrics(&self.drafts) {
            chunk = chunk.with("metrics", metrics);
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
