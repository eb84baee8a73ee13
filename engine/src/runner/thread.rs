//! The loop: take in, drop what was abandoned, schedule, execute, emit.
//!
//! With an asynchronous executor the loop runs a step ahead, so that the device always has work queued:
//!
//! ```text
//! host    start forward n+1 | wait for pick n | emit n, start pick n+1 | start forward n+2 | wait for pick n+1
//! device  ...... forward n ......... | pick n | ................ forward n+1 ................... | pick n+1
//! ```

use std::sync::Once;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use anyhow::{Result, ensure};
use inflight_kernels::{Pick, Picks};
use tokio::sync::{oneshot, watch};

use super::drafts::{self, Drafts};
use super::lora::SlotContents;
use super::sequence::{Client, Sequence, Sequences};
use super::step::{Purpose, StartedForward, StartedPick};
use super::step_budget::StepBudget;
use super::{Ending, EngineStatus, Failure, Output};
use crate::load::Phase;
use crate::model::Executor;
use crate::parsers::Parts;
use crate::scheduler::{Discarded, Scheduler, SequenceId, SequenceOptions, Step};
use crate::speculation::Speculation;
use crate::stats::{FinishReason, FinishedRequestStats};
use crate::telemetry::RecordSink;

pub enum Intake {
    Sequences(Vec<Submission>),
    ReserveLoraSlots(oneshot::Sender<Result<()>>),
}

pub struct Submission {
    pub sequence: Sequence,
    pub prompt: Vec<u32>,
    pub options: SequenceOptions,
}

pub struct Runner {
    pub executor: Box<dyn Executor>,
    pub scheduler: Scheduler,
    pub slot_contents: watch::Sender<SlotContents>,
    pub step_budget: StepBudget,
    pub speculation: Option<Speculation>,
    pub sequences: Sequences,
    pub next_id: SequenceId,
    /// The step whose tokens have not been waited for.
    pub started_pick: Option<StartedPick>,
    pub status: EngineStatus,
    pub sinks: Vec<RecordSink>,
}

impl Runner {
    pub fn run(mut self, intake: &Receiver<Intake>) {
        let status = self.status.clone();
        loop {
            if self.is_idle() {
                let Ok(message) = intake.recv() else { return };
                self.take_in(message);
            }
            for message in intake.try_iter() {
                self.take_in(message);
            }
            self.stop_unwanted();
            if status.failure().is_none() && !self.is_idle() {
                status.run_step(|| self.step());
            }
            if let Some(cause) = status.failure() {
                self.started_pick = None;
                for id in self.ids_where(|_| true) {
                    self.fail(id, Failure::Model(cause.to_owned()), self.status.clock.now());
                }
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.sequences.is_empty() && self.started_pick.is_none()
    }

    fn take_in(&mut self, message: Intake) {
        match message {
            Intake::Sequences(submissions) => self.add_submissions(submissions),
            // Whoever asked may have left.
            Intake::ReserveLoraSlots(reply) => _ = reply.send(self.executor.reserve_lora_slots()),
        }
    }

    fn add_submissions(&mut self, submissions: Vec<Submission>) {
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
        let forward = self.start_forward()?;
        let last_step_ended = self.finish_pick()?;
        let Some(mut forward) = forward else { return Ok(()) };
        if let Some(time) = last_step_ended {
            forward.delay_until(time, &mut self.sequences);
        }
        let started_pick = forward.prepare_pick(&mut self.scheduler, &mut self.sequences);
        self.executor.start_pick(&started_pick.choices)?;
        let can_run_ahead = self.can_run_ahead_of(&started_pick);
        self.started_pick = Some(started_pick);
        if !can_run_ahead {
            self.finish_pick()?;
        }
        Ok(())
    }

    fn can_run_ahead_of(&self, pick: &StartedPick) -> bool {
        // The next forward pass would take up this thread, and hold back tokens that are ready.
        if !self.executor.is_asynchronous() {
            return false;
        }
        // After a draft a sequence's length is unknown, and before one its last token must be known.
        self.speculation.as_ref().is_none_or(|speculation| {
            pick.num_draft_tokens == 0
                && !drafts::are_likely(speculation, &pick.ids(), &self.scheduler, &self.sequences)
        })
    }

    /// `None` if there is nothing to compute until the step before is finished.
    fn start_forward(&mut self) -> Result<Option<StartedForward>> {
        let began = self.status.clock.now();
        let step = self.scheduler.schedule(self.step_budget.budget(self.scheduler.num_decoding()));
        let first_scheduled = self.record_schedule(&step);
        self.write_loras(&step)?;
        if step.chunks.is_empty() {
            return Ok(None);
        }
        let drafts = self.start_drafts(&step);
        let forward =
            StartedForward::new(&step.chunks, drafts, first_scheduled, &self.scheduler, &mut self.sequences, began);
        self.executor.start_forward(&forward.batch)?;
        Ok(Some(forward))
    }

    fn start_drafts(&mut self, step: &Step) -> Drafts {
        let Some(speculation) = &self.speculation else { return Drafts::new() };
        let drafts = drafts::plan(speculation, step, &mut self.scheduler, &self.sequences);
        for (&id, draft) in &drafts {
            sequence(&mut self.sequences, id).reply.look_ahead(draft);
            self.status.metrics.record_draft(draft.len());
        }
        drafts
    }

    fn write_loras(&mut self, step: &Step) -> Result<()> {
        for &(slot, id) in &step.lora_writes {
            let lora = sequence(&mut self.sequences, id).lora.as_ref().expect("only an adapter gets a slot");
            self.executor.write_lora(slot, &lora.weights)?;
            self.slot_contents.send_modify(|contents| {
                contents.loras = self.scheduler.loras_in_slots();
                contents.num_changes = contents.num_changes.wrapping_add(1);
            });
        }
        Ok(())
    }

    /// Waits for the started pick, if there is one, and delivers its tokens. Returns when they were made.
    fn finish_pick(&mut self) -> Result<Option<Instant>> {
        let Some(StartedPick { purposes, num_sequences, num_tokens, num_draft_tokens, began, .. }) =
            self.started_pick.take()
        else {
            return Ok(None);
        };
        let Picks { picks, age } = self.executor.finish_pick()?;
        // One stamp for the whole step: when the device made these tokens, however late this thread comes for them.
        let made_at = self.status.clock.now() - age;
        ensure!(picks.len() == purposes.len(), "it gave {} tokens for {} choices", picks.len(), purposes.len());
        self.status.metrics.record_step(num_tokens + num_draft_tokens);
        self.step_budget.record(num_sequences, num_tokens, made_at - began);

        self.catch_up_after_freeze();
        for (pick, purpose) in picks.into_iter().zip(purposes) {
            self.apply_pick(pick, purpose, made_at);
        }
        if num_draft_tokens > 0 {
            self.scheduler.release_drafts();
        }
        Ok(Some(made_at))
    }

    /// There is no pick where the scores were not finite.
    fn apply_pick(&mut self, pick: Option<Pick>, purpose: Purpose, made_at: Instant) {
        match (purpose, pick) {
            (Purpose::PromptScore(id), Some(pick)) => {
                if let Some(scores) = self.sequences.get_mut(&id).and_then(|sequence| sequence.prompt_scores.as_mut()) {
                    scores.picks.push(pick);
                }
            }
            (Purpose::NextToken(id), Some(pick)) if self.sequences.contains_key(&id) => {
                self.commit(id, pick.token);
                self.send_token(id, pick, None, made_at);
            }
            (Purpose::TokenAfter(draft_token), Some(pick)) if draft_token.is_accepted(&self.scheduler) => {
                self.scheduler.advance(draft_token.id, 1, None);
                self.commit(draft_token.id, pick.token);
                self.send_token(draft_token.id, pick, Some(draft_token.index), made_at);
            }
            (Purpose::PromptScore(id) | Purpose::NextToken(id), None) if self.sequences.contains_key(&id) => {
                self.handle_not_finite(id, made_at);
            }
            (Purpose::GrammarFailure(id, cause), _) if self.sequences.contains_key(&id) => {
                self.fail(id, Failure::Constraint(cause), made_at);
            }
            // Nobody wanted it, or the client has left since.
            _ => {}
        }
    }

    fn commit(&mut self, id: SequenceId, token: u32) {
        self.scheduler.commit(id, token);
        if let Some(lookup) = &mut sequence(&mut self.sequences, id).lookup {
            lookup.record(self.scheduler.tokens(id));
        }
    }

    fn handle_not_finite(&mut self, id: SequenceId, now: Instant) {
        // Any client could fill the log otherwise.
        static WARNING: Once = Once::new();
        WARNING.call_once(|| tracing::warn!("a request has scores that are not finite; the weights may be damaged"));
        match self.scheduler.discard_blocks(id) {
            Discarded::Requeued => self.record_preemption(id),
            Discarded::AtFault => self.fail(id, Failure::NotFinite, now),
        }
    }

    /// Makes the scheduler's decisions visible before the step that follows from them. Returns the sequences that
    /// are scheduled for the first time.
    fn record_schedule(&mut self, step: &Step) -> Vec<SequenceId> {
        let mut first_scheduled = Vec::new();
        let now = self.status.clock.now();
        for &id in &step.preempted {
            self.record_preemption(id);
        }
        for &(id, num_cached_tokens) in &step.admitted {
            let sequence = sequence(&mut self.sequences, id);
            sequence.share.enter(Phase::Running);
            sequence.reply.start_masks();
            if sequence.stats.record_scheduled(num_cached_tokens, now) {
                self.status.metrics.record_prefix_lookup(&sequence.stats);
                first_scheduled.push(id);
            }
        }
        self.status.load.set_kv_cache_usage(self.scheduler.kv_cache_usage());
        first_scheduled
    }

    fn record_preemption(&mut self, id: SequenceId) {
        let sequence = sequence(&mut self.sequences, id);
        sequence.share.enter(Phase::Waiting);
        sequence.stats.record_preemption();
        self.status.metrics.record_preemption();
    }

    /// `after_draft` is the index of the draft token that it follows, if it is not its step's first.
    fn send_token(&mut self, id: SequenceId, pick: Pick, after_draft: Option<usize>, now: Instant) {
        let sequence = sequence(&mut self.sequences, id);
        if sequence.client.is_gone() && sequence.client.wants_hand_over() {
            // Its gateway has not waited for this step, so the next engine makes this token.
            self.finish(id, FinishReason::HandedOver, now);
            return;
        }
        let latency = sequence.stats.record_token(now);
        match after_draft {
            Some(index) => self.status.metrics.record_token_after_draft(index),
            None => self.status.metrics.record_token(latency, &sequence.stats, &sequence.call),
        }
        let stamp = sequence.stats.stamp(now);
        let prompt_picks = sequence.prompt_scores.take().map(|scores| scores.picks);
        let (parts, stopped) = sequence.reply.push(pick.token);
        if parts != Parts::default() {
            sequence.stats.record_content();
        }
        let Some(stopped) = stopped else {
            sequence.client.send(Ok(Output { pick, parts, prompt_picks, stamp, ending: None }));
            return;
        };
        // A client that left during this step never sees the end.
        let reason = if sequence.client.is_gone() { FinishReason::Abort } else { stopped.reason };
        let has_chosen_calls = sequence.reply.has_chosen_calls();
        let is_grammar_end = sequence.reply.is_at_grammar_end();
        let (client, stats) = self.finish(id, reason, now);
        let ending = Some(Box::new(Ending { stop_cause: stopped.cause, is_grammar_end, has_chosen_calls, stats }));
        client.send(Ok(Output { pick, parts, prompt_picks, stamp, ending }));
    }

    /// Those that are being handed over, and those whose client has gone.
    fn stop_unwanted(&mut self) {
        for id in self.ids_where(|sequence| sequence.client.is_gone() || sequence.client.wants_hand_over()) {
            let now = self.status.clock.now();
            if sequence(&mut self.sequences, id).client.wants_hand_over() {
                let (client, _) = self.finish(id, FinishReason::HandedOver, now);
                client.send(Err(Failure::HandedOver));
            } else {
                self.finish(id, FinishReason::Abort, now);
            }
        }
    }

    fn catch_up_after_freeze(&mut self) {
        if let Some(wait) = self.status.polls.time_to_catch_up(Instant::now())
            && self.sequences.values().any(|sequence| sequence.client.hand_over.is_some())
        {
            std::thread::sleep(wait);
            self.stop_unwanted();
        }
    }

    fn fail(&mut self, id: SequenceId, failure: Failure, now: Instant) {
        let is_resumable = sequence(&mut self.sequences, id).client.hand_over.is_some();
        let reason = match failure {
            // Its gateway takes it to another engine.
            Failure::Model(_) if is_resumable => FinishReason::HandedOver,
            _ => FinishReason::Error,
        };
        let (client, _) = self.finish(id, reason, now);
        client.send(Err(failure));
    }

    /// The one way out. The client is told afterwards, so whoever has a reply finds it in `/load` and `/metrics`.
    fn finish(&mut self, id: SequenceId, reason: FinishReason, now: Instant) -> (Client, FinishedRequestStats) {
        let sequence = self.sequences.remove(&id).expect("a sequence finishes once");
        self.scheduler.remove(id);
        self.status.load.set_kv_cache_usage(self.scheduler.kv_cache_usage());
        sequence.share.enter(Phase::Released);
        let record = sequence.stats.finish(reason, now);
        // The next engine's record will have these tokens too.
        if reason != FinishReason::HandedOver {
            self.status.metrics.record_finished(&record);
            for sink in &mut self.sinks {
                sink(&record, &sequence.call);
            }
        }
        (sequence.client, record)
    }
}

fn sequence(sequences: &mut Sequences, id: SequenceId) -> &mut Sequence {
    sequences.get_mut(&id).expect("the scheduler holds only the runner's sequences")
}
