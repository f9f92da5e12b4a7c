//! One repository's part of the cache, laid out as `huggingface_hub` does it:
//!
//! ```text
//! models--owner--name/blobs/ETAG              the content; ETAG.incomplete until it is verified
//! models--owner--name/snapshots/COMMIT/FILE   a relative link to a blob
//! models--owner--name/refs/REVISION           the commit that a branch or tag last named
//! .locks/models--owner--name/ETAG.lock
//! ```

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use clotho_core::Interrupt;

use super::{HubError, RepoKind, names};
use crate::retry::{POLL, pause};

pub struct RepoCache {
    dir: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(root: &Path, kind: RepoKind, id: &str) -> Self {
        let folder = format!("{kind}s--{}", id.replace('/', "--"));
        Self { dir: root.join(&folder), locks: root.join(".locks").join(folder) }
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.dir.join("blobs").join(etag)
    }

    pub fn partial(&self, etag: &str) -> PathBuf {
        self.blob(&format!("{etag}.incomplete"))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.dir.join("snapshots").join(commit)
    }

    /// The commit that `revision` last named and its files, if any of them are here.
    pub fn lookup(&self, revision: &str) -> Option<(String, Vec<String>)> {
        let commit = self.commit_of(revision)?;
        let mut files = files_under(&self.snapshot(&commit));
        files.sort();
        (!files.is_empty()).then_some((commit, files))
    }

    pub fn remember(&self, revision: &str, commit: &str) -> Result<(), HubError> {
        // Writing nothing when nothing changed keeps a read-only cache usable.
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.dir.join("refs").join(revision);
        let _lock = self.lock("refs", &Interrupt::default())?;
        let draft = self.dir.join("ref.incomplete");
        create_parent(&path)?;
        fs::write(&draft, commit).and_then(|()| fs::rename(&draft, &path)).map_err(HubError::at(&path))
    }

    /// Makes a snapshot's file stand for a blob. The caller holds the blob's lock.
    pub fn link(&self, commit: &str, file: &str, etag: &str) -> Result<(), HubError> {
        let path = self.snapshot(commit).join(file);
        let target = PathBuf::from(format!("{}../blobs/{etag}", "../".repeat(file.split('/').count())));
        if fs::read_link(&path).is_ok_and(|current| current == target) {
            return Ok(());
        }
        create_parent(&path)?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path).map_err(HubError::at(&path))?;
        }
        // Some file systems have no links; there a snapshot holds the content itself.
        symlink(&target, &path).or_else(|_| fs::rename(self.blob(etag), &path)).map_err(HubError::at(&path))
    }

    /// Waits for other processes, Python's included. The lock ends when the file is dropped.
    pub fn lock(&self, name: &str, interrupt: &Interrupt) -> Result<File, HubError> {
        let path = self.locks.join(format!("{name}.lock"));
        create_parent(&path)?;
        loop {
            // Opened anew each time, as the last holder may have deleted it.
            let file = File::create(&path).map_err(HubError::at(&path))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => pause(POLL, interrupt)?,
                // Some network file systems cannot lock. Verification still guards the blob.
                Ok(()) | Err(TryLockError::Error(_)) => return Ok(file),
            }
        }
    }

    fn commit_of(&self, revision: &str) -> Option<String> {
        if names::is_commit(revision) {
            return Some(revision.to_owned());
        }
        let commit = fs::read_to_string(self.dir.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| names::is_commit(commit))
    }
}

/// Follows links, so one whose blob is gone has no size.
pub fn size_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

pub fn create_parent(path: &Path) -> Result<(), HubError> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(HubError::at(parent)))
}

fn files_under(dir: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_under(&entry.path()).iter().map(|file| format!("{name}/{file}")));
        } else if entry.path().is_file() {
            files.push(name);
        }
    }
    files
}
