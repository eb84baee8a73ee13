//! A blob while it arrives. It takes the blob's name only once it is whole.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::client::FileMetadata;
use crate::model::source::cache::RepoCache;
use crate::model::source::progress::Progress;

const HASH_BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("it does not have the SHA-256 that the hub gave")]
pub struct Damaged;

pub struct PartialFile<'a> {
    cache: &'a RepoCache,
    etag: String,
    path: PathBuf,
    file: File,
    num_bytes: u64,
    size: Option<u64>,
    /// It came in parts, or with no length to end it, so its size does not show that it is right.
    needs_hashing: bool,
    progress: Progress,
}

impl<'a> PartialFile<'a> {
    /// The caller holds the blob's lock. What an earlier process left is kept if the result can be checked: the ETag of
    /// a large file is its SHA-256.
    pub fn open(cache: &'a RepoCache, name: &str, metadata: &FileMetadata) -> Result<Self> {
        let FileMetadata { etag, size, .. } = metadata;
        let path = cache.blob(etag).with_added_extension("incomplete");
        let (file, num_bytes) = cache.write(&path, |path| {
            let file = File::options().create(true).append(true).open(path)?;
            let left = file.metadata()?.len();
            let kept = if is_sha256(etag) && size.is_none_or(|size| left <= size) { left } else { 0 };
            file.set_len(kept)?;
            Ok((file, kept))
        })?;
        let progress = Progress::start(name, num_bytes, *size);
        Ok(Self {
            cache,
            etag: etag.clone(),
            path,
            file,
            num_bytes,
            size: *size,
            needs_hashing: num_bytes > 0,
            progress,
        })
    }

    pub fn num_bytes(&self) -> u64 {
        self.num_bytes
    }

    /// Of the whole file, if the hub has said.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    pub fn set_size(&mut self, size: u64) {
        self.size = Some(size);
    }

    /// The bytes that follow are from another reply than those so far.
    pub fn begin_part(&mut self) {
        self.needs_hashing |= self.num_bytes > 0;
    }

    pub fn is_whole(&self) -> bool {
        self.size == Some(self.num_bytes)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if let Err(error) = self.file.write_all(bytes) {
            // Some of them may have been written.
            let _ = self.file.set_len(self.num_bytes);
            return Err(self.cache.write_error(&self.path, error));
        }
        self.num_bytes += bytes.len() as u64;
        self.progress.update(self.num_bytes, self.size);
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        self.cache.write(&self.path, |_| self.file.set_len(0))?;
        self.num_bytes = 0;
        self.needs_hashing = false;
        Ok(())
    }

    /// Makes it the blob, or deletes it. Nothing checks a blob again.
    pub async fn finish(self) -> Result<()> {
        let Self { cache, etag, path, file, num_bytes, size, needs_hashing, .. } = self;
        cache.write(&path, |_| file.sync_all())?;
        let discard = || cache.write(&path, |path| fs::remove_file(path));
        if let Some(size) = size.filter(|&size| size != num_bytes) {
            discard()?;
            bail!("it arrived with {num_bytes} of {size} bytes and was discarded; try again");
        }
        if is_sha256(&etag) && (needs_hashing || size.is_none()) {
            let path = path.clone();
            if !spawn_blocking(move || sha256(&path)).await??.eq_ignore_ascii_case(&etag) {
                discard()?;
                bail!(Damaged);
            }
        }
        cache.write(&cache.blob(&etag), |blob| fs::rename(&path, blob))
    }
}

fn is_sha256(etag: &str) -> bool {
    etag.len() == 64 && etag.chars().all(|digit| digit.is_ascii_hexdigit())
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(HASH_BUFFER_BYTES, File::open(path)?);
    let mut hasher = Sha256::new();
    while !reader.fill_buf()?.is_empty() {
        hasher.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
