//! The real binary as an engine of a pool. The test is its operator.

mod memory;
mod start_check;
mod swaps;

use std::ops::Deref;
use std::process::Stdio;

use inflight_protocol::pool::{Assignment, CONFIG_VARIABLE, ListedModel, ORDER_PATH, Order, PoolConfig};
use inflight_protocol::resuming::KEY_HEADER;
use inflight_protocol::{AdapterList, Fingerprint};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::support::{Client, Process, data, eventually};

const OPERATOR_KEY: &str = "of the operator";

struct PoolEngine {
    process: Process,
    file: NamedTempFile,
}

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inflight-engine"));
    command.args(["serve", "--host", "127.0.0.1", "--port", "0", "--device", "cpu"]);
    command.env_remove("RUST_LOG").stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// `resource` is its key too.
fn assignment(resource: &str, args: &[&str]) -> Assignment {
    Assignment {
        key: resource.into(),
        template: Fingerprint(args.concat().len() as u64),
        args: args.iter().map(|&arg| arg.to_owned()).collect(),
        adapters: AdapterList::default(),
        drain_timeout_seconds: 60,
    }
}

/// One of the tiny models, of a resource with its name. All answer to one served name.
fn tiny(name: &str) -> Assignment {
    let model = format!("--model={}", data("tiny").join(name).display());
    assignment(name, &[&model, &format!("--tokenizer={}", data("tiny").display()), "--served-model-name=chat"])
}

fn completion() -> Value {
    json!({"prompt": [5], "temperature": 0, "max_tokens": 8, "ignore_eos": true})
}

impl PoolEngine {
    async fn start(mut command: Command) -> Self {
        let file = NamedTempFile::new().unwrap();
        write_config(&file, Vec::new());
        Self { process: Process::start(command.env(CONFIG_VARIABLE, file.path())).await, file }
    }

    async fn order(&self, assignment: Option<&Assignment>, hand_over: bool) {
        let order = Order { assignment: assignment.cloned(), hand_over };
        let reply = self.http.put(self.url(ORDER_PATH)).bearer_auth(OPERATOR_KEY).json(&order).send().await.unwrap();
        assert_eq!(reply.status(), 200);
    }

    async fn phase_becomes(&self, phase: &str) {
        eventually(phase, async || self.load().await["pool"]["phase"] == phase).await;
    }

    async fn serve(&self, assignment: &Assignment) {
        self.order(Some(assignment), false).await;
        self.phase_becomes("serving").await;
    }

    async fn report(&self) -> Value {
        self.http.get(self.url(ORDER_PATH)).bearer_auth(OPERATOR_KEY).send().await.unwrap().json().await.unwrap()
    }

    /// As that resource's gateway sends it.
    fn call_for(&self, resource: &str, body: &Value) -> RequestBuilder {
        self.http.post(self.url("/v1/completions")).header(KEY_HEADER, resource).json(body)
    }

    async fn post_for(&self, resource: &str, body: &Value) -> Response {
        self.call_for(resource, body).send().await.unwrap()
    }
}

fn write_config(file: &NamedTempFile, models: Vec<ListedModel>) {
    let operator_key_hash = blake3::hash(OPERATOR_KEY.as_bytes()).to_hex().to_string();
    let config = PoolConfig { version: 1 + models.len() as u32, operator_key_hash, models, start_check: None };
    std::fs::write(file, json!(config).to_string()).unwrap();
}

async fn text_of(reply: Response) -> String {
    let (status, reply) = (reply.status(), reply.json::<Value>().await.unwrap());
    assert_eq!(status, 200, "{reply}");
    reply["choices"][0]["text"].as_str().unwrap().to_owned()
}

impl Deref for PoolEngine {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.process
    }
}
