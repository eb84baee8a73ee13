//! What a proxy must change in the headers that it passes on, in either direction.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use inflight_protocol::{
    TEAM_HEADER, WAITED_HEADER,
    resuming::{JOURNAL_BYTES_HEADER, KEY_HEADER},
};

/// These describe one connection, and not the message.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn for_engine(of_client: &HeaderMap, body_bytes: usize, waited: Duration) -> HeaderMap {
    let mut headers = of_client.clone();
    remove_hop_by_hop(&mut headers);
    // hyper then sends the engine's address. A service mesh routes by `Host`, and the client's leads back to a gateway.
    headers.remove(header::HOST);
    // The body is complete by now, however the client sent it.
    headers.remove(header::EXPECT);
    headers.insert(header::CONTENT_LENGTH, body_bytes.into());
    headers.insert(WAITED_HEADER, (waited.as_millis() as u64).into());
    // Engines trust these, so a client's own must not pass.
    headers.remove(JOURNAL_BYTES_HEADER);
    headers.remove(KEY_HEADER);
    headers.remove(TEAM_HEADER);
    headers
}

/// Adds what an engine believes only beside the hand-over key. A journal's size, even 0, asks for a reply in frames.
pub fn add_trusted(headers: &mut HeaderMap, journal_bytes: Option<usize>, team: &str, key: Option<&HeaderValue>) {
    if let Some(journal_bytes) = journal_bytes {
        headers.insert(JOURNAL_BYTES_HEADER, journal_bytes.into());
    }
    if !team.is_empty()
        && let Ok(team) = team.parse()
    {
        headers.insert(TEAM_HEADER, team);
    }
    // Always sent: a pool's engine checks by it that the request is for the model that it has.
    if let Some(key) = key {
        headers.insert(KEY_HEADER, key.clone());
    }
}

pub fn for_client(mut headers: HeaderMap, engine: SocketAddr) -> HeaderMap {
    // A stream may get an error event at its end, and so has no known length.
    let length = if is_event_stream(&headers) { None } else { content_length(&headers) };
    remove_hop_by_hop(&mut headers);
    headers.remove(header::CONTENT_LENGTH);
    if let Some(length) = length {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
    if let Some(path) = path_of_redirect_to(engine, &headers) {
        headers.insert(header::LOCATION, path);
    }
    headers
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers).is_some_and(|media_type| media_type == b"text/event-stream")
}

/// Whether a client may use the start of the body before its end has come, as with events, lines of JSON or audio.
pub fn is_stream(headers: &HeaderMap) -> bool {
    let is_document = |media_type: Vec<u8>| media_type == b"application/json" || media_type == b"text/plain";
    is_event_stream(headers)
        || !(headers.contains_key(header::CONTENT_LENGTH) || media_type(headers).is_none_or(is_document))
}

fn media_type(headers: &HeaderMap) -> Option<Vec<u8>> {
    let mut parts = headers.get(header::CONTENT_TYPE)?.as_bytes().split(|&byte| byte == b';');
    Some(parts.next()?.trim_ascii().to_ascii_lowercase())
}

/// hyper undoes one `chunked`. With any other coding the client would get bytes that no header explains.
pub fn has_unknown_transfer_coding(headers: &HeaderMap) -> bool {
    let mut codings = list_items(headers, header::TRANSFER_ENCODING);
    let Some(first) = codings.next() else { return false };
    !first.eq_ignore_ascii_case(b"chunked") || codings.next().is_some()
}

/// RFC 9110, section 7.6.1: `Connection` may name more of them.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let names = list_items(headers, header::CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    // A set of those that are there, since the list itself can be long.
    let named: HashSet<_> = names.filter(|name| headers.contains_key(name)).collect();
    for name in named {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

/// hyper takes a length that is repeated, as in `5, 5`, but many clients do not.
fn content_length(headers: &HeaderMap) -> Option<u64> {
    let first = list_items(headers, header::CONTENT_LENGTH).next()?;
    str::from_utf8(first).ok()?.parse().ok()
}

/// vLLM redirects a path with a trailing slash to a URL made from `Host`, which would take the client past the gateway.
fn path_of_redirect_to(engine: SocketAddr, headers: &HeaderMap) -> Option<HeaderValue> {
    let (_scheme, url) = headers.get(header::LOCATION)?.to_str().ok()?.split_once("://")?;
    let path = url.strip_prefix(&engine.to_string())?;
    // With two slashes it would name another host.
    if !path.starts_with('/') || path.starts_with("//") {
        return None;
    }
    HeaderValue::from_str(path).ok()
}

/// The comma-separated items of every line of this header.
fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
