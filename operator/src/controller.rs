//! Runs the reconciler for a resource whenever it, its objects or its load change.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    api::DynamicObject,
    runtime::{
        Controller,
        controller::{Action, Config, Error},
        watcher,
    },
};
use tracing::warn;

use crate::{cluster::Kind, reconcile::Reconciler};

/// No event marks the end of a delay, so every resource is also reconciled this often.
const RESYNC_PERIOD: Duration = Duration::from_secs(1);

/// A resource's pods are polled together. This lets one pass see all their answers.
const DEBOUNCE: Duration = Duration::from_millis(10);

pub async fn run(reconciler: Reconciler) {
    let reconciler = Arc::new(reconciler);
    tokio::join!(
        run_for(Kind::InferenceDeployment, &reconciler),
        run_for(Kind::InferenceGateway, &reconciler),
        run_for(Kind::EnginePool, &reconciler)
    );
}

async fn run_for(kind: Kind, reconciler: &Arc<Reconciler>) {
    let reconcile = move |object, reconciler| reconcile(kind, object, reconciler);
    Controller::new_with(reconciler.cluster.resources_api(kind), watcher::Config::default(), kind.api_resource())
        .with_config(Config::default().debounce(DEBOUNCE))
        .reconcile_on(reconciler.cluster.changes(kind))
        .run(reconcile, |_, never, _| match *never {}, reconciler.clone())
        .for_each(|outcome| {
            match outcome {
                Ok(_) => {}
                // The next resync of a deleted resource ends here.
                Err(Error::ObjectNotFound(parent_ref)) => reconciler.forget(kind, &parent_ref),
                Err(error) => warn!("cannot watch {kind:?}s: {:#}", anyhow::Error::from(error)),
            }
            std::future::ready(())
        })
        .await;
}

/// Failures go into the resource's conditions, and the next resync tries again.
async fn reconcile(kind: Kind, object: Arc<DynamicObject>, reconciler: Arc<Reconciler>) -> Result<Action, Infallible> {
    match kind {
        Kind::InferenceDeployment => reconciler.reconcile(&object).await,
        Kind::InferenceGateway => reconciler.reconcile_gateway(&object).await,
        Kind::EnginePool => reconciler.reconcile_pool(&object).await,
    }
    Ok(Action::requeue(RESYNC_PERIOD))
}
