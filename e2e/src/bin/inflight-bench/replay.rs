//! The simulator beside the real thing: one trace through `simulate`, and through the cluster on the scripted model.

use std::{
    collections::{HashSet, VecDeque},
    fs,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use inflight_e2e::{ResourceHandle, manifest, run};
use k8s_openapi::api::{apps::v1::Deployment, discovery::v1::EndpointSlice};
use kube::runtime::{
    WatchStreamExt,
    watcher::{Config, watcher},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::{
    arrivals::{self, Arrival, Phase},
    measure::{operator_binary, remove, service},
};

/// A burst and a steady stretch, with light traffic around them.
const PHASES: [Phase; 5] = [
    Phase { seconds: 20.0, arrivals_per_second: 1.0 },
    Phase { seconds: 25.0, arrivals_per_second: 12.0 },
    Phase { seconds: 30.0, arrivals_per_second: 0.5 },
    Phase { seconds: 65.0, arrivals_per_second: 5.0 },
    Phase { seconds: 40.0, arrivals_per_second: 0.5 },
];
/// The scripted model's times.
const MODEL_FLAGS: &str = "--step-time 20ms --token-time 50us";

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
        compare_one("default-delay", spec(json!({"maxReplicas": 12, "targetRequests": 3})), &trace),
        compare_one(
            "short-delay",
            spec(json!({"maxReplicas": 12, "targetRequests": 3, "scaleDownDelaySeconds": 15})),
            &trace
        ),
    )
    .map(drop)
}

async fn compare_one(name: &str, spec: Value, trace: &[Arrival]) -> Result<()> {
    let resource = ResourceHandle::named(name).await?;
    resource.apply(spec.clone()).await?;
    resource.wait_for_rollout(1).await?;
    let service = service(&resource, true).await?;

    let start = Instant::now();
    let last = trace.last().map_or(0.0, |last| last.second);
    let (first_tokens, real, pod_starts) = tokio::try_join!(
        arrivals::send(trace, &service, start),
        count_pod_seconds(&resource, start, last),
        time_pod_starts(&resource, start + Duration::from_secs_f64(last)),
    )?;
    ensure!(!pod_starts.is_empty(), "{name} started no pod");
    let each_start = Vec::from_iter(pod_starts.iter().map(|seconds| format!("{seconds:.2}"))).join(",");
    let mean_start = format!("{:.2}", pod_starts.iter().sum::<f64>() / pod_starts.len() as f64);

    let manifest = manifest(name, spec);
    let simulated = simulate(&manifest, trace, &each_start).await?;
    let with_mean_start = simulate(&manifest, trace, &mean_start).await?;
    let figure =
        |rows: &Value, field: &str| rows[0][field].as_f64().with_context(|| format!("simulate gave no {field}"));
    let predicted = figure(&simulated, "replica_seconds")?;
    let p95 = first_tokens.milliseconds(0.95);
    println!(
        "{name}, {} requests, pods start in {each_start} s: {real:.0} replica-seconds, {predicted:.0} simulated ({:+.1}%); \
         p95 time to first token {p95:.0} ms, {:.0} simulated, and {:.0} with the mean start of {mean_start} s",
        trace.len(),
        100.0 * (predicted / real - 1.0),
        figure(&simulated, "p95_time_to_first_token_ms")?,
        figure(&with_mean_start, "p95_time_to_first_token_ms")?,
    );
    remove(&resource).await
}

async fn count_pod_seconds(resource: &ResourceHandle, start: Instant, seconds: f64) -> Result<f64> {
    let mut pod_seconds = 0;
    for second in 0..seconds.round() as u64 {
        sleep_until(start + Duration::from_millis(1000 * second + 500)).await;
        pod_seconds += resource.pods().await?.len();
    }
    Ok(pod_seconds as f64)
}

/// For each new pod, the seconds from its scale write until a gateway could send it requests.
///
/// A pod's own status would leave out the time before it exists, and the time until its EndpointSlice follows.
async fn time_pod_starts(resource: &ResourceHandle, end: Instant) -> Result<Vec<f64>> {
    let by_name = Config::default().fields(&format!("metadata.name={}", resource.name));
    let by_service = Config::default().labels(&format!("kubernetes.io/service-name={}-engine", resource.name));
    let mut deployments = watcher(resource.api::<Deployment>(), by_name).applied_objects().boxed();
    let mut slices = watcher(resource.api::<EndpointSlice>(), by_service).applied_objects().boxed();

    let mut replicas = resource.replicas().await?;
    let mut known_pods: HashSet<_> = resource.pods().await?.into_iter().map(|pod| pod.metadata.name).collect();
    // Pods are alike, so the first to be ready answers the earliest write.
    let mut written_at: VecDeque<Instant> = VecDeque::new();
    let mut pod_starts = Vec::new();
    loop {
        tokio::select! {
            deployment = deployments.try_next() => {
                let spec = deployment?.context("the watch of the Deployment ended")?.spec;
                let wanted = spec.and_then(|spec| spec.replicas).unwrap_or(replicas);
                for _ in replicas..wanted {
                    written_at.push_back(Instant::now());
                }
                for _ in wanted..replicas {
                    written_at.pop_back();
                }
                replicas = wanted;
            }
            slice = slices.try_next() => {
                for endpoint in slice?.context("the watch of the EndpointSlices ended")?.endpoints {
                    let is_ready = endpoint.conditions.and_then(|conditions| conditions.ready) == Some(true);
                    if is_ready
                        && known_pods.insert(endpoint.target_ref.and_then(|pod| pod.name))
                        && let Some(at) = written_at.pop_front()
                    {
                        pod_starts.push(at.elapsed().as_secs_f64());
                    }
                }
            }
            () = sleep_until(end) => return Ok(pod_starts),
        }
    }
}

async fn simulate(manifest: &str, trace: &[Arrival], pod_start: &str) -> Result<Value> {
    let row = |Arrival { second, prompt, tokens }: &Arrival| {
        format!("{second},{},{tokens}\n", prompt.split_whitespace().count())
    };
    let file = tempfile::NamedTempFile::new()?;
    fs::write(
        &file,
        format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{}", trace.iter().map(row).collect::<String>()),
    )?;
    let operator = operator_binary()?;
    let command = format!(
        "{} simulate --json --resource /dev/stdin {MODEL_FLAGS} --pod-start {pod_start} --trace {}",
        operator.display(),
        file.path().display()
    );
    Ok(serde_json::from_str(&run(&command, manifest).await?)?)
}
