//! Checks a request against the model and the limits, and makes a runner request for each of its choices.

use std::sync::Arc;

use inflight_protocol::limits::{MAX_CHOICES_PER_CALL, MAX_CHOICES_PER_PROMPT};
use inflight_serving::ApiError;
use tokio_util::sync::CancellationToken;

use super::choice::{ChoiceReader, Echo};
use super::prompt::{PromptOptions, Prompts};
use super::tools::refused;
use super::{Constraint, GenerateRequest, Generator, Input, StopSpec};
use crate::constraint::Grammar;
use crate::frontend::checks::{count_within, in_one_call, known_tokens, within};
use crate::frontend::{Arrival, CutLength, Origin, Truncation};
use crate::parsers::{CallParser, ReplyParser, Thinking};
use crate::runner::{Request, StopConditions, StopStrings};
use crate::sampler::{PromptEdits, SamplingParams};
use crate::telemetry::{CallInfo, SamplingInfo};
use crate::text::{Cut, TruncationSide};

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;
/// These three count over all the choices of a call, since each choice has its own copy.
const MAX_PROMPT_TOKENS: usize = 16 << 20;
const MAX_BIASES: usize = 1 << 20;
const MAX_LOGPROBS_IN_CALL: usize = 4 << 20;

pub struct PreparedRequest {
    /// What all the choices have in common. It is copied for each only on the way into the queue, whose limits count it.
    pub(super) common: Request,
    pub(super) prompts: Vec<Vec<u32>>,
    /// Of the first choice.
    pub(super) seed: u64,
    is_seed_given: bool,
    pub(super) origin: Origin,
    pub(super) choices: Vec<ChoiceReader>,
    pub(super) choices_per_prompt: usize,
    pub(super) prompt_tokens: usize,
    /// Not compiled yet, since that can take long.
    pub(super) grammar: Grammar,
    pub(super) thinking: Thinking,
}

impl Generator {
    /// It renders and tokenizes, so it belongs [off the async threads](Generator::off_thread).
    pub(crate) fn prepare(
        &self,
        request: GenerateRequest,
        arrival: Arrival,
        client_gone: &CancellationToken,
    ) -> Result<PreparedRequest, ApiError> {
        self.check_counts(&request)?;
        let num_choices = request.num_choices();
        let (grammar, calls) = self.grammar_and_calls(request.constraint, &request.input)?;
        let sampling = request.sampling.suppressing(&self.model.suppressed_tokens);
        let sampling = sampling.resolve(&self.model.sampling_defaults, self.model.info.vocab_size)?;
        let filter = request.token_filter.resolve(!grammar.is_empty(), &self.frontend)?;
        let stop = self.stop_conditions(request.stop, request.max_tokens, &request.input)?;
        self.frontend.check_priority(request.priority)?;
        // Last, since it is by far the slowest to find a fault.
        let num_echoes = if request.echo { request.n } else { 0 };
        let cut = self.cut(request.truncation, request.max_tokens)?;
        let origin = arrival.origin.clone();
        let options = PromptOptions {
            add_special_tokens: request.add_special_tokens,
            cut,
            num_echoes,
            now: origin.time,
            client_gone,
        };
        let prompts = self.prompts(request.input, &options)?;

        let is_parsed = !grammar.is_empty() || prompts.thinking != Thinking::Off || !matches!(calls, CallParser::None);
        let echoed_logprobs = if prompts.echoed_texts.is_some() { request.num_logprobs } else { None };
        let mut common = Request {
            id: request.id,
            arrival_time: arrival.time,
            call: Arc::new(self.call_info(arrival, request.lora, request.n, &sampling)),
            prompt: Vec::new(),
            prompt_edits: PromptEdits::default(),
            prompt_logprobs: request.prompt_logprobs.or(echoed_logprobs),
            priority: request.priority,
            cache_salt: request.cache_salt.map(|salt| blake3::hash(salt.as_bytes())),
            lora: None,
            sampling: SamplingParams { num_logprobs: request.num_logprobs, filter, ..sampling },
            stop,
            skip_special_tokens: request.skip_special_tokens,
            markers: if is_parsed { Arc::clone(&self.conventions.markers) } else { Arc::default() },
            parser: ReplyParser::new(prompts.thinking, calls),
            guide: None,
        };
        if request.max_tokens.is_none() {
            fit_default_length(&mut common, &prompts, request.n);
        }
        self.check_size(&common, &prompts, request.n)?;

        let mut choices = Vec::with_capacity(num_choices);
        for (index, prompt) in prompts.tokens.iter().enumerate() {
            let echo = prompts.echoed_texts.as_ref().map(|texts| Echo {
                text: Arc::clone(&texts[index]),
                first_token: prompt[0],
                is_prompt_only: request.max_tokens == Some(0),
            });
            let prompt_ids: Option<Arc<[u32]>> = request.return_token_ids.then(|| prompt[..].into());
            for _ in 0..request.n {
                let conventions = Arc::clone(&self.conventions);
                let call_id_seed = origin.call_id_seed.wrapping_add(choices.len() as u64);
                let mut reader = ChoiceReader::new(echo.clone(), request.include_reasoning, conventions, call_id_seed);
                if let Some(prompt_ids) = &prompt_ids {
                    reader.return_token_ids(Arc::clone(prompt_ids));
                }
                choices.push(reader);
            }
        }
        Ok(PreparedRequest {
            common,
            seed: request.seed.unwrap_or_else(|| self.next_seed()),
            is_seed_given: request.seed.is_some(),
            origin,
            choices,
            choices_per_prompt: request.n,
            prompt_tokens: prompts.num_tokens(),
            thinking: grammar.thinking_to_skip(prompts.thinking),
            grammar,
            prompts: prompts.tokens,
        })
    }

    fn check_counts(&self, request: &GenerateRequest) -> Result<(), ApiError> {
        within("n", request.n, 1..=MAX_CHOICES_PER_PROMPT)?;
        within("logprobs", request.num_logprobs.unwrap_or(0), 0..=self.max_logprobs())?;
        within("prompt_logprobs", request.prompt_logprobs.unwrap_or(0), 0..=self.max_logprobs())?;
        if let Some(max_tokens) = request.max_tokens {
            let fewest = if request.echo { 0 } else { 1 };
            within("max_tokens", max_tokens, fewest..=self.engine.limits.max_model_len)?;
        }
        if request.num_choices() == 0 {
            return Err(ApiError::invalid("prompt", "there is no prompt"));
        }
        in_one_call(
            "n",
            request.num_choices(),
            MAX_CHOICES_PER_CALL.min(self.frontend.queue_limits().sequences),
            "choices",
        )
    }

    /// To fit, a prompt must leave room for `max_tokens`, or else for one token.
    fn cut(&self, truncation: Truncation, max_tokens: Option<usize>) -> Result<Option<Cut>, ApiError> {
        let context = self.engine.limits.max_model_len;
        let room = match truncation.length {
            None => return Ok(None),
            Some(CutLength::Tokens(count)) => count,
            Some(CutLength::WhatFits) => context - max_tokens.unwrap_or(1),
        };
        if room == 0 {
            let message = format!("max_tokens leaves none of the context's {context} tokens to the prompt");
            return Err(ApiError::invalid("max_tokens", message));
        }
        Ok(Some(Cut {
            max_tokens: room.min(context - 1).max(1),
            side: truncation.side.unwrap_or(TruncationSide::Left),
        }))
    }

    /// What the whole reply is held to, and how its calls are read.
    fn grammar_and_calls(
        &self,
        constraint: Option<Constraint>,
        input: &Input,
    ) -> Result<(Grammar, CallParser), ApiError> {
        let mut answer = Grammar::default();
        if let Some(Constraint { param, shape }) = constraint {
            answer.allow(param, shape).map_err(refused)?;
        }
        match input {
            Input::Conversation(chat) => chat.tools.grammar_and_calls(answer, self.conventions.tool_format),
            Input::Texts(_) | Input::Tokens(_) => Ok((answer, CallParser::None)),
        }
    }

    fn stop_conditions(
        &self,
        mut stop: StopSpec,
        max_tokens: Option<usize>,
        input: &Input,
    ) -> Result<StopConditions, ApiError> {
        if matches!(input, Input::Conversation(chat) if chat.tools.must_be_called()) {
            // They are meant for text, and would leave half a call.
            stop.strings.clear();
        }
        if stop.strings.len() > MAX_STOPS || stop.strings.iter().any(|string| string.len() > MAX_STOP_BYTES) {
            let message = format!("stop takes at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes");
            return Err(ApiError::invalid("stop", message));
        }
        if stop.tokens.len() > MAX_STOPS {
            return Err(ApiError::invalid("stop_token_ids", format!("stop_token_ids takes at most {MAX_STOPS} ids")));
        }
        known_tokens("stop_token_ids", stop.tokens.iter().copied(), self.model.info.vocab_size)?;

        let max_tokens = max_tokens.or(self.model.default_max_tokens).unwrap_or(self.engine.limits.max_model_len);
        // Echoing alone still takes one step.
        let max_tokens = max_tokens.min(self.model.max_tokens_limit.unwrap_or(usize::MAX)).max(1);
        Ok(StopConditions {
            min_tokens: count_within("min_tokens", stop.min_tokens, 0..=max_tokens)?.unwrap_or(0),
            max_tokens,
            end_tokens: if stop.ignore_eos { Arc::default() } else { Arc::clone(&self.model.end_tokens) },
            tokens: stop.tokens.into(),
            strings: StopStrings::new(stop.strings),
            include_stop: stop.include_stop,
        })
    }

    fn call_info(&self, arrival: Arrival, lora: Option<String>, n: usize, sampling: &SamplingParams) -> CallInfo {
        let sampling = SamplingInfo { n, temperature: sampling.temperature, top_p: sampling.top_p };
        CallInfo { lora, sampling: Some(sampling), ..arrival.into_call_info(self.engine.status.clock.now()) }
    }

    /// Comes before anything is copied for each choice. A call that even an empty queue would refuse gets a 400 here,
    /// so that it is not retried.
    fn check_size(&self, common: &Request, prompts: &Prompts, n: usize) -> Result<(), ApiError> {
        let queue = self.frontend.queue_limits();
        let num_choices = n * prompts.tokens.len();
        let prompt_tokens = n * prompts.num_tokens();
        let reply_tokens: usize = prompts.tokens.iter().map(|prompt| n * self.reply_length(common, prompt)).sum();
        let num_logprobs = count_logprobs(prompt_tokens, common.prompt_logprobs)
            + count_logprobs(reply_tokens, common.sampling.num_logprobs);
        in_one_call(prompts.param, prompt_tokens, MAX_PROMPT_TOKENS.min(queue.prompt_tokens), "prompt tokens")?;
        in_one_call("logit_bias", common.sampling.logit_bias.len() * num_choices, MAX_BIASES, "biases")?;
        in_one_call("logprobs", num_logprobs, MAX_LOGPROBS_IN_CALL, "log-probabilities")
    }

    /// The most tokens that a choice may add to this prompt.
    fn reply_length(&self, common: &Request, prompt: &[u32]) -> usize {
        common.stop.max_tokens.min(self.engine.limits.max_model_len - prompt.len())
    }

    /// One for each choice. Two thousand take tens of milliseconds, so this too belongs off the async threads.
    pub(super) fn sequences(&self, prepared: &PreparedRequest) -> Vec<Request> {
        let &PreparedRequest {
            ref common, ref prompts, choices_per_prompt: n, seed: first_seed, is_seed_given, ..
        } = prepared;
        let mut sequences = Vec::new();
        for prompt in prompts {
            let prompt_edits = PromptEdits::new(&common.sampling, prompt);
            for repeat in 0..n {
                let index = sequences.len();
                let mut sequence = common.clone();
                if prompts.len() * n > 1 {
                    sequence.id = format!("{}-{index}", common.id);
                }
                sequence.prompt.clone_from(prompt);
                sequence.prompt_edits = prompt_edits.clone();
                // With a seed each prompt gets what it would get alone. Without one, no two may share their draws.
                let seed_offset = if is_seed_given { repeat } else { index };
                sequence.sampling.seed = first_seed.wrapping_add(seed_offset as u64);
                sequence.stop.max_tokens = self.reply_length(common, prompt);
                sequences.push(sequence);
            }
        }
        sequences
    }
}

/// A length that the client did not ask for is cut to the log-probabilities that a call takes, and not refused.
fn fit_default_length(common: &mut Request, prompts: &Prompts, n: usize) {
    let for_each_step = count_logprobs(n * prompts.tokens.len(), common.sampling.num_logprobs);
    let room = MAX_LOGPROBS_IN_CALL.saturating_sub(count_logprobs(n * prompts.num_tokens(), common.prompt_logprobs));
    if let Some(num_steps) = room.checked_div(for_each_step) {
        common.stop.max_tokens = common.stop.max_tokens.min(num_steps).max(common.stop.min_tokens).max(1);
    }
}

/// Each token has its own, and those of the `num_likeliest`, if any were asked for.
fn count_logprobs(num_tokens: usize, num_likeliest: Option<usize>) -> usize {
    num_likeliest.map_or(0, |count| num_tokens * (count + 1))
}
