//! Carries out the plan of a resource with `pool`: tells the pool what it claims, and keeps the plan in a ConfigMap.

use std::time::Duration;

use inflight_crds::{InferenceDeploymentSpec, PoolRef};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, runtime::reflector::ObjectRef};

use super::{
    borrowers::{Borrower, Grant},
    child::Child,
    desired,
    diagnosis::{PLACEMENT_GRACE, PodFailure},
    engines::{Findings, report_scaling},
    events,
    pass::Pass,
    plan::{LentEngineCounts, Plan, PooledPlanner, Rollout, Timer},
    pod_metadata,
    problem::Problem,
    status::EngineCounts,
};
use crate::cluster::{Cluster, Kind, Parent, pool_of};

#[derive(Default)]
pub struct LentEngines {
    planner: PooledPlanner,
    plan: Option<Plan>,
    record: Child<ConfigMap>,
    /// For how long the pool has had no engine for one that is needed.
    shortage_timer: Timer,
    /// For the status.
    pub counts: Option<EngineCounts>,
}

pub fn recorded_plan(cluster: &Cluster, parent: Parent<'_>) -> Option<Plan> {
    let name = desired::pooled::plan_name(parent);
    let record = cluster.config_maps.get(&ObjectRef::new(&name).within(parent.namespace))?;
    Plan::in_annotations(record.annotations()).filter(|_| parent.owns(&record.metadata))
}

impl LentEngines {
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    /// `of_pods` is the plan of the resource's own Deployment, if it still has one.
    pub async fn converge(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        pool: &PoolRef,
        findings: &Findings<'_>,
        of_pods: Option<&Plan>,
    ) -> Result<(), Problem> {
        let Pass { cluster, parent, .. } = *pass;
        let inputs = findings.plan_inputs(pass, spec);
        let before = self.plan.clone().or_else(|| recorded_plan(cluster, parent));
        let before = before.unwrap_or_else(|| PooledPlanner::first_plan(&inputs, of_pods));

        // The pool hears before the API server does, since a request may be waiting.
        let grant = pass.borrowers.lock().take_grant(parent);
        let outcome = self.planner.next(before, &inputs, pool, &grant);
        let plan = &outcome.plan;
        let adapters = desired::adapters::list(spec);
        let is_first_trial = plan.update.as_ref().is_none_or(|update| update.failure.is_none());
        let timeout_seconds = spec.update.timeout_seconds.unwrap_or(desired::START_SECONDS);
        let borrower = Borrower {
            pool: pool.name.clone(),
            claim: outcome.claim,
            replicas: plan.replicas as usize,
            current: desired::pooled::assignment(parent, &plan.running_spec(spec), &adapters),
            is_proved: plan.proved && plan.start_failure.is_none(),
            trial: outcome.has_trial.then(|| desired::pooled::assignment(parent, spec, &adapters)),
            may_leave_gap: spec.update.allow_gap && is_first_trial,
            load_timeout: Duration::from_secs(timeout_seconds.unsigned_abs().into()),
        };
        if pass.borrowers.lock().publish(parent, borrower) {
            cluster.announce(Kind::EnginePool, parent.namespace, &pool.name);
        }

        let shortage = self.shortage(pass, pool, &grant, outcome.claim.needed);
        self.counts = Some(engine_counts(LentEngineCounts::of(&pass.pod_set, &pool.name, plan), plan, shortage));
        self.plan = Some(plan.clone());
        if let Some(scaling) = &outcome.scaling {
            report_scaling(pass, scaling).await;
        }
        for notice in &outcome.notices {
            events::notice(pass, notice).await;
        }
        disown_strays(pass).await?;
        self.record.ensure(pass, &cluster.config_maps, desired::pooled::plan_config_map(parent, plan)).await?;
        match cluster.pools.get(&Kind::EnginePool.parent_ref(parent.namespace, &pool.name)) {
            Some(_) => Ok(()),
            None => Err(Problem::PoolNotFound(pool.name.clone())),
        }
    }

    /// Whether pods of the resource's own would be of no further use.
    pub fn has_taken_over(&self) -> bool {
        let is_serving = self.counts.as_ref().is_some_and(|counts| counts.ready_replicas > 0);
        is_serving || self.plan.as_ref().is_some_and(|plan| plan.replicas == 0 && plan.start_failure.is_none())
    }

    /// For a resource without `pool`. The pool takes its engines back once the resource has others.
    pub async fn remove(&mut self, pass: &Pass<'_>) -> Result<(), Problem> {
        if self.plan.is_some() {
            pass.borrowers.lock().withdraw(pass.parent.namespace, pass.parent.name);
            *self = Self { record: std::mem::take(&mut self.record), ..Self::default() };
        }
        self.record.remove(pass, &desired::pooled::plan_name(pass.parent), &pass.cluster.config_maps).await
    }

    /// What `Unschedulable` is to a pod.
    fn shortage(&mut self, pass: &Pass<'_>, pool: &PoolRef, grant: &Grant, needed: u32) -> Option<PodFailure> {
        let is_short = grant.is_short && grant.num_held < Some(needed as i32);
        let short_for = self.shortage_timer.run_while(is_short, pass.now)?;
        let is_lasting = short_for >= PLACEMENT_GRACE.unsigned_abs() && !grant.is_pool_growing;
        let name = &pool.name;
        let message = format!(
            "pool {name} has no engine that it may take: `kubectl describe epool {name}` shows how many are ready, and who holds them"
        );
        Some(PodFailure { reason: "PoolFull", message, is_lasting })
    }
}

/// An engine whose pool's label has been removed follows no more orders, and would serve its last model for ever.
async fn disown_strays(pass: &Pass<'_>) -> Result<(), Problem> {
    for polled in &pass.pod_set.engines {
        if pool_of(&polled.pod).is_none() && polled.load().is_some_and(|load| load.pool.is_some()) {
            pod_metadata::set_holder(pass, polled.pod.name_any(), None).await?;
        }
    }
    Ok(())
}

fn engine_counts(lent: LentEngineCounts, plan: &Plan, failure: Option<PodFailure>) -> EngineCounts {
    EngineCounts {
        replicas: lent.num_lent,
        ready_replicas: lent.num_serving,
        rollout: if lent.num_outdated > 0 { Rollout::UnderWay } else { Rollout::Done },
        is_complete: lent.num_lent == plan.replicas && lent.num_current == plan.replicas,
        failure,
    }
}
