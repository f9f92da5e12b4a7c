//! What environments ask of a policy in training: OpenAI's routes for text, and those of SGLang, vLLM and
//! tinker-atropos for tokens. Nothing is streamed or recorded.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use clotho_app::serving::{Answer, Learner, Question};
use clotho_core::Usage;
use serde_json::{Value, json};

use super::generate::{Fields, Generator, Reply, generate, object, read, scoring};
use super::refused;
use super::request::Route;
use super::response::Writer;
use crate::body::limited;
use crate::error::ApiError;

pub(crate) fn routes(learner: Arc<Learner>) -> Router {
    let healthy = Json(json!({ "status": "ok", "trainer_initialized": true }));
    let model = json!({ "id": learner.model, "object": "model", "created": 0, "owned_by": "clotho" });
    let routes = Router::new()
        .route("/health", get(healthy.clone()))
        .route("/health_generate", get(healthy))
        .route(
            "/wandb_info",
            get(Json(json!({ "group": learner.wandb_group, "project": learner.wandb_project }))),
        )
        .route("/v1/models", get(Json(json!({ "object": "list", "data": [model] }))))
        .route("/v1/chat/completions", call(|learner, body| text(learner, Route::Chat, body)))
        .route("/v1/completions", call(|learner, body| text(learner, Route::Completions, body)))
        .route("/generate", call(|learner, body| async move { generate(learner.as_ref(), body).await }))
        .route("/logprobs", call(logprobs))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "there is no such route; docs/atropos.md lists them")
        });
    limited(routes).with_state(learner)
}

fn call<F: Future<Output = Reply> + Send + 'static>(
    handler: fn(Arc<Learner>, Fields) -> F,
) -> MethodRouter<Arc<Learner>> {
    post(async move |State(learner): State<Arc<Learner>>, body: Bytes| {
        let reply = async { handler(Arc::clone(&learner), object(&body)?).await }.await;
        if let Some(refusal) = reply.as_ref().err().filter(|error| error.status.is_client_error()) {
            learner.complain(&refusal.message);
        }
        reply
    })
}

async fn text(learner: Arc<Learner>, route: Route, body: Fields) -> Reply {
    let request = read(route, body)?;
    let writer = Writer::new(&request, &learner.model);
    let answer = learner.ask(Question::Replies(request.order)).await?;
    let usage = Usage {
        prompt_tokens: answer.prompts.iter().map(|prompt| prompt.len() as u64).sum(),
        completion_tokens: answer.replies.iter().map(|reply| reply.length as u64).sum(),
        ..Usage::default()
    };
    Ok(Json(writer.whole(&Vec::from_iter(answer.replies.into_iter().map(|reply| reply.piece)), usage)))
}

async fn logprobs(learner: Arc<Learner>, body: Fields) -> Reply {
    let body = Value::from(body);
    let prompt = if body["input_ids"].is_null() { &body["text"] } else { &body["input_ids"] };
    let Answer { prompts, replies, .. } = learner.ask(scoring(prompt)?).await?;
    let logprobs = [0.0].into_iter().chain(replies[0].piece.sampled.iter().map(|token| token.logprob));
    let entries = prompts[0].iter().zip(logprobs).zip(&replies[0].spellings).map(|((id, logprob), token)| {
        json!({ "token_id": id, "logprob": logprob, "token": (body["return_text"] == true).then_some(token) })
    });
    Ok(Json(json!({ "logprobs": Vec::from_iter(entries), "num_tokens": prompts[0].len() })))
}

impl Generator for Learner {
    async fn ask(&self, question: Question) -> Result<Answer, ApiError> {
        let (sender, answer) = tokio::sync::oneshot::channel();
        let _ticket = self.put(question, move |answer| _ = sender.send(answer)).map_err(refused)?;
        answer
            .await
            .map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the run has stopped"))?
            .map_err(refused)
    }
}
