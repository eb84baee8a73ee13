//! What the planner is told, and what its steps tell the user.

use std::time::Duration;

use inflight_crds::InferenceDeploymentSpec;
use inflight_policy::Observations;
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodSpec};

use super::{neighbors::Neighbors, pods::EnginePods, record::Plan};
use crate::{
    cluster::{Parent, PodSet, PolledPod},
    reconcile::{desired, diagnosis::PodEvents, pod_defaults::PodDefaults, writers::Writers},
};

pub struct PlanInputs<'a> {
    pub parent: Parent<'a>,
    pub generation: Option<i64>,
    pub spec: &'a InferenceDeploymentSpec,
    pub pod_defaults: &'a PodDefaults,
    pub observations: &'a Observations,
    pub deployment: Option<&'a Deployment>,
    pub pod_set: &'a PodSet,
    pub pod_events: &'a PodEvents,
    pub writers: &'a Writers,
    pub canary_refusal: Option<&'a CanaryRefusal>,
    /// Since this replica began to lead.
    pub now: Duration,
    pub time: Timestamp,
}

/// The API server's answer to the last try at creating a canary.
pub struct CanaryRefusal {
    pub canary: String,
    pub message: String,
}

/// What every step reads.
pub struct Context<'a> {
    pub inputs: &'a PlanInputs<'a>,
    pub engines: &'a EnginePods<'a>,
    pub neighbors: &'a Neighbors,
}

/// Each becomes an Event.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    ReplacingInPlace,
    UpdateProved { canary: String },
    CanaryGaveWay,
    YieldDidNotHelp { backoff: Duration },
    ReplicasIgnored { replicas: i32 },
}

impl PlanInputs<'_> {
    /// Of the Deployment's pods.
    pub fn running_pod(&self, plan: &Plan) -> PodSpec {
        desired::engine_pod(self.parent, &plan.running_spec(self.spec), plan.template.options).spec.unwrap_or_default()
    }

    /// Of the spec as it is now, which a canary would run.
    pub fn latest_pod(&self, plan: &Plan) -> PodSpec {
        let options = plan.update.as_ref().map_or(plan.template.options, |update| update.template.options);
        desired::engine_pod(self.parent, self.spec, options).spec.unwrap_or_default()
    }

    /// Why the canary of the plan's trial could not be created.
    pub fn refusal(&self, plan: &Plan) -> Option<&str> {
        let refusal = self.canary_refusal?;
        (refusal.canary == plan.trial()?.canary).then_some(&refusal.message)
    }

    /// Whether no request has been open since the last pass. Only a resource with `autoscaling` is observed.
    pub fn is_idle(&self) -> bool {
        let sample = self.observations.latest();
        let is_known = sample.silent_pods + sample.pending_pods + sample.silent_gateways == 0;
        is_known && sample.requests == 0 && !sample.active
    }

    /// The fewest pods that an autoscaled resource may have. Without a ready gateway nothing could wake it from zero.
    ///
    /// A member of a shared gateway may stay at zero while that is down: no request could reach its pod.
    pub fn floor(&self) -> i32 {
        let minimum = self.spec.autoscaling.as_ref().map_or(0, |autoscaling| autoscaling.min_replicas);
        let may_be_at_zero =
            self.spec.gateway.name.is_some() || self.pod_set.gateways.iter().any(PolledPod::takes_traffic);
        if may_be_at_zero { minimum } else { minimum.max(1) }
    }
}
