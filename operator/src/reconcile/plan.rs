//! The two choices that depend on earlier ones: how many pods, and which image. Pure.

use std::{collections::BTreeMap, time::Duration};

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodTemplateSpec};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::policy::{self, Decision, Observations};

/// The plan is written with the Deployment that carries it out, so a restart finds it, whatever has drifted.
const ANNOTATION: &str = "inflight.dev/plan";

/// The image of resources that name none.
pub struct DefaultImage {
    pub name: String,
    /// Whether running resources move to it at once.
    pub follow: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub replicas: i32,
    /// `spec.replicas` when the plan was made. Only a change to it counts, so leaving autoscaling keeps the live count.
    pub spec_replicas: i32,
    pub image: String,
    /// Of the pod template without a default image, to tell when the pods change for another reason.
    pub template_hash: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Scaling {
    pub from: i32,
    pub to: Decision,
}

impl Plan {
    pub fn next(
        before: Option<&Self>,
        spec: &InferenceDeploymentSpec,
        template: &PodTemplateSpec,
        default_image: &DefaultImage,
        observations: &Observations,
        now: Duration,
    ) -> (Self, Option<Scaling>) {
        let template_hash = blake3::hash(json!(template).to_string().as_bytes()).to_hex()[..16].to_owned();
        let kept = before.filter(|before| before.template_hash == template_hash && !default_image.follow);
        let image = spec.engine.image.as_ref().or(kept.map(|kept| &kept.image)).unwrap_or(&default_image.name).clone();

        let scaling = before.and_then(|before| before.scaling(spec, observations, now));
        let first = spec.autoscaling.as_ref().map_or(spec.replicas, |autoscaling| autoscaling.min_replicas);
        let replicas = scaling.as_ref().map(|it| it.to.replicas).or(before.map(|it| it.replicas)).unwrap_or(first);
        (Self { replicas, spec_replicas: spec.replicas, image, template_hash }, scaling)
    }

    fn scaling(&self, spec: &InferenceDeploymentSpec, observations: &Observations, now: Duration) -> Option<Scaling> {
        let to = match &spec.autoscaling {
            Some(autoscaling) => policy::decide(autoscaling, self.replicas, observations, now)?,
            None if spec.replicas == self.spec_replicas || spec.replicas == self.replicas => return None,
            None => Decision { replicas: spec.replicas, explanation: format!("spec.replicas is {}", spec.replicas) },
        };
        Some(Scaling { from: self.replicas, to })
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        [(ANNOTATION.to_owned(), json!(self).to_string())].into()
    }

    /// If the annotation was lost, as by `kubectl replace`, the live count still stands until the policy moves it.
    pub fn recorded_on(deployment: &Deployment) -> Option<Self> {
        deployment.annotations().get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).or_else(|| {
            let replicas = deployment.spec.as_ref()?.replicas?;
            Some(Self { replicas, spec_replicas: replicas, image: String::new(), template_hash: String::new() })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::reconcile::{
        desired::{self, CHAT},
        template,
    };

    fn next(before: Option<&Plan>, mut spec: Value, chart_image: &str, follow: bool) -> Plan {
        spec["model"]["name"] = "org/model".into();
        let spec = serde_json::from_value(spec).unwrap();
        let image = DefaultImage { name: chart_image.into(), follow };
        Plan::next(before, &spec, &template::build(CHAT, &spec), &image, &Observations::default(), Duration::ZERO).0
    }

    #[test]
    fn removing_autoscaling_keeps_the_live_count_until_replicas_changes() {
        let scaled = next(None, json!({"autoscaling": {"minReplicas": 4, "maxReplicas": 8}}), "v1", false);
        let handed_over = next(Some(&scaled), json!({}), "v1", false);
        let resized = next(Some(&handed_over), json!({"replicas": 2}), "v1", false);
        assert_eq!([scaled.replicas, handed_over.replicas, resized.replicas], [4, 4, 2]);
    }

    #[test]
    fn a_new_chart_image_waits_until_the_pods_change_for_another_reason() {
        let first = next(None, json!({}), "v1", false);
        assert_eq!(next(Some(&first), json!({"replicas": 3}), "v2", false).image, "v1");
        assert_eq!(next(Some(&first), json!({"autoscaling": {"maxReplicas": 3}}), "v2", false).image, "v1");
        assert_eq!(next(Some(&first), json!({"engine": {"args": ["--seed=1"]}}), "v2", false).image, "v2");
    }

    #[test]
    fn following_the_chart_moves_all_but_those_that_name_an_image() {
        let first = next(None, json!({}), "v1", false);
        assert_eq!(next(Some(&first), json!({}), "v2", true).image, "v2");
        assert_eq!(next(Some(&first), json!({"engine": {"image": "mine"}}), "v2", true).image, "mine");
    }

    #[test]
    fn removing_an_image_from_the_spec_returns_to_the_charts() {
        let first = next(None, json!({"engine": {"image": "mine"}}), "v1", false);
        assert_eq!(next(Some(&first), json!({}), "v1", false).image, "v1");
    }

    #[test]
    fn a_restart_recovers_the_plan_and_not_the_drift() {
        let plan = next(None, json!({"replicas": 3}), "v1", false);
        let mut deployment = desired::deployment(CHAT, PodTemplateSpec::default(), &plan);
        deployment.spec.as_mut().unwrap().replicas = Some(7);
        assert_eq!(Plan::recorded_on(&deployment), Some(plan));

        deployment.metadata.annotations = None;
        let recovered = Plan::recorded_on(&deployment);
        assert_eq!(next(recovered.as_ref(), json!({"autoscaling": {"maxReplicas": 8}}), "v1", false).replicas, 7);
        assert_eq!(next(recovered.as_ref(), json!({"replicas": 3}), "v1", false).replicas, 3);
    }
}
