use std::{io::IsTerminal, net::SocketAddr};

use anyhow::Context;
use clap::Parser;
use inflight_operator::{controller, reconcile::DefaultImage};
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Reconcile and scale the InferenceDeployments of every namespace
    Run {
        /// The image of resources that set no engine.image
        #[arg(long)]
        engine_image: String,
        /// Move running resources to --engine-image now, not when their pods next change
        #[arg(long)]
        follow_engine_image: bool,
        /// Where /health is served
        #[arg(long, default_value = "0.0.0.0:8080")]
        health_address: SocketAddr,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Command::Run { engine_image, follow_engine_image, health_address } = Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,kube_runtime=warn")))
        .with_ansi(std::io::stdout().is_terminal())
        .init();
    let client = kube::Client::try_default().await.context("cannot find a cluster: run in a pod, or set KUBECONFIG")?;
    controller::run(client, DefaultImage { name: engine_image, follow: follow_engine_image }, health_address).await
}
