//! From the command line to a running server: find the model, load it on a `device`, listen, and stop on a signal.
//!
//! `generation` and `pooling` each put one kind of model together.

mod capacity;
mod device;
mod files;
mod generation;
mod lora;
mod pooling;
mod precision;
mod records;
mod served_model;
mod spec;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use inflight_serving::{LISTEN_BACKLOG, Signals, bind};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use self::files::ModelFiles;
use self::lora::LoraPlan;
use self::spec::SpecReader;
use crate::api::Task;
use crate::cli::{Cli, Command, ListenArgs, LoadFormat, ServeArgs};
use crate::model::{ModelFolder, ModelSpec};
use crate::wanted_task::WantedTask;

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
                let overrides = args.hf_overrides.clone().unwrap_or_default();
                let check = move |folder: &ModelFolder| {
                    // The flag that will choose the task is not known here.
                    let read = |task| ModelSpec::read(folder, &overrides, task).map(drop);
                    read(WantedTask::Auto).or_else(|error| read(WantedTask::Embed).map_err(|_| error))
                };
                println!("{}", ModelFiles::locate(&args, true, Box::new(check)).await?.model.0.display());
                Ok(())
            }
        }
    });
    // Dropping the runtime would wait for a model that is still loading.
    runtime.shutdown_background();
    outcome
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
    let task = tokio::select! {
        task = load(args) => task?,
        () = signals.next() => return Ok(()),
    };
    let name = task.frontend().model.names[0].clone();
    let stopped = task.frontend().engine.stopped();
    let server = crate::api::server(task)?;
    let listener = socket.listen(LISTEN_BACKLOG).context(cannot_listen)?;
    info!("serving {name} after {:.2?} on http://{}", started.elapsed(), listener.local_addr()?);

    // A second signal is someone at a terminal who does not want to wait.
    let deadline = async { _ = timeout(shutdown_timeout, signals.next()).await };
    server.run(listener, signals.next(), deadline).await;
    let _ = timeout(LAST_RECORDS_TIME, stopped).await;
    Ok(())
}

async fn load(args: ServeArgs) -> Result<Task> {
    let lora = LoraPlan::new(&args.lora)?;
    // Before the download, which a GPU that cannot be used would waste.
    let gpu = spawn_blocking(move || device::choose(args.device)).await??;
    let reader = SpecReader {
        overrides: args.model.hf_overrides.clone().unwrap_or_default(),
        task: args.task.wanted()?,
        quantization: args.quantization,
        kv_cache_dtype: args.kv_cache_dtype,
        needs_adapters: lora.is_asked_for_by_flag(),
        is_on_gpu: gpu.is_some(),
    };
    let is_dummy = args.load_format == LoadFormat::Dummy;
    let checker = reader.clone();
    let files =
        ModelFiles::locate(&args.model, !is_dummy, Box::new(move |folder| checker.read(folder).map(drop))).await?;
    if is_dummy {
        warn!("the weights are random (--load-format dummy), so replies mean nothing");
    }
    Ok(match reader.read(&files.model)? {
        ModelSpec::Generating(config) => generation::load(args, gpu, config, files, lora).await?.into(),
        ModelSpec::Pooling(network, settings) => {
            let loras = lora.refuse_all().await;
            spawn_blocking(move || pooling::load(args, gpu, network, settings, &files, loras)).await??.into()
        }
    })
}
