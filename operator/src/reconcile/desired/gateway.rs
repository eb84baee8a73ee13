//! The gateway's Deployment, and the one permission that it has: to watch its namespace's EndpointSlices.

use std::collections::BTreeMap;

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{
            Container, PodSpec, PodTemplateSpec, ResourceRequirements, ServiceAccount, TopologySpreadConstraint,
        },
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use super::{
    adapters, api_keys,
    common::{self, metadata, selector},
    pod::{self, flag},
};
use crate::cluster::{Component::Gateway, Parent};

/// Enough for some 5,000 streams. Without a quota that demands one there is no limit, since throttling delays tokens.
const QUOTA_CPU_LIMIT: &str = "500m";

/// What an engine's flag or variable has in its name if it may give the model another one.
const OTHER_NAME_HINTS: [&str; 4] = ["served-model", "lora", "--config", "model-name-validation"];

/// `live` is the Deployment as it is, if there is one.
pub fn deployment(
    parent: Parent<'_>,
    spec: &InferenceDeploymentSpec,
    image: &str,
    replicas: i32,
    live: Option<&Deployment>,
) -> Deployment {
    let settings = spec.gateway.clone();
    let mut env = Vec::from_iter(api_keys::users_variable(spec).cloned());
    env.push(pod::hand_over_key(parent));
    let container = Container {
        image: Some(image.into()),
        args: Some(args(parent, spec)),
        env: Some(env),
        resources: Some(settings.resources.unwrap_or_else(|| default_resources(live.is_some_and(needs_cpu_limit)))),
        ..pod::container(Gateway, "/ready")
    };
    let across_nodes = TopologySpreadConstraint {
        max_skew: 1,
        topology_key: "kubernetes.io/hostname".into(),
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(selector(parent, Gateway)),
        ..TopologySpreadConstraint::default()
    };
    let mut pod = PodSpec {
        service_account_name: Some(parent.component_name(Gateway)),
        node_selector: settings.node_selector,
        affinity: settings.affinity,
        tolerations: settings.tolerations,
        topology_spread_constraints: Some(vec![across_nodes]),
        ..pod::spec(spec, container, drain_seconds(spec))
    };
    api_keys::mount(&mut pod, spec);
    adapters::mount(&mut pod, parent);
    let mut labels = settings.labels;
    labels.extend(parent.selector(Gateway));
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(labels), annotations: settings.annotations, ..ObjectMeta::default() }),
        spec: Some(pod),
    };
    common::deployment(parent, Gateway, template, replicas, 0)
}

/// A request that has only just begun to wait gets its whole wait, and then time to run.
fn drain_seconds(spec: &InferenceDeploymentSpec) -> i32 {
    spec.gateway.queue_timeout_seconds.saturating_add(spec.drain_timeout_seconds)
}

fn args(parent: Parent<'_>, spec: &InferenceDeploymentSpec) -> Vec<String> {
    let mut args = vec![
        "gateway".into(),
        flag("deployment", parent.name),
        flag("served-model-name", spec.model.served_name.as_ref().unwrap_or(&spec.model.name)),
        flag("max-queued", spec.gateway.max_queued),
        flag("queue-timeout", spec.gateway.queue_timeout_seconds),
        flag("hand-over-after", spec.gateway.hand_over_after_seconds),
        flag("linger", pod::PRE_STOP_SECONDS),
        flag("shutdown-timeout", drain_seconds(spec)),
    ];
    if let Some(limit) = spec.gateway.max_requests_per_replica {
        args.push(flag("max-requests-per-replica", limit));
    }
    if has_one_name(spec) {
        args.push("--refuse-other-models".into());
    }
    args
}

fn has_one_name(spec: &InferenceDeploymentSpec) -> bool {
    let engine = &spec.engine;
    let mut words = engine.args.iter().chain(engine.env.iter().map(|variable| &variable.name));
    let may_add_a_name = |word: &String| {
        let word = word.to_lowercase().replace('_', "-");
        let overrides_model = word == "--model" || word.starts_with("--model=");
        overrides_model || word.starts_with("$(") || OTHER_NAME_HINTS.iter().any(|hint| word.contains(hint))
    };
    engine.env_from.is_empty() && !words.any(may_add_a_name)
}

/// Whether a quota refuses the pods for having no CPU limit, or once did.
fn needs_cpu_limit(live: &Deployment) -> bool {
    let conditions = live.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let mut messages = conditions.filter_map(|condition| condition.message.as_ref());
    let containers = live.spec.iter().flat_map(|it| &it.template.spec).flat_map(|pod| &pod.containers);
    let mut limits = containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref()?.get("cpu"));
    messages.any(|message| message.contains("must specify limits.cpu")) || limits.any(|it| it.0 == QUOTA_CPU_LIMIT)
}

fn default_resources(has_cpu_limit: bool) -> ResourceRequirements {
    let amount = |name: &str, amount: &str| (name.to_owned(), Quantity(amount.into()));
    let mut limits = BTreeMap::from([amount("memory", "1Gi")]);
    if has_cpu_limit {
        limits.extend([amount("cpu", QUOTA_CPU_LIMIT)]);
    }
    ResourceRequirements {
        requests: Some([amount("cpu", "50m"), amount("memory", "64Mi")].into()),
        limits: Some(limits),
        claims: None,
    }
}

pub fn account(parent: Parent<'_>) -> ServiceAccount {
    ServiceAccount { metadata: metadata(parent, Gateway), ..ServiceAccount::default() }
}

pub fn role(parent: Parent<'_>) -> Role {
    let rule = PolicyRule {
        api_groups: Some(vec!["discovery.k8s.io".into()]),
        resources: Some(vec!["endpointslices".into()]),
        verbs: vec!["list".into(), "watch".into()],
        ..PolicyRule::default()
    };
    Role { metadata: metadata(parent, Gateway), rules: Some(vec![rule]) }
}

pub fn binding(parent: Parent<'_>) -> RoleBinding {
    let name = parent.component_name(Gateway);
    let namespace = Some(parent.namespace.into());
    RoleBinding {
        metadata: metadata(parent, Gateway),
        subjects: Some(vec![Subject { kind: "ServiceAccount".into(), name: name.clone(), namespace, api_group: None }]),
        role_ref: RoleRef { api_group: "rbac.authorization.k8s.io".into(), kind: "Role".into(), name },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn other_models_are_refused_only_if_the_engine_can_have_no_other_name() {
        let refuses = |engine: &Value| {
            has_one_name(&serde_json::from_value(json!({"model": {"name": "m"}, "engine": engine})).unwrap())
        };
        assert!(refuses(&json!({"args": ["--max-model-len=8k", "--generation-config", "vllm"]})));
        for engine in [
            json!({"args": ["--served_model_name", "a", "b"]}),
            json!({"args": ["--lora-modules", "sql=org/sql"]}),
            json!({"args": ["--config=/etc/vllm.yaml"]}),
            json!({"args": ["--model", "other"]}),
            json!({"args": ["$(FLAG)"]}),
            json!({"env": [{"name": "VLLM_SKIP_MODEL_NAME_VALIDATION"}]}),
            json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}),
        ] {
            assert!(!refuses(&engine), "{engine}");
        }
    }
}
