//! One pass over one resource:
//!
//! ```text
//! fleet (pods and readings) -> plan (count and image) -> desired (objects) -> child (apply) -> events, status
//! ```
//!
//! Only this file, `child` and `events` call the API. A pass that finds nothing changed writes nothing.

mod child;
mod desired;
mod events;
pub mod fleet;
mod plan;
mod problem;
mod status;
mod template;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use inflight_crds::{InferenceDeployment, InferenceDeploymentSpec, InferenceDeploymentStatus};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Service},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use parking_lot::Mutex;
pub use plan::DefaultImage;
use serde::Deserialize;
use serde_json::json;
use tracing::warn;

use self::{child::Child, desired::Parent, fleet::Fleet, plan::Plan, problem::Problem};
use crate::{
    load::Poller,
    policy::{self, Observations},
};

const FIELD_MANAGER: &str = "inflight-operator";

/// A status that differs only in its count of requests waits this long after the last write.
const REQUESTS_REFRESH: Duration = Duration::from_secs(5);

/// Names an InferenceDeployment.
pub type Owner = ObjectRef<DynamicObject>;

pub struct Caches {
    pub deployments: Store<Deployment>,
    pub services: Store<Service>,
    pub pods: Store<Pod>,
}

pub struct Reconciler {
    client: Client,
    default_image: DefaultImage,
    caches: Caches,
    poller: Arc<Poller<Owner>>,
    started: Instant,
    /// By namespace and name.
    memories: Mutex<HashMap<(Option<String>, String), Memory>>,
}

/// What passes over one resource hand on. The caches lag behind writes, so what was last written is kept here.
#[derive(Default)]
struct Memory {
    uid: String,
    observations: Observations,
    plan: Option<Plan>,
    deployment: Child<Deployment>,
    service: Child<Service>,
    status: InferenceDeploymentStatus,
    status_written: Option<Instant>,
}

impl Reconciler {
    pub fn new(client: Client, default_image: DefaultImage, caches: Caches, poller: Arc<Poller<Owner>>) -> Self {
        Self { client, default_image, caches, poller, started: Instant::now(), memories: Mutex::default() }
    }

    pub async fn reconcile(&self, object: &DynamicObject) {
        // The garbage collector removes the objects of a resource that is being deleted; repair would fight it.
        let Some(parent) = Parent::of(&object.metadata).filter(|_| object.metadata.deletion_timestamp.is_none()) else {
            return;
        };
        let key = (object.namespace(), object.name_any());
        let remembered = self.memories.lock().remove(&key).filter(|memory| memory.uid == parent.uid);
        let mut memory = remembered.unwrap_or_else(|| Memory {
            uid: parent.uid.to_owned(),
            status: InferenceDeploymentStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            ..Memory::default()
        });

        let pods = self.caches.pods.state_filter(|pod| parent.selects(&pod.metadata));
        let fleet = Fleet::survey(pods.iter().map(Arc::as_ref), |uid, address| self.poller.reading(uid, address));
        let problem = self.converge(parent, object, &fleet, &mut memory).await.err();

        let deployment = memory.deployment.newest(parent, &self.caches.deployments);
        let facts = status::Facts { deployment: deployment.as_deref(), fleet: &fleet, problem: problem.as_ref() };
        let status = status::build(parent, object.metadata.generation, &facts, &memory.status, jiff::Timestamp::now());
        if let Err(error) = self.write_status(parent, status, &mut memory).await {
            warn!(resource = %parent, "cannot write the status: {error}");
        }
        self.memories.lock().insert(key, memory);
    }

    pub fn forget(&self, owner: &Owner) {
        self.memories.lock().remove(&(owner.namespace.clone(), owner.name.clone()));
    }

    async fn converge(
        &self,
        parent: Parent<'_>,
        object: &DynamicObject,
        fleet: &Fleet,
        memory: &mut Memory,
    ) -> Result<(), Problem> {
        let now = self.started.elapsed();
        let spec: Result<InferenceDeploymentSpec, _> = serde_path_to_error::deserialize(&object.data["spec"]);
        let autoscaling = spec.as_ref().ok().and_then(|spec| spec.autoscaling.as_ref());
        // Without autoscaling nothing is kept, so turning it on starts a full window.
        memory.observations.record(fleet.sample, autoscaling.map_or(Duration::ZERO, policy::scale_down_delay), now);
        let spec = spec.map_err(|error| Problem::InvalidSpec(error.to_string()))?;

        let service = desired::service(parent);
        let deployed = self.deploy(parent, &spec, memory, now).await;
        if !matches!(deployed, Err(Problem::NameTaken { .. })) {
            let live = memory.service.find(&self.client, parent, &self.caches.services).await?;
            memory.service.apply(&self.client, parent, live.as_deref(), service).await?;
        }
        deployed
    }

    async fn deploy(
        &self,
        parent: Parent<'_>,
        spec: &InferenceDeploymentSpec,
        memory: &mut Memory,
        now: Duration,
    ) -> Result<(), Problem> {
        let live = memory.deployment.find(&self.client, parent, &self.caches.deployments).await?;
        let before = memory.plan.clone().or_else(|| Plan::recorded_on(live.as_deref()?));
        let template = template::build(parent, spec);
        let (plan, scaling) =
            Plan::next(before.as_ref(), spec, &template, &self.default_image, &memory.observations, now);

        let deployment = desired::deployment(parent, template, &plan);
        let applied = memory.deployment.apply(&self.client, parent, live.as_deref(), deployment).await;
        memory.plan = Some(match (&applied, before, &scaling) {
            (Ok(()), ..) => plan,
            // A template that the API server refuses must not stop the pods that do run from scaling.
            (Err(_), Some(before), Some(_)) if live.is_some() => {
                let resized = Plan { replicas: plan.replicas, spec_replicas: plan.spec_replicas, ..before };
                memory.deployment.patch(&self.client, parent, desired::resize(&resized)).await?;
                resized
            }
            _ => return applied,
        });
        if let Some(scaling) = scaling {
            events::record(&self.client, parent, &scaling).await;
        }
        applied
    }

    async fn write_status(
        &self,
        parent: Parent<'_>,
        status: InferenceDeploymentStatus,
        memory: &mut Memory,
    ) -> kube::Result<()> {
        let only_requests =
            InferenceDeploymentStatus { requests: memory.status.requests, ..status.clone() } == memory.status;
        let too_soon = only_requests && memory.status_written.is_some_and(|at| at.elapsed() < REQUESTS_REFRESH);
        if status == memory.status || too_soon {
            return Ok(());
        }
        let patch = json!({
            "apiVersion": InferenceDeployment::api_version(&()),
            "kind": InferenceDeployment::kind(&()),
            "metadata": {"uid": parent.uid},
            "status": status,
        });
        let resources: Api<DynamicObject> =
            Api::namespaced_with(self.client.clone(), parent.namespace, &inflight_crds::api_resource());
        resources.patch_status(parent.name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(patch)).await?;
        (memory.status, memory.status_written) = (status, Some(Instant::now()));
        Ok(())
    }
}
