//! The body of an error, in vLLM's shape.

use serde::Serialize;

/// The `type` of a 500 that the request itself caused. The engine is well, and another would fail in the same way.
pub const REQUEST_FAILED_TYPE: &str = "RequestFailedError";
/// `false` on such a reply. OpenAI's clients obey it too.
pub const SHOULD_RETRY_HEADER: &str = "x-should-retry";

#[derive(Debug, Serialize)]
pub struct ErrorBody {
    pub error: ErrorDetail,
}

#[derive(Clone, Debug, Serialize)]
pub struct ErrorDetail {
    pub message: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// The request's parameter that is at fault.
    pub param: Option<String>,
    /// The HTTP status. In a stream, this is the only place where it shows.
    pub code: u16,
}
