//! Every metric of the operator. Those of resources are read at the scrape, so none outlives its resource.

use std::time::Duration;

use inflight_crds::{EnginePoolStatus, InferenceDeploymentStatus};
use prometheus::{
    Histogram, IntCounterVec, IntGauge, IntGaugeVec, Registry, Result, TextEncoder, exponential_buckets,
    register_histogram_with_registry as histogram, register_int_counter_vec_with_registry as counters,
    register_int_gauge_vec_with_registry as gauges, register_int_gauge_with_registry as gauge,
};
use serde::Deserialize;

use crate::cluster::{Cluster, Kind, Parent};

pub struct Telemetry {
    registry: Registry,
    leader: IntGauge,
    passes: Histogram,
    failures: IntCounterVec,
    scalings: IntCounterVec,
}

/// The `leader` gauge is 1 until this is dropped.
pub struct LeaderGuard(IntGauge);

impl Drop for LeaderGuard {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

impl Telemetry {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("inflight_operator".into()), None)?;
        let seconds = exponential_buckets(0.0001, 4.0, 9)?;
        let telemetry = Self {
            leader: gauge!("leader", "1 on the replica that holds the Lease.", registry)?,
            passes: histogram!("reconcile_seconds", "The time of one pass over one resource.", seconds, registry)?,
            failures: counters!("reconcile_failures_total", "Passes that met a problem.", &["reason"], registry)?,
            scalings: counters!("scalings_total", "Changes of a replica count.", &["direction"], registry)?,
            registry,
        };
        // A rate needs the series to be there before its first rise.
        telemetry.failures.with_label_values(&["ApiError"]);
        for direction in ["up", "down"] {
            telemetry.scalings.with_label_values(&[direction]);
        }
        Ok(telemetry)
    }

    pub fn leading(&self) -> LeaderGuard {
        self.leader.set(1);
        LeaderGuard(self.leader.clone())
    }

    pub fn record_pass(&self, time: Duration, failure: Option<&str>) {
        self.passes.observe(time.as_secs_f64());
        if let Some(reason) = failure {
            self.failures.with_label_values(&[reason]).inc();
        }
    }

    pub fn record_scaling(&self, up: bool) {
        self.scalings.with_label_values(&[if up { "up" } else { "down" }]).inc();
    }

    pub fn render(&self, cluster: &Cluster) -> Result<String> {
        let mut families = self.registry.gather();
        families.extend(resources(cluster)?.gather());
        families.extend(pools(cluster)?.gather());
        TextEncoder::new().encode_to_string(&families)
    }
}

fn resources(cluster: &Cluster) -> Result<Registry> {
    let gauges = ResourceGauges::new()?;
    for resource in cluster.resources.state() {
        let Some(parent) = Parent::of(&resource.metadata) else { continue };
        let labels = [parent.namespace, parent.name];
        let pod_set = cluster.pod_set(parent);
        let sample = pod_set.sample();
        let total = pod_set.check_total_is_known().is_ok().then_some(sample.requests as i64);
        gauges.set_load(labels, total, (sample.silent_pods + sample.silent_gateways).into());
        if let Ok(status) = InferenceDeploymentStatus::deserialize(&resource.data["status"]) {
            gauges.set_status(labels, &status);
        }
    }
    Ok(gauges.registry)
}

fn pools(cluster: &Cluster) -> Result<Registry> {
    let gauges = PoolGauges::new()?;
    for pool in cluster.pools.state() {
        let Some(Parent { namespace, name, .. }) = Parent::of_kind(Kind::EnginePool, &pool.metadata) else { continue };
        let Ok(status) = EnginePoolStatus::deserialize(&pool.data["status"]) else { continue };
        gauges.set_status([namespace, name], &status);
    }
    Ok(gauges.registry)
}

struct ResourceGauges {
    registry: Registry,
    requests: IntGaugeVec,
    desired: IntGaugeVec,
    ready: IntGaugeVec,
    silent: IntGaugeVec,
    conditions: IntGaugeVec,
}

impl ResourceGauges {
    fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("inflight_deployment".into()), None)?;
        let family = |name: &str, help: &str, more: &[&str]| -> Result<IntGaugeVec> {
            gauges!(name, help, &[&["namespace", "deployment"], more].concat(), registry)
        };
        Ok(Self {
            requests: family("requests", "Requests in flight or held. Absent while any pod's load is unknown.", &[])?,
            desired: family("desired_replicas", "Engine pods that are wanted.", &[])?,
            ready: family("ready_replicas", "Engine pods that take requests.", &[])?,
            silent: family("silent_pods", "Ready pods whose load cannot be read.", &[])?,
            conditions: family("condition", "1 if the condition holds, else 0.", &["type", "reason"])?,
            registry,
        })
    }

    fn set_load(&self, labels: [&str; 2], total: Option<i64>, num_silent: i64) {
        if let Some(total) = total {
            self.requests.with_label_values(&labels).set(total);
        }
        self.silent.with_label_values(&labels).set(num_silent);
    }

    fn set_status(&self, [namespace, name]: [&str; 2], status: &InferenceDeploymentStatus) {
        self.desired.with_label_values(&[namespace, name]).set(status.desired_replicas.into());
        self.ready.with_label_values(&[namespace, name]).set(status.ready_replicas.into());
        for condition in &status.conditions {
            let labels = [namespace, name, &condition.type_, &condition.reason];
            self.conditions.with_label_values(&labels).set((condition.status == "True").into());
        }
    }
}

struct PoolGauges {
    registry: Registry,
    engines: IntGaugeVec,
    missing: IntGaugeVec,
}

impl PoolGauges {
    fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("inflight_pool".into()), None)?;
        let missing = "Engines that resources need and do not hold.";
        Ok(Self {
            engines: gauges!("engines", "Ready engines, lent or spare.", &["namespace", "pool", "state"], registry)?,
            missing: gauges!("missing_engines", missing, &["namespace", "pool"], registry)?,
            registry,
        })
    }

    fn set_status(&self, [namespace, name]: [&str; 2], status: &EnginePoolStatus) {
        let num_lent = status.ready_replicas - status.spare_replicas;
        let num_missing: i32 = status.resources.iter().map(|share| (share.needs - share.holds).max(0)).sum();
        self.engines.with_label_values(&[namespace, name, "lent"]).set(num_lent.into());
        self.engines.with_label_values(&[namespace, name, "spare"]).set(status.spare_replicas.into());
        self.missing.with_label_values(&[namespace, name]).set(num_missing.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_reference_is_current() {
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Serving", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let resources = ResourceGauges::new().unwrap();
        resources.set_load(["default", "chat"], Some(0), 0);
        resources.set_status(["default", "chat"], &serde_json::from_value(json!({"conditions": [ready]})).unwrap());
        let pools = PoolGauges::new().unwrap();
        pools.set_status(["default", "gpus"], &EnginePoolStatus::default());

        let registries = [Telemetry::new().unwrap().registry, resources.registry, pools.registry];
        let families = registries.iter().flat_map(Registry::gather).collect();
        let introduction = "On port 8080 of every replica. Each reports all resources, so take the `max` of their gauges. \
            An HPA's metrics are [on another API](../scaling.md#with-an-hpa).";
        inflight_reference::check_metrics("operator", introduction, families);
    }
}
