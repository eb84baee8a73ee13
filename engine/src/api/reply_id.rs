//! The id of a reply, which also names its records.

use axum::http::HeaderMap;
use inflight_serving::ApiError;

use crate::http::headers::REQUEST_ID;

const MAX_REQUEST_ID_BYTES: usize = 256;

/// The caller's id, from the header or else from the body, or a random one.
pub fn reply_id(prefix: &str, headers: &HeaderMap, in_body: Option<&str>) -> Result<String, ApiError> {
    let in_header = headers.get(REQUEST_ID).and_then(|id| id.to_str().ok());
    match in_header.or(in_body) {
        None | Some("") => Ok(format!("{prefix}{:016x}", rand::random::<u64>())),
        Some(id) if id.len() <= MAX_REQUEST_ID_BYTES => Ok(format!("{prefix}{id}")),
        Some(_) => {
            Err(ApiError::invalid("request_id", format!("a request id has at most {MAX_REQUEST_ID_BYTES} bytes")))
        }
    }
}
