//! One pass over one InferenceGateway:
//!
//! ```text
//! members -> resolution (names, ports, mistakes) -> its ConfigMap and its pods -> status
//! ```
//!
//! Each member's own pass moves its Service here, once every pod reports that it listens for it.

mod members;
mod names_in_args;
mod resolution;
mod status;

use std::{collections::HashMap, sync::Arc};

use inflight_crds::{InferenceGatewaySpec, InferenceGatewayStatus};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{ResourceExt, api::DynamicObject, runtime::reflector::ObjectRef};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::timeout;

use self::{resolution::Resolution, status::GatewayStatusInputs};
use super::{
    Reconciler,
    child::Child,
    desired::shared_gateway as desired,
    gateway::Gateway,
    key_sync::KeySync,
    pass::Pass,
    pod_events::PodEventReader,
    problem::Problem,
    reminders::Reminders,
    report,
    service_target::ServiceTarget,
    status::{Membership, MembershipState, SpecAge},
    writers,
};
use crate::cluster::{Cluster, Component, Kind, Parent, PodSet, PolledPod, SharedPod};

const ANNOTATION: &str = "inflight.dev/config-changed-at";

/// What is kept of the gateways from one pass to the next, by namespace and name.
#[derive(Default)]
pub struct SharedGateways {
    states: Mutex<HashMap<(String, String), Box<GatewayState>>>,
    /// The members' passes read these too.
    resolutions: Mutex<HashMap<(String, String), Arc<Resolution>>>,
}

#[derive(Default)]
struct GatewayState {
    uid: String,
    service: Child<Service>,
    config_map: Child<ConfigMap>,
    gateway: Gateway,
    reminders: Reminders,
    key_sync: KeySync,
    pod_events: PodEventReader,
    spec_age: SpecAge,
    /// As the API server has it.
    status: InferenceGatewayStatus,
}

fn key(namespace: &str, name: &str) -> (String, String) {
    (namespace.to_owned(), name.to_owned())
}

impl Reconciler {
    pub async fn reconcile_gateway(&self, object: &DynamicObject) {
        let Some(parent) = Parent::of_kind(Kind::InferenceGateway, &object.metadata) else { return };
        if object.metadata.deletion_timestamp.is_some() {
            return;
        }
        let kept = self.shared_gateways.states.lock().remove(&key(parent.namespace, parent.name));
        let mut state = kept.filter(|it| it.uid == parent.uid).unwrap_or_else(|| GatewayState::new(parent, object));
        let pods = self.cluster.shared_pods(parent.namespace, parent.name);
        let pod_set = PodSet { engines: Vec::new(), gateways: pods.iter().map(SharedPod::as_polled).collect() };
        let pass = self.begin_pass(parent, object, pod_set);

        let spec: Result<InferenceGatewaySpec, _> = serde_path_to_error::deserialize(&object.data["spec"]);
        let resolution = self.shared_gateways.resolve(&self.cluster, parent, spec.as_ref().ok());
        let problem = match &spec {
            Ok(spec) => match timeout(self.api_timeout, state.converge(&pass, spec, &resolution, &pods)).await {
                Ok(outcome) => outcome.err(),
                Err(_) => Some(self.no_answer(&pass)),
            },
            Err(error) => Some(Problem::InvalidSpec(error.to_string())),
        };

        state.pod_events.refresh(&pass).await;
        let deployment = state.gateway.deployment(&pass);
        let inputs = GatewayStatusInputs {
            generation: pass.generation,
            is_spec_new: state.spec_age.is_new(pass.generation, pass.now),
            spec: spec.as_ref().ok(),
            resolution: &resolution,
            deployment: deployment.as_deref(),
            pods: &pods,
            pod_events: &state.pod_events.events,
            problem: problem.as_ref(),
            time: pass.time,
        };
        let status = inputs.build(parent, &state.status);
        let _ = timeout(self.api_timeout, state.publish(&pass, status, spec.is_ok())).await;
        self.telemetry.record_pass(self.started.elapsed() - pass.now, problem.as_ref().map(Problem::reason));
        self.shared_gateways.states.lock().insert(key(parent.namespace, parent.name), state);
    }
}

impl SharedGateways {
    /// For the status of an InferenceDeployment whose spec names this gateway.
    pub fn membership(&self, pass: &Pass<'_>, gateway: &str, target: Option<ServiceTarget>) -> Membership {
        let object = pass.cluster.gateways.get(&Kind::InferenceGateway.parent_ref(pass.parent.namespace, gateway));
        let parent = object.as_ref().and_then(|object| Parent::of_kind(Kind::InferenceGateway, &object.metadata));
        let state = match (&object, parent) {
            (Some(object), Some(parent)) if target.as_ref().is_some_and(|it| it.is_shared_gateway(gateway)) => {
                let latest = self.resolutions.lock().get(&key(parent.namespace, parent.name)).cloned();
                // A new leader may come to a member before its gateway.
                let resolution = latest.unwrap_or_else(|| {
                    let spec = InferenceGatewaySpec::deserialize(&object.data["spec"]);
                    self.resolve(pass.cluster, parent, spec.as_ref().ok())
                });
                MembershipState::Joined(resolution.notes_on(pass.parent.name))
            }
            (Some(_), _) => MembershipState::Joining,
            (None, _) => MembershipState::NoSuchGateway,
        };
        let service_answers = target.is_some_and(|target| target.has_ready_pod(&pass.pod_set));
        Membership { gateway: gateway.to_owned(), state, service_answers }
    }

    pub fn forget(&self, namespace: &str, name: &str) {
        self.states.lock().remove(&key(namespace, name));
        self.resolutions.lock().remove(&key(namespace, name));
    }

    /// Without a spec, the last resolution stands.
    fn resolve(&self, cluster: &Cluster, parent: Parent<'_>, spec: Option<&InferenceGatewaySpec>) -> Arc<Resolution> {
        let mut resolutions = self.resolutions.lock();
        let latest = resolutions.entry(key(parent.namespace, parent.name)).or_insert_with(|| {
            let name = parent.component_name(Component::Gateway);
            let stored = cluster.config_maps.get(&ObjectRef::new(&name).within(parent.namespace));
            Arc::new(Resolution::stored(stored.and_then(|stored| desired::config_in(&stored)).unwrap_or_default()))
        });
        if let Some(spec) = spec {
            *latest = Arc::new(Resolution::new(spec, members::find(cluster, parent, &latest.config), &latest.config));
        }
        latest.clone()
    }
}

impl GatewayState {
    fn new(parent: Parent<'_>, object: &DynamicObject) -> Box<Self> {
        let status = InferenceGatewayStatus::deserialize(&object.data["status"]).unwrap_or_default();
        let spec_age = SpecAge::after(status.observed_generation);
        Box::new(Self { uid: parent.uid.to_owned(), spec_age, status, ..Self::default() })
    }

    async fn converge(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceGatewaySpec,
        resolution: &Resolution,
        pods: &[SharedPod],
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        // The Service comes first: if an InferenceDeployment has this name, nothing else must be created.
        let service = self.service.ensure(pass, &cluster.services, desired::service(parent, spec)).await;
        if matches!(service, Err(Problem::NameTaken { .. } | Problem::ApiError { .. })) {
            return service;
        }
        self.config_map.ensure(pass, &cluster.config_maps, desired::config_map(parent, &resolution.config)).await?;
        self.refresh_pods(pass, resolution.config.version, pods).await;

        let autoscalers =
            cluster.autoscalers.state_filter(|it| it.metadata.namespace.as_deref() == Some(parent.namespace));
        let autoscalers = writers::targeting(&autoscalers, "Deployment", &parent.component_name(Component::Gateway));
        let replicas = self.gateway.replicas(pass, spec.replicas, !autoscalers.is_empty());
        let live = self.gateway.deployment(pass);
        let deployment = desired::deployment(parent, spec, &pass.pod_defaults.gateway_image, replicas, live.as_deref());
        service.and(self.gateway.ensure(pass, deployment).await)
    }

    /// A pod without keys is refreshed too, since a Secret is often created just after its gateway.
    async fn refresh_pods(&mut self, pass: &Pass<'_>, version: u32, pods: &[SharedPod]) {
        let mut behind = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.is_terminating()) {
            let Some(report) = pod.report() else { continue };
            if report.config_version != version || report.lacks_keys() {
                behind.push(pod.pod.name_any());
            }
        }
        self.reminders.send(pass, ANNOTATION, version, behind).await;
        self.key_sync.spread_changes(pass, pass.pod_set.gateways.iter().collect()).await;
    }

    async fn publish(&mut self, pass: &Pass<'_>, status: InferenceGatewayStatus, has_spec: bool) {
        // First readings take a moment. Until they are in the status stays, so that a restart writes nothing.
        let awaits_reading = pass.pod_set.gateways.iter().any(PolledPod::is_pending);
        if !awaits_reading && status != self.status && report::write(pass, &status, has_spec).await {
            let before = std::mem::replace(&mut self.status, status);
            report::warn_of_new_trouble(pass, before.conditions, &self.status.conditions).await;
        }
    }
}
