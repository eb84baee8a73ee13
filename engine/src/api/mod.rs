//! The routes that clients call. Each inference route is a [`Dialect`](dialect::Dialect), which reads its own wire format
//! into a `GenerateRequest` and writes `ReplyEvent`s back in it.

mod dialect;
mod lora;
mod openai;
mod openapi;
mod tokenize;

use anyhow::Result;
use axum::routing::{get, post};

use self::dialect::answer;
use crate::generate::Generator;
use crate::http::Access::{Inference, Key, Open};
use crate::http::{ApiRoute, Server};

pub fn server(generator: Generator) -> Result<Server> {
    let mut routes = vec![
        ApiRoute::new("/v1/chat/completions", Inference, post(answer::<openai::Chat>)),
        ApiRoute::new("/v1/completions", Inference, post(answer::<openai::Completions>)),
        ApiRoute::new("/v1/models", Key, get(openai::models)),
        ApiRoute::new("/tokenize", Open, post(tokenize::tokenize)),
        ApiRoute::new("/detokenize", Open, post(tokenize::detokenize)),
        ApiRoute::new("/openapi.json", Open, get(openapi::openapi)),
    ];
    if generator.options.allow_runtime_lora_updating {
        routes.push(ApiRoute::new("/v1/load_lora_adapter", Key, post(lora::load)));
        routes.push(ApiRoute::new("/v1/unload_lora_adapter", Key, post(lora::unload)));
    }
    Server::new(generator, routes)
}
