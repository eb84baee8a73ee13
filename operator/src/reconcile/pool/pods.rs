//! Applies a pool's own objects: the file that its engines follow, their Deployment, and its budget.

use std::sync::Arc;

use inflight_crds::EnginePoolSpec;
use inflight_policy::{Decision, lending::PoolSizer};
use inflight_protocol::pool::{ListedModel, PoolConfig};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap, policy::v1::PodDisruptionBudget};

use super::{loans::Loans, members::Members};
use crate::{
    cluster::{Component, node_name, unschedulable},
    reconcile::{
        child::Child,
        deletion_cost,
        desired::{self, version_of},
        diagnosis::deployment_failure,
        engines::report_scaling,
        pass::Pass,
        plan::{Scaling, TemplateChoice},
        problem::Problem,
        reminders::Reminders,
    },
};

const ANNOTATION: &str = "inflight.dev/config-changed-at";

#[derive(Default)]
pub struct PoolPods {
    config_map: Child<ConfigMap>,
    deployment: Child<Deployment>,
    budget: Child<PodDisruptionBudget>,
    reminders: Reminders,
    sizer: PoolSizer,
    pub config_version: u32,
}

impl PoolPods {
    pub fn deployment(&self, pass: &Pass<'_>) -> Option<Arc<Deployment>> {
        self.deployment.newest(pass, &pass.parent.object_name(Component::Engine), &pass.cluster.deployments)
    }

    pub async fn converge(
        &mut self,
        pass: &Pass<'_>,
        spec: &EnginePoolSpec,
        members: &Members,
        loans: &Loans,
        operator_key_hash: String,
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        let mut config = PoolConfig { version: 0, operator_key_hash, models: listed_models(members) };
        config.version = version_of(&config);
        self.config_version = config.version;
        self.config_map.ensure(pass, &cluster.config_maps, desired::pool::config_map(parent, &config)).await?;
        let behind =
            loans.0.iter().filter(|(_, loan)| loan.status.is_some_and(|it| it.config_version != config.version));
        self.reminders.send(pass, ANNOTATION, config.version, behind.map(|(name, _)| name.clone()).collect()).await;

        self.converge_deployment(pass, spec, members, loans).await?;
        self.budget.ensure(pass, &cluster.budgets, desired::budget(parent, Component::Engine)).await
    }

    async fn converge_deployment(
        &mut self,
        pass: &Pass<'_>,
        spec: &EnginePoolSpec,
        members: &Members,
        loans: &Loans,
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        let live = self.deployment.find(pass, &parent.object_name(Component::Engine), &cluster.deployments).await?;
        let current = live.as_ref().and_then(|live| live.spec.as_ref()?.replicas).unwrap_or(0);
        let decision = match &spec.autoscaling {
            Some(autoscaling) => {
                let claims = Vec::from_iter(members.values().map(|member| member.claim));
                self.sizer.decide(autoscaling, current, &claims, pass.now)
            }
            None => (spec.replicas != current).then(|| Decision {
                replicas: spec.replicas,
                explanation: format!("spec.replicas is {}", spec.replicas),
            }),
        };
        let replicas = decision.as_ref().map_or(current, |decision| decision.replicas);
        if (1..current).contains(&replicas) {
            deletion_cost::mark(pass, &loans.spare_pods()).await;
        }

        let before = live.as_deref().and_then(desired::pool::template_choice_on);
        let choice = TemplateChoice::next_of_pool(before.as_ref(), parent, spec, pass.pod_defaults);
        let unavailable = unavailable_in_update(pass, live.as_deref(), replicas);
        let deployment = desired::pool::deployment(parent, spec, &choice, replicas, unavailable);
        self.deployment.apply(pass, live.as_deref(), deployment).await?;
        if let Some(to) = decision.filter(|_| live.is_some()) {
            report_scaling(pass, &Scaling { from: current, to }).await;
        }
        Ok(())
    }
}

fn listed_models(members: &Members) -> Vec<ListedModel> {
    let mut models = Vec::new();
    for (name, member) in members {
        let Some(borrower) = &member.borrower else { continue };
        for assignment in borrower.trial.iter().chain([&borrower.current]) {
            let adapters = assignment.adapters.adapters.clone();
            models.push(ListedModel { resource: name.clone(), args: assignment.args.clone(), adapters });
        }
    }
    models
}

/// An old pod leaves only once a new one is ready, unless the new one has no room. Then they are replaced one at a time.
fn unavailable_in_update(pass: &Pass<'_>, live: Option<&Deployment>, replicas: i32) -> i32 {
    let pods = || pass.pod_set.engines.iter().map(|polled| &*polled.pod);
    let is_refused =
        live.is_some_and(|live| deployment_failure(live, pass.time).is_some_and(|it| it.message.contains("quota")));
    if !is_refused && pods().all(|pod| unschedulable(pod).is_none()) {
        return 0;
    }
    // A pod that is leaving still counts, so that no second one follows it before its room has been used.
    let num_scheduled = pods().filter(|pod| node_name(pod).is_some()).count() as i32;
    (replicas - num_scheduled).max(0) + 1
}
