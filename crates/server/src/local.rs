//! OpenAI's API, answered by the local engine.

pub(crate) mod learner;
mod request;
mod response;

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use clotho_app::serving::{Models, Piece, Refusal, Ticket, Update, tinker};
use clotho_app::{App, AppError};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::request::{Request, Route};
use self::response::Writer;
use crate::error::ApiError;

pub struct Local(Arc<Models>);

/// Among a response's extensions: the adapter that is writing it.
#[derive(Clone)]
pub struct Author(pub String);

impl Local {
    /// Loads `model`, if there is one, before it returns.
    pub fn open(app: &Arc<App>, options: &clotho_app::serving::Options) -> Result<Self, AppError> {
        Ok(Self(Arc::new(Models::open(app, options)?)))
    }

    pub(crate) fn tinker(&self) -> Option<Arc<tinker::Service>> {
        tinker::Service::open(&self.0)
    }

    /// Whether a request that names this model is ours, and not the upstream's.
    pub fn serves(&self, model: &str) -> bool {
        self.0.claims(model)
    }

    /// The entries of `/v1/models`. The context goes by vLLM's name for it, which agents look for.
    pub fn models(&self) -> Vec<Value> {
        let entry = |(id, context): (String, Option<usize>)| json!({ "id": id, "object": "model", "created": 0, "owned_by": "clotho", "max_model_len": context });
        self.0.list().into_iter().map(entry).collect()
    }

    pub async fn chat(&self, body: Bytes) -> Result<Response, ApiError> {
        self.answer(Route::Chat, body).await
    }

    pub async fn complete(&self, body: Bytes) -> Result<Response, ApiError> {
        self.answer(Route::Completions, body).await
    }

    async fn answer(&self, route: Route, body: Bytes) -> Result<Response, ApiError> {
        let request = Request::read(route, &body).map_err(ApiError::bad_request)?;
        let (models, streams) = (Arc::clone(&self.0), request.stream);
        // Loading a model and encoding a long prompt both take a while.
        let placed = tokio::task::spawn_blocking(move || {
            let (model, (sender, updates)) = (models.get(&request.model)?, unbounded_channel());
            let ticket = model.place(&request.order, move |update| _ = sender.send(update))?;
            let answer = Answer { writer: Writer::new(&request, model.name()), updates, _ticket: ticket };
            Ok((answer, model.adapter().map(|name| Extension(Author(name.into())))))
        });
        let (answer, author) = placed.await.map_err(|error| failed(error.to_string()))?.map_err(refused)?;
        let response = if streams { Ok(answer.stream()) } else { answer.whole().await };
        Ok((author, response).into_response())
    }
}

/// This lives as long as the client listens, so hanging up cancels the order.
struct Answer {
    writer: Writer,
    /// The context bounds what a slow client can leave in here.
    updates: UnboundedReceiver<Update>,
    _ticket: Ticket,
}

impl Answer {
    async fn whole(mut self) -> Result<Response, ApiError> {
        let mut replies = vec![Piece::default(); self.writer.choices()];
        loop {
            match self.next().await {
                Update::Piece { choice, piece } => replies[choice].append(piece),
                Update::Done(usage) => return Ok(Json(self.writer.whole(&replies, usage)).into_response()),
                Update::Failed(error) => return Err(failed(error)),
            }
        }
    }

    fn stream(self) -> Response {
        let opening = Vec::from_iter(self.writer.opening().iter().map(Value::to_string));
        let rest = stream::unfold(Some(self), |answer| async {
            let mut answer = answer?;
            Some(match answer.next().await {
                Update::Piece { choice, piece } => {
                    (vec![answer.writer.chunk(choice, &piece).to_string()], Some(answer))
                }
                Update::Done(usage) => {
                    let usage = answer.writer.usage_chunk(usage).map(|chunk| chunk.to_string());
                    (usage.into_iter().chain(["[DONE]".to_owned()]).collect(), None)
                }
                Update::Failed(error) => (vec![failed(error).body().to_string()], None),
            })
        });
        let events = stream::iter(opening).chain(rest.flat_map(stream::iter));
        // A long prompt is minutes of silence, which clients take for a dead server.
        let events = Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data))));
        events.keep_alive(KeepAlive::default()).into_response()
    }

    async fn next(&mut self) -> Update {
        self.updates.recv().await.unwrap_or_else(|| Update::Failed("its thread has stopped".into()))
    }
}

fn failed(cause: String) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the local model failed: {cause}"))
}

pub(crate) fn refused(refusal: Refusal) -> ApiError {
    let (status, code) = match refusal {
        Refusal::NoModel(_) => (StatusCode::NOT_FOUND, "model_not_found"),
        Refusal::TooLong { .. } => (StatusCode::BAD_REQUEST, "context_length_exceeded"),
        Refusal::Busy(_) => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
        Refusal::App(error) => return error.into(),
    };
    ApiError { status, message: refusal.to_string(), code: Some(code) }
}
