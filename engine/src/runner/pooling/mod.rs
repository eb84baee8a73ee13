//! The runner for a model that embeds or ranks.
//!
//! A call brings many inputs. It counts once in `/load` and leaves one record, since it cannot be spread over pods: a
//! client that sends a thousand texts at a time asks for no more pods than one that sends one.

mod decoder;
mod packing;
mod thread;

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use inflight_kernels::BLOCK_TOKENS;
use tokio::sync::oneshot;

pub use self::decoder::LastTokenPooling;
use self::thread::{Call, PoolingRunner, Submission};
use super::{EngineStatus, Failure, Limits};
use crate::clock::Clock;
use crate::load::{Phase, QueueLimit, QueueLimits, SequenceShare};
use crate::model::{PoolingExecutor, PoolingInput};
use crate::stats::{FinishedRequestStats, RequestStateStats};
use crate::telemetry::{CallInfo, MetricLabels, RecordSink};

pub struct PoolingEngineParts {
    pub model_name: String,
    pub executor: Box<dyn PoolingExecutor>,
    /// `max_num_seqs` counts calls.
    pub limits: Limits,
    pub clock: Clock,
    /// Each gets the record of every call that ends, on the runner's thread.
    pub sinks: Vec<RecordSink>,
}

/// A call that has been checked against the model's limits.
pub struct PoolingCall {
    pub id: String,
    pub arrival_time: Instant,
    pub info: CallInfo,
    pub priority: i64,
    /// At least one.
    pub inputs: Vec<PoolingInput>,
}

pub struct Pooled {
    /// One for each input.
    pub outputs: Vec<Vec<f32>>,
    pub stats: FinishedRequestStats,
}

/// The thread stops when this is dropped and its calls have ended.
pub struct PoolingEngine {
    pub limits: Limits,
    pub status: EngineStatus,
    intake: mpsc::Sender<Submission>,
}

impl PoolingEngine {
    pub fn start(parts: PoolingEngineParts) -> Result<Self> {
        let PoolingEngineParts { model_name, executor, limits, clock, sinks } = parts;
        let labels = MetricLabels {
            model_name,
            max_model_len: limits.max_model_len,
            block_size: BLOCK_TOKENS,
            num_blocks: limits.num_blocks,
            prefix_caching: false,
            num_lora_slots: 0,
            max_draft_tokens: None,
        };
        let status = EngineStatus::new(&labels, limits.max_num_seqs, clock)?;
        let (intake, submissions) = mpsc::channel();
        let runner = PoolingRunner::new(executor, limits, status.clone(), sinks);
        status.spawn_runner(move || runner.run(&submissions))?;
        Ok(Self { limits, status, intake })
    }

    /// The call counts as waiting from this moment.
    pub fn submit(&self, call: PoolingCall, limits: QueueLimits) -> Result<PendingCall, QueueLimit> {
        let PoolingCall { id, arrival_time, info, priority, inputs } = call;
        let num_tokens = inputs.iter().map(|input| input.tokens.len()).sum();
        let share = self.status.load.enqueue(&[num_tokens], None, limits)?.remove(0);
        let (sender, outcome) = oneshot::channel();
        let call = Call {
            stats: RequestStateStats::new(id, num_tokens, 0, arrival_time, self.status.clock.now()),
            arrival_time,
            info,
            share: Arc::clone(&share),
            client: sender,
            num_inputs: inputs.len(),
            outputs: Vec::new(),
        };
        // If the thread is gone the call is dropped, which closes `outcome`.
        let _ = self.intake.send(Submission { call, priority, inputs });
        Ok(PendingCall { outcome, share })
    }
}

/// Dropping it cancels the inputs that have not been computed.
pub struct PendingCall {
    outcome: oneshot::Receiver<Result<Pooled, Failure>>,
    share: Arc<SequenceShare>,
}

impl PendingCall {
    /// `None` if the runner has stopped.
    pub async fn outcome(mut self) -> Option<Result<Pooled, Failure>> {
        (&mut self.outcome).await.ok()
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.outcome.close();
        self.share.enter(Phase::Released);
    }
}
