//! A [`PoolingRequest`] in, embeddings or scores out. Nothing here knows an API's wire format.
//!
//! ```text
//! PoolingRequest -> inputs (tokens, cut to fit) -> the runner (a vector for each) -> outputs (embeddings or scores)
//! ```

mod inputs;
mod outputs;
mod request;

use std::sync::Arc;

use inflight_serving::ApiError;
use tokio_util::sync::CancellationToken;

use self::inputs::InputEncoder;
use self::outputs::Finishing;
pub use self::outputs::PoolingReply;
pub use self::request::{EmbeddingInput, Job, PoolingRequest, Texts};
use crate::cli::ApiArgs;
use crate::frontend::checks::{count_within, in_one_call};
use crate::frontend::{Arrival, Frontend, ModelInfo};
use crate::lora::LoraRegistry;
use crate::model::{PoolingOutput, PoolingSettings};
use crate::runner::pooling::{PoolingCall, PoolingEngine};
use crate::text::{Cut, Tokenizer, TruncationSide};

const MAX_TOKENS_IN_CALL: usize = 16 << 20;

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

    /// Whether these ids begin and end as the tokenizer's own do. Any do, if it adds no special tokens.
    pub(crate) fn has_special_tokens(&self, tokens: &[u32]) -> bool {
        inputs::without_special_tokens(&self.model.tokenizer, tokens).is_some()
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
        let PoolingRequest { id, job, truncation, add_special_tokens, use_activation, priority } = request;
        self.frontend.check_priority(priority)?;
        let cut = Cut {
            max_tokens: truncation.and_then(|cut| cut.max_tokens).unwrap_or(self.engine.limits.max_model_len),
            side: truncation.and_then(|cut| cut.side).unwrap_or(self.model.truncation_side),
        };
        let encoder = InputEncoder { model: &self.model, cut, add_special_tokens, client_gone };
        let (param, inputs, finishing) = match (job, self.model.settings.output) {
            (Job::Embed { input, dimensions }, PoolingOutput::Embedding { size, default_dimensions, normalizes }) => {
                let dimensions = count_within("dimensions", dimensions, 1..=size)?.unwrap_or(default_dimensions);
                let finishing = Finishing::Embeddings { dimensions, normalizes: use_activation.unwrap_or(normalizes) };
                let inputs = match input {
                    EmbeddingInput::Texts(list) => encoder.singles(&Texts { param: "input", list })?,
                    EmbeddingInput::Tokens(lists) => encoder.of_tokens("input", lists)?,
                };
                ("input", inputs, finishing)
            }
            (Job::Score { queries, documents }, PoolingOutput::Embedding { default_dimensions, .. }) => {
                let mut inputs = encoder.singles(&queries)?;
                let finishing = Finishing::Cosines { num_queries: inputs.len(), dimensions: default_dimensions };
                inputs.extend(encoder.singles(&documents)?);
                (documents.param, inputs, finishing)
            }
            (Job::Score { queries, documents }, PoolingOutput::Score { has_sigmoid }) => {
                let finishing = Finishing::Scores { has_sigmoid: has_sigmoid && use_activation != Some(false) };
                (documents.param, encoder.pairs(&queries, &documents)?, finishing)
            }
            (_, PoolingOutput::Score { .. }) => return Err(ApiError::invalid("model", "a cross-encoder cannot embed")),
        };
        // A call that even an empty queue would refuse gets a 400, so that it is not retried.
        let limit = MAX_TOKENS_IN_CALL.min(self.frontend.queue_limits().prompt_tokens);
        in_one_call(param, inputs.iter().map(|input| input.tokens.len()).sum(), limit, "tokens")?;
        let arrival_time = arrival.time;
        let info = arrival.into_call_info(self.engine.status.clock.now());
        Ok(PreparedCall { call: PoolingCall { id, arrival_time, info, priority, inputs }, finishing })
    }

    /// Dropping the future cancels the call.
    pub(crate) async fn run(&self, PreparedCall { call, finishing }: PreparedCall) -> Result<PoolingReply, ApiError> {
        let frontend = &self.frontend;
        let pending = self.engine.submit(call, frontend.queue_limits()).map_err(|limit| frontend.queue_full(limit))?;
        let pooled = frontend.wait_for_runner(pending.outcome()).await??;
        Ok(PoolingReply { pooled, finishing })
    }
}
