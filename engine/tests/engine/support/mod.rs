mod client;
mod process;
pub mod random_model;
mod script;
mod server;
pub mod tokenizers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

pub use client::{Client, Stream, joined_text};
pub use process::{Process, assert_says, engine, failure, tiny, tiny_copy};
pub use script::Script;
pub use server::{END, LIMITS, Server};

pub const REAL_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `base` with the fields of `more`.
pub fn merged(base: &Value, more: &Value) -> Value {
    let mut body = base.clone();
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// Waits for something that must happen. The bound only turns a hang into a failure.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(60), wait).await.is_ok(), "never happened: {what}");
}
