//! The objects that a resource owns: made, repaired, left alone and removed.

use std::time::{Duration, Instant};

use anyhow::Result;
use inflight_e2e::{ResourceHandle, eventually, kubectl, kubectl_shows, manifest, run};
use serde_json::json;

use crate::fixture::{Fixture, remove, reporter, start_operator, stop_operator, upgrade_chart};

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_resource_becomes_ready_and_its_objects_are_deleted_with_it() -> Result<()> {
    let resource = Fixture::shared("whole-life").await?;
    resource.apply(reporter(json!({"replicas": 2, "gateway": {"replicas": 1}}))).await?;
    kubectl("wait idep/whole-life --for=condition=Ready --timeout=3m").await?;
    resource.set_load(&resource.wait_for_rollout(2).await?[0], 5).await?;

    kubectl_shows("get idep whole-life -o jsonpath={.status.requests}", "5").await?;
    let table = kubectl("get idep whole-life").await?;
    let cells: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(6).collect()).collect();
    assert_eq!(
        cells,
        [
            ["NAME", "READY", "DESIRED", "REQUESTS", "MODEL", "STATUS"],
            ["whole-life", "2", "2", "5", "org/model", "Serving"]
        ]
    );
    assert_eq!(resource.status().await?.url.as_deref(), Some("http://whole-life.default.svc:8000"));

    kubectl("delete idep whole-life").await?;
    let kinds = "deployments,services,pods,pdb,serviceaccounts,roles,rolebindings";
    kubectl_shows(&format!("get {kinds} -l inflight.dev/deployment=whole-life -o name"), "").await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn drift_is_repaired() -> Result<()> {
    let resource = Fixture::shared("drift").await?;
    resource.apply(reporter(json!({"autoscaling": {"maxReplicas": 8}}))).await?;
    resource.wait_for_rollout(1).await?;

    kubectl("scale deployment drift --replicas=3").await?;
    kubectl_shows("get deployment drift -o jsonpath={.spec.replicas}", "1").await?;
    kubectl("set image deployment/drift engine=localhost/wrong:1").await?;
    kubectl_shows("get deployment drift -o jsonpath={..image}", "localhost/inflight-stand-in:dev").await?;
    kubectl("set selector service drift app=wrong").await?;
    kubectl_shows(r"get service drift -o jsonpath={.spec.selector.inflight\.dev/deployment}", "drift").await?;
    kubectl(r#"patch service drift --type=json -p [{"op":"replace","path":"/spec/ports/0/port","value":80}]"#).await?;
    kubectl_shows("get service drift -o jsonpath={..port}", "8000").await?;
    kubectl("label service drift inflight.dev/deployment-").await?;
    kubectl_shows("get services -l inflight.dev/deployment=drift -o name", "service/drift\n").await?;
    kubectl("delete deployment,service drift").await?;
    kubectl_shows("get deployment,service drift -o name", "deployment.apps/drift\nservice/drift\n").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn objects_of_the_same_name_are_never_adopted() -> Result<()> {
    let resource = Fixture::shared("taken").await?;
    kubectl("create deployment taken --image=localhost/other:1 --replicas=0").await?;
    kubectl("create service clusterip taken --tcp=80").await?;
    kubectl("label service taken inflight.dev/deployment=taken").await?;
    resource.apply(reporter(json!({}))).await?;

    for kind in ["Deployment", "Service"] {
        eventually(async || {
            let ready = resource.wait_for_condition("Ready", "NameTaken").await?;
            anyhow::ensure!(
                ready.status == "False" && ready.message.starts_with(&format!("{kind} taken ")),
                "{ready:?}"
            );
            Ok(())
        })
        .await?;
        let foreign_object = kubectl(&format!("get {kind} taken -o json --show-managed-fields")).await?;
        assert!(
            !foreign_object.contains("inflight-operator") && !foreign_object.contains("ownerReferences"),
            "{foreign_object}"
        );
        kubectl(&format!("delete {kind} taken")).await?;
    }
    resource.wait_for_condition("Ready", "Serving").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn model_names_reach_the_process_as_written() -> Result<()> {
    let resource = Fixture::shared("text").await?;
    let mut spec = reporter(json!({}));
    spec["model"] = json!({"name": "-rf $(HF_HOME)", "servedName": "$$(HF_HOME); $"});
    resource.apply(spec).await?;
    let args = resource.pod(&resource.wait_for_rollout(1).await?[0]).get("/args").await?;
    assert_eq!([&args[0], &args[1]], ["--model=-rf $(HF_HOME)", "--served-model-name=$$(HF_HOME); $"]);
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_refused_edit_is_reported_and_the_running_pods_still_scale() -> Result<()> {
    let resource = Fixture::shared("refused").await?;
    resource.apply(reporter(json!({"autoscaling": {"maxReplicas": 8}}))).await?;
    let pods = resource.wait_for_rollout(1).await?;

    resource.edit(json!({"engine": {"volumeMounts": [{"name": "no-such-volume", "mountPath": "/data"}]}})).await?;
    assert!(resource.wait_for_condition("Ready", "Refused").await?.message.contains("no-such-volume"));
    resource.set_load(&pods[0], 16).await?;
    resource.wait_for_scalings(&["Scaled from 1 to 2: ceil(16 requests / 8 per replica) = 2"]).await?;
    assert_eq!(resource.replicas().await?, 2);

    resource.edit(json!({"engine": {"volumeMounts": null}})).await?;
    resource.wait_for_rollout(2).await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn an_unparsable_resource_is_reported_and_stops_no_other() -> Result<()> {
    let good = Fixture::exclusive("parsable").await?;
    let bad = ResourceHandle::named("unparsable").await?;
    remove(&bad).await?;

    // As after a downgrade: the object was stored under a definition that allowed more.
    let set_type = async |type_: &str| {
        let path =
            "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/pod/properties/priorityClassName/type";
        let patch = json!([{"op": "replace", "path": path, "value": type_}]);
        kubectl(&format!("patch crd inferencedeployments.inflight.dev --type=json -p {patch}")).await
    };
    // A running operator could write the object's status while the looser definition is still in place.
    stop_operator().await?;
    set_type("integer").await?;
    let unparsable = manifest(&bad.name, reporter(json!({"pod": {"priorityClassName": 7}})));
    let stored = eventually(async || run("kubectl create -f -", &unparsable).await).await;
    set_type("string").await?;

    // A new operator meets it in its first list.
    start_operator().await?;
    stored?;
    good.apply(reporter(json!({}))).await?;
    good.wait_for_rollout(1).await?;
    assert!(bad.wait_for_condition("Ready", "InvalidSpec").await?.message.contains("pod.priorityClassName"));
    remove(&bad).await?;
    good.finish().await
}

/// Server-side applies of the kinds that the operator writes, as the API server counts them, no-ops included.
/// Kubernetes' own controllers apply other kinds.
async fn applies() -> Result<u64> {
    let metrics = kubectl("get --raw /metrics").await?;
    let kinds = [
        "inferencedeployments",
        "configmaps",
        "deployments",
        "services",
        "poddisruptionbudgets",
        "serviceaccounts",
        "roles",
        "rolebindings",
    ];
    let ours = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(r#"verb="APPLY""#)
            && kinds.iter().any(|kind| line.contains(&format!(r#",resource="{kind}""#)))
    };
    metrics.lines().filter(ours).map(|line| Ok(line.rsplit(' ').next().unwrap().parse::<u64>()?)).sum()
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn an_idle_resource_causes_no_writes_and_a_busy_one_few() -> Result<()> {
    let resource = Fixture::exclusive("idle").await?;
    let at_start = applies().await?;
    // The API server stores "0.5" as "500m", which a plain comparison would take for drift.
    let engine = json!({"resources": {"limits": {"cpu": "0.5"}}});
    let autoscaling = json!({"maxReplicas": 2, "scaleDownDelaySeconds": 1});
    resource.apply(reporter(json!({"engine": engine, "autoscaling": autoscaling, "gateway": {"replicas": 1}}))).await?;
    let pods = resource.wait_for_rollout(1).await?;
    resource.wait_for_routing().await?;
    resource.wait_for_condition("LoadKnown", "Reporting").await?;

    assert!(applies().await? >= at_start + 3, "the counter missed the writes that made the resource");
    // A status that is not urgent may still be on its way. Writes that never end leave no such pause.
    let once_ready = eventually(async || {
        let before = applies().await?;
        tokio::time::sleep(Duration::from_secs(8)).await;
        let writes = applies().await? - before;
        anyhow::ensure!(writes == 0, "{writes} writes while idle");
        Ok(before)
    })
    .await?;

    let start = Instant::now();
    for requests in (1..8).cycle().take(24) {
        resource.set_load(&pods[0], requests).await?;
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let writes = applies().await? - once_ready;
    assert!((1..=1 + start.elapsed().as_secs() / 5).contains(&writes), "{writes} writes in {:?}", start.elapsed());
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_new_chart_image_reaches_running_resources_only_when_asked_to() -> Result<()> {
    let resource = Fixture::exclusive("pinned").await?;
    let image = "get deployment pinned -o jsonpath={..image}";
    resource.apply(json!({"model": {"name": "org/model"}, "replicas": 0, "gateway": {"enabled": false}})).await?;
    kubectl_shows(image, "localhost/inflight-engine:dev").await?;

    let upgrades = async {
        upgrade_chart("engine.image.tag=next").await?;
        resource.edit(json!({"autoscaling": {"maxReplicas": 1}})).await?;
        resource.wait_for_scalings(&["Scaled from 0 to 1: 0 wanted, and minReplicas is 1"]).await?;
        let kept = kubectl(image).await?;
        upgrade_chart("engine.followChartImage=true").await?;
        kubectl_shows(image, "localhost/inflight-engine:next").await?;
        anyhow::Ok(kept)
    };
    let kept = upgrades.await;
    upgrade_chart("engine.image.tag=dev,engine.followChartImage=false").await?;
    assert_eq!(kept?, "localhost/inflight-engine:dev");
    resource.finish().await
}
