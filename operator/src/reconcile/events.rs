//! One Event for each thing that happens. kube's `Recorder` would fold them into a series that keeps only the
//! first note.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, ObjectMeta},
};
use kube::{Api, api::PostParams};
use tracing::{info, warn};

use super::{
    pass::Pass,
    plan::{Notice, Scaling},
};
use crate::cluster::FIELD_MANAGER;

/// The API server refuses a longer one.
const MAX_NOTE_BYTES: usize = 1024;

pub async fn scaled(pass: &Pass<'_>, scaling: &Scaling) {
    let note = format!("Scaled from {} to {}: {}", scaling.from, scaling.to.replicas, scaling.to.explanation);
    let reason = if scaling.to.replicas > scaling.from { "ScaledUp" } else { "ScaledDown" };
    record(pass, "Normal", "Scale", reason, &note).await;
}

pub async fn notice(pass: &Pass<'_>, notice: &Notice) {
    match notice {
        Notice::ReplacingInPlace => {
            let note = "There is no room for a pod beside the old ones, so the update replaces one at a time";
            record(pass, "Normal", "Update", "ReplacingInPlace", note).await;
        }
        Notice::UpdateProved { canary } => {
            let note = format!("Pod {canary} is ready with the new spec, so the other pods follow");
            record(pass, "Normal", "Update", "UpdateProved", &note).await;
        }
        Notice::CanaryGaveWay => {
            let note = "The pod that tries the new spec gives its room to one of the last good spec";
            record(pass, "Normal", "Update", "CanaryGaveWay", note).await;
        }
        Notice::YieldDidNotHelp { backoff } => {
            let note = format!(
                "Another resource's pod has yielded, and there is still no room. None is asked to for {backoff:?}"
            );
            record(pass, "Warning", "Scale", "YieldDidNotHelp", &note).await;
        }
        Notice::ReplicasIgnored { replicas } => {
            let note = format!(
                "spec.replicas was set to {replicas}, which has no effect while spec.autoscaling is set: \
                 change autoscaling.minReplicas, or remove autoscaling"
            );
            record(pass, "Warning", "Scale", "ReplicasIgnored", &note).await;
        }
    }
}

pub async fn warning(pass: &Pass<'_>, condition: &Condition) {
    record(pass, "Warning", "Observe", &condition.reason, &condition.message).await;
}

/// The thing has already happened, so a failure to record it is only logged.
async fn record(pass: &Pass<'_>, type_: &str, action: &str, reason: &str, note: &str) {
    let parent = pass.parent;
    let now = jiff::Timestamp::now();
    info!(resource = %parent, reason, note);
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("{}.{:x}", parent.name, now.as_nanosecond())),
            ..ObjectMeta::default()
        },
        regarding: Some(ObjectReference {
            api_version: Some(parent.kind.api_resource().api_version),
            kind: Some(parent.kind.api_resource().kind),
            namespace: Some(parent.namespace.into()),
            name: Some(parent.name.into()),
            uid: Some(parent.uid.into()),
            ..ObjectReference::default()
        }),
        type_: Some(type_.into()),
        action: Some(action.into()),
        reason: Some(reason.into()),
        note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
        event_time: Some(MicroTime(now)),
        reporting_controller: Some("inflight.dev/operator".into()),
        reporting_instance: Some(FIELD_MANAGER.into()),
        ..Event::default()
    };
    let events = Api::namespaced(pass.cluster.client().clone(), parent.namespace);
    if let Err(error) = events.create(&PostParams::default(), &event).await {
        warn!(resource = %parent, "cannot record the Event: {error}");
    }
}
