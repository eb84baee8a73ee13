//! `POST /v1/load_lora_adapter` and `POST /v1/unload_lora_adapter`, which answer in plain text as vLLM's do.

use axum::extract::State;
use inflight_protocol::{AdapterSource, lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Task;
use crate::http::RawBody;
use crate::lora::ChangeRefused;

#[derive(Deserialize, JsonSchema)]
pub struct LoadParams {
    lora_name: String,
    /// A hub id, a folder or a bucket's URL.
    lora_path: String,
    /// Whether it may replace an adapter of this name.
    #[serde(default, deserialize_with = "lenient::option")]
    load_inplace: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct UnloadParams {
    lora_name: String,
}

pub async fn load(State(task): State<Task>, body: RawBody) -> Result<String, ApiError> {
    let params: LoadParams = task.frontend().workers.run(body.workload(), move || body.json()?.parse()).await?;
    let name = params.lora_name;
    let source = AdapterSource { name: name.clone(), source: params.lora_path, revision: None };
    match task.frontend().loras.load(source, params.load_inplace == Some(true)).await {
        Ok(()) => Ok(format!("Success: LoRA adapter '{name}' added successfully.")),
        Err(error) => Err(error.downcast().map_or_else(|error| cannot_load(&name, &error), refused)),
    }
}

pub async fn unload(State(task): State<Task>, body: RawBody) -> Result<String, ApiError> {
    let params: UnloadParams = task.frontend().workers.run(body.workload(), move || body.json()?.parse()).await?;
    task.frontend().loras.unload(&params.lora_name).map_err(refused)?;
    Ok(format!("Success: LoRA adapter '{}' removed successfully.", params.lora_name))
}

fn cannot_load(name: &str, error: &anyhow::Error) -> ApiError {
    let message = format!("cannot load the adapter {name:.256}: {:.2000}", format!("{error:#}"));
    ApiError::invalid("lora_path", message).because("an adapter cannot be loaded")
}

fn refused(refusal: ChangeRefused) -> ApiError {
    match refusal {
        ChangeRefused::Missing(_) => ApiError::model_not_found(refusal.to_string()),
        ChangeRefused::Exists(_) | ChangeRefused::Listed(_) => {
            ApiError::invalid("lora_name", refusal.to_string()).because("an adapter cannot be changed")
        }
    }
}
