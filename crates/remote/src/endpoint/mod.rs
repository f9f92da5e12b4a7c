//! A model behind an OpenAI-style API, as a [`Policy`].

#[cfg(test)]
mod tests;
mod throttle;
mod tokens;

use std::io::Read;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use clotho_core::{
    BackendError, Finish, Interrupt, Policy, PolicyError, Redactor, Reply, ReplyRequest, StopReason, Usage,
    openai,
};
use reqwest::blocking::Client;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{StatusCode, Url, redirect};
use serde_json::{Map, Value, json};

pub use self::throttle::Pace;
use self::throttle::Throttle;
use crate::dialect::{Choice, Dialect, LARGEST_REPLY};
use crate::retry::{Failure, Interrupted, LONGEST_WAIT, POLL, root_cause};
use crate::{Retry, USER_AGENT, http_url, is_sendable};

/// How servers say that a conversation no longer fits.
const OVERFLOWS: [&str; 4] = ["context length", "context size", "context window", "prompt is too long"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A model on a processor may take minutes over a long prompt.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);
/// Quotas are often counted by the hour.
const LONGEST_UNATTENDED_WAIT: Duration = Duration::from_secs(3600);

/// Its clones share their connections, and slow down together when the server is overloaded.
#[derive(Clone)]
pub struct Endpoint {
    shared: Arc<Shared>,
    patience: Patience,
}

#[derive(Clone, Copy)]
struct Patience {
    retry: Retry,
    /// The most of a `Retry-After` that is heeded.
    longest_wait: Duration,
}

pub struct Settings {
    /// It usually ends in `/v1`.
    pub base_url: String,
    pub model: String,
    pub key: Option<String>,
    /// The variable that the key is in, or should be.
    pub key_name: String,
    /// Marks the requests, if they pass through `clotho serve`.
    pub tag: &'static str,
    pub concurrency: NonZero<usize>,
    /// More fields for each request. A null takes one away.
    pub extra: Map<String, Value>,
    /// For a reply. Unless it is given, ten minutes.
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub interrupt: Interrupt,
}

struct Shared {
    settings: Settings,
    base: Url,
    chat: Route,
    client: Client,
    /// OpenAI's reasoning models refuse `max_tokens` and a temperature, while Ollama ignores
    /// `max_completion_tokens`. Only a refusal tells them apart.
    is_reasoning: AtomicBool,
    has_answered: AtomicBool,
    throttle: Throttle,
}

struct Route {
    url: Url,
    /// For a server that lacks it, if that need not be the fault of the URL.
    cure: Option<&'static str>,
}

enum Error {
    /// Another prompt might do better.
    Prompt(String),
    Endpoint(String),
    Interrupted,
}

impl Endpoint {
    /// The error says which setting is wrong.
    pub fn new(settings: Settings) -> Result<Self, String> {
        let base = http_url(&settings.base_url)
            .ok_or("--base-url is not an HTTP URL; give one such as http://localhost:11434/v1")?;
        let mut url = base.clone();
        url.set_path(&format!("{}/chat/completions", url.path().trim_end_matches('/')));
        if settings.key.as_ref().is_some_and(|key| !is_sendable(key)) {
            let name = &settings.key_name;
            return Err(format!("cannot use {name}: copy the key again, without spaces or line breaks"));
        }
        let client = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(None)
            .build()
            .map_err(|error| format!("cannot set up HTTPS: {}", root_cause(&error)))?;
        let patience = Patience { retry: settings.retry, longest_wait: LONGEST_WAIT };
        let (is_reasoning, has_answered, throttle) = Default::default();
        let chat = Route { url, cure: None };
        let shared = Arc::new(Shared { settings, base, chat, client, is_reasoning, has_answered, throttle });
        Ok(Self { shared, patience })
    }

    /// For a job that nobody is watching, which would rather wait than fail. An address at which no
    /// server has ever answered is given up as soon as before.
    pub fn unattended(self, retries: u32) -> Self {
        let retry = Retry { retries, ..self.patience.retry };
        Self { patience: Patience { retry, longest_wait: LONGEST_UNATTENDED_WAIT }, ..self }
    }

    pub fn pace(&self) -> Pace {
        self.shared.throttle.pace()
    }

    /// Asks with each body, so many at once.
    fn each<T: Send + 'static>(
        &self,
        bodies: Arc<[Value]>,
        ask: impl Fn(&Shared, &Value, Patience) -> Result<T, Error> + Clone + Send + 'static,
    ) -> Vec<Result<T, Error>> {
        let (taken, (sender, receiver)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        // The workers are not joined, so that an interrupt need not wait for a slow reply.
        for sender in std::iter::repeat_n(sender, self.shared.settings.concurrency.get().min(bodies.len())) {
            let (shared, bodies, taken) = (Arc::clone(&self.shared), Arc::clone(&bodies), Arc::clone(&taken));
            let (patience, ask) = (self.patience, ask.clone());
            std::thread::spawn(move || {
                let indices = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
                let mut replies =
                    indices.map_while(|index| Some((index, ask(&shared, bodies.get(index)?, patience))));
                replies.all(|reply| sender.send(reply).is_ok())
            });
        }
        let mut replies = Vec::from_iter(bodies.iter().map(|_| Err(Error::Interrupted)));
        loop {
            match receiver.recv_timeout(POLL) {
                Ok((index, reply)) => replies[index] = reply,
                Err(mpsc::RecvTimeoutError::Timeout) if !self.shared.settings.interrupt.is_raised() => {}
                Err(_) => break,
            }
        }
        replies
    }
}

impl Policy for Endpoint {
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        self.reply_each(requests).into_iter().collect()
    }

    fn reply_each(&mut self, requests: &[ReplyRequest<'_>]) -> Vec<Result<Reply, PolicyError>> {
        let bodies: Arc<[Value]> = requests.iter().map(|request| self.shared.body(request)).collect();
        let replies = self.each(bodies, Shared::ask);
        replies.into_iter().enumerate().map(|(index, reply)| reply.map_err(|error| error.at(index))).collect()
    }

    fn fork(&self) -> Option<Box<dyn Policy + Send>> {
        Some(Box::new(self.clone()))
    }
}

impl Shared {
    fn body(&self, request: &ReplyRequest<'_>) -> Value {
        let ReplyRequest { messages, tools, max_tokens, temperature, seed, .. } = *request;
        let messages = Value::from_iter(messages.iter().map(openai::write_message));
        let model = &self.settings.model;
        let mut body = json!({ "model": model, "messages": messages, "max_tokens": max_tokens, "temperature": temperature });
        if let Some(tools) = tools {
            body["tools"] = json!(tools);
        }
        // Some servers refuse a seed, and a greedy reply needs none. Others take only 31 bits.
        if temperature > 0.0 {
            body["seed"] = json!(seed % (1 << 31));
        }
        for (key, value) in self.settings.extra.iter().chain(request.extra.into_iter().flatten()) {
            body[key] = value.clone();
        }
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        body
    }

    /// Tool results that overflow the context cut a rollout off, as they do with a local model.
    fn ask(&self, body: &Value, patience: Patience) -> Result<Reply, Error> {
        let follows_tools =
            body["messages"].as_array().and_then(|all| all.last()).is_some_and(|it| it["role"] == "tool");
        match self.ask_in_its_terms(body, patience) {
            Err(Error::Prompt(cause)) if follows_tools && is_overflow(&cause) => {
                Ok(Reply { usage: Some(Usage::default()), ..Reply::new("", StopReason::Length) })
            }
            outcome => outcome,
        }
    }

    fn ask_in_its_terms(&self, body: &Value, patience: Patience) -> Result<Reply, Error> {
        let send = |body: &Value| self.send(&self.chat, body, patience, read_reply);
        if !self.is_reasoning.load(Ordering::Relaxed) {
            match send(body) {
                Err(Error::Prompt(cause)) if cause.contains("Use 'max_completion_tokens'") => {
                    self.is_reasoning.store(true, Ordering::Relaxed);
                }
                outcome => return outcome,
            }
        }
        let fields = body.as_object().into_iter().flatten().filter(|(key, _)| *key != "temperature");
        let rename = |key: &str| if key == "max_tokens" { "max_completion_tokens" } else { key }.to_owned();
        send(&fields.map(|(key, value)| (rename(key), value.clone())).collect())
    }

    /// `read` gives nothing for a body that is no answer.
    fn send<T>(
        &self,
        route: &Route,
        body: &Value,
        Patience { retry, longest_wait }: Patience,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, Error> {
        let (interrupt, mut tries) = (&self.settings.interrupt, 0);
        retry.run(interrupt, || {
            let pass = self.throttle.admit(interrupt).map_err(Error::from)?;
            tries += 1;
            let (status, outcome) = match self.post(&route.url, body) {
                Ok((status, headers, body)) => match status.is_success().then(|| read(&body)).flatten() {
                    Some(answer) => (status, Ok(answer)),
                    None => {
                        let (status, cause) = failure(status, &body);
                        (status, Err(self.refusal(route, status, &headers, &cause)))
                    }
                },
                Err(error)
                    if tries <= self.settings.retry.retries || self.has_answered.load(Ordering::Relaxed) =>
                {
                    return Err(Failure::transient(self.unreachable(error)));
                }
                Err(error) => return Err(Failure::Final(self.unreachable(error))),
            };
            match &outcome {
                Ok(_) => pass.widen(),
                Err(Failure::Transient { retry_after, .. }) => {
                    retry_after.iter().for_each(|wait| pass.hold(longest_wait.min(*wait)));
                    // A 500 that comes again and again says more about the prompt than about the load.
                    if tries == 1 || status != StatusCode::INTERNAL_SERVER_ERROR {
                        pass.narrow();
                    }
                }
                Err(Failure::Final(_)) => {}
            }
            outcome
        })
    }

    fn post(&self, url: &Url, body: &Value) -> Result<(StatusCode, HeaderMap, Vec<u8>), String> {
        let mut request = self.client.post(url.clone()).header("x-clotho-tag", self.settings.tag);
        if let Some(key) = &self.settings.key {
            request = request.bearer_auth(key);
        }
        let request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        // On the request, it covers the whole reply. On the client, it would start again with each read.
        let request = request.timeout(self.settings.timeout.unwrap_or(REPLY_TIMEOUT));
        let response = request.send().map_err(|error| root_cause(&error.without_url()))?;
        self.has_answered.store(true, Ordering::Relaxed);
        let (status, headers, mut body) = (response.status(), response.headers().clone(), Vec::new());
        response.take(LARGEST_REPLY as u64 + 1).read_to_end(&mut body).map_err(|error| root_cause(&error))?;
        if body.len() > LARGEST_REPLY {
            return Err(format!("its reply is over {} MiB", LARGEST_REPLY >> 20));
        }
        Ok((status, headers, body))
    }

    fn refusal(&self, route: &Route, status: StatusCode, headers: &HeaderMap, cause: &str) -> Failure<Error> {
        let Settings { key, key_name, .. } = &self.settings;
        let cure = match (status.as_u16(), key) {
            (401 | 403, None) => format!("set {key_name}, or name another variable with --key-env"),
            (401 | 403, Some(_)) => {
                format!("check the key in {key_name}, or name another variable with --key-env")
            }
            (404 | 405 | 502, _) if let Some(cure) = route.cure => cure.into(),
            (402, _) => "add credit to the account".into(),
            (400 | 413 | 422, _) => "check --model, and that it can take a prompt of this length".into(),
            (429, _) => "try again later, or lower --concurrency".into(),
            (300..500, _) => "check --model, and that --base-url is the API's own, ending in /v1".into(),
            _ => "check --base-url, or try again later".into(),
        };
        // A refusal may quote the key. One this short is a stand-in, and may be part of any word.
        let key = key.as_ref().filter(|key| key.len() >= 8);
        let cause = key.map_or_else(|| cause.to_owned(), |key| cause.replace(key, Redactor::PLACEHOLDER));
        let message = format!("{} answered: {}; {cure}", self.origin(), cause.trim_end_matches('.'));
        let blames_prompt = matches!(status.as_u16(), 400 | 413 | 422);
        let error = if blames_prompt { Error::Prompt(message) } else { Error::Endpoint(message) };
        Failure::of_response(error, status, headers)
    }

    fn unreachable(&self, cause: String) -> Error {
        let origin = self.origin();
        let message =
            format!("cannot reach {origin}: {cause}; check --base-url, and that the server is running");
        Error::Endpoint(message)
    }

    /// The rest of the URL may hold a password or a token.
    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

fn read_reply(body: &[u8]) -> Option<Reply> {
    let Choice { message, outcome } = Dialect::Chat.read_reply(200, body).swap_remove(0);
    let is_cut = matches!(outcome.finish_reason, Some(Finish::Length | Finish::ContentFilter));
    let thinking = message.reasoning.map(|thinking| format!("<think>\n{thinking}\n</think>\n"));
    let stop = if is_cut { StopReason::Length } else { StopReason::Stop };
    (!outcome.failed()).then(|| Reply {
        calls: message.tool_calls,
        usage: outcome.usage,
        ..Reply::new(thinking.unwrap_or_default() + &message.content, stop)
    })
}

/// The status that the server meant, and its reason.
fn failure(status: StatusCode, body: &[u8]) -> (StatusCode, String) {
    let outcome = Dialect::Chat.read_reply(status.as_u16(), body).swap_remove(0).outcome;
    let cause = outcome.error.unwrap_or("the reply was cancelled or incomplete".into());
    (if status.is_success() { hidden_status(body) } else { status }, cause)
}

fn is_overflow(cause: &str) -> bool {
    OVERFLOWS.iter().any(|words| cause.to_lowercase().contains(words))
}

/// OpenRouter and llama.cpp put the status of an error that came after the headers into its `code`.
fn hidden_status(body: &[u8]) -> StatusCode {
    let code = serde_json::from_slice(body).ok().and_then(|reply: Value| reply["error"]["code"].as_u64());
    let status = code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    status.filter(StatusCode::is_client_error).unwrap_or(StatusCode::BAD_GATEWAY)
}

impl Error {
    fn at(self, index: usize) -> PolicyError {
        match self {
            Self::Prompt(reason) => PolicyError::Prompt { index, reason },
            other => BackendError::from(other).into(),
        }
    }
}

impl From<Error> for BackendError {
    fn from(error: Error) -> Self {
        match error {
            Error::Prompt(message) | Error::Endpoint(message) => Self::Failed(message.into()),
            Error::Interrupted => Self::Interrupted,
        }
    }
}

impl From<Interrupted> for Error {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}
