//! Every route that is not our own: who answers it, and whether it is recorded.

mod recording;
mod relay;

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use clotho_app::{App, Recorder};
use clotho_remote::dialect::{self, Dialect};
use serde_json::{Value, json};

use crate::body::read_body;
use crate::error::ApiError;
use crate::health::Unrecorded;
use crate::local::{Author, Local};
use crate::upstream::Upstream;
use recording::Recording;

/// Parsing more than this would keep other requests waiting.
const LARGE_BODY: usize = 1 << 20;

pub(crate) struct Proxy {
    pub app: Arc<App>,
    pub upstream: Option<Upstream>,
    pub local: Local,
    /// As given to `--model`.
    pub model: Option<String>,
    /// Kept only to be redacted from conversations.
    pub token: Option<String>,
    pub recorder: Recorder,
    pub unrecorded: Unrecorded,
}

pub(crate) async fn answer(State(proxy): State<Arc<Proxy>>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    if let Some(upstream) = &proxy.upstream {
        upstream.refuse_loop(&head.headers)?;
    }
    // Its list must stay the upstream's: Hermes picks a model by itself if just one is listed.
    let is_plain_proxy = proxy.upstream.is_some() && proxy.model.is_none();
    match (&head.method, Dialect::at(head.uri.path())) {
        (&Method::POST, Some(dialect)) => proxy.converse(dialect, &head, read_body(body).await?).await,
        (&Method::POST, _) if head.uri.path() == "/generate" && !is_plain_proxy => {
            proxy.local.generate(read_body(body).await?).await
        }
        (&Method::GET, _) if head.uri.path().starts_with("/v1/models") && !is_plain_proxy => {
            proxy.models(&head).await
        }
        _ => proxy.pass(&head, body).await,
    }
}

impl Proxy {
    async fn converse(
        self: Arc<Self>,
        dialect: Dialect,
        head: &Parts,
        body: Bytes,
    ) -> Result<Response, ApiError> {
        let names_ours = dialect::model_named(&body).is_some_and(|model| self.local.serves(&model));
        let upstream = self.upstream.as_ref().filter(|_| !names_ours);
        if upstream.is_none() && !names_ours && self.model.is_none() {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "there is no model here to answer. Start `clotho serve` with --upstream URL or --model",
            ));
        }
        let asking = async {
            match (upstream, dialect) {
                (Some(upstream), _) => upstream.send(head, Some(body.clone().into())).await,
                (None, Dialect::Chat) => self.local.chat(body.clone()).await,
                (None, Dialect::Completions) => self.local.complete(body.clone()).await,
                (None, Dialect::Messages | Dialect::Responses) => Err(ApiError::bad_request(format!(
                    "a local model does not answer at {}. Use /v1/chat/completions",
                    head.uri.path()
                ))),
            }
        };
        let reading = async {
            // The request goes out first, and is parsed while the model works.
            tokio::task::yield_now().await;
            let read = || dialect.read_request(&body);
            let request = if body.len() > LARGE_BODY { tokio::task::block_in_place(read) } else { read() };
            let source = if upstream.is_some() { "proxy" } else { "local" };
            request.map(|request| Recording::begin(Arc::clone(&self), dialect, head, request, source))
        };
        let (reply, recording) = tokio::join!(asking, reading);
        let reply = reply.unwrap_or_else(ApiError::into_response);
        Ok(match recording {
            Ok(mut recording) => {
                recording.adapter = reply.extensions().get().map(|Author(name)| name.clone());
                relay::recorded(reply, recording).await
            }
            Err(why) if reply.status().is_success() => self.missed(head, reply, &why),
            Err(_) => reply,
        })
    }

    /// The model understood a request that we did not.
    fn missed(&self, head: &Parts, reply: Response, why: &str) -> Response {
        let warning = format!("a request to {} was answered but not recorded: {why}", head.uri.path());
        if self.unrecorded.count(&head.method, head.uri.path()) == 1 {
            self.app.warn(format!("{warning}. /health counts any more"));
        }
        relay::flagged(reply, &warning)
    }

    /// The upstream's list with ours after it, or one of ours by its name.
    async fn models(&self, head: &Parts) -> Result<Response, ApiError> {
        let (path, ours) = (head.uri.path().trim_end_matches('/'), self.local.models());
        if path != "/v1/models" {
            let name = path.strip_prefix("/v1/models/").map(|name| name.replace("%2F", "/"));
            return match ours.into_iter().find(|model| model["id"].as_str() == name.as_deref()) {
                Some(model) => Ok(Json(model).into_response()),
                None => self.pass(head, Body::empty()).await,
            };
        }
        let mut list = Value::Null;
        // The local models can be used even when the upstream is down, or wants another key.
        if let Some(upstream) = &self.upstream
            && let Ok(reply) = upstream.send(head, None).await
            && let Ok(body) = read_body(reply.into_body()).await
        {
            list = serde_json::from_slice(&body).unwrap_or_default();
        }
        match list.get_mut("data").and_then(Value::as_array_mut) {
            Some(models) => models.extend(ours),
            None => list = json!({ "object": "list", "data": ours }),
        }
        Ok(Json(list).into_response())
    }

    /// Streams both ways, unread.
    async fn pass(&self, head: &Parts, body: Body) -> Result<Response, ApiError> {
        let (method, path) = (&head.method, head.uri.path());
        // A script, a style or an icon that a browser asks for must be ours, or nothing.
        let is_asset = head.headers.get("sec-fetch-dest").is_some_and(|to| to != "empty" && to != "document");
        let Some(upstream) = self.upstream.as_ref().filter(|_| !is_asset && !path.starts_with("/ui/")) else {
            let message = format!("there is no {method} {path} here. Chat is at POST /v1/chat/completions");
            return Err(ApiError::new(StatusCode::NOT_FOUND, message));
        };
        let body = (!body.is_end_stream()).then(|| reqwest::Body::wrap_stream(body.into_data_stream()));
        let reply = upstream.send(head, body).await?;
        if !is_probe(method, path, reply.status()) {
            self.unrecorded.count(method, path);
        }
        Ok(reply)
    }
}

/// Agents ask what kind of server this is, and which models it has. Nobody misses a record of that.
fn is_probe(method: &Method, path: &str, status: StatusCode) -> bool {
    let describes = ["/models", "/props", "/version", "/api/tags", "/api/show"];
    matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
        || describes.iter().any(|ending| path.ends_with(ending))
        || method.is_safe() && (path.contains("/models/") || !status.is_success())
}
