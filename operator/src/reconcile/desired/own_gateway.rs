//! The Deployment of a resource's own gateway.

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::apps::v1::Deployment;

use super::{
    adapters, api_keys,
    gateway::GatewayPods,
    pod::{self, flag},
};
use crate::cluster::Parent;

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
    let mut env = Vec::from_iter(api_keys::users_variable(spec).cloned());
    env.push(pod::hand_over_key(parent));
    let pods = GatewayPods {
        settings: inflight_crds::Gateway { replicas, ..spec.gateway.clone() },
        pod_settings: &spec.pod,
        image,
        args: args(parent, spec),
        env,
        // A request that has only just begun to wait gets its whole wait, and then time to run.
        drain_seconds: spec.gateway.queue_timeout_seconds.saturating_add(spec.drain_timeout_seconds),
    };
    pods.deployment(parent, live, |pod| {
        api_keys::mount(pod, spec);
        adapters::mount(pod, parent);
    })
}

pub fn served_name(spec: &InferenceDeploymentSpec) -> &str {
    spec.model.served_name.as_ref().unwrap_or(&spec.model.name)
}

fn args(parent: Parent<'_>, spec: &InferenceDeploymentSpec) -> Vec<String> {
    let mut args = vec![
        flag("deployment", parent.name),
        flag("served-model-name", served_name(spec)),
        flag("max-queued", spec.gateway.max_queued),
        flag("queue-timeout", spec.gateway.queue_timeout_seconds),
        flag("hand-over-after", spec.gateway.hand_over_after_seconds),
    ];
    if let Some(limit) = spec.gateway.max_requests_per_replica {
        args.push(flag("max-requests-per-replica", limit));
    }
    if has_one_name(spec) {
        args.push("--refuse-other-models".into());
    }
    args
}

/// Whether the engines can answer to no name but the served one and those of `model.adapters`.
pub fn has_one_name(spec: &InferenceDeploymentSpec) -> bool {
    let engine = &spec.engine;
    let mut words = engine.args.iter().chain(engine.env.iter().map(|variable| &variable.name));
    let may_add_a_name = |word: &String| {
        let word = word.to_lowercase().replace('_', "-");
        let overrides_model = word == "--model" || word.starts_with("--model=");
        overrides_model || word.starts_with("$(") || OTHER_NAME_HINTS.iter().any(|hint| word.contains(hint))
    };
    engine.env_from.is_empty() && !words.any(may_add_a_name)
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
