//! The loop: take in, drop what was abandoned, pack a step, compute it, answer the calls that it completes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::sync::oneshot;

use super::Pooled;
use super::packing::{CallId, Packer};
use crate::load::{Phase, SequenceShare};
use crate::model::{PoolingExecutor, PoolingInput};
use crate::runner::{EngineStatus, Failure, Limits};
use crate::stats::{FinishReason, RequestStateStats};
use crate::telemetry::{CallInfo, RecordSink};

pub struct Submission {
    pub call: Call,
    pub priority: i64,
    pub inputs: Vec<PoolingInput>,
}

pub struct Call {
    pub stats: RequestStateStats,
    pub arrival_time: Instant,
    pub info: CallInfo,
    pub share: Arc<SequenceShare>,
    pub client: oneshot::Sender<Result<Pooled, Failure>>,
    pub num_inputs: usize,
    pub outputs: Vec<Vec<f32>>,
}

pub struct PoolingRunner {
    executor: Box<dyn PoolingExecutor>,
    packer: Packer,
    /// Those that have not ended.
    calls: HashMap<CallId, Call>,
    last_id: CallId,
    status: EngineStatus,
    sinks: Vec<RecordSink>,
}

impl PoolingRunner {
    pub fn new(
        executor: Box<dyn PoolingExecutor>,
        limits: Limits,
        status: EngineStatus,
        sinks: Vec<RecordSink>,
    ) -> Self {
        let packer = Packer::new(limits.max_num_seqs, limits.max_num_batched_tokens);
        Self { executor, packer, calls: HashMap::new(), last_id: 0, status, sinks }
    }

    pub fn run(mut self, intake: &Receiver<Submission>) {
        let status = self.status.clone();
        loop {
            if self.calls.is_empty() {
                let Ok(submission) = intake.recv() else { return };
                self.take_in(submission);
            }
            for submission in intake.try_iter() {
                self.take_in(submission);
            }
            for id in self.ids_where(|call| call.client.is_closed()) {
                self.finish(id, None, status.clock.now());
            }
            self.packer.retain(|id| self.calls.contains_key(&id));
            if status.failure().is_none() && !self.calls.is_empty() {
                status.run_step(|| self.step());
            }
            if let Some(cause) = status.failure() {
                for id in self.ids_where(|_| true) {
                    self.finish(id, Some(Failure::Model(cause.to_owned())), status.clock.now());
                }
            }
        }
    }

    fn take_in(&mut self, Submission { call, priority, inputs }: Submission) {
        self.last_id += 1;
        self.packer.add(self.last_id, priority, inputs);
        self.calls.insert(self.last_id, call);
    }

    fn ids_where(&self, wanted: impl Fn(&Call) -> bool) -> Vec<CallId> {
        self.calls.iter().filter(|(_, call)| wanted(call)).map(|(&id, _)| id).collect()
    }

    fn step(&mut self) -> Result<()> {
        let step = self.packer.next_step();
        let began = self.status.clock.now();
        for id in &step.admitted {
            let call = self.calls.get_mut(id).expect("the packer holds only open calls");
            call.share.enter(Phase::Running);
            call.stats.record_scheduled(0, began);
        }
        let is_abandoned = |index: usize| self.calls[&step.owners[index]].client.is_closed();
        let outputs = self.executor.pool(step.inputs, &is_abandoned)?;
        let made_at = self.status.clock.now();
        ensure!(
            outputs.len() == step.owners.len(),
            "it gave {} outputs for {} inputs",
            outputs.len(),
            step.owners.len()
        );
        self.status.metrics.record_step(step.num_tokens);

        for (id, output) in step.owners.into_iter().zip(outputs) {
            // An earlier input of the call may have failed.
            let Some(call) = self.calls.get_mut(&id) else { continue };
            let is_finite = output.iter().all(|number| number.is_finite());
            call.outputs.push(output);
            if !is_finite {
                self.finish(id, Some(Failure::NotFinite), made_at);
            } else if call.outputs.len() == call.num_inputs {
                self.finish(id, None, made_at);
            }
        }
        Ok(())
    }

    /// The one way out. The client is told last, so whoever has a reply finds it in `/load` and `/metrics`.
    fn finish(&mut self, id: CallId, failure: Option<Failure>, now: Instant) {
        let call = self.calls.remove(&id).expect("a call finishes once");
        call.share.enter(Phase::Released);
        let record = if failure.is_some() {
            call.stats.finish(FinishReason::Error, now)
        } else if call.client.is_closed() {
            call.stats.finish(FinishReason::Abort, now)
        } else {
            self.status.metrics.record_prefill(now - call.arrival_time, &call.stats, &call.info);
            call.stats.finish_pooled(now)
        };
        self.status.metrics.record_finished(&record);
        for sink in &mut self.sinks {
            sink(&record, &call.info);
        }
        let outcome = match failure {
            Some(failure) => Err(failure),
            None => Ok(Pooled { outputs: call.outputs, stats: record }),
        };
        // The client may have gone.
        let _ = call.client.send(outcome);
    }
}
