//! Putting files into a dataset repository, by the routes that `huggingface_hub` takes without Xet.
//!
//! Large files go to storage first, and one commit then names them all, so a push that fails changes
//! no file. Nothing is sent to a public repository unless the caller says that it may be.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clotho_core::Interrupt;
use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE, ETAG};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::api::{Attempt, header};
use super::settings::DEFAULT_ENDPOINT;
use super::{Hub, HubError, names};
use crate::retry::Failure;

const JSON: &str = "application/json";
const LFS_JSON: &str = "application/vnd.git-lfs+json";
/// The hub decides where a file is kept from its name, its size and this many bytes.
const SAMPLE_BYTES: u64 = 512;
/// A request's time limit covers its whole body, so it grows with the body at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 20_000;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Told the bytes sent of a large file, and its size.
type OnProgress = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub struct Push<'a> {
    /// `owner/name`.
    pub id: &'a str,
    /// Whether a new repository is public, and whether one that is already public may be used.
    pub public: bool,
    /// Each file's name in the repository, and where it is here.
    pub files: &'a [(String, PathBuf)],
    pub message: &'a str,
    pub on_progress: OnProgress,
}

#[derive(Debug, Serialize)]
pub struct Pushed {
    pub url: String,
    pub commit: String,
    pub private: bool,
}

/// A file on disk, as the hub is told of it.
struct Local<'a> {
    name: &'a str,
    path: &'a PathBuf,
    size: u64,
    sha256: String,
    sample: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    path: String,
    upload_mode: String,
    #[serde(default)]
    should_ignore: bool,
}

#[derive(Deserialize)]
struct Actions {
    upload: Action,
    verify: Option<Action>,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    /// For an upload in parts, their `chunk_size`, and a link under each part's number.
    #[serde(default)]
    header: BTreeMap<String, Value>,
}

impl Hub {
    /// Makes the refusals that need no files, so that they can come before a long job. Says whether the
    /// repository is private, if it exists.
    pub fn vet_push(&self, id: &str, public: bool) -> Result<Option<bool>, HubError> {
        if !names::is_repo_id(id) || !id.contains('/') {
            return Err(HubError::BadId(id.to_owned()));
        } else if self.is_offline() {
            return Err(HubError::BadSetting { variable: "HF_HUB_OFFLINE", cure: "unset it to push" });
        } else if !self.has_token() {
            return Err(HubError::NoToken);
        }
        let pusher = Pusher { hub: self, id };
        pusher.call(|| pusher.request(Method::GET, self.api.url(["api", "whoami-v2"])?))?;
        pusher.is_private(public)
    }

    /// Makes the repository if need be. Files of other names stay in it.
    pub fn push(&self, push: &Push<'_>) -> Result<Pushed, HubError> {
        let existing = self.vet_push(push.id, push.public)?;
        let pusher = Pusher { hub: self, id: push.id };
        let files: Vec<_> = push.files.iter().map(Local::read).collect::<Result<_, _>>()?;
        let private = existing.map_or_else(|| pusher.create(push.public), Ok)?;

        let mut lines =
            vec![json!({ "key": "header", "value": { "summary": push.message, "description": "" } })];
        for (file, is_large) in files.iter().zip(pusher.which_are_large(&files)?) {
            lines.push(if is_large {
                pusher.store(file, &push.on_progress)?;
                let value = json!({ "path": file.name, "algo": "sha256", "oid": file.sha256, "size": file.size });
                json!({ "key": "lfsFile", "value": value })
            } else {
                let content = BASE64_STANDARD.encode(fs::read(file.path).map_err(file.unreadable())?);
                json!({ "key": "file", "value": { "content": content, "path": file.name, "encoding": "base64" } })
            });
        }
        let body = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
        let limit = COMMIT_TIMEOUT + pusher.limit(body.len() as u64);
        let committed = pusher.call(|| {
            let request = pusher.request(Method::POST, pusher.route(&["commit", "main"])?)?;
            Ok(request.header(CONTENT_TYPE, "application/x-ndjson").body(body.clone()).timeout(limit))
        })?;
        let commit = pusher.field(committed, "commitOid")?;
        Ok(Pushed { url: format!("{}/datasets/{}", self.endpoint(), push.id), commit, private })
    }
}

struct Pusher<'a> {
    hub: &'a Hub,
    id: &'a str,
}

impl Pusher<'_> {
    /// `None` if there is no such repository.
    fn is_private(&self, may_be_public: bool) -> Result<Option<bool>, HubError> {
        let response = self.call_or(StatusCode::NOT_FOUND, || self.request(Method::GET, self.route(&[])?))?;
        match response.map(|response| self.field(response, "private")).transpose()? {
            Some(false) if !may_be_public => Err(HubError::Public { id: self.id.to_owned() }),
            private => Ok(private),
        }
    }

    /// Says whether it is private.
    fn create(&self, public: bool) -> Result<bool, HubError> {
        let (owner, name) = self.id.split_once('/').unwrap_or_default();
        let visibility = if public { "public" } else { "private" };
        let body =
            json!({ "name": name, "organization": owner, "visibility": visibility, "type": "dataset" });
        let url = self.hub.api.url(["api", "repos", "create"])?;
        // Somebody else, or a try whose answer was lost, may have made it since we looked.
        self.call_or(StatusCode::CONFLICT, || self.post(&url, JSON, &body))?;
        // A hub that ignored the wish for privacy is found out before it has any data.
        self.is_private(public)?.ok_or_else(|| self.unusable("the new repository"))
    }

    fn which_are_large(&self, files: &[Local<'_>]) -> Result<Vec<bool>, HubError> {
        let described = files.iter().map(|file| {
            json!({ "path": file.name, "sample": BASE64_STANDARD.encode(&file.sample), "size": file.size })
        });
        let (url, body) =
            (self.route(&["preupload", "main"])?, json!({ "files": Value::from_iter(described) }));
        let placements: Vec<Placement> = self.field(self.call(|| self.post(&url, JSON, &body))?, "files")?;
        let is_large = |file: &Local<'_>| match placements.iter().find(|it| it.path == file.name) {
            Some(it) if it.should_ignore => {
                Err(HubError::Ignored { id: self.id.to_owned(), file: file.name.to_owned() })
            }
            // Storage takes no empty file.
            Some(it) => Ok(it.upload_mode == "lfs" && file.size > 0),
            None => Err(self.unusable(file.name)),
        };
        files.iter().map(is_large).collect()
    }

    /// Git LFS's batch protocol, with the hub's own way of uploading in parts.
    fn store(&self, file: &Local<'_>, on_progress: &OnProgress) -> Result<(), HubError> {
        let object = json!({ "oid": file.sha256, "size": file.size });
        let wish = json!({
            "operation": "upload", "transfers": ["basic", "multipart"], "objects": [object],
            "hash_algo": "sha256", "ref": { "name": "main" },
        });
        let path = format!("datasets/{}.git/info/lfs/objects/batch", self.id);
        let url = self.hub.api.url(path.split('/'))?;
        let [answer]: [Value; 1] = self.field(self.call(|| self.post(&url, LFS_JSON, &wish))?, "objects")?;
        if let Some(error) = answer.get("error") {
            let status = error["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(422);
            return Err(self.refused(status, error["message"].as_str().unwrap_or_default()));
        }
        let actions =
            Option::<Actions>::deserialize(&answer["actions"]).map_err(|_| self.unusable("storage"))?;
        // With no actions, storage has this content already.
        let Some(Actions { upload, verify }) = actions else { return Ok(()) };

        let put = |link: &str, range: Range<u64>| {
            let (url, length) = (self.link(link)?, range.end - range.start);
            self.call(|| {
                let part = Part::open(file, range.clone(), &self.hub.interrupt, on_progress)?;
                Ok(self
                    .hub
                    .api
                    .client()?
                    .put(url.clone())
                    .body(Body::sized(part, length))
                    .timeout(self.limit(length)))
            })
        };
        match upload.parts(file.size).ok_or_else(|| self.unusable("the parts of an upload"))?[..] {
            [] => drop(put(&upload.href, 0..file.size)?),
            ref parts => {
                let mut sent = Vec::new();
                for (number, (link, range)) in (1..).zip(parts) {
                    let response = put(link, range.clone())?;
                    let etag = header(&response, ETAG).ok_or_else(|| self.unusable("a part's ETag"))?;
                    sent.push(json!({ "partNumber": number, "etag": etag }));
                }
                let (url, body) = (self.link(&upload.href)?, json!({ "oid": file.sha256, "parts": sent }));
                self.call(|| Ok(self.post(&url, LFS_JSON, &body)?.timeout(COMMIT_TIMEOUT)))?;
            }
        }
        if let Some(verify) = verify {
            let url = self.link(&verify.href)?;
            self.call(|| self.post(&url, JSON, &object))?;
        }
        Ok(())
    }

    fn call(&self, request: impl Fn() -> Result<RequestBuilder, HubError>) -> Result<Response, HubError> {
        self.hub.retry.run(&self.hub.interrupt, || self.accept(self.send(request()?)?))
    }

    /// `None` for the status that is `expected`.
    fn call_or(
        &self,
        expected: StatusCode,
        request: impl Fn() -> Result<RequestBuilder, HubError>,
    ) -> Result<Option<Response>, HubError> {
        self.hub.retry.run(&self.hub.interrupt, || match self.send(request()?)? {
            response if response.status() == expected => Ok(None),
            response => self.accept(response).map(Some),
        })
    }

    fn send(&self, request: RequestBuilder) -> Attempt<Response> {
        request.send().map_err(|error| self.hub.api.broken(&error.without_url()))
    }

    fn accept(&self, response: Response) -> Attempt<Response> {
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            return Ok(response);
        }
        let error = if response.url().origin() != self.hub.api.url([])?.origin() {
            self.hub.api.bad_answer(format!("a link to storage that gave HTTP {status}"))
        } else if status.is_client_error() {
            self.refused(status.as_u16(), &self.field::<String>(response, "error").unwrap_or_default())
        } else if status.is_redirection() {
            self.refused(status.as_u16(), "it has moved")
        } else {
            self.hub.api.bad_answer(format!("HTTP {status}"))
        };
        Err(Failure::of_response(error, status, &headers))
    }

    /// The token goes to the endpoint alone.
    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, HubError> {
        let api = &self.hub.api;
        let is_hub = url.origin() == api.url([])?.origin();
        let request = api.client()?.request(method, url);
        Ok(api.token()?.filter(|_| is_hub).into_iter().fold(request, RequestBuilder::bearer_auth))
    }

    fn post(&self, url: &Url, media: &str, body: &Value) -> Result<RequestBuilder, HubError> {
        let request = self.request(Method::POST, url.clone())?;
        Ok(request.header(ACCEPT, media).header(CONTENT_TYPE, media).body(body.to_string()))
    }

    fn route(&self, rest: &[&str]) -> Result<Url, HubError> {
        self.hub
            .api
            .url(["api", "datasets"].into_iter().chain(self.id.split('/')).chain(rest.iter().copied()))
    }

    /// A proxy of the hub passes on links to the hub itself.
    fn link(&self, link: &str) -> Result<Url, HubError> {
        let path = link.strip_prefix(DEFAULT_ENDPOINT).filter(|path| path.starts_with('/'));
        let link = path.map_or_else(|| link.to_owned(), |path| format!("{}{path}", self.hub.endpoint()));
        Url::parse(&link).map_err(|_| self.unusable("a link to storage"))
    }

    fn limit(&self, bytes: u64) -> Duration {
        self.hub.api.settings.idle_timeout + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND)
    }

    fn field<T: DeserializeOwned>(&self, response: Response, name: &str) -> Result<T, HubError> {
        let json: Option<Value> = response.bytes().ok().and_then(|body| serde_json::from_slice(&body).ok());
        json.and_then(|json| T::deserialize(&json[name]).ok())
            .ok_or_else(|| self.unusable(&format!("`{name}`")))
    }

    fn unusable(&self, what: &str) -> HubError {
        self.hub.api.bad_answer(format!("nothing usable about {what}"))
    }

    fn refused(&self, status: u16, reason: &str) -> HubError {
        let (id, endpoint) = (self.id.to_owned(), self.hub.endpoint().to_owned());
        let reason = if reason.is_empty() { String::new() } else { format!(": {reason:.300}") };
        HubError::PushRefused { id, endpoint, status, reason }
    }
}

impl Action {
    /// Each part's link and bytes. There are none if the file goes whole, and `None` if they do not cover it.
    fn parts(&self, size: u64) -> Option<Vec<(&str, Range<u64>)>> {
        let Some(step) = self.header.get("chunk_size") else { return Some(Vec::new()) };
        let step = step.as_u64().or_else(|| step.as_str()?.parse().ok()).filter(|&step| step > 0)?;
        let links = self.header.iter().filter_map(|(key, link)| Some((key.parse().ok()?, link.as_str()?)));
        let links: BTreeMap<u64, _> = links.collect();
        let ranges =
            (0..size.div_ceil(step)).map(|part| part * step..size.min((part * step).saturating_add(step)));
        (links.len() as u64 == size.div_ceil(step)).then(|| links.into_values().zip(ranges).collect())
    }
}

impl<'a> Local<'a> {
    fn read((name, path): &'a (String, PathBuf)) -> Result<Self, HubError> {
        if !names::is_relative_path(name) {
            return Err(HubError::BadName { what: "name for a file", name: name.clone() });
        }
        let read = || {
            let (mut file, mut sample, mut hasher) = (File::open(path)?, Vec::new(), Sha256::new());
            file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
            let size = io::copy(&mut sample.chain(file), &mut hasher)?;
            Ok(Self { name, path, size, sha256: format!("{:x}", hasher.finalize()), sample })
        };
        read().map_err(|error| HubError::Unreadable { path: path.clone(), error })
    }

    fn unreadable(&self) -> impl Fn(io::Error) -> HubError {
        |error| HubError::Unreadable { path: self.path.clone(), error }
    }
}

/// Some of a file's bytes, on their way out.
struct Part {
    file: File,
    left: Range<u64>,
    size: u64,
    interrupt: Interrupt,
    on_progress: OnProgress,
}

impl Part {
    fn open(
        local: &Local<'_>,
        left: Range<u64>,
        interrupt: &Interrupt,
        on_progress: &OnProgress,
    ) -> Result<Self, HubError> {
        let mut file = File::open(local.path).map_err(local.unreadable())?;
        file.seek(SeekFrom::Start(left.start)).map_err(local.unreadable())?;
        Ok(Self {
            file,
            left,
            size: local.size,
            interrupt: interrupt.clone(),
            on_progress: Arc::clone(on_progress),
        })
    }
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.interrupt.is_raised() {
            return Err(io::Error::other("interrupted"));
        }
        let length = self.file.by_ref().take(self.left.end - self.left.start).read(buffer)?;
        self.left.start += length as u64;
        (self.on_progress)(self.left.start, self.size);
        Ok(length)
    }
}
