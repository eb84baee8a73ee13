//! `GET /load`: what an engine and a gateway each write, and the [`Load`] that a reader makes of either, or of vLLM's.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AdapterReport, Fingerprint, Latencies, pool::PooledEngineStatus};

/// A reading outlives this much failure, so one lost packet raises no alarm.
pub const STALE_AFTER: Duration = Duration::from_secs(3);

/// The body of `GET /load`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Load")]
pub struct EngineLoad {
    /// Inference requests accepted and not yet fully answered.
    pub server_load: usize,
    pub running: usize,
    /// Includes sequences that the scheduler has not seen yet.
    pub waiting: usize,
    /// The larger of `server_load` and `running + waiting`.
    pub requests: usize,
    /// The most sequences that can run at once.
    pub capacity: usize,
    pub waiting_prompt_tokens: usize,
    pub kv_cache_usage: f64,
    /// The integral of `requests` over time.
    pub request_seconds_total: f64,
    /// Sequences that have ended, in any way.
    pub finished_total: u64,
    pub draining: bool,
    pub started_at: Timestamp,
    /// If it generates. Engines with the same one can go on with each other's replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub fingerprint: Option<Fingerprint>,
    /// With a file of API keys, how often those have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_changes: Option<u32>,
    /// With a file of adapters, the version of the list in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter_list_version: Option<u32>,
    /// If it takes adapters, a number that changes whenever their reports do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter_changes: Option<u32>,
    /// If it is an EnginePool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub pool: Option<PooledEngineStatus>,
    /// With `?adapters=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub adapters: Option<Vec<AdapterReport>>,
    /// With `?latency=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub latency: Option<Latencies>,
}

/// The body of a gateway's `GET /load`. The first two count sequences, at one instant.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct GatewayLoad {
    pub queued: u64,
    /// All that the ready engines have, from any caller. Beside `queued`, it lets a reader tell which have moved since.
    pub on_engines: u32,
    pub engines: usize,
    /// Inference requests that are open, held or not.
    pub server_load: usize,
    /// The integral of `server_load` over time.
    pub request_seconds_total: f64,
    pub draining: bool,
    /// With a file of API keys, how often those have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_changes: Option<u32>,
    /// With a file of adapters, the version of the list in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter_list_version: Option<u32>,
    /// A route has just passed the resource over for having no engine.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wants_engine: bool,
}

/// Any server's `/load` as it is read. vLLM gives only the count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "ReportedLoad")]
pub struct Load {
    pub requests: u32,
    pub running: Option<u32>,
    pub waiting: Option<u32>,
    pub capacity: Option<u32>,
    pub kv_cache_usage: Option<f64>,
    pub request_seconds_total: Option<f64>,
    pub finished_total: Option<u64>,
    pub draining: bool,
    /// What a gateway holds.
    pub queued: u32,
    /// What a gateway knew to be on the engines at that instant.
    pub on_engines: Option<u32>,
    /// A gateway holds nothing, but would have had a call if there had been an engine.
    pub wants_engine: bool,
    pub key_changes: Option<u32>,
    pub adapter_list_version: Option<u32>,
    pub adapter_changes: Option<u32>,
    pub fingerprint: Option<Fingerprint>,
    pub pool: Option<PooledEngineStatus>,
}

#[derive(Deserialize)]
struct ReportedLoad {
    requests: Option<u32>,
    server_load: Option<u32>,
    running: Option<u32>,
    waiting: Option<u32>,
    capacity: Option<u32>,
    kv_cache_usage: Option<f64>,
    request_seconds_total: Option<f64>,
    finished_total: Option<u64>,
    draining: Option<bool>,
    queued: Option<u32>,
    on_engines: Option<u32>,
    wants_engine: Option<bool>,
    key_changes: Option<u32>,
    adapter_list_version: Option<u32>,
    adapter_changes: Option<u32>,
    fingerprint: Option<Fingerprint>,
    pool: Option<PooledEngineStatus>,
}

impl TryFrom<ReportedLoad> for Load {
    type Error = &'static str;

    fn try_from(reply: ReportedLoad) -> Result<Self, Self::Error> {
        Ok(Self {
            requests: reply.requests.or(reply.server_load).ok_or("it has neither `requests` nor `server_load`")?,
            running: reply.running,
            waiting: reply.waiting,
            capacity: reply.capacity.filter(|&capacity| capacity > 0),
            kv_cache_usage: reply.kv_cache_usage,
            request_seconds_total: reply.request_seconds_total,
            finished_total: reply.finished_total,
            draining: reply.draining.unwrap_or_default(),
            queued: reply.queued.unwrap_or_default(),
            on_engines: reply.on_engines,
            wants_engine: reply.wants_engine.unwrap_or_default(),
            key_changes: reply.key_changes,
            adapter_list_version: reply.adapter_list_version,
            adapter_changes: reply.adapter_changes,
            fingerprint: reply.fingerprint,
            pool: reply.pool,
        })
    }
}

/// What `gateways` hold, now that the engines have `on_engines`.
///
/// Readings are never quite simultaneous. If a gateway held 4 beside 2 on the engines, and these now say 5, then 3 have
/// moved meanwhile and 1 is left.
pub fn still_queued<'a>(gateways: impl Iterator<Item = &'a Load> + Clone, on_engines: u64) -> u64 {
    let holding = gateways.filter(|load| load.queued > 0);
    let on_engines_then = holding.clone().filter_map(|load| load.on_engines).min();
    let moved = on_engines_then.map_or(0, |then| on_engines.saturating_sub(then.into()));
    holding.map(|load| u64::from(load.queued)).sum::<u64>().saturating_sub(moved)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(written: impl Serialize) -> Load {
        serde_json::from_str(&serde_json::to_string(&written).unwrap()).unwrap()
    }

    #[test]
    fn an_engines_load_is_read_with_every_count() {
        let written = EngineLoad {
            server_load: 1,
            running: 2,
            waiting: 3,
            requests: 5,
            capacity: 16,
            kv_cache_usage: 0.25,
            request_seconds_total: 7.5,
            finished_total: 9,
            draining: true,
            ..EngineLoad::default()
        };
        let expected = Load {
            requests: 5,
            running: Some(2),
            waiting: Some(3),
            capacity: Some(16),
            kv_cache_usage: Some(0.25),
            request_seconds_total: Some(7.5),
            finished_total: Some(9),
            draining: true,
            ..Load::default()
        };
        assert_eq!(read(written), expected);
    }

    #[test]
    fn a_gateways_load_is_read_with_what_it_holds() {
        let written = GatewayLoad {
            queued: 2,
            on_engines: 3,
            engines: 1,
            server_load: 4,
            request_seconds_total: 7.5,
            draining: true,
            key_changes: Some(5),
            adapter_list_version: Some(6),
            wants_engine: true,
        };
        let expected = Load {
            requests: 4,
            queued: 2,
            on_engines: Some(3),
            wants_engine: true,
            key_changes: Some(5),
            adapter_list_version: Some(6),
            request_seconds_total: Some(7.5),
            draining: true,
            ..Load::default()
        };
        assert_eq!(read(written), expected);
    }
}
