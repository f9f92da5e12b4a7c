//! Reading a request. A field that we do not know is ignored, but one that is known to change the
//! answer is honoured or refused.

use std::fmt::Display;
use std::ops::RangeInclusive;

use clotho_app::serving::{Dialogue, Input, Nucleus, Order, Raw, ToolChoice};
use clotho_core::{Message, TokenId, openai};
use clotho_remote::dialect::read_json;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const MOST_CHOICES: usize = 128;
const MOST_TOP_LOGPROBS: usize = 20;
const MOST_STOPS: usize = 64;

type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Copy)]
pub enum Route {
    Chat,
    Completions,
}

pub struct Request {
    pub model: String,
    pub order: Order,
    pub stream: bool,
    pub include_usage: bool,
}

impl Request {
    /// The error names the field, and says what it may hold.
    pub fn read(route: Route, body: &[u8]) -> Result<Self> {
        let body = Body(
            read_json(body, &mut String::new()).map_err(|error| format!("the body is not JSON: {error}"))?,
        );
        body.refuse_unsupported()?;
        let n = body.within("n", 1..=MOST_CHOICES)?.unwrap_or(1);
        let (input, logprobs) = match route {
            Route::Chat => {
                let top = body.within("top_logprobs", 0..=MOST_TOP_LOGPROBS)?.unwrap_or(0);
                let wanted = body.get("logprobs")?.unwrap_or(top > 0);
                (Input::Dialogue(body.dialogue()?), wanted.then_some(top))
            }
            Route::Completions => {
                (Input::Raw(body.prompts(n)?), body.within("logprobs", 0..=MOST_TOP_LOGPROBS)?)
            }
        };
        let max_tokens = body.limit("max_completion_tokens")?.or(body.limit("max_tokens")?);
        let order = Order {
            // OpenAI's default for completions is this short.
            max_tokens: max_tokens.or(matches!(route, Route::Completions).then_some(16)),
            temperature: body.within("temperature", 0.0..=2.0)?.unwrap_or(1.0),
            nucleus: Nucleus {
                // Other servers take 0 or -1 for no limit.
                top_k: body.get::<i64>("top_k")?.and_then(|k| usize::try_from(k).ok()).filter(|&k| k > 0),
                top_p: body.within("top_p", 0.0..=1.0)?.unwrap_or(1.0),
            },
            seed: body.get("seed").or_else(|_| body.get("seed").map(|seed| seed.map(i64::cast_unsigned)))?,
            stop: body.stops()?,
            stop_tokens: body.get("stop_token_ids")?.unwrap_or_default(),
            returns_ids: body.get("return_token_ids")?.unwrap_or(false),
            input,
            n,
            logprobs,
        };
        Ok(Self {
            model: body.get("model")?.unwrap_or_default(),
            stream: body.get("stream")?.unwrap_or(false),
            include_usage: body.0["stream_options"]["include_usage"] == true,
            order,
        })
    }
}

struct Body(Value);

impl Body {
    /// Null is the same as absent.
    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Option::deserialize(&self.0[name]).map_err(|error| format!("`{name}`: {error}"))
    }

    fn within<T>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: DeserializeOwned + Display + PartialOrd,
    {
        match self.get(name)? {
            Some(value) if !range.contains(&value) => {
                Err(format!("`{name}` is {value}; it must be from {} to {}", range.start(), range.end()))
            }
            value => Ok(value),
        }
    }

    fn limit(&self, name: &str) -> Result<Option<usize>> {
        match self.get::<i64>(name)? {
            Some(tokens @ ..1) => Err(format!("`{name}` is {tokens}; it must be at least 1, or left out")),
            tokens => Ok(tokens.map(|tokens| tokens as usize)),
        }
    }

    /// Many clients always send these, with the value that changes nothing.
    fn refuse_unsupported(&self) -> Result<()> {
        let neutral = [
            ("frequency_penalty", json!(0)),
            ("presence_penalty", json!(0)),
            ("repetition_penalty", json!(1)),
            ("repeat_penalty", json!(1)),
            ("min_p", json!(0)),
            ("logit_bias", json!({})),
            ("response_format", json!({ "type": "text" })),
            ("modalities", json!(["text"])),
            ("functions", json!([])),
            ("echo", json!(false)),
            ("suffix", json!("")),
            ("best_of", self.0.get("n").cloned().unwrap_or(json!(1))),
        ];
        let changes = |(name, neutral): &&(&str, Value)| match &self.0[name] {
            Value::Null => false,
            Value::Number(number) => number.as_f64() != neutral.as_f64(),
            other => other != neutral,
        };
        match neutral.iter().find(changes) {
            Some((name, _)) => Err(format!("a local model does not support `{name}`; leave it out")),
            None => Ok(()),
        }
    }

    fn stops(&self) -> Result<Vec<String>> {
        let stops: Vec<String> = match self.0["stop"].as_str() {
            Some(one) => vec![one.to_owned()],
            None => self.get("stop")?.unwrap_or_default(),
        };
        if stops.len() > MOST_STOPS {
            return Err(format!("`stop` has {} sequences; the most is {MOST_STOPS}", stops.len()));
        }
        Ok(stops.into_iter().filter(|stop| !stop.is_empty()).collect())
    }

    fn dialogue(&self) -> Result<Dialogue> {
        let messages = self.0["messages"].as_array().filter(|messages| !messages.is_empty());
        let messages =
            messages.ok_or("`messages` must be a list of at least one message")?.iter().enumerate();
        let messages =
            messages.map(|(nth, json)| message(json).map_err(|why| format!("`messages[{nth}]`: {why}")));
        let tools: Vec<Value> = self.get("tools")?.unwrap_or_default();
        if let Some(nth) = tools.iter().position(|tool| !tool["function"]["name"].is_string()) {
            return Err(format!(
                "`tools[{nth}]` has no `function.name`; a local model can only call functions"
            ));
        }
        let choice = &self.0["tool_choice"];
        let tool_choice = match (choice.as_str(), choice["function"]["name"].as_str()) {
            (Some("none"), _) => ToolChoice::None,
            (Some("required"), _) => ToolChoice::Required,
            (_, Some(name)) => ToolChoice::Named(name.to_owned()),
            _ if choice.is_null() || choice == "auto" => ToolChoice::Auto,
            _ => return Err("`tool_choice` must be none, auto, required or a function by its name".into()),
        };
        Ok(Dialogue {
            messages: messages.collect::<Result<_>>()?,
            tools,
            tool_choice,
            parallel_calls: self.get("parallel_tool_calls")?.unwrap_or(true),
            thinking: self.0["chat_template_kwargs"]["enable_thinking"].as_bool(),
        })
    }

    fn prompts(&self, n: usize) -> Result<Vec<Raw>> {
        let raw = |json: &Value| match json {
            Value::String(text) => Some(Raw::Text(text.clone())),
            other => Vec::<TokenId>::deserialize(other).ok().map(Raw::Tokens),
        };
        let prompt = &self.0["prompt"];
        let prompts =
            raw(prompt).map(|one| vec![one]).or_else(|| prompt.as_array()?.iter().map(raw).collect());
        let prompts = prompts.ok_or("`prompt` must be text, token ids, or a list of either")?;
        match prompts.len() * n {
            ..=MOST_CHOICES => Ok(prompts),
            choices => Err(format!("`prompt` and `n` ask for {choices} choices; the most is {MOST_CHOICES}")),
        }
    }
}

fn message(json: &Value) -> Result<Message> {
    let mut kinds = json["content"].as_array().into_iter().flatten().filter_map(|part| part["type"].as_str());
    match kinds.find(|kind| !["text", "refusal"].contains(kind)) {
        Some(kind) => Err(format!("a local model reads only text, so leave out the `{kind}` part")),
        None => openai::read_message(json),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(route: Route, fields: Value) -> Result<Order> {
        let mut body = json!({ "messages": [{ "role": "user", "content": "hi" }], "prompt": "hi" });
        fields.as_object().unwrap().iter().for_each(|(name, value)| body[name] = value.clone());
        Request::read(route, body.to_string().as_bytes()).map(|request| request.order)
    }

    #[test]
    fn what_changes_nothing_is_let_through() {
        let fields = json!({
            "frequency_penalty": 0.0, "logit_bias": {}, "response_format": { "type": "text" }, "user": "u",
            "stop": [""], "top_k": -1, "seed": -1, "tools": null, "max_tokens": 9, "max_completion_tokens": 5,
        });
        let order = read(Route::Chat, fields).unwrap();
        assert_eq!((order.nucleus, order.seed, order.max_tokens), (Nucleus::ALL, Some(u64::MAX), Some(5)));
        assert!(order.stop.is_empty());
    }

    #[test]
    fn half_an_emoji_is_read_as_the_recorder_reads_it() {
        let order = Request::read(Route::Chat, br#"{"messages":[{"role":"user","content":"cut \ud83d"}]}"#)
            .unwrap()
            .order;
        assert!(matches!(order.input, Input::Dialogue(it) if it.messages[0].content == "cut \u{fffd}"));
    }

    #[test]
    fn a_field_that_cannot_be_honoured_is_named() {
        let picture = json!([{ "role": "user", "content": [{ "type": "image_url", "image_url": {} }] }]);
        for (route, name, value) in [
            (Route::Chat, "presence_penalty", json!(0.5)),
            (Route::Chat, "response_format", json!({ "type": "json_object" })),
            (Route::Chat, "temperature", json!(-1)),
            (Route::Chat, "top_p", json!("high")),
            (Route::Chat, "n", json!(0)),
            (Route::Chat, "max_tokens", json!(0)),
            (Route::Chat, "top_logprobs", json!(21)),
            (Route::Chat, "stop", json!([1])),
            (Route::Chat, "messages", json!([])),
            (Route::Chat, "messages", picture),
            (Route::Chat, "tools", json!([{ "type": "web_search" }])),
            (Route::Chat, "tool_choice", json!("always")),
            (Route::Completions, "echo", json!(true)),
            (Route::Completions, "best_of", json!(2)),
            (Route::Completions, "prompt", json!([-1])),
            (Route::Completions, "prompt", json!(vec!["a"; 129])),
        ] {
            let error = read(route, json!({ name: value })).err().unwrap_or_default();
            assert!(error.contains(&format!("`{name}")), "{name}: {error}");
        }
    }
}
