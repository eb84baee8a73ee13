//! What a simulation takes from an InferenceDeployment.

use anyhow::{Context, Result, ensure};
use inflight_crds::{Autoscaling, DEFAULT_TARGET_REQUESTS, InferenceDeploymentSpec, MAX_REPLICAS, PoolRef};
use inflight_policy::{ByLatency, Settings};

pub struct Resource {
    pub name: String,
    /// What clients put in a request's `model`.
    pub served_name: String,
    /// Without `autoscaling`, both bounds are its `replicas`.
    pub settings: Settings,
    pub is_autoscaled: bool,
    pub pool: Option<PoolRef>,
    max_num_seqs: Option<usize>,
    max_requests_per_replica: Option<usize>,
}

impl Default for Resource {
    fn default() -> Self {
        Self {
            name: String::new(),
            served_name: String::new(),
            settings: settings_within(1, 100),
            is_autoscaled: true,
            pool: None,
            max_num_seqs: None,
            max_requests_per_replica: None,
        }
    }
}

impl Resource {
    pub fn new(name: &str, spec: InferenceDeploymentSpec) -> Result<Self> {
        ensure!((0..=MAX_REPLICAS).contains(&spec.replicas), "replicas must be from 0 to {MAX_REPLICAS}");
        let mut settings = settings_within(spec.replicas, spec.replicas);
        if let Some(autoscaling) = &spec.autoscaling {
            check_ranges(&spec, autoscaling)?;
            settings = autoscaling.into();
        }
        let max_requests_per_replica = spec.gateway.max_requests_per_replica.filter(|_| spec.gateway.enabled);
        Ok(Self {
            name: name.to_owned(),
            served_name: spec.model.served_name.unwrap_or(spec.model.name),
            settings,
            is_autoscaled: spec.autoscaling.is_some(),
            pool: spec.pool,
            max_num_seqs: max_num_seqs(&spec.engine.args)?,
            max_requests_per_replica: max_requests_per_replica.map(as_slots).transpose()?,
        })
    }

    /// The lower of the engine's and the gateway's limit, if either is set. Its own flag overrides its pool's.
    pub fn slots(&self, pool_max_num_seqs: Option<usize>) -> Option<usize> {
        let inherited = if self.pool.is_some() { pool_max_num_seqs } else { None };
        [self.max_num_seqs.or(inherited), self.max_requests_per_replica].into_iter().flatten().min()
    }
}

fn settings_within(min_replicas: i32, max_replicas: i32) -> Settings {
    Settings {
        min_replicas,
        max_replicas,
        target: DEFAULT_TARGET_REQUESTS.into(),
        scale_down_delay: None,
        goals: ByLatency::default(),
    }
}

fn check_ranges(spec: &InferenceDeploymentSpec, autoscaling: &Autoscaling) -> Result<()> {
    ensure!((1..=MAX_REPLICAS).contains(&autoscaling.max_replicas), "maxReplicas must be from 1 to {MAX_REPLICAS}");
    ensure!(
        (0..=autoscaling.max_replicas).contains(&autoscaling.min_replicas),
        "minReplicas must be from 0 to maxReplicas"
    );
    ensure!(autoscaling.min_replicas > 0 || spec.gateway.enabled, "minReplicas is 0, and only the gateway can wake it");
    ensure!(autoscaling.target_requests > 0, "targetRequests must be at least 1");
    ensure!(autoscaling.scale_down_delay_seconds.unwrap_or(0) >= 0, "scaleDownDelaySeconds must not be negative");
    if let Some(goals) = &autoscaling.latency {
        for goal in [goals.time_to_first_token_ms, goals.inter_token_ms] {
            ensure!(goal.is_none_or(|goal| goal > 0), "a latency goal must be at least 1");
        }
    }
    Ok(())
}

pub fn max_num_seqs(args: &[String]) -> Result<Option<usize>> {
    let Some(value) = last_flag_value(args, "--max-num-seqs") else { return Ok(None) };
    Ok(Some(as_slots(value.parse().context("--max-num-seqs is not a plain number")?)?))
}

fn as_slots(limit: i32) -> Result<usize> {
    ensure!(limit > 0, "a pod must take at least one request");
    Ok(limit as usize)
}

/// Takes `--a-b 1`, `--a-b=1` and `--a_b=1`.
fn last_flag_value<'a>(args: &'a [String], flag: &str) -> Option<&'a str> {
    let words: Vec<&str> = args.iter().flat_map(|argument| argument.splitn(2, '=')).collect();
    let pair = words.windows(2).rfind(|pair| pair[0].replace('_', "-") == flag)?;
    Some(pair[1])
}
