//! Errors in vLLM's shape: `{"error": {"message", "type", "param", "code"}}`.

use std::borrow::Cow;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use inflight_protocol::{ErrorBody, ErrorDetail, REQUEST_FAILED_TYPE, SHOULD_RETRY_HEADER};

use crate::refusals::RefusalCause;

pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The client gets the message, which may quote its request. The log gets the cause, which is a literal and so cannot.
/// A message that is a literal serves as the cause too. For any other, see [`ApiError::because`].
#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    kind: &'static str,
    pub message: String,
    param: Option<String>,
    cause: Option<&'static str>,
}

impl ApiError {
    /// An error of the HTTP layer, whose type is the status in words.
    pub fn status(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        let cause = match message {
            Cow::Borrowed(literal) => Some(literal),
            Cow::Owned(_) => None,
        };
        Self { status, kind: status.canonical_reason().unwrap_or("Error"), message: message.into(), param: None, cause }
    }

    /// Gives the cause for the log.
    pub fn because(self, cause: &'static str) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The body does not have the shape of a request. `path` leads to the part at fault.
    pub fn schema(path: &str, problem: impl std::fmt::Display) -> Self {
        // An error in the body as a whole has the path `.`, and one whose place is unknown has `?`.
        let param = format!("body.{path}").trim_end_matches(['.', '?']).to_owned();
        let error = Self::status(StatusCode::BAD_REQUEST, format!("{param}: {problem}"));
        Self { param: Some(param), ..error }.because("the body does not have the shape of a request")
    }

    /// A well-formed parameter has a value that cannot be served.
    pub fn invalid(param: &str, message: impl Into<Cow<'static, str>>) -> Self {
        let error = Self::status(StatusCode::BAD_REQUEST, message);
        let cause = error.cause.unwrap_or("a parameter has a value that cannot be served");
        Self { kind: "BadRequestError", param: Some(param.into()), ..error }.because(cause)
    }

    pub fn unsupported(param: &str) -> Self {
        Self::invalid(param, format!("{param} is not supported here; leave it out"))
            .because("a parameter is not supported")
    }

    pub fn unknown_model(asked: &str, served: &[String]) -> Self {
        let message = format!("The model `{asked:.256}` does not exist. This server has: {}.", served.join(", "));
        Self::model_not_found(message)
    }

    pub fn model_not_found(message: String) -> Self {
        let error = Self::status(StatusCode::NOT_FOUND, message).because("the request names another model");
        Self { kind: "NotFoundError", param: Some("model".into()), ..error }
    }

    pub fn too_large() -> Self {
        let message = format!("the request body is larger than {} MiB", MAX_BODY_BYTES >> 20);
        Self::status(StatusCode::PAYLOAD_TOO_LARGE, message).because("the body is too large")
    }

    pub fn internal(message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind: "InternalServerError", ..Self::status(StatusCode::INTERNAL_SERVER_ERROR, message) }
    }

    /// This request alone failed, and would fail again.
    pub fn request_failed(message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind: REQUEST_FAILED_TYPE, ..Self::internal(message) }
    }

    pub fn unavailable(message: impl Into<Cow<'static, str>>) -> Self {
        Self::status(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Whether the server caused it, so that another may succeed.
    pub fn is_server_fault(&self) -> bool {
        self.status.is_server_error() && self.kind != REQUEST_FAILED_TYPE
    }

    /// For an API that has other names for parameters. Each pair is our name, and then its own.
    pub fn with_param_names(mut self, names: &[(&str, &str)]) -> Self {
        if let Some((ours, own)) = names.iter().find(|(ours, _)| self.param.as_deref() == Some(ours)) {
            if let Some(rest) = self.message.strip_prefix(ours) {
                self.message = format!("{own}{rest}");
            }
            self.param = Some((*own).to_owned());
        }
        self
    }

    pub fn into_detail(self) -> ErrorDetail {
        let Self { status, kind, message, param, .. } = self;
        ErrorDetail { message, kind, param, code: status.as_u16() }
    }

    fn refusal(&self) -> RefusalCause {
        // Only the outermost name is one of ours. Those within it can be keys of the client's own.
        let path = self.param.as_deref().map(|param| param.trim_start_matches("body."));
        let field = path.and_then(|path| path.split(['.', '[']).next()).map(str::to_owned);
        RefusalCause { cause: self.cause.unwrap_or(self.kind), field }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, kind, .. } = self;
        let (refusal, error) = (self.refusal(), self.into_detail());
        let mut response =
            (status, Extension(refusal), Extension(error.clone()), Json(ErrorBody { error })).into_response();
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            // A Service balances connections, so a retry on this one would come back to this pod.
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if kind == REQUEST_FAILED_TYPE {
            response.headers_mut().insert(SHOULD_RETRY_HEADER, HeaderValue::from_static("false"));
        }
        response
    }
}
