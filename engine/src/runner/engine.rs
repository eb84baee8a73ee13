//! The handle to the runner's thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use inflight_kernels::BLOCK_TOKENS;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;

use super::lora::SlotContents;
use super::replay::{Diverged, Progress, replay};
use super::sequence::{Client, PromptScores, Sequence};
use super::step_budget::StepBudget;
use super::thread::{Intake, Runner, Submission};
use super::{EngineStatus, Event, HandOverSignal, LoraSlotsHandle, Past, Request};
use crate::clock::Clock;
use crate::kv::{CacheManager, CacheOptions};
use crate::load::{Phase, QueueLimit, QueueLimits, SequenceShare};
use crate::model::Executor;
use crate::scheduler::{Scheduler, SequenceOptions};
use crate::speculation::{PromptLookup, Speculation};
use crate::telemetry::{MetricLabels, RecordSink};
use crate::text::Tokenizer;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_model_len: usize,
    pub max_num_seqs: usize,
    pub max_num_batched_tokens: usize,
    /// Enough for one sequence of `max_model_len` at least.
    pub num_blocks: usize,
    pub prefix_caching: bool,
    /// How long a step should take while streams are decoding. Zero sets no aim.
    pub target_step: Duration,
    pub speculation: Option<Speculation>,
}

pub struct EngineParts {
    pub model_name: String,
    pub executor: Box<dyn Executor>,
    pub tokenizer: Arc<Tokenizer>,
    pub limits: Limits,
    pub clock: Clock,
    /// Each gets the record of every sequence that ends, on the runner's thread.
    pub sinks: Vec<RecordSink>,
}

/// For a call that can change engine.
pub struct ResumeInput {
    pub past: Past,
    pub hand_over: HandOverSignal,
}

pub enum SubmitError {
    QueueFull(QueueLimit),
    /// Its past tokens do not give the same reply here.
    Diverged,
}

/// The thread stops when this is dropped and its sequences have ended.
pub struct Engine {
    pub limits: Limits,
    pub tokenizer: Arc<Tokenizer>,
    pub status: EngineStatus,
    intake: mpsc::Sender<Intake>,
    slot_contents: watch::Receiver<SlotContents>,
}

impl Engine {
    pub fn start(parts: EngineParts) -> Result<Self> {
        let EngineParts { model_name, executor, tokenizer, limits, clock, sinks } = parts;
        let num_lora_slots = executor.num_lora_slots();
        let labels = MetricLabels {
            model_name,
            max_model_len: limits.max_model_len,
            block_size: BLOCK_TOKENS,
            num_blocks: limits.num_blocks,
            prefix_caching: limits.prefix_caching,
            num_lora_slots,
            max_draft_tokens: limits.speculation.map(|speculation| speculation.max_draft_tokens),
        };
        let status = EngineStatus::new(&labels, limits.max_num_seqs.min(limits.max_num_batched_tokens), clock)?;
        let (intake, submissions) = mpsc::channel();
        let cache_options = CacheOptions {
            num_blocks: limits.num_blocks,
            block_tokens: BLOCK_TOKENS,
            max_chunk: limits.max_num_batched_tokens,
            prefix_caching: limits.prefix_caching,
        };
        let kv = CacheManager::new(&executor.cache_shape(), cache_options);
        let (slot_sender, slot_contents) = watch::channel(SlotContents::default());
        let runner = Runner {
            executor,
            scheduler: Scheduler::new(limits.max_num_seqs, limits.max_num_batched_tokens, kv)
                .with_lora_slots(num_lora_slots),
            slot_contents: slot_sender,
            step_budget: StepBudget::new(limits.target_step),
            speculation: limits.speculation,
            sequences: Default::default(),
            next_id: 0,
            started_pick: None,
            status: status.clone(),
            sinks,
        };
        status.spawn_runner(move || runner.run(&submissions))?;
        Ok(Self { limits, tokenizer, status, intake, slot_contents })
    }

    pub fn lora_slots(&self) -> LoraSlotsHandle {
        LoraSlotsHandle { intake: self.intake.clone(), contents: self.slot_contents.clone() }
    }

    /// Queues the sequences of one call, which have one adapter or none. They count as waiting from this moment.
    pub fn submit(
        &self,
        requests: Vec<Request>,
        resume_input: Option<ResumeInput>,
        limits: QueueLimits,
    ) -> Result<Generation, SubmitError> {
        let (past, hand_over) = match resume_input {
            Some(ResumeInput { past, hand_over }) => (past, Some(hand_over)),
            None => (Past::default(), None),
        };
        let (sender, events) = unbounded_channel();
        let emit = |event| _ = sender.send(event);
        let sequences = replay(&requests, past, &self.tokenizer, self.status.clock.now(), emit);
        let sequences = sequences.map_err(|Diverged| SubmitError::Diverged)?;

        // Past tokens are not counted, as after a preemption. So a call that one engine's queue took fits the next.
        let open_requests = requests.iter().zip(&sequences).filter(|(_, progress)| progress.is_some());
        let prompt_lengths: Vec<usize> = open_requests.map(|(request, _)| request.prompt.len()).collect();
        let lora = requests.first().and_then(|request| request.lora.as_ref());
        let shares = self.status.load.enqueue(&prompt_lengths, lora.map(|lora| &lora.name), limits);
        let shares = shares.map_err(SubmitError::QueueFull)?;

        let mut submissions = Vec::new();
        for (index, (request, progress)) in requests.into_iter().zip(sequences).enumerate() {
            let Some(progress) = progress else { continue };
            let client = Client { index, events: sender.clone(), hand_over: hand_over.clone() };
            let share = Arc::clone(&shares[submissions.len()]);
            let lookup = self.limits.speculation.as_ref().map(PromptLookup::new);
            submissions.push(submission(request, progress, client, share, lookup));
        }
        // If the thread is gone the submissions are dropped, which closes `events`.
        let _ = self.intake.send(Intake::Sequences(submissions));
        Ok(Generation { events, shares })
    }
}

/// To the scheduler, the tokens that other engines made are part of the prompt.
fn submission(
    request: Request,
    progress: Progress,
    client: Client,
    share: Arc<SequenceShare>,
    lookup: Option<PromptLookup>,
) -> Submission {
    let Request { call, mut prompt, priority, cache_salt, prompt_logprobs, stop, lora, .. } = request;
    let Progress { stats, reply, past_tokens } = progress;
    // A prompt's scores come with the first token.
    let prompt_scores = prompt_logprobs.filter(|_| past_tokens.is_empty()).map(PromptScores::new);
    let options = SequenceOptions {
        priority,
        cache_salt,
        scores_prompt: prompt_scores.is_some(),
        max_tokens: stop.max_tokens - past_tokens.len(),
        lora: lora.as_ref().map(|lora| lora.id),
    };
    prompt.extend(past_tokens);
    Submission {
        sequence: Sequence { stats, call, share, client, lora, prompt_scores, reply, lookup },
        prompt,
        options,
    }
}

pub struct Generation {
    events: UnboundedReceiver<Event>,
    shares: Vec<Arc<SequenceShare>>,
}

impl Generation {
    /// `None` once every sequence has ended.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.events.close();
        for share in &self.shares {
            share.enter(Phase::Released);
        }
    }
}
