//! Reads `/load` on the resources' pods, through the API server's proxy.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use hyper::Request;
use inflight_crds::{DEPLOYMENT_LABEL, GATEWAY_LABEL, PORT};
use inflight_protocol::shared_gateway::{SHARED_LOAD_PATH, SharedLoad};
use inflight_protocol::{Latencies, Load};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{Cluster, InferenceResource};

/// For all pods together. A NetworkPolicy drops the API server's calls without an answer.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const CONCURRENT_READS: usize = 32;
const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// Of one resource.
#[derive(Default)]
pub struct Readings {
    pub engines: Vec<EngineReading>,
    /// Of those that answered. A shared one's is for this resource alone.
    pub gateways: Vec<Load>,
    /// Why these do not add up to its total.
    pub problem: Option<String>,
}

#[derive(Default)]
pub struct EngineReading {
    pub name: String,
    pub node: Option<String>,
    /// In a word, much as `kubectl get pods` has it.
    pub state: String,
    pub is_leaving: bool,
    pub load: Option<Load>,
    /// Since the pod started.
    pub latencies: Option<Latencies>,
}

/// A pod, and its answer if it was asked.
struct Answer {
    pod: Pod,
    body: Option<Result<Value>>,
}

/// For each of `resources`. `selector` must match their engines and their own gateways.
pub async fn read(
    cluster: &Cluster,
    namespace: Option<&str>,
    selector: &str,
    resources: &[InferenceResource],
) -> Vec<Readings> {
    let pods = match list_pods(cluster, namespace, selector, resources).await {
        Ok(pods) => pods,
        Err(error) => {
            let unknown = |_| Readings { problem: Some(format!("{error:#}")), ..Readings::default() };
            return resources.iter().map(unknown).collect();
        }
    };
    let deadline = Instant::now() + READ_TIMEOUT;
    let answers: Vec<Answer> =
        stream::iter(pods).map(|pod| ask(cluster, pod, deadline)).buffer_unordered(CONCURRENT_READS).collect().await;

    let mut by_resource: BTreeMap<(&str, &str), Vec<&Answer>> = BTreeMap::new();
    let mut by_shared_gateway = by_resource.clone();
    for answer in &answers {
        let (namespace, labels) = (answer.pod.metadata.namespace.as_deref().unwrap_or_default(), answer.pod.labels());
        if let Some(name) = labels.get(DEPLOYMENT_LABEL) {
            by_resource.entry((namespace, name)).or_default().push(answer);
        } else if let Some(name) = labels.get(GATEWAY_LABEL) {
            by_shared_gateway.entry((namespace, name)).or_default().push(answer);
        }
    }
    let readings_of = |resource: &InferenceResource| {
        let namespace = resource.namespace.as_str();
        let own = by_resource.get(&(namespace, resource.name.as_str()));
        let shared = shared_gateway(resource).and_then(|name| by_shared_gateway.get(&(namespace, name)));
        Readings::of(&resource.name, own.into_iter().chain(shared).flatten().copied())
    };
    resources.iter().map(readings_of).collect()
}

fn shared_gateway(resource: &InferenceResource) -> Option<&str> {
    resource.spec.as_ref()?.gateway.name.as_deref()
}

async fn list_pods(
    cluster: &Cluster,
    namespace: Option<&str>,
    selector: &str,
    resources: &[InferenceResource],
) -> Result<Vec<Pod>> {
    // Any version will do, so the API server answers from its cache.
    let labelled = |selector: &str| ListParams::default().labels(selector).match_any();
    let mut pods: Vec<Pod> = cluster.list(namespace, &labelled(selector)).await?;
    if resources.iter().any(|resource| shared_gateway(resource).is_some()) {
        pods.extend(cluster.list(namespace, &labelled(&format!("{GATEWAY_LABEL},!{DEPLOYMENT_LABEL}"))).await?);
    }
    Ok(pods)
}

async fn ask(cluster: &Cluster, pod: Pod, deadline: Instant) -> Answer {
    if !is_ready(&pod) {
        return Answer { pod, body: None };
    }
    let body = timeout_at(deadline, get_load(cluster, &pod)).await.unwrap_or_else(|_| {
        bail!("pod {} gave no answer through the API server, which a NetworkPolicy may keep out", pod.name_any())
    });
    Answer { pod, body: Some(body) }
}

async fn get_load(cluster: &Cluster, pod: &Pod) -> Result<Value> {
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let path = if is_shared_gateway(pod) { SHARED_LOAD_PATH } else { "/load?latency=true" };
    let request =
        Request::get(format!("/api/v1/namespaces/{namespace}/pods/{name}:{PORT}/proxy{path}")).body(Vec::new())?;
    match cluster.client.request(request).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            bail!("you lack the right to get pods/proxy in namespace {namespace}")
        }
        result => result.ok().with_context(|| format!("pod {name} did not answer on /load")),
    }
}

fn is_shared_gateway(pod: &Pod) -> bool {
    !pod.labels().contains_key(DEPLOYMENT_LABEL)
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl Readings {
    fn of<'a>(resource: &str, answers: impl Iterator<Item = &'a Answer>) -> Self {
        let mut readings = Self::default();
        for answer in answers {
            let pod = &answer.pod;
            let is_leaving = pod.metadata.deletion_timestamp.is_some();
            let load = answer.load(resource).unwrap_or_else(|problem| {
                if !is_leaving {
                    readings.problem = Some(problem);
                }
                None
            });
            if pod.labels().get(COMPONENT_LABEL).is_some_and(|component| component == "gateway") {
                readings.gateways.extend(load);
                continue;
            }
            let body = answer.body.as_ref().and_then(|body| body.as_ref().ok());
            readings.engines.push(EngineReading {
                name: pod.name_any(),
                node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
                state: state(pod, load.as_ref()),
                is_leaving,
                load,
                latencies: body.and_then(|body| Latencies::deserialize(&body["latency"]).ok()),
            });
        }
        readings.engines.sort_by(|one, other| one.name.cmp(&other.name));
        readings
    }
}

impl Answer {
    /// `None` if the pod was not asked, or is a shared gateway that does not serve this resource yet.
    fn load(&self, resource: &str) -> Result<Option<Load>, String> {
        let body = match &self.body {
            None => return Ok(None),
            Some(Err(error)) => return Err(format!("{error:#}")),
            Some(Ok(body)) => body,
        };
        let load = if is_shared_gateway(&self.pod) {
            SharedLoad::<Load>::deserialize(body).map(|all| all.backends.get(resource).map(|backend| backend.load))
        } else {
            Load::deserialize(body).map(Some)
        };
        load.map_err(|_| format!("pod {} gave no valid count on /load", self.pod.name_any()))
    }
}

fn state(pod: &Pod, load: Option<&Load>) -> String {
    if pod.metadata.deletion_timestamp.is_some() {
        return "Terminating".into();
    }
    if let Some(pool) = load.and_then(|load| load.pool) {
        return format!("{:?}", pool.phase);
    }
    if is_ready(pod) {
        return "Serving".into();
    }
    let Some(status) = &pod.status else { return "Pending".into() };
    let mut containers = status.container_statuses.iter().flatten();
    let waiting = containers.find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.clone());
    match (waiting, status.phase.as_deref()) {
        (Some(reason), _) => reason,
        (None, Some("Running")) => "Loading".into(),
        (None, phase) => phase.unwrap_or("Pending").into(),
    }
}
