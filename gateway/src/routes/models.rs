//! The body of `GET /v1/models` while no engine runs. It has only the fields that OpenAI's clients require.

use serde::Serialize;

#[derive(Serialize)]
pub struct ModelList<'a> {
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

impl<'a> ModelList<'a> {
    pub fn new(names: &'a [String]) -> Self {
        let card = |id: &'a String| ModelCard { id, object: "model", created: 0, owned_by: "inflight" };
        Self { object: "list", data: names.iter().map(card).collect() }
    }
}
