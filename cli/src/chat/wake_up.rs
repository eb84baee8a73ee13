//! Tells what a resource is doing while a message waits for its first token.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::snapshot::{ResourceLoad, Scope, Snapshot};
use crate::text::one_line;

const INTERVAL: Duration = Duration::from_millis(300);

/// Prints a line for each change, until it is dropped. An engine that answers at once causes none.
pub async fn show(cluster: &Cluster, name: &str) -> Infallible {
    let start = Instant::now();
    let mut shown = String::new();
    loop {
        // First, since a request that is refused wakes nothing.
        tokio::time::sleep(INTERVAL).await;
        // The exchange itself reports a cluster that fails.
        if let Ok(snapshot) = Snapshot::take(cluster, &Scope::Named(name.to_owned())).await
            && let Some(stage) = stage(&snapshot.resources[0])
            && stage != shown
        {
            eprintln!("[{:.1} s: {}]", start.elapsed().as_secs_f64(), one_line(&stage));
            shown = stage;
        }
    }
}

/// `None` once it serves.
fn stage(ResourceLoad { resource, readings }: &ResourceLoad) -> Option<String> {
    let name = &resource.name;
    let engines: Vec<_> = readings.engines.iter().filter(|engine| !engine.is_leaving).collect();
    if resource.status.ready_replicas > 0 || engines.iter().any(|engine| engine.state == "Serving") {
        // Its gateway may still be missing.
        let obstacle = resource.if_false("Ready").filter(|ready| ready.reason != "NoReadyPod");
        return obstacle.map(|ready| format!("waiting: {}", ready.message));
    }
    if !resource.is_observed {
        return Some(format!("waiting for the operator to read {name}"));
    }
    let is_trouble = |reason: &str| !matches!(reason, "NoReadyPod" | "NoReadyGateway");
    if let Some(condition) = resource.if_false("Ready").filter(|condition| is_trouble(&condition.reason)) {
        return Some(format!("{name} cannot start yet: {}", condition.message));
    }
    Some(match engines.first() {
        Some(engine) => format!("waking {name}: pod {} is {}", engine.name, engine.state),
        None => format!("waking {name}: it has no engine yet"),
    })
}
