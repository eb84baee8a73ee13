//! What a runner's thread shares with the rest of the server, whatever its model does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;

use super::poll_watch::PollWatch;
use crate::clock::Clock;
use crate::load::LoadCounter;
use crate::telemetry::{MetricLabels, Metrics};

#[derive(Clone)]
pub struct EngineStatus {
    pub clock: Clock,
    pub load: Arc<LoadCounter>,
    pub metrics: Arc<Metrics>,
    pub polls: Arc<PollWatch>,
    failure: Arc<OnceLock<String>>,
    stopped: CancellationToken,
}

impl EngineStatus {
    /// `capacity` is as in `/load`.
    pub(super) fn new(labels: &MetricLabels, capacity: usize, clock: Clock) -> Result<Self> {
        Ok(Self {
            load: LoadCounter::new(capacity, clock.clone()),
            metrics: Arc::new(Metrics::new(labels)?),
            clock,
            polls: Arc::default(),
            failure: Arc::default(),
            stopped: CancellationToken::new(),
        })
    }

    pub(super) fn spawn_runner(&self, run: impl FnOnce() + Send + 'static) -> Result<()> {
        let on_exit = self.stopped.clone().drop_guard();
        std::thread::Builder::new().name("runner".into()).spawn(move || {
            let _on_exit = on_exit;
            run();
        })?;
        Ok(())
    }

    /// A step that fails or panics is the model's last.
    pub(super) fn run_step(&self, step: impl FnOnce() -> Result<()>) {
        if let Err(error) = catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| Err(anyhow!("a step panicked"))) {
            tracing::error!("the model can serve no more: {error:#}");
            self.failure.get_or_init(|| format!("the model failed: {error:#}"));
        }
    }

    /// Completes when the thread has stopped and its sinks are flushed.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.stopped.clone().cancelled_owned()
    }

    /// Why the model can serve no more, if it cannot.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}
