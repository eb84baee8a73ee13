//! What a route that embeds or ranks must bring, and the one handler behind them all.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use inflight_protocol::{Timings, lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Task, reply_id};
use crate::frontend::{Arrival, Origin, TruncationParams, Workload};
use crate::http::{JsonBody, RawBody, headers};
use crate::pooling::{Job, Pooler, PoolingReply, PoolingRequest};
use crate::telemetry::timings;

/// Writing more numbers than this would keep a thread from other calls for too long.
const INLINE_NUMBERS: usize = 4 << 10;
/// Writing more than this is heavy work.
const LIGHT_NUMBERS: usize = 128 << 10;

/// One route's wire format. A value of it writes one reply.
pub trait PoolingDialect: Sized + Send + 'static {
    /// Its `request_type` in the metrics.
    const NAME: &str;
    const ID_PREFIX: &str;
    const NEEDS_EMBEDDINGS: bool = false;

    fn read(body: &JsonBody, pooler: &Pooler) -> Result<(Job, Self), ApiError>;

    /// `results` are [`PoolingReply::into_results`].
    fn write(self, envelope: Envelope, results: Vec<Vec<f32>>) -> impl Serialize;
}

/// What every such route takes.
#[derive(Deserialize, JsonSchema)]
pub struct PoolingParams {
    model: Option<String>,
    #[serde(default, deserialize_with = "lenient::option")]
    add_special_tokens: Option<bool>,
    /// One of the prompts in the model's folder, to put before each text.
    prompt_name: Option<String>,
    /// Whether an embedding is normalised. False also leaves out a score's sigmoid.
    #[serde(default, deserialize_with = "lenient::option")]
    use_activation: Option<bool>,
    /// These two are older names of `use_activation`.
    #[schemars(skip)]
    #[serde(default, deserialize_with = "lenient::option")]
    normalize: Option<bool>,
    #[schemars(skip)]
    #[serde(default, deserialize_with = "lenient::option")]
    activation: Option<bool>,
    /// Lower runs first, under `--scheduling-policy priority`.
    #[serde(default, deserialize_with = "lenient::option")]
    priority: Option<i64>,
    /// Becomes part of the reply's id. The X-Request-Id header takes precedence.
    request_id: Option<String>,
    /// Adds the `metrics` object.
    #[serde(default, deserialize_with = "lenient::option")]
    return_metrics: Option<bool>,
}

/// The fields that every such reply has.
#[derive(Serialize)]
pub struct Envelope {
    id: String,
    created: i64,
    model: String,
    usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Timings>,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
    /// Always 0.
    completion_tokens: usize,
}

/// A reply that is a list.
#[derive(Serialize)]
#[serde(tag = "object", rename = "list")]
pub struct List<T> {
    #[serde(flatten)]
    pub envelope: Envelope,
    pub data: Vec<T>,
}

struct ReplyWriter<D> {
    dialect: D,
    model: String,
    return_metrics: bool,
}

pub async fn pool<D: PoolingDialect>(
    State(task): State<Task>,
    Extension(arrival): Extension<Arrival>,
    request_headers: HeaderMap,
    body: RawBody,
) -> Result<Response, ApiError> {
    let pooler = task.pooler(D::NEEDS_EMBEDDINGS)?;
    let frontend = &pooler.frontend;
    let load_format = headers::load_format(&request_headers);
    // This future is dropped when the client hangs up.
    let client_gone = CancellationToken::new();
    let _on_drop = client_gone.clone().drop_guard();
    let own_pooler = Arc::clone(pooler);
    let preparing = frontend.workers.run(body.workload(), move || {
        let status = &own_pooler.frontend.engine;
        let started = status.clock.now();
        let (request, writer) = read::<D>(&body.json()?, &arrival.origin, &own_pooler)?;
        let prepared = own_pooler.prepare(request, arrival, &client_gone)?;
        status.metrics.calls.record_render(D::NAME, status.clock.now() - started);
        Ok((prepared, writer))
    });
    let (prepared, writer) = preparing.await?;
    let reply = pooler.run(prepared).await?;

    let mut response = match reply.num_numbers() {
        ..=INLINE_NUMBERS => writer.respond(reply),
        count => {
            let workload = if count <= LIGHT_NUMBERS { Workload::Light } else { Workload::Heavy };
            frontend.workers.run(workload, || Ok(writer.respond(reply))).await?
        }
    };
    if let Some(format) = load_format {
        response.headers_mut().extend(headers::load_report(format, &frontend.engine.load.read()));
    }
    Ok(response)
}

fn read<D: PoolingDialect>(
    body: &JsonBody,
    origin: &Origin,
    pooler: &Pooler,
) -> Result<(PoolingRequest, ReplyWriter<D>), ApiError> {
    let frontend = &pooler.frontend;
    let params: PoolingParams = body.parse()?;
    if let Some(adapter) = frontend.lora_named(params.model.as_deref())? {
        return Err(frontend.unknown_model(&adapter));
    }
    let (job, dialect) = D::read(body, pooler)?;
    let request = PoolingRequest {
        id: reply_id(D::ID_PREFIX, origin, params.request_id.as_deref())?,
        job,
        truncation: body.parse::<TruncationParams>()?.check(frontend.max_model_len)?,
        prompt_name: params.prompt_name.filter(|name| !name.is_empty()),
        add_special_tokens: params.add_special_tokens.unwrap_or(true),
        use_activation: params.use_activation.or(params.normalize).or(params.activation),
        priority: params.priority.unwrap_or(0),
    };
    let return_metrics = frontend.options.enable_per_request_metrics || params.return_metrics == Some(true);
    Ok((request, ReplyWriter { dialect, model: frontend.name_in_reply(None), return_metrics }))
}

impl<D: PoolingDialect> ReplyWriter<D> {
    fn respond(self, reply: PoolingReply) -> Response {
        let stats = reply.stats();
        let prompt_tokens = stats.num_prompt_tokens;
        let envelope = Envelope {
            id: stats.request_id.clone(),
            created: jiff::Timestamp::now().as_second(),
            model: self.model,
            usage: Usage { prompt_tokens, total_tokens: prompt_tokens, completion_tokens: 0 },
            metrics: self.return_metrics.then(|| timings(stats)),
        };
        Json(self.dialect.write(envelope, reply.into_results())).into_response()
    }
}
