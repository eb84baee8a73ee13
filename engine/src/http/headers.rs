//! Headers that proxies and load balancers exchange with the engine.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use inflight_protocol::{EngineLoad, REQUEST_ID_HEADER, WAITED_HEADER};
use serde_json::json;

/// Returns the caller's id, or a new one that the request then carries too.
pub async fn return_request_id(mut request: Request, next: Next) -> Response {
    let id = request.headers_mut().entry(REQUEST_ID_HEADER).or_insert_with(|| rand::random::<u64>().into()).clone();
    let mut response = next.run(request).await;
    response.headers_mut().insert(REQUEST_ID_HEADER, id);
    response
}

pub fn request_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(REQUEST_ID_HEADER)?.to_str().ok()?.to_owned())
}

/// How long the gateway held the request.
pub fn waited(headers: &HeaderMap) -> Duration {
    let milliseconds = headers.get(WAITED_HEADER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    Duration::from_millis(milliseconds.unwrap_or(0).into())
}

/// The W3C trace context, as far as the caller sent it.
pub fn trace_context(headers: &HeaderMap) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for name in ["traceparent", "tracestate"] {
        if let Some(value) = headers.get(name).and_then(|value| value.to_str().ok()) {
            found.push((name.to_owned(), value.to_owned()));
        }
    }
    found
}

/// Names the keywords of the request's schemas that its reply is not held to, if there are any.
pub fn unenforced_keywords(keywords: &BTreeSet<String>) -> Option<(HeaderName, HeaderValue)> {
    if keywords.is_empty() {
        return None;
    }
    let list = Vec::from_iter(keywords.iter().map(String::as_str)).join(", ");
    Some((HeaderName::from_static("x-inflight-unenforced-keywords"), list.try_into().ok()?))
}

/// The forms of an ORCA load report.
#[derive(Clone, Copy)]
pub enum LoadFormat {
    Text,
    Json,
}

pub fn load_format(headers: &HeaderMap) -> Option<LoadFormat> {
    match &headers.get("endpoint-load-metrics-format")?.as_bytes().to_ascii_lowercase()[..] {
        b"text" => Some(LoadFormat::Text),
        b"json" => Some(LoadFormat::Json),
        _ => None,
    }
}

pub fn load_report(format: LoadFormat, load: &EngineLoad) -> Option<(HeaderName, HeaderValue)> {
    let metrics = [
        ("kv_cache_usage_perc", json!(load.kv_cache_usage)),
        ("num_requests_waiting", json!(load.waiting as f64)),
        ("inflight_requests", json!(load.requests as f64)),
    ];
    let report = match format {
        LoadFormat::Text => {
            format!("TEXT {}", metrics.map(|(name, value)| format!("named_metrics.{name}={value}")).join(", "))
        }
        LoadFormat::Json => format!("JSON {}", json!({"named_metrics": serde_json::Value::from_iter(metrics)})),
    };
    Some((HeaderName::from_static("endpoint-load-metrics"), report.try_into().ok()?))
}
