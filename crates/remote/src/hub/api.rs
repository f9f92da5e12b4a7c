//! The hub's HTTP routes. Each call is a single try, and what it returns is safe to put in a path.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LOCATION, RANGE};
use reqwest::{Method, StatusCode, Url, redirect};
use serde::Deserialize;

use super::settings::Settings;
use super::{HubError, RepoKind, names};
use crate::retry::{Failure, root_cause};
use crate::{USER_AGENT, http_url, is_sendable};

const MOST_REDIRECTS: usize = 10;

pub type Attempt<T> = Result<T, Failure<HubError>>;

pub struct Api {
    pub settings: Settings,
    /// Built on first use, so that offline work never needs the system's certificates.
    client: OnceLock<Result<Client, String>>,
}

/// A repository at a revision.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub kind: RepoKind,
    pub id: &'a str,
    pub revision: &'a str,
}

pub struct Blob {
    /// For a file kept in large-file storage, its SHA-256.
    pub etag: String,
    pub size: u64,
}

#[derive(Deserialize)]
struct RepoInfo {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Api {
    pub fn new(settings: Settings) -> Self {
        Self { settings, client: OnceLock::new() }
    }

    pub fn ping(&self, deadline: Duration) -> Result<(), HubError> {
        let request = self.client()?.head(self.url([])?).timeout(deadline);
        request.send().map(drop).map_err(|error| self.unreachable(&error))
    }

    /// The commit that the revision names, and its files.
    pub fn list(&self, repo: Address, deadline: Option<Duration>) -> Attempt<(String, Vec<String>)> {
        let kinds = format!("{}s", repo.kind);
        let path = ["api", &kinds].into_iter().chain(repo.id.split('/')).chain(["revision", repo.revision]);
        let response = self.send(Method::GET, self.url(path)?, |request| within(deadline, request))?;
        let body = self.accept(response, repo, "")?.bytes().map_err(|error| self.broken(&error))?;
        let info =
            serde_json::from_slice(&body)
                .ok()
                .filter(|info: &RepoInfo| names::is_commit(&info.sha))
                .ok_or_else(|| self.bad_answer(format!("something other than the files of `{}`", repo.id)))?;
        let files = info.siblings.into_iter().map(|sibling| sibling.rfilename);
        Ok((info.sha, files.filter(|file| names::is_relative_path(file)).collect()))
    }

    pub fn describe(&self, repo: Address, file: &str, deadline: Option<Duration>) -> Attempt<Blob> {
        let response =
            self.send(Method::HEAD, self.file_url(repo, file)?, |request| within(deadline, request))?;
        let response = self.accept(response, repo, file)?;
        let etag = header(&response, "x-linked-etag")
            .or_else(|| header(&response, ETAG))
            .map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned())
            .filter(|etag| names::is_etag(etag));
        let size = header(&response, "x-linked-size")
            .or_else(|| header(&response, CONTENT_LENGTH))
            .and_then(|size| size.parse().ok());
        let blob = etag.zip(size).map(|(etag, size)| Blob { etag, size });
        Ok(blob.ok_or_else(|| self.bad_answer(format!("no usable ETag and size for `{file}`")))?)
    }

    /// A file's content and the offset at which it starts: `from`, or 0 if the server will not skip.
    pub fn read(&self, repo: Address, file: &str, from: u64) -> Attempt<(Response, u64)> {
        let response = self.send(Method::GET, self.file_url(repo, file)?, |request| match from {
            0 => request,
            _ => request.header(RANGE, format!("bytes={from}-")),
        })?;
        let starts_as_asked = header(&response, CONTENT_RANGE)
            .is_some_and(|range| range.starts_with(&format!("bytes {from}-")));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if starts_as_asked => Ok((response, from)),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if from > 0 => {
                self.read(repo, file, 0)
            }
            _ => Ok((self.accept(response, repo, file)?, 0)),
        }
    }

    /// A connection that failed or ended early.
    pub fn broken(&self, error: &dyn Error) -> Failure<HubError> {
        Failure::transient(self.unreachable(error))
    }

    /// Follows redirects by hand, to keep the token at the endpoint and to see the hub's own
    /// description of a large file, which is on the redirect to its storage.
    fn send(
        &self,
        method: Method,
        mut url: Url,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Attempt<Response> {
        let endpoint = url.origin();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self.client()?.request(method.clone(), url.clone());
            if let Some(token) = self.token()?.filter(|_| url.origin() == endpoint) {
                request = request.bearer_auth(token);
            }
            // Sizes and ranges must count the file's own bytes.
            let request = finish(request.header(ACCEPT_ENCODING, "identity"));
            let response = request.send().map_err(|error| self.broken(&error.without_url()))?;
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            if described || !response.status().is_redirection() {
                return Ok(response);
            }
            url = header(&response, LOCATION)
                .and_then(|location| url.join(location).ok())
                .ok_or_else(|| self.bad_answer("a redirect to nowhere".into()))?;
        }
        Err(self.bad_answer("endless redirects".into()).into())
    }

    fn accept(&self, response: Response, repo: Address, file: &str) -> Attempt<Response> {
        let status = response.status();
        if status.is_success() || status.is_redirection() {
            return Ok(response);
        }
        let (id, endpoint) = (repo.id.to_owned(), self.settings.endpoint.clone());
        let from_hub = response.url().origin() == self.url([])?.origin();
        let error = match (header(&response, "x-error-code"), status.as_u16()) {
            (Some("GatedRepo"), _) => HubError::Gated { id, page: self.url(page(repo))?.into() },
            (Some("RevisionNotFound"), _) => HubError::NoRevision { id },
            (Some("EntryNotFound"), _) => HubError::NoFile { id, file: file.to_owned() },
            (Some("RepoNotFound"), _) => HubError::NoRepo { kind: repo.kind, id, endpoint },
            _ if !from_hub => self.bad_answer(format!("a link to storage that gave HTTP {status}")),
            (_, 404) if !file.is_empty() => HubError::NoFile { id, file: file.to_owned() },
            (_, 404) => HubError::NoRepo { kind: repo.kind, id, endpoint },
            // The hub does not tell a stranger whether a repository is private or missing.
            (_, 401) if self.settings.token.is_none() => HubError::NoRepo { kind: repo.kind, id, endpoint },
            (_, status @ (401 | 403)) => HubError::Denied { id, endpoint, status },
            _ => self.bad_answer(format!("HTTP {status}")),
        };
        Err(Failure::of_response(error, status, response.headers()))
    }

    pub fn client(&self) -> Result<&Client, HubError> {
        let client = self.client.get_or_init(|| {
            Client::builder()
                .user_agent(USER_AGENT)
                .redirect(redirect::Policy::none())
                // The blocking client applies this to each read, not to the whole transfer.
                .timeout(self.settings.idle_timeout)
                .build()
                .map_err(|error| root_cause(&error))
        });
        let endpoint = || self.settings.endpoint.clone();
        client
            .as_ref()
            .map_err(|reason| HubError::Unreachable { endpoint: endpoint(), reason: reason.clone() })
    }

    pub fn token(&self) -> Result<Option<&str>, HubError> {
        match self.settings.token.as_deref() {
            Some(token) if !is_sendable(token) => Err(HubError::BadSetting {
                variable: "HF_TOKEN",
                cure: "copy the token again, without spaces or line breaks",
            }),
            token => Ok(token),
        }
    }

    fn file_url(&self, repo: Address, file: &str) -> Result<Url, HubError> {
        self.url(page(repo).chain(["resolve", repo.revision]).chain(file.split('/')))
    }

    pub fn url<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Result<Url, HubError> {
        let url = http_url(&self.settings.endpoint);
        url.and_then(|mut url| {
            url.path_segments_mut().ok()?.pop_if_empty().extend(path);
            Some(url)
        })
        .ok_or(HubError::BadSetting {
            variable: "HF_ENDPOINT",
            cure: "set it to a URL that starts with https://",
        })
    }

    fn unreachable(&self, error: &dyn Error) -> HubError {
        HubError::Unreachable { endpoint: self.settings.endpoint.clone(), reason: root_cause(error) }
    }

    pub fn bad_answer(&self, what: String) -> HubError {
        HubError::BadAnswer { endpoint: self.settings.endpoint.clone(), what }
    }
}

/// The path of a repository's web page, under which its files lie.
fn page(repo: Address<'_>) -> impl Iterator<Item = &str> {
    (repo.kind == RepoKind::Dataset).then_some("datasets").into_iter().chain(repo.id.split('/'))
}

fn within(deadline: Option<Duration>, request: RequestBuilder) -> RequestBuilder {
    match deadline {
        Some(deadline) => request.timeout(deadline),
        None => request,
    }
}

pub fn header(response: &Response, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}
