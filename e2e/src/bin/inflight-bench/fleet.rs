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
use inflight_e2e::{Served, eventually, kubectl, manifest, run};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};

use crate::measure::{Process, Times};

const RESOURCES: usize = 100;
const ENGINES: usize = 10;
const PODS: usize = RESOURCES * (ENGINES + 2);
const WATCHED: Duration = Duration::from_secs(60);
const BURSTS: usize = 40;

pub async fn follow() -> Result<()> {
    // The chart's operator could not reach this loopback.
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=0").await?;
    let outcome = measure().await;
    kubectl("delete idep --all").await?;
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=2").await?;
    outcome
}

async fn measure() -> Result<()> {
    let images = "--engine-image none --vllm-image none --gateway-image none";
    let operator = Process::start(&format!("run {images} --health-address 127.0.0.1:0"))?;
    let nowhere = json!({"nodeSelector": {"node": "none"}});
    let autoscaling = json!({"minReplicas": ENGINES, "maxReplicas": ENGINES + 2});
    let spec = json!({"model": {"name": "m"}, "pod": nowhere, "gateway": nowhere, "autoscaling": autoscaling});
    let names: Vec<_> = (0..RESOURCES).map(|index| format!("fleet-{index}")).collect();
    run("kubectl create -f -", &names.iter().map(|name| manifest(name, spec.clone())).collect::<String>()).await?;

    let extra: HashMap<_, _> = names.iter().map(|name| (name.clone(), Arc::new(AtomicU32::new(0)))).collect();
    bring_to_life(&Served::named("").await?.api(), &extra).await?;
    sleep(Duration::from_secs(15)).await;
    let totals = kubectl("get idep -o jsonpath={..status.requests}").await?;
    ensure!(totals.split(' ').filter(|total| *total != "0").count() == RESOURCES, "the totals are {totals}");

    let (start, cpu_before, mut reactions) = (Instant::now(), operator.cpu_seconds()?, Vec::new());
    for name in &names[..BURSTS] {
        let resource = Served::named(name).await?;
        sleep(WATCHED / BURSTS as u32).await;
        extra[name].store(12, Relaxed);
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

/// Each engine's load changes at every reading. Of every 50 pods one is slow, one hangs and one is not there.
async fn bring_to_life(api: &Api<Pod>, extra: &HashMap<String, Arc<AtomicU32>>) -> Result<()> {
    let pods = eventually(async || {
        let pods = api.list_metadata(&ListParams::default().labels(DEPLOYMENT_LABEL)).await?.items;
        ensure!(pods.len() == PODS, "{} pods of {PODS} have been made", pods.len());
        Ok(pods)
    });
    let patches = stream::iter(pods.await?.into_iter().enumerate()).map(async |(index, pod)| {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + index as u32);
        let extra = extra[&pod.labels()[DEPLOYMENT_LABEL]].clone();
        let delay = Duration::from_millis([0, 800, 60_000].get(index % 50).copied().unwrap_or(0));
        let load = async move || {
            sleep(delay).await;
            let requests = rand::random_range(1..=6) + extra.load(Relaxed);
            Json(
                json!({"requests": requests, "running": requests, "waiting": 0, "capacity": 16, "kv_cache_usage": 0.5}),
            )
        };
        if index % 50 != 3 {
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
