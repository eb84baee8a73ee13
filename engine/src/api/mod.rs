//! The routes that clients call.
//!
//! Each route that generates is a [`Dialect`](dialect::Dialect), which reads its own wire format into a `GenerateRequest`
//! and writes `ReplyEvent`s back in it. Each that embeds or ranks is a [`PoolingDialect`](pooling_dialect::PoolingDialect).

mod answer;
mod anthropic;
mod blocks;
mod dialect;
mod invocations;
mod lora;
mod openai;
mod openapi;
mod params;
mod pooling_dialect;
mod ranking;
mod reply_id;
mod task;
mod tokenize;

use anyhow::Result;
use axum::routing::{MethodRouter, any, get, post};
use inflight_protocol::resuming::HAND_OVER_PATH;

use self::answer::answer;
use self::pooling_dialect::pool;
use self::reply_id::reply_id;
pub use self::task::Task;
use crate::http::Access::{Inference, Key, Open};
use crate::http::{Access, ApiRoute, Server};

/// Every model has every route, so that a call which it cannot serve is told why.
pub fn server(task: impl Into<Task>) -> Result<Server> {
    let task = task.into();
    let hand_over_path = format!("{HAND_OVER_PATH}/{{ticket}}");
    let mut routes: Vec<(&str, Access, MethodRouter<Task>)> = vec![
        ("/v1/chat/completions", Inference, post(answer::<openai::Chat>)),
        ("/v1/completions", Inference, post(answer::<openai::Completions>)),
        ("/v1/responses", Inference, post(answer::<openai::Responses>)),
        ("/v1/responses/{*id}", Key, any(openai::responses::not_stored)),
        ("/v1/messages", Inference, post(answer::<anthropic::Messages>)),
        ("/v1/messages/count_tokens", Key, post(anthropic::count_tokens)),
        ("/v1/embeddings", Inference, post(pool::<openai::Embeddings>)),
        ("/invocations", Inference, post(invocations::invoke)),
        ("/v1/models", Key, get(openai::models::list)),
        ("/v1/models/{*name}", Key, get(openai::models::retrieve)),
        ("/tokenize", Open, post(tokenize::tokenize)),
        ("/detokenize", Open, post(tokenize::detokenize)),
        ("/tokenizer_info", Open, get(tokenize::tokenizer_info)),
        (&hand_over_path, Open, post(answer::hand_over).delete(answer::withdraw_ticket)),
        ("/openapi.json", Open, get(openapi::openapi)),
    ];
    routes.extend(ranking::RERANK_PATHS.map(|path| (path, Inference, post(pool::<ranking::Rerank>))));
    routes.extend(ranking::SCORE_PATHS.map(|path| (path, Inference, post(pool::<ranking::Score>))));
    if task.frontend().options.allow_runtime_lora_updating {
        routes.push(("/v1/load_lora_adapter", Key, post(lora::load)));
        routes.push(("/v1/unload_lora_adapter", Key, post(lora::unload)));
    }
    let routes =
        routes.into_iter().map(|(path, access, handler)| ApiRoute::new(path, access, handler.with_state(task.clone())));
    Server::new(task.frontend().clone(), routes.collect())
}
