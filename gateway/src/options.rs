//! The command line. The doc comments in this file are the text of `--help`.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::Result;
use axum::http::HeaderValue;
use inflight_crds::{DEFAULT_HAND_OVER_SECONDS, PORT};
use inflight_protocol::{ADAPTER_LIST_VARIABLE, resuming, shared_gateway};

use crate::peers::PEER_PORT;

#[derive(clap::Args)]
pub struct Options {
    /// The InferenceDeployment, in this pod's namespace, whose engines to find
    #[arg(long, required_unless_present_any = ["engine", "config"], conflicts_with_all = ["engine", "peer", "config"])]
    pub(crate) deployment: Option<String>,
    /// The InferenceGateway, in this pod's namespace, of which this is a pod
    #[arg(long, requires = "config", conflicts_with_all = ["engine", "peer"], hide = true)]
    pub(crate) shared: Option<String>,
    /// Outside a cluster: an engine's IP:PORT. May be repeated
    #[arg(long)]
    pub(crate) engine: Vec<SocketAddr>,
    /// Outside a cluster: another gateway's IP:PEER_PORT. May be repeated
    #[arg(long)]
    pub(crate) peer: Vec<SocketAddr>,
    /// The address to listen on. 0.0.0.0 and :: both take IPv4 and IPv6
    #[arg(long, default_value = "0.0.0.0")]
    pub(crate) host: String,
    /// The port for clients
    #[arg(long, default_value_t = PORT)]
    pub(crate) port: u16,
    /// The port for other gateways
    #[arg(long, default_value_t = PEER_PORT)]
    pub(crate) peer_port: u16,
    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(clap::Parser)]
pub struct Settings {
    /// The operator's configuration of a shared gateway. It is read again when it changes
    #[arg(long, env = shared_gateway::CONFIG_VARIABLE, hide = true)]
    pub(crate) config: Option<PathBuf>,
    /// A folder with a file of keys for each team
    #[arg(long, env = shared_gateway::TEAM_KEYS_VARIABLE, requires = "config", hide = true)]
    pub(crate) team_keys: Option<PathBuf>,
    /// A file with the key that engines are sent in place of the caller's
    #[arg(long, env = shared_gateway::ENGINE_KEY_VARIABLE, requires = "team_keys", hide = true)]
    pub(crate) engine_key_file: Option<PathBuf>,
    /// What /v1/models lists while no engine runs
    #[arg(long)]
    pub(crate) served_model_name: Option<String>,
    /// While no engine runs, answer 404 to a request for any other model
    #[arg(long, requires = "served_model_name")]
    pub(crate) refuse_other_models: bool,
    /// The operator's list of adapters, whose names count as the model's too. It is read again when it changes
    #[arg(long, env = ADAPTER_LIST_VARIABLE, hide = true)]
    pub(crate) adapters_file: Option<PathBuf>,
    /// The key that clients must send
    #[arg(long, env = "VLLM_API_KEY", hide_env_values = true)]
    pub(crate) api_key: Option<String>,
    /// A file of such keys, one a line, which is read again when it changes. It replaces VLLM_API_KEY
    #[arg(long, env = "INFLIGHT_API_KEY_FILE")]
    pub(crate) api_key_file: Option<PathBuf>,
    /// The load at which an engine is full [default: the capacity that it reports]
    #[arg(long)]
    pub(crate) max_requests_per_replica: Option<NonZeroU32>,
    /// The most requests to hold
    #[arg(long, default_value_t = 1000)]
    pub(crate) max_queued: usize,
    /// Seconds for which a request may be held
    #[arg(long, default_value = "600", value_parser = parse_seconds)]
    pub(crate) queue_timeout: Duration,
    /// Whole seconds for which a leaving engine keeps its replies, before others with room take them over
    #[arg(long, default_value_t = DEFAULT_HAND_OVER_SECONDS.unsigned_abs())]
    pub(crate) hand_over_after: u32,
    /// The engines' --hand-over-key. Without one, only engines on this machine resume each other's replies
    #[arg(long, env = resuming::KEY_VARIABLE, hide_env_values = true, value_parser = parse_key)]
    pub(crate) hand_over_key: Option<HeaderValue>,
    /// Seconds to keep listening after SIGTERM even if idle, while Services stop sending here
    #[arg(long, default_value = "0", value_parser = parse_seconds)]
    pub(crate) linger: Duration,
    /// Seconds after that for open requests to finish
    #[arg(long, default_value = "300", value_parser = parse_seconds)]
    pub(crate) shutdown_timeout: Duration,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::from_secs(text.parse::<u32>()?.into()))
}

fn parse_key(text: &str) -> Result<HeaderValue> {
    Ok(text.trim().parse()?)
}
