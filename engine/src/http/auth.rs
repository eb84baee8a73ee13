use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::Api;

/// Stands before admission, so a caller without a key can never add to the load that scales the fleet.
pub async fn require_key(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // Hashes compare in constant time. A key from a Secret made with `echo` ends in a newline that no client sends.
    let hash = |key: &str| blake3::hash(key.trim().as_bytes());
    let given = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| hash(key));
    let keys = &api.options.api_key;
    if keys.is_empty() || keys.iter().any(|key| Some(hash(key)) == given) {
        return next.run(request).await;
    }
    // vLLM's body, which is not the shape of its other errors.
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Json(json!({"error": "Unauthorized"})))
        .into_response()
}
