//! Brings one object into the cache, in ranges that arrive together and are written in order. So the file's length says
//! how far it has come, and it takes the blob's name only once it is whole.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use object_store::ObjectMeta;
use tokio::task::block_in_place;
use tracing::warn;

use super::errors::Changed;
use super::store::Store;
use crate::model::source::cache::RepoCache;
use crate::model::source::progress::Progress;

const RANGE_BYTES: u64 = 8 << 20;
const PARALLEL_RANGES: usize = 8;
/// The file is flushed to the disk at each multiple of this. An object has no checksum by which to find what a node
/// that lost power had not written, so a later process goes on from the last of them.
const FLUSH_BYTES: u64 = 4 * RANGE_BYTES;

/// The caller holds the blob's lock.
pub async fn fetch_blob(store: &Store, cache: &RepoCache, name: &str, object: &ObjectMeta, blob: &str) -> Result<()> {
    let path = cache.blob(blob).with_added_extension("incomplete");
    let (mut file, mut num_bytes) = cache.write(&path, |path| {
        let file = File::options().create(true).append(true).open(path)?;
        let kept = file.metadata()?.len().min(object.size).saturating_sub(1) / FLUSH_BYTES * FLUSH_BYTES;
        file.set_len(kept)?;
        Ok((file, kept))
    })?;
    let mut progress = Progress::start(name, num_bytes, Some(object.size));

    let ranges =
        (num_bytes..object.size).step_by(RANGE_BYTES as usize).map(|start| start..object.size.min(start + RANGE_BYTES));
    let mut pieces = stream::iter(ranges).map(|range| read_range(store, name, object, range)).buffered(PARALLEL_RANGES);
    while let Some(piece) = pieces.next().await {
        if piece.as_ref().is_err_and(|error| error.is::<Changed>()) {
            // No later try will ask for this version.
            cache.write(&path, |path| fs::remove_file(path))?;
        }
        let piece = piece?;
        num_bytes += piece.len() as u64;
        let is_due = num_bytes.is_multiple_of(FLUSH_BYTES) || num_bytes == object.size;
        let append = || file.write_all(&piece).and_then(|()| if is_due { file.sync_data() } else { Ok(()) });
        block_in_place(append).map_err(|error| cache.write_error(&path, error))?;
        progress.update(num_bytes, Some(object.size));
    }
    cache.write(&cache.blob(blob), |whole| fs::rename(&path, whole))
}

/// The client gives up after a few breaks. This goes on for as long as each try gets further.
async fn read_range(store: &Store, name: &str, object: &ObjectMeta, range: Range<u64>) -> Result<Vec<u8>> {
    let len = (range.end - range.start) as usize;
    let mut bytes = Vec::with_capacity(len);
    loop {
        let before = bytes.len();
        let outcome = store.read(object, range.start + before as u64..range.end, &mut bytes).await;
        match outcome {
            _ if bytes.len() == len => return Ok(bytes),
            Ok(()) => bail!("the store sent {} bytes for a range of {len}", bytes.len()),
            Err(error) if bytes.len() == before || bytes.len() > len => return Err(error),
            Err(error) => warn!("{name}: {error:#}; going on from there"),
        }
    }
}
