//! The flags of `simulate`.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use inflight_crds::MAX_REPLICAS;
use jiff::SignedDuration;

const MAX_DURATION: SignedDuration = SignedDuration::from_hours(31 * 24);

#[derive(clap::Args)]
pub struct Options {
    /// A CSV file with TIMESTAMP, ContextTokens and GeneratedTokens, Mooncake's JSON Lines, or an engine's
    /// --enable-log-requests output. For several models, repeat it as NAME=FILE, or give the rows a `model`
    #[arg(long, value_name = "[NAME=]FILE", required = true)]
    pub(crate) trace: Vec<PathBuf>,
    /// The InferenceDeployment whose autoscaling to try, or several and their EnginePool. May be repeated
    /// [default: 1 to 100 replicas, with a target of 8]
    #[arg(long, value_name = "FILE")]
    pub(crate) resource: Vec<PathBuf>,
    /// Start each trace at its first request, in place of reading all their times on one clock
    #[arg(long)]
    pub(crate) align_traces: bool,
    /// In place of the EnginePool's replicas or autoscaling. Several, such as 4,6,8, get a row each
    #[arg(long, value_name = "COUNT", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(1..=i64::from(MAX_REPLICAS)))]
    pub(crate) pool_replicas: Vec<i32>,
    /// In place of the resource's targetRequests
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub(crate) target_requests: Option<u32>,
    /// From the scale write until a pod gets requests. New pods take several, such as 20s,20s,4m, in turn
    #[arg(long, default_value = "60s", value_name = "TIME", value_delimiter = ',', value_parser = parse_duration)]
    pub(crate) pod_start: Vec<Duration>,
    /// From when a pool lends a running engine until that has loaded the model's weights
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = parse_duration)]
    pub(crate) load_time: Duration,
    /// The most requests that a pod runs at once [default: the resource's, or else 16]
    #[arg(long, value_name = "COUNT")]
    pub(crate) slots: Option<NonZeroUsize>,
    /// What a step takes however few tokens it computes
    #[arg(long, default_value = "30ms", value_name = "TIME", value_parser = parse_duration)]
    pub(crate) step_time: Duration,
    /// What each token of a prompt or a reply adds to its step
    #[arg(long, default_value = "250us", value_name = "TIME", value_parser = parse_duration)]
    pub(crate) token_time: Duration,
    /// A request is late if it waits longer than this for a slot
    #[arg(long, default_value = "2s", value_name = "TIME", value_parser = parse_duration)]
    pub(crate) late: Duration,
    /// Replay this much of the trace without counting it
    #[arg(long, default_value = "0s", value_name = "TIME", value_parser = parse_duration)]
    pub(crate) warm_up: Duration,
    /// Print a list of objects, not a table
    #[arg(long)]
    pub(crate) json: bool,
    /// Print a row for each of a range of targets
    #[arg(long)]
    pub(crate) sweep: bool,
    /// Draw cost against lateness over that range
    #[arg(long, value_name = "FILE.svg")]
    pub(crate) plot: Option<PathBuf>,
}

/// Such as `90s`, `1.5m` or `250us`. A bare number is in seconds.
fn parse_duration(text: &str) -> Result<Duration> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => SignedDuration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.to_lowercase().parse().ok(),
    };
    let time = time.context("expected a time such as 90s, 2m or 30ms")?;
    ensure!((SignedDuration::ZERO..=MAX_DURATION).contains(&time), "expected a time from 0s to 31 days");
    Ok(time.unsigned_abs())
}
