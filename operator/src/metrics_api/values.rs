//! The metrics that the API offers, and their values for a resource's pods. Pure.

use inflight_protocol::Load;

use crate::cluster::{PodSet, PolledPod};

pub const GROUP: &str = "custom.metrics.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Requests,
    Running,
    Waiting,
    KvCacheUsage,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Requests, Self::Running, Self::Waiting, Self::KvCacheUsage];

    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "inflight_requests",
            Self::Running => "inflight_requests_running",
            Self::Waiting => "inflight_requests_waiting",
            Self::KvCacheUsage => "inflight_kv_cache_usage",
        }
    }

    fn reported(self, load: &Load) -> Option<f64> {
        match self {
            Self::Requests => Some(load.requests.into()),
            Self::Running => load.running.map(f64::from),
            Self::Waiting => load.waiting.map(f64::from),
            Self::KvCacheUsage => load.kv_cache_usage,
        }
    }

    fn queued(self, pod_set: &PodSet) -> f64 {
        match self {
            Self::Requests => (pod_set.demand_at_gateways() + pod_set.dispatched_since_reading()) as f64,
            Self::Waiting => pod_set.demand_at_gateways() as f64,
            Self::Running | Self::KvCacheUsage => 0.0,
        }
    }

    /// Each engine that reports this, with its own value plus an equal share of what the gateways hold.
    pub fn of_pods(self, pod_set: &PodSet) -> impl Iterator<Item = (&PolledPod, f64)> {
        let share = self.queued(pod_set) / pod_set.engine_loads().count().max(1) as f64;
        pod_set.engines.iter().filter_map(move |polled| Some((polled, self.reported(polled.load()?)? + share)))
    }

    /// The sum, or for a share of the cache the mean. The error says why it is unknown.
    pub fn of_resource(self, pod_set: &PodSet) -> Result<f64, String> {
        pod_set.check_total_is_known()?;
        let values: Option<Vec<_>> = pod_set.engine_loads().map(|load| self.reported(load)).collect();
        let values = values.ok_or("the pods do not report it; vLLM reports only inflight_requests")?;
        let sum = values.iter().sum::<f64>() + self.queued(pod_set);
        Ok(if self == Self::KvCacheUsage { sum / values.len().max(1) as f64 } else { sum })
    }
}

/// As Kubernetes writes a number: whole, or in thousandths.
pub fn quantity(value: f64) -> String {
    match (value * 1000.0).round() as i64 {
        thousandths if thousandths % 1000 == 0 => (thousandths / 1000).to_string(),
        thousandths => format!("{thousandths}m"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::load::Reading;

    fn polled(load: Value) -> PolledPod {
        PolledPod { pod: Default::default(), reading: Reading::Fresh(serde_json::from_value(load).unwrap()) }
    }

    fn values(metric: Metric, pod_set: &PodSet) -> (Vec<String>, Option<String>) {
        (
            metric.of_pods(pod_set).map(|(_, value)| quantity(value)).collect(),
            metric.of_resource(pod_set).ok().map(quantity),
        )
    }

    #[test]
    fn what_the_gateway_holds_is_shared_among_the_pods_and_counted_once() {
        let engine = |running: u32, kv: f64| {
            polled(json!({"requests": running + 1, "running": running, "waiting": 1, "kv_cache_usage": kv}))
        };
        let gateways = vec![polled(json!({"server_load": 11, "queued": 3}))];
        let pod_set = PodSet { engines: vec![engine(2, 0.25), engine(4, 0.5)], gateways };
        for (metric, pods, total) in [
            (Metric::Requests, ["4500m", "6500m"], "11"),
            (Metric::Running, ["2", "4"], "6"),
            (Metric::Waiting, ["2500m", "2500m"], "5"),
            (Metric::KvCacheUsage, ["250m", "500m"], "375m"),
        ] {
            assert_eq!(values(metric, &pod_set), (pods.map(String::from).into(), Some(total.into())), "{metric:?}");
        }
    }

    #[test]
    fn a_gauge_that_a_pod_does_not_report_is_absent_and_not_zero() {
        let pod_set = PodSet { engines: vec![polled(json!({"server_load": 2}))], gateways: vec![] };
        assert_eq!(values(Metric::Requests, &pod_set), (vec!["2".into()], Some("2".into())));
        assert_eq!(values(Metric::Running, &pod_set), (vec![], None));
    }
}
