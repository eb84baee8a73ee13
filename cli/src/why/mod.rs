//! `why`: the reasons for a resource's replica count. This file gathers the facts, and `explanation` puts them in words.

mod explanation;

use std::io::{Write, stdout};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;

use self::explanation::{Facts, LastChange};
use crate::cluster::{Cluster, InferenceResource, resource_name};
use crate::snapshot::{Scope, Snapshot};

#[derive(Args)]
pub struct WhyArgs {
    /// An InferenceDeployment
    #[arg(value_parser = resource_name)]
    name: String,
}

pub async fn run(cluster: Cluster, args: WhyArgs) -> Result<()> {
    let snapshot = Snapshot::take(&cluster, &Scope::Named(args.name)).await?;
    let load = &snapshot.resources[0];
    let resource = &load.resource;
    let (hpa, last_change) = tokio::join!(find_hpa(&cluster, resource), find_last_change(&cluster, resource));
    // The answer is still of use without these two, so a missing right to either is only noted.
    let mut unread = Vec::new();
    unread.extend(hpa.as_ref().err().map(|error| format!("whether an HPA scales it ({error:#})")));
    unread.extend(last_change.as_ref().err().map(|error| format!("its last change ({error:#})")));
    let facts = Facts {
        load,
        pool: snapshot.pool_of(resource),
        hpa: hpa.unwrap_or_default(),
        last_change: last_change.unwrap_or_default(),
        unread,
    };
    Ok(write!(stdout(), "{}", explanation::explain(&facts))?)
}

/// One that scales the resource, or by mistake its Deployment.
async fn find_hpa(cluster: &Cluster, resource: &InferenceResource) -> Result<Option<HorizontalPodAutoscaler>> {
    let all: Vec<HorizontalPodAutoscaler> = cluster.list(Some(&resource.namespace), &ListParams::default()).await?;
    Ok(all.into_iter().find(|hpa| {
        let target = hpa.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|it| it.name == resource.name && matches!(&*it.kind, "InferenceDeployment" | "Deployment"))
    }))
}

/// The operator puts the arithmetic of each change into an Event.
async fn find_last_change(cluster: &Cluster, resource: &InferenceResource) -> Result<Option<LastChange>> {
    let regarding = ListParams::default().fields(&format!("involvedObject.uid={}", resource.uid));
    let events: Vec<Event> = cluster.list(Some(&resource.namespace), &regarding).await?;
    let changes = events
        .into_iter()
        .filter(|event| event.action.as_deref() == Some("Scale") && event.type_.as_deref() == Some("Normal"));
    let Some(event) = changes.max_by_key(|event| event.event_time.clone()) else { return Ok(None) };
    let age = event.event_time.and_then(|time| Timestamp::now().duration_since(time.0).try_into().ok());
    Ok(Some(LastChange { age: age.unwrap_or_default(), note: event.message.unwrap_or_default() }))
}
