//! From the command line to a running server: find the model, load it on a `device`, listen, and stop on a signal.

mod capacity;
mod device;
mod signals;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use self::signals::Signals;
use crate::cli::{Cli, Command, LoadFormat, ModelArgs, ServeArgs};
use crate::clock::Clock;
use crate::http::{Api, ServedModel};
use crate::model::hub::{Hub, Needs};
use crate::model::{ModelFolder, Weights};
use crate::runner::{Engine, EngineParts};
use crate::text::{ChatTemplate, Tokenizer};

/// HTTP is light next to the model, which should have the cores.
const MAX_HTTP_THREADS: usize = 4;
/// A burst must reach the count, not be dropped by the kernel before it.
const LISTEN_BACKLOG: u32 = 4096;

pub fn run(cli: Cli) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_HTTP_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Serve(args) => serve(*args).await,
            Command::Download(args) => {
                println!("{}", hub(&args).locate(args.name(), Needs::Everything).await?.0.display());
                Ok(())
            }
        }
    });
    // Dropping the runtime would wait for a model that is still loading.
    runtime.shutdown_background();
    outcome
}

fn hub(args: &ModelArgs) -> Hub {
    let ModelArgs { revision, download_dir, hf_token, offline, .. } = args;
    Hub { revision: revision.clone(), cache: download_dir.clone(), token: hf_token.clone(), offline: *offline }
}

async fn serve(args: ServeArgs) -> Result<()> {
    let started = Instant::now();
    let signals = Signals::listen()?;
    let shutdown_timeout = Duration::from_secs(args.shutdown_timeout.into());
    // Bound now, so that a taken port fails before the download. Connections are refused until it listens.
    let cannot_listen = format!("cannot listen on {} port {}", args.host, args.port);
    let socket = bind(&args.host, args.port).await.context(cannot_listen.clone())?;
    let api = tokio::select! {
        api = load(args) => api?,
        () = signals.next() => return Ok(()),
    };
    let listener = socket.listen(LISTEN_BACKLOG).context(cannot_listen)?;
    info!("serving {} after {:.2?} on http://{}", api.model.names[0], started.elapsed(), listener.local_addr()?);

    // A second signal is someone at a terminal who does not want to wait.
    let deadline = async { _ = tokio::time::timeout(shutdown_timeout, signals.next()).await };
    Ok(crate::http::serve(listener, api, signals.next(), deadline).await?)
}

async fn bind(host: &str, port: u16) -> Result<TcpSocket> {
    let address = tokio::net::lookup_host((host, port)).await?.next().context("the host has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn load(args: ServeArgs) -> Result<Api> {
    // Before the download, which a GPU that cannot be used would waste.
    let gpu = spawn_blocking(move || device::choose(args.device)).await??;
    let (hub, root) = (hub(&args.model), args.model.name().to_owned());
    let is_dummy = args.load_format == LoadFormat::Dummy;
    let folder = hub.locate(&root, if is_dummy { Needs::NoWeights } else { Needs::Everything }).await?;
    let text_folder = match &args.tokenizer {
        Some(name) => Hub { revision: "main".into(), ..hub }.locate(name, Needs::NoWeights).await?,
        None => folder.clone(),
    };
    let config = folder.config()?;
    let (vocab_size, mut end_tokens) = (config.vocab_size, folder.end_tokens()?);
    let chat_template = chat_template(args.chat_template.as_deref(), &text_folder)?;
    let end_text = text_folder.tokenizer_config()?.special_tokens().remove("eos_token");

    let tokenizer = spawn_blocking(move || {
        if is_dummy && !text_folder.has_tokenizer() {
            Tokenizer::of_numbers(vocab_size)
        } else {
            text_folder.tokenizer()
        }
    });
    let loading = spawn_blocking(move || {
        if is_dummy {
            warn!("the weights are random (--load-format dummy), so replies mean nothing");
        }
        let weights = if is_dummy { Weights::random(&config) } else { Weights::open(&folder)? };
        device::load(gpu, &config, &weights, &args.capacity)
    });
    let (executor, limits) = loading.await??;
    let tokenizer = Arc::new(tokenizer.await??);
    end_tokens.extend(end_text.and_then(|text| tokenizer.token_id(&text)));

    let names = if args.served_model_name.is_empty() { vec![root.clone()] } else { args.served_model_name };
    let (model_name, clock) = (names[0].clone(), Clock::system());
    let engine = Engine::start(EngineParts { model_name, executor, tokenizer, limits, clock, sinks: Vec::new() })?;
    let model = ServedModel { names, root, vocab_size, end_tokens: end_tokens.into_iter().collect(), chat_template };
    let mut api = Api::new(engine, model);
    api.always_return_metrics = args.enable_per_request_metrics;
    Ok(api)
}

/// A template that the user named must work. A model whose own is missing or broken can still serve completions.
fn chat_template(given: Option<&str>, folder: &ModelFolder) -> Result<Result<ChatTemplate, String>> {
    let compile = |source: &str| ChatTemplate::new(source, folder.tokenizer_config()?.special_tokens());
    match given {
        Some(source) if source.contains('{') && !Path::new(source).exists() => Ok(Ok(compile(source)?)),
        Some(file) => {
            let source =
                std::fs::read_to_string(file).with_context(|| format!("cannot read --chat-template {file}"))?;
            Ok(Ok(compile(source.trim_start_matches('\u{feff}'))?))
        }
        None => {
            let own = folder.chat_template()?.context("this model has no chat template").and_then(|own| compile(&own));
            let own = own.map_err(|error| format!("{error:#}; use /v1/completions, or start with --chat-template"));
            Ok(own.inspect_err(|cause| warn!("{cause}")))
        }
    }
}
