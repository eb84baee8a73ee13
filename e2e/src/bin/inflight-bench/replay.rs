//! The simulator beside the real thing: one trace through `simulate`, and through the cluster on the scripted model.

use std::{collections::HashSet, env, fs, time::Duration};

use anyhow::{Context, Result};
use inflight_e2e::{Served, manifest, run};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::{
    arrivals::{self, Arrival},
    measure::{remove, service},
};

/// Seconds, and arrivals in each: a trickle, a burst, a steady stretch and a lull.
const PHASES: [(f64, f64); 5] = [(20.0, 1.0), (25.0, 12.0), (30.0, 0.5), (65.0, 5.0), (40.0, 0.5)];
/// The scripted model's times.
const MODEL: &str = "--step-time 20ms --token-time 50us";

pub async fn compare() -> Result<()> {
    let trace = arrivals::generate(0, &PHASES, 1024.0, 256.0);
    let spec = |autoscaling: Value| {
        json!({
            "model": {"name": "scripted", "servedName": "chat"},
            "engine": {"image": "localhost/inflight-stand-in:dev", "args": ["--max-num-seqs=4"]},
            "autoscaling": autoscaling,
        })
    };
    // Each runs beside the other, on a resource of its own.
    tokio::try_join!(
        one("default-delay", spec(json!({"maxReplicas": 12, "targetRequests": 3})), &trace),
        one("short-delay", spec(json!({"maxReplicas": 12, "targetRequests": 3, "scaleDownDelaySeconds": 15})), &trace),
    )
    .map(drop)
}

async fn one(name: &str, spec: Value, trace: &[Arrival]) -> Result<()> {
    let resource = Served::named(name).await?;
    resource.apply(spec.clone()).await?;
    resource.settled(1).await?;
    let service = service(&resource, true).await?;

    let (start, last) = (Instant::now(), trace.last().map_or(0.0, |last| last.second));
    let (first_tokens, (real, pod_start)) =
        tokio::try_join!(arrivals::send(trace, &service, start), watch_pods(&resource, start, last))?;
    let simulated = simulate(&manifest(name, spec), trace, pod_start).await?;
    let figure = |field: &str| simulated[0][field].as_f64().with_context(|| format!("simulate gave no {field}"));
    let (predicted, p95) = (figure("replica_seconds")?, first_tokens.milliseconds(0.95));
    println!(
        "{name}, {} requests, pods start in {pod_start:.1} s: {real:.0} replica-seconds, {predicted:.0} simulated ({:+.1}%); \
         p95 time to first token {p95:.0} ms, {:.0} simulated",
        trace.len(),
        100.0 * (predicted / real - 1.0),
        figure("p95_time_to_first_token_ms")?,
    );
    remove(&resource).await
}

/// The seconds of all pods together, and the mean seconds that a new one took to be ready.
async fn watch_pods(resource: &Served, start: Instant, seconds: f64) -> Result<(f64, f64)> {
    let (mut pod_seconds, mut starting_seconds, mut started) = (0, 0, HashSet::new());
    for second in 0..seconds.round() as u64 {
        sleep_until(start + Duration::from_millis(1000 * second + 500)).await;
        for pod in resource.pods().await? {
            pod_seconds += 1;
            let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
            let ready = conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True");
            if !ready && pod.metadata.deletion_timestamp.is_none() {
                starting_seconds += 1;
                started.insert(pod.metadata.name);
            }
        }
    }
    Ok((f64::from(pod_seconds), f64::from(starting_seconds) / started.len().max(1) as f64))
}

async fn simulate(manifest: &str, trace: &[Arrival], pod_start: f64) -> Result<Value> {
    let row = |it: &Arrival| format!("{},{},{}\n", it.second, it.prompt.split_whitespace().count(), it.tokens);
    let file = tempfile::NamedTempFile::new()?;
    fs::write(
        &file,
        format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{}", trace.iter().map(row).collect::<String>()),
    )?;
    let operator = env::current_exe()?.with_file_name("inflight-operator");
    let command = format!(
        "{} simulate --json --resource /dev/stdin {MODEL} --pod-start {pod_start:.2}s --trace {}",
        operator.display(),
        file.path().display()
    );
    Ok(serde_json::from_str(&run(&command, manifest).await?)?)
}
