//! What every request goes through on its way to the runner, whether the model generates or pools: the model's names, the
//! API's options and keys, the limits of the queue, and threads for slow work.

mod arrival;
pub(crate) mod checks;
mod origin;
mod truncation;
mod workers;

use std::sync::Arc;

use inflight_flags::{ApiArgs, SchedulingPolicy};
use inflight_protocol::Fingerprint;
use inflight_serving::{ApiError, ApiKeys};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

pub use self::arrival::Arrival;
pub use self::origin::Origin;
pub use self::truncation::{CutLength, Truncation, TruncationParams};
use self::workers::Workers;
pub use self::workers::Workload;
use crate::load::{QueueLimit, QueueLimits};
use crate::lora::LoraRegistry;
use crate::runner::{EngineStatus, Failure};
use crate::text::Tokenizer;

/// Four times what prose and code take.
const MAX_BYTES_PER_TOKEN: usize = 16;
const ALWAYS_TOKENIZED_BYTES: usize = 512 << 10;

#[derive(Clone, Default)]
pub struct ModelInfo {
    /// Requests may use any. Replies and metrics carry the first.
    pub names: Vec<String>,
    /// The hub id, folder or bucket's URL.
    pub root: String,
    pub vocab_size: usize,
    /// The body of `/tokenizer_info`.
    pub tokenizer_info: Map<String, Value>,
    /// The generator sets it. A model that pools has none.
    pub fingerprint: Option<Fingerprint>,
}

pub struct Frontend {
    pub engine: EngineStatus,
    pub model: ModelInfo,
    pub(crate) max_model_len: usize,
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) loras: Arc<LoraRegistry>,
    pub(crate) options: ApiArgs,
    pub(crate) api_keys: ApiKeys,
    /// Once it is cancelled, open replies end with an error.
    pub(crate) drain_timed_out: CancellationToken,
    pub(crate) workers: Workers,
}

impl Frontend {
    pub(crate) fn new(
        engine: EngineStatus,
        model: ModelInfo,
        max_model_len: usize,
        tokenizer: Arc<Tokenizer>,
        loras: Arc<LoraRegistry>,
        options: ApiArgs,
    ) -> Arc<Self> {
        Arc::new(Self {
            api_keys: ApiKeys::new(&options.api_key, options.api_key_file.as_deref()),
            engine,
            model,
            max_model_len,
            tokenizer,
            loras,
            options,
            drain_timed_out: CancellationToken::new(),
            workers: Workers::new(),
        })
    }

    /// The adapter that a request's `model` names. It is `None` for the base, which a request that names none gets.
    pub(crate) fn lora_named(&self, model: Option<&str>) -> Result<Option<String>, ApiError> {
        match model {
            None | Some("") => Ok(None),
            Some(name) if self.model.names.iter().any(|served| served == name) => Ok(None),
            Some(name) if self.loras.knows(name) => Ok(Some(name.to_owned())),
            Some(other) => Err(self.unknown_model(other)),
        }
    }

    pub(crate) fn name_in_reply(&self, lora: Option<&str>) -> String {
        lora.unwrap_or(&self.model.names[0]).to_owned()
    }

    pub(crate) fn unknown_model(&self, asked: &str) -> ApiError {
        let loras = self.loras.served().into_iter().map(|lora| lora.name);
        ApiError::unknown_model(asked, &Vec::from_iter(self.model.names.iter().cloned().chain(loras)))
    }

    pub(crate) fn check_priority(&self, priority: i64) -> Result<(), ApiError> {
        if priority != 0 && self.options.scheduling_policy != SchedulingPolicy::Priority {
            return Err(ApiError::invalid("priority", "priority needs a server with --scheduling-policy priority"));
        }
        Ok(())
    }

    /// A longer text is far beyond the context. Tokenizing can take 400 times a text's size in memory.
    pub(crate) fn max_tokenized_bytes(&self) -> usize {
        (self.max_model_len * MAX_BYTES_PER_TOKEN).max(ALWAYS_TOKENIZED_BYTES)
    }

    pub(crate) fn encode(&self, param: &str, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, ApiError> {
        let limit = self.max_tokenized_bytes();
        if text.len() > limit {
            return Err(self.too_long(&format!("{} bytes, of which {limit} could be tokenized", text.len())));
        }
        let tokens = self.tokenizer.encode(text, add_special_tokens);
        tokens.map_err(|error| ApiError::invalid(param, format!("cannot tokenize: {error}")))
    }

    pub(crate) fn too_long(&self, size: &str) -> ApiError {
        // Client libraries recognise this error by the words "maximum context length".
        let message = format!(
            "the prompt has {size}; this model's maximum context length is {} tokens, the reply included \
             (--max-model-len)",
            self.max_model_len
        );
        ApiError::invalid("input_tokens", message).because("the prompt is longer than the context")
    }

    pub(crate) fn queue_limits(&self) -> QueueLimits {
        let ApiArgs { max_num_queued_reqs, max_num_queued_tokens, .. } = self.options;
        QueueLimits { sequences: max_num_queued_reqs.get(), prompt_tokens: max_num_queued_tokens.get() }
    }

    /// Counts the rejection, and returns its error.
    pub(crate) fn queue_full(&self, limit: QueueLimit) -> ApiError {
        self.engine.metrics.calls.record_rejection(limit);
        let QueueLimits { sequences, prompt_tokens } = self.queue_limits();
        let room = match limit {
            QueueLimit::Sequences => format!("{sequences} sequences (--max-num-queued-reqs)"),
            QueueLimit::PromptTokens => format!("{prompt_tokens} tokens (--max-num-queued-tokens)"),
        };
        ApiError::unavailable(format!("the queue has no room: it takes {room}")).because("the queue is full")
    }

    /// Waits for news from the runner, which gives `None` if it has stopped.
    pub(crate) async fn wait_for_runner<T>(&self, news: impl Future<Output = Option<T>>) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            news = news => news.ok_or_else(|| ApiError::internal("the engine has stopped")),
            () = self.drain_timed_out.cancelled() => {
                Err(ApiError::unavailable("this server shut down before the reply was complete"))
            }
        }
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Model(cause) => Self::internal(cause),
            Failure::HandedOver => Self::unavailable("the reply was handed over to another engine"),
            Failure::NotFinite => Self::request_failed(
                "the model's scores for this request are not finite numbers; the weights of one of its tokens may be damaged",
            ),
            Failure::Constraint(cause) => {
                Self::invalid("structured_outputs", format!("the reply's constraint cannot be followed: {cause}"))
            }
        }
    }
}
