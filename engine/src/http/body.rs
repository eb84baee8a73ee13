//! Reading request bodies, with errors that name the field.

use std::io::{Cursor, Write};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use inflight_serving::{ApiError, BodyBudget, Caller};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::value_limit::ValueLimit;
use super::{client_timeout, from_gateway};
use crate::frontend::{Frontend, Workload};

const LIGHT_BODY_BYTES: usize = 64 << 10;
const MAX_PROBLEM_BYTES: usize = 1000;

/// An extension of every request, so that a route can read its body whatever its own state is.
#[derive(Clone)]
pub(super) struct BodyReader {
    pub budget: Arc<BodyBudget>,
    pub frontend: Arc<Frontend>,
}

/// A body that has arrived. It counts against the server's budget until it is dropped.
pub struct RawBody {
    bytes: Bytes,
    /// `None` unless a gateway asks for a reply that can be resumed. It is empty for a new one.
    pub journal: Option<Bytes>,
    caller: Caller,
}

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let reader = request.extensions().get::<BodyReader>().cloned();
        let BodyReader { budget, frontend } =
            reader.ok_or_else(|| ApiError::internal("the route cannot read bodies"))?;
        let options = &frontend.options;
        let caller = if frontend.api_keys.admit(request.headers()) { Caller::Authorized } else { Caller::Anonymous };
        let journal_bytes = from_gateway::journal_bytes(&request, options.hand_over_key.as_deref());
        let mut bytes = budget.read(request.into_body(), caller, client_timeout(options)).await?;
        let journal = journal_bytes.map(|num_bytes| bytes.split_off(bytes.len().saturating_sub(num_bytes)));
        Ok(Self { bytes, journal, caller })
    }
}

impl RawBody {
    pub fn workload(&self) -> Workload {
        match self.caller {
            Caller::Anonymous => Workload::Anonymous,
            Caller::Authorized if self.bytes.len() > LIGHT_BODY_BYTES => Workload::Heavy,
            Caller::Authorized => Workload::Light,
        }
    }

    /// It is JSON whatever the Content-Type says, since `curl -d` calls it a form.
    pub fn json(&self) -> Result<JsonBody<'_>, ApiError> {
        let text = str::from_utf8(&self.bytes).map_err(|error| ApiError::schema("", format!("not UTF-8: {error}")))?;
        let text = text.trim_start_matches('\u{feff}');
        if !text.trim_start().starts_with('{') {
            return Err(ApiError::schema("", "expected a JSON object"));
        }
        Ok(JsonBody { text, value_limit: ValueLimit::for_body(text)? })
    }
}

pub struct JsonBody<'a> {
    text: &'a str,
    value_limit: ValueLimit,
}

impl<'a> JsonBody<'a> {
    /// Fields that `T` does not have are passed over, so several types can each read their part of one body.
    pub fn parse<T: Deserialize<'a>>(&self) -> Result<T, ApiError> {
        parse_part("", self.text)
    }

    /// Parses a string of the body's that should be JSON. The outer error is for having too many values.
    pub fn parse_quoted(&self, json: &str) -> Result<serde_json::Result<Value>, ApiError> {
        self.value_limit.add_quoted(json)?;
        Ok(json.parse())
    }
}

/// Parses the JSON that stands at `path` in the body.
pub fn parse_part<'a, T: Deserialize<'a>>(path: &str, json: &'a str) -> Result<T, ApiError> {
    let not_json = |error: &serde_json::Error| {
        ApiError::schema(path, format!("not valid JSON: {error}")).because("the body is not valid JSON")
    };
    let mut reader = serde_json::Deserializer::from_str(json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        // serde also reports some faults of valid JSON as syntax, such as a key that should be a number.
        if !error.inner().is_data() && serde_json::from_str::<IgnoredAny>(json).is_err() {
            return not_json(error.inner());
        }
        let problem = start_of(error.inner());
        // serde reports a missing field at its parent.
        let missing = problem.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
        let path = format!("{path}{}.{}", error.path(), missing.unwrap_or_default());
        ApiError::schema(path.trim_start_matches('.'), problem)
    })?;
    reader.end().map_err(|error| not_json(&error))?;
    Ok(value)
}

/// serde quotes the value at fault, however long and at up to six times its size, so the whole is not copied.
fn start_of(error: &serde_json::Error) -> String {
    let mut start = Cursor::new([0; MAX_PROBLEM_BYTES]);
    // It fails once the buffer is full.
    let _ = write!(start, "{error}");
    String::from_utf8_lossy(&start.get_ref()[..start.position() as usize]).into_owned()
}
