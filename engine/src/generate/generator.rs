//! All that requests for generation share.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use inflight_flags::ApiArgs;
use inflight_protocol::Fingerprint;
use inflight_serving::ApiError;
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::conventions::ChatConventions;
use super::prepare::PreparedRequest;
use super::resuming::{JournalMode, Tickets, written_differently};
use super::tools::refused;
use super::{Reply, ServedModel};
use crate::constraint::{Compiled, Compiler, Cost, TrialError, Trials};
use crate::frontend::{Frontend, Workload};
use crate::lora::LoraRegistry;
use crate::runner::{Engine, SubmitError};

pub struct Generator {
    pub engine: Engine,
    pub model: ServedModel,
    pub frontend: Arc<Frontend>,
    pub(super) conventions: Arc<ChatConventions>,
    pub(super) fingerprint: Fingerprint,
    pub(crate) tickets: Tickets,
    /// Made for the first request that needs it, so that a start does not wait for it.
    compiler: OnceLock<Result<Compiler, String>>,
    trials: Option<Trials>,
    seeds: Mutex<Xoshiro256PlusPlus>,
}

impl Generator {
    pub fn new(engine: Engine, model: ServedModel, options: ApiArgs) -> Self {
        Self::with_loras(engine, model, Arc::default(), options)
    }

    pub fn with_loras(engine: Engine, mut model: ServedModel, loras: Arc<LoraRegistry>, options: ApiArgs) -> Self {
        let conventions = ChatConventions::of(model.chat_template.as_ref().ok(), &engine.tokenizer, &options);
        let of_format =
            conventions.end_tokens(&engine.tokenizer).filter(|&token| (token as usize) < model.info.vocab_size);
        model.end_tokens =
            model.end_tokens.iter().copied().chain(of_format).collect::<BTreeSet<_>>().into_iter().collect();
        let fingerprint = model.fingerprint(&conventions, engine.limits.max_model_len, &options);
        model.info.fingerprint = Some(fingerprint);
        Self {
            fingerprint,
            tickets: Tickets::default(),
            conventions: Arc::new(conventions),
            seeds: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(options.seed.unwrap_or_else(rand::random))),
            frontend: Frontend::new(
                engine.status.clone(),
                model.info.clone(),
                engine.limits.max_model_len,
                Arc::clone(&engine.tokenizer),
                loras,
                options,
            ),
            engine,
            model,
            compiler: OnceLock::new(),
            trials: None,
        }
    }

    /// Tries each new grammar in a process that can be stopped. Only the engine's own binary can be that process.
    pub fn with_grammar_trials(self) -> Self {
        Self { trials: Some(Trials::new()), ..self }
    }

    /// Queues the request's sequences, once its adapter is loaded and its grammar compiled.
    pub(crate) async fn submit(
        self: &Arc<Self>,
        mut prepared: PreparedRequest,
        journal_mode: JournalMode,
    ) -> Result<Reply, ApiError> {
        if let Some(name) = &prepared.common.call.lora {
            let lora = self.frontend.drain_timed_out.run_until_cancelled(self.frontend.loras.get(name)).await;
            let shut_down = || ApiError::unavailable("this server shut down before the adapter had loaded");
            prepared.common.lora = Some(lora.ok_or_else(shut_down)??);
        }
        let workload = self.workload_to_enqueue(&prepared).await?;
        let generator = Arc::clone(self);
        let enqueue = move || {
            let unenforced_keywords = generator.constrain(&mut prepared)?;
            let (resumable, for_runner) = generator.make_resumable(&mut prepared, journal_mode)?.unzip();
            let sequences = generator.sequences(&prepared);
            let generation = match generator.engine.submit(sequences, for_runner, generator.frontend.queue_limits()) {
                Ok(generation) => generation,
                Err(SubmitError::QueueFull(limit)) => return Err(generator.frontend.queue_full(limit)),
                Err(SubmitError::Diverged) => return Err(written_differently()),
            };
            Ok(Reply::new(generator, generation, prepared, resumable, unenforced_keywords))
        };
        self.frontend.workers.run(workload, enqueue).await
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
                self.model.info.vocab_size,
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
        self.frontend.options.max_logprobs.min(self.model.info.vocab_size)
    }

    /// Runs `work` on a thread that may be held up.
    pub(crate) async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        workload: Workload,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let generator = Arc::clone(self);
        self.frontend.workers.run(workload, move || work(&generator)).await
    }
}
