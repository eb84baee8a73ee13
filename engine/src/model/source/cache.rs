//! One repository's part of the hub cache, which Python's `huggingface_hub` may be using at the same time.
//!
//! ```text
//! models--OWNER--NAME/refs/REVISION            holds a commit
//!                     snapshots/COMMIT/FILE    links to a blob
//!                     .no_exist/COMMIT/FILE    says that the commit has no such file
//!                     blobs/ETAG               is whole, and never changes
//! .locks/models--OWNER--NAME/ETAG.lock         is held while that blob is written
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tracing::{info, warn};

use super::needs::Unusable;
use super::{ModelFolder, Needs};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct RepoCache {
    root: PathBuf,
    repo: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(root: &Path, repo_id: &str) -> Self {
        let name = format!("models--{}", repo_id.replace('/', "--"));
        Self { root: root.to_owned(), repo: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// It need not exist, or be whole.
    pub fn snapshot(&self, commit: &str) -> ModelFolder {
        ModelFolder(self.repo.join("snapshots").join(commit))
    }

    /// The snapshot that `revision` named when it was last fetched.
    pub fn snapshot_of(&self, revision: &str) -> Option<ModelFolder> {
        Some(self.snapshot(&self.commit_of(revision)?))
    }

    fn commit_of(&self, revision: &str) -> Option<String> {
        if revision.len() == 40 && revision.chars().all(|digit| digit.is_ascii_hexdigit()) {
            return Some(revision.to_owned());
        }
        Some(fs::read_to_string(self.repo.join("refs").join(revision)).ok()?.trim().to_owned())
    }

    /// Moves the ref, last of all, so that after a failed download it still names the earlier, whole snapshot. For the
    /// same reason a start that needs only some parts leaves it with a snapshot that has more.
    pub fn finish_snapshot(&self, revision: &str, commit: &str) -> ModelFolder {
        let folder = self.snapshot(commit);
        let loses_nothing =
            self.snapshot_of(revision).is_none_or(|earlier| Needs::met_by(&earlier).are_met_by(&folder));
        if loses_nothing && let Err(error) = self.set_ref(revision, commit) {
            warn!("a start without the network will not find snapshot {commit}: {error:#}");
        }
        folder
    }

    /// Writes nothing if the ref is right, so that a whole cache may be read-only.
    fn set_ref(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        self.write(&self.repo.join("refs").join(revision), |path| {
            // Renamed into place, since another process may be reading it.
            let temporary = path.with_added_extension(format!("{:08x}.tmp", rand::random::<u32>()));
            fs::write(&temporary, commit)?;
            fs::rename(temporary, path)
        })
    }

    pub fn is_recorded_missing(&self, commit: &str, name: &str) -> bool {
        self.no_exist(commit, name).exists()
    }

    pub fn record_missing(&self, commit: &str, name: &str) -> Result<()> {
        self.write(&self.no_exist(commit, name), |path| fs::write(path, ""))
    }

    fn no_exist(&self, commit: &str, name: &str) -> PathBuf {
        self.repo.join(".no_exist").join(commit).join(name)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.repo.join("blobs").join(etag)
    }

    /// Held until the file is dropped, or its process dies. `name` is for the log.
    pub async fn lock_blob(&self, etag: &str, name: &str) -> Result<File> {
        let path = self.locks.join(format!("{etag}.lock"));
        let file = self.write(&path, |path| File::create(path))?;
        let mut has_waited = false;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(anyhow!("cannot lock {}: {error}", path.display())),
                Err(TryLockError::WouldBlock) => {}
            }
            if !has_waited {
                info!("waiting for another process that is fetching {name}");
                has_waited = true;
            }
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    /// Puts the blob into the snapshot as `name`. The caller holds the blob's lock.
    pub fn link(&self, commit: &str, name: &str, etag: &str) -> Result<()> {
        let link = self.snapshot(commit).0.join(name);
        if link.exists() {
            return Ok(());
        }
        // Relative, since each pod may mount the cache somewhere else.
        let to_repo = "../".repeat(Path::new(name).components().count() + 1);
        self.write(&link, |link| {
            if link.is_symlink() {
                // Its blob was deleted.
                fs::remove_file(link)?;
            }
            std::os::unix::fs::symlink(format!("{to_repo}blobs/{etag}"), link)
        })
    }

    /// Every change to the cache goes through here, so that a failure says where and why.
    pub fn write<T>(&self, path: &Path, change: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let folder = path.parent().unwrap_or(&self.root);
        fs::create_dir_all(folder).and_then(|()| change(path)).map_err(|error| self.write_error(path, error))
    }

    pub fn write_error(&self, path: &Path, error: io::Error) -> anyhow::Error {
        let root = self.root.display();
        let uid = effective_uid().unwrap_or_else(|| "UID".to_owned());
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => format!(
                "make it writable by running `mkdir -p {root} && chown -R {uid} {root}` as root (on Kubernetes, once \
                 from a Job or an init container: fsGroup often does not apply to a ReadWriteMany volume)"
            ),
            ErrorKind::ReadOnlyFilesystem => "mount it writable".to_owned(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "make room in it".to_owned(),
            _ => "repair it".to_owned(),
        };
        anyhow!(
            "uid {uid} cannot write to the model cache {root} ({}: {error}); {remedy}, or choose another folder with \
             HF_HOME or --download-dir",
            path.display()
        )
    }
}

/// Serving an older copy is better than not serving.
pub fn or_cached(newest: Result<ModelFolder>, cached: Option<ModelFolder>, name: &str) -> Result<ModelFolder> {
    match (newest, cached) {
        (Err(error), Some(cached)) if !error.is::<Unusable>() => {
            warn!("serving the cached {name}, because it could not be brought up to date: {error:#}");
            Ok(cached)
        }
        (newest, _) => newest,
    }
}

fn effective_uid() -> Option<String> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new();
    let only_user = ProcessRefreshKind::nothing().with_user(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_user);
    Some(system.process(pid)?.effective_user_id()?.to_string())
}
