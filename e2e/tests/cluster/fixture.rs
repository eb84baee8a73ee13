use std::{ops::Deref, time::Duration};

use anyhow::{Result, ensure};
use inflight_e2e::{Served, eventually, run};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Tests share one operator. One that disturbs it, counts its writes or runs real engines takes every seat.
const SEATS: u32 = 64;
static ROOM: Semaphore = Semaphore::const_new(SEATS as usize);

pub struct Fixture {
    served: Served,
    _seats: SemaphorePermit<'static>,
}

impl Fixture {
    pub async fn shared(name: &str) -> Result<Self> {
        Self::new(name, 1).await
    }

    pub async fn alone(name: &str) -> Result<Self> {
        Self::new(name, SEATS).await
    }

    async fn new(name: &str, seats: u32) -> Result<Self> {
        let _seats = ROOM.acquire_many(seats).await?;
        let served = Served::named(name).await?;
        // A failed test leaves its objects to be looked at.
        remove(name).await?;
        Ok(Self { served, _seats })
    }

    pub async fn apply(&self, spec: Value) -> Result<()> {
        run("kubectl apply -f -", &manifest(&self.name, spec)).await.map(drop)
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.resources().patch(&self.name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        Ok(())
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

    /// Waits until the resource's Events are exactly these.
    pub async fn recorded(&self, notes: &[&str]) -> Result<()> {
        eventually(async || {
            let events = self.events().await?;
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
    kubectl(&format!("delete idep,deployment,service {name} --ignore-not-found")).await.map(drop)
}

pub async fn kubectl(arguments: &str) -> Result<String> {
    run(&format!("kubectl {arguments}"), "").await
}

/// Waits until kubectl prints `expected`.
pub async fn kubectl_shows(arguments: &str, expected: &str) -> Result<()> {
    eventually(async || {
        let shown = kubectl(arguments).await?;
        ensure!(shown == expected, "`kubectl {arguments}` shows {shown:?}, not {expected:?}");
        Ok(())
    })
    .await
}

pub fn manifest(name: &str, spec: Value) -> String {
    json!({"apiVersion": "inflight.dev/v1alpha1", "kind": "InferenceDeployment", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// Completes a spec so that its pods are stand-ins.
pub fn stand_in(mut spec: Value) -> Value {
    spec["model"]["name"] = "org/model".into();
    spec["engine"]["image"] = "localhost/inflight-stand-in:dev".into();
    spec
}

pub async fn stop_operator() -> Result<()> {
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=0").await?;
    kubectl_shows("get pods -n inflight-system -o name", "").await
}

pub async fn start_operator() -> Result<()> {
    kubectl("scale deployment inflight-operator -n inflight-system --replicas=1").await.map(drop)
}

/// Returns once the operator runs with these chart values.
pub async fn upgrade_chart(values: &str) -> Result<()> {
    run(&format!("helm upgrade inflight charts/inflight -n inflight-system --reuse-values --set {values}"), "").await?;
    kubectl("rollout status deployment/inflight-operator -n inflight-system --timeout=3m").await.map(drop)
}
