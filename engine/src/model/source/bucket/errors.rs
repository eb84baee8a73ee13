//! Puts a store's errors in one line that names the cause.

use std::error::Error as _;
use std::sync::LazyLock;

use anyhow::anyhow;
use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};
use regex::Regex;

const MAX_MESSAGE_CHARS: usize = 400;
/// How long the client tried. With it an adapter's error would differ each time, and rewrite the resource's status.
static TIMING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" in [\d.]+\w+(, after .*?)? - ").expect("a valid pattern"));

#[derive(Debug, thiserror::Error)]
#[error("it was changed or deleted after its folder was listed")]
pub struct Changed;

/// `prefix` begins the names of the store's variables.
pub fn explain(error: &Error, prefix: &str) -> anyhow::Error {
    let text = TIMING.replace(&error.to_string(), ": ").into_owned();
    // After its message, a server's XML may repeat the request's headers, a session token among them.
    let text = text.split_once("</Message>").map_or(&*text, |(start, _)| start);
    let text = format!("{:.MAX_MESSAGE_CHARS$}", Vec::from_iter(text.split_whitespace()).join(" "));
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let is_stalled =
        causes.clone().any(|cause| cause.downcast_ref().map(HttpError::kind) == Some(HttpErrorKind::Timeout));
    let is_refused = matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. });
    if is_refused {
        anyhow!("access was denied; the credentials in {prefix}* must allow listing and reading ({text})")
    } else if is_stalled {
        anyhow!("the store stopped sending, and the read timed out ({prefix}READ_TIMEOUT): {text}")
    } else if let Some(of_system) = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
        anyhow!("{text}: {of_system}")
    } else {
        anyhow!("{text}")
    }
}

/// As [`explain`], for an object that was listed.
pub fn explain_read(error: &Error, prefix: &str) -> anyhow::Error {
    match error {
        Error::Precondition { .. } | Error::NotFound { .. } => Changed.into(),
        _ => explain(error, prefix),
    }
}
