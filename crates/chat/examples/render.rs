//! Renders conversations, for comparison with transformers: a JSON line out for each line in.
//!
//! `render MODEL_DIR` answers with `text` and `ids`, or with `error`. A request that brings its own
//! `template` gets only text, and with `read_calls` also the template's `format` and the `calls`
//! that are read back from that text.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;

use clotho_chat::{Chat, ChatError, Conversation, Template, calls};
use clotho_core::{Message, Tools};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    template: Option<String>,
    messages: Vec<Message>,
    tools: Vec<Value>,
    add_generation_prompt: bool,
    variables: Map<String, Value>,
    read_calls: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::args_os().nth(1).ok_or("usage: render MODEL_DIR < requests.jsonl")?;
    let chat = Chat::load(Path::new(&dir))?;
    for line in io::stdin().lines() {
        let answer = answer(&chat, serde_json::from_str(&line?)?);
        writeln!(io::stdout(), "{}", answer.unwrap_or_else(|error| json!({ "error": error.to_string() })))?;
    }
    Ok(())
}

fn answer(chat: &Chat, request: Request) -> Result<Value, ChatError> {
    let Request { template, messages, tools, add_generation_prompt, variables, read_calls } = request;
    let conversation = Conversation { messages: &messages, tools: &tools, add_generation_prompt, variables };
    Ok(match template {
        Some(source) if read_calls => {
            let template = Template::new(&source)?;
            let (format, text) = (template.call_format(), template.render(&conversation)?);
            let calls = format.map(|format| calls::parse(format, &text, Tools::new(&tools).as_ref()).calls);
            json!({ "text": text, "format": format, "calls": calls })
        }
        Some(source) => json!({ "text": Template::new(&source)?.render(&conversation)? }),
        None => json!({ "text": chat.template().render(&conversation)?, "ids": chat.encode(&conversation)? }),
    })
}
