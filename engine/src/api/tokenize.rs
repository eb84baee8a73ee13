//! `POST /tokenize`, `POST /detokenize` and `GET /tokenizer_info`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Task;
use super::params::messages::read_conversation;
use super::params::unsupported::{FOR_GENERATION, refuse_unsupported};
use crate::frontend::checks::{in_one_call, known_tokens};
use crate::http::RawBody;

/// Or the context, if that is longer. Decoding takes about a hundred bytes for each.
const ALWAYS_DECODED_TOKENS: usize = 256 << 10;

/// Takes a `prompt`, or else the `messages` of a chat.
#[derive(Deserialize, JsonSchema)]
pub struct TokenizeParams {
    model: Option<String>,
    prompt: Option<String>,
    /// True by default for a prompt, and false for messages.
    #[serde(default, deserialize_with = "lenient::option")]
    add_special_tokens: Option<bool>,
    #[serde(default, deserialize_with = "lenient::option")]
    return_token_strs: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DetokenizeParams {
    model: Option<String>,
    #[serde(deserialize_with = "lenient::list")]
    tokens: Vec<u32>,
}

#[derive(Serialize)]
pub struct Tokenized {
    count: usize,
    max_model_len: usize,
    tokens: Vec<u32>,
    token_strs: Option<Vec<Option<String>>>,
}

#[derive(Serialize)]
pub struct Detokenized {
    prompt: String,
}

/// The text may be longer than the context: finding that out is what callers come for.
pub async fn tokenize(State(task): State<Task>, body: RawBody) -> Result<Json<Tokenized>, ApiError> {
    let frontend = Arc::clone(task.frontend());
    let tokenized = frontend.workers.run(body.workload(), move || {
        let (frontend, body) = (task.frontend(), body.json()?);
        let params: TokenizeParams = body.parse()?;
        frontend.lora_named(params.model.as_deref())?;
        refuse_unsupported(&body, FOR_GENERATION)?;
        let add_special_tokens = params.add_special_tokens.unwrap_or(params.prompt.is_some());
        let text = match params.prompt {
            Some(text) => text,
            None => {
                let conversation = read_conversation(&body)?;
                task.generator()?.render(conversation, jiff::Timestamp::now())?.text
            }
        };
        let tokens = frontend.encode("prompt", &text, add_special_tokens)?;
        let mut token_strs = None;
        if params.return_token_strs == Some(true) {
            token_strs = Some(tokens.iter().map(|&token| frontend.tokenizer.token_piece(token)).collect());
        }
        Ok(Tokenized { count: tokens.len(), max_model_len: frontend.max_model_len, tokens, token_strs })
    });
    tokenized.await.map(Json)
}

pub async fn detokenize(State(task): State<Task>, body: RawBody) -> Result<Json<Detokenized>, ApiError> {
    let frontend = Arc::clone(task.frontend());
    let detokenized = task.frontend().workers.run(body.workload(), move || {
        let params: DetokenizeParams = body.json()?.parse()?;
        frontend.lora_named(params.model.as_deref())?;
        in_one_call("tokens", params.tokens.len(), frontend.max_model_len.max(ALWAYS_DECODED_TOKENS), "tokens")?;
        known_tokens("tokens", params.tokens.iter().copied(), frontend.model.vocab_size)?;
        Ok(Detokenized { prompt: frontend.tokenizer.decode(&params.tokens, false) })
    });
    detokenized.await.map(Json)
}

pub async fn tokenizer_info(State(task): State<Task>) -> Json<Map<String, Value>> {
    Json(task.frontend().model.tokenizer_info.clone())
}
