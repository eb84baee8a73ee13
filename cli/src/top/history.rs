//! The last minute of each resource and pod. A pod counts its latencies since it started, so a moment's are the
//! difference between two of its reports.

use std::collections::{BTreeMap, VecDeque};

use inflight_protocol::Latencies;

use crate::snapshot::{LatencySamples, ResourceLoad, Snapshot};

/// One for each refresh.
const MAX_POINTS: usize = 60;

/// A namespace, a resource, and for one of its pods that pod's name.
type Key = (String, String, Option<String>);

#[derive(Clone, Default)]
pub struct Point {
    pub requests: Option<i64>,
    pub latencies: LatencySamples,
}

#[derive(Default)]
pub struct History {
    series: BTreeMap<Key, VecDeque<Point>>,
    last_reports: BTreeMap<Key, Latencies>,
}

impl History {
    /// One point, with every latency that the pods have had.
    pub fn since_pods_started(snapshot: &Snapshot) -> Self {
        let mut history = Self::default();
        history.add(snapshot, Some(&Latencies::default()));
        history
    }

    pub fn record(&mut self, snapshot: &Snapshot) {
        // What a pod had before its first report may be hours old.
        self.add(snapshot, None);
    }

    /// Oldest first.
    pub fn points(&self, of: &ResourceLoad, pod: Option<&str>) -> impl Iterator<Item = &Point> {
        self.series.get(&key(of, pod)).into_iter().flatten()
    }

    /// `baseline` stands in for the earlier report of a pod that has none. What the snapshot lacks is forgotten.
    fn add(&mut self, snapshot: &Snapshot, baseline: Option<&Latencies>) {
        let mut earlier = std::mem::take(self);
        let mut push = |key: Key, point: Point| {
            let mut series = earlier.series.remove(&key).unwrap_or_default();
            if series.len() == MAX_POINTS {
                series.pop_front();
            }
            series.push_back(point);
            self.series.insert(key, series);
        };
        for resource in &snapshot.resources {
            let mut of_resource = Point { requests: resource.counts().requests, ..Point::default() };
            for engine in &resource.readings.engines {
                let key = key(resource, Some(&engine.name));
                let mut of_pod = Point { requests: engine.load.map(|load| load.requests.into()), ..Point::default() };
                let last_report = earlier.last_reports.remove(&key);
                if let (Some(before), Some(now)) = (last_report.as_ref().or(baseline), &engine.latencies) {
                    of_pod.latencies = LatencySamples::between(before, now);
                }
                // A pod that has just been seen starting has had nothing yet.
                let is_starting = engine.load.is_none() && resource.readings.problem.is_none();
                if let Some(report) = engine.latencies.clone().or(last_report).or(is_starting.then(Latencies::default))
                {
                    self.last_reports.insert(key.clone(), report);
                }
                of_resource.latencies.merge(&of_pod.latencies);
                push(key, of_pod);
            }
            push(key(resource, None), of_resource);
        }
    }
}

fn key(of: &ResourceLoad, pod: Option<&str>) -> Key {
    (of.resource.namespace.clone(), of.resource.name.clone(), pod.map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::snapshot::examples::{load_with_latencies, resource};

    fn after(fast: u64, slow: u64) -> Snapshot {
        let resources = vec![resource(json!({}), json!({}), &[load_with_latencies(1, fast, slow)])];
        Snapshot { resources, ..Snapshot::default() }
    }

    #[test]
    fn a_point_has_only_the_latencies_since_the_one_before_even_if_the_container_restarts() {
        let mut history = History::default();
        for snapshot in [after(500, 0), after(500, 4), after(500, 4), after(3, 0)] {
            history.record(&snapshot);
        }
        let of = &after(0, 0).resources[0];
        let counts: Vec<u64> = history.points(of, None).map(|point| point.latencies.first_token.count()).collect();
        assert_eq!(counts, [0, 4, 0, 3]);
    }

    #[test]
    fn it_keeps_a_minute_and_forgets_what_is_gone() {
        let mut history = History::default();
        for _ in 0..100 {
            history.record(&after(0, 0));
        }
        assert_eq!(history.points(&after(0, 0).resources[0], Some("chat-0")).count(), 60);
        history.record(&Snapshot::default());
        assert!(history.series.is_empty() && history.last_reports.is_empty());
    }
}
