//! One choice of a request, run without a runner or a model.

mod rebuilding;
mod strict_calls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Parser;
use inflight_flags::ApiArgs;
use inflight_kernels::{Backend, Batch, Choice, Pick, Picks, Precision, Reference};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

use super::choice::ChoiceReader;
use super::*;
use crate::clock::Clock;
use crate::constraint::{JsonShape, Shape, Tool, Whitespace};
use crate::frontend::{Arrival, ModelInfo, Origin};
use crate::model::Executor;
use crate::runner::{Ending, Engine, EngineParts, Limits, NextChoice, Output, ReplyState, Request};
use crate::stats::RequestStateStats;
use crate::text::{ChatTemplate, Tokenizer};

/// Tokens below it are bytes, so that characters and tags are cut in the middle.
const END: u32 = 256;
const VOCAB_SIZE: usize = 257;
const TEMPLATE: &str = "{{ messages[0].content }}{% if tools %}{% endif %}{# <tool_call> tool_calls <think> #}";

/// The test picks the tokens itself.
struct NoModel;

impl Executor for NoModel {
    fn is_asynchronous(&self) -> bool {
        false
    }

    fn start_forward(&mut self, _: &Batch) -> anyhow::Result<()> {
        unreachable!()
    }

    fn start_pick(&mut self, _: &[Choice]) -> anyhow::Result<()> {
        unreachable!()
    }

    fn finish_pick(&mut self) -> anyhow::Result<Picks> {
        unreachable!()
    }
}

fn byte_tokenizer() -> Tokenizer {
    let pieces = (0..=255).map(|byte| format!("<0x{byte:02X}>")).chain(["<end>".into()]);
    let vocab: Map<_, _> = pieces.zip((0..).map(Value::from)).collect();
    let end = json!({
        "id": END, "content": "<end>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
        "added_tokens": [end],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tokenizer.to_string()).unwrap();
    Tokenizer::load(file.path()).unwrap()
}

fn generator(flags: &[&str]) -> Generator {
    let limits = Limits {
        max_model_len: 2048,
        max_num_seqs: 1,
        max_num_batched_tokens: 1,
        num_blocks: 128,
        prefix_caching: false,
        target_step: Duration::ZERO,
        speculation: None,
    };
    let engine = Engine::start(EngineParts {
        model_name: "none".into(),
        executor: Box::new(NoModel),
        tokenizer: Arc::new(byte_tokenizer()),
        limits,
        clock: Clock::system(),
        sinks: Vec::new(),
    });
    let model = ServedModel {
        checkpoint: Default::default(),
        suppressed_tokens: Vec::new(),
        info: ModelInfo {
            names: vec!["none".into()],
            root: "none".into(),
            vocab_size: VOCAB_SIZE,
            ..ModelInfo::default()
        },
        end_tokens: [END].into(),
        chat_template: Ok(ChatTemplate::new(TEMPLATE, Default::default()).unwrap()),
        template_variables: Map::new(),
        sampling_defaults: SamplingSpec::default(),
        default_max_tokens: Some(100),
        max_tokens_limit: None,
    };
    Generator::new(engine.unwrap(), model, ApiArgs::parse_from(["test"].iter().chain(flags)))
}

fn arrival() -> Arrival {
    Arrival {
        time: Instant::now(),
        waited: Duration::ZERO,
        trace_headers: Vec::new(),
        team: None,
        origin: Origin::new(None),
    }
}

/// One choice, as the runner and its reader hold it.
struct State {
    reply: ReplyState,
    reader: ChoiceReader,
    num_tokens: usize,
    has_ended: bool,
}

/// One token: what it was picked by, and the events that it gave.
#[derive(Debug, PartialEq)]
struct Step {
    choice: Choice,
    pick: Pick,
    events: Vec<String>,
}

impl State {
    /// It is told the tokens and asked for no choice, and must give the same events on the way.
    fn after(steps: &[Step], request: &Request, reader: &ChoiceReader, generator: &Generator) -> Self {
        let reply = ReplyState::new(request, Arc::clone(&generator.engine.tokenizer));
        let mut state = Self { reply, reader: reader.clone(), num_tokens: 0, has_ended: false };
        for step in steps {
            assert_eq!(state.push(step.pick.clone()), step.events);
        }
        state.reply.start_masks();
        state
    }

    fn push(&mut self, pick: Pick) -> Vec<String> {
        let (parts, stopped) = self.reply.push(pick.token);
        self.num_tokens += 1;
        self.has_ended = stopped.is_some();
        let now = Instant::now();
        let stats = RequestStateStats::new(String::new(), 1, 1, now, now);
        let stamp = stats.stamp(now);
        let ending = stopped.map(|stopped| {
            Box::new(Ending {
                stop_cause: stopped.cause,
                is_grammar_end: self.reply.is_at_grammar_end(),
                has_chosen_calls: self.reply.has_chosen_calls(),
                stats: stats.finish(stopped.reason, now),
            })
        });
        self.reader.read(Output { pick, parts, prompt_picks: None, stamp, ending }).iter().map(describe).collect()
    }

    /// With a model that leans towards saying `wanted`, and is otherwise random.
    fn run_to_the_end(self, wanted: &str) -> Vec<Step> {
        self.run_with(|steps_before, _| wanted.as_bytes().get(steps_before).map_or(END, |&byte| byte.into()))
    }

    /// `favourite` is told how many tokens came before, and what may come next.
    fn run_with(mut self, mut favourite: impl FnMut(usize, &Choice) -> u32) -> Vec<Step> {
        let mut steps = Vec::new();
        while !self.has_ended {
            let NextChoice::Ready(choice) = self.reply.next_choice(Instant::now() + Duration::from_secs(60)) else {
                panic!("no mask after {} tokens", self.num_tokens);
            };
            let mut random = Xoshiro256PlusPlus::seed_from_u64(self.num_tokens as u64);
            let mut logits: Vec<f32> = (0..VOCAB_SIZE).map(|_| random.random()).collect();
            logits[favourite(self.num_tokens, &choice) as usize] = 40.0;

            let mut backend = Reference::default();
            let mut buffer = backend.buffer(1, VOCAB_SIZE, Precision::Single).unwrap();
            backend.write(&logits, &mut buffer).unwrap();
            let pick = backend.pick(&mut buffer, std::slice::from_ref(&choice)).unwrap().remove(0);
            steps.push(Step { choice, events: self.push(pick.clone()), pick });
        }
        steps
    }
}

/// A call's id differs from request to request.
fn describe(event: &ReplyEvent) -> String {
    match event {
        ReplyEvent::Reasoning(text) => format!("reasoning {text}"),
        ReplyEvent::Text(text) => format!("text {text}"),
        ReplyEvent::CallStart { index, name, .. } => format!("call {index} {name}"),
        ReplyEvent::CallArguments { index, text } => format!("arguments {index} {text}"),
        ReplyEvent::Logprobs(picks) | ReplyEvent::PromptLogprobs(picks) => format!("{picks:?}"),
        ReplyEvent::TokenIds { prompt, token } => format!("ids {prompt:?} {token:?}"),
        ReplyEvent::End(end) => format!("end {:?} {:?}", end.reason, end.stop_cause),
    }
}

fn completion() -> GenerateRequest {
    GenerateRequest::new("id".into(), Input::Texts(vec!["Say é".into()]))
}

fn chat(functions: Vec<Tool>, choice: ToolChoice) -> GenerateRequest {
    let conversation = Conversation {
        messages: vec![json!({"role": "user", "content": "Hi"})],
        tools: Tools { described: Vec::new(), functions, choice, parallel: true, are_streamed: false },
        end: ConversationEnd::GenerationPrompt,
        template_variables: Map::new(),
    };
    GenerateRequest::new("id".into(), Input::Conversation(conversation))
}

#[test]
fn counts_that_an_adapter_left_unchecked_are_refused() {
    let generator = generator(&[]);
    for (request, message) in [
        (GenerateRequest { n: 0, ..completion() }, "n must be from 1 to 128, not 0"),
        (GenerateRequest { max_tokens: Some(0), ..completion() }, "max_tokens must be from 1 to 2048, not 0"),
        (GenerateRequest { max_tokens: Some(2049), ..completion() }, "max_tokens must be from 1 to 2048, not 2049"),
        (GenerateRequest { num_logprobs: Some(21), ..completion() }, "logprobs must be from 0 to 20, not 21"),
        (GenerateRequest { input: Input::Texts(Vec::new()), ..completion() }, "there is no prompt"),
    ] {
        assert_eq!(generator.prepare(request, arrival(), &Default::default()).err().unwrap().message, message);
    }
}

#[test]
fn no_prompt_is_tokenized_for_a_client_that_has_gone() {
    let client_gone = tokio_util::sync::CancellationToken::new();
    client_gone.cancel();
    assert_eq!(
        generator(&[]).prepare(completion(), arrival(), &client_gone).err().unwrap().message,
        "the client has gone"
    );
}
