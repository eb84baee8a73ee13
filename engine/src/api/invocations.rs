//! `POST /invocations`, which SageMaker sends every call to. The body's fields say which route is meant.

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use inflight_serving::ApiError;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Task;
use super::answer::answer;
use super::openai::{Chat, Completions, Embeddings};
use super::pooling_dialect::pool;
use super::ranking::{Rerank, Score};
use crate::frontend::Arrival;
use crate::http::RawBody;

#[derive(Deserialize)]
struct Fields {
    messages: Option<IgnoredAny>,
    prompt: Option<IgnoredAny>,
    input: Option<IgnoredAny>,
    query: Option<IgnoredAny>,
    queries: Option<IgnoredAny>,
    text_1: Option<IgnoredAny>,
    data_1: Option<IgnoredAny>,
}

pub async fn invoke(
    task: State<Task>,
    arrival: Extension<Arrival>,
    headers: HeaderMap,
    body: RawBody,
) -> Result<Response, ApiError> {
    let reading = task.frontend().workers.run(body.workload(), move || {
        let fields: Fields = body.json()?.parse()?;
        Ok((fields, body))
    });
    let (fields, body) = reading.await?;
    match fields {
        Fields { messages: Some(_), .. } => answer::<Chat>(task, arrival, headers, body).await,
        Fields { prompt: Some(_), .. } => answer::<Completions>(task, arrival, headers, body).await,
        Fields { input: Some(_), .. } => pool::<Embeddings>(task, arrival, headers, body).await,
        Fields { query: Some(_), .. } => pool::<Rerank>(task, arrival, headers, body).await,
        Fields { queries: Some(_), .. } | Fields { text_1: Some(_), .. } | Fields { data_1: Some(_), .. } => {
            pool::<Score>(task, arrival, headers, body).await
        }
        _ => Err(ApiError::schema("", "expected one of the fields messages, prompt, input, query and queries")),
    }
}
