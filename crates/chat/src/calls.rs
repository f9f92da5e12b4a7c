//! Tool calls in a reply's text.

use clotho_core::{CallFormat, ToolCall, Tools};

use crate::hermes;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    /// What is left of the reply. A call that could not be read stays in it.
    pub text: String,
    /// They have ids only if the format writes them.
    pub calls: Vec<ToolCall>,
    /// What is wrong with each call that could not be read, in words for the model.
    pub malformed: Vec<String>,
}

/// `reply` is what follows any thinking. The schemas of `tools` say which arguments are text.
pub fn parse(_format: CallFormat, reply: &str, _tools: Option<&Tools>) -> Parsed {
    let (text, calls) = hermes::parse_calls(reply);
    let malformed =
        text.matches(hermes::OPEN).map(|_| "it is not a JSON object with a name".into()).collect();
    Parsed { text, calls, malformed }
}
