//! A folder with a file of keys for each team, and the file with the engines' key. They are read again when they change.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::http::{HeaderMap, HeaderValue};
use inflight_protocol::shared_gateway::KeyReport;
use inflight_serving::{follow, presented_keys, read_keys};
use tokio::sync::watch;
use tracing::{info, warn};

use super::Identity;

/// A report names no more sets of teams with a key in common.
const MAX_REPORTED_SETS: usize = 8;

pub struct TeamKeys {
    state: watch::Receiver<State>,
}

struct State {
    contents: Contents,
    /// Made once for each change, since every poll by a peer asks for it.
    report: Arc<KeyReport>,
}

#[derive(Default, PartialEq)]
struct Contents {
    /// By the key's hash, so that timing tells nothing of a key.
    teams: HashMap<blake3::Hash, BTreeSet<Arc<str>>>,
    engine_authorization: Option<HeaderValue>,
}

impl TeamKeys {
    /// While the folder is missing or has no keys, no one is let in.
    pub fn follow(folder: PathBuf, engine_key_file: Option<PathBuf>) -> Self {
        let needs_engine_key = engine_key_file.is_some();
        let read = move || Contents::read(&folder, engine_key_file.as_deref());
        let contents = read();
        contents.log();
        let state = follow(State::new(contents, 0, needs_engine_key), move |state| {
            let contents = read();
            // The kubelet may have replaced the files in the middle of that reading, which a second one would show.
            if contents == state.contents || contents != read() {
                return None;
            }
            contents.log();
            Some(State::new(contents, state.report.changes + 1, needs_engine_key))
        });
        Self { state }
    }

    /// A key that two teams have is refused, since nothing says whose limits apply to it.
    pub fn identify(&self, headers: &HeaderMap) -> Option<Identity> {
        let state = self.state.borrow();
        presented_keys(headers).find_map(|key| {
            let teams = state.contents.teams.get(&blake3::hash(key.as_bytes())).filter(|teams| teams.len() == 1)?;
            Some(Identity { key: key.to_owned(), team: teams.first()?.clone() })
        })
    }

    pub fn engine_authorization(&self) -> Option<HeaderValue> {
        self.state.borrow().contents.engine_authorization.clone()
    }

    pub fn report(&self) -> Arc<KeyReport> {
        self.state.borrow().report.clone()
    }
}

impl State {
    fn new(contents: Contents, num_changes: u32, needs_engine_key: bool) -> Self {
        let report = KeyReport {
            changes: num_changes,
            teams: contents.team_names(),
            shared_by: contents.teams_with_a_key_in_common(),
            lacks_engine_key: needs_engine_key && contents.engine_authorization.is_none(),
        };
        Self { contents, report: Arc::new(report) }
    }
}

impl Contents {
    fn read(folder: &Path, engine_key_file: Option<&Path>) -> Self {
        let mut contents = Self::default();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // The kubelet's own entries are folders, and so have no keys.
            let (Ok(team), Ok(keys)) = (entry.file_name().into_string(), read_keys(&entry.path())) else { continue };
            let team = Arc::<str>::from(team);
            for key in keys {
                contents.teams.entry(blake3::hash(key.as_bytes())).or_default().insert(team.clone());
            }
        }
        if let Some(keys) = engine_key_file.and_then(|file| read_keys(file).ok()) {
            contents.engine_authorization = keys.first().and_then(|key| format!("Bearer {key}").parse().ok());
        }
        contents
    }

    fn team_names(&self) -> Vec<String> {
        names(&self.teams.values().flatten().cloned().collect())
    }

    fn teams_with_a_key_in_common(&self) -> Vec<Vec<String>> {
        let sets = BTreeSet::from_iter(self.teams.values().filter(|teams| teams.len() > 1));
        sets.into_iter().take(MAX_REPORTED_SETS).map(names).collect()
    }

    fn log(&self) {
        match self.team_names().len() {
            0 => warn!("no team has a key, so every request is refused"),
            num_teams => info!("read {} API keys of {num_teams} teams", self.teams.len()),
        }
        for teams in self.teams_with_a_key_in_common() {
            warn!("a key is refused, because these teams all have it: {}", teams.join(", "));
        }
    }
}

fn names(teams: &BTreeSet<Arc<str>>) -> Vec<String> {
    teams.iter().map(|team| team.to_string()).collect()
}
