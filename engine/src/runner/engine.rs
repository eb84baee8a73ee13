//! The handle to the runner's thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use inflight_kernels::BLOCK_TOKENS;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;

use super::lora::SlotContents;
use super::sequence::Sequence;
use super::step_budget::StepBudget;
use super::thread::{Intake, Runner, Submission};
use super::{EngineStatus, Event, LoraSlotsHandle, Request};
use crate::clock::Clock;
use crate::kv::{CacheManager, CacheOptions};
use crate::load::{Phase, QueueLimit, QueueLimits, SequenceShare};
use crate::model::Executor;
use crate::scheduler::{Scheduler, SequenceOptions};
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
    pub fn submit(&self, requests: Vec<Request>, limits: QueueLimits) -> Result<Generation, QueueLimit> {
        let prompt_lengths: Vec<usize> = requests.iter().map(|request| request.prompt.len()).collect();
        let lora = requests.first().and_then(|request| request.lora.as_ref());
        let shares = self.status.load.enqueue(&prompt_lengths, lora.map(|lora| &lora.name), limits)?;
        let now = self.status.clock.now();
        let (sender, events) = unbounded_channel();
        let submissions = requests.into_iter().zip(&shares).enumerate().map(|(index, (request, share))| {
            let (tokenizer, share) = (Arc::clone(&self.tokenizer), Arc::clone(share));
            let sequence = Sequence::new(&request, index, tokenizer, share, sender.clone(), now);
            let Request { prompt, priority, cache_salt, prompt_logprobs, stop, lora, .. } = request;
            let lora = lora.map(|lora| lora.id);
            let scores_prompt = prompt_logprobs.is_some();
            let options = SequenceOptions { priority, cache_salt, scores_prompt, max_tokens: stop.max_tokens, lora };
            Submission { sequence, prompt, options }
        });
        // If the thread is gone the submissions are dropped, which closes `events`.
        let _ = self.intake.send(Intake::Sequences(submissions.collect()));
        Ok(Generation { events, shares })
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
