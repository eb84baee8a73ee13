//! From the command line to a running server: find the model, load it on a `device`, listen, and stop on a signal.
//!
//! `generation` and `pooling` each put one kind of `model` together. A pool's engine loads its models through `pool_loader`.

mod capacity;
mod cpu;
mod cpu_quota;
mod device;
mod files;
mod generation;
mod lora;
mod model;
mod pool_loader;
mod pooling;
mod precision;
mod records;
mod served_model;
mod spec;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use inflight_flags::{Cli, Command, ListenArgs, ServeArgs, WantedTask};
use inflight_serving::{LISTEN_BACKLOG, Signals, bind, follow_json_file};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::info;

use self::files::ModelFiles;
use self::lora::LoraPlan;
use self::pool_loader::PoolLoader;
use crate::api::Task;
use crate::model::{ModelFolder, ModelSpec};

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
            Command::Check { arguments } => inflight_flags::check(arguments),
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
    args.api.ensure_keys_are_usable()?;
    // Bound now, so that a taken port fails before the download.
    let cannot_listen = format!("cannot listen on {host} port {port}");
    let socket = bind(host, *port).await.context(cannot_listen.clone())?;
    if args.model.pool_file.is_some() {
        let loader = PoolLoader::open(args.device).await?;
        let listener = socket.listen(LISTEN_BACKLOG).context(cannot_listen)?;
        info!("waiting for a model after {:.2?} on http://{}", started.elapsed(), listener.local_addr()?);
        return crate::engine_pool::serve(args, loader, listener, signals).await;
    }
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
    let lora = LoraPlan::new(&args.lora, args.lora.adapters_file.as_deref().map(follow_json_file))?;
    // Before the download, which a GPU that cannot be used would waste.
    let gpu = spawn_blocking(move || device::choose(args.device)).await??;
    let files = model::fetch(&args, gpu.is_some()).await?;
    model::load(args, gpu, files, lora).await
}
