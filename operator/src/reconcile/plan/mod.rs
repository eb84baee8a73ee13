//! The choices that depend on earlier ones. Pure: the cluster, the neighbors and the time are passed in.
//!
//! ```text
//! pods (what they are doing) -> count -> update -> in_place -> yielding -> holding -> a Plan, and what to do
//! ```
//!
//! | Step | Decides |
//! |---|---|
//! | `count` | How many pods are wanted |
//! | `update` | Which template they run, and the canary that proves a new one |
//! | `in_place` | Whether a rollout that has no room removes an old pod first |
//! | `yielding` | Which idle pods leave for another resource's requests |
//! | `holding` | Which pods wait, so that room which is being freed reaches the pod that it is for |
//!
//! A resource with `pool` has `count` alone of these, within `pooled`.
//!
//! What must outlive the operator is in the [`Plan`]. A step's own fields are timers, whose loss only delays it.

mod count;
mod failure;
mod holding;
mod in_place;
mod inputs;
mod neighbors;
mod pods;
mod pooled;
mod record;
mod template;
mod timer;
mod update;
mod yielding;

use inflight_policy::Decision;

use self::{
    count::CountPlanner, holding::HoldPlanner, in_place::InPlacePlanner, inputs::Context, pods::EnginePods,
    update::UpdatePlanner, yielding::YieldPlanner,
};
pub use self::{
    inputs::{CanaryRefusal, Notice, PlanInputs},
    neighbors::Neighbors,
    pods::Rollout,
    pooled::{LentEngineCounts, PooledPlanner},
    record::{Plan, spec_for_gateway},
    template::TemplateChoice,
    timer::Timer,
};
use super::diagnosis::PodFailure;

#[derive(Default)]
pub struct Planner {
    count: CountPlanner,
    update: UpdatePlanner,
    in_place: InPlacePlanner,
    yielding: YieldPlanner,
    holding: HoldPlanner,
}

/// The plan, and what else a pass should do for it.
pub struct Outcome {
    pub plan: Plan,
    /// The change of the count, if it is the operator's own.
    pub scaling: Option<Scaling>,
    pub notices: Vec<Notice>,
    pub canary: CanaryActions,
    /// The pods that should be the ones to go, if the Deployment's count falls.
    pub yielded_pods: Vec<String>,
    /// The namespace and name of each neighbor that is being asked for a pod.
    pub asked_neighbors: Vec<(String, String)>,
    /// Whether pods that have no room can expect some, from an update or a neighbor.
    pub is_room_coming: bool,
    /// Why the canary cannot be created yet.
    pub canary_failure: Option<PodFailure>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Scaling {
    pub from: i32,
    pub to: Decision,
}

/// Each is a pod's name.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CanaryActions {
    pub create: Option<String>,
    /// It has proved its template, and joins the Deployment.
    pub hand_over: Option<String>,
    pub delete: Vec<String>,
}

impl Planner {
    /// Also tells `neighbors` what this resource offers and reserves.
    pub fn next(&mut self, before: Option<&Plan>, inputs: &PlanInputs<'_>, neighbors: &mut Neighbors) -> Outcome {
        let mut plan = before.cloned().unwrap_or_else(|| Plan::first(inputs));
        let engines = EnginePods::observe(inputs, &plan);
        let context = Context { inputs, engines: &engines, neighbors };
        let mut notices = Vec::new();

        update::track_proof(&mut plan, &context);
        let mut scaling = self.count.next(&mut plan, inputs, engines.start_progress(), &mut notices);
        self.update.next(&mut plan, &context, &mut notices);
        self.in_place.next(&mut plan, &context, &mut notices);
        holding::track_own_room(&mut plan, &context);
        let sharing = self.yielding.next(&mut plan, &context, &mut notices);
        if let Some(to) = sharing.decision {
            scaling = Some(Scaling { from: scaling.map_or(sharing.replicas_before, |it| it.from), to });
        }
        holding::hold_for_neighbors(&mut plan, &context);

        let outcome = Outcome {
            canary: self.holding.canary_actions(&plan, &context),
            canary_failure: update::quota_failure(&plan, inputs),
            is_room_coming: sharing.claim.is_room_coming
                || self.in_place.is_moving(&plan, inputs.now)
                || plan.hold.is_some(),
            yielded_pods: self.yielding.yielded_pods(),
            asked_neighbors: sharing.claim.asked_neighbors,
            scaling,
            notices,
            plan,
        };
        let is_rolling = engines.rollout != Rollout::Done && self.in_place.is_moving(&outcome.plan, inputs.now);
        let published = neighbors::Neighbor {
            shortage: engines.shortage.or(engines.canary_shortage),
            reservation: holding::own_reservation(&outcome.plan, inputs).or(sharing.claim.reservation),
            leaving_pod: (is_rolling || engines.num_draining > 0).then(|| inputs.running_pod(&outcome.plan)),
            offers: sharing.offers,
        };
        neighbors.publish(inputs.parent, published);
        outcome
    }
}

#[cfg(test)]
mod tests;
