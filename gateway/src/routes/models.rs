//! The bodies of `GET /v1/models` and `/v1/models/NAME` while no engine runs. They have only the fields that OpenAI's clients require.

use serde::Serialize;

#[derive(Serialize)]
pub struct ModelList<'a> {
    object: &'static str,
    data: Vec<ModelCard<'a>>,
}

#[derive(Serialize)]
pub struct ModelCard<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

impl<'a> ModelList<'a> {
    pub fn new(names: &'a [String]) -> Self {
        Self { object: "list", data: names.iter().map(|name| ModelCard::new(name)).collect() }
    }
}

impl<'a> ModelCard<'a> {
    pub fn new(id: &'a str) -> Self {
        Self { id, object: "model", created: 0, owned_by: "inflight" }
    }
}
