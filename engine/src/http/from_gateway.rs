//! What the engine believes only of a gateway: a journal, whose tokens and timings it takes on trust, and a team's name.
//!
//! From any other caller those headers mean nothing, and a journal is only bytes after the end of the JSON.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Request};
use inflight_protocol::TEAM_HEADER;
use inflight_protocol::resuming::{JOURNAL_BYTES_HEADER, KEY_HEADER};

/// How many of the body's last bytes are a journal. `None` unless a gateway asks for a reply that can be resumed.
pub fn journal_bytes(request: &Request, key: Option<&str>) -> Option<usize> {
    let num_bytes = request.headers().get(JOURNAL_BYTES_HEADER)?.to_str().ok()?.parse().ok()?;
    is_from_gateway(request, key).then_some(num_bytes)
}

pub fn team(request: &Request, key: Option<&str>) -> Option<String> {
    let team = request.headers().get(TEAM_HEADER)?.to_str().ok()?;
    is_from_gateway(request, key).then(|| team.to_owned())
}

pub fn has_key(request: &Request, key: &str) -> bool {
    // Hashes compare in constant time.
    let sent = request.headers().get(KEY_HEADER);
    sent.is_some_and(|sent| blake3::hash(sent.as_bytes()) == blake3::hash(key.as_bytes()))
}

fn is_from_gateway(request: &Request, key: Option<&str>) -> bool {
    match key.map(str::trim).filter(|key| !key.is_empty()) {
        Some(key) => has_key(request, key),
        None => {
            let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
            peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_is_known_by_its_key_or_without_one_by_being_on_this_machine() {
        for (own_key, sent_key, peer, expected) in [
            (Some("k"), "k", "192.0.2.1:1", Some(7)),
            (Some("k\n"), "k", "192.0.2.1:1", Some(7)),
            (Some("k"), "other", "127.0.0.1:1", None),
            (None, "k", "192.0.2.1:1", None),
            (Some(""), "", "192.0.2.1:1", None),
            (None, "", "127.0.0.1:1", Some(7)),
            (None, "", "[::ffff:127.0.0.1]:1", Some(7)),
        ] {
            let request = Request::builder()
                .header(JOURNAL_BYTES_HEADER, "7")
                .header(TEAM_HEADER, "search")
                .header(KEY_HEADER, sent_key)
                .extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
            let request = request.body(Default::default()).unwrap();
            assert_eq!(journal_bytes(&request, own_key), expected, "{own_key:?} {sent_key} {peer}");
            assert_eq!(team(&request, own_key).as_deref(), expected.and(Some("search")));
        }
    }
}
