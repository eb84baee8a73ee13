//! Follows a small file that the kubelet keeps up to date.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    thread,
    time::Duration,
};

use tokio::sync::watch;

/// The kubelet replaces a volume's files by swapping a link above them, which a watch on the file would miss.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The most that a Secret or a ConfigMap holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Asks `next` for a successor of the value, from a thread of its own, until every receiver is dropped.
pub fn follow<T>(first: T, mut next: impl FnMut(&T) -> Option<T> + Send + 'static) -> watch::Receiver<T>
where
    T: Send + Sync + 'static,
{
    let (sender, receiver) = watch::channel(first);
    thread::spawn(move || {
        while !sender.is_closed() {
            thread::sleep(POLL_INTERVAL);
            let changed = next(&sender.borrow());
            if let Some(value) = changed {
                sender.send_replace(value);
            }
        }
    });
    receiver
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is larger than 1 MiB"));
    }
    // A byte order mark chooses UTF-16, as PowerShell writes it.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
