mod client;
mod process;
mod script;
mod server;
pub mod tokenizers;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use client::{Client, joined_text};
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

/// Waits for something that must happen. The bound only turns a hang into a failure.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(60), wait).await.is_ok(), "never happened: {what}");
}
