//! The simulator beside the real thing: one trace through `simulate`, and through the cluster on the scripted model.

use std::{
    collections::{HashSet, VecDeque},
    fs,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use inflight_e2e::{Answer, ResourceHandle, manifest, run};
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
const STEP_MS: f64 = 20.0;
const TOKEN_MS: f64 = 0.05;
const SLOTS: usize = 4;
/// A request that waits this long has met the backlog that sets the 95th percentile.
const BACKLOG_WAIT: Duration = Duration::from_millis(500);

pub async fn compare(gateway_pods: u32) -> Result<()> {
    let trace = arrivals::generate(0, &PHASES, 1024.0, 256.0);
    let spec = |autoscaling: Value| {
        json!({
            "model": {"name": "scripted", "servedName": "chat"},
            "engine": {"image": "localhost/inflight-stand-in:dev", "args": [format!("--max-num-seqs={SLOTS}")]},
            "autoscaling": autoscaling,
            "gateway": {"replicas": gateway_pods},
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
    let (answers, real, pod_starts) = tokio::try_join!(
        arrivals::answers(trace, &service, start),
        count_pod_seconds(&resource, start, last),
        time_pod_starts(&resource, start + Duration::from_secs_f64(last)),
    )?;
    ensure!(!pod_starts.is_empty(), "{name} started no pod");
    let each_start = Vec::from_iter(pod_starts.iter().map(|seconds| format!("{seconds:.2}"))).join(",");

    let manifest = manifest(name, spec);
    let simulated = simulate(&manifest, trace, &each_start, STEP_MS).await?;
    let step_ms = step_time_in_backlog(trace, &answers);
    let with_measured_step = simulate(&manifest, trace, &each_start, step_ms).await?;
    let figure =
        |rows: &Value, field: &str| rows[0][field].as_f64().with_context(|| format!("simulate gave no {field}"));
    let predicted = figure(&simulated, "replica_seconds")?;
    let p95 = arrivals::first_tokens(&answers).milliseconds(0.95);
    println!(
        "{name}, {} requests, pods start in {each_start} s: {real:.0} replica-seconds, {predicted:.0} simulated ({:+.1}%); \
         p95 time to first token {p95:.0} ms, {:.0} simulated, and {:.0} with the measured step of {step_ms:.1} ms",
        trace.len(),
        100.0 * (predicted / real - 1.0),
        figure(&simulated, "p95_time_to_first_token_ms")?,
        figure(&with_measured_step, "p95_time_to_first_token_ms")?,
    );
    remove(&resource).await
}

/// The engines share the node's cores with the pods that are starting, and so step more slowly than their script says.
fn step_time_in_backlog(trace: &[Arrival], answers: &[Answer]) -> f64 {
    let mut gaps = Vec::<f64>::new();
    let mut num_tokens = 0;
    for (arrival, answer) in trace.iter().zip(answers).filter(|(_, answer)| answer.time_to_first_token >= BACKLOG_WAIT)
    {
        gaps.extend(&answer.inter_token_latencies_ms);
        num_tokens += answer.prompt_tokens as usize + arrival.tokens;
    }
    // A gap also has the tokens of its step. With every slot busy, a step gives as many gaps as there are slots.
    let for_tokens = TOKEN_MS * (num_tokens * SLOTS) as f64;
    ((gaps.iter().sum::<f64>() - for_tokens) / gaps.len() as f64).max(STEP_MS)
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

async fn simulate(manifest: &str, trace: &[Arrival], pod_start: &str, step_ms: f64) -> Result<Value> {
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
        "{} simulate --json --resource /dev/stdin --step-time {step_ms:.3}ms --token-time {TOKEN_MS}ms --pod-start {pod_start} --trace {}",
        operator.display(),
        file.path().display()
    );
    Ok(serde_json::from_str(&run(&command, manifest).await?)?)
}
