//! A client's request, read whole so that it can wait and be sent again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Bytes,
    extract::Request,
    http::{Extensions, HeaderValue, request::Parts},
};
use inflight_protocol::WireFormat;
use inflight_serving::{ApiError, BodyBudget, Caller};

use super::{body_edits::BodyEdits, team::TeamContext};

/// For a client's headers, its body, its silence between requests, and a reply that it leaves unread.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(75);

#[derive(Clone, Copy, PartialEq)]
pub enum RequestKind {
    Inference,
    /// It only asks the tokenizer.
    Tokenizer,
    ModelList,
    /// One of that list, by its name.
    Model,
    /// A browser's CORS preflight.
    Preflight,
    Other,
}

#[derive(Clone)]
pub struct BufferedRequest {
    pub kind: RequestKind,
    pub head: Parts,
    /// It counts against the [`BodyBudget`] until its last clone is dropped.
    pub body: Bytes,
    /// When its headers came.
    pub arrived_at: Instant,
    /// When its body was complete. Engines are told the wait since then, so that a slow upload asks for no pod.
    pub received_at: Instant,
    /// Only a shared gateway sets these two.
    pub edits: BodyEdits,
    pub team: Option<Arc<TeamContext>>,
}

impl BufferedRequest {
    pub async fn read(
        request: Request,
        kind: RequestKind,
        budget: &BodyBudget,
        caller: Caller,
    ) -> Result<Self, ApiError> {
        let arrived_at = Instant::now();
        let (head, body) = request.into_parts();
        let body = budget.read(body, caller, CLIENT_TIMEOUT).await?;
        Ok(Self { kind, head, body, arrived_at, received_at: Instant::now(), edits: BodyEdits::default(), team: None })
    }

    pub fn body_for_engine(&self) -> Vec<Bytes> {
        self.edits.apply(&self.body)
    }

    /// Whether it is meant as JSON, whatever its Content-Type says. A form with files begins with its boundary.
    pub fn has_json_body(&self) -> bool {
        !self.body.is_empty() && !self.body.starts_with(b"--")
    }

    /// For a request that cannot be sent again.
    pub fn free_body(&mut self) {
        self.body = Bytes::new();
        self.edits = BodyEdits::default();
    }

    pub fn format(&self) -> WireFormat {
        WireFormat::of_path(self.head.uri.path())
    }

    /// The head's bytes are slices of the connection's read buffer, and keep all of it. This gives them their own.
    pub fn detach_head(&mut self) {
        for value in self.head.headers.values_mut() {
            if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
                *value = copy;
            }
        }
        if let Ok(copy) = self.head.uri.to_string().parse() {
            self.head.uri = copy;
        }
        self.head.extensions = Extensions::new();
    }

    /// False if it may change an engine, as loading an adapter does.
    pub fn is_repeatable(&self) -> bool {
        self.kind != RequestKind::Other || self.head.method.is_safe()
    }
}
