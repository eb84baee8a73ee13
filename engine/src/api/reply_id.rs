//! The id of a reply, which also names its records.

use inflight_serving::ApiError;

use crate::frontend::Origin;

const MAX_REQUEST_ID_BYTES: usize = 256;

/// The caller's id, from the header or else from the body, or a random one.
pub fn reply_id(prefix: &str, origin: &Origin, in_body: Option<&str>) -> Result<String, ApiError> {
    match origin.header_id.as_deref().or(in_body) {
        None | Some("") => Ok(format!("{prefix}{:016x}", origin.random_id)),
        Some(id) if id.len() <= MAX_REQUEST_ID_BYTES => Ok(format!("{prefix}{id}")),
        Some(_) => {
            Err(ApiError::invalid("request_id", format!("a request id has at most {MAX_REQUEST_ID_BYTES} bytes")))
        }
    }
}
