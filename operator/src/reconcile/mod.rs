//! One pass over one InferenceDeployment. `shared_gateway` has that over an InferenceGateway, and `pool` over an EnginePool.
//!
//! ```text
//! pod set -> collector -> plan (count, update, room) -> desired (objects) -> children (apply) -> status -> report
//! ```
//!
//! `collector`, `diagnosis`, `room`, `plan`, `writers`, `desired` and `status` are pure. A pass that finds nothing
//! changed writes nothing.

mod adapter_sync;
mod borrowers;
mod canary;
mod child;
mod children;
mod collector;
mod deletion_cost;
mod desired;
mod diagnosis;
mod engines;
mod events;
mod gateway;
mod key_sync;
mod lent_engines;
mod pass;
mod plan;
mod pod_defaults;
mod pod_events;
mod pod_metadata;
mod pool;
mod problem;
mod reminders;
mod report;
mod room;
mod service_target;
mod shared_gateway;
mod status;
#[cfg(test)]
mod tests;
mod writers;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use inflight_crds::InferenceDeploymentSpec;
use inflight_policy::{Observations, Settings};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::warn;

pub use self::pod_defaults::PodDefaults;
use self::{
    borrowers::Borrowers,
    children::Children,
    collector::Collector,
    engines::Findings,
    pass::Pass,
    plan::Neighbors,
    pod_events::PodEventReader,
    pool::Pools,
    problem::Problem,
    report::StatusWriter,
    shared_gateway::SharedGateways,
    status::{SpecAge, StatusInputs},
    writers::Writers,
};
use crate::{
    cluster::{Cluster, Kind, Parent, ParentRef, PodSet},
    load::LatencyReading,
    telemetry::Telemetry,
};

/// A resource has one pass at a time, so a reply that never comes would end its scaling for good.
const API_TIMEOUT: Duration = Duration::from_secs(30);

type NamespaceAndName = (Option<String>, String);

pub struct Reconciler {
    pub cluster: Arc<Cluster>,
    pod_defaults: PodDefaults,
    api_timeout: Duration,
    telemetry: Arc<Telemetry>,
    started: Instant,
    neighbors: Mutex<Neighbors>,
    borrowers: Mutex<Borrowers>,
    states: Mutex<HashMap<NamespaceAndName, Box<ResourceState>>>,
    shared_gateways: SharedGateways,
    pools: Pools,
}

/// What is kept of a resource from one pass to the next. The caches lag behind writes, so it has what was last written.
#[derive(Default)]
struct ResourceState {
    uid: String,
    observations: Observations,
    collector: Collector,
    pod_events: PodEventReader,
    children: Children,
    spec_age: SpecAge,
    status_writer: StatusWriter,
}

impl Reconciler {
    pub fn new(
        cluster: Arc<Cluster>,
        pod_defaults: PodDefaults,
        yields_across_namespaces: bool,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        Self {
            cluster,
            pod_defaults,
            api_timeout: API_TIMEOUT,
            telemetry,
            started: Instant::now(),
            neighbors: Mutex::new(Neighbors::new(yields_across_namespaces)),
            borrowers: Mutex::default(),
            pools: Pools::default(),
            states: Mutex::default(),
            shared_gateways: SharedGateways::default(),
        }
    }

    pub async fn reconcile(&self, object: &DynamicObject) {
        let Some(parent) = Parent::of(&object.metadata) else { return };
        // The garbage collector removes the objects of a resource that is being deleted; repair would fight it.
        if object.metadata.deletion_timestamp.is_some() {
            self.neighbors.lock().withdraw(parent.namespace, parent.name);
            self.borrowers.lock().withdraw(parent.namespace, parent.name);
            return;
        }
        // The state is taken out for the pass, so that no lock is held across a call.
        let key = (object.namespace(), object.name_any());
        let kept = self.states.lock().remove(&key);
        let mut state = match kept {
            Some(state) if state.uid == parent.uid => state,
            _ => Box::new(ResourceState::new(parent, object)),
        };
        let pass = self.begin_pass(parent, object, self.cluster.pod_set(parent));
        let now = pass.now;

        // Read now, since a pod's reports go with it, and this pass may remove the last pod.
        let serving = pass.pod_set.engines.iter().filter(|polled| polled.takes_traffic());
        let adapter_reports =
            serving.map(|polled| self.cluster.adapter_reports(&polled.pod.uid().unwrap_or_default())).collect();

        let spec: Result<InferenceDeploymentSpec, _> = serde_path_to_error::deserialize(&object.data["spec"]);
        state.observe(&pass, spec.as_ref().ok());
        let mut writers = Writers::default();
        let problem = match &spec {
            Ok(spec) => {
                let autoscalers =
                    self.cluster.autoscalers.state_filter(|it| it.metadata.namespace == object.metadata.namespace);
                writers = writers::find(parent, spec, &autoscalers);
                self.converge(&pass, spec, &mut state, &writers).await.err()
            }
            Err(error) => Some(Problem::InvalidSpec(error.to_string())),
        };

        // It is no longer being planned, so it would not keep to what it last told its neighbors.
        if matches!(problem, Some(Problem::InvalidSpec(_) | Problem::NameTaken { .. })) {
            self.neighbors.lock().withdraw(parent.namespace, parent.name);
        }

        state.pod_events.refresh(&pass).await;
        let plan = state.children.plan(&pass);
        let gateway = state.children.gateway.deployment(&pass);
        let named_gateway = spec.as_ref().ok().and_then(|spec| spec.gateway.name.as_deref());
        let target = state.children.service_target(&pass);
        let inputs = StatusInputs {
            adapter_reports,
            generation: object.metadata.generation,
            is_spec_new: state.spec_age.is_new(pass.generation, now),
            spec: spec.as_ref().ok(),
            engines: state.children.engine_counts(&pass),
            gateway: gateway.as_deref(),
            membership: named_gateway.map(|gateway| self.shared_gateways.membership(&pass, gateway, target)),
            plan: plan.as_ref(),
            pod_set: &pass.pod_set,
            pod_events: &state.pod_events.events,
            canary_failure: state.children.engines.canary_failure.as_ref(),
            is_room_coming: state.children.engines.is_room_coming,
            goals: state.observations.goals().collect(),
            lacks_latencies: state.collector.lacks_latencies,
            conflict: writers.conflict.as_ref(),
            has_hpa: writers.has_autoscaler,
            problem: problem.as_ref(),
            time: pass.time,
        };
        if timeout(self.api_timeout, state.status_writer.publish(&pass, &inputs)).await.is_err() {
            warn!(resource = %parent, "cannot write the status: no answer within {:?}", self.api_timeout);
        }
        self.telemetry.record_pass(self.started.elapsed() - now, problem.as_ref().map(Problem::reason));
        self.states.lock().insert(key, state);
    }

    fn begin_pass<'a>(&'a self, parent: Parent<'a>, object: &DynamicObject, pod_set: PodSet) -> Pass<'a> {
        Pass {
            cluster: &self.cluster,
            pod_defaults: &self.pod_defaults,
            telemetry: &self.telemetry,
            neighbors: &self.neighbors,
            borrowers: &self.borrowers,
            parent,
            generation: object.metadata.generation,
            pod_set,
            now: self.started.elapsed(),
            time: Timestamp::now(),
        }
    }

    async fn converge(
        &self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        state: &mut ResourceState,
        writers: &Writers,
    ) -> Result<(), Problem> {
        let findings = Findings { observations: &state.observations, pod_events: &state.pod_events.events, writers };
        let converging = state.children.converge(pass, spec, &findings);
        if let Ok(outcome) = timeout(self.api_timeout, converging).await {
            return outcome;
        }
        state.children.engines.forget_plan();
        Err(self.no_answer(pass))
    }

    fn no_answer(&self, pass: &Pass<'_>) -> Problem {
        let message = format!("no answer within {:?}", self.api_timeout);
        let problem = Problem::ApiError { kind: "resource's objects".into(), message };
        warn!(resource = %pass.parent, "{problem}");
        problem
    }

    pub fn forget(&self, kind: Kind, parent_ref: &ParentRef) {
        let namespace = parent_ref.namespace.as_deref().unwrap_or_default();
        match kind {
            Kind::InferenceDeployment => {
                self.states.lock().remove(&(parent_ref.namespace.clone(), parent_ref.name.clone()));
                self.neighbors.lock().withdraw(namespace, &parent_ref.name);
                self.borrowers.lock().withdraw(namespace, &parent_ref.name);
            }
            Kind::InferenceGateway => self.shared_gateways.forget(namespace, &parent_ref.name),
            Kind::EnginePool => self.pools.forget(namespace, &parent_ref.name),
        }
    }
}

impl ResourceState {
    fn new(parent: Parent<'_>, resource: &DynamicObject) -> Self {
        Self {
            uid: parent.uid.to_owned(),
            spec_age: SpecAge::after(resource.data["status"]["observedGeneration"].as_i64()),
            status_writer: StatusWriter::for_resource(resource),
            ..Self::default()
        }
    }

    fn observe(&mut self, pass: &Pass<'_>, spec: Option<&InferenceDeploymentSpec>) {
        // Without autoscaling nothing is kept, so turning it on starts a full window.
        let Some(settings) = spec.and_then(|spec| spec.autoscaling.as_ref()).map(Settings::from) else {
            self.observations = Observations::default();
            self.collector = Collector::default();
            return;
        };
        let latencies =
            |uid: &str| if settings.has_goals() { pass.cluster.latencies(uid) } else { LatencyReading::Pending };
        let (sample, progress) = self.collector.collect(&pass.pod_set, latencies, pass.now);
        self.observations.record(&settings, sample, &progress, pass.now);
    }
}
