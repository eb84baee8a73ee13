use std::sync::{Arc, OnceLock};
use std::time::Duration;

use inflight_serving::ApiError;
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Sampling;
use super::dialect::Dialect;
use crate::cli::ApiArgs;
use crate::constraint::Compiler;
use crate::load::QueueLimits;
use crate::runner::Engine;
use crate::text::ChatTemplate;

/// Heavy work queues apart, so that it never stands before an ordinary request.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Light,
    Heavy,
    /// A grammar's size does not tell how long it will take to compile.
    Grammar,
}

pub struct ServedModel {
    /// Requests may use any. Replies and metrics carry the first.
    pub names: Vec<String>,
    /// The hub id or folder.
    pub root: String,
    pub vocab_size: usize,
    pub end_tokens: Arc<[u32]>,
    /// Or the reason why the model cannot chat.
    pub chat_template: Result<ChatTemplate, String>,
    pub template_variables: Map<String, Value>,
    pub sampling_defaults: Sampling,
    pub default_max_tokens: Option<usize>,
    /// Longer replies are cut to this.
    pub max_tokens_limit: Option<usize>,
}

impl ServedModel {
    /// A request that names no model gets this one.
    pub(super) fn answers_to(&self, name: Option<&str>) -> Result<(), ApiError> {
        match name.filter(|name| !name.is_empty() && !self.names.iter().any(|served| served == name)) {
            Some(other) => Err(ApiError::unknown_model(other, &self.names)),
            None => Ok(()),
        }
    }
}

/// All that the routes share.
pub struct Api {
    pub engine: Engine,
    pub model: ServedModel,
    pub(super) options: ApiArgs,
    pub(super) dialect: Dialect,
    /// Made for the first request that needs it, so that a start does not wait for it.
    compiler: OnceLock<Result<Compiler, String>>,
    seeds: Mutex<Xoshiro256PlusPlus>,
    /// Cancelled when the drain runs out of time.
    pub(super) cut_off: CancellationToken,
    light_work: Arc<Semaphore>,
    heavy_work: Arc<Semaphore>,
    grammar_work: Arc<Semaphore>,
}

impl Api {
    pub fn new(engine: Engine, model: ServedModel, options: ApiArgs) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let template = model.chat_template.as_ref().map_or("", |template| &template.source);
        Self {
            dialect: Dialect::of(template, &engine.tokenizer, &options),
            compiler: OnceLock::new(),
            engine,
            model,
            seeds: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(options.seed.unwrap_or_else(rand::random))),
            options,
            cut_off: CancellationToken::new(),
            light_work: Arc::new(Semaphore::new(threads)),
            heavy_work: Arc::new(Semaphore::new(threads.div_ceil(4))),
            grammar_work: Arc::new(Semaphore::new(threads.div_ceil(2))),
        }
    }

    pub(super) fn compiler(&self) -> Result<&Compiler, ApiError> {
        let build = || Compiler::new(&self.engine.tokenizer, self.model.vocab_size, &self.model.end_tokens);
        let compiler = self.compiler.get_or_init(|| build().map_err(|cause| cause.to_string())).as_ref();
        compiler
            .map_err(|cause| ApiError::invalid("model", format!("this model's replies cannot be constrained: {cause}")))
    }

    pub(super) fn next_seed(&self) -> u64 {
        self.seeds.lock().random()
    }

    pub(super) fn client_timeout(&self) -> Duration {
        Duration::from_secs(self.options.client_timeout.into())
    }

    pub(super) fn queue_limits(&self) -> QueueLimits {
        let ApiArgs { max_num_queued_reqs, max_num_queued_tokens, .. } = self.options;
        QueueLimits { sequences: max_num_queued_reqs.get(), prompt_tokens: max_num_queued_tokens.get() }
    }

    /// Does parsing, tokenizing or writing off the threads that move streams and answer probes.
    pub(super) async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        workload: Workload,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let lane = match workload {
            Workload::Light => &self.light_work,
            Workload::Heavy => &self.heavy_work,
            Workload::Grammar => &self.grammar_work,
        };
        let (api, permit) = (Arc::clone(self), Arc::clone(lane).acquire_owned().await);
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&api)
        });
        task.await.map_err(|error| ApiError::internal(format!("handling the request failed: {error}")))?
    }
}
