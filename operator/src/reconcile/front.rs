//! All that stands around the engines: the Service, the gateway with its rights, and the disruption budgets.
//!
//! The Service moves to the gateway only when that is ready, and away from it before it is removed.

use std::sync::Arc;

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};

use super::{Pass, child::Child, desired, problem::Problem};
use crate::cluster::Component;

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

    pub async fn converge(&mut self, pass: &Pass<'_>, spec: &InferenceDeploymentSpec) -> Result<(), Problem> {
        let (parent, cluster) = (pass.parent, pass.cluster);
        let through_gateway = spec.gateway.enabled && pass.fleet.gateways.iter().any(|it| it.takes_traffic());
        let target = if through_gateway { Component::Gateway } else { Component::Engine };
        self.service.keep(pass, &cluster.services, desired::service(parent, target)).await?;
        let gateway =
            if spec.gateway.enabled { self.keep_gateway(pass, spec).await } else { self.remove_gateway(pass).await };
        gateway.and(self.engine_budget.keep(pass, &cluster.budgets, desired::budget(parent, Component::Engine)).await)
    }

    async fn keep_gateway(&mut self, pass: &Pass<'_>, spec: &InferenceDeploymentSpec) -> Result<(), Problem> {
        let (parent, cluster) = (pass.parent, pass.cluster);
        self.engine_service.keep(pass, &cluster.services, desired::engine_service(parent)).await?;
        self.account.keep(pass, &cluster.accounts, desired::gateway::account(parent)).await?;
        self.role.keep(pass, &cluster.roles, desired::gateway::role(parent)).await?;
        self.binding.keep(pass, &cluster.bindings, desired::gateway::binding(parent)).await?;
        let deployment = desired::gateway::deployment(parent, spec, &pass.reconciler.images.gateway);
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
