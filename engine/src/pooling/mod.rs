//! A [`PoolingRequest`] in, embeddings or scores out. Nothing here knows an API's wire format.
//!
//! ```text
//! PoolingRequest -> inputs (tokens, cut to fit) -> the runner (a vector for each) -> outputs (embeddings or scores)
//! ```

mod inputs;
mod outputs;
mod request;

use std::sync::Arc;

use inflight_flags::ApiArgs;
use inflight_serving::ApiError;
use tokio_util::sync::CancellationToken;

use self::inputs::{EncodingOptions, InputEncoder};
use self::outputs::Finishing;
pub use self::outputs::PoolingReply;
pub use self::request::{EmbeddingInput, Job, PoolingRequest, Texts};
use crate::frontend::checks::count_within;
use crate::frontend::{Arrival, CutLength, Frontend, ModelInfo};
use crate::lora::LoraRegistry;
use crate::model::{PoolingOutput, PoolingSettings};
use crate::runner::pooling::{PoolingCall, PoolingEngine};
use crate::text::{Cut, Tokenizer, TruncationSide};

const MAX_TOKENS_IN_CALL: usize = 4 << 20;

/// What requests need to know of a model that embeds or ranks.
pub struct PoolingModel {
    pub info: ModelInfo,
    pub tokenizer: Arc<Tokenizer>,
    pub settings: PoolingSettings,
    pub truncation_side: TruncationSide,
    /// Whether the second text of a pair has tokens of the second type.
    pub has_token_types: bool,
}

/// All that requests for embeddings and scores share.
pub struct Pooler {
    pub frontend: Arc<Frontend>,
    engine: PoolingEngine,
    model: PoolingModel,
}

pub(crate) struct PreparedCall {
    call: PoolingCall,
    finishing: Finishing,
}

impl Pooler {
    pub fn new(engine: PoolingEngine, model: PoolingModel, loras: Arc<LoraRegistry>, options: ApiArgs) -> Self {
        let (status, tokenizer) = (engine.status.clone(), Arc::clone(&model.tokenizer));
        let frontend =
            Frontend::new(status, model.info.clone(), engine.limits.max_model_len, tokenizer, loras, options);
        Self { frontend, engine, model }
    }

    /// Whether these ids begin and end as the tokenizer's own do. `None` if it adds no special tokens.
    pub(crate) fn has_special_tokens(&self, tokens: &[u32]) -> Option<bool> {
        let tokenizer = &self.model.tokenizer;
        (tokenizer.num_special_tokens(false) > 0).then(|| inputs::without_special_tokens(tokenizer, tokens).is_some())
    }

    pub(crate) fn is_cross_encoder(&self) -> bool {
        matches!(self.model.settings.output, PoolingOutput::Score { .. })
    }

    /// It tokenizes, so it belongs off the async threads.
    pub(crate) fn prepare(
        &self,
        request: PoolingRequest,
        arrival: Arrival,
        client_gone: &CancellationToken,
    ) -> Result<PreparedCall, ApiError> {
        self.frontend.check_priority(request.priority)?;
        let mut encoder = InputEncoder::new(&self.model, self.encoding_options(&request, client_gone)?);
        let PoolingRequest { id, job, use_activation, priority, .. } = request;
        let finishing = match (job, self.model.settings.output) {
            (Job::Embed { input, dimensions }, PoolingOutput::Embedding { size, default_dimensions, normalizes }) => {
                let dimensions = count_within("dimensions", dimensions, 1..=size)?.unwrap_or(default_dimensions);
                match input {
                    EmbeddingInput::Texts(list) => encoder.add_texts(&Texts { param: "input", list })?,
                    EmbeddingInput::Tokens(lists) => encoder.add_ids("input", &lists)?,
                }
                Finishing::Embeddings { dimensions, normalizes: use_activation.unwrap_or(normalizes) }
            }
            (Job::Score { queries, documents }, PoolingOutput::Embedding { default_dimensions, .. }) => {
                encoder.add_texts(&queries)?;
                encoder.add_texts(&documents)?;
                Finishing::Cosines { num_queries: queries.list.len(), dimensions: default_dimensions }
            }
            (Job::Score { queries, documents }, PoolingOutput::Score { has_sigmoid }) => {
                encoder.add_pairs(&queries, &documents)?;
                Finishing::Scores { has_sigmoid: has_sigmoid && use_activation != Some(false) }
            }
            (_, PoolingOutput::Score { .. }) => return Err(ApiError::invalid("model", "a cross-encoder cannot embed")),
        };
        let arrival_time = arrival.time;
        let info = arrival.into_call_info(self.engine.status.clock.now());
        Ok(PreparedCall { call: PoolingCall { id, arrival_time, info, priority, inputs: encoder.inputs }, finishing })
    }

    fn encoding_options<'a>(
        &'a self,
        request: &PoolingRequest,
        client_gone: &'a CancellationToken,
    ) -> Result<EncodingOptions<'a>, ApiError> {
        let max_tokens = match request.truncation.length {
            Some(CutLength::Tokens(count)) => count,
            Some(CutLength::WhatFits) | None => self.engine.limits.max_model_len,
        };
        Ok(EncodingOptions {
            cut: Cut { max_tokens, side: request.truncation.side.unwrap_or(self.model.truncation_side) },
            add_special_tokens: request.add_special_tokens,
            prompt: self.prompt_named(request.prompt_name.as_deref())?,
            // A call that even an empty queue would refuse gets a 400, so that it is not retried.
            max_tokens_in_call: MAX_TOKENS_IN_CALL.min(self.frontend.queue_limits().prompt_tokens),
            client_gone,
        })
    }

    fn prompt_named(&self, name: Option<&str>) -> Result<&str, ApiError> {
        let PoolingSettings { default_prompt, prompts, .. } = &self.model.settings;
        let Some(name) = name else { return Ok(default_prompt) };
        let found = prompts.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, prompt)| prompt.as_str()).ok_or_else(|| {
            let names = Vec::from_iter(prompts.keys());
            let message = format!("prompt_name: the model has no prompt {name:.64}; it has {names:?}");
            ApiError::invalid("prompt_name", message)
        })
    }

    /// Dropping the future cancels the call.
    pub(crate) async fn run(&self, PreparedCall { call, finishing }: PreparedCall) -> Result<PoolingReply, ApiError> {
        let frontend = &self.frontend;
        let pending = self.engine.submit(call, frontend.queue_limits()).map_err(|limit| frontend.queue_full(limit))?;
        let pooled = frontend.wait_for_runner(pending.outcome()).await??;
        Ok(PoolingReply { pooled, finishing })
    }
}
