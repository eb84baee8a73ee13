//! The handler behind both inference routes: submit, then answer whole or as a stream.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{Stream, StreamExt, stream};
use serde_json::Value;

use super::Api;
use super::admission::Arrival;
use super::error::ApiError;
use super::json::JsonBody;
use super::params::{Params, StreamOptions};
use super::reply::{Draft, Envelope, Route};
use crate::runner::Generation;

pub async fn generate<R: Route>(
    State(api): State<Arc<Api>>,
    Extension(Arrival(arrival_time)): Extension<Arrival>,
    body: JsonBody,
) -> Result<Response, ApiError> {
    let prepared = api.prepare(body.num_bytes(), move |api| {
        let id = format!("{}-{:016x}", R::ID_PREFIX, rand::random::<u64>());
        let params = Params::parse(&body, api)?;
        let requests = params.requests(R::prompts(&body, api)?, api, &id, arrival_time)?;
        Ok((id, params, requests))
    });
    let (id, params, requests) = prepared.await?;
    let envelope = Envelope {
        id,
        created: jiff::Timestamp::now().as_second(),
        model: api.model.names[0].clone(),
        num_choices: requests.len(),
        prompt_tokens: requests.iter().step_by(params.choices_per_prompt()).map(|request| request.prompt.len()).sum(),
        return_metrics: api.always_return_metrics || params.return_metrics.unwrap_or(false),
    };
    let drafts = requests.iter().map(|_| Draft::default()).collect();
    let call = Call { generation: api.engine.submit(requests), num_open: envelope.num_choices, drafts, envelope, api };
    if params.stream.unwrap_or(false) {
        let chunks = call.chunks::<R>(params.stream_options.unwrap_or_default());
        let data = chunks.map(|chunk| chunk.unwrap_or_else(|error| error.body()).to_string());
        let events = data.chain(stream::iter(["[DONE]".to_owned()])).map(|data| Event::default().data(data));
        Ok(Sse::new(events.map(Ok::<_, Infallible>)).into_response())
    } else {
        Ok(Json(call.whole::<R>().await?).into_response())
    }
}

struct Call {
    api: Arc<Api>,
    envelope: Envelope,
    generation: Generation,
    drafts: Vec<Draft>,
    num_open: usize,
}

impl Call {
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

    async fn whole<R: Route>(mut self) -> Result<Value, ApiError> {
        while self.advance().await?.is_some() {}
        let choices = (0..self.drafts.len()).map(|index| self.choice::<R>(index, false)).collect();
        let mut reply = self.envelope.wrap(R::OBJECT, choices);
        reply["usage"] = self.envelope.usage(&self.drafts);
        reply["metrics"] = self.envelope.metrics(&self.drafts).into();
        Ok(reply)
    }

    /// A chunk for each token. An error is the last item.
    fn chunks<R: Route>(mut self, options: StreamOptions) -> impl Stream<Item = Result<Value, ApiError>> {
        let final_usage = options.include_usage.unwrap_or(false);
        let running_usage = final_usage && options.continuous_usage_stats.unwrap_or(false);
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
