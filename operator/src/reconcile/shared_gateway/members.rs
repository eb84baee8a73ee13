//! Finds the resources that an InferenceGateway must serve, in the caches.

use inflight_crds::{InferenceDeploymentSpec, Runtime};
use inflight_protocol::shared_gateway::{BackendConfig, BackendState, GatewayConfig};
use kube::{ResourceExt, api::DynamicObject, runtime::reflector::ObjectRef};
use serde::Deserialize;

use super::names_in_args;
use crate::{
    cluster::{Cluster, Parent, named_gateway},
    reconcile::{
        desired::{api_keys, own_gateway},
        lent_engines,
        plan::{Plan, spec_for_gateway},
        service_target::ServiceTarget,
    },
};

pub struct Member {
    pub name: String,
    /// Its port has yet to be chosen.
    pub backend: BackendConfig,
}

impl Member {
    /// What its engines are sent as `model` for a request to a route of this name.
    pub fn model_for_route(&self, route: &str) -> String {
        if self.backend.adapters.iter().any(|adapter| adapter == route) {
            route.to_owned()
        } else if self.backend.takes_empty_model {
            // While an update changes the served name, old and new engines know no name in common.
            String::new()
        } else {
            self.backend.served_name.clone()
        }
    }
}

/// Oldest first. One that no longer names the gateway is among them until its Service has moved away.
pub fn find(cluster: &Cluster, gateway: Parent<'_>, previous: &GatewayConfig) -> Vec<Member> {
    let mut resources = cluster.resources.state_filter(|resource| {
        resource.metadata.namespace.as_deref() == Some(gateway.namespace)
            && resource.metadata.deletion_timestamp.is_none()
    });
    resources.sort_by_cached_key(|resource| (resource.creation_timestamp(), resource.name_any()));

    let mut members = Vec::new();
    for resource in resources {
        let Some(parent) = Parent::of(&resource.metadata) else { continue };
        let service = cluster.services.get(&ObjectRef::new(parent.name).within(parent.namespace));
        // Its status says NameTaken.
        if service.as_ref().is_some_and(|service| !parent.owns(&service.metadata)) {
            continue;
        }
        let target = service.and_then(|service| ServiceTarget::of(parent, &service));
        if named_gateway(&resource) != Some(gateway.name)
            && !target.is_some_and(|it| it.is_shared_gateway(gateway.name))
        {
            continue;
        }
        // While its spec cannot be read, it stays as it was.
        if let Some(backend) =
            backend(cluster, parent, &resource).or_else(|| previous.backends.get(parent.name).cloned())
        {
            members.push(Member { name: parent.name.to_owned(), backend });
        }
    }
    members
}

fn backend(cluster: &Cluster, parent: Parent<'_>, resource: &DynamicObject) -> Option<BackendConfig> {
    let spec = InferenceDeploymentSpec::deserialize(&resource.data["spec"]).ok()?;
    let engines = cluster.deployments.get(&ObjectRef::new(parent.name).within(parent.namespace));
    let of_pods = || Plan::recorded_on(&*engines.filter(|it| parent.owns(&it.metadata))?);
    let plan = lent_engines::recorded_plan(cluster, parent).or_else(of_pods);
    let running = spec_for_gateway(&spec, plan.as_ref());
    let mut served_names = names_in_args::served_names(&running.engine.args).into_iter();
    let mut adapters = names_in_args::adapters(&running.engine.args);
    adapters.extend(spec.model.adapters.iter().map(|adapter| adapter.name.clone()));
    Some(BackendConfig {
        port: 0,
        served_name: served_names.next().unwrap_or_else(|| own_gateway::served_name(&running).to_owned()),
        adapters,
        aliases: served_names.collect(),
        takes_empty_model: running.engine.runtime == Runtime::Inflight && spec.engine.runtime == Runtime::Inflight,
        refuses_other_models: own_gateway::has_one_name(&running),
        has_own_keys: api_keys::are_needed(&running),
        state: state(&spec, resource),
        max_requests_per_replica: spec.gateway.max_requests_per_replica.map(i32::unsigned_abs),
        max_queued: spec.gateway.max_queued.unsigned_abs(),
        queue_timeout_seconds: spec.gateway.queue_timeout_seconds.unsigned_abs(),
        hand_over_after_seconds: spec.gateway.hand_over_after_seconds.unsigned_abs(),
        hand_over_key: Some(parent.uid.to_owned()),
        engines: Vec::new(),
    })
}

fn state(spec: &InferenceDeploymentSpec, resource: &DynamicObject) -> BackendState {
    let mut conditions = resource.data["status"]["conditions"].as_array().into_iter().flatten();
    let is_stalled = conditions.any(|condition| condition["type"] == "Stalled" && condition["status"] == "True");
    if spec.suspend {
        BackendState::Suspended
    } else if is_stalled || (spec.autoscaling.is_none() && spec.replicas == 0) {
        BackendState::Down
    } else {
        BackendState::Active
    }
}
