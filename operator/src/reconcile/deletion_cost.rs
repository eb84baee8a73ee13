//! Tells the ReplicaSet which pods to remove. It takes those of the lowest cost, so the cost is the live count.

use std::time::Duration;

use kube::ResourceExt;

use super::{pass::Pass, pod_metadata};
use crate::cluster::PolledPod;

const ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The ReplicaSet controller hears of the pods and of the new count through different watches, so the costs
/// get this long to reach it first.
const PROPAGATION_DELAY: Duration = Duration::from_millis(100);

/// Called just before a shrink and at no other time, since each changed cost is a write.
/// A failure only costs a worse choice: any pod that is removed drains first.
pub async fn mark(pass: &Pass<'_>, first_to_go: &[String]) {
    let staying = pass.pod_set.engines.iter().filter(|polled| !polled.is_terminating());
    let changes: Vec<_> =
        staying.filter_map(|polled| Some((polled.pod.name_any(), new_cost(polled, first_to_go)?))).collect();
    if changes.is_empty() {
        return;
    }
    pod_metadata::set(pass, ANNOTATION, changes).await;
    tokio::time::sleep(PROPAGATION_DELAY).await;
}

/// `None` if the pod has that cost already.
fn new_cost(engine: &PolledPod, first_to_go: &[String]) -> Option<String> {
    let cost = match engine.load() {
        _ if first_to_go.contains(&engine.pod.name_any()) => -1,
        Some(load) => load.requests.try_into().unwrap_or(i32::MAX),
        // It may be the busiest.
        None if engine.takes_traffic() => i32::MAX,
        None => 0,
    };
    let cost = cost.to_string();
    let current = engine.pod.annotations().get(ANNOTATION).map_or("0", String::as_str);
    (cost != current).then_some(cost)
}
