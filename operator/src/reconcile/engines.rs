//! Carries out the plan on the engines' Deployment, and its canary.

use std::sync::Arc;

use inflight_crds::InferenceDeploymentSpec;
use inflight_policy::Observations;
use k8s_openapi::api::apps::v1::Deployment;

use super::{
    canary::{self, Canaries},
    child::Child,
    deletion_cost, desired,
    diagnosis::{PodEvents, PodFailure},
    events,
    pass::Pass,
    plan::{Outcome, Plan, PlanInputs, Planner, Scaling},
    problem::Problem,
    writers::Writers,
};
use crate::cluster::Kind;

#[derive(Default)]
pub struct Engines {
    planner: Planner,
    plan: Option<Plan>,
    deployment: Child<Deployment>,
    canaries: Canaries,
    /// This and the next are of the last [`Outcome`], for the status.
    pub is_room_coming: bool,
    pub canary_failure: Option<PodFailure>,
}

/// What a pass knows of a resource before it plans.
pub struct Findings<'a> {
    pub observations: &'a Observations,
    pub pod_events: &'a PodEvents,
    pub writers: &'a Writers,
}

impl<'a> Findings<'a> {
    /// Without a Deployment or a canary.
    pub fn plan_inputs(&self, pass: &'a Pass<'_>, spec: &'a InferenceDeploymentSpec) -> PlanInputs<'a> {
        PlanInputs {
            parent: pass.parent,
            generation: pass.generation,
            spec,
            pod_defaults: pass.pod_defaults,
            observations: self.observations,
            deployment: None,
            pod_set: &pass.pod_set,
            pod_events: self.pod_events,
            writers: self.writers,
            canary_refusal: None,
            now: pass.now,
            time: pass.time,
        }
    }
}

impl Engines {
    pub fn deployment(&self, pass: &Pass<'_>) -> Option<Arc<Deployment>> {
        self.deployment.newest(pass, pass.parent.name, &pass.cluster.deployments)
    }

    /// The plan that is in force.
    pub fn plan(&self, pass: &Pass<'_>) -> Option<Plan> {
        self.plan.clone().or_else(|| Plan::recorded_on(&*self.deployment(pass)?))
    }

    /// After a write whose outcome is unknown. The Deployment's annotation then says which plan holds.
    pub fn forget_plan(&mut self) {
        self.plan = None;
    }

    pub async fn converge(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        findings: &Findings<'_>,
    ) -> Result<(), Problem> {
        let parent = pass.parent;
        let live = self.deployment.find(pass, parent.name, &pass.cluster.deployments).await?;
        let before = self.plan.clone().or_else(|| Plan::recorded_on(live.as_deref()?));
        let outcome = self.next_plan(pass, spec, findings, before.as_ref(), live.as_deref());
        let Outcome { plan, scaling, .. } = &outcome;
        // Scaling to zero leaves no pod to choose.
        if before.as_ref().is_some_and(|before| (1..before.deployed_replicas()).contains(&plan.deployed_replicas())) {
            deletion_cost::mark(pass, &outcome.yielded_pods).await;
        }

        let applied = match plan.pod_spec {
            Some(_) => self.deployment.apply(pass, live.as_deref(), desired::engines(parent, spec, plan)).await,
            // The last good template cannot be built again, so it stays as it is.
            None if before.as_ref() == Some(plan) => Ok(()),
            None => self.deployment.patch(pass, parent.name, desired::resize(plan)).await,
        };
        if applied.is_err() {
            // A template that the API server refuses must not stop the pods that do run from scaling.
            if let (Some(before), Some(scaling), Some(_)) = (before, scaling, live) {
                let Plan { replicas, spec_replicas, suspended, .. } = *plan;
                let resized = Plan { replicas, spec_replicas, suspended, ..before };
                self.deployment.patch(pass, parent.name, desired::resize(&resized)).await?;
                self.plan = Some(resized);
                report_scaling(pass, scaling).await;
            }
            return applied;
        }
        self.plan = Some(plan.clone());
        if let Some(scaling) = scaling {
            report_scaling(pass, scaling).await;
        }
        for notice in &outcome.notices {
            events::notice(pass, notice).await;
        }
        self.canaries.carry_out(pass, spec, plan, &outcome.canary, live.as_deref()).await
    }

    /// For a resource whose engines a pool has begun to lend.
    pub async fn remove(&mut self, pass: &Pass<'_>) -> Result<(), Problem> {
        self.deployment.remove(pass, pass.parent.name, &pass.cluster.deployments).await?;
        *self = Self::default();
        canary::delete_all(pass).await
    }

    fn next_plan(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        findings: &Findings<'_>,
        before: Option<&Plan>,
        deployment: Option<&Deployment>,
    ) -> Outcome {
        let canary_refusal = self.canaries.refusal.as_ref();
        let inputs = PlanInputs { deployment, canary_refusal, ..findings.plan_inputs(pass, spec) };
        let outcome = self.planner.next(before, &inputs, &mut pass.neighbors.lock());
        for (namespace, name) in &outcome.asked_neighbors {
            pass.cluster.announce(Kind::InferenceDeployment, namespace, name);
        }
        self.is_room_coming = outcome.is_room_coming;
        self.canary_failure.clone_from(&outcome.canary_failure);
        outcome
    }
}

pub async fn report_scaling(pass: &Pass<'_>, scaling: &Scaling) {
    pass.telemetry.record_scaling(scaling.to.replicas > scaling.from);
    events::scaled(pass, scaling).await;
}
