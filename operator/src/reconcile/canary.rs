//! Creates and deletes canaries, and hands one that has proved its template over to the Deployment.

use std::time::Duration;

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::Pod,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    desired,
    pass::Pass,
    plan::{CanaryActions, CanaryRefusal, Plan},
    pod_metadata::ignore_absent,
    problem::Problem,
};
use crate::cluster::{CANARY_LABEL, Component, FIELD_MANAGER, TEMPLATE_HASH_LABEL, is_canary};

/// The cache takes a moment to show a new pod, and a quota that refuses one may do so for days.
const MIN_CREATE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CREATE_INTERVAL: Duration = Duration::from_secs(30);

const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

#[derive(Default)]
pub struct Canaries {
    pub refusal: Option<CanaryRefusal>,
    last_creation: Option<Creation>,
}

struct Creation {
    canary: String,
    first_at: Duration,
    last_at: Duration,
}

impl Canaries {
    pub async fn carry_out(
        &mut self,
        pass: &Pass<'_>,
        spec: &InferenceDeploymentSpec,
        plan: &Plan,
        actions: &CanaryActions,
        deployment: Option<&Deployment>,
    ) -> Result<(), Problem> {
        for name in &actions.delete {
            ignore_absent(pods(pass).delete(name, &DeleteParams::default()).await.map(drop))?;
        }
        if let (Some(name), Some(deployment)) = (&actions.hand_over, deployment) {
            hand_over(pass, name, plan, deployment).await?;
        }
        let Some(name) = &actions.create else {
            *self = Self::default();
            return Ok(());
        };
        // A pod that has just left may have freed a quota.
        let is_urgent = plan.own_room.is_some();
        if let Some(pod) = desired::canary(pass.parent, spec, plan, name)
            && self.is_due(name, is_urgent, pass.now)
        {
            self.create(pass, &pod).await?;
        }
        Ok(())
    }

    /// The wait grows to a tenth of the time that has been spent trying.
    fn is_due(&mut self, canary: &str, is_urgent: bool, now: Duration) -> bool {
        let Some(creation) = self.last_creation.as_mut().filter(|creation| creation.canary == canary) else {
            self.last_creation = Some(Creation { canary: canary.into(), first_at: now, last_at: now });
            return true;
        };
        let backoff = if is_urgent { Duration::ZERO } else { (now - creation.first_at) / 10 };
        let is_due = now - creation.last_at >= backoff.clamp(MIN_CREATE_INTERVAL, MAX_CREATE_INTERVAL);
        if is_due {
            creation.last_at = now;
        }
        is_due
    }

    async fn create(&mut self, pass: &Pass<'_>, pod: &Pod) -> Result<(), Problem> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        self.refusal = None;
        match pods(pass).create(&params, pod).await {
            Ok(_) => Ok(()),
            // It is not in the cache yet, or it was evicted and is still terminating.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            Err(error) => match Problem::from_api::<Pod>(error) {
                Problem::Refused { message, .. } => {
                    self.refusal = Some(CanaryRefusal { canary: pod.name_any(), message });
                    Ok(())
                }
                other => Err(other),
            },
        }
    }
}

pub async fn delete_all(pass: &Pass<'_>) -> Result<(), Problem> {
    for polled in pass.pod_set.engines.iter().filter(|polled| is_canary(&polled.pod) && !polled.is_terminating()) {
        ignore_absent(pods(pass).delete(&polled.pod.name_any(), &DeleteParams::default()).await.map(drop))?;
    }
    Ok(())
}

/// Makes the pod one of the new ReplicaSet's, so that the model is not loaded a second time. That ReplicaSet then has a
/// pod too many, and removes the one that it had only just created.
async fn hand_over(pass: &Pass<'_>, name: &str, plan: &Plan, deployment: &Deployment) -> Result<(), Problem> {
    let Some(set) = newest_replica_set(pass, deployment).await? else { return Ok(()) };
    let has_template = Plan::in_annotations(set.annotations()).is_some_and(|it| it.template == plan.template);
    let has_pods = set.spec.as_ref().and_then(|spec| spec.replicas) > Some(0);
    let (Some(hash), Some(owner)) = (set.labels().get(TEMPLATE_HASH_LABEL), set.controller_owner_ref(&())) else {
        return Ok(());
    };
    // Otherwise the Deployment's controller has yet to act, and its status will bring another pass.
    if has_template && has_pods {
        let labels = json!({TEMPLATE_HASH_LABEL: hash, CANARY_LABEL: null});
        let patch = Patch::Merge(json!({"metadata": {"labels": labels, "ownerReferences": [owner]}}));
        ignore_absent(pods(pass).patch_metadata(name, &PatchParams::default(), &patch).await.map(drop))?;
    }
    Ok(())
}

async fn newest_replica_set(pass: &Pass<'_>, deployment: &Deployment) -> Result<Option<ReplicaSet>, Problem> {
    let api = Api::<ReplicaSet>::namespaced(pass.cluster.client().clone(), pass.parent.namespace);
    let params = ListParams::default().labels(&pass.parent.selector_text(Component::Engine));
    let mut sets = api.list(&params).await.map_err(Problem::from_api::<ReplicaSet>)?.items;
    sets.retain(|set| set.owner_references().iter().any(|owner| Some(&owner.uid) == deployment.meta().uid.as_ref()));
    let revision = |set: &ReplicaSet| set.annotations().get(REVISION_ANNOTATION)?.parse::<u64>().ok();
    Ok(sets.into_iter().max_by_key(revision))
}

fn pods(pass: &Pass<'_>) -> Api<Pod> {
    Api::namespaced(pass.cluster.client().clone(), pass.parent.namespace)
}
