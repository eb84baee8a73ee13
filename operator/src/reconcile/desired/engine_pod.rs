//! The engine's pod. Pure. Any change to what this builds must depend on [`TemplateOptions`].

use inflight_crds::{InferenceDeploymentSpec, PORT, Runtime};
use k8s_openapi::{
    DeepMerge,
    api::core::v1::{
        Container, EmptyDirVolumeSource, EnvVar, Lifecycle, LifecycleHandler, PersistentVolumeClaimVolumeSource,
        PodSecurityContext, PodSpec, PodTemplateSpec, SleepAction, Volume, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    TemplateOptions, adapters, api_keys,
    pod::{self, flag},
};
use crate::cluster::{Component, Parent, VLLM_LOAD_TRACKING};

/// A volume that the operator adds, and where it is mounted.
#[derive(Clone, Copy, PartialEq)]
struct DefaultVolume {
    name: &'static str,
    mount_path: &'static str,
}

const CACHE: DefaultVolume = DefaultVolume { name: "inflight-cache", mount_path: "/cache" };
const TMP: DefaultVolume = DefaultVolume { name: "inflight-tmp", mount_path: "/tmp" };
/// vLLM's processes share more memory than the 64 MiB that a container has.
const SHARED_MEMORY: DefaultVolume = DefaultVolume { name: "inflight-shm", mount_path: "/dev/shm" };

/// The group of the image's user.
const GROUP: i64 = 65532;

/// The container has no image unless the spec names one: the plan chooses it.
pub fn build(parent: Parent<'_>, spec: &InferenceDeploymentSpec, options: TemplateOptions) -> PodTemplateSpec {
    let settings = spec.pod.clone();
    let mut labels = settings.labels;
    labels.extend(parent.selector(Component::Engine));
    let volumes = default_volumes(spec).map(|default| volume(spec, default));
    let mut pod = PodSpec {
        volumes: Some(overlay(volumes, &settings.volumes, |it| &it.name)),
        init_containers: unless_empty(settings.init_containers),
        node_selector: settings.node_selector,
        affinity: settings.affinity,
        tolerations: settings.tolerations,
        topology_spread_constraints: settings.topology_spread_constraints,
        scheduler_name: settings.scheduler_name,
        resource_claims: unless_empty(settings.resource_claims),
        runtime_class_name: settings.runtime_class_name,
        security_context: Some(security_context(spec, options)),
        automount_service_account_token: settings.service_account_name.is_none().then_some(false),
        service_account_name: settings.service_account_name,
        ..pod::spec(&spec.pod, container(parent, spec, options), spec.drain_timeout_seconds)
    };
    if options.live_keys && !is_vllm(spec) {
        api_keys::mount(&mut pod, spec);
    }
    if options.live_adapters && !is_vllm(spec) {
        adapters::mount(&mut pod, parent);
    }
    PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(labels), annotations: settings.annotations, ..ObjectMeta::default() }),
        spec: Some(pod),
    }
}

/// An empty list would change the template's hash.
fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    if items.is_empty() { None } else { Some(items) }
}

fn is_vllm(spec: &InferenceDeploymentSpec) -> bool {
    spec.engine.runtime == Runtime::Vllm
}

fn container(parent: Parent<'_>, spec: &InferenceDeploymentSpec, options: TemplateOptions) -> Container {
    let mounts = default_volumes(spec).map(|DefaultVolume { name, mount_path }| VolumeMount {
        name: name.into(),
        mount_path: mount_path.into(),
        ..VolumeMount::default()
    });
    let pre_stop =
        LifecycleHandler { sleep: Some(SleepAction { seconds: pod::PRE_STOP_SECONDS }), ..LifecycleHandler::default() };
    let mut container = Container {
        image: spec.engine.image.clone(),
        args: Some(args(spec, options)),
        env: Some(overlay(default_env(parent, spec, options), &spec.engine.env, |variable| &variable.name)),
        env_from: unless_empty(spec.engine.env_from.clone()),
        volume_mounts: Some(overlay(mounts, &spec.engine.volume_mounts, |mount| &mount.mount_path)),
        resources: spec.engine.resources.clone(),
        lifecycle: Some(Lifecycle { pre_stop: Some(pre_stop), ..Lifecycle::default() }),
        ..pod::container(Component::Engine, if is_vllm(spec) { "/health" } else { "/ready" })
    };
    // vLLM and its libraries write to many places.
    container.security_context.get_or_insert_default().read_only_root_filesystem = Some(!is_vllm(spec));
    container
}

fn default_env(parent: Parent<'_>, spec: &InferenceDeploymentSpec, options: TemplateOptions) -> Vec<EnvVar> {
    let variable = |name: &str, value: &str| EnvVar { name: name.into(), value: Some(value.into()), value_from: None };
    let mut env = vec![variable("HF_HOME", CACHE.mount_path)];
    if is_vllm(spec) && options.vllm_writable_home {
        env.push(variable("HOME", TMP.mount_path));
        env.push(variable("VLLM_CACHE_ROOT", &format!("{}/vllm", CACHE.mount_path)));
    }
    if options.hand_over_key && !is_vllm(spec) {
        env.push(pod::hand_over_key(parent));
    }
    env.extend(pod::secret("HF_TOKEN", spec.model.token_secret_ref.as_ref()));
    // vLLM and older images read no file of keys, and would be open to all without this.
    env.extend(pod::secret(api_keys::VARIABLE, spec.api_key_secret_ref.as_ref()));
    env
}

/// A later flag overrides an earlier one, so the user's may replace any but the port, which the Service relies on.
fn args(spec: &InferenceDeploymentSpec, options: TemplateOptions) -> Vec<String> {
    let model = &spec.model;
    // The definition refuses a name that vLLM would read as a flag.
    let is_positional = is_vllm(spec) && options.vllm_positional_model;
    let mut args = vec![if is_positional { pod::literal(&model.name) } else { flag("model", &model.name) }];
    if let Some(revision) = &model.revision {
        args.push(flag("revision", revision));
    }
    if let Some(name) = &model.served_name {
        args.push(flag("served-model-name", name));
    }
    args.push(flag("shutdown-timeout", spec.drain_timeout_seconds));
    if is_vllm(spec) {
        // Without it /load still answers, always with 0.
        args.push(VLLM_LOAD_TRACKING.into());
        if options.ipv6 {
            args.push(flag("host", "::"));
        }
    } else if has_gpu(spec) {
        // Such a pod must fail, not serve from its CPU, if the driver did not come with the GPU.
        args.push(flag("device", "cuda"));
    }
    args.extend(if is_positional { without_model_flag(&spec.engine.args) } else { spec.engine.args.clone() });
    args.push(flag("port", PORT));
    args
}

/// Beside a positional model vLLM would exit on it. Beside the operator's `--model` it had no effect.
fn without_model_flag(args: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        if arg == "--model" {
            args.next();
        } else if !arg.starts_with("--model=") {
            kept.push(arg.clone());
        }
    }
    kept
}

/// A whole GPU, a shared one or a MIG slice. Kubernetes wants all of these in the limits.
fn has_gpu(spec: &InferenceDeploymentSpec) -> bool {
    let mut limits = spec.engine.resources.iter().flat_map(|resources| &resources.limits).flatten();
    limits.any(|(name, count)| name.starts_with("nvidia.com/") && count.0 != "0")
}

fn default_volumes(spec: &InferenceDeploymentSpec) -> impl Iterator<Item = DefaultVolume> {
    let volumes: &[DefaultVolume] = if is_vllm(spec) { &[CACHE, TMP, SHARED_MEMORY] } else { &[CACHE, TMP] };
    volumes.iter().copied()
}

fn volume(spec: &InferenceDeploymentSpec, default: DefaultVolume) -> Volume {
    let mut volume = Volume { name: default.name.into(), ..Volume::default() };
    if default == CACHE
        && let Some(cache) = &spec.model.cache
    {
        let claim_name = cache.claim_name.clone();
        volume.persistent_volume_claim = Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
    } else {
        let medium = (default == SHARED_MEMORY).then(|| "Memory".into());
        volume.empty_dir = Some(EmptyDirVolumeSource { medium, size_limit: None });
    }
    volume
}

fn security_context(spec: &InferenceDeploymentSpec, options: TemplateOptions) -> PodSecurityContext {
    let mut context = PodSecurityContext {
        // vLLM's image runs as root.
        run_as_non_root: (!is_vllm(spec)).then_some(true),
        fs_group: (!options.omit_fs_group).then_some(GROUP),
        // Otherwise every pod start walks the whole cache.
        fs_group_change_policy: Some("OnRootMismatch".into()),
        ..pod::security_context()
    };
    context.merge_from(spec.pod.security_context.clone().unwrap_or_default());
    context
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
    use crate::cluster::CHAT;

    fn template(spec: Value) -> Value {
        template_with(spec, TemplateOptions::latest(false, false))
    }

    fn template_with(spec: Value, options: TemplateOptions) -> Value {
        json!(build(CHAT, &serde_json::from_value(spec).unwrap(), options))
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
    fn a_vllm_pod_gets_only_what_vllm_understands() {
        let engine = json!({"runtime": "VLLM", "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let pod = &template(json!({"model": {"name": "$(M)"}, "engine": engine}))["spec"];
        let container = &pod["containers"][0];
        let args = ["$$(M)", "--shutdown-timeout=300", "--enable-server-load-tracking", "--port=8000"];
        assert_eq!(container["args"], json!(args));
        assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/health");
        assert_eq!(container["volumeMounts"][2], json!({"name": "inflight-shm", "mountPath": "/dev/shm"}));
        assert_eq!(pod["volumes"][2], json!({"name": "inflight-shm", "emptyDir": {"medium": "Memory"}}));
        assert_eq!(pod["securityContext"].get("runAsNonRoot"), None);
    }

    #[test]
    fn vllm_is_not_given_a_second_model() {
        let engine = json!({"runtime": "VLLM", "args": ["--model", "a", "--model-impl=auto", "--model=b"]});
        let template = template(json!({"model": {"name": "m"}, "engine": engine}));
        let args = ["m", "--shutdown-timeout=300", "--enable-server-load-tracking", "--model-impl=auto", "--port=8000"];
        assert_eq!(template["spec"]["containers"][0]["args"], json!(args));
    }

    #[test]
    fn vllm_writes_only_to_volumes_and_compiles_into_the_cache() {
        let template = template(json!({"model": {"name": "m"}, "engine": {"runtime": "VLLM"}}));
        let expected = json!([
            {"name": "HF_HOME", "value": "/cache"},
            {"name": "HOME", "value": "/tmp"},
            {"name": "VLLM_CACHE_ROOT", "value": "/cache/vllm"},
        ]);
        assert_eq!(template["spec"]["containers"][0]["env"], expected);
    }

    #[test]
    fn only_vllm_is_told_to_listen_on_ipv6() {
        for (runtime, ipv6, is_told) in [("VLLM", true, true), ("VLLM", false, false), ("Inflight", true, false)] {
            let spec = json!({"model": {"name": "m"}, "engine": {"runtime": runtime}});
            let template = template_with(spec, TemplateOptions::latest(ipv6, false));
            let args = template["spec"]["containers"][0]["args"].as_array().unwrap();
            assert_eq!(args.contains(&json!("--host=::")), is_told, "{runtime}, IPv6: {ipv6}");
        }
    }

    #[test]
    fn where_the_platform_assigns_the_group_only_the_user_sets_one() {
        let fs_group = |omit: bool, context: Value| {
            let spec = json!({"model": {"name": "m"}, "pod": {"securityContext": context}});
            template_with(spec, TemplateOptions::latest(false, omit))["spec"]["securityContext"]["fsGroup"].as_i64()
        };
        assert_eq!(fs_group(false, json!({})), Some(65532));
        assert_eq!(fs_group(true, json!({})), None);
        assert_eq!(fs_group(true, json!({"fsGroup": 7})), Some(7));
    }

    #[test]
    fn the_grace_period_outlasts_the_pre_stop_wait_and_the_drain() {
        let pod = &template(json!({"model": {"name": "m"}, "drainTimeoutSeconds": 600}))["spec"];
        let pre_stop = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64().unwrap();
        assert!(pod["terminationGracePeriodSeconds"].as_i64().unwrap() > pre_stop + 600);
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
        let variables = template["spec"]["containers"][0]["env"].as_array().unwrap();
        let homes = Vec::from_iter(variables.iter().filter(|variable| variable["name"] == "HF_HOME"));
        assert_eq!(homes, [&json!({"name": "HF_HOME", "value": "/mine"})]);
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
            "schedulerName": "volcano",
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}],
            "initContainers": [{"name": "fetch", "image": "tools"}],
            "serviceAccountName": "reader",
            "imagePullSecrets": [{"name": "registry"}],
        });
        let template = template(json!({"model": {"name": "m"}, "pod": settings}));
        for (field, value) in settings.as_object().unwrap() {
            assert_eq!(&template["spec"][field], value, "{field}");
        }
    }
}
