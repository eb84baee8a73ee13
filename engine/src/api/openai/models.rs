//! `GET /v1/models`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use crate::generate::Generator;

#[derive(Serialize)]
pub struct ModelList {
    object: &'static str,
    data: Vec<ModelCard>,
}

#[derive(Serialize)]
struct ModelCard {
    id: String,
    object: &'static str,
    created: i64,
    owned_by: &'static str,
    root: String,
    parent: Option<String>,
    max_model_len: usize,
    permission: [(); 0],
}

pub async fn models(State(generator): State<Arc<Generator>>) -> Json<ModelList> {
    let card = |name: &String| ModelCard {
        id: name.clone(),
        object: "model",
        created: generator.engine.load.read().started_at.as_second(),
        owned_by: "inflight",
        root: generator.model.root.clone(),
        parent: None,
        max_model_len: generator.engine.limits.max_model_len,
        permission: [],
    };
    let mut data: Vec<ModelCard> = generator.model.names.iter().map(card).collect();
    for lora in generator.loras.served() {
        data.push(ModelCard { root: lora.source, parent: Some(generator.model.names[0].clone()), ..card(&lora.name) });
    }
    Json(ModelList { object: "list", data })
}
