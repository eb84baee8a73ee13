use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::error::ApiError;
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
}

/// All that the routes share.
pub struct Api {
    pub engine: Engine,
    pub model: ServedModel,
    pub always_return_metrics: bool,
    /// Cancelled when the drain runs out of time.
    pub(super) cut_off: CancellationToken,
    small_bodies: Arc<Semaphore>,
    large_bodies: Arc<Semaphore>,
}

impl Api {
    pub fn new(engine: Engine, model: ServedModel) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            engine,
            model,
            always_return_metrics: false,
            cut_off: CancellationToken::new(),
            small_bodies: Arc::new(Semaphore::new(threads)),
            large_bodies: Arc::new(Semaphore::new(threads.div_ceil(4))),
        }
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
