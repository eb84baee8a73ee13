//! Threads for parsing, tokenizing and writing, which would hold up the ones that move streams and answer probes.

use std::sync::Arc;

use inflight_serving::ApiError;
use tokio::sync::Semaphore;

/// Each has its own queue, so that heavy work never stands before an ordinary request.
#[derive(Clone, Copy)]
pub enum Workload {
    Light,
    Heavy,
    /// For callers without the API key.
    Anonymous,
    /// A grammar's size does not tell how long it will take to compile.
    Grammar,
    /// One whose trial took long.
    CostlyGrammar,
}

pub struct Workers {
    light: Arc<Semaphore>,
    heavy: Arc<Semaphore>,
    anonymous: Arc<Semaphore>,
    grammar: Arc<Semaphore>,
    costly_grammar: Arc<Semaphore>,
}

impl Workers {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            light: Arc::new(Semaphore::new(cores)),
            heavy: Arc::new(Semaphore::new(cores.div_ceil(4))),
            anonymous: Arc::new(Semaphore::new(cores.div_ceil(4))),
            grammar: Arc::new(Semaphore::new(cores.div_ceil(2))),
            costly_grammar: Arc::new(Semaphore::new(1)),
        }
    }

    /// Work that is still queued when this future is dropped never runs.
    pub async fn run<T: Send + 'static>(
        &self,
        workload: Workload,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let queue = match workload {
            Workload::Light => &self.light,
            Workload::Heavy => &self.heavy,
            Workload::Anonymous => &self.anonymous,
            Workload::Grammar => &self.grammar,
            Workload::CostlyGrammar => &self.costly_grammar,
        };
        let permit = Arc::clone(queue).acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        task.await.map_err(|error| ApiError::internal(format!("handling the request failed: {error}")))?
    }
}
