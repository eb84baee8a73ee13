//! All that a resource owns, and the order in which a pass applies it.

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::{core::v1::Service, policy::v1::PodDisruptionBudget};

use super::{
    adapter_sync::AdapterSync,
    child::Child,
    desired,
    engines::{Engines, Findings},
    gateway::Gateway,
    key_sync::KeySync,
    pass::Pass,
    problem::Problem,
};
use crate::cluster::{Component, PodSet, PolledPod};

#[derive(Default)]
pub struct Children {
    pub engines: Engines,
    /// Where clients connect.
    service: Child<Service>,
    pub gateway: Gateway,
    engine_budget: Child<PodDisruptionBudget>,
    key_sync: KeySync,
    adapter_sync: AdapterSync,
}

impl Children {
    /// Goes on after a problem wherever that is safe, and returns the first.
    pub async fn converge(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        findings: &Findings<'_>,
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        // First, so that a new pod finds its adapters listed.
        let adapters = self.adapter_sync.converge(pass, spec).await;
        let engines = self.engines.converge(pass, spec, findings).await;
        if matches!(engines, Err(Problem::NameTaken { .. })) {
            return engines;
        }

        let backend = service_backend(spec, &pass.pod_set);
        let service =
            self.service.ensure(pass, &cluster.services, desired::service(parent, &spec.service, backend)).await;
        if service.is_err() {
            return engines.and(service);
        }

        let gateway = if spec.gateway.enabled {
            // It must agree with the engines on the model's name and the keys, also while a change to those is on trial.
            let running = self.engines.plan(pass).map_or_else(|| spec.clone(), |plan| plan.running_spec(spec));
            self.gateway.ensure(pass, &running, findings.writers.conflict.as_ref()).await
        } else if backend == Component::Gateway {
            // It is disabled, and stays until an engine can take over.
            Ok(())
        } else {
            self.gateway.remove(pass).await
        };
        let budget =
            self.engine_budget.ensure(pass, &cluster.budgets, desired::budget(parent, Component::Engine)).await;
        self.key_sync.spread_changes(pass).await;
        engines.and(gateway).and(budget).and(adapters)
    }
}

/// The Service moves to the gateway only when that is ready, and away from it only when an engine is.
fn service_backend(spec: &InferenceDeploymentSpec, pod_set: &PodSet) -> Component {
    let any_serves = |pods: &[PolledPod]| pods.iter().any(PolledPod::takes_traffic);
    let wants_engines = !spec.suspend && (spec.autoscaling.is_some() || spec.replicas > 0);
    let awaits_engine = wants_engines && !any_serves(&pod_set.engines);
    if (spec.gateway.enabled || awaits_engine) && any_serves(&pod_set.gateways) {
        Component::Gateway
    } else {
        Component::Engine
    }
}
