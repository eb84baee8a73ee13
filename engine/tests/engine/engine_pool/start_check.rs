//! The first pods of an edited pool.

use inflight_protocol::pool::{CONFIG_VARIABLE, ListedModel, PoolConfig, StartCheck, TEMPLATE_VARIABLE};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{command, tiny};
use crate::support::Process;

fn file_that_requires(names: &[&str]) -> NamedTempFile {
    let listed = |&name: &&str| ListedModel { resource: name.into(), args: tiny(name).args, adapters: Vec::new() };
    let check = StartCheck { template: "new".into(), models: names.iter().map(listed).collect() };
    let config = PoolConfig { start_check: Some(check), ..PoolConfig::default() };
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(config).to_string()).unwrap();
    file
}

#[tokio::test]
async fn it_is_ready_and_empty_once_each_required_model_has_loaded() {
    let file = file_that_requires(&["llama3", "qwen2"]);
    let engine = Process::start(command().env(CONFIG_VARIABLE, file.path()).env(TEMPLATE_VARIABLE, "new")).await;
    assert_eq!(engine.load().await["pool"]["phase"], "empty");
}

#[tokio::test]
async fn it_exits_and_names_the_resource_if_its_flags_break_a_required_model() {
    let file = file_that_requires(&["llama3"]);
    let mut command = command();
    command.env(CONFIG_VARIABLE, file.path()).arg("--max-model-len=99999999");
    // A pod from before the edit is not checked when it restarts.
    let old = Process::start(command.env(TEMPLATE_VARIABLE, "old")).await;
    assert_eq!(old.get("/ready").await.status(), 200);

    let output = command.env(TEMPLATE_VARIABLE, "new").output().await.unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{log}");
    let last_line = log.lines().last().unwrap();
    assert!(last_line.contains("the model of llama3 does not load") && last_line.contains("--max-model-len"), "{log}");
}
