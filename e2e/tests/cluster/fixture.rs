use std::{ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use inflight_e2e::{Call, ResourceHandle, eventually, kubectl, kubectl_shows, lease_holder, run};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// Ends a wait that would hang.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(180);

/// Tests share one operator and one small node. Each holds permits while it runs, to limit what runs beside it.
const NUM_PERMITS: u32 = 8;
static PERMITS: Semaphore = Semaphore::const_new(NUM_PERMITS as usize);

pub struct Fixture {
    resource: ResourceHandle,
    _permits: Option<SemaphorePermit<'static>>,
}

impl Fixture {
    pub async fn shared(name: &str) -> Result<Self> {
        Self::new(name, 1).await
    }

    /// For a test that computes a real model.
    pub async fn heavy(name: &str) -> Result<Self> {
        Self::new(name, NUM_PERMITS / 2).await
    }

    /// For a test that disturbs the operator, counts its writes, or needs an idle node.
    pub async fn exclusive(name: &str) -> Result<Self> {
        // The semaphore is first come, first served, so this pause lets all the tests that can run together go first.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Self::new(name, NUM_PERMITS).await
    }

    /// Alone in a new namespace, for a test of a quota. `objects` are applied there first.
    pub async fn in_own_namespace(name: &str, objects: Value) -> Result<Self> {
        let _permits = PERMITS.acquire().await?;
        run(
            "kubectl apply -f -",
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string(),
        )
        .await?;
        let resource = ResourceHandle::in_namespace(name, name).await?;
        remove(&resource).await?;
        run(&format!("kubectl apply -n {name} -f -"), &objects.to_string()).await?;
        Ok(Self { resource, _permits: Some(_permits) })
    }

    /// A further resource of the same test.
    pub async fn neighbor(&self, name: &str) -> Result<Self> {
        self.neighbor_in(&self.namespace, name).await
    }

    pub async fn neighbor_in(&self, namespace: &str, name: &str) -> Result<Self> {
        let resource = ResourceHandle::in_namespace(namespace, name).await?;
        remove(&resource).await?;
        Ok(Self { resource, _permits: None })
    }

    async fn new(name: &str, permits: u32) -> Result<Self> {
        let _permits = Some(PERMITS.acquire_many(permits).await?);
        let resource = ResourceHandle::named(name).await?;
        // A failed test leaves its objects to be looked at.
        remove(&resource).await?;
        Ok(Self { resource, _permits })
    }

    /// Applies the spec, and waits until its `count` pods answer through the Service.
    pub async fn serve(&self, spec: Value, count: i32) -> Result<Vec<Pod>> {
        self.apply(spec).await?;
        let pods = self.wait_for_rollout(count).await?;
        self.wait_for_routing().await?;
        Ok(pods)
    }

    /// Waits until the Service leads to the gateway if there is one, and otherwise to the engines.
    pub async fn wait_for_routing(&self) -> Result<()> {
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
        Call::get(format!("http://{}.{}:8000{path}", self.name, self.namespace))
    }

    /// A short completion, sent from within the cluster.
    pub fn completion(&self) -> Call {
        Call { body: Some(json!({"prompt": "1", "max_tokens": 3})), ..self.call("/v1/completions") }
    }

    /// Fails unless a request is answered.
    pub async fn answers(&self) -> Result<()> {
        let reply = timeout(ANSWER_TIMEOUT, self.completion().send()).await.context("the request is still held")??;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(())
    }

    pub async fn wait_for_no_engine(&self) -> Result<()> {
        eventually(async || {
            ensure!(self.pods().await?.is_empty(), "an engine pod is left");
            Ok(())
        })
        .await
    }

    /// Waits until an Event says this.
    pub async fn wait_for_event(&self, words: &str) -> Result<()> {
        eventually(async || {
            let events = self.events().await?;
            ensure!(events.iter().any(|note| note.contains(words)), "no event says {words:?}: {events:#?}");
            Ok(())
        })
        .await
    }

    /// Makes a reporter pod report this load.
    pub async fn set_load(&self, pod: &Pod, requests: i32) -> Result<()> {
        self.pod(pod).post("/load", &json!({"server_load": requests})).await.map(drop)
    }

    /// Fails if the Deployment's count is anything else during these seconds.
    pub async fn replicas_stay_at(&self, replicas: i32, seconds: u32) -> Result<()> {
        for _ in 0..seconds * 5 {
            let found = self.replicas().await?;
            ensure!(found == replicas, "the count went from {replicas} to {found}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// Waits until the resource's scalings are exactly these.
    pub async fn wait_for_scalings(&self, notes: &[&str]) -> Result<()> {
        eventually(async || {
            let mut events = self.events().await?;
            events.retain(|note| note.starts_with("Scaled"));
            ensure!(events == notes, "the events are {events:#?}");
            Ok(())
        })
        .await
    }

    pub async fn finish(self) -> Result<()> {
        remove(&self).await
    }
}

impl Deref for Fixture {
    type Target = ResourceHandle;

    fn deref(&self) -> &ResourceHandle {
        &self.resource
    }
}

pub async fn remove(ResourceHandle { name, namespace, .. }: &ResourceHandle) -> Result<()> {
    kubectl(&format!("delete hpa,idep,deployment,service,secret {name} -n {namespace} --ignore-not-found"))
        .await
        .map(drop)
}

/// Completes a spec so that its pods are reporters, which give the load that the test sets.
/// It has no gateway unless it names one.
pub fn reporter(spec: Value) -> Value {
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

/// Completes a spec of the scripted model so that each pod takes one `example.com/DEVICE`.
pub fn on_device(device: &str, spec: Value) -> Value {
    let mut spec = scripted(spec);
    spec["engine"]["resources"] = json!({"limits": {format!("example.com/{device}"): 1}});
    spec["gateway"]["replicas"] = 1.into();
    spec
}

/// Autoscaling from zero, with pods that stay for this many idle seconds.
pub fn from_zero(delay_seconds: i32) -> Value {
    json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 3, "scaleDownDelaySeconds": delay_seconds}})
}

/// An edit on which the engine exits at once.
pub fn bad_flag() -> Value {
    json!({"engine": {"args": ["--no-such-flag"]}})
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
    wait_for_operator().await
}

/// Waits until a pod of the current template leads. An old one may lead for a while after the rollout, and a new
/// leader applies every object once, which the next test would count.
pub async fn wait_for_operator() -> Result<()> {
    kubectl("rollout status deployment/inflight-operator -n inflight-system --timeout=3m").await?;
    eventually(async || {
        let pods = kubectl("get pods -n inflight-system -l app.kubernetes.io/component=operator -o name").await?;
        let holder = lease_holder().await?;
        let leads = |pod: &str| holder.starts_with(pod.trim_start_matches("pod/"));
        ensure!(pods.lines().count() == 2 && pods.lines().any(leads), "{holder} leads, among {pods}");
        Ok(())
    })
    .await
}
