//! The resources at one moment, with what their pods say on `/load`.

mod readings;

use anyhow::Result;
use inflight_crds::{DEPLOYMENT_LABEL, EnginePoolStatus, pool_api_resource};
use inflight_policy::Histogram;
use inflight_protocol::{Latencies, Load, still_queued};
use kube::ResourceExt;
use serde::Deserialize;

pub use self::readings::Readings;
use crate::cluster::{Cluster, InferenceResource};

/// Which resources to read.
#[derive(Clone)]
pub enum Scope {
    AllNamespaces,
    Namespace,
    Named(String),
}

#[derive(Default)]
pub struct Snapshot {
    pub resources: Vec<ResourceLoad>,
    pub pools: Vec<Pool>,
}

pub struct ResourceLoad {
    pub resource: InferenceResource,
    pub readings: Readings,
}

pub struct Pool {
    pub name: String,
    pub namespace: String,
    pub status: EnginePoolStatus,
}

/// What is not known is `None`, and never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub requests: Option<i64>,
    pub running: Option<i64>,
    /// On the engines and at the gateway.
    pub waiting: Option<i64>,
}

/// Latencies over some stretch of time.
#[derive(Clone, Default)]
pub struct LatencySamples {
    /// With the wait at the gateway.
    pub first_token: Histogram,
    pub inter_token: Histogram,
}

impl Snapshot {
    pub async fn take(cluster: &Cluster, scope: &Scope) -> Result<Self> {
        let namespace = match scope {
            Scope::AllNamespaces => None,
            Scope::Namespace | Scope::Named(_) => Some(cluster.namespace.as_str()),
        };
        let resources = match scope {
            Scope::Named(name) => vec![cluster.resource(name).await?],
            Scope::AllNamespaces | Scope::Namespace => cluster.resources(namespace).await?,
        };
        let selector = match scope {
            Scope::Named(name) => format!("{DEPLOYMENT_LABEL}={name}"),
            Scope::AllNamespaces | Scope::Namespace => DEPLOYMENT_LABEL.to_owned(),
        };
        let (readings, pools) =
            tokio::join!(readings::read(cluster, namespace, &selector, &resources), pools(cluster, namespace));
        let resources =
            resources.into_iter().zip(readings).map(|(resource, readings)| ResourceLoad { resource, readings });
        Ok(Self { resources: resources.collect(), pools })
    }

    pub fn pool_of(&self, resource: &InferenceResource) -> Option<&Pool> {
        let name = &resource.spec.as_ref()?.pool.as_ref()?.name;
        self.pools.iter().find(|pool| &pool.name == name && pool.namespace == resource.namespace)
    }
}

/// They only add detail, so a user without the right to them, or an older cluster, just has none.
async fn pools(cluster: &Cluster, namespace: Option<&str>) -> Vec<Pool> {
    let objects = cluster.list_kind(&pool_api_resource(), namespace).await.ok().flatten().unwrap_or_default();
    let read = |object: &kube::api::DynamicObject| Pool {
        name: object.name_any(),
        namespace: object.namespace().unwrap_or_default(),
        status: EnginePoolStatus::deserialize(&object.data["status"]).unwrap_or_default(),
    };
    objects.iter().map(read).collect()
}

impl ResourceLoad {
    /// From the pods if all of them answered. Otherwise the status has the total alone, from a few seconds ago.
    pub fn counts(&self) -> Counts {
        if self.readings.problem.is_some() {
            return Counts { requests: self.resource.status.requests, running: None, waiting: None };
        }
        // As in the operator's total, a pod that is leaving does not count: no new pod could take its requests.
        let staying = self.readings.engines.iter().filter(|engine| !engine.is_leaving);
        let loads: Vec<&Load> = staying.filter_map(|engine| engine.load.as_ref()).collect();
        // Without a gateway, nothing sees the requests that come while every engine is down.
        if loads.is_empty() && self.readings.gateways.is_empty() && self.resource.status.desired_replicas > 0 {
            return Counts::default();
        }
        let on_engines: u64 = loads.iter().map(|load| u64::from(load.requests)).sum();
        let requests = (on_engines + still_queued(self.readings.gateways.iter(), on_engines)) as i64;
        // vLLM gives only the total.
        let running: Option<i64> = loads.iter().map(|load| load.running.map(i64::from)).sum();
        Counts { requests: Some(requests), running, waiting: running.map(|running| requests - running) }
    }
}

impl Counts {
    pub fn of_engine(load: &Load) -> Self {
        let (requests, running) = (i64::from(load.requests), load.running.map(i64::from));
        Self { requests: Some(requests), running, waiting: running.map(|running| requests - running) }
    }
}

impl LatencySamples {
    /// Those that a pod has had between two of its reports.
    pub fn between(earlier: &Latencies, later: &Latencies) -> Self {
        let mut samples = Self::default();
        let first_token =
            later.time_to_first_token_with_wait_seconds.since(&earlier.time_to_first_token_with_wait_seconds);
        for (bucket, count) in first_token {
            samples.first_token.add(bucket, count);
        }
        for (bucket, count) in later.inter_token_latency_seconds.since(&earlier.inter_token_latency_seconds) {
            samples.inter_token.add(bucket, count);
        }
        samples
    }

    pub fn merge(&mut self, other: &Self) {
        self.first_token.merge(&other.first_token);
        self.inter_token.merge(&other.inter_token);
    }
}

#[cfg(test)]
pub mod examples;
