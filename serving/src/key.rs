//! Checks a request's API key.

use std::{env, path::Path};

use axum::Json;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::{ApiError, key_file::KeyFile};

pub const ANTHROPIC_KEY_HEADER: &str = "x-api-key";

/// Only hashes are kept. They compare in constant time, so timing tells nothing of a key.
pub struct ApiKeys {
    fixed: Vec<blake3::Hash>,
    file: Option<KeyFile>,
}

impl ApiKeys {
    /// `fixed` are from `--api-key` or else `VLLM_API_KEY`. With neither those nor a file, no key is needed.
    pub fn new(fixed: &[String], file: Option<&Path>) -> Self {
        // A pod gets its Secret in that variable too, for images that read no file. It must not keep a removed key valid.
        let superseded = file.and_then(|_| env::var("VLLM_API_KEY").ok());
        let fixed = fixed.iter().filter(|&key| Some(key) != superseded.as_ref());
        // A key from a Secret made with `echo` ends in a newline that no client sends.
        Self { fixed: fixed.map(|key| blake3::hash(key.trim().as_bytes())).collect(), file: file.map(KeyFile::follow) }
    }

    /// The request's key if it is valid, or an empty one if none is needed.
    pub fn check<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        if self.fixed.is_empty() && self.file.is_none() {
            return Some("");
        }
        let is_valid = |key: &&str| {
            let hash = blake3::hash(key.as_bytes());
            self.fixed.contains(&hash) || self.file.as_ref().is_some_and(|file| file.contains(hash))
        };
        presented_keys(headers).find(is_valid)
    }

    /// How often the file's keys have changed. `None` without a file.
    pub fn num_changes(&self) -> Option<u32> {
        self.file.as_ref().map(KeyFile::num_changes)
    }

    pub fn admit(&self, headers: &HeaderMap) -> bool {
        self.check(headers).is_some()
    }
}

/// The keys that a request has, valid or not. Anthropic's clients use a header of their own, and may send both.
pub fn presented_keys(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let of_anthropic = headers.get(ANTHROPIC_KEY_HEADER).and_then(|key| key.to_str().ok());
    [bearer_token(headers), of_anthropic].into_iter().flatten().filter(|key| !key.is_empty())
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let credentials = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// vLLM's body, which is not the shape of its other errors.
#[derive(Serialize)]
struct UnauthorizedBody {
    error: &'static str,
}

pub fn unauthorized() -> Response {
    let mut response = ApiError::status(StatusCode::UNAUTHORIZED, "the API key is missing or wrong").into_response();
    response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    *response.body_mut() = Json(UnauthorizedBody { error: "Unauthorized" }).into_response().into_body();
    response
}
