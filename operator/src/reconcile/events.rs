//! One Event for each scaling. kube's `Recorder` would fold them into a series that keeps only the first note.

use inflight_crds::InferenceDeployment;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, Resource, api::PostParams};
use tracing::{info, warn};

use super::{FIELD_MANAGER, desired::Parent, plan::Scaling};

/// The scaling has already happened, so a failure to record it is only logged.
pub async fn record(client: &Client, parent: Parent<'_>, scaling: &Scaling) {
    let note = format!("Scaled from {} to {}: {}", scaling.from, scaling.to.replicas, scaling.to.explanation);
    info!(resource = %parent, "{note}");
    let now = jiff::Timestamp::now();
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("{}.{:x}", parent.name, now.as_nanosecond())),
            ..ObjectMeta::default()
        },
        regarding: Some(ObjectReference {
            api_version: Some(InferenceDeployment::api_version(&()).into()),
            kind: Some(InferenceDeployment::kind(&()).into()),
            namespace: Some(parent.namespace.into()),
            name: Some(parent.name.into()),
            uid: Some(parent.uid.into()),
            ..ObjectReference::default()
        }),
        type_: Some("Normal".into()),
        action: Some("Scale".into()),
        reason: Some(if scaling.to.replicas > scaling.from { "ScaledUp" } else { "ScaledDown" }.into()),
        note: Some(note),
        event_time: Some(MicroTime(now)),
        reporting_controller: Some("inflight.dev/operator".into()),
        reporting_instance: Some(FIELD_MANAGER.into()),
        ..Event::default()
    };
    if let Err(error) = Api::namespaced(client.clone(), parent.namespace).create(&PostParams::default(), &event).await {
        warn!(resource = %parent, "cannot record the scaling as an Event: {error}");
    }
}
