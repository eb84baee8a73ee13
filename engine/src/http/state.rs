use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Sampling;
use super::error::ApiError;
use crate::cli::ApiArgs;
use crate::load::QueueLimits;
use crate::runner::Engine;
use crate::text::ChatTemplate;

/// Bodies above this take long enough to parse and tokenize that they queue apart from the rest.
const LARGE_BODY_BYTES: usize = 64 << 10;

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
    seeds: Mutex<Xoshiro256PlusPlus>,
    /// Cancelled when the drain runs out of time.
    pub(super) cut_off: CancellationToken,
    small_bodies: Arc<Semaphore>,
    large_bodies: Arc<Semaphore>,
}

impl Api {
    pub fn new(engine: Engine, model: ServedModel, options: ApiArgs) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            engine,
            model,
            seeds: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(options.seed.unwrap_or_else(rand::random))),
            options,
            cut_off: CancellationToken::new(),
            small_bodies: Arc::new(Semaphore::new(threads)),
            large_bodies: Arc::new(Semaphore::new(threads.div_ceil(4))),
        }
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

    /// Does a request's parsing and tokenizing off the threads that move streams and answer probes.
    pub(super) async fn prepare<T: Send + 'static>(
        self: &Arc<Self>,
        body_bytes: usize,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let lane = if body_bytes > LARGE_BODY_BYTES { &self.large_bodies } else { &self.small_bodies };
        let (api, permit) = (Arc::clone(self), Arc::clone(lane).acquire_owned().await);
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&api)
        });
        task.await.map_err(|error| ApiError::internal(format!("preparing the request failed: {error}")))?
    }
}
