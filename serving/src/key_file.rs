//! A file of API keys, one a line, which is read again whenever it changes.

use std::path::Path;

use inflight_protocol::parse_keys;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::followed_file::{follow, read_text};

/// The keys, or why there are none.
type Contents = Result<Vec<blake3::Hash>, String>;

pub struct KeyFile(watch::Receiver<State>);

struct State {
    contents: Contents,
    num_changes: u32,
}

impl KeyFile {
    /// Follows the file until this is dropped. While it is missing or cannot be read, it has no keys.
    pub fn follow(path: &Path) -> Self {
        let contents = read(path);
        log(path, &contents);
        let path = path.to_owned();
        Self(follow(State { contents, num_changes: 0 }, move |state| {
            let contents = read(&path);
            if contents == state.contents {
                return None;
            }
            log(&path, &contents);
            Some(State { contents, num_changes: state.num_changes + 1 })
        }))
    }

    pub fn contains(&self, key: blake3::Hash) -> bool {
        self.0.borrow().contents.as_ref().is_ok_and(|keys| keys.contains(&key))
    }

    pub fn num_changes(&self) -> u32 {
        self.0.borrow().num_changes
    }
}

fn log(path: &Path, contents: &Contents) {
    match contents {
        Ok(keys) => info!("read {} API keys from {}", keys.len(), path.display()),
        Err(cause) => warn!("no API key from {} is accepted: {cause}", path.display()),
    }
}

fn read(path: &Path) -> Contents {
    Ok(read_keys(path)?.iter().map(|key| blake3::hash(key.as_bytes())).collect())
}

/// At least one key, or why there is none.
pub fn read_keys(path: &Path) -> Result<Vec<String>, String> {
    let text = read_text(path).map_err(|error| error.to_string())?;
    let keys = parse_keys(&text);
    if keys.is_empty() {
        return Err("the file has no keys".into());
    }
    Ok(keys.into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_saved(bytes: &[u8]) -> Contents {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path())
    }

    #[test]
    fn a_file_has_the_same_keys_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}one\r\ntwo\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            "one\ntwo".as_bytes(),
            b"one\r\ntwo\r\n",
            b"one\rtwo\r",
            b"\n  one \t\n\n\ntwo\n\n",
            "\u{feff}one\u{a0}\ntwo".as_bytes(),
            b"# team a\none\n#retired\ntwo\n",
            &utf16,
        ] {
            assert_eq!(read_saved(saved), Ok(vec![blake3::hash(b"one"), blake3::hash(b"two")]), "{saved:?}");
        }
    }

    #[test]
    fn a_file_of_one_word_is_a_key_whatever_it_begins_with() {
        assert_eq!(parse_keys("#s3cret\n"), ["#s3cret"]);
    }

    #[test]
    fn a_file_without_keys_gives_the_cause() {
        for saved in ["", " \r\n\n", "\u{feff}", "#", "# none yet\n"] {
            assert_eq!(read_saved(saved.as_bytes()), Err("the file has no keys".into()), "{saved:?}");
        }
        assert!(read(Path::new("/dev/zero")).unwrap_err().contains("larger than 1 MiB"));
        assert!(read(Path::new("/no/such/file")).unwrap_err().contains("No such file"));
    }
}
