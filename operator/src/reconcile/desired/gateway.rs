//! What either kind of gateway has: a Deployment, and the one permission that it needs, to watch its namespace's EndpointSlices.

use std::collections::BTreeMap;

use inflight_crds::{DEPLOYMENT_LABEL, GATEWAY_LABEL, PodSettings};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{
            Container, EnvVar, PodSpec, PodTemplateSpec, ResourceRequirements, ServiceAccount, TopologySpreadConstraint,
        },
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use super::{
    common::{self, metadata, selector},
    pod::{self, flag},
};
use crate::cluster::{Component::Gateway, Parent};

/// Enough for some 5,000 streams. Without a quota that demands one there is no limit, since throttling delays tokens.
const QUOTA_CPU_LIMIT: &str = "500m";

/// How one gateway's pods differ from another's.
pub struct GatewayPods<'a> {
    /// Of these, the count and the fields of a Pod apply.
    pub settings: inflight_crds::Gateway,
    /// And of these, the priority class and the image's Secrets.
    pub pod_settings: &'a PodSettings,
    pub image: &'a str,
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub drain_seconds: i32,
}

impl GatewayPods<'_> {
    /// `live` is the Deployment as it is, if there is one.
    pub fn deployment(
        self,
        parent: Parent<'_>,
        live: Option<&Deployment>,
        mount: impl FnOnce(&mut PodSpec),
    ) -> Deployment {
        let settings = self.settings;
        let mut args = vec!["gateway".to_owned()];
        args.extend(self.args);
        args.extend([flag("linger", pod::PRE_STOP_SECONDS), flag("shutdown-timeout", self.drain_seconds)]);
        let container = Container {
            image: Some(self.image.into()),
            args: Some(args),
            env: Some(self.env),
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
            ..pod::spec(self.pod_settings, container, self.drain_seconds)
        };
        mount(&mut pod);
        let mut labels = settings.labels;
        // With either, the Service of another resource would select these pods.
        labels.remove(DEPLOYMENT_LABEL);
        labels.remove(GATEWAY_LABEL);
        labels.extend(parent.selector(Gateway));
        let metadata = ObjectMeta { labels: Some(labels), annotations: settings.annotations, ..ObjectMeta::default() };
        let template = PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) };
        common::deployment(parent, Gateway, template, settings.replicas, None)
    }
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
