//! The Tinker API's routes, under `/api/v1`.
//!
//! The SDK tries again after 408, 409, 429 and 5xx, so a lasting refusal must be none of those.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use clotho_app::AppError;
use clotho_app::serving::Refusal;
use clotho_app::serving::tinker::{Outcome, Service};
use clotho_remote::tinker::wire::{self, PROTOBUF};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::limited;
use crate::error::ApiError;
use crate::local::refused;

/// The SDK polls again at once, and gives up on a poll after 45 seconds.
const LONG_POLL: Duration = Duration::from_secs(20);
const CHECKPOINT: &str = "/api/v1/training_runs/{model}/checkpoints/{kind}/{name}";

#[derive(Clone)]
struct Tinker {
    service: Option<Arc<Service>>,
    /// It goes into download links, which are fetched without headers.
    token: Option<String>,
}

type Answer = Result<Json<Value>, ApiError>;
type Checkpoint = Path<(String, String, String)>;

#[derive(Deserialize)]
struct Page {
    offset: Option<usize>,
    limit: Option<usize>,
}

pub(crate) fn routes(service: Option<Arc<Service>>, token: Option<&str>) -> Router {
    let routes = Service::POSTS.into_iter().fold(Router::new(), |routes, route| {
        let answer = async move |State(tinker): State<Tinker>, body: Bytes| {
            tinker.call(move |service| service.post(route, read(&body)?)).await.map(Json)
        };
        routes.route(&format!("/api/v1/{route}"), post(answer))
    });
    let routes = routes
        .route("/api/v1/forward_backward", post(forward_backward))
        .route("/api/v1/retrieve_future", post(retrieve))
        .route("/api/v1/sessions/{id}/finish", post(finish))
        .route("/api/v1/healthz", get(healthz))
        .route("/api/v1/get_server_capabilities", get(capabilities))
        .route("/api/v1/samplers/{id}", get(sampler))
        .route("/api/v1/training_runs", get(runs))
        .route("/api/v1/training_runs/{model}", get(run))
        .route("/api/v1/training_runs/{model}/checkpoints", get(checkpoints))
        .route(CHECKPOINT, delete(remove))
        .route(&format!("{CHECKPOINT}/archive"), get(archive))
        .route(&format!("{CHECKPOINT}/external_weights_urls"), get(links))
        .route(&format!("{CHECKPOINT}/files/{{file}}"), get(file));
    limited(routes).with_state(Tinker { service, token: token.map(String::from) })
}

impl Tinker {
    fn service(&self) -> Result<&Arc<Service>, ApiError> {
        let why = "the Tinker API is answered by a local model; start `clotho serve` with --model";
        self.service.as_ref().ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, why))
    }

    async fn call<T: Send + 'static, E: Into<Refusal>>(
        &self,
        work: impl FnOnce(&Arc<Service>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, ApiError> {
        let service = Arc::clone(self.service()?);
        let done =
            tokio::task::spawn_blocking(move || work(&service).map_err(|error| refused(error.into()))).await;
        done.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }

    /// Where a checkpoint's files are, as this client reaches us, and when it should ask again.
    async fn folder(
        &self,
        checkpoint: Checkpoint,
        headers: &HeaderMap,
    ) -> Result<(String, Timestamp), ApiError> {
        let path = parse(checkpoint.0)?;
        let (model, id) = (path.model().to_owned(), path.id());
        self.call(move |service| service.check_exists(&path)).await?;
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let (scheme, host) =
            (header("x-forwarded-proto").unwrap_or("http"), header(HOST.as_str()).unwrap_or("localhost"));
        let prefix = self.token.as_ref().map(|token| format!("/{token}")).unwrap_or_default();
        let url = format!("{scheme}://{host}{prefix}/api/v1/training_runs/{model}/checkpoints/{id}/files");
        Ok((url, Timestamp::now() + SignedDuration::from_hours(1)))
    }
}

async fn forward_backward(State(tinker): State<Tinker>, headers: HeaderMap, body: Bytes) -> Answer {
    if !headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(PROTOBUF.as_bytes())) {
        let why = "this route takes protobuf; upgrade the Tinker SDK to 0.25.0 or later";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    tinker.call(move |service| service.forward_backward(&body)).await.map(Json)
}

async fn retrieve(State(tinker): State<Tinker>, body: Bytes) -> Result<Response, ApiError> {
    let (request, (sender, outcome)) = (read(&body)?, tokio::sync::oneshot::channel());
    let id =
        request["request_id"].as_str().ok_or_else(|| ApiError::bad_request("`request_id` is missing"))?;
    tinker.service()?.watch(id, move |outcome| _ = sender.send(outcome));
    Ok(match tokio::time::timeout(LONG_POLL, outcome).await {
        Ok(Ok(outcome)) => match &*outcome {
            Outcome::Json(result) => Json(result).into_response(),
            Outcome::Protobuf(bytes) => ([(CONTENT_TYPE, PROTOBUF)], bytes.clone()).into_response(),
        },
        Ok(Err(_)) => ApiError::new(StatusCode::GONE, "that result has expired, or the server has restarted")
            .into_response(),
        Err(_) => (StatusCode::REQUEST_TIMEOUT, Json(json!({ "queue_state": "active" }))).into_response(),
    })
}

async fn finish(State(tinker): State<Tinker>, Path(id): Path<String>) -> Answer {
    tinker.service()?.finish(&id);
    Ok(Json(json!({})))
}

async fn healthz(State(tinker): State<Tinker>) -> Answer {
    tinker.service().map(|_| Json(json!({ "status": "ok" })))
}

async fn capabilities(State(tinker): State<Tinker>) -> Answer {
    Ok(Json(tinker.service()?.capabilities()))
}

async fn sampler(State(tinker): State<Tinker>, Path(id): Path<String>) -> Answer {
    tinker.call(move |service| service.sampler_info(&id)).await.map(Json)
}

async fn runs(State(tinker): State<Tinker>, Query(Page { offset, limit }): Query<Page>) -> Answer {
    tinker
        .call(move |service| service.training_runs(offset.unwrap_or(0), limit.unwrap_or(20)))
        .await
        .map(Json)
}

async fn run(State(tinker): State<Tinker>, Path(model): Path<String>) -> Answer {
    tinker.call(move |service| service.training_run(&model)).await.map(Json)
}

async fn checkpoints(State(tinker): State<Tinker>, Path(model): Path<String>) -> Answer {
    tinker.call(move |service| service.checkpoints(&model)).await.map(Json)
}

async fn remove(State(tinker): State<Tinker>, Path(parts): Checkpoint) -> Answer {
    let path = parse(parts)?;
    tinker.call(move |service| service.delete(&path)).await.map(|()| Json(json!({})))
}

async fn archive(State(tinker): State<Tinker>, checkpoint: Checkpoint, headers: HeaderMap) -> Answer {
    let (folder, expires) = tinker.folder(checkpoint, &headers).await?;
    Ok(Json(json!({ "url": format!("{folder}/{}", Service::ARCHIVE), "expires": expires })))
}

async fn links(State(tinker): State<Tinker>, checkpoint: Checkpoint, headers: HeaderMap) -> Answer {
    let (folder, expires) = tinker.folder(checkpoint, &headers).await?;
    let urls = Value::from_iter(Service::FILES.map(|file| (file, format!("{folder}/{file}"))));
    Ok(Json(json!({ "urls": urls, "expires": expires })))
}

async fn file(
    State(tinker): State<Tinker>,
    Path((model, kind, name, file)): Path<(String, String, String, String)>,
) -> Result<Vec<u8>, ApiError> {
    let path = parse((model, kind, name))?;
    tinker.call(move |service| service.file(&path, &file)).await
}

fn parse((model, kind, name): (String, String, String)) -> Result<wire::Path, ApiError> {
    format!("{}{model}/{kind}/{name}", wire::Path::SCHEME)
        .parse()
        .map_err(|why: String| ApiError::bad_request(why))
}

fn read(body: &[u8]) -> Result<Value, AppError> {
    serde_json::from_slice(body).map_err(|error| AppError::Input(format!("the body is not JSON: {error}")))
}
