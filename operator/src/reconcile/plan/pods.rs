//! What a resource's engine pods are doing, in the planner's terms.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::{count::StartProgress, inputs::PlanInputs, record::Plan};
use crate::{
    cluster::{CANARY_LABEL, PolledPod, node_name, pool_of},
    reconcile::{
        desired::START_SECONDS,
        diagnosis::{PodFailure, deployment_failure, pod_failure, timeout_failure},
        room::{Shortage, newest_unschedulable},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Unscheduled,
    Starting,
    /// It has a node, and plainly cannot start there.
    Failed(PodFailure),
    Ready,
}

pub struct EnginePod<'a> {
    pub polled: &'a PolledPod,
    pub state: PodState,
}

/// Whether pods of an older template remain in a Deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollout {
    /// Its controller has not seen the last write yet.
    Unobserved,
    UnderWay,
    Done,
}

/// Terminating pods are in none of the lists.
pub struct EnginePods<'a> {
    /// The Deployment's, and a canary that is about to join it.
    pub pods: Vec<EnginePod<'a>>,
    /// Those of other templates than the Deployment's.
    pub canaries: Vec<EnginePod<'a>>,
    pub rollout: Rollout,
    /// The terminating pods that still have their room.
    pub num_draining: i32,
    /// Of one of `pods` that has no room, or that a quota refuses.
    pub shortage: Option<Shortage>,
    /// The same for the canary of the plan's trial.
    pub canary_shortage: Option<Shortage>,
}

impl Rollout {
    pub fn of(deployment: Option<&Deployment>) -> Self {
        let Some((deployment, status)) = deployment.and_then(|it| Some((it, it.status.as_ref()?))) else {
            return Self::Unobserved;
        };
        if status.observed_generation < deployment.metadata.generation {
            Self::Unobserved
        } else if status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0) {
            Self::UnderWay
        } else {
            Self::Done
        }
    }
}

impl<'a> EnginePods<'a> {
    pub fn observe(inputs: &PlanInputs<'a>, plan: &Plan) -> Self {
        let template_id = plan.template.id();
        let mut pods = Vec::new();
        let mut canaries = Vec::new();
        let mut num_draining = 0;
        // A resource that has left a pool keeps its lent engines until one of these is ready.
        for polled in inputs.pod_set.engines.iter().filter(|polled| pool_of(&polled.pod).is_none()) {
            if let Some(deadline) = &polled.pod.metadata.deletion_timestamp {
                // One that outlasts its deadline is on a node that has died, and nothing should wait for it.
                if node_name(&polled.pod).is_some() && inputs.time < deadline.0 {
                    num_draining += 1;
                }
                continue;
            }
            let pod = EnginePod { polled, state: state_of(polled, inputs) };
            match polled.pod.labels().get(CANARY_LABEL) {
                Some(id) if *id != template_id => canaries.push(pod),
                _ => pods.push(pod),
            }
        }
        let rollout = Rollout::of(inputs.deployment);
        let mut engines = Self { pods, canaries, rollout, num_draining, shortage: None, canary_shortage: None };
        engines.shortage = engines.find_shortage(inputs, plan);
        engines.canary_shortage = match engines.canary(plan) {
            Some(canary) => Shortage::of_unschedulable(&canary.polled.pod),
            None => inputs.refusal(plan).and_then(|message| Shortage::of(&inputs.latest_pod(plan), message)),
        };
        engines
    }

    /// Admission changes pods, so a real one is preferred to the template.
    fn find_shortage(&self, inputs: &PlanInputs<'_>, plan: &Plan) -> Option<Shortage> {
        if let Some(newest) = newest_unschedulable(self.pods.iter().map(|it| &*it.polled.pod)) {
            return Shortage::of_unschedulable(newest);
        }
        let refusal = deployment_failure(inputs.deployment?, inputs.time)?;
        Shortage::of(&inputs.running_pod(plan), &refusal.message)
    }

    /// The pod of the plan's trial, if it exists.
    pub fn canary(&self, plan: &Plan) -> Option<&EnginePod<'a>> {
        let name = &plan.trial()?.canary;
        self.canaries.iter().find(|it| it.name() == name)
    }

    /// Those of trials that have ended.
    pub fn stale_canaries(&self, plan: &Plan) -> impl Iterator<Item = &EnginePod<'a>> {
        let current = plan.trial().map(|trial| trial.canary.clone());
        self.canaries.iter().filter(move |it| Some(it.name()) != current.as_deref())
    }

    pub fn scheduled(&self) -> impl Iterator<Item = &EnginePod<'a>> {
        self.pods.iter().filter(|pod| pod.is_scheduled())
    }

    pub fn num_scheduled(&self) -> i32 {
        self.scheduled().count() as i32
    }

    pub fn count(&self, state: &PodState) -> i32 {
        self.pods.iter().filter(|pod| pod.state == *state).count() as i32
    }

    pub fn start_progress(&self) -> StartProgress<'_> {
        StartProgress {
            num_ready: self.count(&PodState::Ready),
            num_starting: self.count(&PodState::Starting),
            failure: self.first_failure(),
        }
    }

    pub fn first_failure(&self) -> Option<&PodFailure> {
        self.pods.iter().find_map(EnginePod::failure)
    }

    /// Whether removing one of `pods` would give the waiting pod its room.
    pub fn can_make_room_for(&self, shortage: &Shortage) -> bool {
        self.scheduled().filter_map(|it| it.polled.pod.spec.as_ref()).any(|old| shortage.is_relieved_by(old))
    }
}

impl EnginePod<'_> {
    pub fn name(&self) -> &str {
        self.polled.pod.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_scheduled(&self) -> bool {
        self.state != PodState::Unscheduled
    }

    pub fn failure(&self) -> Option<&PodFailure> {
        match &self.state {
            PodState::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

fn state_of(polled: &PolledPod, inputs: &PlanInputs<'_>) -> PodState {
    if polled.takes_traffic() {
        return PodState::Ready;
    }
    if node_name(&polled.pod).is_none() {
        return PodState::Unscheduled;
    }
    let timeout_seconds = inputs.spec.update.timeout_seconds.unwrap_or(START_SECONDS);
    let failure = pod_failure(&polled.pod, inputs.pod_events, inputs.time).filter(|failure| failure.is_lasting);
    match failure.or_else(|| timeout_failure(&polled.pod, timeout_seconds, inputs.time)) {
        Some(failure) => PodState::Failed(failure),
        None => PodState::Starting,
    }
}
