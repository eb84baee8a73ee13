use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// Whether the request carries one of the keys, or none is needed.
pub fn has_key(headers: &HeaderMap, keys: &[String]) -> bool {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // Hashes compare in constant time. A key from a Secret made with `echo` ends in a newline that no client sends.
    let hash = |key: &str| blake3::hash(key.trim().as_bytes());
    let given = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| hash(key));
    keys.is_empty() || keys.iter().any(|key| Some(hash(key)) == given)
}

/// vLLM's body, which is not the shape of its other errors.
pub fn unauthorized() -> Response {
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Json(json!({"error": "Unauthorized"})))
        .into_response()
}
