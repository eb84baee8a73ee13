//! `POST /tokenize` and `POST /detokenize`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::checks::{encode_prompt, known_tokens};
use super::conversation::Conversation;
use super::json::JsonBody;
use super::tools::ToolParams;
use super::unsupported::refuse_unsupported;

/// Takes a `prompt`, or else the `messages` of a chat.
#[derive(Deserialize, JsonSchema)]
pub struct TokenizeParams {
    model: Option<String>,
    prompt: Option<String>,
    /// True by default for a prompt, and false for messages.
    add_special_tokens: Option<bool>,
    return_token_strs: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DetokenizeParams {
    model: Option<String>,
    tokens: Vec<u32>,
}

/// The text may be longer than the context: finding that out is what callers come for.
pub async fn tokenize(State(api): State<Arc<Api>>, body: JsonBody) -> Result<Json<Value>, ApiError> {
    api.off_thread(body.workload(), move |api| {
        let (params, tokenizer) = (body.parse::<TokenizeParams>()?, &api.engine.tokenizer);
        api.model.answers_to(params.model.as_deref())?;
        refuse_unsupported(&body.parse()?)?;
        let add_special_tokens = params.add_special_tokens.unwrap_or(params.prompt.is_some());
        let render = || body.parse::<Conversation>()?.render(&body.parse::<ToolParams>()?.check()?, api);
        let text = params.prompt.map_or_else(render, Ok)?;
        let tokens = encode_prompt("prompt", &text, add_special_tokens, api)?;
        let pieces = || tokens.iter().map(|&token| tokenizer.token_piece(token)).collect::<Vec<_>>();
        Ok(Json(json!({
            "count": tokens.len(),
            "max_model_len": api.engine.limits.max_model_len,
            "tokens": tokens,
            "token_strs": params.return_token_strs.unwrap_or(false).then(pieces),
        })))
    })
    .await
}

pub async fn detokenize(State(api): State<Arc<Api>>, body: JsonBody) -> Result<Json<Value>, ApiError> {
    api.off_thread(body.workload(), move |api| {
        let params: DetokenizeParams = body.parse()?;
        api.model.answers_to(params.model.as_deref())?;
        known_tokens("tokens", params.tokens.iter().copied(), api.model.vocab_size)?;
        Ok(Json(json!({"prompt": api.engine.tokenizer.decode(&params.tokens, false)})))
    })
    .await
}
