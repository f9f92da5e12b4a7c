//! A client of the trajectory API, for a trainer or an environment. It works with `run-api` too.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clotho_core::Interrupt;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Admission, Applicant, Claim, Standing, Trainer};
use crate::retry::{Failure, Interrupted, root_cause};
use crate::{Retry, http_url};

const BETWEEN_TRIES: Duration = Duration::from_millis(250);
/// A full queue may hold a group for a minute.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Client {
    settings: Settings,
    base: Url,
    http: reqwest::blocking::Client,
    is_down: AtomicBool,
}

pub struct Settings {
    pub url: String,
    pub token: Option<String>,
    /// How long an API that is down or busy is tried again.
    pub patience: Duration,
    pub interrupt: Interrupt,
    /// Told once of each outage.
    pub warn: Box<dyn Fn(&str) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Unreachable(String),
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error("interrupted")]
    Interrupted,
}

/// Both are -1 until a trainer has registered.
#[derive(Debug, Deserialize)]
pub struct Info {
    pub batch_size: i64,
    pub max_token_len: i64,
}

/// The answer of `/batch`. It is empty if no trainer is registered, and absent if there are too few groups.
#[derive(Debug, Deserialize)]
pub struct Fetched {
    pub batch: Option<Vec<Box<RawValue>>>,
    /// These three are ours.
    pub reason: Option<String>,
    #[serde(default)]
    pub policy_versions: Vec<Option<usize>>,
    #[serde(default)]
    pub environments: Vec<Option<String>>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, String> {
        let base = http_url(&settings.url)
            .ok_or("the API's address is not an HTTP URL; give one such as http://localhost:8000")?;
        let http =
            reqwest::blocking::Client::builder().redirect(redirect::Policy::none()).timeout(REPLY_TIMEOUT);
        let http = if local_port(&settings.url).is_some() { http.no_proxy() } else { http };
        let http = if base.scheme() == "http" { http.tls_certs_only([]) } else { http };
        let http = http.connect_timeout(Duration::from_secs(10)).build();
        let http = http.map_err(|error| format!("cannot set up HTTPS: {}", root_cause(&error)))?;
        Ok(Self { settings, base, http, is_down: AtomicBool::new(false) })
    }

    /// The rest of the URL may hold a password or a token.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// For a first contact, which should not take the whole patience to fail.
    pub fn info(&self, within: Duration) -> Result<Info, ApiError> {
        self.persist(within.min(self.settings.patience), &self.settings.interrupt, (Method::GET, "info", ""))
    }

    /// Returns whether the API will keep each batch until it is acknowledged.
    pub fn register(&self, trainer: &Trainer) -> Result<bool, ApiError> {
        Ok(self.ask::<Value>(Method::POST, "register", &json!(trainer).to_string())?["lends"] == true)
    }

    pub fn batch(&self, Claim { run_id, step, .. }: &Claim) -> Result<Fetched, ApiError> {
        self.ask(Method::GET, &format!("batch?run_id={run_id}&step={step}"), "")
    }

    /// The groups that are queued.
    pub fn queued(&self) -> Result<Option<u64>, ApiError> {
        Ok(self.ask::<Value>(Method::GET, "status", "")?["queue_size"].as_u64())
    }

    pub fn acknowledge(&self, claim: &Claim) -> Result<(), ApiError> {
        self.parting("ack", &json!(claim))
    }

    /// `None` until a trainer has started.
    pub fn enrol(&self, applicant: &Applicant) -> Result<Option<Admission>, ApiError> {
        let answer: Value = self.ask(Method::POST, "register-env", &json!(applicant).to_string())?;
        (answer["status"] == "success")
            .then(|| Admission::deserialize(answer).map_err(|_| self.stranger()))
            .transpose()
    }

    pub fn standing(&self, env_id: usize) -> Result<Standing, ApiError> {
        self.ask(Method::GET, "status-env", &json!({ "env_id": env_id }).to_string())
    }

    /// Only to be heard from.
    pub fn greet(&self, env_id: usize) {
        _ = self.attempt::<Value>((Method::GET, "status-env", &json!({ "env_id": env_id }).to_string()));
    }

    pub fn post(&self, group: &Value) -> Result<(), ApiError> {
        self.ask::<Value>(Method::POST, "scored_data", &group.to_string()).map(drop)
    }

    pub fn disconnect(&self, env_id: usize) -> Result<(), ApiError> {
        self.parting("disconnect-env", &json!({ "env_id": env_id }))
    }

    /// For what must be said even after Ctrl-C, and so is not tried for long.
    fn parting(&self, route: &str, body: &Value) -> Result<(), ApiError> {
        let request = (Method::POST, route, &*body.to_string());
        self.persist::<Value>(2 * BETWEEN_TRIES, &Interrupt::default(), request).map(drop)
    }

    fn ask<T: DeserializeOwned>(&self, method: Method, route: &str, body: &str) -> Result<T, ApiError> {
        self.persist(self.settings.patience, &self.settings.interrupt, (method, route, body))
    }

    fn persist<T: DeserializeOwned>(
        &self,
        patience: Duration,
        interrupt: &Interrupt,
        request: (Method, &str, &str),
    ) -> Result<T, ApiError> {
        let begun = Instant::now();
        let attempt = || match self.attempt(request.clone()) {
            Err(Failure::Transient { error, retry_after }) if begun.elapsed() < patience => {
                if !self.is_down.swap(true, Ordering::Relaxed) {
                    (self.settings.warn)(&format!("{error}. Trying again"));
                }
                Err(Failure::Transient { error, retry_after: retry_after.or(Some(BETWEEN_TRIES)) })
            }
            outcome => outcome.map_err(|failure| Failure::Final(failure.into_error())),
        };
        let answer = Retry { retries: u32::MAX, ..Retry::default() }.run(interrupt, attempt)?;
        self.is_down.store(false, Ordering::Relaxed);
        Ok(answer)
    }

    fn attempt<T: DeserializeOwned>(
        &self,
        (method, route, body): (Method, &str, &str),
    ) -> Result<T, Failure<ApiError>> {
        let mut request =
            self.http.request(method, format!("{}/{route}", self.base.as_str().trim_end_matches('/')));
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_owned());
        }
        if let Some(token) = &self.settings.token {
            request = request.header("x-clotho-token", token);
        }
        let unreachable = |error: reqwest::Error| {
            let (origin, cause) = (self.origin(), root_cause(&error.without_url()));
            let message = format!(
                "cannot reach the API at {origin}: {cause}; check the URL, and that `clotho api` is running"
            );
            Failure::transient(ApiError::Unreachable(message))
        };
        let response = request.send().map_err(unreachable)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = response.bytes().map_err(unreachable)?;
        if status.is_success() {
            return Ok(serde_json::from_slice(&body).map_err(|_| self.stranger())?);
        }
        let said: Value = serde_json::from_slice(&body).unwrap_or_default();
        let detail =
            [&said["detail"], &said["detail"][0]["msg"], &said["error"]["message"]].map(Value::as_str);
        let why = match status {
            StatusCode::UNAUTHORIZED => "it needs its token; set CLOTHO_TOKEN, or end the URL with it",
            _ => detail.into_iter().flatten().next().unwrap_or("it gave no reason"),
        };
        let route = route.split('?').next().unwrap_or_default();
        let message =
            format!("the API at {} answered /{route} with {}: {why:.300}", self.origin(), status.as_u16());
        Err(Failure::of_response(ApiError::Refused { status: status.as_u16(), message }, status, &headers))
    }

    fn stranger(&self) -> ApiError {
        ApiError::Unreachable(format!(
            "{} does not answer as a trajectory API does; check the URL",
            self.origin()
        ))
    }
}

/// The port of a URL that names this machine.
pub fn local_port(url: &str) -> Option<u16> {
    let is_here = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0"));
    Url::parse(url).ok().filter(is_here)?.port_or_known_default()
}

impl From<Interrupted> for ApiError {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}
