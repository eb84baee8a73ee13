//! One pass over one EnginePool:
//!
//! ```text
//! borrowers -> members (their claims) -> loans (failures, the policy's `lend`, templates) -> orders (labels, engines)
//!                                     -> pods (its Deployment and its file) -> status
//! ```
//!
//! `loans`, `templates` and `status` are pure. A pod is lent by a label, which puts it among its holder's engines for
//! the gateway, the HPA and the holder's own pass. A new leader reads the loans back from those labels and from `/load`.

mod loans;
mod members;
mod orders;
mod pods;
mod status;
mod templates;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use inflight_crds::{EnginePoolSpec, EnginePoolStatus};
use kube::api::DynamicObject;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::timeout;

use self::{loans::Loans, members::Members, orders::OrderSender, pods::PoolPods, status::PoolStatusInputs};
use super::{
    Reconciler,
    pass::Pass,
    pod_events::PodEventReader,
    problem::Problem,
    report,
    status::{EngineCounts, SpecAge, is_true},
};
use crate::cluster::{Kind, Parent, PolledPod};

/// Engines change hands far more often than anyone reads who has them.
const MIN_STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// What is kept of the pools from one pass to the next, by namespace and name.
#[derive(Default)]
pub struct Pools(Mutex<HashMap<(String, String), Box<PoolState>>>);

#[derive(Default)]
struct PoolState {
    uid: String,
    loans: Loans,
    orders: OrderSender,
    pods: PoolPods,
    pod_events: PodEventReader,
    spec_age: SpecAge,
    /// As the API server has it.
    status: EnginePoolStatus,
    status_due: Duration,
}

impl Pools {
    pub fn forget(&self, namespace: &str, name: &str) {
        self.0.lock().remove(&(namespace.to_owned(), name.to_owned()));
    }
}

impl Reconciler {
    pub async fn reconcile_pool(&self, object: &DynamicObject) {
        let Some(parent) = Parent::of_kind(Kind::EnginePool, &object.metadata) else { return };
        let pass = self.begin_pass(parent, object, self.cluster.pool_pod_set(parent));
        if object.metadata.deletion_timestamp.is_some() || members::are_still_unknown(&pass) {
            return;
        }
        let key = (parent.namespace.to_owned(), parent.name.to_owned());
        let kept = self.pools.0.lock().remove(&key);
        let mut state = kept.filter(|it| it.uid == parent.uid).unwrap_or_else(|| PoolState::new(parent, object));

        // Lending needs no spec, so it goes on while that cannot be read.
        let spec: Result<EnginePoolSpec, _> = serde_path_to_error::deserialize(&object.data["spec"]);
        state.orders.read_reports(&pass).await;
        let members = state.lend(&pass);
        let converging = async {
            let lent = state.orders.carry_out(&pass, &state.loans, &members).await;
            let spec = spec.as_ref().map_err(|error| Problem::InvalidSpec(error.to_string()))?;
            state.pods.converge(&pass, spec, &members, &state.loans, &state.orders).await.and(lent)
        };
        let problem = timeout(self.api_timeout, converging).await.unwrap_or_else(|_| Err(self.no_answer(&pass))).err();

        state.pod_events.refresh(&pass).await;
        let deployment = state.pods.deployment(&pass);
        let inputs = PoolStatusInputs {
            generation: pass.generation,
            is_spec_new: state.spec_age.is_new(pass.generation, pass.now),
            spec: spec.as_ref().ok(),
            desired_replicas: deployment.as_ref().and_then(|it| it.spec.as_ref()?.replicas).unwrap_or(0),
            counts: deployment.map(|deployment| EngineCounts::of(&deployment, pass.time)),
            pod_set: &pass.pod_set,
            pod_events: &state.pod_events.events,
            members: &members,
            loans: &state.loans,
            config_version: state.pods.config_version,
            reports: &state.orders.reports,
            problem: problem.as_ref(),
            time: pass.time,
        };
        let status = inputs.build(&state.status);
        let _ = timeout(self.api_timeout, state.publish(&pass, status, spec.is_ok())).await;
        self.telemetry.record_pass(self.started.elapsed() - pass.now, problem.as_ref().map(Problem::reason));
        self.pools.0.lock().insert(key, state);
    }
}

impl PoolState {
    fn new(parent: Parent<'_>, object: &DynamicObject) -> Box<Self> {
        let status = EnginePoolStatus::deserialize(&object.data["status"]).unwrap_or_default();
        let spec_age = SpecAge::after(status.observed_generation);
        Box::new(Self { uid: parent.uid.to_owned(), spec_age, status, ..Self::default() })
    }

    /// It does not wait, so no resource's pass comes between reading the claims and answering them.
    fn lend(&mut self, pass: &Pass<'_>) -> Members {
        let namespace = pass.parent.namespace;
        let announce = |name: &str| pass.cluster.announce(Kind::InferenceDeployment, namespace, name);
        let mut borrowers = pass.borrowers.lock();

        self.loans.observe(&pass.pod_set, pass.now);
        let claimed = borrowers.of_pool(pass.parent);
        for (name, failure) in self.loans.take_failures(&pass.pod_set, &claimed, &self.orders.reports, pass.now) {
            if let Some(grant) = borrowers.grant_mut(namespace, &name) {
                grant.failure = Some(failure);
                announce(&name);
            }
        }
        let members = members::find(pass, borrowers.of_pool(pass.parent), &self.loans);
        self.loans.lend(&members, pass.now);

        let is_stalled = is_true(&self.status.conditions, "Stalled");
        let is_pool_growing = self.status.ready_replicas < self.status.desired_replicas && !is_stalled;
        for (name, member) in &members {
            let Some(grant) = borrowers.grant_mut(namespace, name).filter(|_| member.borrower.is_some()) else {
                continue;
            };
            let num_held = self.loans.num_held_by(name);
            let is_short = member.claim.may_load && num_held < member.claim.wanted;
            if grant.is_short != is_short {
                announce(name);
            }
            grant.num_held = Some(num_held as i32);
            grant.is_short = is_short;
            grant.is_pool_growing = is_pool_growing;
        }
        members
    }

    async fn publish(&mut self, pass: &Pass<'_>, status: EnginePoolStatus, has_spec: bool) {
        let is_urgent = status.observed_generation != self.status.observed_generation;
        let can_wait = pass.now < self.status_due || pass.pod_set.engines.iter().any(PolledPod::is_pending);
        if status != self.status && (is_urgent || !can_wait) && report::write(pass, &status, has_spec).await {
            self.status_due = pass.now + MIN_STATUS_INTERVAL;
            let before = std::mem::replace(&mut self.status, status);
            report::warn_of_new_trouble(pass, before.conditions, &self.status.conditions).await;
        }
    }
}
