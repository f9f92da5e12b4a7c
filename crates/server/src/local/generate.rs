//! `/generate`, in the forms of SGLang and vLLM: token ids in, and the ids and log-probs that were drawn out.

use axum::Json;
use clotho_app::serving::{Answer, Question, Raw, Written};
use clotho_core::SampledToken;
use clotho_remote::dialect::read_json;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::request::{Request, Route};
use crate::error::ApiError;

pub(super) type Reply = Result<Json<Value>, ApiError>;
pub(super) type Fields = Map<String, Value>;

/// A served model, or a policy in training.
pub(super) trait Generator: Sync {
    /// Hanging up withdraws the question.
    fn ask(&self, question: Question) -> impl Future<Output = Result<Answer, ApiError>> + Send;
}

/// vLLM's form has a `prompt`, and SGLang's has `input_ids` or `text`.
pub(super) async fn generate(model: &impl Generator, mut body: Fields) -> Reply {
    let Some(prompt) = body.remove("prompt") else { return sglang(model, body).await };
    let prompt = prompt.get("prompt_token_ids").cloned().unwrap_or(prompt);
    let entry = |token: &SampledToken| json!({ token.id.to_string(): token.logprob });
    let prompt_logprobs = match body.remove("prompt_logprobs").and_then(|top| top.as_u64()) {
        None => None,
        Some(0 | 1) => {
            let scored = model.ask(scoring(&prompt)?).await?;
            let entries = scored.replies[0].piece.sampled.iter().map(entry);
            Some(Value::from_iter([Value::Null].into_iter().chain(entries)))
        }
        Some(_) => {
            let why = "only the prompt's own tokens have log-probs here; make `prompt_logprobs` 1";
            return Err(ApiError::bad_request(why));
        }
    };
    let Answer { replies, version, .. } = draw(model, prompt, body).await?;
    let each = |part: &dyn Fn(&Written) -> Value| Value::from_iter(replies.iter().map(part));
    Ok(Json(json!({
        "text": each(&|reply| json!(reply.piece.content)),
        "token_ids": each(&|reply| reply.piece.sampled.iter().map(|token| token.id).collect()),
        "logprobs": each(&|reply| reply.piece.sampled.iter().map(|token| json!([entry(token)])).collect()),
        "finish_reasons": each(&|reply| json!(reply.piece.finish)),
        "prompt_logprobs": prompt_logprobs,
        "policy_version": version,
    })))
}

async fn sglang(model: &impl Generator, mut body: Fields) -> Reply {
    let prompt = ["input_ids", "text"].iter().find_map(|key| body.remove(*key).filter(|it| !it.is_null()));
    let prompt = prompt.ok_or_else(|| ApiError::bad_request("give `input_ids`, `text` or `prompt`"))?;
    let mut fields = body.get("sampling_params").and_then(Value::as_object).cloned().unwrap_or_default();
    fields.extend(body.remove_entry("stream"));
    let Answer { prompts, replies, version } = draw(model, prompt, fields).await?;
    let n = replies.len() / prompts.len();
    let write = |(nth, Written { piece, .. }): (usize, &Written)| {
        let drawn = piece.sampled.iter();
        json!({
            "text": piece.content,
            "output_ids": Vec::from_iter(drawn.clone().map(|token| token.id)),
            "meta_info": {
                "prompt_tokens": prompts[nth / n].len(),
                "completion_tokens": drawn.len(),
                "finish_reason": { "type": piece.finish },
                "output_token_logprobs": Vec::from_iter(drawn.map(|it| json!([it.logprob, it.id, null]))),
                "policy_version": version,
            },
        })
    };
    let mut written = Vec::from_iter(replies.iter().enumerate().map(write));
    Ok(Json(if written.len() == 1 { written.remove(0) } else { written.into() }))
}

async fn draw(model: &impl Generator, prompt: Value, mut fields: Fields) -> Result<Answer, ApiError> {
    fields.extend([("prompt".into(), prompt), ("return_token_ids".into(), true.into())]);
    model.ask(Question::Replies(read(Route::Completions, fields)?.order)).await
}

pub(super) fn scoring(prompt: &Value) -> Result<Question, ApiError> {
    match (prompt.as_str(), Vec::deserialize(prompt)) {
        (Some(text), _) if !text.is_empty() => Ok(Question::Logprobs(Raw::Text(text.into()))),
        (_, Ok(tokens)) => Ok(Question::Logprobs(Raw::Tokens(tokens))),
        _ => Err(ApiError::bad_request("there is nothing to score; give token ids or text")),
    }
}

/// Environments pass their options on as they are, in the names of whichever server they were written for.
pub(super) fn read(route: Route, mut fields: Fields) -> Result<Request, ApiError> {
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
    fields.extend([("stop".into(), texts.into()), ("stop_token_ids".into(), ids.into())]);
    let has_limit = ["max_tokens", "max_completion_tokens"]
        .iter()
        .any(|key| fields.get(*key).is_some_and(|it| !it.is_null()));
    let mut request =
        Request::read(route, Value::from(fields).to_string().as_bytes()).map_err(ApiError::bad_request)?;
    request.order.max_tokens.take_if(|_| !has_limit);
    if request.stream {
        return Err(ApiError::bad_request("this route does not stream; leave `stream` out"));
    }
    Ok(request)
}

pub(super) fn object(body: &[u8]) -> Result<Fields, ApiError> {
    read_json(body, &mut String::new())
        .map_err(|error| ApiError::bad_request(format!("the body is no JSON object: {error}")))
}
