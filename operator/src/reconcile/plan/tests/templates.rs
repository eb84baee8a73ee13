use serde_json::{Value, json};

use super::*;
use crate::reconcile::desired;

/// No pod has proved any template here, so each change goes straight to the Deployment.
fn next_with(before: Option<&Plan>, spec: Value, pod_defaults: &PodDefaults) -> Plan {
    Steps { plan: before.cloned(), pod_defaults: pod_defaults.clone(), ..Steps::default() }.next(spec).plan
}

fn next(before: Option<&Plan>, spec: Value, chart_image: &str, follow: bool) -> Plan {
    next_with(before, spec, &images(chart_image, follow))
}

fn images(engine: &str, follow: bool) -> PodDefaults {
    PodDefaults {
        engine_image: engine.into(),
        vllm_image: "vllm".into(),
        follow_engine_image: follow,
        ..PodDefaults::default()
    }
}

#[test]
fn a_new_chart_image_waits_until_the_pods_change_for_another_reason() {
    let first = next(None, json!({}), "v1", false);
    assert_eq!(next(Some(&first), json!({"replicas": 3}), "v2", false).template.image, "v1");
    assert_eq!(next(Some(&first), json!({"autoscaling": {"maxReplicas": 3}}), "v2", false).template.image, "v1");
    assert_eq!(next(Some(&first), json!({"engine": {"args": ["--seed=1"]}}), "v2", false).template.image, "v2");
}

#[test]
fn following_the_chart_moves_all_but_those_that_name_an_image() {
    let first = next(None, json!({}), "v1", false);
    assert_eq!(next(Some(&first), json!({}), "v2", true).template.image, "v2");
    assert_eq!(next(Some(&first), json!({"engine": {"image": "mine"}}), "v2", true).template.image, "mine");
}

#[test]
fn removing_an_image_from_the_spec_returns_to_the_charts() {
    let first = next(None, json!({"engine": {"image": "mine"}}), "v1", false);
    assert_eq!(next(Some(&first), json!({}), "v1", false).template.image, "v1");
}

#[test]
fn a_change_of_runtime_takes_that_runtimes_image() {
    let first = next(None, json!({}), "v1", false);
    assert_eq!(next(Some(&first), json!({"engine": {"runtime": "VLLM"}}), "v1", false).template.image, "vllm");
}

/// The plan that release 0.1.0 wrote for a resource with only a model and this runtime.
fn released_plan(runtime: &str) -> Plan {
    let (image, hash) = if runtime == "VLLM" { ("vllm", "72e112354fcfc2e4") } else { ("v1", "81358f2df93ddfb2") };
    serde_json::from_value(json!({"replicas": 1, "specReplicas": 1, "image": image, "templateHash": hash})).unwrap()
}

fn on_another_platform(follow: bool) -> PodDefaults {
    PodDefaults { omit_fs_group: true, pod_ip: Some("fd00::1".parse().unwrap()), ..images("v2", follow) }
}

/// If this fails, upgrading the operator would restart every engine. `TemplateOptions` says what to do instead.
#[test]
fn new_template_options_wait_until_the_pods_change_for_another_reason() {
    let defaults = on_another_platform(false);
    for runtime in ["Inflight", "VLLM"] {
        let released = released_plan(runtime);
        let scaled = json!({"engine": {"runtime": runtime}, "replicas": 3});
        assert_eq!(next_with(Some(&released), scaled, &defaults).template, released.template);

        let edit = json!({"engine": {"runtime": runtime}, "pod": {"annotations": {"a": "b"}}});
        let edited = next_with(Some(&released), edit.clone(), &defaults);
        assert_eq!(edited.template.options, desired::TemplateOptions::latest(true, true));
        assert_eq!(next(Some(&edited), edit, "v3", false).template, edited.template);
    }
}

#[test]
fn following_the_chart_brings_new_template_options_only_with_a_new_image() {
    let omits_fs_group = |runtime: &str| {
        let spec = json!({"engine": {"runtime": runtime}});
        let plan = next_with(Some(&released_plan(runtime)), spec, &on_another_platform(true));
        plan.template.options.omit_fs_group
    };
    assert_eq!([omits_fs_group("Inflight"), omits_fs_group("VLLM")], [true, false]);
}

#[test]
fn adapters_change_no_template_but_one_from_before_pods_could_follow_them() {
    let with = |names: &[&str]| {
        let adapters = Vec::from_iter(names.iter().map(|name| json!({"name": name, "source": "org/lora"})));
        json!({"model": {"name": "m", "adapters": adapters}})
    };
    let first = next(None, with(&[]), "v1", false);
    for names in [&["sql"][..], &["poem", "sql"]] {
        assert_eq!(next(Some(&first), with(names), "v2", false), first);
    }

    let options = desired::TemplateOptions { live_adapters: false, ..first.template.options };
    let spec = serde_json::from_value(with(&[])).unwrap();
    let hash = template::hash(crate::cluster::CHAT, &spec, options);
    let older = Plan { template: template::TemplateChoice { options, hash, ..first.template.clone() }, ..first };
    assert_eq!(next(Some(&older), with(&[]), "v2", false).template, older.template);
    let replaced = next(Some(&older), with(&["sql"]), "v2", false).template;
    assert!(replaced.options.live_adapters && replaced.image == "v2");
}
