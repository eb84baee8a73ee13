//! The file in which the operator lists a resource's adapters.

use std::{io::ErrorKind, path::Path};

use inflight_protocol::AdapterList;
use tokio::sync::watch;
use tracing::warn;

use crate::followed_file::{follow, read_text};

/// A file that is missing lists none. While it cannot be read, the last list stands.
pub fn follow_adapter_list(path: &Path) -> watch::Receiver<AdapterList> {
    let path = path.to_owned();
    let mut last_error = None;
    let mut next = move |current: &AdapterList| {
        let outcome = read(&path);
        let error = outcome.as_ref().err().cloned();
        if let Some(cause) = &error
            && error != last_error
        {
            warn!("the adapters stay as they are, because {} cannot be read: {cause}", path.display());
        }
        last_error = error;
        outcome.ok().filter(|list| list != current)
    };
    follow(next(&AdapterList::default()).unwrap_or_default(), next)
}

fn read(path: &Path) -> Result<AdapterList, String> {
    match read_text(path) {
        Ok(text) => serde_json::from_str(&text).map_err(|error| error.to_string()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(AdapterList::default()),
        Err(error) => Err(error.to_string()),
    }
}
