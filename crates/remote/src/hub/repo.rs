use std::fmt;
use std::path::{Path, PathBuf};

use super::api::{Address, Blob};
use super::cache::{RepoCache, size_of};
use super::transfer::Transfer;
use super::{Hub, HubError, RepoKind, names};

/// A repository at one commit, so that its files belong together even if the branch moves.
pub struct Repo {
    hub: Hub,
    cache: RepoCache,
    kind: RepoKind,
    id: String,
    revision: String,
    commit: String,
    files: Vec<String>,
    dir: PathBuf,
    offline: bool,
}

impl Repo {
    pub(super) fn open(hub: &Hub, address: Address) -> Result<Self, HubError> {
        let Address { kind, id, revision } = address;
        if !names::is_repo_id(id) {
            return Err(HubError::BadId(id.to_owned()));
        }
        if !names::is_relative_path(revision) {
            return Err(HubError::BadName { what: "revision", name: revision.to_owned() });
        }
        let cache = RepoCache::new(hub.cache_dir(), kind, id);
        let list = |deadline| hub.api.list(address, deadline);
        let ((commit, files), offline) = match cache.lookup(revision) {
            Some(cached) => hub.ask_briefly(list).map_or((cached, true), |listing| (listing, false)),
            None => (hub.ask(id, list)?, false),
        };
        let (id, revision, dir) = (id.to_owned(), revision.to_owned(), cache.snapshot(&commit));
        Ok(Self { hub: hub.clone(), cache, kind, id, revision, commit, files, dir, offline })
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// All of the repository's files, or only the cached ones if it [is offline](Self::is_offline).
    pub fn files(&self) -> &[String] {
        &self.files
    }

    /// Whether the cache stood in for the hub, by choice or because the hub gave no answer.
    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// The snapshot folder, where [`Repo::get`] puts each file under its own name.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path of a file in the cache, after downloading it if need be.
    pub fn get(&self, file: &str) -> Result<PathBuf, HubError> {
        if !names::is_relative_path(file) {
            return Err(HubError::BadName { what: "file name", name: file.to_owned() });
        }
        if !self.offline && !self.files.iter().any(|name| name == file) {
            return Err(HubError::NoFile { id: self.id.clone(), file: file.to_owned() });
        }
        let path = self.dir.join(file);
        let describe = |deadline| self.hub.api.describe(self.address(), file, deadline);
        let wanted = match size_of(&path) {
            Some(_) if self.offline => None,
            Some(size) => self.hub.ask_briefly(describe).filter(|blob| blob.size != size),
            None => Some(self.hub.ask(&format!("{}/{file}", self.id), describe)?),
        };
        if let Some(blob) = wanted {
            self.fetch(file, &blob)?;
        }
        // Not sooner, or a failed download would leave the revision naming an empty snapshot.
        self.cache.remember(&self.revision, &self.commit)?;
        Ok(path)
    }

    fn fetch(&self, file: &str, blob: &Blob) -> Result<(), HubError> {
        let _lock = self.cache.lock(&blob.etag, &self.hub.interrupt)?;
        let path = self.cache.blob(&blob.etag);
        // Another commit may share the blob, or the lock's last holder may have fetched it.
        if size_of(&path) != Some(blob.size) {
            let partial = &self.cache.partial(&blob.etag);
            Transfer { hub: &self.hub, repo: self.address(), file, blob, partial }.save_as(&path)?;
        }
        self.cache.link(&self.commit, file, &blob.etag)
    }

    fn address(&self) -> Address<'_> {
        Address { kind: self.kind, id: &self.id, revision: &self.commit }
    }
}

impl fmt::Debug for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}@{}", self.kind, self.id, self.commit)
    }
}
