//! Who may call the gateway, and which key its engines are sent.

mod team_keys;

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use inflight_protocol::shared_gateway::KeyReport;
use inflight_serving::{ANTHROPIC_KEY_HEADER, ApiKeys};
pub use team_keys::TeamKeys;

pub enum Keys {
    /// The same that the engines have, or none.
    OfResource(ApiKeys),
    OfTeams(TeamKeys),
}

/// A caller that is let in. Each field is empty if the gateway has no such thing.
#[derive(Default)]
pub struct Identity {
    pub key: String,
    pub team: Arc<str>,
}

impl Keys {
    pub fn identify(&self, headers: &HeaderMap) -> Option<Identity> {
        match self {
            Self::OfResource(keys) => Some(Identity { key: keys.check(headers)?.to_owned(), team: Arc::default() }),
            Self::OfTeams(keys) => keys.identify(headers),
        }
    }

    /// Puts the engines' key in place of the caller's, if they have one of their own.
    pub fn replace_for_engine(&self, headers: &mut HeaderMap) {
        if let Self::OfTeams(keys) = self
            && let Some(authorization) = keys.engine_authorization()
        {
            headers.remove(ANTHROPIC_KEY_HEADER);
            headers.insert(header::AUTHORIZATION, authorization);
        }
    }

    /// How often the keys in files have changed.
    pub fn num_changes(&self) -> Option<u32> {
        match self {
            Self::OfResource(keys) => keys.num_changes(),
            Self::OfTeams(keys) => Some(keys.report().changes),
        }
    }

    pub fn report(&self) -> Option<Arc<KeyReport>> {
        match self {
            Self::OfResource(_) => None,
            Self::OfTeams(keys) => Some(keys.report()),
        }
    }
}
