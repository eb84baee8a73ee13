use std::{ops::Deref, time::Duration};

use anyhow::{Result, ensure};
use inflight_e2e::{Call, Served, eventually, kubectl, kubectl_shows, run};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Tests share one operator and one small node. One that disturbs the operator or counts its writes takes every seat.
const SEATS: u32 = 6;
static ROOM: Semaphore = Semaphore::const_new(SEATS as usize);

pub struct Fixture {
    served: Served,
    _seats: SemaphorePermit<'static>,
}

impl Fixture {
    pub async fn shared(name: &str) -> Result<Self> {
        Self::new(name, 1).await
    }

    /// For a test that computes a real model.
    pub async fn heavy(name: &str) -> Result<Self> {
        Self::new(name, SEATS / 2).await
    }

    pub async fn alone(name: &str) -> Result<Self> {
        // The room is entered in order, so this lets all the tests that can share it go first.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Self::new(name, SEATS).await
    }

    async fn new(name: &str, seats: u32) -> Result<Self> {
        let _seats = ROOM.acquire_many(seats).await?;
        let served = Served::named(name).await?;
        // A failed test leaves its objects to be looked at.
        remove(name).await?;
        Ok(Self { served, _seats })
    }

    /// Applies the spec, and waits until its `count` pods answer through the Service.
    pub async fn serve(&self, spec: Value, count: i32) -> Result<Vec<Pod>> {
        self.apply(spec).await?;
        let pods = self.settled(count).await?;
        self.routed().await?;
        Ok(pods)
    }

    /// Waits until the Service leads to the gateway if there is one, and otherwise to the engines.
    pub async fn routed(&self) -> Result<()> {
        let has_gateway = self.resources().get(&self.name).await?.data["spec"]["gateway"]["enabled"] == true;
        eventually(async || {
            let load = self.call("/load").send().await?.body;
            ensure!(load.contains("queued") == has_gateway, "the Service leads to {load}");
            Ok(())
        })
        .await
    }

    /// A call to the Service from within the cluster.
    pub fn call(&self, path: &str) -> Call {
        Call::get(format!("http://{}:8000{path}", self.name))
    }

    /// Waits until an Event says this.
    pub async fn noted(&self, words: &str) -> Result<()> {
        eventually(async || {
            let events = self.events().await?;
            ensure!(events.iter().any(|note| note.contains(words)), "no event says {words:?}: {events:#?}");
            Ok(())
        })
        .await
    }

    /// Makes a stand-in pod report this load.
    pub async fn report(&self, pod: &Pod, requests: i32) -> Result<()> {
        self.pod(pod).post("/load", &json!({"server_load": requests})).await.map(drop)
    }

    /// Fails if the Deployment's count is anything else during these seconds.
    pub async fn holds(&self, replicas: i32, seconds: u32) -> Result<()> {
        for _ in 0..seconds * 5 {
            let found = self.replicas().await?;
            ensure!(found == replicas, "the count went from {replicas} to {found}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// Waits until the resource's scalings are exactly these.
    pub async fn recorded(&self, notes: &[&str]) -> Result<()> {
        eventually(async || {
            let mut events = self.events().await?;
            events.retain(|note| note.starts_with("Scaled"));
            ensure!(events == notes, "the events are {events:#?}");
            Ok(())
        })
        .await
    }

    pub async fn finish(self) -> Result<()> {
        remove(&self.name).await
    }
}

impl Deref for Fixture {
    type Target = Served;

    fn deref(&self) -> &Served {
        &self.served
    }
}

pub async fn remove(name: &str) -> Result<()> {
    kubectl(&format!("delete hpa,idep,deployment,service,secret {name} --ignore-not-found")).await.map(drop)
}

/// Completes a spec so that its pods report the load that the test sets. It has no gateway unless it names one.
pub fn stand_in(spec: Value) -> Value {
    let mut spec = scripted(spec);
    spec["model"]["name"] = "org/model".into();
    let has_gateway = spec.get("gateway").is_some();
    spec["gateway"]["enabled"] = has_gateway.into();
    spec
}

/// Completes a spec so that its pods are engines with the scripted model.
pub fn scripted(mut spec: Value) -> Value {
    spec["model"] = json!({"name": "scripted", "servedName": "chat"});
    spec["engine"]["image"] = "localhost/inflight-stand-in:dev".into();
    spec
}

pub fn names(pods: &[Pod]) -> Vec<String> {
    pods.iter().map(ResourceExt::name_any).collect()
}

/// Gives the node this many of an extended resource to hand out.
pub async fn equip_node(resource: &str, count: u32) -> Result<()> {
    let node = kubectl("get nodes -o jsonpath={.items[0].metadata.name}").await?;
    let patch = json!({"status": {"capacity": {resource: count.to_string()}}});
    kubectl(&format!("patch node {node} --subresource status -p {patch}")).await?;
    kubectl_shows(
        &format!("get node {node} -o jsonpath={{.status.allocatable.{}}}", resource.replace('.', r"\.")),
        &count.to_string(),
    )
    .await
}

pub async fn stop_operator() -> Result<()> {
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=0").await?;
    kubectl_shows("get pods -n inflight-system -o name", "").await
}

pub async fn start_operator() -> Result<()> {
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=2").await.map(drop)
}

/// Returns once the operator runs with these chart values.
pub async fn upgrade_chart(values: &str) -> Result<()> {
    run(&format!("helm upgrade inflight charts/inflight -n inflight-system --reuse-values --set {values}"), "").await?;
    kubectl("rollout status deployment/inflight-operator -n inflight-system --timeout=3m").await.map(drop)
}
