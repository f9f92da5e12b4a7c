//! What environments ask of a policy in training: OpenAI's routes for text, and those of SGLang, vLLM and
//! tinker-atropos for tokens. Nothing is streamed or recorded.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use clotho_app::serving::{Answer, Learner, Question, Raw, Written};
use clotho_core::{SampledToken, TokenId, Usage};
use clotho_remote::dialect::read_json;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::refused;
use super::request::{Request, Route};
use super::response::Writer;
use crate::error::ApiError;

const MOST_BYTES: usize = 64 << 20;

type Reply = Result<Json<Value>, ApiError>;
type Fields = Map<String, Value>;

pub(crate) fn routes(learner: Arc<Learner>) -> Router {
    let healthy = Json(json!({ "status": "ok", "trainer_initialized": true }));
    let model = json!({ "id": learner.model, "object": "model", "created": 0, "owned_by": "clotho" });
    Router::new()
        .route("/health", get(healthy.clone()))
        .route("/health_generate", get(healthy))
        .route(
            "/wandb_info",
            get(Json(json!({ "group": learner.wandb_group, "project": learner.wandb_project }))),
        )
        .route("/v1/models", get(Json(json!({ "object": "list", "data": [model] }))))
        .route("/v1/chat/completions", call(|learner, body| text(learner, Route::Chat, body)))
        .route("/v1/completions", call(|learner, body| text(learner, Route::Completions, body)))
        .route("/generate", call(generate))
        .route("/logprobs", call(logprobs))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "there is no such route; docs/atropos.md lists them")
        })
        .layer(DefaultBodyLimit::max(MOST_BYTES))
        .with_state(learner)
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
    let (writer, answer) = replies(&learner, route, body).await?;
    let usage = Usage {
        prompt_tokens: answer.prompts.iter().map(|prompt| prompt.len() as u64).sum(),
        completion_tokens: answer.replies.iter().map(|reply| reply.tokens.len() as u64).sum(),
        ..Usage::default()
    };
    Ok(Json(writer.whole(&Vec::from_iter(answer.replies.into_iter().map(|reply| reply.piece)), usage)))
}

/// vLLM's form has a `prompt`, and SGLang's has `input_ids` or `text`.
async fn generate(learner: Arc<Learner>, mut body: Fields) -> Reply {
    let Some(prompt) = body.remove("prompt") else { return sglang(&learner, body).await };
    let prompt = prompt.get("prompt_token_ids").cloned().unwrap_or(prompt);
    let entry = |token: &SampledToken| json!({ token.id.to_string(): token.logprob });
    let prompt_logprobs = match body.remove("prompt_logprobs").and_then(|top| top.as_u64()) {
        None => None,
        Some(0 | 1) => {
            let scored = ask(&learner, raw(&prompt)?).await?;
            Some(Value::from_iter(
                [Value::Null].into_iter().chain(scored.replies[0].tokens.iter().map(entry)),
            ))
        }
        Some(_) => {
            let why = "a policy in training gives the log-probs of the prompt's own tokens alone; make `prompt_logprobs` 1";
            return Err(ApiError::bad_request(why));
        }
    };
    body.insert("prompt".into(), prompt);
    let (_, Answer { replies, version, .. }) = replies(&learner, Route::Completions, body).await?;
    let each = |part: &dyn Fn(&Written) -> Value| Value::from_iter(replies.iter().map(part));
    Ok(Json(json!({
        "text": each(&|reply| json!(reply.piece.content)),
        "token_ids": each(&|reply| reply.tokens.iter().map(|token| token.id).collect()),
        "logprobs": each(&|reply| reply.tokens.iter().map(|token| json!([entry(token)])).collect()),
        "finish_reasons": each(&|reply| json!(reply.piece.finish)),
        "prompt_logprobs": prompt_logprobs,
        "policy_version": version,
    })))
}

async fn sglang(learner: &Learner, mut body: Fields) -> Reply {
    let prompt = ["input_ids", "text"].iter().find_map(|key| body.remove(*key).filter(|it| !it.is_null()));
    let prompt = prompt.ok_or_else(|| ApiError::bad_request("give `input_ids`, `text` or `prompt`"))?;
    let mut fields = body.get("sampling_params").and_then(Value::as_object).cloned().unwrap_or_default();
    fields.extend([("prompt".into(), prompt)].into_iter().chain(body.remove_entry("stream")));
    let (_, Answer { prompts, replies, version }) = replies(learner, Route::Completions, fields).await?;
    let n = replies.len() / prompts.len();
    let write = |(nth, Written { tokens, piece, .. }): (usize, &Written)| {
        json!({
            "text": piece.content,
            "output_ids": Vec::from_iter(tokens.iter().map(|token| token.id)),
            "meta_info": {
                "prompt_tokens": prompts[nth / n].len(),
                "completion_tokens": tokens.len(),
                "finish_reason": { "type": piece.finish },
                "output_token_logprobs": Vec::from_iter(tokens.iter().map(|it| json!([it.logprob, it.id, null]))),
                "policy_version": version,
            },
        })
    };
    let mut written = Vec::from_iter(replies.iter().enumerate().map(write));
    Ok(Json(if written.len() == 1 { written.remove(0) } else { written.into() }))
}

async fn logprobs(learner: Arc<Learner>, body: Fields) -> Reply {
    let body = Value::from(body);
    let prompt = if body["input_ids"].is_null() { &body["text"] } else { &body["input_ids"] };
    let Answer { prompts, replies, .. } = ask(&learner, raw(prompt)?).await?;
    let logprobs = [0.0].into_iter().chain(replies[0].tokens.iter().map(|token| token.logprob));
    let entries = prompts[0].iter().zip(logprobs).zip(&replies[0].spellings).map(|((id, logprob), token)| {
        json!({ "token_id": id, "logprob": logprob, "token": (body["return_text"] == true).then_some(token) })
    });
    Ok(Json(json!({ "logprobs": Vec::from_iter(entries), "num_tokens": prompts[0].len() })))
}

fn raw(prompt: &Value) -> Result<Question, ApiError> {
    match (prompt.as_str(), Vec::deserialize(prompt)) {
        (Some(text), _) if !text.is_empty() => Ok(Question::Logprobs(Raw::Text(text.into()))),
        (_, Ok(tokens)) => Ok(Question::Logprobs(Raw::Tokens(tokens))),
        _ => Err(ApiError::bad_request("there is nothing to score; give token ids or text")),
    }
}

async fn replies(learner: &Learner, route: Route, fields: Fields) -> Result<(Writer, Answer), ApiError> {
    let (request, stop_tokens) = read(route, fields).map_err(ApiError::bad_request)?;
    let writer = Writer::new(&request, &learner.model);
    Ok((writer, ask(learner, Question::Replies(request.order, stop_tokens)).await?))
}

/// Environments pass their options on as they are, in the names of whichever server they were written for.
fn read(route: Route, mut fields: Fields) -> Result<(Request, Vec<TokenId>), String> {
    if let Some(Value::Object(extra)) = fields.remove("extra_body") {
        fields.extend(extra);
    }
    for (theirs, ours) in [("max_new_tokens", "max_tokens"), ("sampling_seed", "seed")] {
        fields.remove(theirs).filter(|it| !it.is_null()).map(|value| fields.insert(ours.into(), value));
    }
    let stops = ["stop", "stop_token_ids"].map(|key| fields.remove(key).unwrap_or_default()).into_iter();
    let stops =
        stops.flat_map(|stop| stop.as_array().cloned().unwrap_or(vec![stop])).filter(|stop| !stop.is_null());
    let (ids, texts): (Vec<_>, Vec<_>) = stops.partition(Value::is_number);
    let ids = Vec::deserialize(Value::from(ids)).map_err(|error| format!("`stop`: {error}"))?;
    fields.insert("stop".into(), texts.into());
    let has_limit = ["max_tokens", "max_completion_tokens"]
        .iter()
        .any(|key| fields.get(*key).is_some_and(|it| !it.is_null()));
    let mut request = Request::read(route, Value::from(fields).to_string().as_bytes())?;
    request.order.max_tokens.take_if(|_| !has_limit);
    if request.stream {
        return Err("a policy in training does not stream; leave `stream` out".into());
    }
    Ok((request, ids))
}

/// Hanging up drops the ticket, which withdraws the question.
async fn ask(learner: &Learner, question: Question) -> Result<Answer, ApiError> {
    let (sender, answer) = tokio::sync::oneshot::channel();
    let _ticket = learner.ask(question, move |answer| _ = sender.send(answer)).map_err(refused)?;
    answer
        .await
        .map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the run has stopped"))?
        .map_err(refused)
}

fn object(body: &[u8]) -> Result<Fields, ApiError> {
    read_json(body, &mut String::new())
        .map_err(|error| ApiError::bad_request(format!("the body is no JSON object: {error}")))
}
