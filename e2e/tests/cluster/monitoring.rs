//! The queries that are shipped, put to a real Prometheus that scrapes real pods.

use anyhow::{Result, ensure};
use inflight_e2e::{Call, Traffic, eventually, kubectl};
use reqwest::Url;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, scripted},
    shared_gateway::{SharedGateway, join},
};

fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_str(include_str!("../../../charts/inflight/files/dashboard.json"))?;
    let list = |value: &Value| value.as_array().unwrap().clone();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let variables = list(&dashboard["templating"]["list"]).into_iter().filter_map(|variable| {
        let (series, label) = variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(", ")?;
        // `unless on (label) vector(0)` removes the series that lack the label, as `label_values` would.
        Some(format!("{series} unless on ({}) vector(0)", label.trim_end_matches(')')))
    });
    let queries = targets.map(|target| target["expr"].as_str().unwrap().to_owned()).chain(variables);
    let filled = |query: String| {
        query.replace("$namespace", "default").replace("$deployment", "watched").replace("$__rate_interval", "1m")
    };
    Ok(queries.map(filled).collect())
}

fn adapter_queries() -> Result<Vec<String>> {
    let values: Value = serde_saphyr::from_str(include_str!("../../../deploy/prometheus-adapter.yaml"))?;
    let mut queries = Vec::new();
    for (rule, label) in values["rules"]["custom"].as_array().unwrap().iter().zip(["pod", "deployment"]) {
        let series = rule["seriesQuery"].as_str().unwrap();
        let query = (rule["metricsQuery"].as_str().unwrap())
            .replace("<<.Series>>", series.split('{').next().unwrap())
            .replace("<<.LabelMatchers>>", &format!(r#"namespace="default",{label}=~"watched.*""#))
            .replace("<<.GroupBy>>", label);
        queries.extend([series.to_owned(), query]);
    }
    Ok(queries)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn every_query_of_the_dashboard_and_the_adapter_rules_returns_data() -> Result<()> {
    let resource = Fixture::shared("watched").await?;
    kubectl("apply -f e2e/tests/cluster/prometheus.yaml").await?;
    let gateway = SharedGateway::named("watched-shared").await?;
    let member = resource.neighbor("watched-member").await?;
    gateway.apply(json!({"replicas": 1})).await?;
    let serving = resource.serve(scripted(json!({"gateway": {"replicas": 1}})), 1);
    tokio::try_join!(serving, join(&member, gateway.member("chat", json!({}))))?;
    let traffic = tokio::try_join!(Traffic::start(&resource.name), Traffic::start(&member.name))?;
    eventually(async || gateway.ask("", "refused").await).await?;

    let queries = [dashboard_queries()?, adapter_queries()?].concat();
    assert!(queries.len() > 20);
    for query in queries {
        let call = Call::get(Url::parse_with_params("http://prometheus/api/v1/query", [("query", &query)])?);
        eventually(async || {
            let reply: Value = serde_json::from_str(&call.send().await?.body)?;
            let value = reply["data"]["result"][0]["value"][1].as_str().and_then(|text| text.parse::<f64>().ok());
            ensure!(value.is_some_and(f64::is_finite), "{query} gives {reply}");
            Ok(())
        })
        .await?;
    }
    tokio::try_join!(traffic.0.stop_and_expect_no_failure(), traffic.1.stop_and_expect_no_failure())?;
    tokio::try_join!(gateway.finish(), member.finish())?;
    kubectl("delete -f e2e/tests/cluster/prometheus.yaml --wait=false").await?;
    resource.finish().await
}
