//! One operator and 100 resources of ten engines and two gateways each, on the real API server.
//!
//! No node could run so many. The pods stay unscheduled, and are given a running status with a loopback address,
//! at which this program answers `/load`.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{Json, Router, routing::get};
use futures::{StreamExt, TryStreamExt, stream};
use inflight_crds::{DEPLOYMENT_LABEL, PORT};
use inflight_e2e::{ResourceHandle, eventually, kubectl, manifest, run};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};

use crate::measure::{Process, Times, operator_binary};

const RESOURCES: usize = 100;
const ENGINES: usize = 10;
const PODS: usize = RESOURCES * (ENGINES + 2);
const MEASURED_TIME: Duration = Duration::from_secs(60);
const BURSTS: usize = 40;

// The faulty pods, by their place among every 50.
const SLOW_POD: usize = 1;
const HANGING_POD: usize = 2;
const REFUSING_POD: usize = 3;

pub async fn follow(settle_seconds: u64) -> Result<()> {
    // The chart's operator could not reach this loopback.
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=0").await?;
    let outcome = measure(settle_seconds).await;
    kubectl("delete idep --all").await?;
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=2").await?;
    outcome
}

async fn measure(settle_seconds: u64) -> Result<()> {
    let images = "--engine-image none --vllm-image none --gateway-image none";
    let operator = Process::start(&operator_binary()?, &format!("run {images} --health-address 127.0.0.1:0"))?;
    let unschedulable = json!({"nodeSelector": {"node": "none"}});
    let autoscaling = json!({"minReplicas": ENGINES, "maxReplicas": ENGINES + 2});
    let spec =
        json!({"model": {"name": "m"}, "pod": unschedulable, "gateway": unschedulable, "autoscaling": autoscaling});
    let names: Vec<_> = (0..RESOURCES).map(|index| format!("fleet-{index}")).collect();
    run("kubectl create -f -", &names.iter().map(|name| manifest(name, spec.clone())).collect::<String>()).await?;

    let burst_requests: HashMap<_, _> = names.iter().map(|name| (name.clone(), Arc::new(AtomicU32::new(0)))).collect();
    fake_running_pods(&ResourceHandle::named("").await?.api(), &burst_requests).await?;
    sleep(Duration::from_secs(settle_seconds)).await;
    let totals = kubectl("get idep -o jsonpath={..status.requests}").await?;
    ensure!(totals.split(' ').filter(|total| *total != "0").count() == RESOURCES, "the totals are {totals}");

    let start = Instant::now();
    let cpu_before = operator.cpu_seconds()?;
    let mut reactions = Vec::new();
    for name in &names[..BURSTS] {
        let resource = ResourceHandle::named(name).await?;
        sleep(MEASURED_TIME / BURSTS as u32).await;
        burst_requests[name].store(12, Relaxed);
        reactions.push(resource.time_until_replicas(ENGINES as i32 + 2).await?);
    }
    let cores = (operator.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    println!(
        "{PODS} pods of {RESOURCES} resources: {cores:.2} cores, peak memory {:.0} MB",
        operator.peak_megabytes()?
    );
    println!("from a burst to the scale write: {}", Times::new(reactions));
    Ok(())
}

/// Marks every pod as ready, and answers its `/load`: a random count, plus its resource's `burst_requests`.
async fn fake_running_pods(api: &Api<Pod>, burst_requests: &HashMap<String, Arc<AtomicU32>>) -> Result<()> {
    let pods = eventually(async || {
        let pods = api.list_metadata(&ListParams::default().labels(DEPLOYMENT_LABEL)).await?.items;
        ensure!(pods.len() == PODS, "{} pods of {PODS} have been made", pods.len());
        Ok(pods)
    });
    let patches = stream::iter(pods.await?.into_iter().enumerate()).map(async |(index, pod)| {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + index as u32);
        let burst_requests = burst_requests[&pod.labels()[DEPLOYMENT_LABEL]].clone();
        let delay = match index % 50 {
            SLOW_POD => Duration::from_millis(800),
            HANGING_POD => Duration::from_secs(60),
            _ => Duration::ZERO,
        };
        let load = async move || {
            sleep(delay).await;
            let requests = rand::random_range(1..=6) + burst_requests.load(Relaxed);
            Json(
                json!({"requests": requests, "running": requests, "waiting": 0, "capacity": 16, "kv_cache_usage": 0.5}),
            )
        };
        if index % 50 != REFUSING_POD {
            let routes = Router::new().route("/load", get(load));
            tokio::spawn(axum::serve(TcpListener::bind((address, PORT)).await?, routes).into_future());
        }
        let status = json!({"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]});
        api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(json!({"status": status})))
            .await?;
        Ok(())
    });
    patches.buffer_unordered(8).try_collect().await
}
