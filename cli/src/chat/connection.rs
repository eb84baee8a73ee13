//! One HTTP connection to what stands behind a resource's Service, through a port-forward.
//!
//! The API server's proxy would be simpler, but it takes the `Authorization` header for itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use inflight_crds::DEPLOYMENT_LABEL;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, Portforwarder};

use crate::cluster::{Cluster, InferenceResource};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    forwarder: Portforwarder,
}

/// Waits while the resource is starting, and also returns for how long. Each exchange has a connection of its own, since
/// pods come and go between them.
pub async fn open(cluster: &Cluster, name: &str) -> Result<(Connection, Duration)> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        let resource = cluster.resource(name).await?;
        ensure_can_answer(&resource)?;
        if let Some((pod, port)) = ready_endpoint(cluster, name).await? {
            return Ok((connect(cluster, &pod, port).await?, waited));
        }
        if let Some(conflict) = resource.name_conflict() {
            bail!("{name} cannot start: {conflict}");
        }
        ensure_is_not_stalled(&resource)?;
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

fn ensure_can_answer(resource: &InferenceResource) -> Result<()> {
    let name = &resource.name;
    let Some(spec) = resource.spec.as_ref().filter(|_| resource.status.ready_replicas == 0) else { return Ok(()) };
    if spec.suspend {
        bail!("{name} is suspended: set spec.suspend to false");
    }
    // With autoscaling, a request is what starts the next try.
    if spec.autoscaling.is_none() {
        ensure_is_not_stalled(resource)?;
    }
    if spec.autoscaling.is_none() && spec.replicas == 0 {
        bail!("{name} has spec.replicas 0, so no request wakes it: scale it, or set spec.autoscaling");
    }
    Ok(())
}

fn ensure_is_not_stalled(resource: &InferenceResource) -> Result<()> {
    match resource.if_true("Stalled").filter(|_| resource.is_observed) {
        Some(stalled) => bail!("{} is stalled: {}", resource.name, stalled.message),
        None => Ok(()),
    }
}

/// A gateway's pod, or without a gateway an engine's.
async fn ready_endpoint(cluster: &Cluster, service: &str) -> Result<Option<(String, u16)>> {
    // A slice has its Service's labels. The second leaves out a namesake, such as the Service that this one replaces.
    let labels = format!("kubernetes.io/service-name={service},{DEPLOYMENT_LABEL}={service}");
    let of_service = ListParams::default().labels(&labels);
    for slice in cluster.list::<EndpointSlice>(Some(&cluster.namespace), &of_service).await? {
        let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
        for endpoint in slice.endpoints {
            let is_ready = endpoint.conditions.is_some_and(|conditions| conditions.ready == Some(true));
            if is_ready && let Some(pod_and_port) = endpoint.target_ref.and_then(|target| target.name).zip(port) {
                return Ok(Some(pod_and_port));
            }
        }
    }
    Ok(None)
}

async fn connect(cluster: &Cluster, pod: &str, port: u16) -> Result<Connection> {
    let mut forwarder = cluster.call(cluster.api::<Pod>(&cluster.namespace).portforward(pod, &[port])).await?;
    let stream = forwarder.take_stream(port).context("the port-forward has no stream")?;
    let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(Connection { sender, forwarder })
}

impl Connection {
    /// The forward must outlive the reply's body.
    pub async fn post_chat(&mut self, body: Vec<u8>, api_key: Option<&str>) -> Result<Response<Incoming>> {
        let mut request =
            Request::post("/v1/chat/completions").header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
        if let Some(key) = api_key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let request = request.body(Full::from(body)).context("the API key cannot be sent in a header")?;
        self.sender.send_request(request).await.context("the connection to the pod broke before its reply")
    }
}

/// The server then sees a hang-up, and stops generating.
impl Drop for Connection {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}
