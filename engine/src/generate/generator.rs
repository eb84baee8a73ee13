//! All that requests share.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use inflight_serving::{ApiError, ApiKeys};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio_util::sync::CancellationToken;

use super::checks::refused;
use super::conventions::ChatConventions;
use super::prepare::PreparedRequest;
use super::workers::Workers;
use super::{Reply, ServedModel, Workload};
use crate::cli::ApiArgs;
use crate::constraint::{Compiled, Compiler, Cost, TrialError, Trials};
use crate::load::{QueueLimit, QueueLimits};
use crate::lora::LoraRegistry;
use crate::runner::Engine;

pub struct Generator {
    pub engine: Engine,
    pub model: ServedModel,
    pub loras: Arc<LoraRegistry>,
    pub(crate) options: ApiArgs,
    pub(crate) api_keys: ApiKeys,
    /// Once it is cancelled, open replies end with an error.
    pub(crate) drain_timed_out: CancellationToken,
    pub(super) conventions: Arc<ChatConventions>,
    /// Made for the first request that needs it, so that a start does not wait for it.
    compiler: OnceLock<Result<Compiler, String>>,
    trials: Option<Trials>,
    seeds: Mutex<Xoshiro256PlusPlus>,
    workers: Workers,
}

impl Generator {
    pub fn new(engine: Engine, mut model: ServedModel, options: ApiArgs) -> Self {
        let conventions = ChatConventions::of(model.chat_template.as_ref().ok(), &engine.tokenizer, &options);
        let of_format = conventions.end_tokens(&engine.tokenizer).filter(|&token| (token as usize) < model.vocab_size);
        model.end_tokens =
            model.end_tokens.iter().copied().chain(of_format).collect::<BTreeSet<_>>().into_iter().collect();
        Self {
            conventions: Arc::new(conventions),
            seeds: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(options.seed.unwrap_or_else(rand::random))),
            api_keys: ApiKeys::new(&options.api_key, options.api_key_file.as_deref()),
            engine,
            model,
            loras: Arc::default(),
            options,
            drain_timed_out: CancellationToken::new(),
            compiler: OnceLock::new(),
            trials: None,
            workers: Workers::new(),
        }
    }

    /// Tries each new grammar in a process that can be stopped. Only the engine's own binary can be that process.
    pub fn with_grammar_trials(self) -> Self {
        Self { trials: Some(Trials::new()), ..self }
    }

    /// The adapter that a request's `model` names. It is `None` for the base, which a request that names none gets.
    pub(crate) fn lora_named(&self, model: Option<&str>) -> Result<Option<String>, ApiError> {
        match model {
            None | Some("") => Ok(None),
            Some(name) if self.model.names.iter().any(|served| served == name) => Ok(None),
            Some(name) if self.loras.knows(name) => Ok(Some(name.to_owned())),
            Some(other) => {
                let loras = self.loras.served().into_iter().map(|lora| lora.name);
                Err(ApiError::unknown_model(other, &Vec::from_iter(self.model.names.iter().cloned().chain(loras))))
            }
        }
    }

    /// Queues the request's sequences, once its adapter is loaded and its grammar compiled.
    pub(crate) async fn submit(self: &Arc<Self>, mut prepared: PreparedRequest) -> Result<Reply, ApiError> {
        if let Some(name) = &prepared.common.call.lora {
            let lora = self.drain_timed_out.run_until_cancelled(self.loras.get(name)).await;
            let shut_down = || ApiError::unavailable("this server shut down before the adapter had loaded");
            prepared.common.lora = Some(lora.ok_or_else(shut_down)??);
        }
        let workload = self.workload_to_enqueue(&prepared).await?;
        let generator = Arc::clone(self);
        let enqueue = move || {
            let unenforced_keywords = generator.constrain(&mut prepared)?;
            let sequences = generator.sequences(&prepared);
            let PreparedRequest { choices, choices_per_prompt, prompt_tokens, .. } = prepared;
            let generation = generator.engine.submit(sequences, generator.queue_limits());
            let generation = generation.map_err(|limit| generator.queue_full(limit))?;
            Ok(Reply::new(generator, generation, choices, choices_per_prompt, prompt_tokens, unenforced_keywords))
        };
        self.workers.run(workload, enqueue).await
    }

    async fn workload_to_enqueue(&self, prepared: &PreparedRequest) -> Result<Workload, ApiError> {
        if prepared.grammar.is_empty() {
            return Ok(Workload::Light);
        }
        let Some(trials) = &self.trials else { return Ok(Workload::Grammar) };
        match trials.cost(&prepared.grammar, prepared.thinking).await {
            Ok(Cost::Low) => Ok(Workload::Grammar),
            Ok(Cost::High) => Ok(Workload::CostlyGrammar),
            Err(TrialError::Refused(refusal)) => Err(refused(refusal)),
            Err(TrialError::NoRoom) => {
                Err(ApiError::unavailable("too many new constraints are waiting to be compiled")
                    .because("the queue of constraints is full"))
            }
        }
    }

    /// Compiles the grammar, if there is one, and holds the choices to it. Returns the keywords that it leaves out.
    pub(super) fn constrain(&self, prepared: &mut PreparedRequest) -> Result<BTreeSet<String>, ApiError> {
        if prepared.grammar.is_empty() {
            return Ok(BTreeSet::new());
        }
        let Compiled { guide, unenforced_keywords } =
            self.compiler()?.compile(&prepared.grammar, prepared.thinking).map_err(refused)?;
        prepared.common.guide = Some(guide);
        Ok(unenforced_keywords)
    }

    fn compiler(&self) -> Result<&Compiler, ApiError> {
        let build = || {
            Compiler::new(
                &self.engine.tokenizer,
                self.model.vocab_size,
                &self.model.end_tokens,
                &self.conventions.markers,
            )
        };
        match self.compiler.get_or_init(|| build().map_err(|cause| cause.to_string())) {
            Ok(compiler) => Ok(compiler),
            Err(cause) => {
                Err(ApiError::invalid("model", format!("this model's replies cannot be constrained: {cause}")))
            }
        }
    }

    /// For a request that brings none.
    pub(super) fn next_seed(&self) -> u64 {
        self.seeds.lock().random()
    }

    pub(crate) fn max_logprobs(&self) -> usize {
        self.options.max_logprobs.min(self.model.vocab_size)
    }

    pub(crate) fn queue_limits(&self) -> QueueLimits {
        let ApiArgs { max_num_queued_reqs, max_num_queued_tokens, .. } = self.options;
        QueueLimits { sequences: max_num_queued_reqs.get(), prompt_tokens: max_num_queued_tokens.get() }
    }

    /// Counts the rejection, and returns its error.
    pub(crate) fn queue_full(&self, limit: QueueLimit) -> ApiError {
        self.engine.metrics.calls.record_rejection(limit);
        let QueueLimits { sequences, prompt_tokens } = self.queue_limits();
        let room = match limit {
            QueueLimit::Sequences => format!("{sequences} sequences (--max-num-queued-reqs)"),
            QueueLimit::PromptTokens => format!("{prompt_tokens} tokens (--max-num-queued-tokens)"),
        };
        ApiError::unavailable(format!("the queue has no room: it takes {room}")).because("the queue is full")
    }

    /// Runs `work` on a thread that may be held up.
    pub(crate) async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        workload: Workload,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let generator = Arc::clone(self);
        self.workers.run(workload, move || work(&generator)).await
    }
}
