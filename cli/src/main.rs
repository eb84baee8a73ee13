//! `kubectl inflight`: shows what Inflight is doing, with nothing but the user's own rights.
//!
//! ```text
//! cluster (the API server) -> snapshot (resources, and their pods' /load) -> top, why
//!                          -> chat, over a port-forward
//! a file -> convert
//! ```
//!
//! All text from a cluster, a model or a file passes through `text` before it is printed.

mod chat;
mod cluster;
mod convert;
mod snapshot;
mod text;
mod top;
mod why;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "kubectl-inflight", bin_name = "kubectl inflight", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: cluster::ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Watch requests, replicas and latencies. Without a terminal, print one table
    Top(top::TopArgs),
    /// Say why an InferenceDeployment has as many replicas as it has, and what to change
    Why(why::WhyArgs),
    /// Talk to a model, and see each reply's latencies
    Chat(chat::ChatArgs),
    /// Turn a vLLM Deployment into an InferenceDeployment. It needs no cluster
    Convert(convert::ConvertArgs),
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", text::one_line(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn run(cli: Cli) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match cli.command {
            Command::Top(args) => top::run(cli.cluster.connect().await?, args).await,
            Command::Why(args) => why::run(cli.cluster.connect().await?, args).await,
            Command::Chat(args) => chat::run(cli.cluster.connect().await?, args).await,
            Command::Convert(args) => convert::run(args),
        }
    });
    // A read of standard input cannot be cancelled, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_reference_is_current() {
        let introduction = "[See what it is doing](../kubectl.md) has an example of each command.";
        inflight_reference::check_flags("plugin", introduction, super::Cli::command());
    }
}
