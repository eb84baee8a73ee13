//! Gives every error on a route that route's own format, whichever layer made it.

use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::Response;
use inflight_protocol::{ErrorDetail, WireFormat};

/// A middleware, for `axum::middleware::from_fn`. It rewrites the errors that this program made, and not relayed ones.
pub async fn format_errors(request: Request, next: Next) -> Response {
    let format = WireFormat::of_path(request.uri().path());
    in_format(format, next.run(request).await)
}

/// The same, for a response that passes no middleware.
pub fn in_format(format: WireFormat, mut response: Response) -> Response {
    // The other formats have the body that errors are made with.
    if format == WireFormat::Anthropic
        && let Some(error) = response.extensions_mut().remove::<ErrorDetail>()
    {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = format.error_body(&error).into();
    }
    response
}
