//! `GET /openapi.json`. The schemas come from the types that read requests and write `/load`, so they cannot drift.

use axum::Json;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::chat::ChatParams;
use super::completions::CompletionParams;
use super::conversation::Conversation;
use super::params::Params;
use super::sampling::Sampling;
use super::structured::Structured;
use super::tokenize::{DetokenizeParams, TokenizeParams};
use super::tools::ToolParams;
use crate::load::Load;

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<T>().into()
}

fn content(schema: Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

fn post(summary: &str, request: Value) -> Value {
    let error = json!({"type": "object", "properties": {"error": {"type": "object", "properties": {
        "message": {"type": "string"}, "type": {"type": "string"},
        "param": {"type": ["string", "null"]}, "code": {"type": "integer"},
    }}}});
    json!({"post": {
        "summary": summary,
        "requestBody": {"required": true, "content": content(request)},
        "responses": {
            "200": {"description": "The reply", "content": content(json!({"type": "object"}))},
            "400": {"description": "What is wrong with the request", "content": content(error)},
        },
    }})
}

fn get(summary: &str) -> Value {
    json!({"get": {"summary": summary, "responses": {"200": {"description": summary}}}})
}

pub async fn openapi() -> Json<Value> {
    let generation = |own: &[Value]| json!({"allOf": ([own, &[schema::<Params>(), schema::<Sampling>(), schema::<Structured>()]].concat())});
    let chat = generation(&[schema::<Conversation>(), schema::<ChatParams>(), schema::<ToolParams>()]);
    let mut load = get("The requests in flight right now");
    load["get"]["responses"]["200"]["content"] = content(schema::<Load>());
    load["get"]["parameters"] = json!([{"name": "latency", "in": "query", "schema": {"type": "boolean"}}]);
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Inflight engine", "version": env!("CARGO_PKG_VERSION")},
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"key": []}],
        "paths": {
            "/v1/chat/completions": post("Answer a chat, whole or as server-sent events", chat),
            "/v1/completions": post("Continue prompts, whole or as server-sent events", generation(&[schema::<CompletionParams>()])),
            "/tokenize": post("Turn text into token ids", json!({"anyOf": [schema::<TokenizeParams>(), schema::<Conversation>()]})),
            "/detokenize": post("Turn token ids into text", schema::<DetokenizeParams>()),
            "/v1/models": get("The served model's names"),
            "/health": get("The model can serve"),
            "/ping": get("The same as /health"),
            "/ready": get("The model can serve, and the server is not draining"),
            "/load": load,
            "/metrics": get("Prometheus metrics"),
            "/version": get("The engine's version"),
        },
    }))
}
