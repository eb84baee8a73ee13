//! A gateway that many models and teams share, with the files that the operator and the kubelet would give it.

mod models;
mod routes;
mod teams;

use std::{fs, ops::Deref, path::PathBuf};

use axum::http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::support::{Engines, Gateway, http_client, wait_until, with_timeout};

pub struct SharedGateway {
    gateway: Gateway,
    folder: TempDir,
}

/// Its served name is `model`.
fn backend(model: &str, engines: &Engines) -> Value {
    json!({
        "port": 0, "served_name": model, "engines": engines.addresses, "refuses_other_models": true,
        "max_queued": 1000, "queue_timeout_seconds": 600, "hand_over_after_seconds": 5,
    })
}

/// Each backend answers to its served name and its adapters. Each route is a name, and backends with their weights.
fn config(backends: Value, routes: &[(&str, &[(&str, u32)])], teams: Value) -> Value {
    let mut models = json!({});
    for (name, backend) in backends.as_object().unwrap() {
        for model in backend["adapters"].as_array().into_iter().flatten().chain([&backend["served_name"]]) {
            models[model.as_str().unwrap()] = json!([{"backend": name, "model": model, "weight": 1}]);
        }
    }
    for (route, sides) in routes {
        let target = |(name, weight): &(&str, u32)| json!({"backend": name, "model": backends[name]["served_name"], "weight": weight});
        models[route] = sides.iter().map(target).collect();
    }
    json!({"backends": backends, "models": models, "teams": teams})
}

impl SharedGateway {
    /// Teams `a`, `b` and `c` have the keys `key-a`, `key-b` and `key-c`.
    pub async fn start(config: &Value) -> Self {
        Self::with_flags(config, &["--team-keys=FOLDER/teams"]).await
    }

    pub async fn with_flags(config: &Value, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("teams")).unwrap();
        for team in ["a", "b", "c"] {
            fs::write(folder.path().join("teams").join(team), format!("key-{team}\n")).unwrap();
        }
        let flags = flags.iter().chain(&["--config=FOLDER/config.json"]);
        let flags = Vec::from_iter(flags.map(|flag| flag.replace("FOLDER", folder.path().to_str().unwrap())));
        let gateway = Gateway::start(&[], &Vec::from_iter(flags.iter().map(String::as_str))).await;
        let started = Self { gateway, folder };
        started.configure(config).await;
        started
    }

    /// Two that are each other's peers.
    pub async fn pair(config: &Value) -> [Self; 2] {
        let pair = [Self::start(config).await, Self::start(config).await];
        for gateway in &pair {
            gateway.set_endpoints(&[], &[pair[0].peer_address, pair[1].peer_address]);
        }
        crate::support::wait_for_polls().await;
        pair
    }

    /// Returns once it is in force, and every engine has been found.
    pub async fn configure(&self, config: &Value) {
        let mut config = config.clone();
        config["version"] = rand::random::<u32>().into();
        fs::write(self.file("next"), config.to_string()).unwrap();
        fs::rename(self.file("next"), self.file("config.json")).unwrap();
        wait_until(async || {
            let report = self.report().await;
            let is_ready = |(name, backend): (&String, &Value)| {
                let reported = &report["backends"][name];
                reported["port"].is_u64() && reported["load"]["engines"] == backend["engines"].as_array().unwrap().len()
            };
            report["config_version"] == config["version"]
                && config["backends"].as_object().unwrap().iter().all(is_ready)
        })
        .await;
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What the operator reads.
    pub async fn report(&self) -> Value {
        self.get("/load/backends").await.json().await.unwrap()
    }

    pub async fn wait_until_held(&self, backend: &str, count: usize) {
        wait_until(async || self.report().await["backends"][backend]["load"]["queued"] == count).await;
    }

    /// Where the backend's own Service would lead.
    pub async fn url_of(&self, backend: &str) -> String {
        format!("http://127.0.0.1:{}", self.report().await["backends"][backend]["port"])
    }

    pub fn send(&self, team: &str, body: Value) -> JoinHandle<reqwest::Response> {
        send_to(&format!("http://{}/v1/chat/completions", self.address), team, body.to_string())
    }

    pub fn ask(&self, team: &str, model: &str) -> JoinHandle<reqwest::Response> {
        self.send(team, json!({"model": model}))
    }

    pub async fn metrics(&self) -> String {
        self.get("/metrics").await.text().await.unwrap()
    }
}

impl Deref for SharedGateway {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

/// Aborting the task hangs up.
fn send_to(url: &str, team: &str, body: impl Into<reqwest::Body>) -> JoinHandle<reqwest::Response> {
    let request = http_client().post(url).bearer_auth(format!("key-{team}")).body(body);
    tokio::spawn(async move { with_timeout(request.send()).await.unwrap() })
}

async fn status_of(client: JoinHandle<reqwest::Response>) -> u16 {
    client.await.unwrap().status().as_u16()
}

/// Lets one of these engines answer the call, and returns the body that it was sent.
async fn answered_by(engines: &mut Engines, client: JoinHandle<reqwest::Response>) -> Value {
    let request = engines.next_request().await;
    let body = request.body.clone();
    request.answer(StatusCode::OK, "{}");
    assert_eq!(status_of(client).await, 200);
    body
}

async fn listed_models(url: &str, team: &str) -> Vec<String> {
    let response = http_client().get(format!("{url}/v1/models")).bearer_auth(format!("key-{team}")).send().await;
    let list: Value = response.unwrap().json().await.unwrap();
    list["data"].as_array().unwrap().iter().map(|card| card["id"].as_str().unwrap().to_owned()).collect()
}

fn assert_has_line(metrics: &str, name: &str, labels: &[&str], value: u64) {
    let has_labels = |line: &&str| labels.iter().all(|label| line.contains(label));
    let named = metrics.lines().filter(|line| line.starts_with(&format!("inflight_gateway_{name}{{")));
    let values = Vec::from_iter(named.filter(has_labels).map(|line| line.rsplit(' ').next().unwrap()));
    assert_eq!(values, [value.to_string()], "{name} with {labels:?}");
}
