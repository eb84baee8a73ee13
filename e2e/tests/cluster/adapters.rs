//! `model.adapters` on real engines with a tiny model.

use std::time::Instant;

use anyhow::{Result, ensure};
use inflight_e2e::{Call, eventually, kubectl_shows};
use serde_json::{Value, json};

use crate::fixture::{Fixture, from_zero, names};

/// Each name has the adapter in the folder of its source's name.
fn model(adapters: &[(&str, &str)]) -> Value {
    let adapter =
        |(name, source): &(&str, &str)| json!({"name": name, "source": format!("/cache/tiny/adapters/{source}")});
    let adapters = Vec::from_iter(adapters.iter().map(adapter));
    json!({"name": "/cache/tiny", "servedName": "base", "cache": {"claimName": "models"}, "adapters": adapters})
}

/// What peft answers with this adapter.
fn expected(source: &str) -> Result<String> {
    let path = format!("{}/../engine/tests/data/adapters/{source}/expected.json", env!("CARGO_MANIFEST_DIR"));
    let cases: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let steps: Vec<Value> = serde_json::from_value(cases[0]["steps"].clone())?;
    Ok(steps.iter().map(|step| format!(" t{}", step["token"])).collect())
}

/// The reply's text, or else its status and body.
async fn ask(resource: &Fixture, model: &str) -> Result<String> {
    let body = json!({"model": model, "prompt": [5], "temperature": 0, "max_tokens": 8, "ignore_eos": true});
    let reply = Call { body: Some(body), ..resource.completion() }.send().await?;
    let answer: Value = serde_json::from_str(&reply.body)?;
    Ok(answer["choices"][0]["text"].as_str().map_or(format!("{} {answer}", reply.status), str::to_owned))
}

/// Changes the list, and returns the condition's message once it has this reason.
async fn change(resource: &Fixture, adapters: &[(&str, &str)], reason: &str) -> Result<String> {
    let started = Instant::now();
    resource.edit(json!({"model": model(adapters)})).await?;
    let generation = resource.resources().get(&resource.name).await?.metadata.generation;
    let message = eventually(async || {
        let condition = resource.wait_for_condition("AdaptersLoaded", reason).await?;
        ensure!(condition.observed_generation == generation, "it is of an earlier spec");
        Ok(condition.message)
    })
    .await?;
    eprintln!("{reason} after {:.1?}", started.elapsed());
    Ok(message)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn adapters_change_on_running_pods_and_a_bad_one_harms_nothing_else() -> Result<()> {
    let resource = Fixture::shared("tuned").await?;
    let pods =
        names(&resource.serve(json!({"model": model(&[]), "replicas": 2, "gateway": {"replicas": 1}}), 2).await?);
    let gateways = names(&resource.gateways().await?);

    change(&resource, &[("sql", "sql")], "Loaded").await?;
    assert_eq!(ask(&resource, "sql").await?, expected("sql")?);

    let message = change(&resource, &[("sql", "poem"), ("bad", "typo")], "LoadFailed").await?;
    assert!(message.starts_with("adapter bad: ") && message.contains("/typo"), "{message}");
    assert!(ask(&resource, "bad").await?.starts_with("404"));
    assert_eq!(resource.status().await?.summary.as_deref(), Some("Serving"));
    change(&resource, &[("sql", "poem")], "Loaded").await?;
    assert_eq!(ask(&resource, "sql").await?, expected("poem")?);

    resource.edit(json!({"model": {"adapters": null}})).await?;
    eventually(async || {
        ensure!(ask(&resource, "sql").await?.starts_with("404"), "it is still served");
        Ok(())
    })
    .await?;
    kubectl_shows("get configmaps -l inflight.dev/deployment=tuned -o name", "").await?;
    assert_eq!((names(&resource.pods().await?), names(&resource.gateways().await?)), (pods, gateways));
    let restarts = "get pods -l inflight.dev/deployment=tuned -o jsonpath={..restartCount}";
    kubectl_shows(restarts, "0 0 0").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn an_adapter_that_is_added_at_zero_is_listed_and_its_request_starts_a_pod_that_has_it() -> Result<()> {
    let resource = Fixture::shared("tuned-at-zero").await?;
    let mut spec = from_zero(5);
    spec["model"] = model(&[("bad", "typo")]);
    spec["gateway"] = json!({"replicas": 1});
    resource.apply(spec).await?;
    resource.wait_for_condition("Ready", "ScaledToZero").await?;
    resource.wait_for_no_engine().await?;
    resource.wait_for_condition("AdaptersLoaded", "LoadFailed").await?;

    resource.edit(json!({"model": model(&[("poem", "poem")])})).await?;
    eventually(async || {
        ensure!(resource.call("/v1/models").send().await?.body.contains(r#""poem""#), "it is not listed");
        Ok(())
    })
    .await?;
    assert!(ask(&resource, "other").await?.starts_with("404"));
    assert_eq!(resource.replicas().await?, 0);
    assert_eq!(ask(&resource, "poem").await?, expected("poem")?);
    resource.finish().await
}
