use std::{io::IsTerminal, process::ExitCode};

use clap::Parser;
use inflight_operator::run;
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

/// Enough for thousands of streams. A thread for each core of a large node would only cost memory.
const MAX_GATEWAY_THREADS: usize = 4;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Reconcile and scale InferenceDeployments
    Run(run::Options),
    /// Route requests to one resource's engines by their live load
    Gateway(inflight_gateway::Options),
    /// Replay a trace of requests through this operator's scaling policy, an HPA's and Knative's
    Simulate(inflight_simulator::Options),
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,kube_runtime=warn")))
        .with_ansi(std::io::stdout().is_terminal())
        .init();
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        // Thousands of small polls cost least on one thread.
        Command::Run(options) => Builder::new_current_thread().enable_all().build()?.block_on(run::run(options)),
        Command::Simulate(options) => inflight_simulator::run(&options),
        Command::Gateway(options) => {
            let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_GATEWAY_THREADS);
            Builder::new_multi_thread()
                .worker_threads(threads)
                .enable_all()
                .build()?
                .block_on(inflight_gateway::run(options))
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_reference_is_current() {
        let introduction = "[The chart](chart-values.md) sets those of `run`, and the operator those of `gateway`. \
            [The simulator](../simulator.md) has examples for `simulate`.";
        inflight_reference::check_flags("operator", introduction, super::Command::command());
    }
}
