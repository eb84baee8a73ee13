//! How soon the chart's operator acts: on a burst, on the first request at zero, on one for a device that is taken, and when its leader is killed.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use inflight_e2e::{ResourceHandle, add_node_capacity, kill, kubectl, lease_holder};
use serde_json::{Value, json};

use crate::measure::{Times, remove, service};

const ROUNDS: usize = 5;

/// The 135M model, from the claim.
pub fn real_model_spec(min_replicas: i32) -> Value {
    let model =
        json!({"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "servedName": "chat", "cache": {"claimName": "models"}});
    let autoscaling =
        json!({"minReplicas": min_replicas, "maxReplicas": 4, "targetRequests": 2, "scaleDownDelaySeconds": 2});
    // The cluster has no route to the hub, and a pod would spend 2 s finding that out.
    let engine = json!({"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}], "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": 1}}});
    json!({"model": model, "autoscaling": autoscaling, "engine": engine})
}

async fn real_model(name: &str, min_replicas: i32) -> Result<ResourceHandle> {
    let resource = ResourceHandle::named(name).await?;
    resource.apply(real_model_spec(min_replicas)).await?;
    Ok(resource)
}

pub async fn wait_until_idle(resource: &ResourceHandle, count: i32) -> Result<()> {
    resource.wait_for_drain(count).await?;
    // So that a round begins at any point between two polls.
    tokio::time::sleep(Duration::from_millis(rand::random_range(1000..1250))).await;
    Ok(())
}

pub async fn step() -> Result<()> {
    let resource = real_model("step", 1).await?;
    wait_until_idle(&resource, 1).await?;
    let service = service(&resource, true).await?;
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let burst = try_join_all((0..8).map(|_| service.generate(128)));
        let (reaction, _) = tokio::try_join!(resource.time_until_replicas(4), burst)?;
        times.push(reaction);
        wait_until_idle(&resource, 1).await?;
    }
    println!("from four times the target to the full count on the Deployment: {}", Times::new(times));
    remove(&resource).await
}

pub async fn wake() -> Result<()> {
    let resource = real_model("wake", 0).await?;
    wait_until_idle(&resource, 0).await?;
    let service = service(&resource, true).await?;
    let mut writes = Vec::new();
    let mut tokens = Vec::new();
    for _ in 0..2 * ROUNDS {
        let ask = service.chat("What is the capital of France?", json!({"max_tokens": 8}));
        let (write, answer) = tokio::try_join!(resource.time_until_replicas(1), ask)?;
        writes.push(write);
        tokens.push(answer.time_to_first_token);
        wait_until_idle(&resource, 0).await?;
    }
    println!("from the request to the scale write: {}", Times::new(writes));
    println!("from the request to its first token: {}", Times::new(tokens));
    remove(&resource).await
}

pub async fn turns() -> Result<()> {
    add_node_capacity("example.com/turns", 1).await?;
    let mut spec = real_model_spec(0);
    spec["engine"]["resources"]["limits"]["example.com/turns"] = 1.into();
    spec["autoscaling"]["scaleDownDelaySeconds"] = 600.into();
    let resources = [ResourceHandle::named("turn-a").await?, ResourceHandle::named("turn-b").await?];
    let mut services = Vec::new();
    for resource in &resources {
        resource.apply(spec.clone()).await?;
        resource.wait_for_rollout(1).await?;
        services.push(service(resource, true).await?);
    }
    let mut times = Vec::new();
    for service in services.iter().cycle().take(2 * ROUNDS) {
        let start = Instant::now();
        service.chat("What is the capital of France?", json!({"max_tokens": 8})).await?;
        times.push(start.elapsed());
    }
    println!("from the other model's answer to this one's: {}", Times::new(times));
    try_join_all(resources.iter().map(remove)).await.map(drop)
}

pub async fn failover() -> Result<()> {
    let resource = ResourceHandle::named("failover").await?;
    let mut times = Vec::new();
    let engine = json!({"image": "localhost/inflight-stand-in:dev"});
    resource.apply(json!({"model": {"name": "m"}, "engine": engine, "gateway": {"enabled": false}})).await?;
    for round in 0..ROUNDS as i32 {
        // New pods, since the kubelet waits longer before each restart of one.
        kubectl("delete pods --all -n inflight-system").await?;
        kubectl("rollout status deployment/inflight-operator -n inflight-system").await?;
        resource.edit(json!({"drainTimeoutSeconds": round})).await?;
        wait_until_idle(&resource, round + 1).await?;
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..4000))).await;

        let holder = lease_holder().await?;
        let start = Instant::now();
        kill("inflight-system", holder.split('_').next().unwrap_or_default()).await?;
        resource.edit(json!({"replicas": round + 2})).await?;
        resource.time_until_replicas(round + 2).await?;
        times.push(start.elapsed());
    }
    println!("from SIGKILL on the leader to the next scale write: {}", Times::new(times));
    remove(&resource).await
}
