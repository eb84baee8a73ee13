//! All that stands around the engines: the Service, the gateway with its rights, and the disruption budgets.
//!
//! The Service moves to the gateway only when that is ready, and away from it only when an engine is.

use std::sync::Arc;

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};

use super::{Pass, child::Child, desired, problem::Problem, writers::Rival};
use crate::cluster::{Component, Member};

#[derive(Default)]
pub struct Front {
    service: Child<Service>,
    engine_budget: Child<PodDisruptionBudget>,
    engine_service: Child<Service>,
    account: Child<ServiceAccount>,
    role: Child<Role>,
    binding: Child<RoleBinding>,
    gateway: Child<Deployment>,
    gateway_budget: Child<PodDisruptionBudget>,
}

impl Front {
    pub fn gateway(&self, pass: &Pass<'_>) -> Option<Arc<Deployment>> {
        self.gateway.newest(pass, &pass.parent.suffixed(Component::Gateway), &pass.cluster.deployments)
    }

    pub async fn converge(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        rival: Option<&Rival>,
    ) -> Result<(), Problem> {
        let (parent, cluster) = (pass.parent, pass.cluster);
        let serves = |members: &[Member]| members.iter().any(Member::takes_traffic);
        let wants_engines = !spec.suspend && (spec.autoscaling.is_some() || spec.replicas > 0);
        let awaits_engine = wants_engines && !serves(&pass.fleet.engines);
        let through_gateway = (spec.gateway.enabled || awaits_engine) && serves(&pass.fleet.gateways);
        let target = if through_gateway { Component::Gateway } else { Component::Engine };
        self.service.keep(pass, &cluster.services, desired::service(parent, target)).await?;
        let gateway = match (spec.gateway.enabled, through_gateway) {
            (true, _) => self.keep_gateway(pass, spec, rival).await,
            (false, true) => Ok(()),
            (false, false) => self.remove_gateway(pass).await,
        };
        gateway.and(self.engine_budget.keep(pass, &cluster.budgets, desired::budget(parent, Component::Engine)).await)
    }

    async fn keep_gateway(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        rival: Option<&Rival>,
    ) -> Result<(), Problem> {
        let (parent, cluster) = (pass.parent, pass.cluster);
        self.engine_service.keep(pass, &cluster.services, desired::engine_service(parent)).await?;
        self.account.keep(pass, &cluster.accounts, desired::gateway::account(parent)).await?;
        self.role.keep(pass, &cluster.roles, desired::gateway::role(parent)).await?;
        self.binding.keep(pass, &cluster.bindings, desired::gateway::binding(parent)).await?;
        let taken_over = self.gateway(pass).filter(|_| matches!(rival, Some(Rival::OnGateway(_))));
        // An HPA leaves a count of zero alone.
        let imposed = taken_over.and_then(|live| live.spec.as_ref()?.replicas).filter(|&count| count > 0);
        let replicas = if spec.suspend { 0 } else { imposed.unwrap_or(spec.gateway.replicas) };
        let deployment = desired::gateway::deployment(parent, spec, &pass.reconciler.images.gateway, replicas);
        self.gateway.keep(pass, &cluster.deployments, deployment).await?;
        self.gateway_budget.keep(pass, &cluster.budgets, desired::budget(parent, Component::Gateway)).await
    }

    async fn remove_gateway(&mut self, pass: &Pass<'_>) -> Result<(), Problem> {
        let (cluster, name) = (pass.cluster, &pass.parent.suffixed(Component::Gateway));
        self.gateway.remove(pass, name, &cluster.deployments).await?;
        self.gateway_budget.remove(pass, name, &cluster.budgets).await?;
        // A draining gateway still has to find engines for the requests that it holds.
        if pass.fleet.gateways.is_empty() {
            self.engine_service.remove(pass, &pass.parent.suffixed(Component::Engine), &cluster.services).await?;
            self.binding.remove(pass, name, &cluster.bindings).await?;
            self.role.remove(pass, name, &cluster.roles).await?;
            self.account.remove(pass, name, &cluster.accounts).await?;
        }
        Ok(())
    }
}
