//! A hub on loopback for tests, with the real one's routes, headers and refusals.

mod http;
mod uploads;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};

pub use self::http::{Request, Response, Server};
use self::uploads::Uploads;
pub use self::uploads::{PART, WRITER};
use crate::{Hub, RepoKind, Retry};

/// Files of this size or more are kept in large-file storage, at another origin.
pub const LARGE: usize = 1024;

/// Serves until it is dropped.
pub struct MockHub {
    state: Shared,
    hub: Server,
    _storage: Server,
}

/// What goes wrong with one download.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Status(u16),
    /// Closes the connection after so many bytes.
    Drop(usize),
    /// Falls silent after so many bytes.
    Stall(usize),
    IgnoreRange,
    FlipBit,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    commits: Vec<Commit>,
    /// Repositories, each with the one token that may download from it.
    gates: Vec<(RepoKind, String, String)>,
    faults: VecDeque<Fault>,
    requests: Vec<Request>,
    etag: Option<String>,
    /// Absent when large files are served in place.
    storage: Option<String>,
    down: bool,
    uploads: Uploads,
}

struct Commit {
    kind: RepoKind,
    id: String,
    hash: String,
    files: BTreeMap<String, Vec<u8>>,
}

impl MockHub {
    /// # Panics
    /// If loopback has no free port.
    pub fn start() -> Self {
        let state = Shared::default();
        let serve = |route: fn(&mut State, &Request) -> Response| {
            let state = state.clone();
            let answer = move |request: Request| {
                let mut state = state.lock();
                state.requests.push(request.clone());
                if state.down { Response::new(503, "") } else { route(&mut state, &request) }
            };
            Server::start(answer).expect("loopback should have a free port")
        };
        let (hub, storage) = (serve(State::hub), serve(State::storage));
        state.lock().storage = Some(storage.url.clone());
        Self { state, hub, _storage: storage }
    }

    /// The value for `HF_ENDPOINT`.
    pub fn endpoint(&self) -> &str {
        &self.hub.url
    }

    /// A client of this hub that retries without waiting, with `home` as `HF_HOME` and any other `vars`.
    pub fn client(&self, home: &Path, vars: &[(&str, &str)]) -> Hub {
        let home = home.to_string_lossy();
        let vars = [vars, &[("HF_ENDPOINT", self.endpoint()), ("HF_HOME", &home)]].concat();
        Hub::from_env(|name| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned()))
            .retry(Retry { first_delay: Duration::ZERO, ..Retry::default() })
    }

    /// Makes these files the repository's `main` branch, and returns the new commit.
    pub fn add(
        &self,
        kind: RepoKind,
        id: &str,
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>,
    ) -> String {
        let files = files.into_iter().map(|(name, content)| (name.into(), content.into())).collect();
        self.state.lock().add(kind, id.to_owned(), files)
    }

    /// What a dataset holds now.
    pub fn files(&self, id: &str) -> BTreeMap<String, Vec<u8>> {
        self.state.lock().files(id)
    }

    /// `None` unless a push has made the dataset.
    pub fn is_private(&self, id: &str) -> Option<bool> {
        self.state.lock().uploads.privacy.get(id).copied()
    }

    /// Anyone may still list the repository, but only `token` may download from it.
    pub fn gate(&self, kind: RepoKind, id: &str, token: &str) {
        self.state.lock().gates.push((kind, id.to_owned(), token.to_owned()));
    }

    /// Spoils the next transfers, one fault each. An upload only suffers a [`Fault::Status`].
    pub fn inject(&self, faults: impl IntoIterator<Item = Fault>) {
        self.state.lock().faults.extend(faults);
    }

    /// Answers everything with 503 from now on.
    pub fn go_down(&self) {
        self.state.lock().down = true;
    }

    /// Serves large files without a redirect, as mirrors do.
    pub fn act_as_mirror(&self) {
        self.state.lock().storage = None;
    }

    /// Gives every file this ETag in place of its hash.
    pub fn force_etag(&self, etag: &str) {
        self.state.lock().etag = Some(etag.to_owned());
    }

    /// The requests since the last call. The paths of those to storage start with `/storage/`.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn add(&mut self, kind: RepoKind, id: String, files: BTreeMap<String, Vec<u8>>) -> String {
        let hash = sha256(&self.commits.len().to_le_bytes())[..40].to_owned();
        self.commits.push(Commit { kind, id, hash: hash.clone(), files });
        hash
    }

    fn hub(&mut self, request: &Request) -> Response {
        if let Some(response) = self.push(request) {
            return response;
        }
        let path = &request.path;
        let answer = if let Some((repo, revision)) =
            path.strip_prefix("/api").and_then(|p| p.split_once("/revision/"))
        {
            self.commit(repo.strip_prefix("/models").unwrap_or(repo), revision).map(listing)
        } else if let Some((repo, rest)) = path.split_once("/resolve/") {
            let (revision, file) = rest.split_once('/').unwrap_or_default();
            self.resolve(repo, revision, file, request)
        } else {
            Err((404, "NoRoute"))
        };
        answer.unwrap_or_else(|(status, code)| Response::new(status, "").header("x-error-code", code))
    }

    fn storage(&mut self, request: &Request) -> Response {
        if matches!(&*request.method, "PUT" | "POST") {
            return self.receive(request);
        }
        let mut contents = self.commits.iter().flat_map(|commit| commit.files.values());
        match contents.find(|content| request.path.ends_with(&sha256(content))).cloned() {
            Some(content) => self.deliver(content, request).header("etag", "\"not-the-hash\""),
            None => Response::new(404, ""),
        }
    }

    fn commit(&self, repo: &str, revision: &str) -> Result<&Commit, Refusal> {
        let (kind, id) = match repo.strip_prefix("/datasets/") {
            Some(id) => (RepoKind::Dataset, id),
            None => (RepoKind::Model, repo.trim_start_matches('/')),
        };
        let mut history = self.commits.iter().rev().filter(|c| c.kind == kind && c.id == id).peekable();
        history.peek().ok_or((401, "RepoNotFound"))?;
        history.find(|commit| revision == "main" || revision == commit.hash).ok_or((404, "RevisionNotFound"))
    }

    fn resolve(
        &mut self,
        repo: &str,
        revision: &str,
        file: &str,
        request: &Request,
    ) -> Result<Response, Refusal> {
        let commit = self.commit(repo, revision)?;
        let gate = self.gates.iter().find(|(kind, id, _)| *kind == commit.kind && *id == commit.id);
        if gate.is_some_and(|(.., token)| request.token.as_ref() != Some(token)) {
            return Err((if request.token.is_some() { 403 } else { 401 }, "GatedRepo"));
        }
        let content = commit.files.get(file).ok_or((404, "EntryNotFound"))?.clone();
        let (commit, hash, large) = (commit.hash.clone(), sha256(&content), content.len() >= LARGE);
        // A small file's ETag is a git object's name, which is as long as a SHA-1.
        let etag = format!("\"{}\"", self.etag.as_deref().unwrap_or(if large { &hash } else { &hash[..40] }));
        let response = match self.storage.as_ref().filter(|_| large) {
            Some(storage) => Response::new(302, "Found")
                .header("location", format!("{storage}/storage/{hash}"))
                .header("x-linked-etag", etag)
                .header("x-linked-size", content.len()),
            None => self.deliver(content, request).header("etag", etag),
        };
        Ok(response.header("x-repo-commit", commit))
    }

    fn deliver(&mut self, content: Vec<u8>, request: &Request) -> Response {
        let fault = self.faults.pop_front_if(|_| request.method == "GET");
        let mut response = match request.range_start.filter(|_| !matches!(fault, Some(Fault::IgnoreRange))) {
            None => Response::new(200, content),
            Some(start) if start >= content.len() => Response::new(416, ""),
            Some(start) => Response::new(206, &content[start..])
                .header("content-range", format!("bytes {start}-{}/{}", content.len() - 1, content.len())),
        };
        match fault {
            Some(Fault::Status(status)) => response = Response::new(status, ""),
            Some(Fault::Drop(bytes)) => response.cut = Some(bytes),
            Some(Fault::Stall(bytes)) => (response.cut, response.linger) = (Some(bytes), true),
            Some(Fault::FlipBit) => response.body.iter_mut().take(1).for_each(|byte| *byte ^= 1),
            Some(Fault::IgnoreRange) | None => {}
        }
        response
    }
}

/// A status, and the hub's `x-error-code`.
type Refusal = (u16, &'static str);

fn listing(commit: &Commit) -> Response {
    let siblings: Vec<_> = commit.files.keys().map(|file| json!({ "rfilename": file })).collect();
    Response::new(200, json!({ "id": commit.id, "sha": commit.hash, "siblings": siblings }).to_string())
}

fn sha256(content: &[u8]) -> String {
    format!("{:x}", Sha256::digest(content))
}
