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
    lent_engines::LentEngines,
    pass::Pass,
    plan::{Plan, spec_for_gateway},
    problem::Problem,
    service_target::ServiceTarget,
    status::EngineCounts,
    writers::Conflict,
};
use crate::cluster::Component;

#[derive(Default)]
pub struct Children {
    pub engines: Engines,
    lent_engines: LentEngines,
    /// Where clients connect.
    service: Child<Service>,
    /// As it was last written.
    service_target: Option<ServiceTarget>,
    /// Where gateways find the engines.
    engine_service: Child<Service>,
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
        let engines = self.converge_engines(pass, spec, findings).await;
        if matches!(engines, Err(Problem::NameTaken { .. })) {
            return engines;
        }

        let engine_service = self.converge_engine_service(pass, spec).await;
        let target = match self.converge_service(pass, spec, engine_service.is_ok()).await {
            Ok(target) => target,
            Err(problem) => return engines.and(Err(problem)),
        };
        let gateway = match engine_service {
            Ok(()) => self.converge_own_gateway(pass, spec, &target, findings).await,
            Err(problem) => Err(problem),
        };
        // A pod that two budgets select cannot be evicted, and a lent one has its pool's.
        let budget = match spec.pool {
            Some(_) => self.engine_budget.remove(pass, parent.name, &cluster.budgets).await,
            None => self.engine_budget.ensure(pass, &cluster.budgets, desired::budget(parent, Component::Engine)).await,
        };
        let own_pods = pass.pod_set.engines.iter().chain(pass.pod_set.own_gateways());
        self.key_sync.spread_changes(pass, own_pods.collect()).await;
        engines.and(gateway).and(budget).and(adapters)
    }

    /// The plan that is in force.
    pub fn plan(&self, pass: &Pass<'_>) -> Option<Plan> {
        self.lent_engines.plan().cloned().or_else(|| self.engines.plan(pass))
    }

    pub fn engine_counts(&self, pass: &Pass<'_>) -> Option<EngineCounts> {
        let of_deployment = || Some(EngineCounts::of(&*self.engines.deployment(pass)?, pass.time));
        self.lent_engines.counts.clone().or_else(of_deployment)
    }

    /// A resource that joins a pool keeps its pods until a lent engine serves.
    async fn converge_engines(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        findings: &Findings<'_>,
    ) -> Result<(), Problem> {
        let Some(pool) = &spec.pool else {
            let removed = self.lent_engines.remove(pass).await;
            return self.engines.converge(pass, spec, findings).await.and(removed);
        };
        // Service `NAME` would select a lent engine, so it moves to a gateway first.
        if self.service_target(pass) == Some(ServiceTarget::Engines) {
            return Ok(());
        }
        // It no longer offers or reserves room.
        pass.neighbors.lock().withdraw(pass.parent.namespace, pass.parent.name);
        self.lent_engines.converge(pass, spec, pool, findings, self.engines.plan(pass).as_ref()).await?;
        if self.lent_engines.has_taken_over() { self.engines.remove(pass).await } else { Ok(()) }
    }

    pub fn service_target(&self, pass: &Pass<'_>) -> Option<ServiceTarget> {
        if self.service_target.is_some() {
            return self.service_target.clone();
        }
        ServiceTarget::of(pass.parent, &*self.service.newest(pass, pass.parent.name, &pass.cluster.services)?)
    }

    /// It does not move to a shared gateway until `NAME-engine` exists, since gateways find engines through that.
    async fn converge_service(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        has_engine_service: bool,
    ) -> Result<ServiceTarget, Problem> {
        let Pass { cluster, parent, .. } = *pass;
        let shared_pods = match &spec.gateway.name {
            Some(gateway) if has_engine_service => cluster.shared_pods(parent.namespace, gateway),
            _ => Vec::new(),
        };
        let target = ServiceTarget::next(self.service_target(pass), parent, spec, &pass.pod_set, &shared_pods);
        self.service.ensure(pass, &cluster.services, desired::service(parent, &spec.service, &target)).await?;
        self.service_target = Some(target.clone());
        Ok(target)
    }

    async fn converge_engine_service(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        // A draining gateway still has to find engines for the requests that it holds.
        if spec.gateway.enabled || !pass.pod_set.gateways.is_empty() {
            self.engine_service.ensure(pass, &cluster.services, desired::engine_service(parent)).await
        } else {
            self.engine_service.remove(pass, &parent.component_name(Component::Engine), &cluster.services).await
        }
    }

    async fn converge_own_gateway(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        target: &ServiceTarget,
        findings: &Findings<'_>,
    ) -> Result<(), Problem> {
        let live = self.gateway.deployment(pass);
        if !spec.gateway.enabled || spec.gateway.name.is_some() {
            // Until the Service has moved it stays as it is, with the keys that it has.
            let is_in_use = *target == ServiceTarget::OwnGateway && live.is_some() && !spec.suspend;
            return if is_in_use { Ok(()) } else { self.gateway.remove(pass).await };
        }
        let running = spec_for_gateway(spec, self.plan(pass).as_ref());
        let has_autoscaler = matches!(findings.writers.conflict, Some(Conflict::OnGateway(_)));
        let replicas =
            if spec.suspend { 0 } else { self.gateway.replicas(pass, spec.gateway.replicas, has_autoscaler) };
        let image = &pass.pod_defaults.gateway_image;
        let deployment = desired::own_gateway::deployment(pass.parent, &running, image, replicas, live.as_deref());
        self.gateway.ensure(pass, deployment).await
    }
}
