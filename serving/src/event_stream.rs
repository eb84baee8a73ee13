//! The headers of a reply that is server-sent events.

use axum::http::{HeaderName, HeaderValue, header};

pub const EVENT_STREAM_HEADERS: [(HeaderName, HeaderValue); 2] = [
    (header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
    (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
];
