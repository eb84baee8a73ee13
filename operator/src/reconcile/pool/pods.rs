//! Applies a pool's own objects: the file that its engines follow, their Deployment, and its budget.

use std::{collections::HashMap, sync::Arc, time::Duration};

use inflight_crds::EnginePoolSpec;
use inflight_policy::{Decision, lending::PoolSizer};
use inflight_protocol::pool::{Assignment, EngineErrors, ListedModel, PoolConfig, StartCheck};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap, policy::v1::PodDisruptionBudget};

use super::{loans::Loans, members::Members, orders::OrderSender};
use crate::{
    cluster::{Component, PolledPod, node_name},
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
        room::{Shortage, newest_unschedulable},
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
        orders: &OrderSender,
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        let live = self.deployment.find(pass, &parent.object_name(Component::Engine), &cluster.deployments).await?;
        let before = live.as_deref().and_then(desired::pool::template_choice_on);
        let choice = TemplateChoice::next_of_pool(before.as_ref(), parent, spec, pass.pod_defaults);

        // The file comes first, so that the first pod of an edit finds its check there.
        let start_check = is_unproved_edit(pass, &choice)
            .then(|| StartCheck { template: choice.id(), models: proved_models(members, &orders.reports) });
        let models = listed_models(members);
        let mut config = PoolConfig { version: 0, operator_key_hash: orders.key_hash(), models, start_check };
        config.version = version_of(&config);
        self.config_version = config.version;
        self.config_map.ensure(pass, &cluster.config_maps, desired::pool::config_map(parent, &config)).await?;
        let behind =
            loans.0.iter().filter(|(_, loan)| loan.status.is_some_and(|it| it.config_version != config.version));
        self.reminders.send(pass, ANNOTATION, config.version, behind.map(|(name, _)| name.clone()).collect()).await;

        let current = live.as_ref().and_then(|live| live.spec.as_ref()?.replicas).unwrap_or(0);
        let decision = self.decide_replicas(spec, current, members, pass.now);
        let replicas = decision.as_ref().map_or(current, |decision| decision.replicas);
        if (1..current).contains(&replicas) {
            deletion_cost::mark(pass, &loans.spare_pods()).await;
        }
        let keep_ready = live.as_deref().and_then(|live| keep_ready(pass, live));
        let deployment = desired::pool::deployment(parent, spec, &choice, replicas, keep_ready);
        self.deployment.apply(pass, live.as_deref(), deployment).await?;
        if let Some(to) = decision.filter(|_| live.is_some()) {
            report_scaling(pass, &Scaling { from: current, to }).await;
        }
        self.budget.ensure(pass, &cluster.budgets, desired::budget(parent, Component::Engine)).await
    }

    /// `None` to stay at `current`.
    fn decide_replicas(
        &mut self,
        spec: &EnginePoolSpec,
        current: i32,
        members: &Members,
        now: Duration,
    ) -> Option<Decision> {
        if let Some(autoscaling) = &spec.autoscaling {
            let claims = Vec::from_iter(members.values().map(|member| member.claim));
            return self.sizer.decide(autoscaling, current, &claims, now);
        }
        let explanation = format!("spec.replicas is {}", spec.replicas);
        (spec.replicas != current).then_some(Decision { replicas: spec.replicas, explanation })
    }
}

/// Whether pods of an earlier template are ready, and none of this one is yet.
fn is_unproved_edit(pass: &Pass<'_>, choice: &TemplateChoice) -> bool {
    let ready = Vec::from_iter(pass.pod_set.engines.iter().filter(|polled| polled.takes_traffic()));
    !ready.is_empty() && !ready.iter().any(|polled| desired::pool::has_template(&polled.pod, choice))
}

fn listed_models(members: &Members) -> Vec<ListedModel> {
    let mut models = Vec::new();
    for (name, member) in members {
        let Some(borrower) = &member.borrower else { continue };
        models.extend(borrower.assignments().map(|assignment| listed(name, assignment)));
    }
    models
}

/// One that fails already is left out, since the edit may be meant to mend it, and must not wait for it.
fn proved_models(members: &Members, reports: &HashMap<String, EngineErrors>) -> Vec<ListedModel> {
    let mut models = Vec::new();
    for (name, member) in members {
        let is_fetched = reports.values().all(|report| !report.fetch_errors.contains_key(name));
        if let Some(borrower) = member.borrower.as_ref().filter(|borrower| borrower.is_proved && is_fetched) {
            models.push(listed(name, &borrower.current));
        }
    }
    models
}

fn listed(resource: &str, assignment: &Assignment) -> ListedModel {
    let adapters = assignment.adapters.adapters.clone();
    ListedModel { resource: resource.to_owned(), args: assignment.args.clone(), adapters }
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
    if let Some(newest) = newest_unschedulable(pass.pod_set.engines.iter().map(|polled| &*polled.pod)) {
        return Shortage::of_unschedulable(newest);
    }
    Shortage::of(live.spec.as_ref()?.template.spec.as_ref()?, &deployment_failure(live, pass.time)?.message)
}
