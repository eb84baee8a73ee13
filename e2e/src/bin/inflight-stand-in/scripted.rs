//! The engine's HTTP layer, scheduler and prefix cache, on a model that sleeps where a GPU would work.
//! Its words are the numbers below `VOCABULARY`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use inflight_engine::{
    api::Task,
    clock::Clock,
    engine_pool::{self, ModelLoader},
    frontend::ModelInfo,
    generate::{Generator, ServedModel},
    model::Executor,
    runner::{Engine, EngineParts, Limits},
    text::{ChatTemplate, Tokenizer},
};
use inflight_flags::{Cli, Command, ContextLength, ServeArgs};
use inflight_kernels::{Batch, Choice, Pick, Picks};
use inflight_protocol::{AdapterList, AdapterSource, Fingerprint};
use inflight_serving::Signals;
use tokio::{net::TcpListener, sync::watch};

const MAX_MODEL_LEN: usize = 16_384;
const VOCABULARY: usize = 1000;
const TEMPLATE: &str = "{% for message in messages %}0 {{ message.content }} {% endfor %}0";

/// About an 8B model on one large GPU: 50 tokens a second for each stream, and 20,000 prompt tokens a second.
const STEP: Duration = Duration::from_millis(20);
const TOKEN: Duration = Duration::from_micros(50);

struct Sleeper {
    /// Each word is the one before it and this much.
    step: u32,
    picks: Vec<Option<Pick>>,
}

impl Executor for Sleeper {
    fn is_asynchronous(&self) -> bool {
        false
    }

    fn start_forward(&mut self, batch: &Batch) -> Result<()> {
        std::thread::sleep(STEP + TOKEN * batch.tokens.len() as u32);
        let pick = |&row: &usize| Pick { token: (batch.tokens[row] + self.step) % VOCABULARY as u32, logprobs: None };
        self.picks = batch.scored_rows.iter().map(pick).map(Some).collect();
        Ok(())
    }

    fn start_pick(&mut self, _: &[Choice]) -> Result<()> {
        Ok(())
    }

    fn finish_pick(&mut self) -> Result<Picks> {
        Ok(Picks::just_made(std::mem::take(&mut self.picks)))
    }
}

pub async fn serve(listener: TcpListener, signals: Signals) -> Result<()> {
    let words = ["engine", "serve"].map(String::from).into_iter().chain(std::env::args().skip(1));
    let Command::Serve(mut args) = Cli::parse_from(words).command else { bail!("the flags are not those of serve") };
    if args.model.pool_file.is_some() {
        args.words = std::env::args().skip(1).collect();
        return engine_pool::serve(*args, ScriptedLoader, listener, signals).await;
    }
    let shutdown_timeout = Duration::from_secs(args.listen.shutdown_timeout.into());
    let deadline = async { tokio::time::sleep(shutdown_timeout).await };
    inflight_engine::api::server(generator(*args, 1)?)?.run(listener, signals.next(), deadline).await;
    Ok(())
}

/// A pool's models are `scripted`, and `scripted-N`, which counts in steps of N. So a reply shows which one wrote it.
struct ScriptedLoader;

impl ModelLoader for ScriptedLoader {
    /// The step.
    type Files = u32;

    async fn fetch(&self, args: &ServeArgs) -> Result<u32> {
        match args.model.name() {
            "scripted" => Ok(1),
            "slow" => std::future::pending().await,
            name => name.strip_prefix("scripted-").and_then(|step| step.parse().ok()).context("there is no such model"),
        }
    }

    async fn fetch_adapter(&self, _: &ServeArgs, _: &AdapterSource) -> Result<()> {
        Ok(())
    }

    async fn load(&self, args: ServeArgs, step: u32, _: watch::Receiver<AdapterList>) -> Result<Task> {
        if let Some(ContextLength::Tokens(tokens)) = args.capacity.max_model_len {
            ensure!(tokens.get() <= MAX_MODEL_LEN, "--max-model-len is above the model's {MAX_MODEL_LEN}");
        }
        Ok(generator(args, step)?.into())
    }

    fn release_memory(&self) -> Result<()> {
        Ok(())
    }
}

fn generator(args: ServeArgs, step: u32) -> Result<Generator> {
    let limits = Limits {
        max_model_len: MAX_MODEL_LEN,
        max_num_seqs: args.capacity.max_num_seqs.map_or(16, usize::from),
        max_num_batched_tokens: 2048,
        num_blocks: 16_384,
        prefix_caching: true,
        target_step: Duration::from_millis(args.capacity.target_step_ms.into()),
        speculation: None,
    };
    let name = args.served_model_name.first().map_or("chat", String::as_str);
    let engine = Engine::start(EngineParts {
        model_name: name.into(),
        executor: Box::new(Sleeper { step, picks: Vec::new() }),
        tokenizer: Arc::new(Tokenizer::of_numbers(VOCABULARY)?),
        limits,
        clock: Clock::system(),
        sinks: Vec::new(),
    })?;
    let model = ServedModel {
        checkpoint: Fingerprint(step.into()),
        suppressed_tokens: Vec::new(),
        info: ModelInfo {
            names: vec![name.into()],
            root: "scripted".into(),
            vocab_size: VOCABULARY,
            ..ModelInfo::default()
        },
        end_tokens: Default::default(),
        chat_template: Ok(ChatTemplate::new(TEMPLATE, Default::default())?),
        template_variables: Default::default(),
        sampling_defaults: Default::default(),
        default_max_tokens: None,
        max_tokens_limit: None,
    };
    Ok(Generator::new(engine, model, args.api))
}
