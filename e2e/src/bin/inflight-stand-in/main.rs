//! What tests and benchmarks run in pods, in place of an engine. `--help` lists its roles.

mod client;
mod hub;
mod reporter;
mod scripted;

use anyhow::{Context, Result};
use clap::Parser;
use inflight_serving::Signals;
use tokio::net::TcpListener;

const ROLES: &str = "\
Roles, by --model:
  scripted   The real engine, on a model that only sleeps. It takes the flags of `inflight-engine serve`,
             and answers as `chat` unless they give it another name
  slow       Never listens, like an engine that is still downloading its model
  outside    Clients that call Services on a test's behalf, and a model hub
  any other  A reporter: GET /load gives what was last sent to POST /load, and GET /args its arguments

The last three ignore other flags, since the operator starts them as it would an engine.";

/// A stand-in for an engine, for tests and benchmarks
#[derive(Parser)]
#[command(name = "inflight-stand-in", args_override_self = true, after_help = ROLES)]
struct Options {
    /// Chooses the role
    #[arg(long)]
    model: Option<String>,
    /// Without --model, makes it a pool's engine whose models are scripted
    #[arg(long, env = inflight_protocol::pool::CONFIG_VARIABLE)]
    pool_file: Option<String>,
    /// The address to listen on
    #[arg(long, default_value = "0.0.0.0")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = inflight_crds::PORT)]
    port: u16,
}

impl Options {
    /// Passes over the flags that are meant for an engine, which clap would refuse.
    fn from_process() -> Self {
        let takes_value = |flag: &str| ["--model", "--host", "--port"].contains(&flag);
        let mut arguments = std::env::args().peekable();
        let program = arguments.next().unwrap_or_default();
        let mut own = vec![program];
        // As vLLM does, it takes the model as its first argument too.
        if let Some(model) = arguments.next_if(|argument| !argument.starts_with('-')) {
            own.push(format!("--model={model}"));
        }
        while let Some(argument) = arguments.next() {
            let has_value_attached = argument.split_once('=').is_some_and(|(flag, _)| takes_value(flag));
            if has_value_attached || argument == "--help" || argument == "-h" {
                own.push(argument);
            } else if takes_value(&argument) {
                own.push(argument);
                own.extend(arguments.next());
            }
        }
        Self::parse_from(own)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let signals = Signals::listen()?;
    let Options { model, pool_file, host, port } = Options::from_process();
    if model.as_deref() == Some("slow") {
        signals.next().await;
        return Ok(());
    }
    let listener = TcpListener::bind((host.as_str(), port))
        .await
        .with_context(|| format!("cannot listen on {host} port {port}"))?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let routes = match model.as_deref() {
        Some("scripted") => return scripted::serve(listener, signals).await,
        None if pool_file.is_some() => return scripted::serve(listener, signals).await,
        Some("outside") => client::routes().merge(hub::routes()),
        _ => reporter::routes(),
    };
    tokio::spawn(axum::serve(listener, routes).into_future());
    signals.next().await;
    Ok(())
}
