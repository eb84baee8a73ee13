//! `GET /v1/models` and `GET /v1/models/NAME`.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use inflight_serving::ApiError;
use serde::Serialize;

use crate::api::Task;
use crate::frontend::Frontend;

#[derive(Serialize)]
pub struct ModelList {
    object: &'static str,
    data: Vec<ModelCard>,
}

#[derive(Serialize)]
pub struct ModelCard {
    id: String,
    object: &'static str,
    created: i64,
    owned_by: &'static str,
    root: String,
    parent: Option<String>,
    max_model_len: usize,
    permission: [(); 0],
}

pub async fn list(State(task): State<Task>) -> Json<ModelList> {
    Json(ModelList { object: "list", data: cards(task.frontend()) })
}

/// The name may have slashes, whether they are escaped or not.
pub async fn retrieve(
    State(task): State<Task>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<ModelCard>, ApiError> {
    let Path(name) = name.map_err(|_| ApiError::invalid("model", "the model's name is not UTF-8"))?;
    let card = cards(task.frontend()).into_iter().find(|card| card.id == name);
    card.map(Json).ok_or_else(|| task.frontend().unknown_model(&name))
}

fn cards(frontend: &Frontend) -> Vec<ModelCard> {
    let card = |name: &String| ModelCard {
        id: name.clone(),
        object: "model",
        created: frontend.engine.load.read().started_at.as_second(),
        owned_by: "inflight",
        root: frontend.model.root.clone(),
        parent: None,
        max_model_len: frontend.max_model_len,
        permission: [],
    };
    let mut cards: Vec<ModelCard> = frontend.model.names.iter().map(card).collect();
    for lora in frontend.loras.served() {
        cards.push(ModelCard { root: lora.source, parent: Some(frontend.model.names[0].clone()), ..card(&lora.name) });
    }
    cards
}
