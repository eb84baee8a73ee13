//! The gateway's own replies to `GET /v1/models` and `/v1/models/NAME`. They have only the fields that OpenAI's clients require.

use axum::{Json, response::Response};
use serde::Serialize;

use super::cors;

#[derive(Serialize)]
struct ModelList<'a> {
    object: &'static str,
    data: Vec<ModelCard<'a>>,
}

#[derive(Serialize)]
struct ModelCard<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

pub fn list(names: &[String]) -> Response {
    let data = names.iter().map(|name| ModelCard::new(name)).collect();
    cors::allow_any_origin(Json(ModelList { object: "list", data }))
}

pub fn card(name: &str) -> Response {
    cors::allow_any_origin(Json(ModelCard::new(name)))
}

impl<'a> ModelCard<'a> {
    fn new(id: &'a str) -> Self {
        Self { id, object: "model", created: 0, owned_by: "inflight" }
    }
}
