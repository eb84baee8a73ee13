use std::{
    env,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kube::{Client, Config, config::Kubeconfig};
use tokio::{io::AsyncWriteExt, process::Command};

/// Bounds a wait that has gone wrong. It is far above what any step takes, so it judges no speed.
const PATIENCE: Duration = Duration::from_secs(180);

fn kubeconfig() -> Result<String> {
    env::var("INFLIGHT_KUBECONFIG").context("this needs the throwaway cluster: run it through `e2e/cluster.sh exec`")
}

pub async fn connect() -> Result<Client> {
    let mut config = Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig()?)?, &Default::default()).await?;
    // A retry would hide a refused request, and the cluster is never behind a proxy.
    (config.default_retry, config.proxy_url) = (false, None);
    Ok(config.try_into()?)
}

/// Runs a kubectl or helm command line in the repository's root. Returns its output, or fails with its complaint.
pub async fn run(command_line: &str, input: &str) -> Result<String> {
    let mut words = command_line.split_whitespace();
    let mut child = Command::new(words.next().context("the command line is empty")?)
        .args(words)
        .env("KUBECONFIG", kubeconfig()?)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot start `{command_line}`"))?;
    child.stdin.take().context("the child has no input")?.write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "`{command_line}` failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Repeats `check` until it succeeds. If it never does, the error is that of its last try.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check().await {
            Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(200)).await,
            outcome => return outcome.with_context(|| format!("still so after {PATIENCE:?}")),
        }
    }
}
