//! `GET /openapi.json`. The schemas come from the types that read requests and write `/load`, so they cannot drift.

use axum::Json;
use axum::extract::State;
use inflight_protocol::EngineLoad;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Task;
use super::anthropic::MessageParams;
use super::anthropic::request::PromptParams;
use super::lora::{LoadParams, UnloadParams};
use super::openai::chat::ChatParams;
use super::openai::completions::CompletionParams;
use super::openai::embeddings::EmbeddingParams;
use super::openai::responses::request::ResponseParams;
use super::params::Params;
use super::params::conversation::TemplateParams;
use super::params::messages::ConversationParams;
use super::params::structured::StructuredParams;
use super::params::tools::ToolParams;
use super::pooling_dialect::PoolingParams;
use super::ranking::{RERANK_PATHS, RerankParams, SCORE_PATHS, ScoreParams};
use super::tokenize::{DetokenizeParams, TokenizeParams};
use crate::frontend::TruncationParams;
use crate::generate::{SamplingSpec, TokenFilterSpec};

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

fn anthropic_post(summary: &str, request: Value) -> Value {
    let mut route = post(summary, request);
    route["post"]["responses"]["400"]["content"] = content(json!({"type": "object", "properties": {
        "type": {"const": "error"},
        "error": {"type": "object", "properties": {"type": {"type": "string"}, "message": {"type": "string"}}},
    }}));
    route
}

fn get(summary: &str) -> Value {
    json!({"get": {"summary": summary, "responses": {"200": {"description": summary}}}})
}

fn generation_paths() -> Value {
    let shared = [
        schema::<Params>(),
        schema::<SamplingSpec>(),
        schema::<StructuredParams>(),
        schema::<TokenFilterSpec>(),
        schema::<TruncationParams>(),
    ];
    let with_shared = |own: &[Value]| json!({"allOf": ([own, &shared].concat())});
    let with_template = |own: &[Value]| with_shared(&[own, &[schema::<TemplateParams>()]].concat());
    let chat = with_template(&[schema::<ConversationParams>(), schema::<ChatParams>(), schema::<ToolParams>()]);
    let completions = with_shared(&[schema::<CompletionParams>()]);
    let responses = with_template(&[schema::<ResponseParams>()]);
    let messages = with_template(&[schema::<PromptParams>(), schema::<MessageParams>()]);
    json!({
        "/v1/chat/completions": post("Answer a chat, whole or as server-sent events", chat),
        "/v1/completions": post("Continue prompts, whole or as server-sent events", completions),
        "/v1/responses": post("Answer a conversation as OpenAI's Responses API does", responses),
        "/v1/messages": anthropic_post("Answer a conversation as Anthropic's Messages API does", messages),
        "/v1/messages/count_tokens": anthropic_post("Count such a conversation's tokens", schema::<PromptParams>()),
    })
}

fn pooling_paths() -> Value {
    let with_shared = |own: Value| json!({"allOf": [own, schema::<PoolingParams>(), schema::<TruncationParams>()]});
    let mut paths = json!({"/v1/embeddings": post("Embed texts", with_shared(schema::<EmbeddingParams>()))});
    for path in RERANK_PATHS {
        paths[path] = post("Rank documents for a query", with_shared(schema::<RerankParams>()));
    }
    for path in SCORE_PATHS {
        paths[path] = post("Score pairs of texts", with_shared(schema::<ScoreParams>()));
    }
    paths
}

/// It lists the inference routes that the served model answers.
pub async fn openapi(State(task): State<Task>) -> Json<Value> {
    let conversation = json!({"allOf": [schema::<ConversationParams>(), schema::<TemplateParams>()]});
    let tokenize = json!({"anyOf": [schema::<TokenizeParams>(), conversation]});
    let mut model = get("One of the served names");
    model["get"]["parameters"] =
        json!([{"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}]);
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
            "/invocations": post("The inference route that the body's fields suit", json!({"type": "object"})),
            "/tokenize": post("Turn text into token ids", tokenize),
            "/detokenize": post("Turn token ids into text", schema::<DetokenizeParams>()),
            "/v1/models": get("The served model's names"),
            "/v1/models/{name}": model,
            "/tokenizer_info": get("The tokenizer's settings, and the chat template"),
            "/health": get("The model can serve"),
            "/ping": get("The same as /health"),
            "/ready": get("The model can serve, and the server is not draining"),
            "/load": load,
            "/metrics": get("Prometheus metrics"),
            "/version": get("The engine's version"),
        },
    });
    let mut inference_paths = match task {
        Task::Generate(_) => generation_paths(),
        Task::Pool(_) => pooling_paths(),
    };
    for (path, description) in inference_paths.as_object_mut().into_iter().flatten() {
        document["paths"][path] = description.take();
    }
    if task.frontend().options.allow_runtime_lora_updating {
        document["paths"]["/v1/load_lora_adapter"] = post("Load a LoRA adapter", schema::<LoadParams>());
        document["paths"]["/v1/unload_lora_adapter"] = post("Unload a LoRA adapter", schema::<UnloadParams>());
    }
    Json(document)
}
