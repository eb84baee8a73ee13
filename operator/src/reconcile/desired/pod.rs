//! What engine and gateway pods have in common. A change to an engine's must depend on `TemplateOptions`.

use inflight_crds::{PORT, PodSettings, SecretKey};
use inflight_policy::PRE_STOP_WAIT;
use inflight_protocol::resuming::KEY_VARIABLE;
use k8s_openapi::{
    api::core::v1::{
        Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction, PodSecurityContext, PodSpec,
        Probe, SeccompProfile, SecretKeySelector, SecurityContext, Volume, VolumeMount,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};

use crate::cluster::{Component, Parent};

pub const PRE_STOP_SECONDS: i64 = PRE_STOP_WAIT.as_secs() as i64;

/// Time after the drain to tell the last clients and exit.
const EXIT_SECONDS: i64 = 10;

/// To download and load the model.
pub const START_SECONDS: i32 = 3600;

pub fn spec(settings: &PodSettings, container: Container, drain_seconds: i32) -> PodSpec {
    PodSpec {
        containers: vec![container],
        priority_class_name: settings.priority_class_name.clone(),
        image_pull_secrets: settings.image_pull_secrets.clone(),
        security_context: Some(security_context()),
        // A Service named vllm would set VLLM_PORT to a URL.
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(PRE_STOP_SECONDS + i64::from(drain_seconds) + EXIT_SECONDS),
        ..PodSpec::default()
    }
}

pub fn security_context() -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..PodSecurityContext::default()
    }
}

pub fn container(component: Component, ready_path: &str) -> Container {
    Container {
        name: component.name().into(),
        ports: Some(vec![ContainerPort {
            name: Some("http".into()),
            container_port: PORT.into(),
            protocol: Some("TCP".into()),
            ..ContainerPort::default()
        }]),
        startup_probe: Some(probe("/health", 1, START_SECONDS)),
        readiness_probe: Some(probe(ready_path, 2, 5)),
        liveness_probe: Some(probe("/health", 10, 6)),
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

/// "=" keeps a leading "-" from reading as a flag.
pub fn flag(name: &str, value: impl ToString) -> String {
    format!("--{name}={}", literal(&value.to_string()))
}

/// "$$" keeps the kubelet from expanding "$(NAME)".
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn secret(variable: &str, source: Option<&SecretKey>) -> Option<EnvVar> {
    let SecretKey { name, key } = source?.clone();
    let secret_key_ref = Some(SecretKeySelector { name, key, optional: None });
    Some(EnvVar {
        name: variable.into(),
        value: None,
        value_from: Some(EnvVarSource { secret_key_ref, ..EnvVarSource::default() }),
    })
}

/// Tells a resource's gateways from its clients. The UID is random, and reading it takes a right to the cluster's API.
pub fn hand_over_key(parent: Parent<'_>) -> EnvVar {
    EnvVar { name: KEY_VARIABLE.into(), value: Some(parent.uid.into()), value_from: None }
}

/// Mounts `volume` at `folder`, and names its `file` in a variable. An older image would exit on a flag.
pub fn mount_file(pod: &mut PodSpec, volume: Volume, folder: &str, file: &str, variable: &str) {
    for container in &mut pod.containers {
        let mount = VolumeMount {
            name: volume.name.clone(),
            mount_path: folder.into(),
            read_only: Some(true),
            ..VolumeMount::default()
        };
        container.volume_mounts.get_or_insert_default().push(mount);
        let variable = EnvVar { name: variable.into(), value: Some(format!("{folder}/{file}")), value_from: None };
        container.env.get_or_insert_default().push(variable);
    }
    pod.volumes.get_or_insert_default().push(volume);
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
