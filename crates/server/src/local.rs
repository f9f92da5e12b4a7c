//! OpenAI's API, answered by the local engine.

mod generate;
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
use clotho_app::serving::{
    self, Model, Models, Order, Piece, Question, Refusal, Ticket, Update, Written, tinker,
};
use clotho_app::{App, AppError};
use clotho_core::Usage;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::generate::Generator;
use self::request::{Request, Route};
use self::response::Writer;
use crate::error::ApiError;

pub struct Local(Arc<Models>);

/// Among a response's extensions: the adapter that is writing it.
#[derive(Clone)]
pub struct Author(pub String);

impl Local {
    /// Loads `model`, if there is one, before it returns.
    pub fn open(app: &Arc<App>, options: &serving::Options) -> Result<Self, AppError> {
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

    /// `lora_path` or `model` names the model, as `model` does elsewhere.
    pub async fn generate(&self, body: Bytes) -> Result<Response, ApiError> {
        let body = generate::object(&body)?;
        let name = ["lora_path", "model"].iter().find_map(|key| body.get(*key)?.as_str());
        let (models, name) = (Arc::clone(&self.0), name.unwrap_or_default().to_owned());
        let model = blocking(move || models.get(&name)).await?;
        Ok(generate::generate(&model, body).await.into_response())
    }

    async fn answer(&self, route: Route, body: Bytes) -> Result<Response, ApiError> {
        let request = Request::read(route, &body).map_err(ApiError::bad_request)?;
        let (models, streams) = (Arc::clone(&self.0), request.stream);
        let (answer, author) = blocking(move || {
            let model = models.get(&request.model)?;
            let answer = Answer {
                writer: Writer::new(&request, model.name()),
                placed: Placed::new(&model, &request.order)?,
            };
            Ok((answer, model.adapter().map(|name| Extension(Author(name.into())))))
        })
        .await?;
        let response = if streams { Ok(answer.stream()) } else { answer.whole().await };
        Ok((author, response).into_response())
    }
}

impl Generator for Arc<Model> {
    async fn ask(&self, question: Question) -> Result<serving::Answer, ApiError> {
        let (Question::Replies(order), model) = (question, Arc::clone(self)) else {
            return Err(ApiError::bad_request(
                "only a policy in training scores prompts; drop `prompt_logprobs`",
            ));
        };
        let n = order.n;
        let (prompts, placed) =
            blocking(move || Ok((model.encode(&order)?, Placed::new(&model, &order)?))).await?;
        let (pieces, _) = placed.gather(n * prompts.len()).await?;
        let replies = pieces.into_iter().map(|piece| Written { piece, ..Written::default() }).collect();
        Ok(serving::Answer { prompts, replies, version: None })
    }
}

/// Loading a model and encoding a long prompt both take a while.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| failed(error.to_string()))?.map_err(refused)
}

/// This lives as long as the client listens, so hanging up cancels the order.
struct Placed {
    /// The context bounds what a slow client can leave in here.
    updates: UnboundedReceiver<Update>,
    _ticket: Ticket,
}

impl Placed {
    fn new(model: &Model, order: &Order) -> Result<Self, Refusal> {
        let (sender, updates) = unbounded_channel();
        Ok(Self { updates, _ticket: model.place(order, move |update| _ = sender.send(update))? })
    }

    async fn next(&mut self) -> Update {
        self.updates.recv().await.unwrap_or_else(|| Update::Failed("its thread has stopped".into()))
    }

    async fn gather(mut self, choices: usize) -> Result<(Vec<Piece>, Usage), ApiError> {
        let mut replies = vec![Piece::default(); choices];
        loop {
            match self.next().await {
                Update::Piece { choice, piece } => replies[choice].append(piece),
                Update::Done(usage) => return Ok((replies, usage)),
                Update::Failed(error) => return Err(failed(error)),
            }
        }
    }
}

struct Answer {
    writer: Writer,
    placed: Placed,
}

impl Answer {
    async fn whole(self) -> Result<Response, ApiError> {
        let (replies, usage) = self.placed.gather(self.writer.choices()).await?;
        Ok(Json(self.writer.whole(&replies, usage)).into_response())
    }

    fn stream(self) -> Response {
        let opening = Vec::from_iter(self.writer.opening().iter().map(Value::to_string));
        let rest = stream::unfold(Some(self), |answer| async {
            let mut answer = answer?;
            Some(match answer.placed.next().await {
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
