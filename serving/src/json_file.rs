//! The JSON files in which the operator tells running pods of a change: a resource's adapters, or a shared gateway's
//! configuration.

use std::{io::ErrorKind, path::Path};

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

use crate::followed_file::{follow, read_text};

/// A file that is missing stands for the default. While it cannot be read, its last contents stand.
pub fn follow_json_file<T>(path: &Path) -> watch::Receiver<T>
where
    T: DeserializeOwned + Default + PartialEq + Send + Sync + 'static,
{
    let path = path.to_owned();
    let mut last_text = None;
    let mut next = move |current: &T| {
        let text = match read_text(&path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.to_string()),
        };
        if last_text.as_ref() == Some(&text) {
            return None;
        }
        last_text = Some(text.clone());
        let parsed = text.and_then(|text| parse(text.as_deref()));
        if let Err(cause) = &parsed {
            warn!("nothing changes, because {} cannot be read: {cause}", path.display());
        }
        parsed.ok().filter(|contents| contents != current)
    };
    follow(next(&T::default()).unwrap_or_default(), next)
}

fn parse<T: DeserializeOwned + Default>(text: Option<&str>) -> Result<T, String> {
    match text {
        Some(text) => serde_json::from_str(text).map_err(|error| error.to_string()),
        None => Ok(T::default()),
    }
}
