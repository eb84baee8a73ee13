use std::io::IsTerminal;
use std::process::ExitCode;

use inflight_flags::Cli;
use tracing_subscriber::EnvFilter;

const DEFAULT_LOG: &str = "error,inflight_engine=info,inflight_serving=info";

fn main() -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOG.into());
    let stderr = std::io::stderr;
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_ansi(stderr().is_terminal()).init();
    match Cli::from_process().and_then(inflight_engine::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
