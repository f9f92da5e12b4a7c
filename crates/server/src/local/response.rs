//! Writing an answer in OpenAI's shapes, whole or as chunks.

use clotho_app::serving::{Input, Piece, Raw, Token, TokenOdds};
use clotho_core::{TurnId, Usage, openai};
use serde_json::{Map, Value, json};

use super::request::Request;

pub struct Writer {
    id: String,
    created: i64,
    model: String,
    n: usize,
    /// For completions, the characters in each prompt, which `text_offset` counts from.
    prompts: Option<Vec<usize>>,
    logprobs: bool,
    returns_ids: bool,
    include_usage: bool,
}

impl Writer {
    pub fn new(Request { order, include_usage, .. }: &Request, model: &str) -> Self {
        let characters = |raw: &Raw| if let Raw::Text(text) = raw { text.chars().count() } else { 0 };
        let (kind, prompts) = match &order.input {
            Input::Dialogue(_) => ("chatcmpl", None),
            Input::Raw(prompts) => ("cmpl", Some(prompts.iter().map(characters).collect())),
        };
        Self {
            id: format!("{kind}-{:016x}", TurnId::fresh().0),
            created: jiff::Timestamp::now().as_second(),
            model: model.to_owned(),
            n: order.n,
            prompts,
            logprobs: order.logprobs.is_some(),
            returns_ids: order.returns_ids,
            include_usage: *include_usage,
        }
    }

    pub fn choices(&self) -> usize {
        self.n * self.prompts.as_ref().map_or(1, Vec::len)
    }

    pub fn whole(&self, replies: &[Piece], usage: Usage) -> Value {
        let choices = replies.iter().enumerate().map(|(index, reply)| {
            let mut message = delta(reply);
            message["role"] = "assistant".into();
            if reply.content.is_empty() {
                message["content"] = if reply.calls.is_empty() { "".into() } else { Value::Null };
            }
            self.choice(index, reply, ("message", message))
        });
        self.envelope("chat.completion", choices.collect(), Some(usage))
    }

    /// The chunks that give each choice of a chat its role.
    pub fn opening(&self) -> Vec<Value> {
        let chunk = |index| {
            let delta = json!({ "role": "assistant", "content": "" });
            self.chunk_of(self.choice(index, &Piece::default(), ("delta", delta)))
        };
        if self.prompts.is_none() { (0..self.n).map(chunk).collect() } else { Vec::new() }
    }

    pub fn chunk(&self, index: usize, piece: &Piece) -> Value {
        let mut delta = delta(piece);
        let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        calls.enumerate().for_each(|(nth, call)| call["index"] = nth.into());
        self.chunk_of(self.choice(index, piece, ("delta", delta)))
    }

    pub fn usage_chunk(&self, usage: Usage) -> Option<Value> {
        self.include_usage.then(|| self.envelope("chat.completion.chunk", Vec::new(), Some(usage)))
    }

    fn chunk_of(&self, choice: Value) -> Value {
        self.envelope("chat.completion.chunk", vec![choice], None)
    }

    fn envelope(&self, chat_object: &str, choices: Vec<Value>, usage: Option<Usage>) -> Value {
        let usage = usage.map(|usage| {
            json!({
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": usage.completion_tokens,
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
                "prompt_tokens_details": { "cached_tokens": usage.cached_tokens.unwrap_or(0) },
            })
        });
        let object = if self.prompts.is_none() { chat_object } else { "text_completion" };
        json!({
            "id": self.id, "object": object, "created": self.created, "model": self.model,
            "choices": choices, "usage": usage,
        })
    }

    /// `chat` is the field that holds a chat's reply. A completion has only its text.
    fn choice(&self, index: usize, piece: &Piece, chat: (&str, Value)) -> Value {
        let ((key, reply), logprobs) = match &self.prompts {
            None => (chat, chat_logprobs(&piece.tokens)),
            Some(prompts) => {
                (("text", json!(piece.content)), legacy_logprobs(&piece.tokens, prompts[index / self.n]))
            }
        };
        let logprobs = self.logprobs.then_some(logprobs);
        let mut choice =
            json!({ "index": index, key: reply, "logprobs": logprobs, "finish_reason": piece.finish });
        // As in vLLM, these have the token that ended the reply too.
        if self.returns_ids {
            choice["token_ids"] = piece.sampled.iter().map(|token| token.id).collect();
            if let Some(logprobs) = choice.pointer_mut("/logprobs/token_logprobs") {
                *logprobs = piece.sampled.iter().map(|token| token.logprob).collect();
            }
        }
        choice
    }
}

/// Only the parts that it has.
fn delta(piece: &Piece) -> Value {
    let mut delta = json!({});
    for (key, text) in [("reasoning_content", &piece.reasoning), ("content", &piece.content)] {
        if !text.is_empty() {
            delta[key] = json!(text);
        }
    }
    if !piece.calls.is_empty() {
        delta["tool_calls"] = piece.calls.iter().map(openai::write_call).collect();
    }
    delta
}

fn chat_logprobs(tokens: &[TokenOdds]) -> Value {
    let entry =
        |token: &Token| json!({ "token": spelling(token), "logprob": token.logprob, "bytes": token.bytes });
    let with_top = tokens.iter().map(|TokenOdds { drawn, top, .. }| {
        let mut drawn = entry(drawn);
        drawn["top_logprobs"] = top.iter().map(entry).collect();
        drawn
    });
    json!({ "content": Vec::from_iter(with_top), "refusal": null })
}

fn legacy_logprobs(tokens: &[TokenOdds], prompt: usize) -> Value {
    // In this form the token that was drawn is always among the top ones.
    let top = |TokenOdds { drawn, top, .. }: &TokenOdds| {
        Map::from_iter(top.iter().chain([drawn]).map(|token| (spelling(token), json!(token.logprob))))
    };
    json!({
        "tokens": Vec::from_iter(tokens.iter().map(|token| spelling(&token.drawn))),
        "token_logprobs": Vec::from_iter(tokens.iter().map(|token| token.drawn.logprob)),
        "top_logprobs": Vec::from_iter(tokens.iter().map(top)),
        "text_offset": Vec::from_iter(tokens.iter().map(|token| prompt + token.offset)),
    })
}

/// Part of a character is written as escapes, so that different tokens stay different.
fn spelling(token: &Token) -> String {
    String::from_utf8(token.bytes.clone()).unwrap_or_else(|_| format!("bytes:{}", token.bytes.escape_ascii()))
}
