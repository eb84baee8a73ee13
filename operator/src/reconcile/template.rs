//! The engine's pod. Pure. Any change to what this builds restarts every engine when the operator is upgraded.

use inflight_crds::{InferenceDeploymentSpec, PORT};
use k8s_openapi::{
    DeepMerge,
    api::core::v1::{
        Capabilities, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, HTTPGetAction, Lifecycle,
        LifecycleHandler, PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec, PodTemplateSpec, Probe,
        SeccompProfile, SecurityContext, SleepAction, Volume, VolumeMount,
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};

use super::desired::Parent;

/// Volume names and where they are mounted. The root file system is read-only.
const CACHE: (&str, &str) = ("inflight-cache", "/cache");
const TMP: (&str, &str) = ("inflight-tmp", "/tmp");

/// The group of the image's user.
const GROUP: i64 = 65532;

/// A terminating pod keeps taking requests this long, until every node has stopped sending it any.
const PRE_STOP_SECONDS: i64 = 5;

/// Time after the drain for the engine to tell its last clients and exit.
const EXIT_SECONDS: i64 = 10;

/// The container has no image unless the spec names one: the plan chooses it.
pub fn build(parent: Parent<'_>, spec: &InferenceDeploymentSpec) -> PodTemplateSpec {
    let pod = spec.pod.clone();
    let mut labels = pod.labels;
    labels.extend(parent.selector_labels());
    PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(labels), annotations: pod.annotations, ..ObjectMeta::default() }),
        spec: Some(PodSpec {
            containers: vec![container(spec)],
            volumes: Some(overlay(volumes(spec), &pod.volumes, |volume| &volume.name)),
            node_selector: pod.node_selector,
            affinity: pod.affinity,
            tolerations: pod.tolerations,
            topology_spread_constraints: pod.topology_spread_constraints,
            priority_class_name: pod.priority_class_name,
            runtime_class_name: pod.runtime_class_name,
            security_context: Some(security_context(pod.security_context)),
            automount_service_account_token: pod.service_account_name.is_none().then_some(false),
            service_account_name: pod.service_account_name,
            image_pull_secrets: pod.image_pull_secrets,
            // A Service named vllm would set VLLM_PORT to a URL.
            enable_service_links: Some(false),
            termination_grace_period_seconds: Some(
                PRE_STOP_SECONDS + i64::from(spec.drain_timeout_seconds) + EXIT_SECONDS,
            ),
            ..PodSpec::default()
        }),
    }
}

fn container(spec: &InferenceDeploymentSpec) -> Container {
    let env = [EnvVar { name: "HF_HOME".into(), value: Some(CACHE.1.into()), value_from: None }];
    let mounts = [CACHE, TMP].map(|(name, path)| VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        ..VolumeMount::default()
    });
    let pre_stop =
        LifecycleHandler { sleep: Some(SleepAction { seconds: PRE_STOP_SECONDS }), ..LifecycleHandler::default() };
    Container {
        name: "engine".into(),
        image: spec.engine.image.clone(),
        args: Some(args(spec)),
        env: Some(overlay(env, &spec.engine.env, |variable| &variable.name)),
        volume_mounts: Some(overlay(mounts, &spec.engine.volume_mounts, |mount| &mount.mount_path)),
        resources: spec.engine.resources.clone(),
        ports: Some(vec![ContainerPort {
            name: Some("http".into()),
            container_port: PORT.into(),
            protocol: Some("TCP".into()),
            ..ContainerPort::default()
        }]),
        // An hour to download and load the model.
        startup_probe: Some(probe("/health", 1, 3600)),
        readiness_probe: Some(probe("/ready", 2, 5)),
        liveness_probe: Some(probe("/health", 10, 6)),
        lifecycle: Some(Lifecycle { pre_stop: Some(pre_stop), ..Lifecycle::default() }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    }
}

/// A later flag overrides an earlier one, so the user's may replace any but the port, which the Service relies on.
fn args(spec: &InferenceDeploymentSpec) -> Vec<String> {
    let model = &spec.model;
    let named = [
        ("model", Some(&model.name)),
        ("revision", model.revision.as_ref()),
        ("served-model-name", model.served_name.as_ref()),
    ];
    // "=" keeps a leading "-" from reading as a flag, and "$$" keeps the kubelet from expanding "$(NAME)".
    let mut args: Vec<_> =
        named.into_iter().filter_map(|(flag, text)| Some(format!("--{flag}={}", text?.replace('$', "$$")))).collect();
    args.push(format!("--shutdown-timeout={}", spec.drain_timeout_seconds));
    // Such a pod must fail, not serve from its CPU, if the driver did not come with the GPU.
    args.extend(has_gpu(spec).then(|| "--device=cuda".into()));
    args.extend(spec.engine.args.iter().cloned());
    args.push(format!("--port={PORT}"));
    args
}

/// A whole GPU, a shared one or a MIG slice. Kubernetes wants all of these in the limits.
fn has_gpu(spec: &InferenceDeploymentSpec) -> bool {
    let mut limits = spec.engine.resources.iter().flat_map(|resources| &resources.limits).flatten();
    limits.any(|(name, count)| name.starts_with("nvidia.com/") && count.0 != "0")
}

fn volumes(spec: &InferenceDeploymentSpec) -> [Volume; 2] {
    let scratch = |name: &str| Volume {
        name: name.into(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    };
    let cache = spec.model.cache.as_ref().map(|cache| Volume {
        name: CACHE.0.into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: cache.claim_name.clone(),
            read_only: None,
        }),
        ..Volume::default()
    });
    [cache.unwrap_or_else(|| scratch(CACHE.0)), scratch(TMP.0)]
}

fn security_context(users: Option<PodSecurityContext>) -> PodSecurityContext {
    let mut context = PodSecurityContext {
        run_as_non_root: Some(true),
        fs_group: Some(GROUP),
        // Otherwise every pod start walks the whole cache.
        fs_group_change_policy: Some("OnRootMismatch".into()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..PodSecurityContext::default()
    };
    context.merge_from(users.unwrap_or_default());
    context
}

fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            path: Some(path.into()),
            port: IntOrString::Int(PORT.into()),
            ..HTTPGetAction::default()
        }),
        period_seconds: Some(period_seconds),
        // Generous: an unready pod is the first to be removed, and a busy one must not look like that.
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..Probe::default()
    }
}

/// The user's entries replace defaults with the same key, since server-side apply refuses duplicates.
fn overlay<T: Clone>(defaults: impl IntoIterator<Item = T>, users: &[T], key: fn(&T) -> &String) -> Vec<T> {
    let kept = defaults.into_iter().filter(|default| users.iter().all(|user| key(user) != key(default)));
    kept.chain(users.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::reconcile::desired::CHAT;

    fn template(spec: Value) -> Value {
        json!(build(CHAT, &serde_json::from_value(spec).unwrap()))
    }

    #[test]
    fn model_fields_stay_text_and_the_port_cannot_be_moved() {
        let template = template(json!({
            "model": {"name": "--help", "revision": "$(HF_TOKEN)", "servedName": "a b$$"},
            "engine": {"args": ["--port=1", "--max-num-seqs=$(SEQS)"]},
        }));
        let expected = [
            "--model=--help",
            "--revision=$$(HF_TOKEN)",
            "--served-model-name=a b$$$$",
            "--shutdown-timeout=300",
            "--port=1",
            "--max-num-seqs=$(SEQS)",
            "--port=8000",
        ];
        assert_eq!(template["spec"]["containers"][0]["args"], json!(expected));
    }

    #[test]
    fn only_a_pod_that_is_given_a_gpu_insists_on_it() {
        for (resource, count, insists) in [
            ("nvidia.com/gpu", 1, true),
            ("nvidia.com/mig-1g.10gb", 1, true),
            ("nvidia.com/gpu", 0, false),
            ("cpu", 1, false),
        ] {
            let template =
                template(json!({"model": {"name": "m"}, "engine": {"resources": {"limits": {resource: count}}}}));
            let args = template["spec"]["containers"][0]["args"].as_array().unwrap();
            assert_eq!(args.contains(&json!("--device=cuda")), insists, "{count} of {resource}");
        }
    }

    #[test]
    fn the_grace_period_outlasts_the_pause_and_the_drain() {
        let pod = &template(json!({"model": {"name": "m"}, "drainTimeoutSeconds": 600}))["spec"];
        let pause = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64().unwrap();
        assert!(pod["terminationGracePeriodSeconds"].as_i64().unwrap() > pause + 600);
    }

    #[test]
    fn the_cache_is_the_claim_or_else_an_empty_folder() {
        let cache = |model| template(json!({"model": model}))["spec"]["volumes"][0].clone();
        assert_eq!(cache(json!({"name": "m"}))["emptyDir"], json!({}));
        assert_eq!(cache(json!({"name": "m", "cache": {"claimName": "c"}}))["persistentVolumeClaim"]["claimName"], "c");
    }

    #[test]
    fn the_users_settings_replace_defaults_but_not_the_selector() {
        let template = template(json!({
            "model": {"name": "m"},
            "engine": {"env": [{"name": "HF_HOME", "value": "/mine"}]},
            "pod": {"labels": {"inflight.dev/deployment": "other", "team": "a"}, "securityContext": {"fsGroup": 7}},
        }));
        assert_eq!(template["spec"]["containers"][0]["env"], json!([{"name": "HF_HOME", "value": "/mine"}]));
        assert_eq!(template["spec"]["securityContext"]["fsGroup"], 7);
        assert_eq!(template["spec"]["securityContext"]["runAsNonRoot"], true);
        assert_eq!(
            template["metadata"]["labels"],
            json!({"app.kubernetes.io/component": "engine", "inflight.dev/deployment": "chat", "team": "a"})
        );
    }

    #[test]
    fn every_pod_setting_reaches_the_pod() {
        let settings = json!({
            "nodeSelector": {"pool": "gpu"},
            "affinity": {"nodeAffinity": {}},
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
            "priorityClassName": "high",
            "runtimeClassName": "nvidia",
            "serviceAccountName": "reader",
            "imagePullSecrets": [{"name": "registry"}],
        });
        let template = template(json!({"model": {"name": "m"}, "pod": settings}));
        for (field, value) in settings.as_object().unwrap() {
            assert_eq!(&template["spec"][field], value, "{field}");
        }
    }
}
