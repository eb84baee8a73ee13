//! kubectl's flags for choosing a cluster, a user and a namespace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use jiff::SignedDuration;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::Cluster;

#[derive(Args)]
#[command(next_help_heading = "As in kubectl")]
pub struct ClusterArgs {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = namespace)]
    namespace: Option<String>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A cluster of the kubeconfig, in place of the context's
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// A user of the kubeconfig, in place of the context's
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate. It may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    impersonate_groups: Vec<String>,
    /// How long to wait for each answer of the API server, such as 5s or 2m; 0 is without end
    #[arg(long, global = true, default_value = "15s", value_parser = timeout, value_name = "DURATION")]
    request_timeout: Duration,
}

impl ClusterArgs {
    pub async fn connect(self) -> Result<Cluster> {
        let mut config = self.read_config().await?;
        // kube would wait and try again, where a person wants to be told.
        config.default_retry = false;
        if self.impersonate.is_some() {
            config.auth_info.impersonate = self.impersonate;
        }
        if !self.impersonate_groups.is_empty() {
            config.auth_info.impersonate_groups = Some(self.impersonate_groups);
        }
        let namespace = self.namespace.unwrap_or_else(|| config.default_namespace.clone());
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("cannot use the kubeconfig's entry for {url}: {error}"))?;
        Ok(Cluster { client, namespace, url, timeout: self.request_timeout })
    }

    async fn read_config(&self) -> Result<Config> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        // In a pod there is no kubeconfig, and kubectl takes the pod's own account.
        if kubeconfig.is_err()
            && self.kubeconfig.is_none()
            && self.context.is_none()
            && let Ok(config) = Config::incluster()
        {
            return Ok(config);
        }
        let options =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        Config::from_custom_kubeconfig(kubeconfig.map_err(explain)?, &options).await.map_err(explain)
    }
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            anyhow!(
                "there is no cluster to talk to: cannot read {}: {cause}; set KUBECONFIG or --kubeconfig",
                path.display()
            )
        }
        KubeconfigError::CurrentContextNotSet => {
            anyhow!("there is no cluster to talk to: the kubeconfig has no current context; name one with --context")
        }
        KubeconfigError::LoadContext(name) => {
            anyhow!("the kubeconfig has no context {name}; `kubectl config get-contexts` lists them")
        }
        // Without the lines around the error, which may hold a key.
        KubeconfigError::Parse(cause) => anyhow!("cannot read the kubeconfig: {}", cause.without_snippet()),
        other => anyhow!("cannot use the kubeconfig: {other}"),
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_allowed = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit() || character == '-';
    if text.is_empty() || !text.chars().all(is_allowed) {
        return Err("a namespace has only lower-case letters, digits and '-'");
    }
    Ok(text.to_owned())
}

/// kubectl takes a bare number for seconds.
fn timeout(text: &str) -> Result<Duration, jiff::Error> {
    let timeout = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => text.parse::<SignedDuration>()?.try_into()?,
    };
    Ok(if timeout.is_zero() { Duration::MAX } else { timeout })
}
