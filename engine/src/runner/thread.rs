//! The loop: take in, drop what was abandoned, schedule, execute, emit.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use inflight_kernels::{Batch, Choice, Pick};

use super::pace::Pace;
use super::sequence::{Client, Sequence, Turn};
use super::{Ending, Failure, Output};
use crate::clock::Clock;
use crate::constraint::Masks;
use crate::load::{LoadCounter, Phase};
use crate::model::Executor;
use crate::scheduler::{Scheduler, SequenceId, SequenceOptions, Step};
use crate::stats::{FinishReason, FinishedRequestStats};
use crate::telemetry::{Metrics, RecordSink};

/// How long a step waits for its masks, once the model has been set to work.
const MASK_PATIENCE: Duration = Duration::from_millis(10);

pub struct Submission {
    pub sequence: Sequence,
    pub prompt: Vec<u32>,
    pub options: SequenceOptions,
}

/// What a row of logits is for.
enum Row {
    /// The score of a prompt's token.
    Scored(Choice),
    Next(SequenceId),
}

pub struct Runner {
    pub executor: Box<dyn Executor>,
    pub scheduler: Scheduler,
    pub pace: Pace,
    pub sequences: HashMap<SequenceId, Sequence>,
    pub next_id: SequenceId,
    pub clock: Clock,
    pub load: Arc<LoadCounter>,
    pub metrics: Arc<Metrics>,
    pub sinks: Vec<RecordSink>,
    pub failure: Arc<OnceLock<String>>,
}

impl Runner {
    pub fn run(mut self, intake: &Receiver<Vec<Submission>>) {
        loop {
            if self.sequences.is_empty() {
                let Ok(submissions) = intake.recv() else { return };
                self.take_in(submissions);
            }
            intake.try_iter().for_each(|submissions| self.take_in(submissions));
            for id in self.ids_where(|sequence| sequence.client.is_gone()) {
                self.finish(id, FinishReason::Abort, self.clock.now());
            }
            if self.failure.get().is_none() && !self.sequences.is_empty() {
                let outcome = catch_unwind(AssertUnwindSafe(|| self.step()));
                if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a step panicked"))) {
                    tracing::error!("the model can serve no more: {error:#}");
                    self.failure.get_or_init(|| format!("the model failed: {error:#}"));
                }
            }
            if let Some(cause) = self.failure.get().cloned() {
                for id in self.ids_where(|_| true) {
                    self.finish(id, FinishReason::Error, self.clock.now()).0.send(Err(Failure::Model(cause.clone())));
                }
            }
        }
    }

    fn take_in(&mut self, submissions: Vec<Submission>) {
        for Submission { sequence, prompt, options } in submissions {
            self.next_id += 1;
            self.scheduler.add(self.next_id, prompt, options);
            self.sequences.insert(self.next_id, sequence);
        }
    }

    fn ids_where(&self, wanted: impl Fn(&Sequence) -> bool) -> Vec<SequenceId> {
        self.sequences.iter().filter(|(_, sequence)| wanted(sequence)).map(|(&id, _)| id).collect()
    }

    fn step(&mut self) -> Result<()> {
        let began = self.clock.now();
        let step = self.scheduler.schedule(self.pace.budget(self.scheduler.num_decoding()));
        self.publish(&step);
        let (batch, rows) = self.batch(&step);
        let mut turns = Vec::new();
        let mut choose = || {
            let deadline = Instant::now() + MASK_PATIENCE;
            let choice = |row: &Row| match row {
                Row::Scored(choice) => choice.clone(),
                Row::Next(id) => {
                    let (choice, turn) = sequence(&mut self.sequences, *id).next_choice(deadline);
                    turns.push(turn);
                    choice
                }
            };
            rows.iter().map(choice).collect()
        };
        let picks = self.executor.execute_while(&batch, &mut choose)?;
        ensure!(picks.len() == rows.len(), "it gave {} tokens for {} sequences", picks.len(), rows.len());
        // One stamp for the whole step: these tokens were all made at this moment, however long emitting takes.
        let now = self.clock.now();
        self.metrics.record_step(batch.tokens.len());
        self.pace.record(batch.spans.len(), batch.tokens.len(), now - began);

        let (mut picks, mut turns) = (picks.into_iter(), turns.into_iter());
        for (id, num_tokens) in step.chunks {
            let pending = self.scheduler.pending(id);
            if let Some(scores) = &mut sequence(&mut self.sequences, id).prompt_scores {
                scores.picks.extend(picks.by_ref().take(scores.unscored(&pending, num_tokens).len()));
            }
            match (num_tokens == pending.tokens.len()).then(|| picks.next().zip(turns.next())).flatten() {
                None => self.scheduler.advance(id, num_tokens, None),
                Some((_, Turn::Missed)) => self.scheduler.advance(id, num_tokens - 1, None),
                Some((_, Turn::Failed(cause))) => {
                    self.finish(id, FinishReason::Error, now).0.send(Err(Failure::Constraint(cause)));
                }
                Some((pick, Turn::Taken { ends_grammar })) => {
                    self.scheduler.advance(id, num_tokens, Some(pick.token));
                    self.emit(id, pick, ends_grammar, now);
                }
            }
        }
        Ok(())
    }

    /// Makes the scheduler's decisions visible before the step that follows from them.
    fn publish(&mut self, step: &Step) {
        let now = self.clock.now();
        for &id in &step.preempted {
            let sequence = sequence(&mut self.sequences, id);
            sequence.share.enter(Phase::Waiting);
            sequence.stats.record_preemption();
            self.metrics.record_preemption();
        }
        for &(id, num_cached_tokens) in &step.admitted {
            let sequence = sequence(&mut self.sequences, id);
            sequence.share.enter(Phase::Running);
            sequence.masks.iter_mut().for_each(Masks::start);
            if sequence.stats.record_scheduled(num_cached_tokens, now) {
                self.metrics.record_prefix_lookup(&sequence.stats);
            }
        }
        self.load.set_kv_cache_usage(self.scheduler.kv_cache_usage());
    }

    fn batch(&mut self, step: &Step) -> (Batch, Vec<Row>) {
        let (mut batch, mut purposes) = (Batch::default(), Vec::new());
        for &(id, num_tokens) in &step.chunks {
            let pending = self.scheduler.pending(id);
            let rows = batch.push(&pending.tokens[..num_tokens], pending.first_position, pending.blocks);
            let sequence = sequence(&mut self.sequences, id);
            if let Some(scores) = &sequence.prompt_scores {
                for offset in scores.unscored(&pending, num_tokens) {
                    batch.scored_rows.push(rows.start + offset);
                    let (forced, num_logprobs) = (Some(pending.tokens[offset + 1]), Some(scores.num_logprobs));
                    purposes.push(Row::Scored(Choice { forced, num_logprobs, ..Choice::GREEDY }));
                }
            }
            if num_tokens == pending.tokens.len() {
                batch.scored_rows.push(rows.end - 1);
                purposes.push(Row::Next(id));
            }
        }
        (batch, purposes)
    }

    fn emit(&mut self, id: SequenceId, pick: Pick, ends_grammar: bool, now: Instant) {
        let sequence = sequence(&mut self.sequences, id);
        let latency = sequence.stats.record_token(now);
        self.metrics.record_token(latency, &sequence.stats, &sequence.call);
        let prompt_picks = sequence.prompt_scores.take().map(|scores| scores.picks);
        match sequence.read_token(pick.token, ends_grammar) {
            (text, None) => sequence.client.send(Ok(Output { pick, text, prompt_picks, ending: None })),
            (text, Some(stopped)) => {
                // A client that left during this step never sees the end.
                let reason = if sequence.client.is_gone() { FinishReason::Abort } else { stopped.reason };
                let (client, stats) = self.finish(id, reason, now);
                let ending = Some(Box::new(Ending { stop_cause: stopped.cause, stats }));
                client.send(Ok(Output { pick, text, prompt_picks, ending }));
            }
        }
    }

    /// The one way out. The client is told afterwards, so whoever has a reply finds it in `/load` and `/metrics`.
    fn finish(&mut self, id: SequenceId, reason: FinishReason, now: Instant) -> (Client, FinishedRequestStats) {
        let sequence = self.sequences.remove(&id).expect("a sequence finishes once");
        self.scheduler.remove(id);
        self.load.set_kv_cache_usage(self.scheduler.kv_cache_usage());
        sequence.share.enter(Phase::Released);
        let record = sequence.stats.finish(reason, now);
        self.metrics.record_finished(&record);
        self.sinks.iter_mut().for_each(|sink| sink(&record, &sequence.call));
        (sequence.client, record)
    }
}

fn sequence(sequences: &mut HashMap<SequenceId, Sequence>, id: SequenceId) -> &mut Sequence {
    sequences.get_mut(&id).expect("the scheduler holds only the runner's sequences")
}
