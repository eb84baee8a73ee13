//! `GET /openapi.json`. The schemas come from the types that read requests and write `/load`, so they cannot drift.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use inflight_protocol::EngineLoad;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::lora::{LoadParams, UnloadParams};
use super::openai::chat::ChatParams;
use super::openai::completions::CompletionParams;
use super::openai::messages::ConversationParams;
use super::openai::params::Params;
use super::openai::structured::StructuredParams;
use super::openai::tools::ToolParams;
use super::tokenize::{DetokenizeParams, TokenizeParams};
use crate::generate::{Generator, SamplingSpec};

fn schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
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

pub async fn openapi(State(generator): State<Arc<Generator>>) -> Json<Value> {
    let shared = [schema::<Params>(), schema::<SamplingSpec>(), schema::<StructuredParams>()];
    let with_shared = |own: &[Value]| json!({"allOf": ([own, &shared].concat())});
    let chat = with_shared(&[schema::<ConversationParams>(), schema::<ChatParams>(), schema::<ToolParams>()]);
    let completions = with_shared(&[schema::<CompletionParams>()]);
    let tokenize = json!({"anyOf": [schema::<TokenizeParams>(), schema::<ConversationParams>()]});
    let mut load = get("The requests in flight right now");
    load["get"]["responses"]["200"]["content"] = content(schema::<EngineLoad>());
    load["get"]["parameters"] =
        ["latency", "adapters"].map(|name| json!({"name": name, "in": "query", "schema": {"type": "boolean"}})).into();
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "Inflight engine", "version": env!("CARGO_PKG_VERSION")},
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"key": []}],
        "paths": {
            "/v1/chat/completions": post("Answer a chat, whole or as server-sent events", chat),
            "/v1/completions": post("Continue prompts, whole or as server-sent events", completions),
            "/tokenize": post("Turn text into token ids", tokenize),
            "/detokenize": post("Turn token ids into text", schema::<DetokenizeParams>()),
            "/v1/models": get("The served model's names"),
            "/health": get("The model can serve"),
            "/ping": get("The same as /health"),
            "/ready": get("The model can serve, and the server is not draining"),
            "/load": load,
            "/metrics": get("Prometheus metrics"),
            "/version": get("The engine's version"),
        },
    });
    if generator.options.allow_runtime_lora_updating {
        document["paths"]["/v1/load_lora_adapter"] = post("Load a LoRA adapter", schema::<LoadParams>());
        document["paths"]["/v1/unload_lora_adapter"] = post("Unload a LoRA adapter", schema::<UnloadParams>());
    }
    Json(document)
}
