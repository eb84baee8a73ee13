//! The ways to install, upgrade and remove the operator. Its namespace enforces the restricted Pod Security level.

use anyhow::Result;
use inflight_e2e::{Traffic, kubectl, kubectl_shows, manifest, run};
use serde_json::{Value, json};

use crate::fixture::{Fixture, names, reporter, scripted, wait_for_operator};

const UPGRADE: &str = "helm upgrade --install inflight charts/inflight -n inflight-system --force-conflicts -f -";

async fn values() -> Result<String> {
    run("helm get values inflight -n inflight-system -o json", "").await
}

async fn install(values: &str, flags: &str) -> Result<()> {
    run(&format!("{UPGRADE} {flags}"), values).await?;
    wait_for_operator().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn values_are_checked_and_every_option_renders_valid_objects() -> Result<()> {
    let render = async |values: &str| run(&format!("helm template checked charts/inflight --set {values}"), "").await;
    for (values, cause) in [
        ("operator.replica=1", "replica"),
        ("operator.replicas=many", "/operator/replicas"),
        ("customMetrics.port=8080", "/customMetrics/port"),
        ("namespaced=true,customMetrics.enabled=true", "cannot go with namespaced"),
        ("customMetrics.enabled=true,customMetrics.secretName=mine", "needs customMetrics.caBundle"),
    ] {
        let refusal = render(values).await.expect_err(values).to_string();
        assert!(refusal.contains(cause), "{values}: {refusal}");
    }
    let options =
        "crds.install=false,monitoring.dashboard=true,networkPolicy.enabled=true,networkPolicy.namespaces={default}";
    let accepted = run("kubectl apply --dry-run=server -o name -f -", &render(options).await?).await?;
    assert_eq!((accepted.matches("networkpolicy").count(), accepted.matches("configmap").count()), (4, 1));
    // The cluster lacks these kinds, as it may.
    let monitoring = render("monitoring.podMonitor=true,monitoring.alerts=true,monitoring.labels.team=a").await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&monitoring)?;
    let labelled =
        objects.iter().filter(|object| object["metadata"]["labels"]["team"] == "a" && object["spec"].is_object());
    assert_eq!(
        labelled.map(|object| &object["kind"]).collect::<Vec<_>>(),
        ["PodMonitor", "PodMonitor", "PodMonitor", "PrometheusRule"]
    );
    Ok(())
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn the_metrics_port_is_one_value_for_the_process_the_pod_and_the_policy() -> Result<()> {
    let render = "helm template checked charts/inflight --set customMetrics.enabled=true,networkPolicy.enabled=true";
    // Null is what `--reuse-values` gives after a release that lacked the value.
    for (values, port) in [("", 10250), (",customMetrics.port=null", 10250), (",customMetrics.port=9443", 9443)] {
        let objects = run(&format!("{render}{values}"), "").await?;
        for place in
            [format!("address=0.0.0.0:{port}\n"), format!("containerPort: {port}}}"), format!("[{{port: {port}}}]")]
        {
            assert!(objects.contains(&place), "{values}: no {place}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn the_group_is_left_to_openshift_unless_a_value_says_otherwise() -> Result<()> {
    for (flags, is_omitted) in [
        ("", false),
        ("--set engine.fsGroup=omit", true),
        ("--api-versions security.openshift.io/v1", true),
        ("--api-versions security.openshift.io/v1 --set engine.fsGroup=null", true),
        ("--api-versions security.openshift.io/v1 --set engine.fsGroup=set", false),
    ] {
        let objects = run(&format!("helm template checked charts/inflight {flags}"), "").await?;
        assert_eq!(objects.contains("- --omit-fs-group\n"), is_omitted, "{flags}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn models_outlive_an_uninstall_and_every_kind_of_install_takes_them_up() -> Result<()> {
    let resource = Fixture::exclusive("orphan").await?;
    let values = values().await?;
    let outcome = uninstall_and_install_in_each_way(&resource, &values).await;
    // An upgrade also brings the definition up to date.
    let definition = "crd inferencedeployments.inflight.dev";
    kubectl(&format!(r#"patch {definition} --type merge -p {{"spec":{{"names":{{"shortNames":["idep","old"]}}}}}}"#))
        .await?;
    kubectl("delete apiservice v1beta1.custom.metrics.k8s.io --ignore-not-found").await?;
    install(&values, "").await?;
    outcome?;
    assert_eq!(kubectl(&format!("get {definition} -o jsonpath={{.spec.names.shortNames}}")).await?, r#"["idep"]"#);
    kubectl("wait --for=condition=Available --timeout=3m apiservice/v1beta2.custom.metrics.k8s.io").await?;
    resource.finish().await
}

async fn uninstall_and_install_in_each_way(resource: &Fixture, values: &str) -> Result<()> {
    let engines = names(&resource.serve(scripted(json!({"gateway": {"replicas": 1}})), 1).await?);
    let traffic = Traffic::start(&resource.name).await?;
    let wait_for_no_operator = async || kubectl_shows("get pods -n inflight-system -o name", "").await;
    run("helm uninstall inflight -n inflight-system", "").await?;
    wait_for_no_operator().await?;

    let plain = include_str!("../../../deploy/inflight.yaml")
        .replace("inflight-operator:0.1.0", "localhost/inflight-operator:dev")
        .replace("inflight-engine:0.1.0", "localhost/inflight-engine:dev");
    run("kubectl apply -f -", &plain).await?;
    resource.edit(json!({"replicas": 2})).await?;
    assert!(names(&resource.wait_for_rollout(2).await?).contains(&engines[0]));
    run("kubectl delete -l app.kubernetes.io/name=inflight -f -", &plain).await?;
    wait_for_no_operator().await?;
    traffic.stop_and_expect_no_failure().await?;

    another_provider_is_left_alone(values).await?;
    a_namespaced_operator_keeps_to_its_namespace(resource, values).await
}

async fn another_provider_is_left_alone(values: &str) -> Result<()> {
    let other = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "v1beta1.custom.metrics.k8s.io"},
        "spec": {"group": "custom.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100},
    });
    run("kubectl create -f -", &other.to_string()).await?;
    let refusal = install(values, "").await.unwrap_err().to_string();
    assert!(refusal.contains("v1beta1.custom.metrics.k8s.io already provides custom metrics"), "{refusal}");
    Ok(())
}

async fn a_namespaced_operator_keeps_to_its_namespace(elsewhere: &Fixture, values: &str) -> Result<()> {
    install(values, "--set namespaced=true,customMetrics.enabled=false").await?;
    kubectl("get apiservice v1beta1.custom.metrics.k8s.io").await?;
    assert_eq!(kubectl("get clusterroles,clusterrolebindings -l app.kubernetes.io/name=inflight -o name").await?, "");

    elsewhere.edit(json!({"replicas": 3})).await?;
    let inside = manifest("inside", reporter(json!({"gateway": {"replicas": 1}})));
    run("kubectl apply -n inflight-system -f -", &inside).await?;
    kubectl("wait idep/inside -n inflight-system --for=condition=RolledOut --timeout=3m").await?;
    kubectl("delete idep/inside -n inflight-system").await?;
    assert_eq!(elsewhere.replicas().await?, 2);
    Ok(())
}
