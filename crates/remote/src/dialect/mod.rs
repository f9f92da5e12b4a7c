//! The APIs that `serve` records, read into Clotho's messages. Nothing here does any I/O.
//!
//! A stream is folded into the reply that the server would have sent in one piece, and is then read
//! as that is, so both give one record.

mod chat;
mod json;
mod messages;
mod responses;
mod sse;
mod stream;
#[cfg(test)]
mod tests;

use clotho_core::{Finish, Message, Outcome, Role, Tools, openai};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use json::{model_named, read as read_json};
pub use stream::{Assembler, Stage};

/// In bytes: a million tokens, streamed one at a time.
pub const LARGEST_REPLY: usize = 256 << 20;

/// Enough of an error page to tell what it is.
const LONGEST_CAUSE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's legacy Completions. The prompt is read as a user's message.
    Completions,
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Responses.
    Responses,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub model: Option<String>,
    /// System prompt first.
    pub messages: Vec<Message>,
    pub tools: Option<Tools>,
    /// The reply that `messages` come after, when the provider keeps the history.
    pub follows: Option<String>,
    /// The start of the reply, which the client wrote and the server does not repeat.
    pub prefill: String,
    pub stream: bool,
    /// How many choices were asked for.
    pub n: usize,
}

/// One reply to a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub message: Message,
    pub outcome: Outcome,
}

/// What any dialect's request may hold. A field of the wrong type is the upstream's to refuse.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'a> {
    model: Value,
    stream: Value,
    n: Value,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    functions: Value,
    messages: Value,
    prompt: Value,
    system: Value,
    instructions: Value,
    input: Value,
    previous_response_id: Value,
}

impl Dialect {
    pub fn at(path: &str) -> Option<Self> {
        match path.trim_end_matches('/') {
            // Several servers answer this one without its `/v1`.
            "/v1/chat/completions" | "/chat/completions" => Some(Self::Chat),
            "/v1/completions" => Some(Self::Completions),
            "/v1/messages" => Some(Self::Messages),
            "/v1/responses" => Some(Self::Responses),
            _ => None,
        }
    }

    /// The error says why there is no conversation to record.
    pub fn read_request(self, body: &[u8]) -> Result<Request, String> {
        let mut mended = String::new();
        let fields: Fields =
            json::read(body, &mut mended).map_err(|error| format!("it is not a JSON object: {error}"))?;
        let (mut messages, tools) = match self {
            Self::Chat => chat::read_request(&fields)?,
            Self::Completions => (vec![chat::read_prompt(&fields.prompt)?], None),
            Self::Messages => messages::read_request(&fields)?,
            Self::Responses => responses::read_request(&fields)?,
        };
        let prefill = messages.pop_if(|last| {
            self == Self::Messages && last.role == Role::Assistant && last.tool_calls.is_empty()
        });
        Ok(Request {
            prefill: prefill.map(|start| start.content).unwrap_or_default(),
            model: json::text(&fields.model),
            messages,
            tools,
            follows: json::text(&fields.previous_response_id),
            stream: fields.stream == true,
            n: fields.n.as_u64().map_or(1, |n| n as usize),
        })
    }

    /// A reply that came in one piece. There is always a choice: a failure is one too.
    pub fn read_reply(self, status: u16, body: &[u8]) -> Vec<Choice> {
        let reply = json::value(body);
        let cause = || {
            let said =
                reply.as_ref().and_then(|reply| error_in(reply).or_else(|| json::text(&reply["message"])));
            let said = said.unwrap_or_else(|| String::from_utf8_lossy(body).trim().to_owned());
            if said.is_empty() { "no body".into() } else { shortened(said) }
        };
        if !(200..300).contains(&status) {
            return vec![Choice::failed(format!("HTTP {status}: {}", cause()))];
        }
        let choices = reply.as_ref().map(|reply| self.choices(reply)).unwrap_or_default();
        match reply.as_ref().and_then(error_in) {
            Some(error) => vec![Choice::first(choices).ended(Finish::Error, Some(shortened(error)))],
            None if choices.is_empty() => {
                vec![Choice::failed(format!("the reply could not be understood: {}", cause()))]
            }
            None => choices,
        }
    }

    /// Ends a stream that has failed. OpenAI's SDK raises on an `error` key, and Anthropic's on an
    /// event of that name.
    pub fn error_event(self, message: &str) -> String {
        let error = json!({ "message": message, "type": "server_error", "param": null, "code": null });
        let event = match self {
            Self::Chat | Self::Completions => return format!("data: {}\n\n", json!({ "error": error })),
            Self::Messages => {
                json!({ "type": "error", "error": { "type": "api_error", "message": message } })
            }
            Self::Responses => {
                json!({ "type": "error", "code": "server_error", "message": message, "param": null, "error": error })
            }
        };
        format!("event: error\ndata: {event}\n\n")
    }

    /// Empty if this is no reply at all.
    fn choices(self, reply: &Value) -> Vec<Choice> {
        let mut choices = match self {
            Self::Chat | Self::Completions => chat::read_reply(reply),
            Self::Messages => Vec::from_iter(messages::read_reply(reply)),
            Self::Responses => Vec::from_iter(responses::read_reply(reply)),
        };
        for Choice { outcome, .. } in &mut choices {
            (outcome.model, outcome.completion_id) = (json::text(&reply["model"]), json::text(&reply["id"]));
            if outcome.finish_reason == Some(Finish::Error) {
                outcome.error.get_or_insert_with(|| "the server reported an error, and no cause".into());
            }
        }
        choices
    }
}

impl Choice {
    /// Nothing came.
    pub fn failed(cause: String) -> Self {
        Self::first(Vec::new()).ended(Finish::Error, Some(cause))
    }

    /// What a request that did not succeed is remembered by.
    fn first(choices: Vec<Self>) -> Self {
        let nothing = || Self { message: Message::new(Role::Assistant, ""), outcome: Outcome::default() };
        choices.into_iter().next().unwrap_or_else(nothing)
    }

    fn ended(mut self, finish: Finish, error: Option<String>) -> Self {
        (self.outcome.finish_reason, self.outcome.error) = (Some(finish), error);
        self
    }
}

impl Fields<'_> {
    fn messages(&self) -> Result<&[Value], &'static str> {
        self.messages.as_array().map(Vec::as_slice).ok_or("it has no list of `messages`")
    }

    /// Flat tools, nested as Chat Completions has them. `schema` is their key for the parameters.
    /// A provider's own tool, such as its web search, has none and is kept as it is.
    fn nested_tools(&self, schema: &str) -> Option<Tools> {
        let Value::Array(tools) = json::value(self.tools?.get().as_bytes())? else { return None };
        let nest = |mut tool: Value| {
            let Some(parameters) = tool.get_mut(schema).map(Value::take) else { return tool };
            let mut function = json!({ "name": tool["name"] });
            if tool["description"].is_string() {
                function["description"] = tool["description"].take();
            }
            function["parameters"] = parameters;
            chat::function_tool(function)
        };
        Tools::new(&Vec::from_iter(tools.into_iter().map(nest)))
    }
}

/// A role that only some model knows is no reason to lose the conversation.
fn role_of(message: &Value) -> Role {
    message["role"].as_str().and_then(openai::read_role).unwrap_or(Role::User)
}

fn system_prompt(json: &Value) -> Option<Message> {
    Some(Message::new(Role::System, openai::read_content(json))).filter(|prompt| !prompt.content.is_empty())
}

fn tool_result(call: &Value, content: &Value) -> Message {
    Message { tool_call_id: json::text(call), ..Message::new(Role::Tool, openai::read_content(content)) }
}

fn add_reasoning(message: &mut Message, thought: &str) {
    match &mut message.reasoning {
        _ if thought.trim().is_empty() => {}
        Some(reasoning) => reasoning.extend(["\n\n", thought]),
        none => *none = Some(thought.to_owned()),
    }
}

/// The error that a reply, a choice or an event reports.
fn error_in(json: &Value) -> Option<String> {
    let is_error = json["type"] == "error" || json["object"] == "error";
    let error = match &json["error"] {
        Value::Null if is_error => json,
        Value::Null | Value::Bool(false) => return None,
        Value::String(text) if text.is_empty() => return None,
        error => error,
    };
    Some(json::text(&error["message"]).or_else(|| json::text(error)).unwrap_or_else(|| error.to_string()))
}

/// Cut between words, since half a key would no longer be known for a secret.
fn shortened(mut cause: String) -> String {
    if cause.len() > LONGEST_CAUSE {
        let start = &cause[..cause.floor_char_boundary(LONGEST_CAUSE)];
        cause.truncate(start.rfind([' ', '\n', '"', '<']).unwrap_or_default());
        cause.push('…');
    }
    cause
}
