//! Applies or removes the objects that run a gateway of either kind.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::ServiceAccount,
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};

use super::{child::Child, desired, pass::Pass, problem::Problem};
use crate::cluster::Component;

#[derive(Default)]
pub struct Gateway {
    account: Child<ServiceAccount>,
    role: Child<Role>,
    binding: Child<RoleBinding>,
    deployment: Child<Deployment>,
    budget: Child<PodDisruptionBudget>,
}

impl Gateway {
    pub fn deployment(&self, pass: &Pass<'_>) -> Option<Arc<Deployment>> {
        self.deployment.newest(pass, &pass.parent.component_name(Component::Gateway), &pass.cluster.deployments)
    }

    pub async fn ensure(&mut self, pass: &Pass<'_>, deployment: Deployment) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        self.account.ensure(pass, &cluster.accounts, desired::gateway::account(parent)).await?;
        self.role.ensure(pass, &cluster.roles, desired::gateway::role(parent)).await?;
        self.binding.ensure(pass, &cluster.bindings, desired::gateway::binding(parent)).await?;
        self.deployment.ensure(pass, &cluster.deployments, deployment).await?;
        self.budget.ensure(pass, &cluster.budgets, desired::budget(parent, Component::Gateway)).await
    }

    /// An HPA on the gateway decides its count, except at zero: an HPA never scales up from there.
    pub fn replicas(&self, pass: &Pass<'_>, in_spec: i32, has_autoscaler: bool) -> i32 {
        if has_autoscaler
            && let Some(live) = self.deployment(pass)
            && let Some(count) = live.spec.as_ref().and_then(|spec| spec.replicas)
            && count > 0
        {
            return count;
        }
        in_spec
    }

    pub async fn remove(&mut self, pass: &Pass<'_>) -> Result<(), Problem> {
        let cluster = pass.cluster;
        let name = &pass.parent.component_name(Component::Gateway);
        self.deployment.remove(pass, name, &cluster.deployments).await?;
        self.budget.remove(pass, name, &cluster.budgets).await?;
        // A draining gateway still has to find engines for the requests that it holds.
        if pass.pod_set.own_gateways().next().is_none() {
            self.binding.remove(pass, name, &cluster.bindings).await?;
            self.role.remove(pass, name, &cluster.roles).await?;
            self.account.remove(pass, name, &cluster.accounts).await?;
        }
        Ok(())
    }
}
