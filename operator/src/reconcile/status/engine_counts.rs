//! What the status says of a resource's engines, whether they are a Deployment's or lent by a pool.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;

use crate::reconcile::{
    diagnosis::{PodFailure, deployment_failure},
    plan::Rollout,
};

#[derive(Clone)]
pub struct EngineCounts {
    pub replicas: i32,
    pub ready_replicas: i32,
    pub rollout: Rollout,
    /// Every engine that is wanted is ready and up to date, and there is no other.
    pub is_complete: bool,
    /// Why some are missing altogether.
    pub failure: Option<PodFailure>,
}

impl EngineCounts {
    pub fn of(deployment: &Deployment, time: Timestamp) -> Self {
        let status = deployment.status.as_ref();
        Self {
            replicas: status.and_then(|status| status.replicas).unwrap_or(0),
            ready_replicas: status.and_then(|status| status.ready_replicas).unwrap_or(0),
            rollout: Rollout::of(Some(deployment)),
            is_complete: is_complete(deployment),
            failure: deployment_failure(deployment, time),
        }
    }
}

pub fn is_complete(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    let wanted = spec.replicas.unwrap_or(0);
    let counts = [status.replicas, status.updated_replicas, status.ready_replicas];
    deployment.metadata.generation <= status.observed_generation
        && counts.iter().all(|count| count.unwrap_or(0) == wanted)
}
