//! Requests, trying them again, and waiting for their results.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use clotho_core::{Interrupt, Redactor};
use reqwest::blocking::RequestBuilder;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Method, StatusCode, Url, redirect};
use serde_json::{Value, json};

use super::wire::PROTOBUF;
use super::{Result, TinkerError};
use crate::retry::{Failure, POLL, root_cause};
use crate::{Retry, USER_AGENT, http_url, is_sendable};

pub const HOSTED: &str = "https://tinker.thinkingmachines.dev/services/tinker-prod";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// SkyRL holds a poll for five minutes.
const TIMEOUT: Duration = Duration::from_secs(330);
/// For a request that nothing depends on.
const BRIEF: Duration = Duration::from_secs(5);
/// About five minutes in all, since giving up loses the work since the last checkpoint.
pub(super) const PATIENT: Retry = Retry { retries: 10, first_delay: Duration::from_millis(500) };
/// Between two polls, should a server not hold them.
const POLL_GAP: Duration = Duration::from_millis(200);
const MOST_THREADS: usize = 256;

#[derive(Clone)]
pub struct Settings {
    pub base_url: String,
    /// SkyRL needs none.
    pub key: Option<String>,
    /// Ends a wait for samples or log-probs. A request that changes a model is always seen through.
    pub interrupt: Interrupt,
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
}

pub(super) struct Client {
    pub settings: Settings,
    pub http: reqwest::blocking::Client,
    base: Url,
    /// What the key was traded for, on a server that asks for that.
    token: Mutex<Option<String>>,
    /// Why the server last said that it had paused.
    paused: Mutex<Option<String>>,
}

pub(super) struct Request {
    method: Method,
    route: String,
    body: Option<(&'static str, Vec<u8>)>,
    pub idempotency_key: Option<String>,
    pub retry: Retry,
    /// Whether it would do no harm if the server got it twice.
    pub is_repeatable: bool,
    timeout: Duration,
}

pub(super) struct Answer {
    pub body: Vec<u8>,
    pub is_protobuf: bool,
    pub location: Option<String>,
}

/// The id of a result that is on its way.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Future(String);

impl Request {
    pub fn new(method: Method, route: impl Into<String>) -> Self {
        let route = route.into();
        Self {
            method,
            route,
            body: None,
            idempotency_key: None,
            retry: PATIENT,
            is_repeatable: true,
            timeout: TIMEOUT,
        }
    }

    pub fn json(route: impl Into<String>, body: &Value) -> Self {
        Self { body: Some(("application/json", body.to_string().into())), ..Self::new(Method::POST, route) }
    }

    pub fn protobuf(route: &str, body: Vec<u8>) -> Self {
        Self { body: Some((PROTOBUF, body)), ..Self::new(Method::POST, route) }
    }
}

impl Answer {
    /// Null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        let refuse = |why: &str| TinkerError::Input(why.into());
        let base = http_url(&settings.base_url).ok_or_else(|| {
            refuse("TINKER_BASE_URL is not an HTTP URL; give one such as http://localhost:8000")
        })?;
        if settings.key.as_ref().is_some_and(|key| !is_sendable(key)) {
            return Err(refuse(
                "cannot use TINKER_API_KEY: copy the key again, without spaces or line breaks",
            ));
        }
        let http = reqwest::blocking::Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(|error| TinkerError::Failed(format!("cannot set up HTTPS: {}", root_cause(&error))))?;
        Ok(Self { settings, http, base, token: Mutex::default(), paused: Mutex::default() })
    }

    /// The rest of the URL may hold a token.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    pub fn url(&self, route: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/api/v1/{route}", self.base.path().trim_end_matches('/')));
        url
    }

    pub fn send(&self, request: &Request) -> Result<Answer> {
        self.send_until(request, &Interrupt::default())
    }

    pub fn send_until(&self, request: &Request, interrupt: &Interrupt) -> Result<Answer> {
        request.retry.run(interrupt, || self.attempt(request))
    }

    /// Once, and whatever comes of it.
    pub fn mention(&self, request: Request) {
        _ = self.attempt(&Request { timeout: BRIEF, ..request });
    }

    pub fn submit(&self, request: &Request, interrupt: &Interrupt) -> Result<Future> {
        self.text(&self.send_until(request, interrupt)?.json(), "request_id").map(Future)
    }

    pub fn wait(&self, Future(id): &Future, interrupt: &Interrupt) -> Result<Answer> {
        let poll =
            Request::json("retrieve_future", &json!({ "request_id": id, "allow_metadata_only": false }));
        loop {
            let asked = Instant::now();
            let answer = self.send_until(&poll, interrupt)?;
            let json = if answer.is_protobuf { Value::Null } else { answer.json() };
            if let Some(error) = json["error"].as_str() {
                let message =
                    format!("{} could not carry out a request: {}", self.origin(), self.quote(error));
                return Err(match json["category"].as_str() {
                    Some(category) if category.eq_ignore_ascii_case("user") => {
                        TinkerError::Refused { status: 400, message }
                    }
                    _ => TinkerError::Lost(message),
                });
            } else if json["type"] != "try_again" {
                return Ok(answer);
            }
            self.note_queue(json["queue_state"].as_str());
            crate::retry::pause(POLL_GAP.saturating_sub(asked.elapsed()), interrupt)?;
        }
    }

    /// Trades the key for a token, which is then sent in its place.
    pub fn log_in(&self) -> Result<()> {
        let token = self.text(&self.send(&Request::json("auth/token", &json!({})))?.json(), "jwt")?;
        *self.token.lock().unwrap_or_else(PoisonError::into_inner) = Some(token);
        Ok(())
    }

    pub fn text(&self, json: &Value, key: &str) -> Result<String> {
        json[key].as_str().map(String::from).ok_or_else(|| self.garbled(&format!("it has no `{key}`")))
    }

    pub fn garbled(&self, why: &str) -> TinkerError {
        TinkerError::Failed(format!(
            "cannot read an answer from {}: {why}. Check that TINKER_BASE_URL is a Tinker server; SkyRL must be \
             0.4.0 or later",
            self.origin()
        ))
    }

    /// Does each of `count` tasks, many at once. The first failure ends them all, and so does the
    /// interrupt, for which the threads are not joined. A task is given the flag that says so.
    pub fn each<T: Send + 'static>(
        self: &Arc<Self>,
        count: usize,
        task: impl Fn(&Self, usize, &Interrupt) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (shared, (sender, receiver)) =
            (Arc::new((task, AtomicUsize::new(0), Interrupt::default())), mpsc::channel());
        let gather = || {
            for sender in std::iter::repeat_n(sender, count.min(MOST_THREADS)) {
                let (client, shared) = (Arc::clone(self), Arc::clone(&shared));
                let thread = std::thread::Builder::new().spawn(move || {
                    let (task, taken, ended) = &*shared;
                    let indices = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
                    indices
                        .take_while(|&index| index < count)
                        .try_for_each(|index| sender.send((index, task(&client, index, ended))).ok())
                });
                thread.map_err(|error| TinkerError::Failed(format!("cannot start a thread: {error}")))?;
            }
            let mut results = Vec::from_iter((0..count).map(|_| None));
            while !self.settings.interrupt.is_raised() {
                match receiver.recv_timeout(POLL) {
                    Ok((index, result)) => results[index] = Some(result?),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => {
                        return Option::from_iter(results)
                            .ok_or_else(|| TinkerError::Failed("a thread has stopped".into()));
                    }
                }
            }
            Err(TinkerError::Interrupted)
        };
        gather().inspect_err(|_| shared.2.raise())
    }

    fn attempt(&self, request: &Request) -> Result<Answer, Failure<TinkerError>> {
        let token = self.token.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let token = token.filter(|_| request.route != "auth/token");
        let sent = self.build(request, token.as_ref()).send().and_then(|response| {
            Ok((response.status(), response.headers().clone(), Vec::from(response.bytes()?)))
        });
        let (status, headers, body) = sent.map_err(|error| self.unreachable(request, error))?;
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let is_protobuf = header(CONTENT_TYPE).is_some_and(|it| it.starts_with(PROTOBUF));
        let answer = Answer { body, is_protobuf, location: header(LOCATION).map(String::from) };
        match status.as_u16() {
            200..=399 => Ok(answer),
            408 if request.route == "retrieve_future" => {
                let pending = json!({ "type": "try_again", "queue_state": answer.json()["queue_state"] });
                Ok(Answer { body: pending.to_string().into(), ..answer })
            }
            // The token has expired.
            401 if token.is_some() => self
                .log_in()
                .map_err(Failure::Final)
                .and(Err(Failure::transient(self.refusal(status, &answer)))),
            408 | 500.. if !request.is_repeatable => Err(self.refusal(status, &answer).into()),
            425 => Err(Failure::transient(self.refusal(status, &answer))),
            _ => Err(Failure::of_response(self.refusal(status, &answer), status, &headers)),
        }
    }

    fn build(&self, request: &Request, token: Option<&String>) -> RequestBuilder {
        let accepted = if request.route == "retrieve_future" {
            "application/x-protobuf, application/json"
        } else {
            "application/json"
        };
        let mut http = self.http.request(request.method.clone(), self.url(&request.route));
        http = http.timeout(request.timeout).header(ACCEPT, accepted);
        if let Some(key) = token.or(self.settings.key.as_ref()) {
            http = http.header("x-api-key", key);
        }
        if let Some(key) = &request.idempotency_key {
            http = http.header("x-idempotency-key", key);
        }
        match &request.body {
            Some((kind, body)) => http.header(CONTENT_TYPE, *kind).body(body.clone()),
            None => http,
        }
    }

    fn refusal(&self, status: StatusCode, answer: &Answer) -> TinkerError {
        let json = answer.json();
        let said =
            [&json["detail"], &json["error"]["message"], &json["error"]].into_iter().find(|it| !it.is_null());
        let said = said.map_or_else(
            || String::from_utf8_lossy(&answer.body).into(),
            |it| it.as_str().map_or_else(|| it.to_string(), String::from),
        );
        let message = format!("{} answered {status}: {}", self.origin(), self.quote(&said));
        match status.as_u16() {
            401 | 403 if self.settings.key.is_none() => {
                TinkerError::Input(format!("{message}; set TINKER_API_KEY"))
            }
            401 | 403 => TinkerError::Input(format!("{message}; check the key in TINKER_API_KEY")),
            402 => TinkerError::Failed(format!("{message}; add credit to the account")),
            429 => TinkerError::Failed(format!("{message}; try again later, or lower --concurrency")),
            408 | 500.. => TinkerError::Lost(message),
            status => TinkerError::Refused { status, message },
        }
    }

    fn unreachable(&self, request: &Request, error: reqwest::Error) -> Failure<TinkerError> {
        let may_have_arrived = !error.is_connect();
        let error = TinkerError::Lost(format!(
            "cannot reach {}: {}; check TINKER_BASE_URL, and that the server is running",
            self.origin(),
            root_cause(&error.without_url())
        ));
        if may_have_arrived && !request.is_repeatable {
            Failure::Final(error)
        } else {
            Failure::transient(error)
        }
    }

    /// A server's words may repeat the key, or be a whole web page.
    fn quote(&self, said: &str) -> String {
        let token = self.token.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let secrets = self.settings.key.iter().chain(&token).filter(|secret| secret.len() >= 8);
        let said = secrets.fold(said.to_owned(), |said, secret| said.replace(secret, Redactor::PLACEHOLDER));
        said.trim().trim_end_matches('.').chars().take(500).collect()
    }

    fn note_queue(&self, state: Option<&str>) {
        let why = state.and_then(|state| state.strip_prefix("paused_")).map(|why| why.replace('_', " "));
        let before =
            std::mem::replace(&mut *self.paused.lock().unwrap_or_else(PoisonError::into_inner), why.clone());
        if let Some(why) = why.filter(|why| Some(why) != before.as_ref()) {
            (self.settings.warn)(&format!(
                "{} has paused our requests ({why}), so they are waiting",
                self.origin()
            ));
        }
    }
}
