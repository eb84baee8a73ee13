//! A call's team: its share, its usage counters, and why it was refused.

use std::sync::{Arc, OnceLock};

use axum::{body::Body, response::Response};
use futures::TryStreamExt;

use super::usage_scanner::UsageScanner;
use crate::{
    backend::TeamShare,
    telemetry::{Refusal, TeamUsage},
};

pub struct TeamContext {
    pub share: TeamShare,
    pub usage: TeamUsage,
    /// It counts only if no other side of a route answers the call.
    pub refusal: OnceLock<Refusal>,
}

impl TeamContext {
    /// The first reason stands.
    pub fn note_refusal(&self, refusal: Refusal) {
        let _ = self.refusal.set(refusal);
    }

    /// Counts the reply's tokens as its body passes.
    pub fn count_tokens_in(self: Arc<Self>, response: Response) -> Response {
        let mut scanner = UsageScanner::default();
        let mut count = move |chunk: &[u8]| {
            let tokens = scanner.scan(chunk);
            self.usage.prompt_tokens.raise_to(tokens.prompt);
            self.usage.completion_tokens.raise_to(tokens.completion);
        };
        response.map(|body| Body::from_stream(body.into_data_stream().inspect_ok(move |chunk| count(chunk))))
    }
}
