//! The routes of the trajectory API, with FastAPI's shape for errors.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{ACCEPT_ENCODING, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Json, Router};
use clotho_app::queue::{Batch, Intake, Queue, Refusal};
use clotho_core::TurnId;
use clotho_remote::atropos::{Applicant, Claim, Trainer, read_env_id};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::body::{Packed, reply};

/// Posts of groups that are read, or wait for room, at once. It bounds their memory.
const MOST_POSTS: usize = 64;
const GET: MethodFilter = MethodFilter::GET;
const POST: MethodFilter = MethodFilter::POST;

struct Shared {
    queue: Arc<Queue>,
    max_body: usize,
    /// Whether clients may be on other machines. On this one, gzip costs more time than it saves.
    is_distant: bool,
    posts: Semaphore,
}

/// A refusal, whose `detail` is a sentence or a list of problems.
#[derive(Debug)]
pub(super) struct Fault {
    status: StatusCode,
    detail: Value,
    why: String,
}

pub(super) fn routes(queue: Arc<Queue>, max_body: usize, is_distant: bool) -> Router {
    Router::new()
        .route("/", get(Json(json!({ "message": "AtroposLib API" }))))
        .route("/register", call(POST, register))
        .route("/register-env", call(POST, enrol))
        .route("/disconnect-env", call(POST, disconnect))
        .route("/info", call(GET, info))
        .route("/wandb_info", call(GET, wandb_info))
        .route("/status", call(GET, status))
        .route("/status-env", call(GET, |queue, body| Ok(Json(queue.standing(read_env_id(body)?)?))))
        .route("/scored_data", intake(post))
        .route("/scored_data_list", intake(post_list))
        .route("/batch", get(batch).head(wrong_method))
        .route("/latest_example", call(GET, latest))
        .route("/reset_data", call(GET, |queue, _| queue.reset().map(|()| "Reset successful")))
        .route("/ack", call(POST, acknowledge))
        .route("/queue", call(GET, |queue, _| Ok(Json(queue.report()))))
        .fallback(async || Fault::new(StatusCode::NOT_FOUND, "Not Found"))
        .method_not_allowed_fallback(wrong_method)
        .with_state(Arc::new(Shared { queue, max_body, is_distant, posts: Semaphore::new(MOST_POSTS) }))
}

type Handler<T> = fn(&Queue, &[u8]) -> Result<T, Refusal>;
type Answer = Result<Json<Value>, Refusal>;

/// HEAD is refused, since it would be answered as GET is, and some of those change the queue.
fn call<T: IntoResponse + Send + 'static>(
    method: MethodFilter,
    handler: Handler<T>,
) -> MethodRouter<Arc<Shared>> {
    on(method, move |State(shared), request| answer(shared, request, handler)).head(wrong_method)
}

/// An environment drops a refused group and goes on, so the refusal is told here too.
fn intake(handler: Handler<Json<Value>>) -> MethodRouter<Arc<Shared>> {
    on(POST, async move |State(shared): State<Arc<Shared>>, request: Request| {
        let _place = shared.posts.acquire().await;
        answer(Arc::clone(&shared), request, handler)
            .await
            .inspect_err(|fault| shared.queue.complain(&fault.why))
    })
}

async fn answer<T: Send + 'static>(
    shared: Arc<Shared>,
    request: Request,
    handler: Handler<T>,
) -> Result<T, Fault> {
    let body = Packed::receive(request, shared.max_body).await?;
    blocking(move || Ok(handler(&shared.queue, &body.unpack()?)?)).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Fault::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

async fn wrong_method() -> Fault {
    Fault::new(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed")
}

fn register(queue: &Queue, body: &[u8]) -> Result<Response, Refusal> {
    let trainer = Trainer::read(body)?;
    let lends = if trainer.run_id.is_some() { r#","lends":true"# } else { "" };
    queue.register(trainer)?;
    let uuid = (TurnId::fresh().0.cast_unsigned() as u128) << 64 | TurnId::fresh().0.cast_unsigned() as u128;
    Ok(reply(format!(r#"{{"uuid":{uuid}{lends}}}"#).into(), false))
}

fn enrol(queue: &Queue, body: &[u8]) -> Answer {
    let admission = queue.enrol(Applicant::read(body)?)?;
    let mut json = json!(admission);
    json["status"] = json!(if admission.is_some() { "success" } else { "wait for trainer to start" });
    Ok(Json(json))
}

fn disconnect(queue: &Queue, body: &[u8]) -> Answer {
    match queue.disconnect(read_env_id(body)?) {
        Err(Refusal::Unknown(error)) => Ok(Json(json!({ "status": "failure", "error": error }))),
        outcome => outcome.map(|()| Json(json!({ "status": "success" }))),
    }
}

fn info(queue: &Queue, _: &[u8]) -> Answer {
    let (batch, length) = queue.trainer().map_or((-1, -1), |it| (it.batch_size as i64, it.max_token_len));
    Ok(Json(json!({ "batch_size": batch, "max_token_len": length })))
}

fn wandb_info(queue: &Queue, _: &[u8]) -> Answer {
    let (group, project) = queue.trainer().map(|it| (it.wandb_group, it.wandb_project)).unzip();
    Ok(Json(json!({ "group": group, "project": project })))
}

fn status(queue: &Queue, _: &[u8]) -> Answer {
    let (step, queued) = queue.status();
    Ok(Json(json!({ "current_step": step, "queue_size": queued })))
}

fn post(queue: &Queue, body: &[u8]) -> Answer {
    Ok(Json(match queue.post(body)? {
        Intake::Received => json!({ "status": "received" }),
        Intake::Buffered(left) => json!({ "status": "buffered", "buffer_size": left }),
    }))
}

fn post_list(queue: &Queue, body: &[u8]) -> Answer {
    let intakes = queue.post_list(body)?;
    let left = Vec::from_iter(
        intakes.iter().filter_map(|it| if let Intake::Buffered(left) = it { Some(left) } else { None }),
    );
    let mut json = json!({ "status": "received", "groups_processed": intakes.len() });
    if let Some(last) = left.last() {
        (json["buffered"], json["last_buffer_size"]) = (json!(left.len()), json!(last));
    }
    Ok(Json(json))
}

/// Only a trainer that claims its batches is told more than Atropos would tell it.
async fn batch(State(shared): State<Arc<Shared>>, request: Request) -> Result<Response, Fault> {
    let is_claimed = request.uri().query().is_some_and(|query| query.contains("run_id="));
    let claim = is_claimed.then(|| Query::<Claim>::try_from_uri(request.uri())).transpose();
    let claim = claim.map_err(|error| Fault::new(StatusCode::UNPROCESSABLE_ENTITY, error.body_text()))?;
    let accepted = request.headers().get(ACCEPT_ENCODING).and_then(|it| it.to_str().ok());
    let may_pack = shared.is_distant && accepted.is_some_and(|encodings| encodings.contains("gzip"));
    blocking(move || {
        let json = match shared.queue.batch(claim.as_deref())? {
            Batch::NoTrainer => {
                json!({ "status": "error", "message": "Trainer not registered. Call /register first.", "batch": [] })
            }
            Batch::Wanting(why) if is_claimed => json!({ "batch": null, "reason": why }),
            Batch::Wanting(_) => json!({ "batch": null }),
            Batch::Cut { groups, versions, envs } => {
                let tags = format!(r#","policy_versions":{},"environments":{}"#, json!(versions), json!(envs));
                let tags = if is_claimed { tags.as_bytes() } else { &[] };
                return Ok(reply([br#"{"batch":"#, &groups[..], tags, b"}"].concat(), may_pack));
            }
        };
        Ok(Json(json).into_response())
    })
    .await
}

fn latest(queue: &Queue, _: &[u8]) -> Result<Response, Refusal> {
    let keys =
        "tokens masks scores advantages ref_logprobs generation_params inference_logprobs messages images";
    let blank = || Value::from_iter(keys.split(' ').map(|key| (key, json!([])))).to_string().into();
    Ok(reply(queue.latest()?.unwrap_or_else(blank), false))
}

fn acknowledge(queue: &Queue, body: &[u8]) -> Answer {
    queue.acknowledge(&Claim::read(body)?).map(|()| Json(json!({ "status": "success" })))
}

impl Fault {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        let why = why.into();
        Self { status, detail: json!(why), why }
    }
}

impl From<Refusal> for Fault {
    /// An environment tries again only after a 5xx, so a 4xx is for what no retry can mend.
    fn from(refusal: Refusal) -> Self {
        let status = match &refusal {
            Refusal::Invalid(problems) => {
                return Self {
                    status: StatusCode::UNPROCESSABLE_ENTITY,
                    detail: json!(problems),
                    why: refusal.to_string(),
                };
            }
            Refusal::Unknown(_) => StatusCode::NOT_FOUND,
            Refusal::Conflict(_) => StatusCode::CONFLICT,
            Refusal::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::Full(_) => StatusCode::SERVICE_UNAVAILABLE,
            Refusal::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, refusal.to_string())
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let soon = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (self.status, soon, Json(json!({ "detail": self.detail }))).into_response()
    }
}
