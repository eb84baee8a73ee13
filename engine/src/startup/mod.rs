//! From the command line to a running server: find the model, load it on a `device`, listen, and stop on a signal.

mod capacity;
mod device;
mod lora;
mod precision;
mod served_model;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use inflight_kernels::{Cuda, KvDtype};
use inflight_serving::{LISTEN_BACKLOG, Signals, bind};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use self::device::{Loaded, ModelToLoad};
use self::lora::LoraPlan;
use crate::cli::{Cli, Command, KvCacheDtype, ListenArgs, LoadFormat, ModelArgs, RecordArgs, ServeArgs};
use crate::clock::Clock;
use crate::generate::Generator;
use crate::lora::LoraLoader;
use crate::model::{
    ConfigCheck, HubSettings, LoraLimits, LoraTargets, ModelConfig, ModelFolder, Needs, Sources, Weights,
};
use crate::runner::{Engine, EngineParts};
use crate::telemetry::{RecordSink, log_sink, span_sink};
use crate::text::Tokenizer;

/// For the runner to finish its step and send the last spans and log lines.
const LAST_RECORDS_TIME: Duration = Duration::from_secs(3);
/// HTTP is light next to the model, which should have the cores.
const MAX_HTTP_THREADS: usize = 4;

pub fn run(cli: Cli) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_HTTP_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Serve(args) => serve(*args).await,
            Command::Check { arguments } => crate::cli::check(arguments),
            Command::TryGrammar => crate::constraint::try_grammar(),
            Command::Download(args) => {
                let (folder, _) = locate(&args, true, Box::new(|_| Ok(()))).await?;
                println!("{}", folder.0.display());
                Ok(())
            }
        }
    });
    // Dropping the runtime would wait for a model that is still loading.
    runtime.shutdown_background();
    outcome
}

fn sources(args: &ModelArgs, check_config: ConfigCheck) -> Sources {
    Sources {
        settings: HubSettings::from_environment(args.download_dir.clone(), args.hf_token.as_deref(), args.offline),
        config_overrides: args.hf_overrides.clone().unwrap_or_default(),
        check_config,
    }
}

/// The folders of the model and of its tokenizer. A repository is asked only for its own part.
async fn locate(
    args: &ModelArgs,
    needs_weights: bool,
    check_config: ConfigCheck,
) -> Result<(ModelFolder, ModelFolder)> {
    let sources = sources(args, check_config);
    let tokenizer = args.tokenizer.as_deref().unwrap_or(args.name());
    let default_revision = if tokenizer == args.name() { &args.revision } else { "main" };
    let tokenizer_revision = args.tokenizer_revision.as_deref().unwrap_or(default_revision);
    let are_together = tokenizer == args.name() && tokenizer_revision == args.revision;
    let needs = Needs { config: true, weights: needs_weights, tokenizer: are_together, ..Needs::default() };
    if are_together {
        let folder = sources.locate(args.name(), &args.revision, needs).await?;
        return Ok((folder.clone(), folder));
    }
    // The tokenizer first, so that a wrong name is found before the weights are fetched.
    let only_tokenizer = Needs { tokenizer: true, ..Needs::default() };
    let text_folder = sources.locate(tokenizer, tokenizer_revision, only_tokenizer).await?;
    Ok((sources.locate(args.name(), &args.revision, needs).await?, text_folder))
}

async fn serve(args: ServeArgs) -> Result<()> {
    let started = Instant::now();
    let signals = Signals::listen()?;
    let ListenArgs { host, port, shutdown_timeout } = &args.listen;
    let shutdown_timeout = Duration::from_secs((*shutdown_timeout).into());
    let has_empty_key = args.api.api_key.iter().any(|key| key.trim().is_empty());
    ensure!(!has_empty_key || args.api.api_key_file.is_some(), "an API key is empty (--api-key, VLLM_API_KEY)");
    // Bound now, so that a taken port fails before the download.
    let cannot_listen = format!("cannot listen on {host} port {port}");
    let socket = bind(host, *port).await.context(cannot_listen.clone())?;
    let generator = tokio::select! {
        generator = load(args) => generator?,
        () = signals.next() => return Ok(()),
    };
    let name = generator.model.names[0].clone();
    let stopped = generator.engine.stopped();
    let server = crate::api::server(generator.with_grammar_trials())?;
    let listener = socket.listen(LISTEN_BACKLOG).context(cannot_listen)?;
    info!("serving {name} after {:.2?} on http://{}", started.elapsed(), listener.local_addr()?);

    // A second signal is someone at a terminal who does not want to wait.
    let deadline = async { _ = timeout(shutdown_timeout, signals.next()).await };
    server.run(listener, signals.next(), deadline).await;
    let _ = timeout(LAST_RECORDS_TIME, stopped).await;
    Ok(())
}

async fn load(args: ServeArgs) -> Result<Generator> {
    let lora = LoraPlan::new(&args.lora)?;
    // Before the download, which a GPU that cannot be used would waste.
    let gpu = spawn_blocking(move || device::choose(args.device)).await??;
    let (quantization, is_on_gpu) = (args.quantization, gpu.is_some());
    let check = move |config: &ModelConfig| {
        precision::ensure_flag_suits(quantization, config)?;
        if is_on_gpu { config.ensure_gpu_has_kernels() } else { config.ensure_cpu_has_kernels() }
    };
    let (folder, text_folder) = locate(&args.model, args.load_format != LoadFormat::Dummy, Box::new(check)).await?;
    let mut config = folder.config(&args.model.hf_overrides.clone().unwrap_or_default())?;
    check(&config)?;
    config.kv_dtype = if args.kv_cache_dtype == KvCacheDtype::Fp8 { KvDtype::Fp8 } else { KvDtype::Half };

    let lora_targets = lora.limits.map(|limits| LoraTargets::new(&config, limits));
    let lora_sources = sources(&args.model, Box::new(|_| Ok(())));
    let lora_limits = lora.limits;
    let (mut generator, lora_bytes) =
        spawn_blocking(move || assemble(args, gpu, config, lora_limits, [&folder, &text_folder])).await??;
    if let Some(targets) = lora_targets {
        let (base_names, slots) = (generator.model.names.clone(), generator.engine.lora_slots());
        let loader = LoraLoader::new(lora_sources, targets, base_names, slots, lora_bytes);
        generator.loras = lora.load(loader).await?;
    }
    Ok(generator)
}

/// Also gives the bytes of the host's memory that are left for adapters.
fn assemble(
    args: ServeArgs,
    gpu: Option<Cuda>,
    mut config: ModelConfig,
    lora: Option<LoraLimits>,
    [folder, text_folder]: [&ModelFolder; 2],
) -> Result<(Generator, usize)> {
    let is_dummy = args.load_format == LoadFormat::Dummy;
    if is_dummy {
        warn!("the weights are random (--load-format dummy), so replies mean nothing");
    }
    let mut weights = if is_dummy { Weights::random(&config) } else { Weights::open(folder, &mut config)? };
    weights.rounding = precision::rounding(args.quantization, &config, gpu.is_some());
    let tokenizer = || {
        if is_dummy && !text_folder.has_tokenizer() {
            Tokenizer::of_numbers(config.vocab_size)
        } else {
            text_folder.tokenizer()
        }
    };
    let (loaded, tokenizer) = std::thread::scope(|scope| {
        let tokenizer = scope.spawn(tokenizer);
        (device::load(gpu, ModelToLoad { config: &config, weights: &weights, lora }, &args), tokenizer.join())
    });
    let Loaded { executor, limits, lora_bytes } = loaded?;
    let tokenizer = tokenizer.map_err(|_| anyhow!("the tokenizer is damaged"))??;

    let model = served_model::describe(&args, folder, text_folder, &tokenizer, config.vocab_size)?;
    let model_name = model.names[0].clone();
    let sinks = sinks(&args.records, &model_name)?;
    let parts =
        EngineParts { model_name, executor, tokenizer: Arc::new(tokenizer), limits, clock: Clock::system(), sinks };
    Ok((Generator::new(Engine::start(parts)?, model, args.api), lora_bytes))
}

fn sinks(args: &RecordArgs, model_name: &str) -> Result<Vec<RecordSink>> {
    let every_gap = args.record_inter_token_latencies;
    let mut sinks = Vec::new();
    if let Some(endpoint) = &args.otlp_traces_endpoint {
        sinks.push(span_sink(endpoint, &args.otlp_traces_protocol, model_name.into(), every_gap)?);
    }
    if args.enable_log_requests {
        sinks.push(log_sink(model_name.into(), every_gap));
    }
    Ok(sinks)
}
