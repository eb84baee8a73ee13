//! What the API server accepts, refuses and fills in, from the definition alone.

use anyhow::Result;
use inflight_e2e::{kubectl, manifest, run};
use serde_json::{Value, json};

async fn dry_run(name: &str, spec: Value) -> Result<Value> {
    Ok(serde_json::from_str(&run("kubectl apply --dry-run=server -o json -f -", &manifest(name, spec)).await?)?)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn mistakes_are_refused_at_apply_with_their_cause() {
    let with = |field: &str, value: Value| json!({"model": {"name": "m"}, field: value});
    let plain = || with("replicas", json!(1));
    let too_long = "a".repeat(56);
    let mut asleep_with_no_gateway = with("autoscaling", json!({"minReplicas": 0, "maxReplicas": 2}));
    asleep_with_no_gateway["gateway"] = json!({"enabled": false});
    let sql = json!({"name": "sql", "source": "org/sql"});
    let cases = [
        ("adapter-twice", json!({"model": {"name": "m", "adapters": [sql, sql]}}), "Duplicate value"),
        ("vllm-adapter", json!({"model": {"name": "m", "adapters": [sql]}, "engine": {"runtime": "VLLM"}}), "--lora"),
        (
            "bounds",
            with("autoscaling", json!({"minReplicas": 3, "maxReplicas": 2})),
            "minReplicas is above maxReplicas",
        ),
        ("zero", asleep_with_no_gateway, "only the gateway can wake"),
        ("joined-to-none", with("gateway", json!({"name": "llm", "enabled": false})), "remove one of the two"),
        ("far-gateway", with("gateway", json!({"name": "other/llm"})), "spec.gateway.name"),
        ("runtime", with("engine", json!({"runtime": "vllm"})), r#"supported values: "Inflight", "VLLM""#),
        ("flag", json!({"model": {"name": "--help"}, "engine": {"runtime": "VLLM"}}), "starts with '-' as a flag"),
        ("target", with("autoscaling", json!({"maxReplicas": 2, "targetRequests": 0})), "targetRequests"),
        ("unbounded", with("autoscaling", json!({})), "maxReplicas: Required"),
        ("negative", with("replicas", json!(-1)), "spec.replicas"),
        ("truth", with("engine", json!({"resources": {"limits": {"cpu": true}}})), "limits.cpu"),
        ("list", with("engine", json!({"resources": {"limits": {"cpu": [1]}}})), "limits.cpu"),
        ("map", with("gateway", json!({"resources": {"requests": {"cpu": {}}}})), "requests.cpu"),
        ("typo", with("replica", json!(1)), "unknown field"),
        ("twice", with("engine", json!({"env": [{"name": "A"}, {"name": "A"}]})), "Duplicate value"),
        ("no-model", json!({}), "spec.model: Required"),
        ("empty-model", json!({"model": {"name": ""}}), "spec.model.name"),
        (too_long.as_str(), plain(), "at most 55"),
        ("llama-3.2", plain(), "also names a Service"),
        ("7b", plain(), "starting with a letter"),
        ("chat-engine", plain(), "reserved"),
        ("chat-gateway", plain(), "reserved"),
    ];
    for (name, spec, cause) in cases {
        let refusal = dry_run(name, spec).await.expect_err(name).to_string();
        assert!(refusal.contains(cause), "{name}: {refusal}");
    }
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn defaults_are_filled_in_but_not_the_delay() -> Result<()> {
    let stored = dry_run(&"a".repeat(55), json!({"model": {"name": "m"}, "autoscaling": {"maxReplicas": 3}})).await?;
    let spec = &stored["spec"];
    assert_eq!(spec["autoscaling"], json!({"minReplicas": 1, "maxReplicas": 3, "targetRequests": 8}));
    assert_eq!([&spec["replicas"], &spec["drainTimeoutSeconds"]], [1, 300]);
    assert_eq!(
        spec["gateway"],
        json!({"enabled": true, "replicas": 2, "maxQueued": 1000, "queueTimeoutSeconds": 600, "handOverAfterSeconds": 5})
    );
    Ok(())
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn the_definitions_and_every_example_pass_a_client_side_apply() -> Result<()> {
    // In a namespace where no other test has a resource with an example's name.
    let applied =
        kubectl("apply --dry-run=server -n kube-public -o name -f crds -f deploy/ingress.yaml -f crds/examples")
            .await?;
    let mut num_examples = 0;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../crds/examples"))? {
        num_examples += std::fs::read_to_string(file?.path())?.matches("\nkind: ").count();
    }
    assert_eq!(applied.lines().count(), 4 + num_examples, "{applied}");
    Ok(())
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_gateway_needs_no_spec_and_its_mistakes_are_refused_at_apply() -> Result<()> {
    let dry_run = async |spec: Value| {
        let kind = json!({"apiVersion": "inflight.dev/v1alpha1", "kind": "InferenceGateway", "metadata": {"name": "llm"}, "spec": spec});
        run("kubectl apply --dry-run=server -o jsonpath={.spec.replicas} -f -", &kind.to_string()).await
    };
    assert_eq!(dry_run(Value::Null).await?, "2");
    let teams = |teams: Value| json!({"keysSecretRef": {"name": "keys"}, "teams": teams});
    let route = |to: Value| json!({"routes": [{"model": "chat", "to": to}]});
    for (spec, cause) in [
        (json!({"teams": [{"name": "a"}]}), "set keysSecretRef"),
        (json!({"engineKeySecretRef": {"name": "a", "key": "b"}}), "would open every model"),
        (teams(json!([{"name": "a"}, {"name": "a"}])), "Duplicate value"),
        (teams(json!([{"name": "a b"}])), "teams[0].name"),
        (teams(json!([{"name": "a", "share": 0}])), "teams[0].share"),
        (route(json!([])), "routes[0].to"),
        (route(json!([{"name": "a", "weight": 0}])), "weight is above 0"),
        (route(json!([{"name": "a"}, {"name": "a"}])), "Duplicate value"),
    ] {
        let refusal = dry_run(spec).await.expect_err(cause).to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}
