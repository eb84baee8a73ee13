//! Applies a pool's own objects: the file that its engines follow, their Deployment, and its budget.

use std::sync::Arc;

use inflight_crds::EnginePoolSpec;
use inflight_policy::{Decision, lending::PoolSizer};
use inflight_protocol::pool::{ListedModel, PoolConfig};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap, policy::v1::PodDisruptionBudget};

use super::{loans::Loans, members::Members};
use crate::{
    cluster::{Component, PolledPod, node_name, unschedulable},
    reconcile::{
        child::Child,
        deletion_cost,
        desired::{self, version_of},
        diagnosis::deployment_failure,
        engines::report_scaling,
        pass::Pass,
        plan::{Rollout, Scaling, TemplateChoice},
        problem::Problem,
        reminders::Reminders,
        room::Shortage,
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
        let keep_ready = live.as_deref().and_then(|live| keep_ready(pass, live));
        let deployment = desired::pool::deployment(parent, spec, &choice, replicas, keep_ready);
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
        for assignment in borrower.assignments() {
            let adapters = assignment.adapters.adapters.clone();
            models.push(ListedModel { resource: name.clone(), args: assignment.args.clone(), adapters });
        }
    }
    models
}

/// As [`Plan::keep_ready`](crate::reconcile::plan::Plan::keep_ready): an old pod leaves only once a new one is ready,
/// unless the new one needs its room. Then they are replaced one at a time.
fn keep_ready(pass: &Pass<'_>, live: &Deployment) -> Option<i32> {
    let recorded = desired::pool::keep_ready_on(live);
    match Rollout::of(Some(live)) {
        Rollout::Done => return None,
        Rollout::UnderWay if recorded.is_none() => {}
        _ => return recorded,
    }
    let shortage = shortage(pass, live)?;
    let pods = pass.pod_set.engines.iter().filter(|polled| node_name(&polled.pod).is_some());
    let scheduled = Vec::from_iter(pods.filter_map(|polled| polled.pod.spec.as_ref()));
    // A pod that is leaving frees room by itself.
    let is_blocked = !pass.pod_set.engines.iter().any(PolledPod::is_terminating);
    (is_blocked && scheduled.iter().any(|old| shortage.is_relieved_by(old))).then_some(scheduled.len() as i32 - 1)
}

fn shortage(pass: &Pass<'_>, live: &Deployment) -> Option<Shortage> {
    let waiting = pass.pod_set.engines.iter().map(|polled| &polled.pod).filter(|pod| unschedulable(pod).is_some());
    match waiting.max_by_key(|pod| &pod.metadata.creation_timestamp) {
        Some(newest) => Shortage::of(newest.spec.as_ref()?, unschedulable(newest)?),
        None => {
            Shortage::of(live.spec.as_ref()?.template.spec.as_ref()?, &deployment_failure(live, pass.time)?.message)
        }
    }
}
