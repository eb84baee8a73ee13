//! Snapshots for tests.

use serde_json::{Value, json};

use super::readings::EngineReading;
use super::*;

/// `chat` in `default`, with a serving pod for each of `loads`.
pub fn resource(mut spec: Value, mut status: Value, loads: &[Value]) -> ResourceLoad {
    spec["model"] = spec.get("model").cloned().unwrap_or(json!({"name": "org/model"}));
    status["observedGeneration"] = 1.into();
    let metadata = json!({"name": "chat", "namespace": "default", "generation": 1});
    let object = serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
    let engine = |(index, body): (usize, &Value)| EngineReading {
        name: format!("chat-{index}"),
        state: "Serving".into(),
        load: Some(Load::deserialize(body).unwrap()),
        latencies: Latencies::deserialize(&body["latency"]).ok(),
        ..EngineReading::default()
    };
    let readings = Readings { engines: loads.iter().enumerate().map(engine).collect(), ..Readings::default() };
    ResourceLoad { resource: InferenceResource::read(&object), readings }
}

pub fn condition(type_: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

/// A pod's `/load` after so many fast replies, with latencies up to 0.1 s, and slow ones, of 1 to 2 s.
pub fn load_with_latencies(running: u32, fast: u64, slow: u64) -> Value {
    let buckets = json!({"le": [0.1, 1, 2], "counts": [fast, fast, fast + slow], "count": fast + slow});
    let latency = json!({"time_to_first_token_with_wait_seconds": buckets, "inter_token_latency_seconds": buckets});
    json!({"requests": running, "running": running, "latency": latency})
}
